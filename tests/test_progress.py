import io
import sys
import time

import pytest

from mi_lightning import progress
from mi_lightning.progress import show_progress

TIMEOUT_SECONDS = 10


@pytest.fixture
def attach_terminal(monkeypatch):
    def attach_terminal():
        terminal = io.StringIO()
        terminal.isatty = lambda: True
        monkeypatch.setattr(sys, "stderr", terminal)
        monkeypatch.setenv("TERM", "xterm")
        progress._get_display.cache_clear()
        return terminal

    yield attach_terminal
    progress._get_display.cache_clear()


def test_nested_bars_appear_together_after_the_delay(attach_terminal, monkeypatch):
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0.01)
    terminal, deadline = attach_terminal(), time.monotonic() + TIMEOUT_SECONDS
    with show_progress("outer [/b]"), show_progress("inner", 4) as advance:
        advance()
        while "25%" not in terminal.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)

    assert all(text in terminal.getvalue() for text in ("outer [/b]", "inner", "25%"))
    assert sys.stderr is terminal


def test_short_work_prints_nothing(attach_terminal, monkeypatch):
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", TIMEOUT_SECONDS)
    terminal = attach_terminal()
    with show_progress("work", 1) as advance:
        advance()

    assert terminal.getvalue() == ""
