"""A sweep: each job succeeds or fails alone, and one report gathers them all."""

import os
import shutil
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from mi_lightning.errors import format_error
from mi_lightning.files import write_file_atomically
from mi_lightning.pipeline import outputs
from mi_lightning.results import SWEEP_FILE, SweepJob, SweepResult, write_sweep_result

if TYPE_CHECKING:
    from mi_lightning.report.runs import Run

type Memo = Callable[[Callable], Callable]

UNFINISHED_ERROR = "The job was stopped before it finished."
# In the shared directory. The second has one byte for each job that has ended.
JOB_COUNT_FILE, ENDED_JOBS_FILE = "job_count", "ended_jobs"


@dataclass(frozen=True)
class SweepMember:
    """One job's position in a sweep. Jobs may run on other machines, so they report by file."""

    sweep_directory: Path
    index: int

    def get_job_name(self, directory: Path) -> str:
        return Path(os.path.relpath(directory.resolve(), self.sweep_directory)).as_posix()

    def create_memo(self) -> Memo:
        """Return a decorator that shares a function's results among the jobs of the sweep."""
        from joblib import Memory

        return Memory(self.sweep_directory / outputs.SHARED_DIRECTORY, verbose=0).cache

    def advance_progress(self) -> str:
        """Count this job as ended. Return `[ENDED/TOTAL] `, or "" if the total is unknown."""
        directory = self.sweep_directory / outputs.SHARED_DIRECTORY
        try:
            job_count = int((directory / JOB_COUNT_FILE).read_bytes())
            with (directory / ENDED_JOBS_FILE).open("ab", buffering=0) as file:
                file.write(b".")
                return f"[{file.tell()}/{job_count}] "
        except OSError:
            return ""

    @contextmanager
    def record_outcome(self, directory: Path, command: str) -> Generator[None]:
        """Record how the job inside the block ends, and suppress its exception."""
        job = SweepJob(name=self.get_job_name(directory), command=command, error=UNFINISHED_ERROR)
        self._write_record(job)
        try:
            yield
        except Exception as error:  # noqa: BLE001
            self._write_record(job.model_copy(update={"error": format_error(error)}))
        else:
            self._write_record(job.model_copy(update={"error": None}))

    def record_lost_job(self, command: str, error: str) -> None:
        """Record a job whose process died or never started, unless it recorded its own end."""
        job = SweepJob(name=str(self.index), command=command, error=UNFINISHED_ERROR)
        if self._record_path.is_file():
            job = SweepJob.model_validate_json(self._record_path.read_bytes())
        if job.error == UNFINISHED_ERROR:
            self._write_record(job.model_copy(update={"error": error}))

    @property
    def _record_path(self) -> Path:
        return self.sweep_directory / outputs.SHARED_DIRECTORY / "jobs" / f"{self.index}.json"

    def _write_record(self, job: SweepJob) -> None:
        with write_file_atomically(self._record_path) as temporary_path:
            temporary_path.write_text(job.model_dump_json(), encoding="utf-8")


class Sweep:
    """The directory of a sweep, locked from `acquire_directory` until `write_outputs` returns."""

    def __init__(self, directory: Path, command: str) -> None:
        self.directory, self.command = directory, command
        self._lock = ExitStack()
        self._archive: Path | None = None

    def acquire_directory(self, inputs: Sequence[Path], job_count: int | None) -> None:
        """Lock the directory. A previous run is archived, and jobs resume from the archive."""
        with ExitStack() as stack:
            stack.enter_context(outputs.lock_directory(self.directory))
            outputs.check_conflicts(self.directory, outputs.SWEEP_FILES, inputs)
            self._archive = outputs.archive_run(self.directory)
            paths = [SWEEP_FILE, "multirun.yaml", outputs.SHARED_DIRECTORY]
            paths += [] if (self.directory / ".submitit").exists() else [".submitit"]
            self._manifest = outputs.RunManifest(self.command, paths)
            outputs.write_manifest(self.directory, self._manifest)
            if job_count:
                path = self.directory / outputs.SHARED_DIRECTORY / JOB_COUNT_FILE
                with write_file_atomically(path) as temporary_path:
                    temporary_path.write_text(str(job_count), encoding="utf-8")
            self._lock = stack.pop_all()

    def write_outputs(self) -> Run | None:
        """Write sweep.json, results.csv and the report. Return None if no job started."""
        from mi_lightning.report.html import write_report
        from mi_lightning.report.runs import read_sweep

        with self._lock:
            shared_directory = self.directory / outputs.SHARED_DIRECTORY
            records = sorted(shared_directory.glob("jobs/[0-9]*.json"), key=lambda p: int(p.stem))
            run = None
            if jobs := [SweepJob.model_validate_json(record.read_bytes()) for record in records]:
                result = SweepResult(command=self.command, jobs=jobs)
                write_sweep_result(self.directory / SWEEP_FILE, result)
                # The data may change before the next run, so shared work is not kept.
                shutil.rmtree(shared_directory, ignore_errors=True)
                run = read_sweep(self.directory)
                staging_directory = outputs.create_staging_directory(self.directory)
                write_report(replace(run, directory=staging_directory))
                outputs.commit_staged_files(self.directory, self._manifest)
            outputs.release_archive(self._archive, self.directory)
        return run
