"""Read a stored job or sweep, and identify the settings in which its jobs differ."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from pyarrow import parquet

from mi_lightning.errors import InputError
from mi_lightning.results import (
    RESULT_FILE,
    RESULT_NEUTRAL_SETTINGS,
    SWEEP_FILE,
    JobResult,
    SweepJob,
    read_job_result,
    read_sweep_result,
)
from mi_lightning.task_results import TaskResult

# The report has its own columns and sections for these settings, or pools over them.
_SEPARATELY_REPORTED_SETTINGS = frozenset({"task", "pair", "datasets", "seed", "units"})


@dataclass(frozen=True)
class Job:
    """A finished job. `varied_settings` holds its values of the settings that its sweep varies."""

    name: str
    directory: Path
    result: JobResult
    varied_settings: dict[str, str] = field(default_factory=dict)

    @property
    def variant(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.varied_settings.items())

    @property
    def condition(self) -> str:
        """The datasets and the variant. Jobs of one condition differ only in pair and seed."""
        return f"{self.result.datasets} {self.variant}".strip()

    def read_history(self) -> pd.DataFrame | None:
        path = self.directory / "history.csv"
        with _convert_read_error(path):
            return pd.read_csv(path) if path.is_file() else None

    def list_feature_columns(self) -> list[str]:
        """List the columns of features.parquet, which its owner may have deleted before sharing."""
        path = self.directory / "features.parquet"
        with _convert_read_error(path):
            return parquet.read_schema(path).names if path.is_file() else []

    def read_features(self, columns: Iterable[str]) -> pd.DataFrame:
        path = self.directory / "features.parquet"
        with _convert_read_error(path):
            return pd.read_parquet(path, columns=list(dict.fromkeys(columns)))


@dataclass(frozen=True)
class Run:
    """A sweep or a single job.

    Attributes:
        jobs: The finished jobs.
        sweep_jobs: Every job of a sweep, finished or failed. Empty for a single job.
    """

    directory: Path
    command: str
    jobs: list[Job]
    sweep_jobs: list[SweepJob] = field(default_factory=list)

    @classmethod
    def from_result(cls, result: JobResult, directory: Path) -> Run:
        return cls(directory, result.command, [Job("", directory, result)])

    @property
    def is_sweep(self) -> bool:
        return bool(self.sweep_jobs)

    @property
    def single_job(self) -> Job | None:
        return None if self.is_sweep else self.jobs[0]

    @property
    def units(self) -> str:
        return self.jobs[0].result.units if self.jobs else "nats"

    @property
    def synthetic(self) -> bool:
        return any(job.result.synthetic for job in self.jobs)

    def select_jobs[T: TaskResult](self, task_type: type[T]) -> list[tuple[Job, T]]:
        """Return the finished jobs of one task, each with its typed task result."""
        pairs = ((job, job.result.task_result) for job in self.jobs)
        return [(job, result) for job, result in pairs if isinstance(result, task_type)]

    def group_failures(self) -> dict[str, list[SweepJob]]:
        """Group the failed jobs by error message."""
        failures = defaultdict(list)
        for job in self.sweep_jobs:
            if job.error is not None:
                failures[job.error].append(job)
        return dict(failures)


def read_job(directory: Path) -> Run:
    return Run.from_result(read_job_result(directory / RESULT_FILE), directory)


def read_sweep(directory: Path) -> Run:
    sweep = read_sweep_result(directory / SWEEP_FILE)
    results = {
        job.name: read_job_result(directory / job.name / RESULT_FILE)
        for job in sweep.jobs
        if job.error is None
    }
    varied_settings = _find_varied_settings(results)
    jobs = [
        Job(name, directory / name, result, varied_settings[name])
        for name, result in results.items()
    ]
    return Run(directory, sweep.command, jobs, sweep.jobs)


def read_run(directory: Path) -> Run:
    if (directory / SWEEP_FILE).is_file():
        return read_sweep(directory)
    if (directory / RESULT_FILE).is_file():
        return read_job(directory)
    raise InputError(
        f"{directory} holds no {RESULT_FILE} or {SWEEP_FILE}. Name the output directory of one "
        "run, such as outputs/2027-01-05_10-00-00_a1b2."
    )


@contextmanager
def _convert_read_error(path: Path) -> Generator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(
            f"{path} is damaged ({error}). Move it away to draw the report without it."
        ) from None


def _find_varied_settings(results: dict[str, JobResult]) -> dict[str, dict[str, str]]:
    """Return each job's values of the settings that differ among the jobs of its task."""
    ignored = RESULT_NEUTRAL_SETTINGS | _SEPARATELY_REPORTED_SETTINGS
    settings_by_task: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for name, result in results.items():
        effective = {key: value for key, value in result.settings.items() if key not in ignored}
        settings_by_task[result.task][name] = dict(_flatten_settings(effective))
    varied_settings = {}
    for jobs in settings_by_task.values():
        keys = dict.fromkeys(key for settings in jobs.values() for key in settings)
        varied = [key for key in keys if len({each.get(key) for each in jobs.values()}) > 1]
        for name, settings in jobs.items():
            varied_settings[name] = {key: settings.get(key, "None") for key in varied}
    return varied_settings


def _flatten_settings(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield dotted keys and values as the command line spells them."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            text = f"[{','.join(map(str, value))}]" if isinstance(value, list) else str(value)
            yield f"{prefix}{key}".replace("protocol.name", "protocol"), text
