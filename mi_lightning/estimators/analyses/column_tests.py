"""Test many columns for dependence on one target, with the same surrogates for all of them."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mi_lightning.estimators.analyses.column_sample import ColumnSample
from mi_lightning.estimators.calibrated.design import ClusterDesign
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.calibrated.surrogates import CovarianceNull, Level
from mi_lightning.estimators.transforms import (
    compute_cosine_basis,
    compute_uniform_ranks,
    whiten_columns,
)

COLUMN_ORDER, TARGET_ORDER = 8, 4
MAX_TARGET_DIRECTIONS = 32
# How the tests divide the error rate, relative to the linear one.
WITHIN_WEIGHT, NONLINEAR_WEIGHT = 0.3, 0.5
# Near the normal score z, a tail probability falls by the factor w if the score rises by
# -log(w) / z. Corrected tests reject near this score.
CRITICAL_SCORE = 3.0


def compute_column_scores(
    sample: ColumnSample, scores: np.ndarray, weight: float, rng: np.random.Generator
) -> None:
    """Raise `scores` to those of the linear, within-group and nonlinear tests of `sample`.

    Each statistic is a sum of squared covariances. Its cube root is nearly normal (Wilson and
    Hilferty 1931), and is standardized over the draws, so that all columns and tests compare.

    Args:
        scores: Row 0 is for the data and the others for surrogates, shape (draws + 1, columns).
        weight: The fraction of the error rate that this sample may use.
    """
    seed = rng.integers(2**32)
    for indices, columns in sample.iterate_batches(COLUMN_ORDER):
        # The same stream for each batch keeps the dependence between the columns' statistics.
        batch_rng = np.random.default_rng(seed)
        for target in sample.targets:
            for test_weight, statistics in _run_tests(columns, target, len(scores), batch_rng):
                roots = np.cbrt(statistics)
                standardized = (roots - roots.mean(axis=0)) / (roots.std(axis=0) + 1e-9)
                penalty = np.log(weight * test_weight) / CRITICAL_SCORE
                scores[:, indices] = np.maximum(scores[:, indices], standardized + penalty)


def expand_target(target: PreparedVariable, rng: np.random.Generator) -> np.ndarray:
    """Return a label's indicators, or the cosines of each column, shape (rows, columns, terms)."""
    if target.label is not None:
        return target.whitened[:, None, :MAX_TARGET_DIRECTIONS].astype(np.float32)
    columns = target.columns[:, :MAX_TARGET_DIRECTIONS]
    return expand_columns(columns, TARGET_ORDER, target.design, rng)


def expand_columns(
    columns: np.ndarray, order_count: int, design: ClusterDesign, rng: np.random.Generator
) -> np.ndarray:
    """Return the residualized cosines of each column's ranks, shape (rows, columns, order_count).

    Order k is scaled by k^(-1/4), since most real dependence is smooth.
    """
    basis = compute_cosine_basis(compute_uniform_ranks(columns, rng), order_count)
    basis *= np.arange(1, order_count + 1, dtype=np.float32) ** -0.25
    return design.residualize_columns(basis.reshape(len(basis), -1)).reshape(basis.shape)


def _run_tests(
    columns: np.ndarray, target: PreparedVariable, count: int, rng: np.random.Generator
) -> Iterator[tuple[float, np.ndarray]]:
    design = target.design
    draw_statistics = partial(_draw_statistics, design=design, count=count, rng=rng)
    yield 1.0, draw_statistics(columns[:, :, None], target.whitened[:, None])
    if design.has_repeats:
        residuals = whiten_columns(design.decompose_effects(target.whitened)[1], design.weights)
        if residuals.size:
            within = design.decompose_effects(columns)[1]
            within *= within.var(axis=0) > 1e-9
            yield WITHIN_WEIGHT, draw_statistics(within[..., None], residuals[:, None], "within")
    expanded = expand_columns(columns, COLUMN_ORDER, design, rng)
    yield NONLINEAR_WEIGHT, draw_statistics(expanded, expand_target(target, rng))


def _draw_statistics(
    x: np.ndarray,
    y: np.ndarray,
    level: Level = "both",
    *,
    design: ClusterDesign,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sum the squared covariances over the terms, and keep the largest over the columns of y.

    Args:
        x, y: Of shape (rows, columns, terms).

    Returns:
        The observed statistics and then those of surrogates, shape (count, columns of x).
    """

    def compute_statistics(cross: np.ndarray) -> np.ndarray:
        cross = cross.reshape(-1, *x.shape[1:], *y.shape[1:])
        return np.einsum("bikjl,bikjl->bij", cross, cross).max(axis=2)

    null = CovarianceNull(x.reshape(len(x), -1), y.reshape(len(y), -1), design, rng, level)
    statistics, batches = [compute_statistics(null.observed)], null.draw_batches()
    while sum(map(len, statistics)) < count:
        statistics.append(compute_statistics(next(batches)))
    return np.vstack(statistics)[:count]
