"""The Gaussian MI of all columns, with its bias removed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, islice

import numpy as np

from mi_lightning.estimators.calibrated.design import ClusterDesign
from mi_lightning.estimators.calibrated.jackknife import (
    MAX_SURROGATES,
    MIN_SURROGATES,
    compute_jackknife,
    subtract_null_bias,
)
from mi_lightning.estimators.calibrated.surrogates import draw_surrogates
from mi_lightning.estimators.calibrated.uncertainty import UncertainEstimate
from mi_lightning.estimators.transforms import whiten_columns

RIDGE = 1e-7  # Keeps a perfect correlation finite, at 8 nats.
# Large samples need few surrogates, because the jackknife leaves almost no bias in them.
MAX_SURROGATE_PRODUCTS = 400_000_000
MAX_BATCH_VALUES = 4_000_000


@dataclass(frozen=True)
class CanonicalVariates:
    """Column i of `x` correlates with column i of `y` alone, by `correlations[i]`.

    `x_weights` and `y_weights` map the whitened variables to the variates.
    """

    x: np.ndarray
    y: np.ndarray
    correlations: np.ndarray
    x_weights: np.ndarray
    y_weights: np.ndarray

    @property
    def nats(self) -> np.ndarray:
        """The plug-in MI of each pair, -log(1 - r^2) / 2."""
        return -np.log1p(-(self.correlations**2)) / 2

    def shrink_nats(self, total: float) -> np.ndarray:
        """Return `nats` less a common amount, floored at 0, such that they sum to `total`."""
        reduction = (self.nats.cumsum() - total) / np.arange(1, len(self.nats) + 1)
        return np.maximum(self.nats - reduction.max(), 0)

    def select_leading(
        self, count: int, rows: np.ndarray | slice = slice(None)
    ) -> CanonicalVariates:
        return CanonicalVariates(
            self.x[rows, :count],
            self.y[rows, :count],
            self.correlations[:count],
            self.x_weights[:, :count],
            self.y_weights[:, :count],
        )

    def compute_pointwise_mi(self) -> np.ndarray:
        """Return log p(x, y) / p(x) p(y) of each row under the Gaussian."""
        x, y, r = self.x, self.y, self.correlations
        quadratic = r * x * y - r**2 * (1 + RIDGE) * (x**2 + y**2) / 2
        return (self.nats + quadratic / (1 - r**2)).sum(axis=1)

    def compute_critic(
        self, rows: np.ndarray, reference: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the pointwise MI of `rows`, and that of their x with the y of `reference`."""
        x, y, r = self.x[rows], self.y[reference], self.correlations
        slopes, curvatures = r / (1 - r**2), r**2 * (1 + RIDGE) / (1 - r**2) / 2
        unpaired = x * slopes @ y.T - (x**2 @ curvatures)[:, None] - y**2 @ curvatures
        paired = self.select_leading(len(r), rows).compute_pointwise_mi()
        return paired, unpaired + self.nats.sum()


def compute_cca(x: np.ndarray, y: np.ndarray, design: ClusterDesign) -> CanonicalVariates:
    """Find the canonical variates of two whitened variables, the strongest pair first."""
    left, correlations, right = np.linalg.svd(design.compute_covariance(x, y), full_matrices=False)
    correlations = np.minimum(correlations, 1) / (1 + RIDGE)
    return CanonicalVariates(x @ left, y @ right.T, correlations, left, right.T)


