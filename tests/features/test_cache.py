import errno
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mi_lightning import extract
from mi_lightning.features import sample_rates
from mi_lightning.features.cache import DiskCache
from mi_lightning.features.columns import BUILT_IN_EXTRACTORS
from mi_lightning.features.extractors.praat import PitchExtractor
from mi_lightning.features.settings import FeatureSettings


@pytest.fixture
def calls(monkeypatch):
    """The class names of the built-in extractors, in the order in which they run."""
    class_names = []
    for extractor_type in map(type, BUILT_IN_EXTRACTORS):

        def record_call(self, clip, extract_features=extractor_type.extract_features):
            class_names.append(type(self).__name__.removesuffix("Extractor"))
            return extract_features(self, clip)

        monkeypatch.setattr(extractor_type, "extract_features", record_call)
    return class_names


def test_extractor_runs_once_and_only_for_requested_columns(
    tmp_path, synthesize_vowel, write_audio, calls
):
    path = write_audio("a.wav", synthesize_vowel())
    extract([path], "mfcc1", tmp_path)
    assert calls == ["Spectral"]
    extract([path], "source", tmp_path)
    assert calls[1:] == ["Pitch", "Perturbation", "Harmonicity"]
    extract([path, shutil.copy(path, tmp_path / "b.wav")], "pathological", tmp_path)
    extract([path], ["source", "formants"], tmp_path)
    assert calls[4:] == ["Formant"]
    extract([path], "f0_mean", tmp_path, settings=FeatureSettings(pitch_floor=60))
    assert calls[5:] == ["Pitch"]


def test_cache_detects_new_content_with_same_name_size_and_mtime(
    tmp_path, synthesize_vowel, write_audio
):
    path = write_audio("a.wav", synthesize_vowel(100))
    original_status = path.stat()
    time.sleep(0.1)
    extract([path], "f0_mean", tmp_path)
    write_audio("a.wav", synthesize_vowel(200))
    os.utime(path, ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
    assert extract([path], "f0_mean", tmp_path).f0_mean.iloc[0] == pytest.approx(200, rel=0.01)


@pytest.mark.parametrize(
    "corrupt_entry",
    [lambda b: b"", lambda b: b[:-9], lambda b: b.replace(b"1", b"2"), lambda b: bytes(64)],
)
def test_corrupt_entry_is_recomputed(tmp_path, vowel_paths, corrupt_entry):
    cache_dir = tmp_path / "cache"
    expected = extract(vowel_paths[:2], "source", cache_dir)
    for entry in filter(Path.is_file, cache_dir.rglob("*")):
        entry.write_bytes(corrupt_entry(entry.read_bytes()))
    pd.testing.assert_frame_equal(extract(vowel_paths[:2], "source", cache_dir), expected)


def test_full_disk_only_disables_caching(tmp_path, vowel_paths, monkeypatch, caplog):
    def fail_midway(path, data):
        path.write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fail_midway)
    assert extract(vowel_paths[:3], "source", tmp_path / "cache").problem.isna().all()
    assert not list((tmp_path / "cache").glob("f*/*/*"))
    assert caplog.text.count("No space left") == 1


def test_uncreatable_cache_directory_is_not_an_error(vowel_paths):
    assert extract(vowel_paths[:1], "source", cache_dir=vowel_paths[0]).problem.isna().all()


def test_keyboard_interrupt_keeps_finished_entries(tmp_path, vowel_paths, calls, monkeypatch):
    extract_features = PitchExtractor.extract_features

    def interrupt_fifth_call(self, clip):
        if len(calls) == 4:
            raise KeyboardInterrupt
        return extract_features(self, clip)

    with monkeypatch.context() as patch:
        patch.setattr(PitchExtractor, "extract_features", interrupt_fifth_call)
        with pytest.raises(KeyboardInterrupt):
            extract(vowel_paths, "f0_mean", tmp_path, workers=1)
    extract(vowel_paths, "f0_mean", tmp_path, workers=1)
    assert len(calls) == len(vowel_paths)


def test_workers_read_and_cache_sample_rates(write_audio, tmp_path, monkeypatch):
    monkeypatch.setattr(sample_rates, "MIN_FILES_FOR_POOL", 8)
    expected = {write_audio(f"{i}.wav", np.zeros(99), 8000 + i): 8000 + i for i in range(8)}
    (tmp_path / "text.wav").write_text("not audio")
    time.sleep(0.06)
    paths = [*expected, tmp_path / "text.wav", tmp_path / "absent.wav"]
    disk_cache = DiskCache(tmp_path, "features")
    assert sample_rates.read_sample_rates(paths, disk_cache, 2) == expected
    assert list(map(disk_cache.load_cached_sample_rate, expected)) == list(expected.values())
