"""Output directories. A run never overwrites a file, and never mixes its files with another run's.

A run writes into a staging directory and then moves the files into place. Its manifest lists the
paths that it created, and only those are ever moved again: into `previous_runs/`, when another run
uses the directory.
"""

import json
import os
import shutil
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from secrets import token_hex

from filelock import FileLock, Timeout

from mi_lightning.cache import compute_cache_key
from mi_lightning.errors import InputError
from mi_lightning.files import write_file_atomically
from mi_lightning.results import RESULT_FILE, SWEEP_FILE

MANIFEST_FILE = ".run.json"
LOCK_FILE = ".run.lock"
STAGING_DIRECTORY = ".run.staging"
SHARED_DIRECTORY = ".run.shared"
ARCHIVE_DIRECTORY = "previous_runs"
ROWS_FILE = "features.parquet"
HISTORY_FILE = "history.csv"
TRACEBACK_FILE = "traceback.txt"
PAGE_FILE = "report.html"
REPORT_FILES = (PAGE_FILE, "table.tex")
JOB_FILES = (RESULT_FILE, ROWS_FILE, HISTORY_FILE, *REPORT_FILES, ".hydra/config.yaml")
SWEEP_FILES = (SWEEP_FILE, "results.csv", *REPORT_FILES, "multirun.yaml")

# Release 1.0.0 wrote no manifest. Each entry is a file, text in it that shows that the release
# wrote it, and the globs of the files that such a run has.
_RELEASE_1_SIGNATURES = (
    (
        RESULT_FILE,
        '"command": "mi-lightning',
        (RESULT_FILE, ROWS_FILE, HISTORY_FILE, *REPORT_FILES, "figures/*.pdf"),
    ),
    (SWEEP_FILE, '"command": "mi-lightning', (*SWEEP_FILES, "figures/*.pdf")),
    ("multirun.yaml", "_target_: mi_lightning.cli.", ("multirun.yaml", ".shared", ".submitit")),
    (
        ".hydra/hydra.yaml",
        "_target_: mi_lightning.cli.",
        (".hydra", "mi-lightning.log", "wandb", TRACEBACK_FILE),
    ),
)


@dataclass(frozen=True)
class RunManifest:
    """What one job or sweep created in its directory.

    Attributes:
        paths: Files and whole directories, relative to the run's directory.
        fingerprint: That of the job's result. None for a sweep and for a failed job.
        checksum: Of the names, sizes and modification times under `paths`. None while a sweep runs.
    """

    command: str
    paths: list[str]
    fingerprint: str | None = None
    checksum: str | None = None


@dataclass
class StagedJob:
    """A job in progress. It sets `fingerprint` once `staging_directory` holds its result."""

    directory: Path
    command: str
    fingerprint: str | None = None

    @property
    def staging_directory(self) -> Path:
        return self.directory / STAGING_DIRECTORY


@contextmanager
def stage_job(
    directory: Path, command: str, inputs: Sequence[Path], *, in_sweep: bool = False
) -> Generator[StagedJob]:
    """Yield a staging directory, and move its files into `directory` when the block ends.

    A single job that fails leaves an earlier result in place, and is itself archived. A job of a
    sweep always takes its directory, since sweep.json refers to it.
    """
    job = StagedJob(directory, command)
    with lock_directory(directory):
        check_conflicts(directory, JOB_FILES, inputs)
        create_staging_directory(directory)
        try:
            yield job
        except BaseException:
            # The job's own error is the one to report.
            with suppress(InputError, OSError):
                has_result = {RESULT_FILE, SWEEP_FILE} & set(map(str, list_run_paths(directory)))
                if has_result and not in_sweep and job.fingerprint is None:
                    _archive_staged_files(directory, "failed")
                else:
                    _commit_job(job)
            raise
        _commit_job(job)


@contextmanager
def lock_directory(directory: Path) -> Generator[None]:
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is writing to {directory}. Wait for it, or choose another directory."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            (directory / LOCK_FILE).unlink()
        lock.release()


