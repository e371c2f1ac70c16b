"""The difference in MI between two subgroups of the rows, which may share speakers."""

import math
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
import pandas as pd

from mi_lightning.errors import InputError
from mi_lightning.estimates import Result
from mi_lightning.estimators.analyses.contrasts import (
    Comparison,
    Contrast,
    compute_interval,
    count_freedom,
    has_uncertainty,
)
from mi_lightning.estimators.analyses.inputs import (
    convert_arguments,
    intersect_complete_rows,
    select_input,
)
from mi_lightning.estimators.base import Estimator, EstimatorInput
from mi_lightning.estimators.calibrated.aggregation import Interval
from mi_lightning.estimators.calibrated.design import MAX_BLOCKS
from mi_lightning.estimators.calibrated.estimator import CalibratedEstimator
from mi_lightning.estimators.multiple_testing import DEFAULT_PERMUTATIONS
from mi_lightning.estimators.validation import format_names
from mi_lightning.estimators.variables import encode_classes


@dataclass(frozen=True, repr=False)
class SubgroupComparison(Comparison):
    """The MI within each of two subgroups, and its difference, in nats.

    Attributes:
        levels: The two values of `by`, sorted.
        first, second: The estimate for each level.
        difference: `first.mi - second.mi`, or None if either is infinite. `low`, `high` and
            `p_value` belong to it, and are None if a subgroup has too few speakers.
        shared_speakers: The number of speakers who have rows in both subgroups.
    """

    levels: tuple[Any, Any]
    first: Result
    second: Result
    difference: Contrast | None
    shared_speakers: int

    @override
    def list_values(self) -> list[tuple[Any, Result | Contrast | None]]:
        names = [*self.levels, "difference"]
        return list(zip(names, [self.first, self.second, self.difference], strict=True))


def compare_subgroups(
    x: Any,
    y: Any,
    by: Any,
    *,
    groups: Any = None,
    given: Any = None,
    covariates: Any = None,
    items: Any = None,
    sequences: Any = None,
    seed: int = 0,
    permutations: int = DEFAULT_PERMUTATIONS,
) -> SubgroupComparison:
    """Estimate I(x; y) in the first level of `by` minus that in the second, in sorted order.

    Args:
        by: One column with two distinct values. A speaker may have rows in both. The other
            arguments are as in `estimate`.

    Example:
        >>> x, noise = np.random.default_rng(0).standard_normal((2, 1000))
        >>> by = np.repeat(["adult", "child"], 500)
        >>> compare_subgroups(x, x * (by == "adult") + noise, by).low > 0
        True
    """
    data = EstimatorInput(x, y, groups, given, covariates, items, sequences)
    return estimate_subgroups(CalibratedEstimator(seed=seed, permutations=permutations), data, by)


def estimate_subgroups(estimator: Estimator, data: EstimatorInput, by: Any) -> SubgroupComparison:
    """Estimate within each level of `by`, and subtract the second estimate from the first."""
    frames = convert_arguments(**vars(data), by=by)
    is_complete, level = intersect_complete_rows(frames.values()), frames.pop("by")
    levels = _list_levels(level)
    masks = [level.iloc[:, 0].isin([each]).to_numpy() for each in levels]
    results = []
    for name, mask in zip(levels, masks, strict=True):
        try:
            results.append(estimator.estimate_mi(select_input(frames, mask)))
        except InputError as error:
            raise type(error)(f"In the subgroup {name}: {error}") from None
    first, second = results

    masks = [mask & is_complete for mask in masks]
    units = frames.get("groups", frames.get("sequences"))
    unit = np.arange(len(level)) if units is None else encode_classes(units)[0]
    shared_count = len(np.intersect1d(unit[masks[0]], unit[masks[1]]))
    value = float(first) - float(second)
    difference = Contrast(value) if math.isfinite(value) else None
    if has_uncertainty(results):
        correlation = 0.0
        if shared_count:
            subsets = [select_input(frames, mask) for mask in masks]
            correlation = _estimate_correlation(estimator, subsets, results, unit, masks)
        interval = _subtract_intervals(_bound_interval(first), _bound_interval(second), correlation)
        freedom = min(count_freedom(each.uncertainty) for each in results)
        difference = Contrast.from_interval(value, interval, freedom)
    return SubgroupComparison(levels, first, second, difference, shared_count)


