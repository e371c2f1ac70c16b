"""The MI of numeric columns with a label, under a linear discriminant."""

from dataclasses import replace

import numpy as np

from mi_lightning.estimators.calibrated.gaussian import CanonicalVariates
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.calibrated.uncertainty import UncertainEstimate

MAX_PAIR_NATS = 10
MAX_LOGIT = 500
MAX_INVERSE_TEMPERATURE = 20.0
NEWTON_STEPS = 12
TOLERANCE_NATS = 1e-4
# Columns per row. Below the first value overfitting is negligible, and above the second the
# extrapolation would amplify noise.
MIN_LEVERAGE, MAX_LEVERAGE = 0.02, 0.5


def compute_label_terms(logits: np.ndarray, y: PreparedVariable) -> np.ndarray:
    """Return log P(label | x) / P(label) of each row, from the log-likelihood of each class."""
    label, probabilities = y.classes
    odds = np.exp(np.minimum(logits - logits[np.arange(len(label)), label, None], MAX_LOGIT))
    return -np.log((probabilities * odds).sum(axis=1))


def fit_inverse_temperature(logits: np.ndarray, y: PreparedVariable) -> float:
    """Return the factor on `logits` that maximizes the label's likelihood, by Newton's method."""
    label, probabilities = y.classes
    margins = logits - logits[np.arange(len(label)), label, None]
    margins = np.where(probabilities > 0, margins, 0)
    peak = margins.max(axis=1, keepdims=True)
    factor, low, high = 1.0, 0.0, MAX_INVERSE_TEMPERATURE
    for _ in range(NEWTON_STEPS):
        posterior = probabilities * np.exp(factor * (margins - peak)) + 1e-300
        posterior *= margins / posterior.sum(axis=1, keepdims=True)
        means = posterior.sum(axis=1)
        slope, curvature = means.mean(), ((posterior * margins).sum(axis=1) - means**2).mean()
        if slope**2 <= TOLERANCE_NATS * curvature:
            break
        low, high = (low, factor) if slope > 0 else (factor, high)
        factor -= slope / max(curvature, 1e-12)
        if not low < factor < high:
            factor = np.sqrt(low * high) if low else high / 8
    return float(factor)


def compute_discriminant_terms(
    variates: CanonicalVariates, y: PreparedVariable, nats: np.ndarray
) -> np.ndarray:
    """Return the pointwise MI of each row, with the classes moved to a stated separation.

    The classes keep their observed scatter, but their means are rescaled until each canonical
    pair has the Gaussian MI in `nats`. That carries the bias correction over to the label.
    """
    used = (nats > 0) & (variates.correlations > 0)
    r = variates.correlations[used]
    scatter = (variates.x[:, used] - r * variates.y[:, used]) / np.sqrt(1 - r**2)
    separation = np.sqrt(np.expm1(2 * np.minimum(nats[used], MAX_PAIR_NATS)))
    means = y.whitening_matrix @ variates.y_weights[:, used] * separation
    logits = (means[y.label] + scatter) @ means.T - (means**2).sum(axis=1) / 2
    return compute_label_terms(fit_inverse_temperature(logits, y) * logits, y)


def convert_to_label_mi(
    gaussian: UncertainEstimate, variates: CanonicalVariates, y: PreparedVariable
) -> UncertainEstimate:
    """Map the Gaussian MI of a label's indicators, which has no upper limit, to the label's MI."""

    def compute_terms(total: float) -> np.ndarray:
        if total <= 0:
            return np.full(y.design.row_count, total)
        return compute_discriminant_terms(variates, y, variates.shrink_nats(total))

    error = gaussian.standard_error
    down, up = (
        2 * error + allowance + 1e-9
        for allowance in (gaussian.lower_allowance, gaussian.upper_allowance)
    )
    low, middle, high = (compute_terms(gaussian.value + step) for step in (-down, 0, up))
    fall, rise = middle.mean() - low.mean(), high.mean() - middle.mean()
    # The smaller slope carries the standard error, and the rest of each limit is an allowance.
    slope = float(max(min(fall / down, rise / up), 0))
    influence = slope * gaussian.block_influence
    direct_variance = y.design.estimate_mean(middle).standard_error ** 2
    variance = max(slope**2 * gaussian.extra_variance, direct_variance - influence @ influence)
    lower, upper = (max(width - 2 * slope * error, 0) for width in (fall, rise))
    estimate = UncertainEstimate(float(middle.mean()), influence, float(variance), lower, upper)
    bias = _estimate_scatter_bias(variates, y, gaussian.value, estimate.value)
    return estimate.add_bias(-bias, lower=bias / 2, upper=bias)


def _estimate_scatter_bias(
    variates: CanonicalVariates, y: PreparedVariable, total: float, value: float
) -> float:
    """Estimate how much of `value` comes from overfitting, which makes the scatter look Gaussian.

    At a mean leverage h, a fraction 1 - h of a residual's variance is its own, and the rest is a
    sum over other rows. So only that fraction of the loss from heavy tails and subclasses shows.
    """
    leverage = min(len(variates.x_weights) / y.design.residual_row_count, MAX_LEVERAGE)
    if total <= 0 or leverage < MIN_LEVERAGE:
        return 0.0
    noise = np.random.default_rng(0).standard_normal(variates.x.shape)
    noise = y.design.whiten_columns(
        noise - y.whitened @ y.design.compute_covariance(y.whitened, noise)
    )
    if noise.shape != variates.x.shape:
        return 0.0
    r = variates.correlations
    surrogate = replace(variates, x=r * variates.y + np.sqrt(1 - r**2) * noise)
    gaussian_value = compute_discriminant_terms(surrogate, y, variates.shrink_nats(total)).mean()
    return float(max(gaussian_value - value, 0) * leverage / (1 - leverage))


def restore_class_effects(columns: np.ndarray, y: PreparedVariable) -> np.ndarray:
    """Add back the part of the class means that residualizing took from `columns`.

    Each class then has one distribution in all substrata and at all values of the covariates.
    """
    if not y.design.is_conditional:
        return columns
    means = y.whitening_matrix @ y.design.compute_covariance(y.whitened, columns)
    restored = columns - y.columns @ means + means[y.label]
    return restored - restored.mean(axis=0)
