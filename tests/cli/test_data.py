import hashlib
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib import import_module
from pathlib import Path
from threading import Thread
from zipfile import ZipFile

import pandas as pd
import pytest
import soundfile

from mi_lightning.cli.data import main
from mi_lightning.corpora.catalogue import create_reader, load_layouts, read_corpora
from mi_lightning.corpora.settings import ReaderSettings

SPEAKER_COUNTS = {
    "ravdess": 24,
    "iemocap": 10,
    "l2arctic": 24,
    "accent": 36,
    "uaspeech": 28,
    "mdvr": 37,
}
ARCHIVE_MEMBERS = {
    "ravdess": "Actor_01/03-01-01-01-01-01-01.wav",
    "mdvr": "26-29_09_2017_KCL/ReadText/HC/ID00_hc_0_0_0.wav",
}


@pytest.fixture(scope="module")
def mock_root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo") / "mock corpora é"
    main(["demo", str(directory)])
    return directory


@pytest.fixture(autouse=True)
def served_directory(tmp_path_factory, monkeypatch):
    """Redirect every download to a local server, and yield the directory that it serves."""
    directory = tmp_path_factory.mktemp("served_directory")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)
    ) as server:
        for name, layout in load_layouts().items():
            if layout.archive:
                with ZipFile(archive := directory / f"{name}.zip", "w") as zip_file:
                    zip_file.writestr(ARCHIVE_MEMBERS[name], "x" * 100)
                    zip_file.writestr("../../outside.txt", "x")
                url = f"http://127.0.0.1:{server.server_port}/{name}.zip"
                checksum = f"md5:{hashlib.md5(archive.read_bytes()).hexdigest()}"
                module = import_module(f"mi_lightning.corpora.recipes.{name}")
                monkeypatch.setattr(module, "LAYOUT", replace(layout, archive=(url, checksum)))
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield directory
        server.shutdown()


def test_mock_corpora_are_read_by_their_recipes_as_synthetic(mock_root):
    for corpus in read_corpora(SPEAKER_COUNTS, mock_root):
        assert corpus.synthetic
        assert corpus.rows["speaker"].nunique() == SPEAKER_COUNTS[corpus.name]
        assert (corpus.rows[corpus.conditions].nunique() > 1).all()
        sound, rate = soundfile.read(max(corpus.rows["path"], key=os.path.getsize))
        assert sound.std() > 0.005
        assert (len(sound) / rate > 6) == corpus.long


def test_mock_audio_stays_synthetic_as_user_data(mock_root, tmp_path):
    shutil.copytree(mock_root / "ravdess/Actor_02", tmp_path / "moved")
    corpus = create_reader("folder", ReaderSettings(str(tmp_path), "*-@speaker@")).read_corpus()
    assert corpus.synthetic
    assert not corpus.skipped
    pd.DataFrame({"path": corpus.rows["path"], "speaker": "a", "x": 1}).to_csv(tmp_path / "t.csv")
    for kind in ("manifest", "table"):
        assert create_reader(kind, ReaderSettings(str(tmp_path / "t.csv"))).read_corpus().synthetic


def test_status_shows_speakers_hours_and_labels(mock_root, capsys):
    main(["status", "ravdess", f"data_root={mock_root}"])
    output = capsys.readouterr().out
    seconds = sum(soundfile.info(p).duration for p in mock_root.glob("ravdess/Actor_*/03-01-*"))
    for part in ("synthetic", f"24 speakers, 384 recordings, {seconds / 3600:.2f} hours", "sad 48"):
        assert part in output


def test_demo_overwrites_neither_mock_nor_real_data(mock_root, tmp_path):
    modified_times = {path: path.stat().st_mtime_ns for path in mock_root.rglob("*")}
    main(["demo", str(mock_root)])
    assert modified_times == {path: path.stat().st_mtime_ns for path in mock_root.rglob("*")}
    main(["download", "mdvr", "--data-root", str(tmp_path)])
    with pytest.raises(SystemExit, match="already holds mdvr"):
        main(["demo", str(tmp_path)])
    assert [path.name for path in tmp_path.iterdir()] == ["mdvr"]


def test_download_extracts_inside_directory_and_only_once(served_directory, tmp_path, capsys):
    root = tmp_path / "data"
    (root / "ravdess").mkdir(parents=True)
    main(["download", f"data_root={root}"])
    assert "100%" in capsys.readouterr().err
    assert [corpus.synthetic for corpus in read_corpora(ARCHIVE_MEMBERS, root)] == [False, False]
    assert sorted(path.name for path in root.iterdir()) == ["mdvr", "ravdess"]
    assert list(tmp_path.iterdir()) == [root]
    shutil.rmtree(served_directory)
    main(["download", f"data_root={root}"])
    main(["status", f"data_root={root}"])
    output = capsys.readouterr().out
    for part in ("ravdess is already in", "skipped: Actor_01", "iemocap: missing", "sail.usc.edu"):
        assert part in output


@pytest.mark.parametrize(
    ("corrupt_archive", "message"),
    [(lambda path: path.write_text("an error page"), "wrong checksum"), (Path.unlink, "404")],
)
def test_failed_download_leaves_nothing_and_others_finish(
    served_directory, tmp_path, corrupt_archive, message
):
    corrupt_archive(served_directory / "mdvr.zip")
    with pytest.raises(SystemExit, match=message):
        main(["download", f"data_root={tmp_path}"])
    assert [path.name for path in tmp_path.iterdir()] == ["ravdess"]


@pytest.mark.parametrize("exception", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_interrupted_extraction_resumes_from_archive(
    served_directory, tmp_path, monkeypatch, exception
):
    def extract_half(self, directory):
        self.extract(ARCHIVE_MEMBERS["ravdess"], directory)
        raise exception

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(ZipFile, "extractall", extract_half)
        main(["download", "ravdess", f"data_root={tmp_path}"])
    assert not list(tmp_path.rglob("*.wav"))
    shutil.rmtree(served_directory)
    main(["download", "ravdess", f"data_root={tmp_path}"])
    assert len(read_corpora(["ravdess"], tmp_path)[0].rows) == 1


def test_download_rejects_mock_and_restricted_corpora(mock_root):
    with pytest.raises(SystemExit, match=r"(?s)holds synthetic files.*iemocap.*Apply at"):
        main(["download", "ravdess", "iemocap", f"data_root={mock_root}"])


def test_installed_command_prints_short_error():
    command = [Path(sys.executable).with_name("mi-lightning-data"), "status", "ravdes"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 1
    assert process.stderr.startswith("Error: There is no corpus 'ravdes'. Did you mean ravdess?")
    assert process.stderr.count("\n") == 1
