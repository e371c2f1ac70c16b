"""Users' own feature extractors."""

import importlib
import math
import os
import sys
import time
from dataclasses import dataclass
from threading import Lock

import numpy as np
import psutil
import pytest
from joblib.externals.loky import get_reusable_executor

from mi_lightning import extract
from mi_lightning.errors import InputError
from mi_lightning.features.columns import list_extractor_names


@dataclass
class CrestExtractor:
    scale: float = 1.0
    version: str = "1"
    columns: tuple = ("crest",)
    _call_count: int = 0

    def extract_features(self, clip):
        self._call_count += 1
        return {"crest": self.scale * np.abs(clip.samples).max() / clip.samples.std()}


@pytest.fixture
def sine_path(write_audio):
    return write_audio("sine.wav", 0.5 * np.sin(2 * np.pi * 250 * np.arange(16000) / 16000))


def test_plugin_is_cached_by_version_and_parameters(sine_path, tmp_path):
    for extractor, expected_call_count in [
        (CrestExtractor(), 1),
        (CrestExtractor(), 0),
        (CrestExtractor(version="2"), 1),
        (CrestExtractor(scale=3), 1),
    ]:
        row = extract([sine_path], ["crest", "f0_mean"], tmp_path, extractors=[extractor]).iloc[0]
        assert row.crest == pytest.approx(extractor.scale * math.sqrt(2), rel=1e-3)
        assert row.f0_mean == pytest.approx(250, rel=1e-3)
        assert extractor._call_count == expected_call_count
    assert list_extractor_names(["hnr", "crest"], [extractor]) == ["CrestExtractor", "voice"]


def test_workers_are_not_restarted_after_large_import(tmp_path, vowel_paths, recwarn):
    class LargeExtractor:
        columns, version = ("pid",), "1"

        def extract_features(self, clip):
            # loky measures a worker after its first task, and then at most once a second.
            state = vars(sys).setdefault("large_extractor_state", [])
            state.append(np.ones(350_000_000, np.uint8) if len(state) == 1 else None)
            time.sleep(0.4)
            return {"pid": os.getpid()}

    table = extract(vowel_paths, "pid", tmp_path, workers=2, extractors=[LargeExtractor()])
    assert not recwarn.list
    pids = set(table["pid"])
    assert len(pids) <= 2
    assert all(psutil.pid_exists(int(pid)) for pid in pids)
    get_reusable_executor(reuse=True).shutdown()


def test_plugin_from_working_directory_runs_in_workers(tmp_path, vowel_paths, monkeypatch):
    # These workers start before the plug-in can be imported.
    extract(vowel_paths, "duration", tmp_path, workers=2)
    (tmp_path / "pid_plugin.py").write_text(
        "import os\n"
        "class PidExtractor:\n"
        "    columns, version = ('pid',), '1'\n"
        "    def extract_features(self, clip):\n"
        "        return {'pid': os.getpid()}\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    extractor = importlib.import_module("pid_plugin").PidExtractor()
    table = extract(vowel_paths, "pid", tmp_path, workers=2, extractors=[extractor])
    assert table.problem.isna().all()
    assert os.getpid() not in set(table.pid)

    extractor._lock = Lock()
    with pytest.raises(InputError, match="workers=1"):
        extract(vowel_paths, "pid", tmp_path / "empty", workers=2, extractors=[extractor])
    extractor.runs_in_main_process = True
    table = extract(vowel_paths, "pid", tmp_path, workers=2, extractors=[extractor])
    assert set(table.pid) == {os.getpid()}


@pytest.mark.parametrize("values", [{}, {"crest": math.inf}, {"crest": None}])
def test_missing_plugin_value_is_a_problem(sine_path, monkeypatch, tmp_path, values):
    monkeypatch.setattr(CrestExtractor, "extract_features", lambda self, clip: values)
    table = extract([sine_path], "crest", tmp_path, extractors=[CrestExtractor()])
    assert table.problem.item() == "has no value for crest"


@pytest.mark.parametrize(
    ("extract_features", "message"),
    [
        (lambda self, clip: 1 / 0, r"CrestExtractor failed on .*sine\.wav\. ZeroDivisionError"),
        (lambda self, clip: 1.0, "returned float, not a mapping"),
        (lambda self, clip: {"crst": 1.0}, "'crst', which `columns` lacks"),
        (lambda self, clip: clip.samples.fill(0), "read-only"),
    ],
)
def test_plugin_error_names_its_cause(sine_path, monkeypatch, tmp_path, extract_features, message):
    monkeypatch.setattr(CrestExtractor, "extract_features", extract_features)
    with pytest.raises(InputError, match=message):
        extract([sine_path], "crest", tmp_path, extractors=[CrestExtractor()])


@pytest.mark.parametrize(
    ("extractor", "message"),
    [
        (CrestExtractor, "Pass an instance"),
        (object(), "not a feature extractor"),
        (CrestExtractor(columns="crest"), "tuple of strings"),
        (CrestExtractor(columns=("hnr",)), "'hnr', a name that is already in use"),
        (CrestExtractor(columns=("problem",)), "already in use"),
    ],
)
def test_invalid_plugin_is_rejected(extractor, message):
    with pytest.raises(InputError, match=message):
        extract([], extractors=[extractor])
