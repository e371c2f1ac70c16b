import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from joblib import Parallel, delayed

from mi_lightning.cache import compute_cache_key
from mi_lightning.features.cache import DiskCache
from mi_lightning.features.parallel import CRASH_PROBLEM, run_cached_tasks

SQUARES = [b"%d" % number**2 for number in range(20)]


@pytest.fixture
def compute_squares(tmp_path):
    """Square 20 numbers. The class is local, so that it is pickled by value."""

    @dataclass
    class SquareTask:
        number: int
        is_fatal: bool

        @property
        def key(self):
            return compute_cache_key(self.number)

        def load_cached(self, disk_cache):
            return disk_cache.read_entry(self.key)

        def compute_result(self, disk_cache):
            if self.is_fatal:
                os._exit(1)
            Path(tmp_path, f"{self.number}.{os.getpid()}.ran").touch()
            time.sleep(0.02)
            disk_cache.write_entry(self.key, b"%d" % self.number**2)
            return self.load_cached(disk_cache)

    def compute_squares(workers, fatal_numbers=()):
        tasks = [SquareTask(number, number in fatal_numbers) for number in range(20)]
        return run_cached_tasks(tasks, DiskCache(tmp_path, "squares"), workers, "Squaring")

    return compute_squares


def test_worker_crash_fails_only_its_own_task(compute_squares):
    assert compute_squares(2, fatal_numbers=[5]) == [*SQUARES[:5], CRASH_PROBLEM, *SQUARES[6:]]
    assert compute_squares(1) == SQUARES


@pytest.mark.parametrize("workers", [None, 2])
def test_parallel_jobs_run_each_task_once(tmp_path, compute_squares, workers):
    assert Parallel(2)(delayed(compute_squares)(workers) for _ in range(2)) == [SQUARES] * 2
    assert len(list(tmp_path.glob("*.ran"))) == 20


def test_workers_exit_when_parent_is_killed(tmp_path):
    script = """if True:
        import os, time
        from mi_lightning.features.cache import DiskCache
        from mi_lightning.features.parallel import run_cached_tasks

        class BlockingTask:
            def __init__(self, number):
                self.key = f"{number:03}"
            def load_cached(self, disk_cache):
                return None
            def compute_result(self, disk_cache):
                os.write(1, b"%d\\n" % os.getpid())
                time.sleep(100)

        run_cached_tasks(list(map(BlockingTask, range(16))), DiskCache(".", "tasks"), 2, "")
    """
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **options) as parent:
        workers = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
        parent.kill()
        parent.wait()
        # The pipe closes once no descendant holds it.
        assert parent.communicate(timeout=30)[0] == b""
    running = psutil.wait_procs(workers, timeout=1)[1]
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in running)
