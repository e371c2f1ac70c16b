"""Power and interval width against the number of groups, from the estimator on simulated data."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, SupportsFloat

import numpy as np
import pandas as pd
from scipy import optimize, special

from mi_lightning.errors import InputError
from mi_lightning.estimates import ALPHA, Result
from mi_lightning.estimators.analyses.defaults import DEFAULT_POWER_RUNS
from mi_lightning.estimators.analyses.inputs import check_integer
from mi_lightning.estimators.base import EstimatorInput
from mi_lightning.estimators.calibrated.aggregation import StratifiedFit
from mi_lightning.estimators.calibrated.design import compute_intraclass_correlation, renumber_codes
from mi_lightning.estimators.calibrated.estimator import build_layout
from mi_lightning.estimators.calibrated.result_builder import build_result
from mi_lightning.estimators.calibrated.stratum import fit_stratum
from mi_lightning.estimators.transforms import compute_normal_scores
from mi_lightning.estimators.validation import validate_input
from mi_lightning.progress import show_progress

DEFAULT_GROUP_COUNTS = (12, 24, 48, 96, 192)
# Runs are added in batches until the standard error of the power is below this.
RUN_BATCH_SIZE, MAX_POWER_ERROR = 10, 0.04
SIMULATED_PERMUTATIONS = 99
MAX_SIMULATED_VALUES = 20_000_000
MAX_NUMERIC_NATS = 5.0
MAX_SAMPLED_COLUMNS = 64
_INTEGER_MINIMA = {
    **dict.fromkeys(["rows_per_group", "x_dim", "y_dim", "stratum_count"], 1),
    "covariate_count": 0,
    "class_count": 2,
    "item_count": 2,
}


@dataclass(frozen=True)
class SimulatedStudy:
    """Gaussian columns with a random effect of each group, and all the MI along one direction.

    Attributes:
        intraclass_correlation: The fraction of each numeric column's variance between groups.
        class_count: Makes y a label with equally likely classes, which shift the mean of x.
        y_varies: Whether y varies within a group, as emotion does, and age and a diagnosis do not.
            By default a numeric y does, and a label does not.
        stratum_count, covariate_count: Those of `given` and `covariates`, both properties of the
            group. The MI is conditional on them, so they only cost degrees of freedom.
        item_count, item_correlation: Items that are crossed with the groups, and the fraction of
            each numeric column's variance between them.
    """

    mi: float
    rows_per_group: int = 1
    x_dim: int = 1
    y_dim: int = 1
    intraclass_correlation: float = 0.5
    class_count: int | None = None
    y_varies: bool | None = None
    stratum_count: int = 1
    covariate_count: int = 0
    item_count: int | None = None
    item_correlation: float = 0.1

    def __post_init__(self) -> None:
        for name, minimum in _INTEGER_MINIMA.items():
            if (value := getattr(self, name)) is not None:
                check_integer(name, value, minimum)
        limit = np.log(self.class_count) if self.class_count else MAX_NUMERIC_NATS
        if not 0 <= self.mi < limit:
            reason = f", the entropy of {self.class_count} classes" if self.class_count else ""
            raise InputError(f"mi is {self.mi:g} nats. Give 0 or more, under {limit:.2f}{reason}.")
        if min(self.variance_fractions) < 0:
            raise InputError(
                f"intraclass_correlation is {self.intraclass_correlation} and item_correlation is "
                f"{self.item_correlation}. Give fractions from 0 to 1, with a sum of at most 1."
            )

    @property
    def variance_fractions(self) -> tuple[float, float, float]:
        """The fractions between groups, between items, and between rows."""
        item = self.item_correlation if self.item_count else 0.0
        return self.intraclass_correlation, item, round(1 - self.intraclass_correlation - item, 9)

    @cached_property
    def class_means(self) -> np.ndarray:
        """Equally spaced means of a unit Gaussian, whose mixture has `mi` with its class."""
        positions = np.arange(self.class_count or 0, dtype=float)
        nodes, weights = np.polynomial.hermite_e.hermegauss(40)
        offsets = (positions[:, None] - positions)[..., None]

        def compute_excess(spacing: float) -> float:
            log_ratios = -spacing * offsets * (nodes + spacing * offsets / 2)
            entropy = special.logsumexp(log_ratios, axis=1).mean(axis=0) @ weights / weights.sum()
            return np.log(len(positions)) - entropy - self.mi

        return positions * (optimize.brentq(compute_excess, 0, 30) if self.mi > 1e-9 else 0)

    def draw_sample(self, group_count: int, rng: np.random.Generator) -> EstimatorInput:
        group = np.repeat(np.arange(group_count), self.rows_per_group)
        row, item_count = np.arange(len(group)), self.item_count or 1

        def draw_columns(width: int) -> np.ndarray:
            units = zip((group, row % item_count, row), self.variance_fractions, strict=True)
            return sum(
                np.sqrt(fraction) * rng.standard_normal((unit.max() + 1, width))[unit]
                for unit, fraction in units
            ) + np.zeros(width)

        x, y = draw_columns(self.x_dim), draw_columns(self.y_dim)
        if self.class_count:
            # Classes are balanced within strata, as they are when participants are recruited.
            unit = rng.permutation(row) if self.y_varies else group // self.stratum_count
            x[:, 0] += self.class_means[unit % self.class_count]
            y = pd.Categorical(unit % self.class_count)
        else:
            y = y[group * self.rows_per_group] if self.y_varies is False else y
            x[:, 0] = np.sqrt(-np.expm1(-2 * self.mi)) * y[:, 0] + np.exp(-self.mi) * x[:, 0]
        covariates = rng.standard_normal((group_count, self.covariate_count))[group]
        return EstimatorInput(
            x,
            y,
            groups=group,
            given=pd.Categorical(group % self.stratum_count) if self.stratum_count > 1 else None,
            covariates=covariates if self.covariate_count else None,
            items=row % item_count if self.item_count else None,
        )


def simulate_power(
    mi: SupportsFloat,
    group_counts: Iterable[int] = DEFAULT_GROUP_COUNTS,
    rows_per_group: int = 1,
    x_dim: int = 1,
    y_dim: int = 1,
    *,
    runs: int = DEFAULT_POWER_RUNS,
    seed: int = 0,
    **study: Any,
) -> pd.DataFrame:
    """Simulate how often `estimate` finds an effect of `mi` nats, by the number of speakers.

    Args:
        mi: The true MI, or the `Result` of a pilot study.
        runs: The maximum number of simulated studies for each count. Fewer are run once the
            standard error of the power is below 0.04.
        study: The other attributes of `SimulatedStudy`, such as `intraclass_correlation` and
            `class_count`. `measure_study` takes them all from the data of a pilot study.

    Returns:
        A data frame indexed by group count. `power` is the fraction of runs with p < 0.05, and
        `power_low` and `power_high` are its 95% Wilson interval. `interval_width` is the median
        width of the estimate's 95% interval in nats, and NaN where there is none.
    """
    simulated = SimulatedStudy(float(mi), rows_per_group, x_dim, y_dim, **study)
    counts = list(group_counts) if isinstance(group_counts, Iterable) else [group_counts]
    check_integer("runs", runs, 1)
    check_integer("seed", seed, 0)
    check_integer("The length of group_counts", len(counts), 1)
    for count in counts:
        check_integer("Each of group_counts", count, 2)
    width = x_dim + (simulated.class_count or y_dim)
    if (size := max(counts) * rows_per_group * width) > MAX_SIMULATED_VALUES:
        raise InputError(
            f"A study of {max(counts):,} groups would have {size:,} values, and the limit is "
            f"{MAX_SIMULATED_VALUES:,}. Lower group_counts or rows_per_group."
        )
    rows = [_simulate_studies(simulated, count, runs, seed) for count in counts]
    return pd.DataFrame(rows, pd.Index(counts, name="group_count"))


def measure_study(data: EstimatorInput) -> dict[str, Any]:
    """Return the arguments of `simulate_power`, other than `mi`, that describe a pilot study."""
    valid = validate_input(data)
    group = np.arange(len(valid.x[0].values)) if valid.unit is None else renumber_codes(valid.unit)
    x, y = sorted((valid.x[0], valid.y[0]), key=lambda v: (v.is_label, v.is_constant_in(group)))
    if x.is_label:
        raise InputError("Power is simulated for features, but both variables are labels.")
    has_repeats, y_varies = group.max() + 1 < len(group), not y.is_constant_in(group)
    numeric = [x, y] if y_varies and not y.is_label else [x]
    scores = [compute_normal_scores(each.values[:, :MAX_SAMPLED_COLUMNS]) for each in numeric]

    def measure_correlation(unit: np.ndarray) -> float:
        """The variance of a covariance depends on the product of the two variables' values."""
        values = [compute_intraclass_correlation(each, unit) for each in scores]
        return round(float(np.prod(values) ** (1 / len(values))), 2)

    study: dict[str, Any] = {
        "rows_per_group": round(len(group) / (group.max() + 1)),
        "x_dim": x.width,
        "y_dim": 1 if y.is_label else y.width,
        "intraclass_correlation": measure_correlation(group) if has_repeats else 0.5,
        "class_count": y.width if y.is_label else None,
        "y_varies": y_varies,
        "stratum_count": 1,
        "covariate_count": len(valid.covariates),
    }
    if sum(len(np.unique(group[each.rows])) for each in valid.strata) == group.max() + 1:
        study["stratum_count"] = len(valid.strata)
    if valid.item is not None:
        remainder = round(1 - study["intraclass_correlation"], 2)
        study["item_count"] = int(valid.item.max()) + 1
        study["item_correlation"] = min(measure_correlation(valid.item), remainder)
    return study


