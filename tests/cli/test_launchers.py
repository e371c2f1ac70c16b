"""Sweeps under each launcher, with a plug-in that fails, dies or hangs according to its seed."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack

import pandas as pd
import psutil
import pytest

PLUGIN = """
import os, pathlib, signal, time
from mi_lightning.estimators.calibrated.estimator import CalibratedEstimator

class Unreliable(CalibratedEstimator):
    def estimate_mi(self, data):
        if self.seed == 9:
            os.kill(os.getpid(), signal.SIGKILL)
        if self.seed >= 100:
            pathlib.Path(f"{os.getpid()}.pid").touch()
            time.sleep(600)
        return super().estimate_mi(data)
"""
SLURM_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")


@pytest.fixture
def sweep_arguments(table_arguments, tmp_path):
    (tmp_path / "parts.py").write_text(PLUGIN)
    plugin = ("plugins=[parts]", "estimator._target_=parts.Unreliable")
    return ("-m", *table_arguments, *plugin, "logger=none", "resume=false", "hydra.sweep.dir=s")


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def local_slurm(tmp_path_factory, monkeypatch):
    """A one-node Slurm cluster on loopback, without accounting storage."""
    if not all(map(shutil.which, SLURM_PROGRAMS)) or os.geteuid() != 0:
        pytest.skip("needs root, and the packages slurmctld, slurmd, slurm-client and munge")
    directory, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    (directory / "munge.key").write_bytes(os.urandom(128))
    (directory / "munge.key").chmod(0o600)
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": find_free_port(),
        "SlurmdPort": find_free_port(),
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "AuthInfo": f"socket={directory}/munge.socket",
        "SlurmUser": "root",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "SelectType": "select/cons_tres",
        "SlurmdParameters": "config_overrides",
        "StateSaveLocation": directory,
        "SlurmdSpoolDir": directory,
        "SlurmctldPidFile": directory / "slurmctld.pid",
        "SlurmdPidFile": directory / "slurmd.pid",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000",
        "PartitionName": "main Nodes=ALL Default=YES State=UP",
    }
    (directory / "slurm.conf").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    monkeypatch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
    munge_files = (
        "socket=munge.socket",
        "key-file=munge.key",
        "pid-file=m.pid",
        "seed-file=m.seed",
    )
    munge_options = ["--" + option.replace("=", f"={directory}/") for option in munge_files]

    with ExitStack() as stack:

        def start_daemon(*command):
            log = stack.enter_context((directory / f"{command[0]}.log").open("w"))
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.terminate)

        start_daemon("munged", "--foreground", "--force", *munge_options)
        wait_until((directory / "munge.socket").exists)
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D")
        wait_until(lambda: "idle" in subprocess.getoutput("sinfo"))
        yield


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_failed_job_is_listed_and_the_others_finish(
    run_process, sweep_arguments, tmp_path, launcher
):
    process = run_process(*sweep_arguments, "pair.y=zzz,b_*", f"hydra/launcher={launcher}")

    assert process.returncode == 1
    assert "1 of 2 jobs failed: There is no set or column 'zzz'" in process.stderr
    assert "Traceback" not in process.stderr
    results = pd.read_csv(tmp_path / "s/results.csv")
    assert results["status"].tolist() == ["failed", "done"]
    assert results["verdict"][1] == "dependent"
    assert "zzz" in (tmp_path / "s/report.html").read_text()
    command = json.loads((tmp_path / "s/sweep.json").read_text())["command"]
    assert f"hydra/launcher={launcher}" in command
    assert "hydra.sweep.dir" not in command


def test_killed_local_task_is_listed_and_the_others_finish(run_process, sweep_arguments, tmp_path):
    process = run_process(*sweep_arguments, "seed=9,0", "hydra/launcher=submitit_local")

    assert "1 of 2 jobs failed: The task ended without a result" in process.stderr
    assert pd.read_csv(tmp_path / "s/results.csv")["status"].tolist() == ["failed", "done"]


def test_killed_and_cancelled_slurm_tasks_are_listed_and_the_others_finish(
    local_slurm, start_process, sweep_arguments, tmp_path
):
    options = ("cpus_per_task=1", "mem_gb=2", "partition=main", "array_parallelism=2")
    launcher = ("hydra/launcher=slurm", *(f"hydra.launcher.{option}" for option in options))
    process = start_process(*sweep_arguments, "seed=9,0,1", *launcher)
    # The first array of a new cluster has the id 1. Its last task waits for a free slot.
    wait_until(lambda: "1_2" in subprocess.check_output(["squeue", "--array"], text=True))
    subprocess.run(["scancel", "1_2"], check=True)
    _, stderr = process.communicate(timeout=300)

    assert process.returncode == 1
    assert "Traceback" not in stderr
    sweep = json.loads((tmp_path / "s/sweep.json").read_text())
    killed, finished, cancelled = sweep["jobs"]
    assert "FAILED" in killed["error"]
    assert finished["error"] is None
    assert "ended without a result" in cancelled["error"]
    assert "seed=1" in cancelled["command"]
    assert all(option in sweep["command"] for option in launcher)


def test_joblib_workers_exit_when_the_sweep_is_killed(start_process, sweep_arguments, tmp_path):
    launcher = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    process = start_process(*sweep_arguments, "seed=100,101", *launcher)
    wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
    workers = [psutil.Process(int(path.stem)) for path in tmp_path.glob("*.pid")]

    process.send_signal(signal.SIGKILL)

    wait_until(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers), 30)
