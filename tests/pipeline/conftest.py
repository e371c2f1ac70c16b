import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import soundfile

from mi_lightning.corpora.settings import SyntheticSettings
from mi_lightning.corpora.synthetic import read_synthetic

RECORDING_PLUGIN = '''
from mi_lightning import Result

INPUTS = []


class Recorder:
    """Keeps each input, and returns the configured values."""

    def __init__(self, seed, mi=0.1, low=0.0, high=0.2, p_value=0.5):
        self.values = {"mi": mi, "low": low, "high": high, "p_value": p_value}

    def estimate_mi(self, data):
        INPUTS.append(data)
        covariates = [] if data.covariates is None else list(data.covariates)
        sizes = {"rows": len(data.x), "speakers": data.groups.nunique()}
        return Result(**self.values, **sizes, covariates=covariates)
'''


@pytest.fixture
def real_report():
    """Request this to draw real reports."""


@pytest.fixture(autouse=True)
def mock_report(request, monkeypatch):
    """Drawing a report takes longer than the rest of a small job."""
    if "real_report" not in request.fixturenames:
        monkeypatch.setattr(
            "mi_lightning.report.html.write_report",
            lambda run: (run.directory / "report.html").write_text(run.command),
        )


@pytest.fixture
def run_table_job(run_job, table_arguments):
    return lambda *arguments, **options: run_job(*table_arguments, *arguments, **options)


@pytest.fixture
def write_plugin(tmp_path, monkeypatch):
    """Write a module in the working directory, and return the argument that loads it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_plugin(source):
        sys.modules.pop("parts", None)
        (tmp_path / "parts.py").write_text(source)
        return "plugins=[parts]"

    yield write_plugin
    sys.modules.pop("parts", None)


class EstimatorSpy:
    def __init__(self, plugin_argument):
        self.arguments = (plugin_argument, "estimator._target_=parts.Recorder")

    @property
    def inputs(self):
        return sys.modules["parts"].INPUTS


@pytest.fixture
def estimator_spy(write_plugin):
    """`arguments` select an estimator that appends what it receives to `inputs`."""
    return EstimatorSpy(write_plugin(RECORDING_PLUGIN))


@pytest.fixture(scope="session")
def voice_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("voices")
    voices = read_synthetic(SyntheticSettings(speakers=16, utterances=8), None).rows
    for speaker_index, (_, rows) in enumerate(voices.groupby("speaker")):
        (directory / f"p{speaker_index}").mkdir()
        for take, path in enumerate(rows["path"]):
            soundfile.write(directory / f"p{speaker_index}/{take}.wav", *soundfile.read(path))
    return directory


@pytest.fixture
def audio_directory(voice_files, tmp_path):
    """Eight files from each of 16 speakers, under a name with a space and an accent."""
    return Path(shutil.copytree(voice_files, tmp_path / "mes voix é"))


@pytest.fixture
def manifest(audio_directory):
    """A clinical manifest of `audio_directory`, with absolute paths and identifying columns."""
    paths = sorted(audio_directory.rglob("*.wav"))
    numbers = pd.Series([int(path.parent.name[1:]) for path in paths])
    return pd.DataFrame(
        {
            "path": paths,
            "speaker": [path.parent.name for path in paths],
            "diagnosis": numbers.mod(2).map({0: "control", 1: "patient"}),
            "age": 50 + 2 * numbers,
            "name": "Secretname " + numbers.astype(str),
            "notes": numbers.mod(3).map({0: "secret tremor", 1: "secret stroke", 2: "secret"}),
        }
    )


@pytest.fixture
def write_manifest(tmp_path):
    """Save a manifest, and return the arguments of a quick job on it."""

    def write_manifest(rows):
        rows.to_csv(tmp_path / "clips.csv", index=False)
        pair = ("pair.x=f0_mean", "pair.y=label:diagnosis", "published=false")
        return ("datasets=manifest", f"path={tmp_path / 'clips.csv'}", *pair)

    return write_manifest
