"""Run cached tasks in worker processes."""

import os
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from multiprocessing import parent_process
from pickle import PicklingError
from threading import Thread
from typing import TYPE_CHECKING, Protocol

from mi_lightning.errors import InputError
from mi_lightning.features.cache import DiskCache
from mi_lightning.progress import show_progress

if TYPE_CHECKING:
    from joblib import Parallel

# With fewer tasks, starting the workers takes longer than the work.
MIN_TASKS_FOR_POOL = 8
# An upper bound on the tasks that are running or queued for each worker when one crashes.
MAX_TASKS_IN_FLIGHT_PER_WORKER = 4
PARENT_POLL_SECONDS = 0.5
MAX_WORKER_GROWTH_BYTES = 4 * 10**9
CRASH_PROBLEM = "crashed the process that was analyzing it"


class CachedTask[T](Protocol):
    """A unit of work that can be pickled."""

    @property
    def key(self) -> str:
        """Identifies the result. Tasks with equal keys run once."""

    def load_cached(self, disk_cache: DiskCache) -> T | None:
        """Return the result if `disk_cache` holds it."""

    def compute_result(self, disk_cache: DiskCache) -> T | str:
        """Compute and cache the result, or return the problem that prevents it."""


def run_cached_tasks[T](
    tasks: Sequence[CachedTask[T]], disk_cache: DiskCache, workers: int | None, description: str
) -> list[T | str]:
    """Return each task's result or problem, in order, computing only what `disk_cache` lacks.

    Each result is stored as soon as it is computed, so an interruption loses none.

    Args:
        workers: The maximum number of processes, by default one per core.
        description: The label of the progress bar.
    """
    results: dict[str, T | str] = {}
    pending: dict[str, CachedTask[T]] = {}
    for key, task in {task.key: task for task in tasks}.items():
        if (cached := task.load_cached(disk_cache)) is None:
            pending[key] = task
        else:
            results[key] = cached
    if pending:
        with show_progress(description, len(pending)) as advance:
            # The first pass skips tasks that another job has locked, and the second waits for them.
            for blocking in (False, True):
                for key, result in _run_tasks(
                    list(pending.values()), disk_cache, workers, blocking
                ):
                    if result is not None:
                        results[key] = result
                        del pending[key]
                        advance()
    return [results[task.key] for task in tasks]


def count_workers(workers: int | None, task_count: int) -> int:
    """Return the number of processes to use for `task_count` tasks. 1 means this process."""
    # A process that is itself a worker, as in a parallel sweep, is entitled to one core.
    is_serial = workers == 1 or (workers is None and parent_process() is not None)
    if is_serial or task_count < MIN_TASKS_FOR_POOL:
        return 1

    from joblib import cpu_count

    return min(workers or cpu_count(), max(2, task_count // MIN_TASKS_FOR_POOL))


def create_pool(worker_count: int, *, return_as: str, batch_size: int | str) -> Parallel:
    """Return a pool of single-threaded workers that share this process's import paths."""
    from joblib import Parallel, parallel_config

    # Workers outlive a call. joblib replaces them when `initargs` differ from the last call's.
    import_paths = list(map(os.path.abspath, sys.path))
    with parallel_config("loky", inner_max_num_threads=1):
        return Parallel(
            worker_count,
            return_as=return_as,
            batch_size=batch_size,
            max_nbytes=None,
            initializer=_initialize_worker,
            initargs=(import_paths,),
        )


@cache
def exit_with_parent() -> None:
    """Make this worker process exit once its parent has ended, even by SIGKILL.

    In a main process, or on a second call, this does nothing.
    """
    if (parent := parent_process()) is None:
        return
    initial_ppid = os.getppid()

    def poll_parent() -> None:
        with suppress(ProcessLookupError):
            while os.getppid() == initial_ppid:
                # The parent may have ended before `initial_ppid` was read.
                if os.name == "posix" and parent.pid:
                    os.kill(parent.pid, 0)
                time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    Thread(target=poll_parent, daemon=True).start()


def _run_task[T](
    task: CachedTask[T], disk_cache: DiskCache, blocking: bool
) -> tuple[str, T | str | None]:
    with disk_cache.acquire_lock(task.key, blocking=blocking) as is_acquired:
        if not is_acquired:
            return task.key, None
        cached = task.load_cached(disk_cache)
        return task.key, task.compute_result(disk_cache) if cached is None else cached


def _run_tasks[T](
    tasks: list[CachedTask[T]], disk_cache: DiskCache, workers: int | None, blocking: bool
) -> Iterator[tuple[str, T | str | None]]:
    if (worker_count := count_workers(workers, len(tasks))) == 1:
        yield from (_run_task(task, disk_cache, blocking) for task in tasks)
        return

    from joblib import delayed
    from joblib.externals.loky.process_executor import BrokenProcessPool, TerminatedWorkerError

    remaining = {task.key: task for task in tasks}
    # After a crash, the tasks that were in flight run one at a time to identify its cause.
    isolated: deque[CachedTask[T]] = deque()
    while remaining:
        batch = [isolated.popleft()] if isolated else list(remaining.values())
        # A `Parallel` that has raised may return stale results if it is called again.
        pool = create_pool(worker_count, return_as="generator_unordered", batch_size=1)
        try:
            for key, result in pool(
                delayed(_run_task)(task, disk_cache, blocking) for task in batch
            ):
                del remaining[key]
                yield key, result
        except TerminatedWorkerError:
            if len(batch) > 1:
                in_flight_count = MAX_TASKS_IN_FLIGHT_PER_WORKER * worker_count
                isolated.extend(islice(remaining.values(), in_flight_count))
            else:
                yield remaining.pop(batch[0].key).key, CRASH_PROBLEM
        except (BrokenProcessPool, PicklingError) as error:
            raise InputError(
                "An extractor cannot be sent to the worker processes. Define it in a module that "
                "they can import and keep its attributes picklable, or set workers=1."
            ) from error


def _initialize_worker(import_paths: list[str]) -> None:
    from joblib.externals.loky import process_executor

    # loky replaces a worker that grows by 300 MB after its first task, with a warning. A plug-in's
    # import of torch does that, and so does each replacement's.
    vars(process_executor)["_MAX_MEMORY_LEAK_SIZE"] = MAX_WORKER_GROWTH_BYTES
    sys.path[:] = import_paths
    exit_with_parent()
