import numpy as np
import pytest
import soundfile

from mi_lightning.corpora.catalogue import create_reader
from mi_lightning.corpora.settings import ReaderSettings


@pytest.fixture
def write_files(tmp_path):
    """Write files under a temporary directory. Those without text are placeholders for audio."""

    def write_all(*names, texts=None):
        for name, text in (dict.fromkeys(names, "x" * 100) | (texts or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        return tmp_path

    return write_all


@pytest.fixture
def write_audio(tmp_path):
    """Write a tone that can be decoded, as WAV unless `container` says otherwise."""

    def write_tone(name, seconds=1.2, channel_count=1, container="WAV"):
        tone = 0.3 * np.sin(np.arange(int(seconds * 8000)) * 0.1)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        samples = np.tile(tone[:, None], channel_count)
        soundfile.write(tmp_path / name, samples, 8000, format=container)

    return write_tone


@pytest.fixture(scope="session")
def read_user_data():
    """Read `path` as `datasets=kind` does, with the other arguments as reader settings."""

    def read_corpus(kind, path, labels=(), **settings):
        return create_reader(kind, ReaderSettings(str(path), **settings), labels).read_corpus()

    return read_corpus


@pytest.fixture(scope="session")
def get_skip_reasons():
    return lambda corpus: {entry["path"]: entry["reason"] for entry in corpus.skipped}
