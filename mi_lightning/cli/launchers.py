"""Submitit launchers that outlast a killed task.

Hydra's own launcher raises at the first dead task while the others still run, and on a cluster
without accounting storage it waits for that task forever. These wait for every task, ask `squeue`
instead of `sacct`, and record a dead task as a failed job.
"""

import os
import subprocess
import time
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, filter_overrides
from hydra_plugins.hydra_submitit_launcher import submitit_launcher
from hydra_plugins.hydra_submitit_launcher.config import (
    BaseQueueConf,
    LocalQueueConf,
    SlurmQueueConf,
)

from mi_lightning.cli.overrides import format_command
from mi_lightning.errors import InputError

if TYPE_CHECKING:
    from submitit import AutoExecutor, Job

MIN_POLL_SECONDS = 0.2
MAX_POLL_SECONDS = 30
POLL_GROWTH = 1.1
# How long a network file system may take to show the result of a task that has ended normally.
RESULT_TIMEOUT_SECONDS = 60
SLURM_FAILURE_STATES = frozenset(
    {"BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}
)


class SubmititLauncher(submitit_launcher.BaseSubmititLauncher):
    def find_dead_tasks(self, tasks: Sequence[Job]) -> dict[str, str]:
        """Return the final state, by task id, of each of `tasks` that is no longer running."""
        return {task.job_id: "terminated" for task in tasks if task.done()}

    @override
    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from submitit.core.utils import FailedJobError

        from mi_lightning.pipeline.sweep import SweepMember

        overrides = dict(enumerate(job_overrides, start=initial_job_idx))
        executor, state = self._create_executor(), Singleton.get_state()
        try:
            with executor.batch():
                tasks = {
                    index: executor.submit(self, list(words), "hydra.sweep.dir", index, "", state)
                    for index, words in overrides.items()
                }
        except FailedJobError as error:
            raise InputError(f"The jobs could not be submitted: {error}") from None
        try:
            dead_states = self._wait_for_tasks(list(tasks.values()))
        except KeyboardInterrupt:
            for task in tasks.values():
                task.cancel(check=False)
            raise

        assert self.config is not None
        context = self.config.hydra
        for index, task in tasks.items():
            state = dead_states.get(task.job_id, "failed")
            SweepMember(Path(context.sweep.dir).resolve(), index).record_lost_job(
                format_command(context, filter_overrides(overrides[index])),
                f"The task ended without a result ({state}). Its log is in .submitit/. If it ran "
                "out of memory or time, raise hydra.launcher.mem_gb or hydra.launcher.timeout_min.",
            )
        # Every job reports through its record, so Hydra has no failure to raise.
        return [JobReturn(status=JobStatus.COMPLETED) for _ in tasks]

    def _create_executor(self) -> AutoExecutor:
        from submitit import AutoExecutor

        # Submitit expects the executor's name before each parameter that is specific to it.
        generic = {field.name for field in fields(BaseQueueConf)}
        parameters: dict[str, Any] = {
            name if name in generic else f"{self._EXECUTOR}_{name}": value
            for name, value in self.params.items()
        }
        constructor_names = parameters.keys() & {"slurm_max_num_timeout", "slurm_python"}
        try:
            executor = AutoExecutor(
                parameters.pop("submitit_folder"),
                cluster=self._EXECUTOR,
                **{name: parameters.pop(name) for name in constructor_names},
            )
        except RuntimeError as error:
            raise InputError(f"{error} Without Slurm, use hydra/launcher=joblib.") from None
        executor.update_parameters(**parameters)
        return executor

    def _wait_for_tasks(self, tasks: Sequence[Job]) -> dict[str, str]:
        """Block until every task has a result or is dead. Return the states of the dead ones."""
        dead_states: dict[str, str] = {}
        poll_seconds = MIN_POLL_SECONDS
        while pending := [
            task
            for task in tasks
            if task.job_id not in dead_states and not task.paths.result_pickle.exists()
        ]:
            time.sleep(poll_seconds)
            poll_seconds = min(poll_seconds * POLL_GROWTH, MAX_POLL_SECONDS)
            dead_states |= self.find_dead_tasks(pending)
        return dead_states


class LocalLauncher(SubmititLauncher):
    _EXECUTOR = "local"


class SlurmLauncher(SubmititLauncher):
    _EXECUTOR = "slurm"

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._end_times: dict[str, float] = {}

    @override
    def find_dead_tasks(self, tasks: Sequence[Job]) -> dict[str, str]:
        if (states := read_queue_states()) is None:
            return super().find_dead_tasks(tasks)
        dead_states = {}
        for task in tasks:
            state = states.get(task.job_id, "COMPLETED")
            if state == "COMPLETED":
                end_time = self._end_times.setdefault(task.job_id, time.monotonic())
                if time.monotonic() - end_time >= RESULT_TIMEOUT_SECONDS:
                    dead_states[task.job_id] = "no longer in Slurm's queue"
            elif state in SLURM_FAILURE_STATES:
                dead_states[task.job_id] = f"Slurm state {state}"
        return dead_states


def read_queue_states() -> dict[str, str] | None:
    """Return the state of each of the user's Slurm tasks, or None if the controller is down."""
    command = ["squeue", "--me", "--all", "--array", "--states=all", "--noheader", "--format=%i %T"]
    # A user's SQUEUE_* variables would filter the list.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    try:
        output = subprocess.check_output(
            command, env=environment, text=True, stderr=subprocess.DEVNULL
        )
    except OSError, subprocess.CalledProcessError:
        return None
    return {words[0]: words[1] for words in map(str.split, output.splitlines()) if len(words) > 1}


def register_launchers() -> None:
    """Make Hydra's options `submitit_local` and `submitit_slurm` use these launchers."""
    for name, schema, launcher in (
        ("submitit_local", LocalQueueConf, LocalLauncher),
        ("submitit_slurm", SlurmQueueConf, SlurmLauncher),
    ):
        Plugins.instance().register(launcher)
        node = schema(_target_=f"{__name__}.{launcher.__name__}")
        ConfigStore.instance().store(name=name, node=node, group="hydra/launcher", replace=True)
