"""Experiment logging: one run per job, with its settings, its live curves and its summary.

A logger's failure is reported as a warning. It never costs the result or hides the job's error.
"""

import os
import sys
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import pandas as pd

from mi_lightning.errors import format_error
from mi_lightning.pipeline.config import Config
from mi_lightning.pipeline.plugins import TARGET_KEY, create_component, create_factory
from mi_lightning.pipeline.sweep import SweepMember
from mi_lightning.results import HEADLINE_KEYS, JobResult

if TYPE_CHECKING:
    from pytorch_lightning.loggers import Logger
    from wandb import Run

type Summary = Mapping[str, float | str]

WANDB_TARGETS = (
    "pytorch_lightning.loggers.WandbLogger",
    "pytorch_lightning.loggers.wandb.WandbLogger",
)
# The default option has these keys, so they remain when only `logger._target_` is overridden.
WANDB_KEYS = ("mode", "project", "entity")
SUMMARY_KEYS = (*HEADLINE_KEYS, "rows", "speakers", "synthetic", "entropy", "explained")
# No host name, user name, command line, console output, code or system metric is recorded.
WANDB_SETTINGS: dict[str, Any] = {
    "host": "",
    "silent": True,
    "console": "off",
    "symlink": False,
    "save_code": False,
    "disable_git": True,
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_save_requirements": False,
}


class LoggerBackend(Protocol):
    def get_lightning_logger(self) -> Logger: ...

    def log_epoch(self, metrics: dict[str, float]) -> None: ...

    def finish_run(self, summary: Summary, *, failed: bool) -> None: ...


class WandbBackend:
    """A W&B run, opened on first use. A job that trains no network does not import Lightning."""

    def __init__(self, job_logger: JobLogger) -> None:
        self.job_logger = job_logger

    @cached_property
    def run(self) -> Run:
        # Crash reports would leave the machine even from an offline run.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        job, config = self.job_logger, self.job_logger.config
        run_id = os.environ.get("WANDB_RUN_ID")
        if run_id and job.sweep:
            run_id = f"{run_id}-{job.sweep.index}"
        group = job.sweep.sweep_directory.name if job.sweep else None
        name = f"{job.subject} {config.datasets_name} seed {config.seed}"
        options: dict[str, Any] = {
            "id": run_id,
            "name": os.environ.get("WANDB_NAME", name),
            "group": os.environ.get("WANDB_RUN_GROUP", group),
            "job_type": os.environ.get("WANDB_JOB_TYPE", config.task),
            "dir": job.directory,
            "config": asdict(config),
            "settings": wandb.Settings(**WANDB_SETTINGS),
            "reinit": "create_new",
        }
        options |= {key: value for key, value in config.logger.items() if key != TARGET_KEY}
        run = wandb.init(**options)
        run.define_metric("epoch")
        run.define_metric("*", step_metric="epoch")
        return run

    def get_lightning_logger(self) -> Logger:
        from pytorch_lightning.loggers import WandbLogger

        return WandbLogger(experiment=self.run, save_dir=self.job_logger.directory)

    def log_epoch(self, metrics: dict[str, float]) -> None:
        self.run.log(metrics)

    def finish_run(self, summary: Summary, *, failed: bool) -> None:
        try:
            self.run.summary.update(dict(summary))
        finally:
            if "run" in vars(self):
                self.run.finish(exit_code=int(failed))


class LightningBackend:
    """Any Lightning logger. The summary becomes metrics, and the settings hyperparameters."""

    def __init__(self, config: Config, directory: Path) -> None:
        from pytorch_lightning.loggers import WandbLogger

        self.config = config
        component = {key: value for key, value in config.logger.items() if key not in WANDB_KEYS}
        target = create_factory("logger", component, config.plugins).func
        if isinstance(target, type) and issubclass(target, WandbLogger):
            # Without `mode`, a subclass would upload the run.
            component = config.logger
        self.logger: Logger = create_component(
            "logger", component, config.plugins, "log_metrics", save_dir=directory
        )

    def get_lightning_logger(self) -> Logger:
        return self.logger

    def log_epoch(self, metrics: dict[str, float]) -> None:
        self.logger.log_metrics(metrics, step=int(metrics["epoch"]))

    def finish_run(self, summary: Summary, *, failed: bool) -> None:
        text = {key: value for key, value in summary.items() if isinstance(value, str)}
        numbers = {key: float(value) for key, value in summary.items() if key not in text}
        self.logger.log_hyperparams(asdict(self.config) | text)
        self.logger.log_metrics(numbers, step=0)
        self.logger.save()
        self.logger.finalize("failed" if failed else "success")


class JobLogger:
    """The configured logger of one job.

    Attributes:
        directory: Where the logger writes its files.
        subject: The first word of the run's name: the pair once it is resolved, else the task.
    """

    def __init__(self, config: Config, directory: Path, sweep: SweepMember | None) -> None:
        self.config, self.directory, self.sweep = config, directory, sweep
        self.subject: str = config.task
        self._backend: LoggerBackend | None = None
        if not config.logger or config.logger.get("mode") in ("none", "disabled"):
            return
        if config.logger[TARGET_KEY] in WANDB_TARGETS:
            self._backend = WandbBackend(self)
        else:
            self._backend = LightningBackend(config, directory)

    def list_lightning_loggers(self) -> list[Logger]:
        """Return the loggers for the Trainer: one, or none if logging is off or has failed."""
        with self._disable_on_failure():
            if self._backend:
                return [self._backend.get_lightning_logger()]
        return []

    def replay_curves(self, result: JobResult, history: pd.DataFrame) -> None:
        """Log the curves of a reused job, whose networks are not trained again."""
        with self._disable_on_failure():
            if self._backend and not history.empty:
                for metrics in _iterate_epochs(history, result.task_result.estimates[0].ksg):
                    self._backend.log_epoch(metrics)

    def log_result(self, result: JobResult) -> None:
        self._finish_run(build_summary(result), failed=False)

    def log_error(self, error: BaseException) -> None:
        self._finish_run({"error": format_error(error)}, failed=True)

    def _finish_run(self, summary: Summary, *, failed: bool) -> None:
        with self._disable_on_failure():
            if self._backend:
                self._backend.finish_run(summary, failed=failed)
        self._backend = None

    @contextmanager
    def _disable_on_failure(self) -> Generator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001
            self._backend = None
            print(
                f"Warning: the logger failed, so this job is not logged ({format_error(error)}). "
                "The job's own files are not affected. logger=offline needs no account.",
                file=sys.stderr,
            )


def build_summary(result: JobResult) -> Summary:
    stored = result.to_dict()
    summary = {key: stored.get(key) for key in SUMMARY_KEYS} | result.task_result.build_metrics()
    return {key: value for key, value in summary.items() if value is not None}


def _iterate_epochs(history: pd.DataFrame, ksg: float | None) -> Iterator[dict[str, float]]:
    """Yield the metrics that training logs: each member's curves, their mean, and the KSG line."""
    curves = history.set_index(["epoch", "member"]).eval("delta = club - mine")
    for epoch, members in curves.groupby("epoch"):
        metrics = {"epoch": epoch, "curve/ksg": ksg} | members.mean().add_prefix("curve/").to_dict()
        for (_, member), values in members.iterrows():
            metrics |= values.add_prefix(f"member_{member}/").to_dict()
        yield metrics
