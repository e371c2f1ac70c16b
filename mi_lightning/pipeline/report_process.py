"""Draw a job's report in a second process, which imports its libraries while the job runs.

Importing matplotlib takes as long as a typical estimate.
"""

import os
import subprocess
import sys
from collections.abc import Generator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

PRELOADED_MODULES = (
    "mi_lightning.report.html",
    "pyarrow.dataset",
    "matplotlib.backends.backend_svg",
    "matplotlib.backends.backend_pdf",
)
# Short-lived, it needs neither garbage collection nor a shutdown, which the job would wait for.
_PROGRAM = f"import gc, os; gc.disable(); import {__name__} as m; m.serve_request(); os._exit(0)"


class ReportWriter:
    """Writes one job's report: in `process` if there is one, and otherwise in this process."""

    def __init__(self, process: subprocess.Popen[bytes] | None = None) -> None:
        self._process = process

    @contextmanager
    def write_in_background(self, directory: Path) -> Generator[None]:
        """Write the report of the job stored in `directory` by the time that the block ends."""
        if self._process and self._process.stdin:
            with suppress(OSError), self._process.stdin as stream:
                stream.write(os.fsencode(directory.absolute()))
        yield
        # If that process failed, this one either succeeds or raises the same error.
        if self._process is None or self._process.wait():
            write_job_report(directory)


@contextmanager
def start_report_process(workers: int | None) -> Generator[ReportWriter]:
    """Yield a writer with a process of its own, unless the job is limited to one core."""
    if (workers or os.process_cpu_count()) == 1:
        yield ReportWriter()
        return
    import_paths = os.pathsep.join(map(os.path.abspath, sys.path))
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": import_paths, "OPENBLAS_NUM_THREADS": "1"},
    ) as process:
        try:
            yield ReportWriter(process)
        finally:
            process.kill()


def serve_request() -> None:
    """Write the report of the directory on standard input, which is empty if the job was killed."""
    for name in PRELOADED_MODULES:
        import_module(name)
    if directory := sys.stdin.buffer.read():
        write_job_report(Path(os.fsdecode(directory)))


def write_job_report(directory: Path) -> None:
    # Imported here, because matplotlib would delay the answer.
    from mi_lightning.report.html import write_report
    from mi_lightning.report.runs import read_job

    write_report(read_job(directory))
