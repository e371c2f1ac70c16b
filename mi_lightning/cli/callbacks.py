"""The Hydra callback that starts and ends a sweep. It is loaded for a single job too."""

import math
import re
import sys
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from mi_lightning.cli.overrides import format_command
from mi_lightning.errors import InputError, format_error
from mi_lightning.pipeline.config import as_list

if TYPE_CHECKING:
    from mi_lightning.pipeline.sweep import Sweep

_INPUT_KEY = re.compile(r"path|speaker_table|alignments|power\.pilot|embeddings\..*")
# Overrides of Hydra's own settings that a repeated command must not carry.
_TRANSIENT_OVERRIDE = re.compile(r"\+*hydra\.(mode|run\.dir|sweep\.dir)=")


class SweepCallback(Callback):
    """Ends a sweep with its report, and with an exit code that tells whether any job failed."""

    _sweep: Sweep | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Launchers pickle the callbacks for each job. The lock stays in this process.
        return {}

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        from mi_lightning.pipeline.sweep import Sweep

        context = config.hydra
        own_overrides = [
            each for each in context.overrides.hydra if not _TRANSIENT_OVERRIDE.match(each)
        ]
        command = format_command(context, ["-m", *context.overrides.task, *own_overrides])
        with _exit_on_error():
            sweep = Sweep(Path(context.sweep.dir).resolve(), command)
            values = _parse_sweep_values(config)
            is_grid = context.sweeper._target_.endswith(".BasicSweeper")
            job_count = math.prod(map(len, values.values())) if is_grid else None
            if job_count == 0:
                key = next(key for key, choices in values.items() if not choices)
                raise InputError(f"The sweep has no job, because {key} has no value. Correct it.")
            sweep.acquire_directory(_list_input_paths(config, values), job_count)
            self._sweep = sweep

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        was_stopped = sys.exception() is not None
        if self._sweep is None:
            return
        with _exit_on_error():
            run = self._sweep.write_outputs()
            if run is None or was_stopped:
                return
            from mi_lightning.report.terminal import print_run

            print_run(run)
        if failures := run.group_failures():
            sys.exit(
                "\n".join(
                    f"\n{len(jobs)} of {len(run.sweep_jobs)} jobs failed: {error}"
                    for error, jobs in failures.items()
                )
            )


@contextmanager
def _exit_on_error() -> Generator[None]:
    """Hydra turns a callback's exception into a warning and continues, but lets an exit through."""
    try:
        yield
    except Exception as error:  # noqa: BLE001
        sys.exit(f"Error: {format_error(error)}")


def _parse_sweep_values(config: DictConfig) -> dict[str, list[Any]]:
    """Return the values of each key that the sweep varies over a list or a range."""
    context = config.hydra
    grid = [f"{key}={value}" for key, value in (context.sweeper.get("params") or {}).items()]
    parser = OverridesParser.create(GlobalHydra.instance().config_loader())
    overrides = parser.parse_overrides([*grid, *context.overrides.task])
    return {
        key: [getattr(value, "text", value) for value in override.sweep_iterator()]
        for key, override in {each.key_or_group: each for each in overrides}.items()
        if override.is_discrete_sweep()
    }


def _list_input_paths(config: DictConfig, sweep_values: Mapping[str, list[Any]]) -> list[Path]:
    """List the input files of all jobs. `config` lacks the values that the sweep varies."""
    values = [config.path, config.speaker_table, config.power.pilot, *config.embeddings.values()]
    values.extend(as_list(config.alignments))
    for key in filter(_INPUT_KEY.fullmatch, sweep_values):
        values += sweep_values[key]
    return [Path(str(value)).expanduser() for value in values if value]