def _list_levels(by: pd.DataFrame) -> tuple[Any, Any]:
    if by.shape[1] != 1:
        raise InputError(f"by has {by.shape[1]} columns. Pass one, with two distinct values.")
    values = by.iloc[:, 0].dropna().drop_duplicates().tolist()
    values.sort(key=lambda value: (isinstance(value, str), value))
    if len(values) != 2:
        raise InputError(
            f"by must have two distinct values, but it has {len(values)}: "
            f"{format_names([*map(str, values)])}. Keep the rows of two, or divide a measurement "
            "at a threshold."
        )
    return values[0], values[1]


def _bound_interval(result: Result) -> Interval:
    """Return the interval of the fitted model's MI, which lies between 0 and a label's entropy."""
    interval, mi = compute_interval(result.uncertainty), float(result)
    headroom = math.inf if result.entropy is None else result.entropy - mi
    return replace(
        interval, value=mi, below=mi - (result.low or 0.0), above=min(interval.above, headroom)
    )


def _subtract_intervals(first: Interval, second: Interval, correlation: float) -> Interval:
    """Combine asymmetric intervals by MOVER (Zou and Donner 2008, doi:10.1002/sim.3095).

    The arms a and b that move the difference the same way give sqrt(a^2 + b^2 - 2 r a b).
    """

    def combine_arms(a: float, b: float) -> float:
        return math.sqrt(max(a**2 + b**2 - 2 * correlation * a * b, 0))

    return Interval(
        first.value - second.value,
        combine_arms(first.standard_error, second.standard_error),
        combine_arms(first.below, second.above),
        combine_arms(first.above, second.below),
    )


def _estimate_correlation(
    estimator: Estimator,
    subsets: list[EstimatorInput],
    results: list[Result],
    unit: np.ndarray,
    masks: list[np.ndarray],
) -> float:
    """Estimate the correlation of two subgroups' errors from their jackknife influences.

    That needs the same blocks in both. With more speakers than blocks, the speakers are therefore
    merged into `MAX_BLOCKS` clusters, and both estimates are repeated on those.
    """
    units = [unit[mask] for mask in masks]
    if not all(_holds_out_units(*pair) for pair in zip(results, units, strict=True)):
        return 0.0
    if any(_sum_influences(*pair) is None for pair in zip(results, units, strict=True)):
        membership = np.zeros(unit.max() + 1, int)
        for bit, members in enumerate(units, start=1):
            membership[np.unique(members)] += bit
        # Round-robin assignment in order of membership gives each cluster both subgroups.
        cluster = membership.argsort(kind="stable").argsort() % MAX_BLOCKS
        units = [cluster[each] for each in units]
        results = [
            estimator.estimate_mi(replace(data, groups=clusters))
            for data, clusters in zip(subsets, units, strict=True)
        ]
    a, b = (_sum_influences(*pair) for pair in zip(results, units, strict=True))
    scale = math.prod(result.standard_error or 0.0 for result in results)
    if a is None or b is None or not scale:
        return 0.0
    return float(np.clip((a * b).sum() / scale, -1, 1))


def _holds_out_units(result: Result, unit: np.ndarray) -> bool:
    """Return False if the estimate is about these very speakers, and so held out their rows."""
    fit = result.uncertainty
    return all(
        pd.Series(stratum.block).groupby(unit[rows]).nunique().max() == 1
        for stratum, rows in zip(fit.fits, fit.rows, strict=True)
    )


def _sum_influences(result: Result, unit: np.ndarray) -> pd.Series | None:
    """Return the influence of each unit on `result`, or None if a block has several units."""
    fit, parts = result.uncertainty, []
    for weight, stratum, rows in zip(fit.weights, fit.fits, fit.rows, strict=True):
        blocks = pd.Series(unit[rows]).groupby(stratum.block)
        if blocks.nunique().max() > 1:
            return None
        owners = blocks.first()
        parts.append(pd.Series(weight * stratum.estimate.block_influence[owners.index], owners))
    return pd.concat(parts).groupby(level=0).sum()
