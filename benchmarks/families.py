"""Samplers of distributions whose MI is known, from a formula or by Monte Carlo integration."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special, stats

type Sampler = Callable[[Generator, int], Sample]
type RowFunction = Callable[[np.ndarray], np.ndarray | float]

SPEAKER_COUNT = 24
INTEGRATION_ROWS = 400_000  # A Monte Carlo truth is then accurate to 0.002 nats.


@dataclass(frozen=True)
class Sample:
    """Two variables and their MI. `design` holds further keyword arguments of `estimate`."""

    x: np.ndarray
    y: np.ndarray
    truth: float
    groups: np.ndarray | None = None
    design: dict[str, Any] = field(default_factory=dict)


def compute_correlation(nats: float, pair_count: int) -> float:
    """Return the correlation at which `pair_count` Gaussian pairs share `nats` in all."""
    return float(np.sqrt(-np.expm1(-2 * nats / pair_count)))


def compute_posterior_mi(logits: np.ndarray) -> float:
    """Return H(y) - H(y | x) from the log posterior of each class at samples of x."""
    posterior = special.softmax(logits, axis=1)
    return float(special.entr(posterior.mean(axis=0)).sum() - special.entr(posterior).sum(1).mean())


def draw_correlated(
    rng: Generator, row_count: int, widths: tuple[int, int], rho: float, pair_count: int
) -> list[np.ndarray]:
    x, y = (rng.standard_normal((row_count, width)) for width in widths)
    y[:, :pair_count] = rho * x[:, :pair_count] + np.sqrt(1 - rho**2) * y[:, :pair_count]
    return [x, y]


def rotate_columns(rng: Generator, values: np.ndarray) -> np.ndarray:
    width = values.shape[1]
    return values @ stats.ortho_group.rvs(width, random_state=rng) if width > 1 else values


def _draw_speakers(rng: Generator, row_count: int, count: int, *, uneven: bool) -> np.ndarray:
    if not uneven:
        return np.arange(row_count) % count
    weights = rng.lognormal(size=count)
    return np.r_[:count, rng.choice(count, row_count - count, p=weights / weights.sum())]


def build_gaussian(
    nats: float,
    *,
    widths: tuple[int, int] = (9, 32),
    pair_count: int = 4,
    icc: float = 0.0,
    only: str | None = None,
    speaker_count: int = SPEAKER_COUNT,
    uneven: bool = False,
) -> Sampler:
    """Rotated Gaussian columns with the intraclass correlation `icc`.

    The dependence lies `only` "within" or "between" speakers, or else in both alike.
    """
    rho = compute_correlation(nats, pair_count)
    between = {None: rho, "within": 0.0, "between": rho / (icc or 1)}[only]
    within = {None: rho, "within": rho / (1 - icc), "between": 0.0}[only]

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        groups = _draw_speakers(rng, row_count, speaker_count, uneven=uneven)
        effects = draw_correlated(rng, speaker_count, widths, between, pair_count)
        residuals = draw_correlated(rng, row_count, widths, within, pair_count)
        x, y = (
            rotate_columns(rng, np.sqrt(icc) * effect[groups] + np.sqrt(1 - icc) * residual)
            for effect, residual in zip(effects, residuals, strict=True)
        )
        return Sample(x, y, nats, groups if icc else None)

    return draw_sample


def build_mixture(weights: Any, means: Any, covariances: Any, split: int) -> Sampler:
    """A mixture of Gaussians, whose first `split` columns are x."""
    means, covariances = np.array(means, float), np.array(covariances, float)
    roots = np.linalg.cholesky(covariances)

    def draw_rows(rng: Generator, row_count: int) -> np.ndarray:
        component = rng.choice(len(weights), row_count, p=weights)
        rows = rng.standard_normal((row_count, means.shape[1]))
        for index, (mean, root) in enumerate(zip(means, roots, strict=True)):
            rows[component == index] = mean + rows[component == index] @ root.T
        return rows

    @cache
    def compute_truth() -> float:
        rows = draw_rows(np.random.default_rng(0), INTEGRATION_ROWS)

        def compute_log_density(part: slice) -> np.ndarray:
            densities = [
                np.log(weight)
                + stats.multivariate_normal(m[part], c[part, part]).logpdf(rows[:, part])
                for weight, m, c in zip(weights, means, covariances, strict=True)
            ]
            return special.logsumexp(densities, axis=0)

        joint, x, y = map(compute_log_density, np.s_[:, :split, split:])
        return float(np.mean(joint - x - y))

    return lambda rng, count: Sample(*np.hsplit(draw_rows(rng, count), [split]), compute_truth())


def build_clusters(shift: float, *, widths: tuple[int, int] = (9, 32), icc: float = 0.0) -> Sampler:
    """Two clusters that shift every column. With an `icc`, whole speakers fall into them."""
    signs = np.random.default_rng(1).choice([-1.0, 1.0], sum(widths))
    means = shift / 2 * np.outer([-1, 1], signs)

    @cache
    def compute_truth() -> float:
        rng = np.random.default_rng(0)
        rows = means[rng.integers(2, size=INTEGRATION_ROWS)]
        rows += rng.standard_normal(rows.shape)
        x, y = (
            special.softmax(compute_class_logits(rows[:, part], means[:, part]), axis=1)
            for part in np.s_[: widths[0], widths[0] :]
        )
        return float(np.log(2 * (x * y).sum(axis=1)).mean())

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        noise = build_gaussian(0, widths=widths, pair_count=1, icc=icc)(rng, row_count)
        cluster = rng.integers(2, size=row_count) if noise.groups is None else noise.groups % 2
        x, y = np.hsplit(means[cluster], [widths[0]])
        return Sample(x + noise.x, y + noise.y, compute_truth(), noise.groups)

    return draw_sample


def compute_class_logits(x: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the log-likelihoods of Gaussian classes of identity covariance, up to a constant."""
    return x @ means.T - (means**2).sum(axis=1) / 2