def check_conflicts(directory: Path, names: Iterable[str], inputs: Sequence[Path]) -> None:
    """Refuse a directory in which writing `names` would overwrite a file or move an input."""
    advice = "Set hydra.run.dir, or hydra.sweep.dir for a sweep, to another directory."
    owned = [directory.resolve() / path for path in list_run_paths(directory)]
    for path in inputs:
        locations = (path.resolve(), path.absolute().parent.resolve() / path.name)
        if any(location.is_relative_to(each) for location in locations for each in owned):
            raise InputError(
                f"The input {path} belongs to the run in {directory}, which this run would "
                f"replace. {advice}"
            )
    conflicts = [
        name
        for name in names
        if os.path.lexists(path := directory.resolve() / name)
        and not any(map(path.is_relative_to, owned))
    ]
    if conflicts:
        raise InputError(
            f"This run would overwrite {' and '.join(conflicts)} in {directory}, which no run "
            f"wrote. {advice}"
        )


def create_staging_directory(directory: Path) -> Path:
    """Create an empty staging directory, in place of one that a killed run left."""
    shutil.rmtree(directory / STAGING_DIRECTORY, ignore_errors=True)
    (directory / STAGING_DIRECTORY).mkdir()
    return directory / STAGING_DIRECTORY


def commit_staged_files(directory: Path, manifest: RunManifest) -> None:
    """Move the staged files into `directory`, and store `manifest` with their paths added."""
    staging_directory = directory / STAGING_DIRECTORY
    # result.json arrives last, so that a directory that has it is complete.
    paths = sorted(_plan_merge(staging_directory, directory), key=lambda p: p.name == RESULT_FILE)
    if conflicts := [str(path) for path in paths if os.path.lexists(directory / path)]:
        destination = _archive_staged_files(directory, "conflict")
        raise InputError(
            f"This run would overwrite {' and '.join(conflicts)} in {directory}, which no run "
            f"wrote. Its files are in {destination} instead."
        )
    names = [*manifest.paths, *(path.as_posix() for path in paths)]
    write_manifest(directory, RunManifest(manifest.command, names))
    for path in paths:
        (staging_directory / path).rename(directory / path)
    shutil.rmtree(staging_directory)
    checksum = _compute_checksum(directory, names)
    write_manifest(directory, RunManifest(manifest.command, names, manifest.fingerprint, checksum))


def archive_run(directory: Path) -> Path | None:
    """Move the run in `directory`, with its jobs, into a new directory, and return that."""
    if not (paths := list_run_paths(directory)):
        return None
    archive = _choose_archive_path(directory)
    # If this is interrupted, no result.json stays without its rows, and no file without a manifest.
    for path in sorted(paths, key=lambda p: (p.name != RESULT_FILE, p.name == MANIFEST_FILE)):
        (archive / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).rename(archive / path)
    for parent in sorted({parent for path in paths for parent in path.parents[:-1]}, reverse=True):
        with suppress(OSError):  # It also holds files of the user's.
            (directory / parent).rmdir()
    return archive


def release_archive(archive: Path | None, directory: Path) -> None:
    """Delete `archive` if the run in `directory` repeats it. Otherwise say where it is."""
    if archive is None:
        return
    if _is_repeated(archive, directory):
        shutil.rmtree(archive)
        with suppress(OSError):  # It holds other runs.
            archive.parent.rmdir()
    else:
        print(f"Moved the previous run to {archive}", file=sys.stderr)


def list_run_paths(directory: Path) -> list[Path]:
    """List what the run in `directory` and its jobs created, relative to `directory`."""
    if manifest := read_manifest(directory):
        paths = [Path(name) for name in (*manifest.paths, MANIFEST_FILE)]
    else:
        paths = list(_iterate_release_1_paths(directory))
    for name in _list_job_names(directory) if paths else []:
        job_paths = [*list_run_paths(directory / name), Path(STAGING_DIRECTORY), Path(LOCK_FILE)]
        paths += [name / path for path in job_paths]
    return [
        path
        for path in dict.fromkeys(paths)
        if _is_descendant(path) and os.path.lexists(directory / path)
    ]


