"""A job's result files, its fingerprint, and the reuse of finished jobs by a sweep."""

import json
import platform
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from mi_lightning.cache import compute_cache_key, compute_code_version, get_library_versions
from mi_lightning.files import get_cache_directory, write_file_atomically
from mi_lightning.pipeline.config import Config
from mi_lightning.pipeline.dataset import Dataset
from mi_lightning.pipeline.outputs import (
    ARCHIVE_DIRECTORY,
    HISTORY_FILE,
    REPORT_FILES,
    ROWS_FILE,
    RunManifest,
    read_manifest,
)
from mi_lightning.pipeline.plugins import compute_plugin_version
from mi_lightning.pipeline.sweep import SweepMember
from mi_lightning.report.exports import format_csv
from mi_lightning.results import RESULT_FILE, RESULT_NEUTRAL_SETTINGS, JobResult, write_job_result
from mi_lightning.task_results import RankResult

RECORDED_LIBRARIES = (
    *("mi-lightning", "av", "praat-parselmouth", "librosa", "opensmile", "transformers"),
    *("torch", "pytorch-lightning", "numpy", "scipy", "numba"),
)
HISTORY_COLUMNS = ["epoch", "member", "mine", "club"]
CSV_FILE_BY_TASK = {"extract": "features.csv", "rank": "ranking.csv"}
RESULT_FILES = (ROWS_FILE, HISTORY_FILE, RESULT_FILE)
# What a job writes itself when it reuses a result. It copies the rest, such as checkpoints.
DERIVED_OUTPUTS = (*REPORT_FILES, "figures", ".hydra", "wandb", "csv", "tensorboard")


class FinishedJob(NamedTuple):
    directory: Path
    manifest: RunManifest


def write_result_files(directory: Path, result: JobResult, dataset: Dataset) -> None:
    rows = dataset.select_stored_columns()
    # With relative audio paths, a reader of this table cannot find the synthetic marker files.
    rows.attrs = {"synthetic": result.synthetic}
    rows.to_parquet(directory / ROWS_FILE, index=False)
    task_result = result.task_result
    if isinstance(task_result, RankResult):
        rows = pd.DataFrame(dict(column) for column in task_result.ranking).astype(
            {"step": "Int64"}
        )
    if name := CSV_FILE_BY_TASK.get(result.task):
        text = format_csv(rows)
        (directory / name).write_text(text, "utf-8", errors="backslashreplace", newline="")
    history = task_result.estimates[0].history if task_result.estimates else None
    if history is None:
        history = pd.DataFrame(columns=HISTORY_COLUMNS)
    history.to_csv(directory / HISTORY_FILE, index=False)
    write_job_result(directory / RESULT_FILE, result)


def list_task_files(config: Config) -> list[str]:
    """List the files that the job's task writes beside those of every job."""
    return [name for task, name in CSV_FILE_BY_TASK.items() if task == config.task]


def read_history(directory: Path) -> pd.DataFrame:
    return pd.read_csv(directory / HISTORY_FILE)


@cache
def get_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | get_library_versions(*RECORDED_LIBRARIES)


def compute_fingerprint(config: Config, dataset: Dataset) -> str:
    """Hash all that a result depends on: the settings, the rows' values and the code."""
    settings = {
        key: value for key, value in asdict(config).items() if key not in RESULT_NEUTRAL_SETTINGS
    }
    tables = [sha256(table.to_parquet()).digest() for table in (dataset.table, dataset.lost_rows)]
    if (
        config.power.pilot
        and (pilot := Path(config.power.pilot, RESULT_FILE).expanduser()).exists()
    ):
        tables.append(sha256(pilot.read_bytes()).digest())
    code = compute_code_version("mi_lightning", libraries=RECORDED_LIBRARIES)
    return compute_cache_key(
        settings, tables, dataset.provenance, code, compute_plugin_version(config.plugins)
    )


def register_job(config: Config, fingerprint: str, sweep: SweepMember, directory: Path) -> None:
    """Record in the cache where a finished job is, so that a later sweep can reuse it."""
    location = [str(sweep.sweep_directory), sweep.get_job_name(directory)]
    with (
        suppress(OSError),
        write_file_atomically(_get_pointer_path(config, fingerprint)) as temporary_path,
    ):
        temporary_path.write_text(json.dumps(location), encoding="utf-8")


def find_finished_job(
    config: Config, fingerprint: str, sweep: SweepMember, directory: Path
) -> FinishedJob | None:
    """Find a job with this fingerprint, preferring an earlier run of the job in `directory`."""
    if not config.resume:
        return None
    locations = [(sweep.sweep_directory, sweep.get_job_name(directory))]
    with suppress(OSError, ValueError):
        locations.append(json.loads(_get_pointer_path(config, fingerprint).read_bytes()))
    for location in locations:
        for candidate in _iterate_job_directories(*location):
            manifest = read_manifest(candidate)
            is_complete = all((candidate / file).is_file() for file in RESULT_FILES)
            if manifest and manifest.fingerprint == fingerprint and is_complete:
                return FinishedJob(candidate, manifest)
    return None


def copy_paths(source: Path, destination: Path, names: Iterable[str]) -> None:
    for name in names:
        if (source / name).is_dir():
            shutil.copytree(source / name, destination / name, symlinks=True, dirs_exist_ok=True)
        elif (source / name).is_file():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / name, destination / name)


def _iterate_job_directories(sweep_directory: str | Path, name: str) -> Iterator[Path]:
    """Yield the job's directory, and then the same job's in each archive, newest first."""
    yield Path(sweep_directory, name)
    for archive in sorted(Path(sweep_directory, ARCHIVE_DIRECTORY).glob("*"), reverse=True):
        yield archive / name


def _get_pointer_path(config: Config, fingerprint: str) -> Path:
    return get_cache_directory(config.cache_dir) / "jobs" / fingerprint
