"""Samplers whose dependence involves many columns at once, or hides among many."""

from dataclasses import replace
from functools import cache

import numpy as np
from numpy.random import Generator
from scipy import special

from benchmarks import families
from benchmarks.families import INTEGRATION_ROWS, Sample, Sampler, rotate_columns


def build_regimes(width: int, rhos: list[float], shifts: list[float]) -> Sampler:
    """Equally likely regimes, each with its own correlation of column pairs and its own mean."""
    covariances = [np.kron([[1, rho], [rho, 1]], np.eye(width)) for rho in rhos]
    means = np.outer(shifts, np.ones(2 * width))
    return families.build_mixture([1 / len(rhos)] * len(rhos), means, covariances, width)


def build_covariance_classes(class_count: int, width: int, spread: float) -> Sampler:
    """Gaussian classes of equal mean, whose covariances are rotations of one another."""
    fixed = np.random.default_rng(3)
    scales = np.diag(np.geomspace(1 / spread, spread, width))
    roots = np.array([rotate_columns(fixed, scales) for _ in range(class_count)])

    def draw_rows(rng: Generator, row_count: int) -> tuple[np.ndarray, np.ndarray]:
        label = rng.integers(class_count, size=row_count)
        return (rng.standard_normal((row_count, 1, width)) @ roots[label])[:, 0], label

    @cache
    def compute_truth() -> float:
        x = draw_rows(np.random.default_rng(0), INTEGRATION_ROWS // 4)[0]
        return families.compute_posterior_mi(-((x @ np.linalg.inv(roots)) ** 2).sum(axis=2).T / 2)

    return lambda rng, row_count: Sample(*draw_rows(rng, row_count), compute_truth())


def add_outliers(inner: Sampler, fraction: float) -> Sampler:
    """Replace a `fraction` of the rows by gross, independent outliers in both variables."""

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        sample, is_outlier = inner(rng, row_count), rng.random((row_count, 1)) < fraction
        x, y = (np.where(is_outlier, rng.normal(0, 30, v.shape), v) for v in (sample.x, sample.y))
        truth = (1 - fraction) * sample.truth + special.entr([fraction, 1 - fraction]).sum()
        return Sample(x, y, float(truth))

    return draw_sample


def warp_columns(inner: Sampler) -> Sampler:
    """Apply a smooth invertible map to each variable, which leaves the MI unchanged."""

    def apply_warp(rng: Generator, values: np.ndarray) -> np.ndarray:
        half = values.shape[1] // 2
        for _ in range(2):
            values = rotate_columns(rng, values)
            weights = rng.standard_normal((half, values.shape[1] - half)) / np.sqrt(half)
            values[:, half:] += np.cos(values[:, :half] @ weights)
        return values

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        sample = inner(rng, row_count)
        return replace(sample, x=apply_warp(rng, sample.x), y=apply_warp(rng, sample.y))

    return draw_sample


def scale_spectrum(inner: Sampler, decay: float) -> Sampler:
    """Give x random axes whose deviations fall as a power law, as an embedding's do."""

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        sample = inner(rng, row_count)
        deviations = np.arange(1.0, sample.x.shape[1] + 1) ** -decay
        return replace(sample, x=rotate_columns(rng, sample.x * deviations))

    return draw_sample


def build_rotated_xor(width: int) -> Sampler:
    """A label that is the exclusive or of the signs of two rotated directions."""
    inner = families.build_bernoulli(lambda x: 1.0 * (x[:, 0] * x[:, 1] > 0), width=2)
    return families.pad_with_noise(inner, (width, 1), rotate=True)
