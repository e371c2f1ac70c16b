"""Mixtures of multivariate Student distributions, fitted by expectation-maximization (EM)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

GAUSSIAN_FREEDOM = 1e4
FREEDOM_GRID = np.array([1, 1.4, 2, 3, 4.5, 7, 12, 25, 60, GAUSSIAN_FREEDOM])
MAX_STEPS = 60
TRIAL_STEPS = 6
TOLERANCE_NATS = 2e-3
RIDGE = 1e-7
MAX_FREEDOM_ROWS = 1000


@dataclass(frozen=True)
class StudentMixture:
    """Components that share their degrees of freedom.

    Attributes:
        log_weights, means, scales: Of shape (K,), (K, width) and (K, width, width).
        component_class: The class that each component belongs to. Its weights sum to 1.
    """

    log_weights: np.ndarray
    means: np.ndarray
    scales: np.ndarray
    freedom: float
    component_class: np.ndarray

    @cached_property
    def inverse_roots(self) -> np.ndarray:
        return np.linalg.inv(np.linalg.cholesky(self.scales))

    def select_columns(self, columns: slice) -> StudentMixture:
        """Return the marginal distribution of some columns."""
        return replace(self, means=self.means[:, columns], scales=self.scales[:, columns, columns])

    def whiten_rows(self, values: np.ndarray) -> np.ndarray:
        """Return the rows in each component's whitened coordinates, shape (K, rows, width)."""
        return (values - self.means[:, None]) @ self.inverse_roots.mT

    def compute_distances(self, values: np.ndarray) -> np.ndarray:
        """Return squared Mahalanobis distances, shape (K, rows)."""
        whitened = self.whiten_rows(values)
        return np.einsum("knd,knd->kn", whitened, whitened)

    def compute_component_densities(self, distances: np.ndarray) -> np.ndarray:
        """Return log(weight x density) at squared distances of shape (K, ...)."""
        log_scales = np.log(np.diagonal(self.inverse_roots, axis1=1, axis2=2)).sum(axis=1)
        offsets = (self.log_weights + log_scales).astype(distances.dtype)
        densities = compute_student_density(distances, self.freedom, self.means.shape[1])
        return densities + offsets.reshape(-1, *[1] * (distances.ndim - 1))

    def compute_log_density(self, values: np.ndarray) -> np.ndarray:
        return log_sum_exp(self.compute_component_densities(self.compute_distances(values)))

    def compute_class_logits(self, values: np.ndarray, class_count: int) -> np.ndarray:
        """Return log p(values | class), shape (rows, class_count). Unseen classes get the mean."""
        densities = self.compute_component_densities(self.compute_distances(values))
        logits = np.tile(log_sum_exp(densities)[:, None] - np.log(class_count), class_count)
        for number in np.unique(self.component_class):
            logits[:, number] = log_sum_exp(densities[self.component_class == number])
        return logits

    def compute_pointwise_mi(
        self, values: np.ndarray, split: int, rows: np.ndarray, reference: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Act as a `Critic`, where the first `split` columns of `values` are x and the rest y."""
        x_model, y_model = (
            self.select_columns(slice(split)),
            self.select_columns(slice(split, None)),
        )
        x, y, other_y = values[rows, :split], values[rows, split:], values[reference, split:]
        x_density = x_model.compute_log_density(x)
        paired = self.compute_log_density(values[rows]) - x_density - y_model.compute_log_density(y)
        # The triangular root splits each distance into |a|^2 + |b + c|^2, where a and b depend
        # on x alone and c on y alone.
        from_x = (x - self.means[:, None, :split]) @ self.inverse_roots[:, :, :split].mT
        from_y = (other_y - self.means[:, None, split:]) @ self.inverse_roots[:, split:, split:].mT
        distances = from_x[:, :, split:] @ (2 * from_y.mT)
        distances += (from_x**2).sum(axis=2)[:, :, None]
        distances += (from_y**2).sum(axis=2)[:, None]
        joint = log_sum_exp(self.compute_component_densities(distances.astype(np.float32)))
        return paired, joint - x_density[:, None] - y_model.compute_log_density(other_y)


@dataclass(frozen=True)
class MixtureFitter:
    """Fits mixtures to fixed rows.

    Attributes:
        label: The class of each row. All 0 for an unconditional density.
        prior_rows: Each component's scale matrix is shrunk toward the pooled one, at its own
            overall size, as if that had been seen in this many rows.
    """

    values: np.ndarray
    label: np.ndarray
    prior_rows: float

    def fit_gaussian(self) -> StudentMixture:
        """Fit one Gaussian to each class."""
        classes = np.unique(self.label)
        membership = (self.label == classes[:, None]).astype(float)
        return self._run_m_step(membership, membership, GAUSSIAN_FREEDOM, classes)

    def fit_student(self) -> StudentMixture:
        """Fit one Student distribution to each class, from a start that outliers cannot spoil."""
        classes = np.unique(self.label)
        membership = (self.label == classes[:, None]).astype(float)
        precision = 1 / (1 + (self.values**2).mean(axis=1))
        start = self._run_m_step(membership, membership * precision, GAUSSIAN_FREEDOM, classes)
        return self._run_em(start)

    def split_components(
        self, mixture: StudentMixture, count: int, rng: np.random.Generator
    ) -> StudentMixture:
        """Split in two the `count` components of each class that gain most from it, and refit.

        One start halves each along its principal axis, which finds clusters and curves. The
        other halves it at random, which lets EM find regimes that differ only in covariance.
        """
        membership, precision, _ = self._run_e_step(mixture)
        classes = mixture.component_class

        def fit_halves(indices: np.ndarray, moved: np.ndarray) -> StudentMixture:
            parts = np.vstack([membership, membership[indices] * moved])
            parts[indices] *= 1 - moved
            weights = parts * np.vstack([precision, precision[indices]])
            return self._run_m_step(
                parts, weights, mixture.freedom, np.r_[classes, classes[indices]]
            )

        axes = np.linalg.eigh(mixture.scales)[1][:, :, -1]
        offsets = (mixture.means * axes).sum(axis=1, keepdims=True)
        indices, trials, likelihoods = np.arange(len(classes)), [], []
        for moved in axes @ self.values.T > offsets, rng.random(membership.shape) < 0.5:
            # Partial EM: rows move only between the two halves of their own component.
            for _ in range(TRIAL_STEPS):
                halves = fit_halves(indices, moved)
                densities = halves.compute_component_densities(
                    halves.compute_distances(self.values)
                )
                totals = np.logaddexp(*np.split(densities, 2))
                moved = np.exp(densities[len(classes) :] - totals)
            trials.append(moved)
            likelihoods.append((membership * totals).sum(axis=1))
        unsplit = mixture.compute_component_densities(mixture.compute_distances(self.values))
        gains = np.max(likelihoods, axis=0) - (membership * unsplit).sum(axis=1)
        order = np.lexsort((-gains, classes))
        chosen = order[indices - np.searchsorted(classes[order], classes[order]) < count]
        moved = np.array(trials)[np.argmax(likelihoods, axis=0)[chosen], chosen]
        return self._run_em(fit_halves(chosen, moved))

    def _run_em(self, mixture: StudentMixture) -> StudentMixture:
        """Take EM steps until the mean log-likelihood changes by less than `TOLERANCE_NATS`."""
        previous = -np.inf
        for _ in range(MAX_STEPS):
            membership, precision, (likelihood, freedom) = self._run_e_step(mixture)
            mixture = self._run_m_step(
                membership, membership * precision, freedom, mixture.component_class
            )
            if abs(likelihood - previous) < TOLERANCE_NATS:
                break
            previous = likelihood
        return mixture

    def _run_e_step(
        self, mixture: StudentMixture
    ) -> tuple[np.ndarray, np.ndarray, tuple[float, float]]:
        """Return responsibilities, latent precisions, the log-likelihood and the best freedom."""
        distances, width = mixture.compute_distances(self.values), self.values.shape[1]
        densities = mixture.compute_component_densities(distances)
        if mixture.component_class.any():
            densities[mixture.component_class[:, None] != self.label] = -np.inf
        total = log_sum_exp(densities)
        rows = np.arange(0, len(total), 1 + len(total) // MAX_FREEDOM_ROWS)
        nearest = distances[densities[:, rows].argmax(axis=0), rows]
        fits = compute_student_density(nearest, FREEDOM_GRID[:, None], width).sum(axis=1)
        freedom = float(FREEDOM_GRID[fits.argmax()])
        precision = (freedom + width) / (freedom + distances)
        return np.exp(densities - total), precision, (float(total.mean()), freedom)

    def _run_m_step(
        self, membership: np.ndarray, weights: np.ndarray, freedom: float, classes: np.ndarray
    ) -> StudentMixture:
        """Dividing by the sum of `weights`, not of `membership`, is the faster PX-EM update."""
        width = self.values.shape[1]
        counts, totals = membership.sum(axis=1) + 1e-9, weights.sum(axis=1) + 1e-12
        means = weights @ self.values / totals[:, None]
        centered = (self.values - means[:, None]) * np.sqrt(weights / totals[:, None])[:, :, None]
        scatter = centered.mT @ centered
        # Pooling at equal size keeps a component of outliers from dominating the target.
        sizes = np.trace(scatter, axis1=1, axis2=2) / width + RIDGE
        typical = np.exp(np.average(np.log(sizes), weights=counts))
        pooled = np.tensordot(counts / counts.sum() * typical / sizes, scatter, 1)
        pooled += RIDGE * np.eye(width)
        sizes = np.tensordot(scatter, np.linalg.inv(pooled), 2) / width
        sizes = (counts * sizes + 1) / (counts + 1)
        own = (counts / (counts + self.prior_rows))[:, None, None]
        scales = own * scatter + (1 - own) * sizes[:, None, None] * pooled + RIDGE * np.eye(width)
        log_weights = np.log(counts / np.bincount(classes, counts)[classes])
        return StudentMixture(log_weights, means, scales, freedom, classes)


def compute_student_density(
    distances: np.ndarray, freedom: float | np.ndarray, width: int
) -> np.ndarray:
    """Return the log density of a standard Student distribution at squared `distances`."""
    half = (freedom + width) / 2
    constant = special.gammaln(half) - special.gammaln(freedom / 2)
    constant = np.asarray(constant - width / 2 * np.log(np.pi * freedom), distances.dtype)
    return constant - half * np.log1p(np.maximum(distances, 0) / freedom)


def log_sum_exp(values: np.ndarray) -> np.ndarray:
    """Reduce the first axis. SciPy's version takes several times as long on small arrays."""
    if len(values) == 1:
        return values[0]
    peak = values.max(axis=0)
    return peak + np.log(np.exp(values - peak).sum(axis=0))
