"""task=power: power and interval width against the number of speakers."""

import math
from collections.abc import Iterator
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, override

import pandas as pd

from mi_lightning.errors import InputError
from mi_lightning.estimators.analyses.power import (
    MAX_SIMULATED_VALUES,
    SimulatedStudy,
    measure_study,
    simulate_power,
)
from mi_lightning.estimators.base import Estimator, EstimatorInput
from mi_lightning.pipeline.dataset import Dataset
from mi_lightning.pipeline.outputs import ROWS_FILE
from mi_lightning.pipeline.selection import remove_shared_columns
from mi_lightning.pipeline.tasks.base import (
    Task,
    TaskContext,
    estimate_pair,
    require_calibrated_estimator,
)
from mi_lightning.results import RESULT_FILE, read_job_result
from mi_lightning.task_results import EstimateResult, PairEstimate, PowerPoint, PowerResult

# By default the number of speakers doubles until the power has passed `FINAL_POWER`.
DOUBLING_COUNTS = tuple(12 * 2**exponent for exponent in range(9))
MIN_POINT_COUNT, FINAL_POWER = 4, 0.9
MIN_PILOT_NATS = 0.005
MAX_ENTROPY_FRACTION = 0.99
_STUDY_KEYS = {each.name for each in fields(SimulatedStudy)}


class PowerTask(Task):
    def __init__(self, context: TaskContext) -> None:
        self.config = config = context.config
        self.required_variables = []
        if config.reads_data:
            pair = map(context.resolver.select_variable, (config.pair.x, config.pair.y))
            self.required_variables = [remove_shared_columns(*pair)]

    @override
    def run_task(self, dataset: Dataset, estimator: Estimator) -> PowerResult:
        require_calibrated_estimator("power", estimator)
        settings, pilot, study, estimates = self.config.power, None, {}, []
        if settings.pilot:
            pilot, data = _read_pilot_run(Path(settings.pilot).expanduser())
            study = measure_study(data)
        elif self.required_variables:
            x, y = self.required_variables[0]
            study = measure_study(dataset.build_estimator_input(x, y))
            if settings.mi is None:
                estimates = [pilot := estimate_pair(dataset, estimator, x, y)]
        is_measured = bool(study)
        study |= {k: v for k, v in asdict(settings).items() if k in _STUDY_KEYS and v is not None}
        notes = []
        if pilot is not None and settings.mi is None:
            study["mi"] = _get_pilot_effect(pilot, study["class_count"])
            notes.append(
                "A pilot's estimate is uncertain, and too high on average if it was chosen for "
                "being significant. Check the smallest effect that matters too, with power.mi."
            )
        simulated = asdict(SimulatedStudy(**study))
        return PowerResult(
            estimates=estimates,
            study=simulated,
            is_effect_stated=settings.mi is not None,
            is_design_measured=is_measured,
            curve=list(self._simulate_curve(simulated)),
            notes=notes,
        )

    def _simulate_curve(self, study: dict[str, Any]) -> Iterator[PowerPoint]:
        requested = sorted(set(self.config.power.group_counts))
        width = study["x_dim"] + (study["class_count"] or study["y_dim"])
        for index, count in enumerate(requested or DOUBLING_COUNTS, start=1):
            is_too_large = count * study["rows_per_group"] * width > MAX_SIMULATED_VALUES
            if is_too_large and not requested and index > 1:
                return
            options = {"runs": self.config.power.runs, "seed": self.config.seed}
            row: pd.Series = simulate_power(group_counts=[count], **study, **options).iloc[0]
            values = {key: None if math.isnan(value) else value for key, value in row.items()}
            yield PowerPoint.model_validate(values | {"speakers": count})
            if not requested and index >= MIN_POINT_COUNT and row["power"] >= FINAL_POWER:
                return


def _get_pilot_effect(pilot: PairEstimate, class_count: int | None) -> float:
    if not MIN_PILOT_NATS <= float(pilot) < math.inf:
        raise InputError(
            f"The pilot's estimate is {float(pilot):.3f} nats, which gives no effect to plan for. "
            "Add the smallest effect that matters, as in power.mi=0.1. The design still comes "
            "from the pilot."
        )
    return min(float(pilot), MAX_ENTROPY_FRACTION * math.log(class_count or math.inf))


def _read_pilot_run(directory: Path) -> tuple[PairEstimate, EstimatorInput]:
    """Return the estimate of a stored job, and its rows."""
    if not all((directory / name).is_file() for name in (RESULT_FILE, ROWS_FILE)):
        raise InputError(
            f"power.pilot is {directory}, which does not hold {RESULT_FILE} and {ROWS_FILE}. "
            "Name the output directory of one job."
        )
    result = read_job_result(directory / RESULT_FILE)
    if not isinstance(result.task_result, EstimateResult) or result.protocol != "calibrated":
        raise InputError(
            f"power.pilot must be a calibrated job of task=estimate, but {directory} has "
            f"task={result.task} and protocol={result.protocol}."
        )
    estimate, rows = result.task_result.estimate, pd.read_parquet(directory / ROWS_FILE)

    def select_columns(names: list[str]) -> pd.DataFrame | None:
        return rows[names] if names else None

    def select_variable(name: str) -> pd.DataFrame:
        variable = result.variables[name]
        return rows[variable.columns].astype("category" if variable.categorical else float)

    return estimate, EstimatorInput(
        select_variable(estimate.x),
        select_variable(estimate.y),
        groups=rows[["corpus", "speaker"]],
        given=select_columns(result.given),
        covariates=select_columns(result.covariates),
        items=select_columns([result.item] if result.item else []),
        sequences=select_columns([result.sequence] if result.sequence else []),
    )
