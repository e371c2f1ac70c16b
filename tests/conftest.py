import gc
import json
import logging
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

# Tests run in parallel processes, whose libraries would otherwise each take every core.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_collection_modifyitems(items):
    """Start with the docs, the longest tests, so that no worker runs one alone at the end."""
    items.sort(key=lambda item: item.path.name != "test_docs.py")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's own feature cache and W&B account."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        models = os.environ.get("HF_HOME", Path.home() / ".cache/huggingface")
        patch.setenv("HF_HOME", str(models))
        # Parallel workers share it, as parallel jobs do.
        base = tmp_path_factory.getbasetemp()
        base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        patch.setenv("XDG_CACHE_HOME", str(base / "cache"))
        yield


@pytest.fixture(scope="session")
def shared():
    """The reference directory beside the checkout, with `corpora/` and `known-truth/`."""
    if not SHARED.is_dir():
        pytest.skip("needs real speech and known-truth samples in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def configure():
    """Compose a job's settings from command-line arguments, without W&B."""
    from hydra import compose, initialize_config_dir

    from mi_lightning.cli.overrides import normalize_override
    from mi_lightning.cli.train import validate_config
    from mi_lightning.files import CONFIG_DIRECTORY

    def configure(*arguments):
        with initialize_config_dir(str(CONFIG_DIRECTORY)):
            overrides = [
                normalize_override(str(argument)) for argument in ["logger=none", *arguments]
            ]
            return validate_config(compose("config", overrides))

    return configure


class StoredJob(dict):
    """The content of a job's result.json, and its `directory`."""

    def __init__(self, directory):
        super().__init__(json.loads((directory / "result.json").read_bytes()))
        self.directory = directory

    def read_rows(self):
        import pandas as pd

        return pd.read_parquet(self.directory / "features.parquet")


@pytest.fixture
def run_job(configure, tmp_path_factory):
    """Run a job in this process, in a new directory unless one is given, and return its result."""
    from mi_lightning.pipeline import job

    def run_job(*arguments, directory=None):
        directory = directory or tmp_path_factory.mktemp("job")
        command = shlex.join(["mi-lightning", *map(str, arguments)])
        job.run_job(configure(*arguments), directory, command)
        return StoredJob(directory)

    return run_job


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Run the main command in this process, in `tmp_path`. Return its exit code and its output."""
    from mi_lightning.cli.train import main

    def run_command(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["mi-lightning", *map(str, arguments)])
        monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
        # The report is then written in this process, whose imports are done.
        monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
        exit_code, message = 0, ""
        # Hydra replaces the root logger's handlers, and a job raises the collector's threshold.
        handlers, threshold = logging.root.handlers[:], gc.get_threshold()
        try:
            main()
        except SystemExit as exit:
            exit_code, message = (1, exit.code) if isinstance(exit.code, str) else (exit.code, "")
        finally:
            logging.root.handlers = handlers
            gc.set_threshold(*threshold)
        output = capsys.readouterr()
        return subprocess.CompletedProcess(arguments, exit_code, output.out, output.err + message)

    return run_command


@pytest.fixture(scope="session")
def mock_corpora(tmp_path_factory):
    """Synthetic mocks of all six corpora, written by the data command."""
    directory = tmp_path_factory.mktemp("mock_corpora")
    command = [Path(sys.executable).with_name("mi-lightning-data"), "demo", directory]
    subprocess.run(command, check=True, capture_output=True)
    return directory


@pytest.fixture
def gaussian_table(tmp_path):
    """A table in which a_0 and b_0 correlate at 0.8, and `group` shifts c_0 alone."""
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    names = ["a_0", "a_1", "b_0", "b_1", "c_0", "c_1"]
    table = pd.DataFrame(rng.normal(size=(600, 6)), columns=names)
    table["b_0"] = 0.8 * table["a_0"] + 0.6 * table["b_0"]
    table["speaker"] = [f"s{row % 30}" for row in range(600)]
    table["group"] = rng.choice(["low", "high"], 600)
    table["c_0"] += 3 * (table["group"] == "high")
    table.to_csv(tmp_path / "features.csv", index=False)
    return tmp_path / "features.csv"


@pytest.fixture
def table_arguments(gaussian_table):
    """The arguments of a quick job on `gaussian_table`."""
    pair = ("pair.x=a_*", "pair.y=b_*", "published=false")
    return ("datasets=table", f"path={gaussian_table}", *pair)