def read_manifest(directory: Path) -> RunManifest | None:
    try:
        return RunManifest(**json.loads((directory / MANIFEST_FILE).read_bytes()))
    except OSError, ValueError, TypeError:
        return None


def write_manifest(directory: Path, manifest: RunManifest) -> None:
    with write_file_atomically(directory / MANIFEST_FILE) as temporary_path:
        temporary_path.write_text(json.dumps(asdict(manifest), indent=1), encoding="utf-8")


def _commit_job(job: StagedJob) -> None:
    archive = archive_run(job.directory)
    commit_staged_files(job.directory, RunManifest(job.command, [], job.fingerprint))
    release_archive(archive, job.directory)


def _archive_staged_files(directory: Path, suffix: str) -> Path:
    destination = Path(f"{_choose_archive_path(directory)}_{suffix}")
    destination.parent.mkdir(exist_ok=True)
    return (directory / STAGING_DIRECTORY).rename(destination)


def _choose_archive_path(directory: Path) -> Path:
    name = f"{datetime.now().astimezone():%Y-%m-%d_%H-%M-%S}_{token_hex(2)}"
    return directory / ARCHIVE_DIRECTORY / name


def _plan_merge(source: Path, destination: Path) -> Iterator[Path]:
    """Yield the relative paths to move. A directory moves whole, unless `destination` has it."""
    for entry in sorted(source.iterdir()):
        if entry.is_dir() and (destination / entry.name).is_dir():
            yield from (entry.name / path for path in _plan_merge(entry, destination / entry.name))
        else:
            yield Path(entry.name)


def _compute_checksum(directory: Path, names: Iterable[str]) -> str:
    paths = sorted(
        path for name in names for path in (directory / name, *(directory / name).rglob("*"))
    )
    statuses = {str(path.relative_to(directory)): path.stat() for path in paths if path.is_file()}
    # W&B's service goes on writing its own log after the run has finished.
    return compute_cache_key(
        [
            (name, status.st_size, status.st_mtime_ns)
            for name, status in statuses.items()
            if not (name.startswith("wandb") and name.endswith(".log"))
        ]
    )


def _is_repeated(archive: Path, directory: Path) -> bool:
    """Whether `archive` is unmodified, and `directory` has the same command and results."""
    old, new = read_manifest(archive), read_manifest(directory)
    if old is None or new is None:
        # A job that was killed before it stored anything leaves no manifest.
        return not list_run_paths(archive)
    return (
        old.command == new.command
        and old.fingerprint in (None, new.fingerprint)
        and old.checksum in (None, _compute_checksum(archive, old.paths))
        and all(_is_repeated(archive / name, directory / name) for name in _list_job_names(archive))
    )


def _list_job_names(directory: Path) -> list[Path]:
    """List the job directories of a sweep, from sweep.json or the records of an unfinished one."""
    jobs = []
    with suppress(OSError, ValueError, LookupError, TypeError):
        jobs += [job["name"] for job in json.loads((directory / SWEEP_FILE).read_bytes())["jobs"]]
    for shared in (SHARED_DIRECTORY, ".shared"):
        for record in (directory / shared).glob("jobs/[0-9]*.json"):
            jobs.append(json.loads(record.read_bytes())["name"])
    return [path for path in map(Path, dict.fromkeys(jobs)) if _is_descendant(path)]


def _is_descendant(path: Path) -> bool:
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def _iterate_release_1_paths(directory: Path) -> Iterator[Path]:
    for name, signature, patterns in _RELEASE_1_SIGNATURES:
        if (directory / name).is_file() and signature.encode() in (directory / name).read_bytes():
            for pattern in patterns:
                yield from (path.relative_to(directory) for path in directory.glob(pattern))
