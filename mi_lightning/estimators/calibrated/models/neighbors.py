"""The refinement for sparse curves: choose independent projections, and add their excesses."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from mi_lightning.estimators.calibrated.contributions import name_directions
from mi_lightning.estimators.calibrated.crossfit import MIN_GAIN_SCORE, Refinement
from mi_lightning.estimators.calibrated.models.projections import (
    LARGE_K,
    ProjectionEstimate,
    ProjectionEvaluator,
    join_directions,
)
from mi_lightning.estimators.calibrated.models.pursuit import pursue_projection
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.calibrated.screening import Candidates, Projection, is_new_projection
from mi_lightning.estimators.transforms import (
    compute_cosine_basis,
    compute_uniform_ranks,
    standardize_columns,
)

MAX_PROJECTION_WIDTH = 6
MAX_PURSUITS = 3
MAX_CHECKED_PAIRS = 3
UNSCREENED_GAIN_SCORE = 3  # For a projection that no test singled out.
SELECTION_WEIGHTS = 8  # Choosing the best of many projections is as free as fitting these.
MIN_NEW_VARIANCE = 0.1
# The interval allows for the bias of KSG, in nats, and for a fraction of the excess.
KSG_BIAS, PROJECTION_BIAS = 0.015, 0.05
# Ranking bends each column, so no combination of them is quite the true one.
PURSUIT_BIAS = 0.08
MIN_RELATED_STRENGTH = 0.05
MAX_TABLE_CELLS = 64


def refine_with_neighbors(
    candidates: Candidates, evaluator: ProjectionEvaluator
) -> tuple[Refinement | None, Refinement | None]:
    """Take the best projection first. One that is related to a chosen one may only enlarge it.

    Returns:
        The sum of the projections with a clear excess. If there are none, None, and then the
        projection with the largest excess.
    """
    design, y = evaluator.design, evaluator.y
    class_count = 1 if y.label is None else y.width
    largest_unit = max(factor.sizes.max() for factor in design.factors)
    if (design.row_count - largest_unit) / class_count <= 2 * LARGE_K:
        return None, None
    screened = [evaluator.evaluate_closure(*each) for each in candidates.projections]
    clear = [
        each
        for each in (*screened, *_pursue_starts(candidates.starts, evaluator))
        # Between discrete columns the Gaussian MI can be too high, so any excess counts.
        if each.has_clear_excess(MIN_GAIN_SCORE, SELECTION_WEIGHTS)
        or (y.label is None and _is_discrete(each))
    ]
    strong = list(_check_strong_pairs(evaluator))
    clear += [
        e
        for e in strong
        if e.has_clear_excess(UNSCREENED_GAIN_SCORE, SELECTION_WEIGHTS)
        and e.stable_excess.value > 2 * KSG_BIAS
    ]
    clear.sort(key=_compute_merit, reverse=True)
    # Two directions of one variable that act only together, as in an exclusive or, are fitted
    # to all rows and not optimized. So they come last, and what they give is a lower bound.
    fitting_bias = (2 * SELECTION_WEIGHTS + evaluator.weight_count) * evaluator.null_bias
    planes = (
        evaluator.evaluate_closure(*each).subtract_bias(fitting_bias) for each in candidates.planes
    )
    clear += [
        replace(e, is_resolved=False)
        for e in planes
        if e.has_clear_excess(MIN_GAIN_SCORE, SELECTION_WEIGHTS)
    ]
    chosen: list[ProjectionEstimate] = []
    for estimate in clear:
        related = [i for i, other in enumerate(chosen) if _are_related(estimate, other, evaluator)]
        if not related:
            chosen.append(estimate)
        elif len(related) == 1:
            chosen[related[0]] = _enlarge_projection(chosen[related[0]], estimate, evaluator)
    if chosen:
        return _sum_projections(chosen, evaluator), None
    best = max([*screened, *strong], key=lambda each: each.stable_excess.value, default=None)
    # KSG reads low for a label with covariates, and along a combination of jittered tied columns.
    is_jittered = any(each.width > 1 and each.tie_jitter.any() for each in (evaluator.x, y))
    if best is None or (best.excess.value < 0 and (is_jittered or y.label is not None)):
        return None, None
    return None, _sum_projections([best], evaluator)


def _sum_projections(
    chosen: list[ProjectionEstimate], evaluator: ProjectionEvaluator
) -> Refinement:
    x, y = evaluator.x, evaluator.y
    allowance = sum(KSG_BIAS + PROJECTION_BIAS * abs(each.excess.value) for each in chosen)
    return Refinement(
        "nearest neighbors",
        reduce(add, (each.excess for each in chosen)).add_bias(lower=allowance, upper=allowance),
        all(each.is_resolved for each in chosen),
        [
            (name_directions(each.x, x), name_directions(each.y, y), each.excess.value)
            for each in chosen
            if each.excess.value > 0
        ],
        [(each.x, each.y) for each in chosen],
    )


def _compute_merit(estimate: ProjectionEstimate) -> float:
    return (estimate.stable_excess.value - estimate.stable_excess.standard_error) / estimate.width


def _is_discrete(estimate: ProjectionEstimate) -> bool:
    values = np.hstack([estimate.x, estimate.y]).round(6)
    return np.prod([len(np.unique(column)) for column in values.T], dtype=float) <= MAX_TABLE_CELLS


def _pursue_starts(
    starts: list[Projection], evaluator: ProjectionEvaluator
) -> Iterator[ProjectionEstimate]:
    """Optimize each start, and measure those whose dependence holds for held-out groups."""
    reached: list[Projection] = []
    # The start was selected on all groups, so the held-out score has selection bias.
    margin = SELECTION_WEIGHTS + evaluator.weight_count / 2
    for start in starts if evaluator.weight_count else ():
        if len(reached) < MAX_PURSUITS and is_new_projection(start, reached):
            fitted, held_out = pursue_projection(evaluator.x, evaluator.y, start, evaluator.rng)
            reached.append(fitted)
            check = evaluator.evaluate_projection(*held_out)
            if check.has_clear_excess(MIN_GAIN_SCORE, margin):
                gap = evaluator.evaluate_projection(*fitted).stable_excess - check.stable_excess
                estimate = evaluator.evaluate_closure(*fitted).subtract_bias(max(gap.value, 0) / 2)
                allowance = PURSUIT_BIAS * max(estimate.excess.value, 0)
                yield replace(
                    estimate, excess=estimate.excess.add_bias(upper=allowance), is_fitted=True
                )


def _check_strong_pairs(evaluator: ProjectionEvaluator) -> Iterator[ProjectionEstimate]:
    """Measure the strongest canonical pairs, whose shape can be too fine for the tests.

    A pair is also tried as its nearest columns, which lack the error of fitted weights.
    """
    strong, is_label = evaluator.strong, evaluator.y.label is not None
    for index in range(min(len(strong.correlations), MAX_CHECKED_PAIRS)):
        pair = strong.x[:, [index]], strong.y[:, [index]]
        yield (evaluator.evaluate_closure if is_label else evaluator.evaluate_projection)(*pair)
        nearest = (
            _find_nearest_column(pair[0], evaluator.x),
            _find_nearest_column(pair[1], evaluator.y),
        )
        if evaluator.weight_count and not is_new_projection(nearest, [pair]):
            yield evaluator.evaluate_closure(*nearest)


def _find_nearest_column(direction: np.ndarray, variable: PreparedVariable) -> np.ndarray:
    if variable.label is not None:
        return direction
    columns = standardize_columns(variable.columns)
    return columns[:, [np.abs(direction[:, 0] @ columns).argmax()]]


def _are_related(
    first: ProjectionEstimate, second: ProjectionEstimate, evaluator: ProjectionEvaluator
) -> bool:
    """Return whether a direction of one depends on a direction of the other, in x or in y."""
    if evaluator.y.label is not None:
        return True
    row_count = evaluator.design.row_count
    for pair in (first.x, second.x), (first.y, second.y):
        a, b = (compute_cosine_basis(compute_uniform_ranks(v, evaluator.rng), 4) for v in pair)
        strengths = ((np.tensordot(a, b, (0, 0)) / row_count) ** 2).sum(axis=(1, 3))
        # Under independence, row_count times the strength is chi-square with 16 degrees of freedom.
        if strengths.max() > MIN_RELATED_STRENGTH + 30 / row_count:
            return True
    return False


def _enlarge_projection(
    current: ProjectionEstimate, other: ProjectionEstimate, evaluator: ProjectionEvaluator
) -> ProjectionEstimate:
    """Add the other's directions, or take it instead, if that clearly raises the excess."""
    x = join_directions(current.x, other.x, MIN_NEW_VARIANCE)
    y = join_directions(current.y, other.y, MIN_NEW_VARIANCE)
    x_grew, y_grew = x.size > current.x.size, y.size > current.y.size and evaluator.y.label is None
    trials = [(x, current.y)] * x_grew + [(current.x, y)] * y_grew + [(x, y)] * (x_grew and y_grew)
    options = [
        evaluator.evaluate_closure(u, v)
        for u, v in trials
        if u.shape[1] + v.shape[1] <= MAX_PROJECTION_WIDTH
    ]
    if current.is_fitted or other.is_fitted:
        # Directions that were optimized apart need not be the best ones together.
        options = [replace(each, is_resolved=False) for each in options]
    gains = [(each, each.stable_excess - current.stable_excess) for each in [*options, other]]
    better = [each for each, gain in gains if gain.value > MIN_GAIN_SCORE * gain.standard_error]
    return max(better, key=lambda each: each.stable_excess.value, default=current)
