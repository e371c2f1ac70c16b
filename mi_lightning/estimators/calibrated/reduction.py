"""The reduction of variables that have too many columns for the rows."""

from itertools import islice

import numpy as np
from scipy import linalg, special

from mi_lightning.estimators.calibrated.design import ClusterDesign
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.calibrated.surrogates import draw_surrogates
from mi_lightning.estimators.transforms import standardize_columns

# The columns of both variables as a fraction of the rows. Up to the first value all columns are
# used, and between the two the estimate passes linearly to that of the reduced variables.
FULL_COLUMN_FRACTION, REDUCED_COLUMN_FRACTION = 0.5, 0.7
MAX_COLUMN_FRACTION = 0.9  # Of the rows that remain when a jackknife block is deleted.
MIN_COMPONENTS = 4
COMPONENT_COUNT_RATIO = 1.15
SURROGATE_COUNT = 6
# A larger number of components must gain this many standard errors, as in Lepski's method.
PENALTY_SCORE = 2.5
MAX_ADDED_COLUMNS = 8
ADDED_COLUMN_LEVEL = 0.02


def compute_reduction_weight(x: PreparedVariable, y: PreparedVariable) -> float:
    """Return the weight of the reduced estimate against that of all columns, from 0 to 1."""
    total = x.width + y.width
    if total > _count_usable_columns(x.design) or any(v.width > _limit_width(v) for v in (x, y)):
        return 1.0
    fractions = FULL_COLUMN_FRACTION, REDUCED_COLUMN_FRACTION
    return float(np.interp(total / x.design.row_count, fractions, [0, 1]))


def reduce_variables(
    x: PreparedVariable, y: PreparedVariable, titles: tuple[str, str], rng: np.random.Generator
) -> tuple[PreparedVariable, PreparedVariable]:
    """Keep the number of principal components that shows the most MI beyond its noise.

    Columns that correlate with the other variable beyond those components are kept as well. A
    variable that keeps all of its components is returned unchanged.
    """
    design = x.design
    bases = [_orthonormalize_columns(each) for each in (x, y)]
    limits = [min(basis.shape[1], _limit_width(v)) for basis, v in zip(bases, (x, y), strict=True)]
    steps = np.arange(np.log(max(*limits, MIN_COMPONENTS)) / np.log(COMPONENT_COUNT_RATIO) + 1)
    counts = np.minimum(np.rint(MIN_COMPONENTS * COMPONENT_COUNT_RATIO**steps)[:, None], limits)
    if y.label is not None:
        counts[:, 1] = bases[1].shape[1]
    counts = np.unique(counts.astype(int), axis=0)
    counts = counts[counts.sum(axis=1) <= _count_usable_columns(design)]
    if not len(counts):
        counts = np.array([[1, 1 if y.label is None else bases[1].shape[1]]])
    u, v = (basis[:, :count] for basis, count in zip(bases, counts[-1], strict=True))
    surrogates = islice(draw_surrogates(v, design, rng), SURROGATE_COUNT)
    null_bias = np.mean([_compute_nested_mi(u, each, counts, design) for each in surrogates], 0)
    errors = [
        bias * _compute_relative_error(*count, design.residual_row_count)
        for bias, count in zip(null_bias, counts, strict=True)
    ]
    scores = _compute_nested_mi(u, v, counts, design) - null_bias - PENALTY_SCORE * np.array(errors)
    u, v = (basis[:, :count] for basis, count in zip(bases, counts[scores.argmax()], strict=True))

    x_rest, y_rest = (
        standardize_columns(each.columns - kept @ design.compute_covariance(kept, each.columns))
        for each, kept in ((x, u), (y, v))
    )
    spare = (_count_usable_columns(design) - u.shape[1] - v.shape[1]) // 2
    reduced = []
    for variable, title, basis, kept, rest, other in zip(
        (x, y), titles, bases, (u, v), (x_rest, y_rest), ([v, y_rest], [u, x_rest]), strict=True
    ):
        if kept.shape[1] == basis.shape[1]:
            reduced.append(variable)
            continue
        added = _select_columns(rest, np.hstack(other), design)[: max(spare, 0)]
        names = [f"{title} component {index + 1}" for index in range(kept.shape[1])]
        names += [variable.names[index] for index in added]
        columns = np.hstack([kept, variable.columns[:, added]])
        reduced.append(variable.replace_columns(columns, tuple(names)))
    return reduced[0], reduced[1]


def _count_usable_columns(design: ClusterDesign) -> int:
    largest_block = max(np.bincount(factor.block).max() for factor in design.factors)
    return max(int(MAX_COLUMN_FRACTION * (design.residual_row_count - largest_block)), 2)


def _limit_width(variable: PreparedVariable) -> int:
    """Limit a variable that is constant within units by their number, and not by the rows."""
    limit = variable.width
    for factor in variable.design.factors if variable.label is None else ():
        sample = variable.columns[:, :MIN_COMPONENTS]
        residuals = sample - (factor.averaging_matrix @ sample)[factor.unit]
        if factor.unit_count < len(sample) and np.abs(residuals).max() < 1e-9:
            limit = min(limit, max(int(FULL_COLUMN_FRACTION * factor.unit_count), 1))
    return limit


def _orthonormalize_columns(variable: PreparedVariable) -> np.ndarray:
    if variable.label is not None:
        return variable.whitened
    return _whiten_in_order(standardize_columns(variable.principal_components), variable.design)


def _whiten_in_order(values: np.ndarray, design: ClusterDesign) -> np.ndarray:
    """Whiten by Gram-Schmidt, so that any leading columns keep their span."""
    covariance = design.compute_covariance(values, values) + 1e-9 * np.eye(values.shape[1])
    return linalg.solve_triangular(np.linalg.cholesky(covariance), values.T, lower=True).T


def _compute_nested_mi(
    x: np.ndarray, y: np.ndarray, counts: np.ndarray, design: ClusterDesign
) -> np.ndarray:
    """Return the plug-in Gaussian MI of the leading columns, for each pair in `counts`."""
    cross, values = design.compute_covariance(x, _whiten_in_order(y, design)), []
    for x_count, y_count in counts:
        part = cross[:x_count, :y_count]
        gram = part @ part.T if x_count < y_count else part.T @ part
        values.append(-np.linalg.slogdet((1 + 1e-7) * np.eye(len(gram)) - gram)[1] / 2)
    return np.array(values)


def _compute_relative_error(x_width: int, y_width: int, freedom: int) -> float:
    """Return the standard deviation of the plug-in MI under independence, over its mean.

    Both follow from the distribution of Wilks' lambda as a product of beta variables.
    """
    whole = np.maximum(freedom - np.arange(y_width), 2) / 2
    residual = np.maximum(whole - x_width / 2, 0.5)
    mean = (special.digamma(whole) - special.digamma(residual)).sum()
    return float(
        np.sqrt((special.polygamma(1, residual) - special.polygamma(1, whole)).sum()) / mean
    )


def _select_columns(columns: np.ndarray, other: np.ndarray, design: ClusterDesign) -> np.ndarray:
    """Return the columns that correlate with one of `other` after a Bonferroni correction."""
    scores = design.compute_covariance(columns, other) ** 2
    scores /= design.compute_null_variance(columns, other)
    best, threshold = scores.max(axis=1), special.chdtri(1, ADDED_COLUMN_LEVEL / scores.size)
    return np.argsort(-best)[: min(np.count_nonzero(best > threshold), MAX_ADDED_COLUMNS)]