def build_gaussian_classes(
    class_count: int,
    spread: float,
    *,
    width: int = 32,
    icc: float = 0.0,
    per_speaker: bool = False,
    speaker_count: int = SPEAKER_COUNT,
    uneven: bool = False,
) -> Sampler:
    """Equally likely Gaussian classes, whose means lie about `spread` from the origin."""
    means = np.random.default_rng(2).standard_normal((class_count, width))
    means -= means.mean(axis=0)
    means *= spread / np.sqrt((means**2).sum(axis=1).mean())

    @cache
    def compute_truth() -> float:
        # Only the span of the means carries information.
        reduced = np.linalg.qr(means.T, mode="r").T
        x = reduced[np.arange(INTEGRATION_ROWS) % class_count]
        x += np.random.default_rng(0).standard_normal(x.shape)
        return compute_posterior_mi(compute_class_logits(x, reduced))

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        groups = _draw_speakers(rng, row_count, speaker_count, uneven=uneven)
        y = groups % class_count if per_speaker else rng.integers(class_count, size=row_count)
        effects, noise = (rng.standard_normal((n, width)) for n in (speaker_count, row_count))
        x = means[y] + np.sqrt(icc) * effects[groups] + np.sqrt(1 - icc) * noise
        return Sample(x, y, compute_truth(), groups if icc else None)

    return draw_sample


def build_bernoulli(probability: RowFunction, *, width: int = 1) -> Sampler:
    """A label that is true with a `probability` that depends on Gaussian columns."""

    @cache
    def compute_truth() -> float:
        p = probability(np.random.default_rng(0).standard_normal((INTEGRATION_ROWS, width)))
        return compute_posterior_mi(np.log(np.column_stack([p, 1 - p]) + 1e-300))

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        x = rng.standard_normal((row_count, width))
        return Sample(x, rng.random(row_count) < probability(x), compute_truth())

    return draw_sample


def build_curve(
    mean: RowFunction, deviation: RowFunction, *, width: int = 1, icc: float = 0.0
) -> Sampler:
    """y is Gaussian about a function of Gaussian x, so that I = h(y) - h(y | x)."""

    def compute_moments(x: np.ndarray) -> list[np.ndarray]:
        return [np.broadcast_to(function(x), len(x)) for function in (mean, deviation)]

    @cache
    def compute_truth() -> float:
        rng = np.random.default_rng(0)
        center, spread = compute_moments(rng.standard_normal((4 * INTEGRATION_ROWS, width)))
        entropy = stats.differential_entropy(rng.normal(center, spread), window_length=200)
        return float(entropy - np.log(spread * np.sqrt(2 * np.pi * np.e)).mean())

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        noise = build_gaussian(0, widths=(width, 1), pair_count=1, icc=icc)(rng, row_count)
        center, spread = compute_moments(noise.x)
        y = center + spread * noise.y[:, 0]
        return Sample(noise.x, y[:, None], compute_truth(), noise.groups)

    return draw_sample


def build_student(freedom: float, width: int, rho: float = 0.0) -> Sampler:
    """Student columns that share their scale, and correlate in pairs by `rho`."""

    def compute_term(column_count: int) -> float:
        half = (freedom + column_count) / 2
        return special.gammaln(half) - half * special.digamma(half)

    truth = compute_term(0) + compute_term(2 * width) - 2 * compute_term(width)
    truth = float(truth - width * np.log1p(-(rho**2)) / 2)

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        scale = np.sqrt(freedom / rng.chisquare(freedom, (row_count, 1)))
        x, y = draw_correlated(rng, row_count, (width, width), rho, width)
        return Sample(scale * x, scale * y, truth)

    return draw_sample


