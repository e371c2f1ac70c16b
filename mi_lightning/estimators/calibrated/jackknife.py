"""The cluster jackknife of a plug-in estimate, calibrated on surrogates."""

import numpy as np

from mi_lightning.estimators.calibrated.design import ClusterDesign
from mi_lightning.estimators.calibrated.uncertainty import UncertainEstimate

MAX_SURROGATES, MIN_SURROGATES = 24, 4


def compute_jackknife(values: np.ndarray, design: ClusterDesign) -> tuple[np.ndarray, np.ndarray]:
    """Apply the delete-m jackknife of Busing et al. (1999), for blocks of unequal weight.

    Args:
        values: Row 0 is observed and the others are surrogates. The columns hold the plug-in
            value of all rows, and then of all but each block of each factor.

    Returns:
        The bias correction of each row of `values`, and the blocks' influence on the first.
    """
    changes, corrections, influences = values[:, :1] - values[:, 1:], np.zeros(len(values)), []
    for factor in design.factors:
        own, changes = np.hsplit(changes, [factor.block_count])
        fraction = np.bincount(factor.block, design.weights) / design.row_count
        pseudo_values = (1 / fraction - 1) * own
        mean = pseudo_values @ fraction
        scale = np.sqrt(factor.block_count * (1 / fraction - 1))
        influences.append((pseudo_values[0] - mean[0]) / scale)
        corrections += mean
    return corrections, np.concatenate(influences)


def subtract_null_bias(
    value: float, influence: np.ndarray, null_values: np.ndarray
) -> UncertainEstimate:
    """Subtract the mean of `null_values`. The variance is at least theirs."""
    variance = null_values.var(ddof=1)
    extra_variance = max(variance - influence @ influence, 0) + variance / len(null_values)
    return UncertainEstimate(float(value - null_values.mean()), influence, float(extra_variance))
