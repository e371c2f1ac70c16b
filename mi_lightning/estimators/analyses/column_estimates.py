"""The MI of each column with one target: a Gaussian estimate for all at once, then refinements."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from mi_lightning.estimators.analyses.column_sample import ColumnSample
from mi_lightning.estimators.analyses.column_tests import (
    COLUMN_ORDER,
    expand_columns,
    expand_target,
)
from mi_lightning.estimators.calibrated.crossfit import MIN_GAIN_SCORE
from mi_lightning.estimators.calibrated.design import ClusterDesign
from mi_lightning.estimators.calibrated.discriminant import convert_to_label_mi
from mi_lightning.estimators.calibrated.gaussian import RIDGE, compute_cca, correct_bias
from mi_lightning.estimators.calibrated.models.neighbors import (
    KSG_BIAS,
    MAX_TABLE_CELLS,
    PROJECTION_BIAS,
)
from mi_lightning.estimators.calibrated.models.projections import (
    LARGE_K,
    ProjectionEstimate,
    ProjectionEvaluator,
)
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.calibrated.stratum import MAX_REFINED_ROWS
from mi_lightning.estimators.calibrated.surrogates import draw_surrogates
from mi_lightning.estimators.calibrated.uncertainty import UncertainEstimate

SURROGATE_COUNT = 16
# No projection is searched for, so an excess need only beat the gain of fitting this many weights.
GAIN_MARGIN_WEIGHTS = 2
PROBABLE_GAIN_SCORE = 1.0


def estimate_columns(
    sample: ColumnSample,
    is_dependent: np.ndarray,
    is_confirmed: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[tuple[int, UncertainEstimate, bool]]:
    """Yield each column's index, its estimate, and whether that is a lower bound.

    Args:
        is_dependent: The columns to refine by nearest neighbors, as a mask over all columns.
        is_confirmed: Those whose dependence is beyond doubt. In the others, noise in the refinement
            could outrank real effects, so it raises only the upper limit.
    """
    if not len(sample.indices):
        return
    design, target = sample.design, sample.targets[0]
    rows, subsample_rows = design.subsample_rows(MAX_REFINED_ROWS, rng)
    sampled_target = target.select_rows(rows, subsample_rows)
    for indices, columns in sample.iterate_batches(SURROGATE_COUNT + 1):
        surrogates = islice(draw_surrogates(columns, design, rng), SURROGATE_COUNT)
        plug_in = _compute_jackknife_mi(np.hstack([columns, *surrogates]), target.whitened, design)
        plug_in = plug_in.reshape(SURROGATE_COUNT + 1, len(indices), -1)
        null_variance = design.compute_null_variance(columns, target.whitened).mean(axis=1)
        absorbed = _estimate_absorbed_variance(columns, design)
        for position, index in enumerate(indices):
            column, is_lower_bound = columns[:, [position]], False
            estimate, _ = correct_bias(plug_in[0, position], plug_in[1:, position], design)
            if target.label is not None:
                variates = compute_cca(column, target.whitened, design)
                estimate = convert_to_label_mi(estimate, variates, target)
            if is_dependent[index]:
                prepared = target.replace_columns(column, ("x",)).select_rows(rows, subsample_rows)
                estimate, is_lower_bound = _refine_estimate(
                    estimate, prepared, sampled_target, rng, is_confirmed=is_confirmed[index]
                )
            # The sampling variance grows with the MI, so a low reading understates the upper limit.
            allowance = 4 * null_variance[position] * np.exp(-2 * max(estimate.value, 0))
            # The jackknife does not refit the covariates, so it misses the error of that fit.
            allowance += absorbed[position] * np.clip(estimate.value, 0, 0.5)
            yield index, estimate.add_bias(upper=float(allowance)), is_lower_bound


def _compute_jackknife_mi(columns: np.ndarray, y: np.ndarray, design: ClusterDesign) -> np.ndarray:
    """Return -log(1 - R^2) / 2 of each centered column on whitened y, shape (columns, 1 + blocks).

    The first value is for all rows, and the others for all but one block. Without the rows B of an
    orthonormal basis Q, the residual sum of squares of r falls by r_B' (I - Q_B Q_B')^-1 r_B.
    """
    root_weights = np.sqrt(design.weights / design.row_count)[:, None]
    blocks = [f.block == block for f in design.factors for block in range(f.block_count)]
    values, sums = root_weights * columns, []
    for basis in root_weights, np.hstack([root_weights, root_weights * y]):
        residuals = values - basis @ (basis.T @ values)
        decreases = [np.zeros(columns.shape[1])]
        for rows in blocks:
            part, projected = residuals[rows], basis[rows].T @ residuals[rows]
            gram = (1 + RIDGE) * np.eye(basis.shape[1]) - basis[rows].T @ basis[rows]
            inflation = np.einsum("ij,ij->j", projected, np.linalg.inv(gram) @ projected)
            decreases.append(np.einsum("ij,ij->j", part, part) + inflation)
        sums.append(np.maximum(np.einsum("ij,ij->j", residuals, residuals) - decreases, RIDGE))
    return np.log(sums[0] / sums[1]).T / 2


def _estimate_absorbed_variance(columns: np.ndarray, design: ClusterDesign) -> np.ndarray:
    """Return the fraction of each standardized column that the covariates explain by chance."""
    if not design.basis.size:
        return np.zeros(columns.shape[1])
    return design.compute_null_variance(design.basis, columns).sum(axis=0)


def _estimate_curve_loss(column: np.ndarray, target: PreparedVariable, mi: float) -> float:
    """Approximate the nats that a curve loses to the error of the regression on the covariates.

    That error cancels from a linear relation, but adds to the unexplained variance, exp(-2 mi),
    of any other. In a numeric target it is multiplied by the curve's slope, as in a parabola.
    """
    error = _estimate_absorbed_variance(column, target.design).sum()
    if target.label is None:
        error += 2 * _estimate_absorbed_variance(target.whitened, target.design).mean()
    return float(np.log1p(error * np.exp(2 * mi)) / 2)


def _refine_estimate(
    estimate: UncertainEstimate,
    column: PreparedVariable,
    target: PreparedVariable,
    rng: np.random.Generator,
    *,
    is_confirmed: bool,
) -> tuple[UncertainEstimate, bool]:
    """Add what nearest neighbors clearly find beyond `estimate`. Say if that is a lower bound.

    An excess that is only probable raises the upper limit alone.
    """
    design, class_count = column.design, 1 if target.label is None else target.width
    largest_unit = max(factor.sizes.max() for factor in design.factors)
    if (design.row_count - largest_unit) / class_count <= 2 * LARGE_K:
        return estimate, False
    projection = _evaluate_column(column, target, rng)
    # Between discrete columns the Gaussian MI can be too high, so any excess counts.
    cell_count = np.prod([len(np.unique(each.round(6))) for each in (projection.x, projection.y)])
    is_discrete = target.label is None and cell_count <= MAX_TABLE_CELLS
    is_clear = is_discrete or projection.has_clear_excess(MIN_GAIN_SCORE, GAIN_MARGIN_WEIGHTS)
    if not (is_confirmed and is_clear):
        is_probable = projection.has_clear_excess(PROBABLE_GAIN_SCORE, 0)
        return estimate.add_bias(upper=projection.stable_excess.value * is_probable), False
    estimate += projection.excess
    allowance = KSG_BIAS + PROJECTION_BIAS * abs(projection.excess.value)
    loss = _estimate_curve_loss(column.whitened, target, estimate.value)
    loss *= np.clip(projection.excess.value / max(estimate.value, 1e-9), 0, 1)
    # With a variance proportional to the MI, a score interval reaches this much further up.
    error = estimate.standard_error
    skew = 2 * error**2 / max(estimate.value, 2 * error, 1e-9)
    lower, upper = allowance + loss / 2, allowance + loss + skew
    return estimate.add_bias(loss / 2, lower=lower, upper=upper), not projection.is_resolved


def _evaluate_column(
    column: PreparedVariable, target: PreparedVariable, rng: np.random.Generator
) -> ProjectionEstimate:
    """Measure the column against the label, or the target's most closely related column."""
    design, direction = column.design, target.whitened[:, :1]
    is_multivariate = target.label is None and target.width > 1
    if is_multivariate:
        expanded = expand_columns(column.columns, COLUMN_ORDER, design, rng)[:, 0]
        strengths = (np.tensordot(expanded, expand_target(target, rng), (0, 0)) ** 2).sum((0, 2))
        direction = design.whiten_columns(target.columns[:, [strengths.argmax()]])
    strong = compute_cca(column.whitened, target.whitened, design)
    evaluator = ProjectionEvaluator(column, target, strong.select_leading(is_multivariate), rng)
    return evaluator.evaluate_closure(column.whitened, direction)