def build_clayton(theta: float) -> Sampler:
    """A skewed dependence, tight among low values and loose among high ones."""

    def draw_uniforms(rng: Generator, row_count: int) -> np.ndarray:
        frailty = rng.gamma(1 / theta, size=(row_count, 1))
        return (1 + rng.exponential(size=(2, row_count, 1)) / frailty) ** (-1 / theta)

    @cache
    def compute_truth() -> float:
        u, v = draw_uniforms(np.random.default_rng(0), INTEGRATION_ROWS)
        body = (2 + 1 / theta) * np.log(u**-theta + v**-theta - 1)
        return float(np.mean(np.log1p(theta) - (1 + theta) * np.log(u * v) - body))

    return lambda rng, row_count: Sample(*-np.log(draw_uniforms(rng, row_count)), compute_truth())


def build_additive_noise(noise: stats.rv_continuous) -> Sampler:
    """y is a Gaussian x plus noise of any distribution."""

    @cache
    def compute_truth() -> float:
        rng, count = np.random.default_rng(0), 4 * INTEGRATION_ROWS
        y = rng.standard_normal(count) + noise.rvs(count, random_state=rng)
        return float(stats.differential_entropy(y, window_length=200) - noise.entropy())

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        x = rng.standard_normal((row_count, 1))
        return Sample(x, x + noise.rvs((row_count, 1), random_state=rng), compute_truth())

    return draw_sample


def build_quantized(rho: float, edges: list[float]) -> Sampler:
    """A Gaussian pair quantized to a few levels, held as floats."""

    def draw_levels(rng: Generator, row_count: int) -> np.ndarray:
        return np.digitize(draw_correlated(rng, row_count, (1, 1), rho, 1), edges).astype(float)

    @cache
    def compute_truth() -> float:
        levels = draw_levels(np.random.default_rng(0), INTEGRATION_ROWS)[..., 0]
        table = stats.contingency.crosstab(*levels).count
        x, y, joint = map(stats.entropy, (table.sum(0), table.sum(1), table.ravel()))
        return float(x + y - joint)

    return lambda rng, row_count: Sample(*draw_levels(rng, row_count), compute_truth())


def build_checkerboard(size: int) -> Sampler:
    """Uniform on the black squares of a board, which gives ln 2 nats with sharp edges."""

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        x = rng.integers(size, size=(row_count, 1))
        y = 2 * rng.integers(size // 2, size=(row_count, 1)) + x % 2
        return Sample(x + rng.random(x.shape), y + rng.random(y.shape), np.log(2))

    return draw_sample


def concatenate_samplers(*samplers: Sampler) -> Sampler:
    """Independent distributions side by side, whose MI adds."""

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        parts = [sampler(rng, row_count) for sampler in samplers]
        x, y = np.hstack([part.x for part in parts]), np.hstack([part.y for part in parts])
        return Sample(x, y, sum(part.truth for part in parts), parts[0].groups)

    return draw_sample


def pad_with_noise(
    inner: Sampler, widths: tuple[int, int] = (9, 32), *, rotate: bool = False
) -> Sampler:
    """Add columns of noise, and then permute the columns or `rotate` them."""

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        sample = inner(rng, row_count)
        icc = 0.0 if sample.groups is None else 0.5
        noise = build_gaussian(0, widths=widths, pair_count=1, icc=icc)(rng, row_count)

        def pad_variable(values: np.ndarray, padding: np.ndarray) -> np.ndarray:
            if values.ndim == 1:
                return values
            wide = np.hstack([values / values.std(axis=0), padding[:, values.shape[1] :]])
            return rotate_columns(rng, wide) if rotate else wide[:, rng.permutation(wide.shape[1])]

        return replace(sample, x=pad_variable(sample.x, noise.x), y=pad_variable(sample.y, noise.y))

    return draw_sample


def build_embeddings(nats: float, *, factor_count: int = 16, width: int = 768) -> Sampler:
    """Noisy linear maps of factors of falling variance, of which 16 are correlated."""
    rho = compute_correlation(nats, 16)

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        embeddings, recovered, identity = [], [], np.eye(factor_count)
        for factors in draw_correlated(rng, row_count, (factor_count, factor_count), rho, 16):
            sizes = rng.permutation(np.arange(1, factor_count + 1)) ** -0.5
            loadings = sizes[:, None] * rng.standard_normal((factor_count, width))
            embeddings.append(factors @ loadings + 0.3 * rng.standard_normal((row_count, width)))
            posterior_covariance = np.linalg.inv(identity + loadings @ loadings.T / 0.3**2)
            recovered.append((identity - posterior_covariance)[:16, :16])
        truth = -np.linalg.slogdet(np.eye(16) - rho**2 * recovered[0] @ recovered[1])[1] / 2
        return Sample(*embeddings, float(truth))

    return draw_sample
