"""Transforms of one variable's columns: ranks, scaling, whitening and principal components."""

import numpy as np
from scipy import linalg, special

# Among columns of variance 1, a smaller variance is rounding error.
MIN_VARIANCE = 1e-9


def compute_normal_scores(values: np.ndarray) -> np.ndarray:
    """Replace each column by the normal scores of its ranks. Tied rows share their mean score."""
    columns = np.ascontiguousarray(values.T)
    order = columns.argsort(axis=1)
    quantiles = special.ndtri((np.arange(len(values)) + 0.5) / len(values))
    scores = np.empty(columns.shape)
    np.put_along_axis(scores, order, quantiles, axis=1)
    increases = np.diff(np.take_along_axis(columns, order, axis=1), axis=1) > 0
    for column in np.flatnonzero(~increases.all(axis=1)):
        level = np.r_[0, increases[column].cumsum()]
        scores[column, order[column]] = (np.bincount(level, quantiles) / np.bincount(level))[level]
    return np.ascontiguousarray(scores.T)


def compute_uniform_ranks(columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each column's ranks on (0, 1), with ties broken at random."""
    order = np.argsort(columns.T + 1e-9 * rng.random(columns.T.shape), axis=1)
    ranks = np.empty(order.shape, np.float32)
    np.put_along_axis(ranks, order, (np.arange(len(columns)) + 0.5) / len(columns), axis=1)
    return np.ascontiguousarray(ranks.T)


def draw_tie_jitter(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw the noise that spreads tied normal scores over the ranks that they share.

    Adding it leaves the MI unchanged, since the tied value can be recovered from the sum.
    """
    jitter = np.zeros(scores.shape)
    tied = (np.diff(np.sort(scores.T), axis=1) == 0).any(axis=1)
    jitter[:, tied] = special.ndtri(compute_uniform_ranks(scores[:, tied], rng)) - scores[:, tied]
    return jitter


def compute_cosine_basis(uniform: np.ndarray, order_count: int) -> np.ndarray:
    """Return sqrt(2) cos(pi k u) for k = 1 to `order_count`, along a new last axis."""
    frequencies = np.pi * np.arange(1, order_count + 1, dtype=np.float32)
    return np.sqrt(np.float32(2)) * np.cos(uniform.astype(np.float32)[..., None] * frequencies)


def scale_robustly(values: np.ndarray) -> np.ndarray:
    """Center columns on their median and scale them by their quantiles, without overflow."""
    values = values / np.abs(values).max(axis=0).clip(min=np.finfo(float).tiny)
    low, median, high = np.quantile(values, special.ndtr([-1, 0, 1]), axis=0)
    scale = np.where(high > low, (high - low) / 2, values.std(axis=0))
    return (values - median) / np.where(scale > 0, scale, 1)


def standardize_columns(values: np.ndarray) -> np.ndarray:
    """Return columns of mean 0 and variance 1. A column of negligible variance becomes 0."""
    centered = values - values.mean(axis=0)
    variance = (centered**2).mean(axis=0)
    return centered * (variance > MIN_VARIANCE) / np.sqrt(np.maximum(variance, MIN_VARIANCE))


def compute_whitening_matrix(centered: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the matrix that gives columns an identity covariance, and drops redundant ones.

    At full rank it is the symmetric (ZCA) matrix, which leaves each column most like itself.
    """
    weighted = centered if weights is None else centered * np.sqrt(weights)[:, None]
    variances, axes = np.linalg.eigh(weighted.T @ weighted / len(centered))
    kept = variances > MIN_VARIANCE * variances.max(initial=1) ** 0.5
    matrix = axes[:, kept] / np.sqrt(variances[kept])
    return matrix @ axes.T if kept.all() else matrix


def whiten_columns(centered: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    return centered @ compute_whitening_matrix(centered, weights)


def compute_principal_components(centered: np.ndarray) -> np.ndarray:
    """Return all principal components of nonzero variance, the largest first, unscaled."""
    row_count, width = centered.shape
    gram = centered.T @ centered if width <= row_count else centered @ centered.T
    squares, axes = linalg.eigh(gram, driver="evd", check_finite=False)
    kept = np.flatnonzero(squares > MIN_VARIANCE * max(squares[-1], 1))[::-1]
    if width <= row_count:
        return centered @ axes[:, kept]
    return axes[:, kept] * np.sqrt(squares[kept])


def encode_one_hot(label: np.ndarray) -> np.ndarray:
    return np.eye(label.max() + 1)[label]
