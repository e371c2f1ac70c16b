"""The MI along a low-dimensional projection, by nearest neighbors, beyond its Gaussian MI."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mi_lightning.estimators.calibrated.design import ClusterDesign
from mi_lightning.estimators.calibrated.discriminant import compute_discriminant_terms
from mi_lightning.estimators.calibrated.gaussian import CanonicalVariates, compute_cca
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.calibrated.uncertainty import UncertainEstimate
from mi_lightning.estimators.ksg import compute_ksg_terms
from mi_lightning.estimators.transforms import standardize_columns, whiten_columns

SMALL_K, LARGE_K = 3, 12
# Neighboring rows share noise, so KSG has this many times the variance that its terms suggest.
KSG_VARIANCE_FACTOR = 1.6
# A linear predictor joins a projection if it explains this fraction of a direction's variance.
MIN_PREDICTED_VARIANCE = 0.07
# Where the two values of k differ by more nats, the dependence is finer than the neighborhoods.
MAX_RESOLVED_GAP = 0.1
CLASS_DISTANCE = 1e3


@dataclass(frozen=True)
class ProjectionEstimate:
    """Directions in x and y, each of shape (rows, count), and the MI that the Gaussian misses.

    Attributes:
        excess: Extrapolated over k to remove the bias of KSG.
        stable_excess: Not extrapolated. Choices rest on this, since it has less variance.
        is_resolved: False if KSG probably misses part of the dependence along these directions.
        null_bias: The nats that fitting one weight gains by chance.
        is_fitted: Whether the directions come from projection pursuit.
    """

    x: np.ndarray
    y: np.ndarray
    excess: UncertainEstimate
    stable_excess: UncertainEstimate
    is_resolved: bool
    null_bias: float
    is_fitted: bool = False

    @property
    def width(self) -> int:
        return self.x.shape[1] + self.y.shape[1]

    def has_clear_excess(self, score: float, weight_count: float) -> bool:
        """Return whether the excess beats that of fitting some weights, by `score` errors."""
        excess = self.stable_excess
        return excess.value > score * excess.standard_error + weight_count * self.null_bias

    def subtract_bias(self, nats: float) -> ProjectionEstimate:
        """Remove a bias that lies between 0 and twice `nats`."""
        excess, stable = (
            each.add_bias(-nats, lower=nats, upper=nats)
            for each in (self.excess, self.stable_excess)
        )
        return replace(self, excess=excess, stable_excess=stable)


@dataclass(frozen=True)
class ProjectionEvaluator:
    """Measures projections of x and y, whose `strong` canonical pairs are known."""

    x: PreparedVariable
    y: PreparedVariable
    strong: CanonicalVariates
    rng: np.random.Generator

    @property
    def design(self) -> ClusterDesign:
        return self.x.design

    @cached_property
    def null_bias(self) -> float:
        """The nats that fitting one weight gains by chance."""
        return float(self.design.compute_null_variance(self.x.whitened, self.y.whitened).mean()) / 2

    @property
    def weight_count(self) -> int:
        """The free weights in one direction of each numeric variable."""
        return sum(each.whitened.shape[1] - 1 for each in (self.x, self.y) if each.label is None)

    def evaluate_closure(self, x: np.ndarray, y: np.ndarray) -> ProjectionEstimate:
        """Measure a projection together with the directions that predict it linearly.

        Without those, information that the Gaussian estimate holds could be counted again.
        """
        strong, row_count, is_label = self.strong, self.design.row_count, self.y.label is not None
        targets = strong.y if is_label else y
        from_x = strong.x * strong.correlations @ (strong.y.T @ targets) / row_count
        from_y = strong.y * strong.correlations @ (strong.x.T @ x) / row_count
        kept, full = (
            (
                join_directions(x, from_x, min_variance),
                y if is_label else join_directions(y, from_y, min_variance),
            )
            for min_variance in (MIN_PREDICTED_VARIANCE, 1e-3)
        )
        estimate = self.evaluate_projection(*kept)
        if all(a.size == b.size for a, b in zip(kept, full, strict=True)):
            return estimate
        # Predictors too weak to be worth a dimension may or may not repeat the excess. Those of x
        # and of y are added apart, since what they share with each other is not repeated.
        gain = (
            self._compute_gaussian_terms(full[0], kept[1])
            + self._compute_gaussian_terms(kept[0], full[1])
            - 2 * self._compute_gaussian_terms(*kept)
        )
        repeated = self.design.compute_mean(gain) - self.weight_count * self.null_bias
        return estimate.subtract_bias(max(repeated, 0) / 2)

    def evaluate_projection(self, x: np.ndarray, y: np.ndarray) -> ProjectionEstimate:
        """Return KSG along the directions, less the Gaussian MI along them.

        KSG reads low where a dependence is finer than its neighborhoods. The gap between two
        values of k shows by how much, and is added as far as it stands above its noise.
        """
        design, label = self.design, self.y.label
        u = whiten_columns(standardize_columns(_break_ties(self.x, x)))
        v = (
            whiten_columns(standardize_columns(_break_ties(self.y, y)))
            if label is None
            else CLASS_DISTANCE * label[:, None]
        )
        u, v = (each + 1e-6 * self.rng.standard_normal(each.shape) for each in (u, v))
        near, far = (self._compute_ksg_terms(u, v, k) for k in (SMALL_K, LARGE_K))
        gap, gap_variance = design.estimate_mean(near - far), np.var(near - far) / design.row_count
        threshold = 3 * KSG_VARIANCE_FACTOR * gap_variance
        shrinkage = 1 - threshold / gap.value**2 if gap.value > np.sqrt(threshold) else 0.0
        unseen_variance = (KSG_VARIANCE_FACTOR - 1) * gap_variance
        stable = design.estimate_mean((near + far) / 2 - self._compute_gaussian_terms(x, y))
        stable = replace(stable, extra_variance=unseen_variance / 4)
        # The bias of KSG grows as k^(2 / width), so a wide projection may lack several gaps.
        upper_allowance = (max(1, (u.shape[1] + v.shape[1]) / 3) - shrinkage / 2) * max(
            gap.value, 0
        )
        extrapolation = replace(gap, extra_variance=unseen_variance) * shrinkage
        excess = (stable + extrapolation).add_bias(
            lower=extrapolation.value / 3, upper=upper_allowance
        )
        own_bias = (
            design.compute_null_variance(x, y if label is None else self.y.whitened).mean() / 2
        )
        is_resolved = extrapolation.value < MAX_RESOLVED_GAP
        return ProjectionEstimate(x, y, excess, stable, is_resolved, max(own_bias, self.null_bias))

    def _compute_ksg_terms(self, u: np.ndarray, v: np.ndarray, k: int) -> np.ndarray:
        """Take neighbors from other units only. Two factors combine by inclusion-exclusion."""
        factors, label = self.design.factors, self.y.label
        terms = sum(
            compute_ksg_terms(u, v, k, factor.unit) * _compute_entropy_ratio(label, factor.unit)
            for factor in factors
        )
        return np.asarray(terms - (compute_ksg_terms(u, v, k) if len(factors) > 1 else 0))

    def _compute_gaussian_terms(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        design, is_label = self.design, self.y.label is not None
        x, y = design.whiten_columns(x), self.y.whitened if is_label else design.whiten_columns(y)
        if not (x.size and y.size):
            return np.zeros(design.row_count)
        variates = compute_cca(x, y, design)
        if is_label:
            return compute_discriminant_terms(variates, self.y, variates.nats)
        return variates.compute_pointwise_mi()


def join_directions(base: np.ndarray, added: np.ndarray, min_variance: float) -> np.ndarray:
    """Append the parts of `added` that `base` does not span and that have `min_variance`."""
    rest = added - base @ np.linalg.lstsq(base, added)[0]
    variances, axes = np.linalg.eigh(rest.T @ rest / len(rest))
    kept = variances > min_variance
    return np.hstack([base, rest @ axes[:, kept] / np.sqrt(variances[kept])])


def _break_ties(variable: PreparedVariable, directions: np.ndarray) -> np.ndarray:
    """Add the tie jitter to each direction that combines several columns."""
    if not variable.tie_jitter.any():
        return directions
    weights = np.linalg.lstsq(variable.columns, directions)[0]
    weights *= np.sum(np.abs(weights) > 1e-6, axis=0) > 1
    return directions + variable.tie_jitter @ weights


def _compute_entropy_ratio(label: np.ndarray | None, unit: np.ndarray) -> float:
    """Return a label's entropy over the entropy that KSG sees without each row's own unit."""
    if label is None:
        return 1.0
    counts, own = np.bincount(label)[label], np.unique_all(unit * (label.max() + 1) + label)
    others = len(unit) - np.bincount(unit)[unit]
    seen = np.log((others + 1) / (counts - own.counts[own.inverse_indices] + 1)).mean()
    return float(np.log(len(unit) / counts).mean() / seen) if seen else 1.0
