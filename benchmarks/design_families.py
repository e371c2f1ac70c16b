"""Samplers of study designs: dependent rows, crossed items, covariates and integer columns.

Each takes the true MI. At 0 the structure of the design is present in both variables, but
independently.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy import signal, special

from benchmarks.families import SPEAKER_COUNT, Sample, Sampler, compute_correlation

# Draws standard normal columns of shape (row_count, width), with dependent rows.
type Process = Callable[[Generator, np.ndarray, int], np.ndarray]

WIDTHS = (6, 12)


def draw_effect(rng: Generator, unit: np.ndarray, width: int) -> np.ndarray:
    return rng.standard_normal((unit.max() + 1, width))[unit]


def get_positions(speaker: np.ndarray) -> np.ndarray:
    """Return the position of each row within its speaker, whose rows are consecutive."""
    return np.arange(len(speaker)) - np.searchsorted(speaker, speaker)


def draw_independent(rng: Generator, speaker: np.ndarray, width: int) -> np.ndarray:
    return rng.standard_normal((len(speaker), width))


def draw_sessions(rng: Generator, speaker: np.ndarray, width: int) -> np.ndarray:
    session = np.unique_inverse(
        speaker * len(speaker) + get_positions(speaker) // 5
    ).inverse_indices
    return np.sqrt(0.4) * draw_effect(rng, session, width) + np.sqrt(0.6) * draw_independent(
        rng, speaker, width
    )


def draw_autoregression(rng: Generator, speaker: np.ndarray, width: int) -> np.ndarray:
    """A stationary AR(1) series with the coefficient 0.8 for each speaker."""
    noise = rng.standard_normal((speaker.max() + 1, np.bincount(speaker).max(), width))
    noise[:, 1:] *= 0.6
    return signal.lfilter([1], [1, -0.8], noise, axis=1)[speaker, get_positions(speaker)]


def draw_drift(rng: Generator, speaker: np.ndarray, width: int) -> np.ndarray:
    """Each speaker's columns turn from one random vector to another, at constant variance."""
    angle = np.pi / 2 * (get_positions(speaker) / np.bincount(speaker)[speaker])[:, None]
    drift = np.cos(angle) * draw_effect(rng, speaker, width) + np.sin(angle) * draw_effect(
        rng, speaker, width
    )
    return np.sqrt(0.7) * drift + np.sqrt(0.3) * draw_independent(rng, speaker, width)


def draw_item_effects(rng: Generator, speaker: np.ndarray, width: int) -> np.ndarray:
    effects = draw_effect(rng, get_positions(speaker), width)
    return np.sqrt(0.4) * effects + np.sqrt(0.6) * draw_independent(rng, speaker, width)


def build_process(
    process: Process,
    nats: float = 0.0,
    *,
    speaker_count: int = SPEAKER_COUNT,
    icc: float = 0.3,
    widths: tuple[int, int] = WIDTHS,
) -> Sampler:
    """Speaker effects plus a process within speakers, both correlated in two column pairs."""

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        speaker = np.arange(row_count) * speaker_count // row_count
        x, y = (
            np.sqrt(icc) * draw_effect(rng, speaker, width)
            + np.sqrt(1 - icc) * process(rng, speaker, width)
            for width in widths
        )
        pair_count = min(2, *widths)
        rho = compute_correlation(nats, pair_count)
        y[:, :pair_count] = rho * x[:, :pair_count] + np.sqrt(1 - rho**2) * y[:, :pair_count]
        return Sample(x, y, nats, speaker)

    return draw_sample


def change_sample(inner: Sampler, change: Callable[[Generator, Sample], Sample]) -> Sampler:
    return lambda rng, row_count: change(rng, inner(rng, row_count))


def omit_groups(_: Generator, sample: Sample) -> Sample:
    return replace(sample, groups=None)


def condition_on_speaker(_: Generator, sample: Sample) -> Sample:
    return replace(sample, design={"given": sample.groups})


def pass_items(_: Generator, sample: Sample) -> Sample:
    return replace(sample, design={"items": get_positions(sample.groups)})


def sort_rows(_: Generator, sample: Sample) -> Sample:
    order = sample.y[:, 0].argsort()
    return replace(sample, x=sample.x[order], y=sample.y[order], groups=None)


def threshold_y(_: Generator, sample: Sample) -> Sample:
    """Make y a label. The truth stays right only where it is 0."""
    return replace(sample, y=sample.y[:, 0] > 0.5)


def scale_by_prompt(rng: Generator, sample: Sample) -> Sample:
    """Give each prompt its own noise level in both variables, and condition on the prompt."""
    prompt = get_positions(sample.groups)
    scale = rng.lognormal(0, 0.5, prompt.max() + 1)[prompt, None]
    return replace(
        sample, x=sample.x * scale, y=sample.y * scale, design={"given": prompt.astype(str)}
    )


def add_confounders(rng: Generator, sample: Sample) -> Sample:
    """Add to both variables nonlinear effects of a speaker's age and sex, and of a row's level."""
    age, sex = draw_effect(rng, sample.groups, 2).T
    level, sex = rng.standard_normal(len(age)), sex > 0
    effects = np.column_stack([np.tanh(age) + sex, age**2 / 2, np.sin(level) + sex * age / 2])
    x, y = (v + effects @ rng.normal(0, 0.5, (3, v.shape[1])) for v in (sample.x, sample.y))
    return replace(sample, x=x, y=y, design={"covariates": np.column_stack([age, sex, level])})


def confound_diagnosis(rng: Generator, sample: Sample) -> Sample:
    """Replace y by a diagnosis that depends on age alone, which also shifts and scales x."""
    age = draw_effect(rng, sample.groups, 1)
    diagnosis = special.ndtr(draw_effect(rng, sample.groups, 1)) < special.expit(2 * age)
    x = sample.x * np.exp(0.2 * age) + age + np.abs(age) / 2
    return replace(sample, x=x, y=diagnosis[:, 0], design={"covariates": age})


def round_y(_: Generator, sample: Sample) -> Sample:
    """Keep one column of y, as an integer score fine enough to lose almost no information."""
    return replace(sample, y=np.rint(50 + 8 * sample.y[:, 0]).astype(int))