def estimate_gaussian_mi(
    x: np.ndarray, y: np.ndarray, design: ClusterDesign, rng: np.random.Generator
) -> tuple[UncertainEstimate, np.ndarray]:
    """Estimate -log det(I - R'R) / 2, where R holds the correlations of whitened x and y.

    Returns:
        The estimate, and the values that the same procedure gives on surrogates.
    """
    if x.shape[1] < y.shape[1]:
        x, y = y, x  # The work on x is done once, and that on y for every surrogate.
    jackknife = _GaussianJackknife(x, design)
    count = np.clip(MAX_SURROGATE_PRODUCTS // (x.size * y.shape[1]), MIN_SURROGATES, MAX_SURROGATES)
    surrogates = islice(draw_surrogates(y, design, rng), int(count))
    batches = batched(surrogates, max(MAX_BATCH_VALUES // y.size, 1), strict=False)
    permuted = np.vstack([jackknife.compute_mi(np.array(batch)) for batch in batches])
    estimate, null_values = correct_bias(jackknife.compute_mi(y[None])[0], permuted, design)
    bound, error = _bound_overstatement(x, y, estimate.value, design)
    lower = bound / 2 + min(bound, error)
    return estimate.add_bias(-bound / 2, lower=lower, upper=bound / 2), null_values


def correct_bias(
    observed: np.ndarray, permuted: np.ndarray, design: ClusterDesign
) -> tuple[UncertainEstimate, np.ndarray]:
    """Apply the cluster jackknife, then subtract the mean of what it gives on surrogates.

    Args:
        observed: The plug-in value of all rows, then of all but each block of each factor.
        permuted: The same for each surrogate, shape (surrogate_count, len(observed)).

    Returns:
        The estimate, and its value for each surrogate.
    """
    corrections, influence = compute_jackknife(np.vstack([observed, permuted]), design)
    null_values = permuted[:, 0] + corrections[1:]
    value = observed[0] + corrections[0] - design.leakage * permuted[:, 0].mean()
    estimate = subtract_null_bias(value, influence, null_values)
    # Where the jackknife corrects more or less than it does under the null, some bias remains:
    # dependence between groups reads low, and dependence within a few groups reads high.
    excess_correction, shift = corrections[0] - corrections[1:].mean(), 0.0
    if excess_correction < 0 and (inflated := estimate.value - excess_correction) > 0:
        # Overfitting multiplies real dependence, so half of the step is taken on the log scale.
        shift = float(inflated * np.exp(excess_correction / inflated) - estimate.value) / 2
    estimate = estimate.add_bias(shift, upper=max(excess_correction, 0) / 2)
    return estimate, null_values - null_values.mean()


def _bound_overstatement(
    x: np.ndarray, y: np.ndarray, value: float, design: ClusterDesign
) -> tuple[float, float]:
    """Bound the bias that arises when the columns outnumber the groups, with its error.

    The fit can then cancel the few observed group effects, and so approaches the MI within
    groups. Projections that were chosen from the residuals alone cannot, and their MI over all
    rows is a lower bound for new groups.
    """
    unit_count = min(factor.unit_count for factor in design.factors)
    dimension_ratio = np.clip((x.shape[1] + y.shape[1]) / unit_count - 0.5, 0, 1)
    if not (dimension_ratio and design.has_repeats and value > 0):
        return 0.0, 0.0
    residuals = [design.decompose_effects(each)[1] for each in (x, y)]
    whitened = [whiten_columns(each, design.weights) for each in residuals]
    if not all(each.size for each in whitened):
        return 0.0, 0.0
    within = compute_cca(*whitened, design)
    freedom = max(design.row_count - design.groups.unit_count, 1)
    null_bias = whitened[0].shape[1] * whitened[1].shape[1] / (2 * freedom)
    nats = within.shrink_nats(max(within.nats.sum() - null_bias, 0))
    u, v = (
        (whole - residual) @ np.linalg.lstsq(residual, variates)[0]
        for whole, residual, variates in zip((x, y), residuals, (within.x, within.y), strict=True)
    )
    covariance = np.sqrt(-np.expm1(-2 * nats)) + (u * v).mean(axis=0) * (nats > 0)
    u_variance, v_variance = (u**2).mean(axis=0), (v**2).mean(axis=0)
    totals = (1 + u_variance) * (1 + v_variance)
    squares = (covariance**2 / totals).clip(max=1 - RIDGE)
    lower_bound = -np.log1p(-squares).sum() / 2
    # The delta method, for the sampling error of the covariance between group effects.
    variance = (squares / (1 - squares) ** 2 * u_variance * v_variance / totals).sum() / unit_count
    bound = max(min(value, nats.sum()) - lower_bound, 0)
    return float(dimension_ratio * bound), float(dimension_ratio * np.sqrt(variance))


class _GaussianJackknife:
    """The plug-in MI of a fixed x with any y, over all rows and then without each block.

    For orthonormal columns Q, deleting the rows B multiplies the determinant of their Gram matrix
    by det(I - Q_B' Q_B), so no covariance is recomputed.
    """

    def __init__(self, x: np.ndarray, design: ClusterDesign) -> None:
        self.root_weights = np.sqrt(design.weights / design.row_count)[:, None]
        self.x = self.root_weights * x
        self.blocks = [
            np.flatnonzero(factor.block == block)
            for factor in design.factors
            for block in range(factor.block_count)
        ]
        self.leverages = [
            [_decompose_leverage(basis[rows]) for rows in self.blocks]
            for basis in (self.root_weights, np.hstack([self.root_weights, self.x]))
        ]

    def compute_mi(self, y: np.ndarray) -> np.ndarray:
        """Map centered y of shape (batch_size, row_count, width) to (batch_size, 1 + blocks)."""
        y, _ = _orthonormalize_columns(self.root_weights * y, RIDGE**2)
        residuals, log_determinant = _orthonormalize_columns(y - self.x @ (self.x.T @ y), RIDGE)
        marginal, conditional = (
            self._compute_deletion_terms(values, leverages)
            for values, leverages in zip((y, residuals), self.leverages, strict=True)
        )
        changes = np.column_stack([np.zeros(len(y)), marginal - conditional])
        return (changes - log_determinant[:, None]) / 2

    def _compute_deletion_terms(
        self, values: np.ndarray, leverages: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> np.ndarray:
        terms = []
        for rows, (axes, inflation) in zip(self.blocks, leverages, strict=True):
            part = values[:, rows]
            part += (axes * inflation) @ (axes.T @ part)
            gram = part @ part.mT if len(rows) < part.shape[2] else part.mT @ part
            terms.append(np.linalg.slogdet((1 + RIDGE) * np.eye(gram.shape[1]) - gram)[1])
        return np.transpose(terms)


def _decompose_leverage(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return U and d such that (I - rows rows')^(-1/2) = I + U diag(d) U'."""
    is_tall = rows.shape[0] > rows.shape[1]
    leverages, axes = np.linalg.eigh(rows.T @ rows if is_tall else rows @ rows.T)
    leverages = leverages.clip(RIDGE**2, 1)
    axes = rows @ axes / np.sqrt(leverages) if is_tall else axes
    return axes, (1 - leverages / (1 + RIDGE)) ** -0.5 - 1


def _orthonormalize_columns(values: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """Return orthonormal columns with the same span, and the log determinant of the Gram matrix."""
    gram = values.mT @ values
    gram += np.eye(gram.shape[-1]) * max(ridge, 1e-10)
    root = np.linalg.cholesky(gram)
    log_determinant = 2 * np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
    return values @ np.linalg.inv(root).mT, log_determinant
