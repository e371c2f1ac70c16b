"""The refinement for pooled substrata whose correlations differ, even in sign."""

import numpy as np
from scipy import special

from mi_lightning.estimators.calibrated.baseline import Baseline
from mi_lightning.estimators.calibrated.crossfit import MIN_GAIN_SCORE, Refinement
from mi_lightning.estimators.calibrated.design import FOLD_COUNT
from mi_lightning.estimators.calibrated.uncertainty import UncertainEstimate

MODEL = "stratum-specific slopes"
MAX_DIRECTIONS = 6
MIN_ROWS_PER_DIRECTION = 4
ALTERNATING_STEPS = 10


def refine_with_slopes(baseline: Baseline) -> Refinement | None:
    """Average each substratum's own Gaussian MI, along directions that all substrata share.

    The directions are a Tucker decomposition of the substrata's cross-covariances, cross-fitted
    over substrata.
    """
    x, y, substratum = baseline.x.whitened, baseline.y.whitened, baseline.x.design.layout.substratum
    sizes = np.bincount(substratum)
    members = np.split(substratum.argsort(kind="stable"), sizes.cumsum()[:-1])
    cross = np.array([x[rows].T @ y[rows] / np.sqrt(len(rows)) for rows in members])
    fold, weights = np.arange(len(sizes)) % min(FOLD_COUNT, len(sizes)), sizes / sizes.sum()
    limit = min(
        MAX_DIRECTIONS, int(np.median(sizes)) // MIN_ROWS_PER_DIRECTION, max(cross.shape[1:])
    )
    options = []
    for count in range(1, limit + 1):
        directions = [_fit_directions(cross[fold != each], count) for each in range(fold.max() + 1)]
        held_out, training = np.array(
            [
                [
                    _estimate_own_mi(x[rows] @ a, y[rows] @ b)
                    for a, b in (directions[own], directions[own - 1])
                ]
                for rows, own in zip(members, fold, strict=True)
            ]
        ).T
        midpoints = (held_out + training) / 2
        variance = (
            weights**2 @ (midpoints - weights @ midpoints) ** 2 * len(sizes) / (len(sizes) - 1)
        )
        allowance = abs(weights @ (training - held_out)) / 2
        influence = 0 * baseline.estimate.block_influence
        estimate = UncertainEstimate(weights @ midpoints, influence, variance, allowance, allowance)
        options.append((weights @ held_out - np.sqrt(variance), count, estimate))
    if not options:
        return None
    _, count, estimate = max(options, key=lambda option: option[0])
    excess = estimate - baseline.estimate
    if excess.value - estimate.lower_allowance < MIN_GAIN_SCORE * excess.standard_error:
        return None
    return Refinement(MODEL, excess, is_adequate=count == max(cross.shape[1:]))


def _fit_directions(cross: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Maximize the sum over substrata of |A' C B|^2, by alternating eigendecompositions."""

    def find_leading_axes(matrices: np.ndarray) -> np.ndarray:
        return np.linalg.eigh((matrices @ matrices.mT).sum(axis=0))[1][:, -count:]

    y_axes = np.eye(cross.shape[2])
    x_axes = find_leading_axes(cross)
    for _ in range(ALTERNATING_STEPS):
        y_axes = find_leading_axes(cross.mT @ x_axes)
        x_axes = find_leading_axes(cross @ y_axes)
    return x_axes, y_axes


def _estimate_own_mi(x: np.ndarray, y: np.ndarray) -> float:
    """Return the Gaussian MI of centered rows, less its exact (Wishart) bias."""
    if len(x) < x.shape[1] + y.shape[1] + 2:
        return 0.0

    def estimate_entropy(values: np.ndarray) -> float:
        bias = special.digamma((len(values) - 1 - np.arange(values.shape[1])) / 2).sum()
        return (np.linalg.slogdet(values.T @ values + 1e-7 * np.eye(values.shape[1]))[1] - bias) / 2

    return estimate_entropy(x) + estimate_entropy(y) - estimate_entropy(np.hstack([x, y]))
