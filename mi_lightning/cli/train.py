"""The main command. Hydra composes the settings, and heavy imports wait until they are valid."""

import os
import re
import sys
from concurrent.futures import BrokenExecutor
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mi_lightning.cli import hide_triton, tune_garbage_collector
from mi_lightning.cli.launchers import register_launchers
from mi_lightning.cli.overrides import format_command, normalize_override, unescape_keys
from mi_lightning.errors import InputError, exit_on_input_error
from mi_lightning.files import CONFIG_DIRECTORY
from mi_lightning.pipeline.config import Config, as_list
from mi_lightning.pipeline.report_process import start_report_process

if TYPE_CHECKING:
    from mi_lightning.results import JobResult

_HYDRA_HINT = re.compile(r"To append to|\s+(full_key|object_type|reference_type)")
_NOT_A_LIST = re.compile(r"Invalid value assigned: \w+ is not a ListConfig.*")

ConfigStore.instance().store(name="schema", node=Config)
# Two runs can start in the same second, and must not share a directory.
OmegaConf.register_resolver("unique", lambda: token_hex(2), use_cache=True, replace=True)


def main() -> None:
    register_launchers()
    launch = hydra.main(str(CONFIG_DIRECTORY), "config", execution_whitelist=["mi_lightning.*"])
    # This makes Hydra raise its errors, where it would print them with a traceback.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    with exit_on_input_error():
        sys.argv[1:] = map(normalize_override, sys.argv[1:])
        try:
            launch(run_hydra_job)()
        except (HydraException, OmegaConfBaseException) as error:
            raise InputError(_format_hydra_error(error)) from None
        except ValueError as error:
            if not str(error).startswith("Config group override"):
                raise
            raise InputError(
                "A config group takes the name of an option, as in logger=none, and not null, "
                "false or a number. --help lists the options."
            ) from None
        except BrokenExecutor:
            raise InputError(
                "A job's process died, perhaps for lack of memory. Run the same command to resume, "
                "with hydra.launcher.n_jobs=1 to use less."
            ) from None


def validate_config(composed: DictConfig) -> Config:
    """Convert to a `Config`. The second merge with the schema refuses keys added with a plus."""
    try:
        plain = unescape_keys(OmegaConf.to_container(composed, resolve=True))
        config = cast(Config, OmegaConf.to_object(OmegaConf.merge(Config, plain)))
    except OmegaConfBaseException as error:
        raise InputError(_format_hydra_error(error)) from None
    has_datasets = config.datasets.corpora or config.datasets.reader
    for key, value in ("estimator", config.estimator), ("datasets", has_datasets):
        if not value:
            raise InputError(f"{key} is empty. Give it a value, or leave it at its default.")
    return config


def run_hydra_job(composed: DictConfig) -> None:
    context = HydraConfig.get()
    directory = Path(context.runtime.output_dir)
    command = format_command(context, context.overrides.task)
    if context.mode == RunMode.MULTIRUN:
        _run_sweep_job(composed, directory, command)
        return
    # Hydra would print its own line before an error that reached it.
    with exit_on_input_error():
        config = validate_config(composed)
        with start_report_process(config.workers) as report_writer:
            from mi_lightning.pipeline.job import run_job
            from mi_lightning.report.runs import read_job
            from mi_lightning.report.terminal import print_answer, print_run

            def handle_answer(result: JobResult) -> None:
                print_answer(result)
                # Only the published networks remain, and by default they train on the CPU.
                if config.device in ("auto", "cpu") and not config.plugins:
                    hide_triton()

            run_job(
                config,
                directory,
                command,
                extra_files=_dump_hydra_records(composed),
                on_answer=handle_answer,
                report_writer=report_writer,
            )
        print_run(read_job(directory), answer_printed=True)


def _run_sweep_job(composed: DictConfig, directory: Path, command: str) -> None:
    from mi_lightning.features.parallel import exit_with_parent
    from mi_lightning.pipeline.job import run_job
    from mi_lightning.pipeline.sweep import SweepMember

    # A launcher's worker does not run `main`.
    tune_garbage_collector()
    exit_with_parent()
    context = HydraConfig.get()
    member = SweepMember(Path(context.runtime.cwd, context.sweep.dir).resolve(), context.job.num)
    outcome, subject = "failed", command
    with member.record_outcome(directory, command):
        config = validate_config(composed)
        pair = " and ".join("+".join(as_list(each)) for each in (config.pair.x, config.pair.y))
        subject = pair if config.task == "estimate" else config.task
        subject += f", {config.datasets_name}, seed {config.seed}"
        run_job(config, directory, command, sweep=member, extra_files=_dump_hydra_records(composed))
        outcome = "done"
    print(f"{member.advance_progress()}Job {member.index} {outcome}: {subject}", flush=True)


def _dump_hydra_records(composed: DictConfig) -> dict[str, str]:
    """Return the files of `.hydra/`. Hydra would write them before the directory is checked."""
    context = HydraConfig.instance().cfg
    assert context is not None
    nodes = {"config": composed, "hydra": context, "overrides": HydraConfig.get().overrides.task}
    return {f".hydra/{name}.yaml": OmegaConf.to_yaml(node) for name, node in nodes.items()}


def _format_hydra_error(error: Exception) -> str:
    """Return Hydra's message without its search path and its advice to add a misspelled key."""
    if isinstance(error, OverrideParseException):
        return (
            f"The argument {error.override.lstrip('+')!r} is not a setting. Write key=value, and "
            "quote an argument that has a space or *."
        )
    text = f"{str(error).partition('Config search path')[0]}\n{error.__cause__ or ''}"
    text = _NOT_A_LIST.sub("This key takes a list. Put the value in brackets.", text)
    return "\n".join(line for line in text.splitlines() if line and not _HYDRA_HINT.match(line))
