import subprocess
import sys
from pathlib import Path

import pytest

TRAIN = Path(__file__).resolve().parents[2] / "train.py"


@pytest.fixture
def start_process(tmp_path):
    """Start the main command as a new process in `tmp_path`."""
    processes = []

    def start_process(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(
            subprocess.Popen([sys.executable, TRAIN, *arguments], cwd=tmp_path, **pipes)
        )
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()


@pytest.fixture
def run_process(start_process):
    def run_process(*arguments):
        process = start_process(*arguments)
        stdout, stderr = process.communicate(timeout=600)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    return run_process
