"""The choice among the richer models, from the simplest up."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mi_lightning.estimators.calibrated.baseline import Baseline, VariablePair
from mi_lightning.estimators.calibrated.crossfit import Refinement
from mi_lightning.estimators.calibrated.gaussian import CanonicalVariates
from mi_lightning.estimators.calibrated.models.encoders import refine_with_encoders
from mi_lightning.estimators.calibrated.models.mixture_search import ColumnPair, refine_with_mixture
from mi_lightning.estimators.calibrated.models.neighbors import (
    MIN_NEW_VARIANCE,
    refine_with_neighbors,
)
from mi_lightning.estimators.calibrated.models.projections import (
    ProjectionEvaluator,
    join_directions,
)
from mi_lightning.estimators.calibrated.models.slopes import refine_with_slopes
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.calibrated.screening import Candidates, Projection
from mi_lightning.estimators.transforms import standardize_columns

MAX_SUBSPACE_DIRECTIONS = 8
MAX_SELECTED_COLUMNS = 4
# A lower bound replaces an adequate model only if it adds this many standard errors, plus this
# fraction of that model's excess.
REPLACEMENT_SCORE, REPLACEMENT_FRACTION = 0.5, 0.15
REFUTATION_SCORE = 4  # In standard errors. It is high because KSG tends to read low.


def select_refinement(
    baseline: Baseline,
    scales: list[VariablePair],
    candidates: Candidates,
    rows: np.ndarray,
    rng: np.random.Generator,
    *,
    has_slopes: bool,
) -> Refinement:
    """Fit the richer models to `rows`, and return the one that finds the most, or the baseline.

    Args:
        scales: Those rows as normal scores and as raw values.
        has_slopes: Whether a test found correlations that differ between substrata.
    """
    x, y = (each.select_rows(rows, scales[0][0].design) for each in (baseline.x, baseline.y))
    strong = baseline.variates.select_leading(baseline.strong_count, rows)
    if any(a.names != b.names for a, b in zip((x, y), scales[0], strict=True)):
        # The scales and the columns that the tests singled out are those before the reduction.
        scales, candidates = [(x, y)], replace(candidates, x_columns=[], y_columns=[])
    elif not all(
        np.array_equal(a.columns, b.columns) for a, b in zip((x, y), scales[0], strict=True)
    ):
        # An excess is added to the baseline, so it must be measured on the baseline's scale.
        projections, planes = (
            [_convert_scale(each, scales[0], (x, y)) for each in found]
            for found in (candidates.projections, candidates.planes)
        )
        candidates = replace(candidates, projections=projections, planes=planes)
    evaluator = ProjectionEvaluator(x, y, strong, rng)
    chosen, tentative = refine_with_neighbors(candidates, evaluator)
    for mixture in _fit_mixtures((x, y), scales, candidates, strong, rng):
        chosen = _prefer_larger(chosen, mixture)
    if has_slopes:
        chosen = _prefer_larger(chosen, refine_with_slopes(baseline))
    if tentative and baseline.strong_count == 1:
        chosen = _arbitrate_overstatement(chosen, tentative)
    if chosen and chosen.excess.value < 0:
        # The Gaussian overstates. What it gains from fitted directions may be subtracted twice.
        upper = min(evaluator.weight_count * evaluator.null_bias, -chosen.excess.value)
        chosen = replace(chosen, excess=chosen.excess.add_bias(upper=upper))
    inputs = scales[-1][0].columns, scales[-1][1].columns
    explained = chosen.directions if chosen else ()
    encoders = refine_with_encoders(
        x, y, inputs, strong.select_leading(MAX_SUBSPACE_DIRECTIONS), explained, rng
    )
    # Without projections to regress out, the test cannot tell what a mixture already holds.
    is_tested = not chosen or bool(explained)
    if not chosen:
        # A departure from the Gaussian that is too small to measure still widens the interval.
        nothing = x.design.estimate_mean(np.zeros(len(rows)))
        departure = tentative.excess.value if tentative else 0.0
        allowance = nothing.add_bias(lower=max(-departure, 0), upper=max(departure, 0))
        chosen = Refinement(baseline.model, allowance, is_adequate=True)
    if encoders is None:
        return chosen
    if is_tested and not encoders.is_adequate:
        chosen = replace(chosen, is_adequate=False)
    if encoders.excess.value <= 0:
        return chosen
    return _prefer_larger(chosen, replace(encoders, is_adequate=False)) or chosen


def _arbitrate_overstatement(chosen: Refinement | None, neighbors: Refinement) -> Refinement | None:
    """Let KSG along the only canonical pair decide whether the Gaussian estimate is too high."""
    excess = neighbors.excess
    if chosen:
        return neighbors if chosen.excess.value < 0 <= excess.value else chosen
    upper_limit = excess.value + excess.upper_allowance + REFUTATION_SCORE * excess.standard_error
    return neighbors if neighbors.is_adequate and upper_limit < 0 else None


def _convert_scale(
    projection: Projection, source: VariablePair, target: VariablePair
) -> Projection:
    """Return the directions that have the same weights on the columns of `target`."""
    x, y = (
        directions
        if old.label is not None
        else standardize_columns(new.columns @ np.linalg.lstsq(old.columns, directions)[0])
        for directions, old, new in zip(projection, source, target, strict=True)
    )
    return x, y


def _prefer_larger(simpler: Refinement | None, other: Refinement | None) -> Refinement | None:
    """Keep the simpler model unless the other finds more, and clearly so if it is a lower bound."""
    if not (simpler and other):
        return simpler or other
    gain = other.excess - simpler.excess
    margin = REPLACEMENT_SCORE * gain.standard_error + REPLACEMENT_FRACTION * abs(
        simpler.excess.value
    )
    loses_upper_limit = simpler.is_adequate and not other.is_adequate
    return other if gain.value > margin * loses_upper_limit else simpler


def _fit_mixtures(
    variables: VariablePair,
    scales: list[VariablePair],
    candidates: Candidates,
    strong: CanonicalVariates,
    rng: np.random.Generator,
) -> Iterator[Refinement | None]:
    """Fit mixtures to the subspace where the dependence lies, and then to all columns."""
    selections = [candidates.x_columns, candidates.y_columns]
    if max(map(len, selections)) > MAX_SELECTED_COLUMNS:
        selections = [[], []]
    x_weights, y_weights = map(
        _build_subspace, variables, selections, (strong.x_weights, strong.y_weights), strict=True
    )
    whole, y = _select_columns(variables, jitter=0), variables[1]
    jittered = [_select_columns(each, jitter=1) for each in scales]
    has_directions = x_weights.size and (y_weights.size or y.label is not None)
    if has_directions and any(each.shape[1] < len(each) for each in (x_weights, y_weights)):
        plain, *projected = ((u @ x_weights, v @ y_weights) for u, v in (whole, *jittered))
        yield refine_with_mixture(plain, projected, y, rng)
    yield refine_with_mixture(whole, jittered, y, rng)


def _select_columns(variables: VariablePair, *, jitter: int) -> ColumnPair:
    x, y = (
        each.columns[:, :0] if each.label is not None else each.columns + jitter * each.tie_jitter
        for each in variables
    )
    return x, y


def _build_subspace(
    variable: PreparedVariable, selection: list[int], canonical_weights: np.ndarray
) -> np.ndarray:
    """Return weights on the columns that span the selected ones and the canonical directions."""
    if variable.label is not None:
        return np.zeros((0, 0))
    canonical = variable.whitened @ canonical_weights[:, :MAX_SUBSPACE_DIRECTIONS]
    directions = join_directions(variable.columns[:, selection], canonical, MIN_NEW_VARIANCE)
    return np.linalg.lstsq(variable.columns, directions)[0]
