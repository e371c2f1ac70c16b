"""Measure the time and peak memory of a function, and print comparisons as a table."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread

import psutil

SHARED = Path(__file__).resolve().parents[2] / "shared"
MEMORY_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Timing[T]:
    """The cost of a function call, and its return value.

    Attributes:
        seconds: Wall time.
        megabytes: Peak resident memory of this process and its children.
        cpu_seconds: CPU time of this process and of the children that exited during the call.
    """

    seconds: float
    megabytes: float
    value: T
    cpu_seconds: float = float("nan")


@dataclass(frozen=True)
class Comparison:
    """A timing and its baseline. `min_speedup` is the target for baseline time / our time."""

    workload: str
    timing: Timing
    baseline_name: str
    baseline: Timing
    min_speedup: float | None = None


def measure_call[T](function: Callable[[], T], *, repeats: int = 1) -> Timing[T]:
    """Return the minimum time over `repeats` calls of `function`, and their peak memory."""
    memory_samples, finished = [_get_resident_megabytes()], Event()

    def poll_memory() -> None:
        while not finished.wait(MEMORY_POLL_SECONDS):
            memory_samples.append(_get_resident_megabytes())

    poller = Thread(target=poll_memory, daemon=True)
    poller.start()
    wall_times, cpu_times = [], []
    try:
        for _ in range(repeats):
            wall_start, cpu_start = time.perf_counter(), _get_cpu_seconds()
            value = function()
            wall_times.append(time.perf_counter() - wall_start)
            cpu_times.append(_get_cpu_seconds() - cpu_start)
    finally:
        finished.set()
        poller.join()
    peak_megabytes = max(*memory_samples, _get_resident_megabytes())
    return Timing(min(wall_times), peak_megabytes, value, min(cpu_times))


def print_comparisons(comparisons: Iterable[Comparison]) -> None:
    """Print a Markdown table, flushing each row when its comparison completes."""
    print(
        "| Workload | Seconds | Peak MB | Baseline | Baseline seconds | Speedup | CPU-time speedup "
        "| Target |"
    )
    print("|---" * 8 + "|")
    for comparison in comparisons:
        timing, baseline = comparison.timing, comparison.baseline
        speedup, target = baseline.seconds / timing.seconds, ""
        if (min_speedup := comparison.min_speedup) is not None:
            target = f"{min_speedup:.3g}x" + ("" if speedup >= min_speedup else ", missed")
        print(
            f"| {comparison.workload} | {timing.seconds:.3g} | {timing.megabytes:.0f} "
            f"| {comparison.baseline_name} | {baseline.seconds:.3g} | {speedup:.3g}x "
            f"| {baseline.cpu_seconds / timing.cpu_seconds:.3g}x | {target} |",
            flush=True,
        )


def _get_resident_megabytes() -> float:
    current_process = psutil.Process()
    byte_count = 0
    for process in [current_process, *current_process.children(recursive=True)]:
        with suppress(psutil.Error):
            byte_count += process.memory_info().rss
    return byte_count / 2**20


def _get_cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
