"""Progress bars on standard error, for work that takes long enough to need one."""

import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager, nullcontext
from functools import cache
from multiprocessing import parent_process
from threading import Timer
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

DISPLAY_DELAY_SECONDS = 1.0


@contextmanager
def show_progress(description: str, total: int | None = None) -> Generator[Callable[[], None]]:
    """Show a bar and the elapsed time, and yield the function that advances the bar by one.

    Bars may be nested. They appear `DISPLAY_DELAY_SECONDS` into the outermost block, and are erased
    at its end. None is shown without a terminal, nor by a worker, which shares its parent's.

    Args:
        total: The number of steps, or None if it is unknown.
    """
    if not sys.stderr.isatty() or parent_process() is not None:
        yield lambda: None
        return

    display = _get_display()
    is_outermost = not display.tasks
    task_id = display.add_task(description, total=total)
    try:
        with _start_after_delay(display) if is_outermost else nullcontext():
            yield lambda: display.advance(task_id)
    finally:
        display.remove_task(task_id)


@contextmanager
def _start_after_delay(display: Progress) -> Generator[None]:
    timer = Timer(DISPLAY_DELAY_SECONDS, display.start)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if display.live.is_started:
            display.stop()


@cache
def _get_display() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