def _simulate_studies(
    study: SimulatedStudy, group_count: int, runs: int, seed: int
) -> dict[str, float]:
    rng, detections, widths = np.random.default_rng([seed, group_count]), [], []
    z = special.ndtri(1 - ALPHA / 2)
    with show_progress(f"Simulating studies of {group_count} speakers", runs) as advance:
        for run in range(1, runs + 1):
            result = _estimate_gaussian_sample(study.draw_sample(group_count, rng), run)
            detections.append(result is not None and result.verdict == "dependent")
            if result is not None and result.low is not None and result.high is not None:
                widths.append(result.high - result.low)
            advance()
            center = (sum(detections) + z**2 / 2) / (run + z**2)
            if run % RUN_BATCH_SIZE == 0 and center * (1 - center) / run < MAX_POWER_ERROR**2:
                break
    power, run_count = float(np.mean(detections)), len(detections)
    half_width = z * np.sqrt(run_count * power * (1 - power) + z**2 / 4) / (run_count + z**2)
    return {
        "power": power,
        "interval_width": float(np.median(widths)) if widths else np.nan,
        "power_low": float(np.clip(center - half_width, 0, power)),
        "power_high": float(np.clip(center + half_width, power, 1)),
        "runs": run_count,
    }


def _estimate_gaussian_sample(data: EstimatorInput, seed: int) -> Result | None:
    """Run the estimator without its search for richer models. None if it refuses so few rows."""
    try:
        valid = validate_input(data)
        x, y, permutations = valid.x[0], valid.y[0], SIMULATED_PERMUTATIONS * len(valid.strata)
        fits = [
            fit_stratum(
                x.select_rows(each.rows),
                y.select_rows(each.rows),
                *build_layout(each, valid),
                seed,
                permutations,
                refine=False,
            )
            for each in valid.strata
        ]
    except InputError:
        return None
    fit = StratifiedFit.from_strata(fits, valid)
    return build_result(x, y, valid, fit, fit.combine_p_values(), 1 / (permutations + 1))
