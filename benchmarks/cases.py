"""The cases that the estimate is judged on, each with its target for the mean absolute error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from benchmarks import dense_families as dense
from benchmarks import design_families as designs
from benchmarks import families as f


@dataclass(frozen=True)
class Case:
    sampler: f.Sampler
    row_count: int
    target: float | None = None
    max_samples: int = 1000


_ANGLES = np.arange(24) * 2 * np.pi / 24
_CIRCLE = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]

SHAPES = {
    "parabola": f.build_curve(lambda x: x[:, 0] ** 2, lambda _: 0.7),
    "sine": f.build_curve(lambda x: np.sin(3 * x[:, 0]), lambda _: 0.4),
    "cross": dense.build_regimes(1, [0.9, -0.9], [0, 0]),
    "ring": f.build_mixture([1 / 24] * 24, _CIRCLE, [0.02 * np.eye(2)] * 24, 1),
    "skewed (Clayton)": f.build_clayton(2),
    "heavy-tailed (Student)": f.build_student(2, 2),
    "tied (five levels)": f.build_quantized(0.8, [-1.2, -0.4, 0.4, 1.2]),
    "product of two columns": f.build_curve(lambda x: x[:, 0] * x[:, 1], lambda _: 0.5, width=2),
}

GAUSSIAN = {
    "Gaussian, 0": Case(f.build_gaussian(0), 500, 0.02),
    "Gaussian, 0.5": Case(f.build_gaussian(0.5), 500, 0.055),
    "Gaussian, 2": Case(f.build_gaussian(2), 500, 0.085),
    "speakers, 0": Case(f.build_gaussian(0, icc=0.5), 500, 0.09),
    "speakers, 0.5": Case(f.build_gaussian(0.5, icc=0.5), 500, 0.17),
    "speakers, 2": Case(f.build_gaussian(2, icc=0.5), 500, 0.22),
    "only within speakers": Case(f.build_gaussian(0.45, icc=0.5, only="within"), 500, 0.25),
    "only between speakers": Case(f.build_gaussian(0.45, icc=0.5, only="between"), 500, 0.2),
    "2 x 2, speakers carry 80%": Case(
        f.build_gaussian(0, widths=(2, 2), pair_count=1, icc=0.8), 500, 0.04
    ),
    "uneven speakers, 1": Case(f.build_gaussian(1, icc=0.5, uneven=True), 500),
    "8 speakers, 0.5": Case(f.build_gaussian(0.5, icc=0.5, speaker_count=8), 500),
    "2 x 2, 4,000 rows, 40 speakers": Case(
        f.build_gaussian(np.log(2), widths=(2, 2), pair_count=2, icc=0.5, speaker_count=40), 4000
    ),
    "two clusters of rows": Case(f.build_clusters(2), 500, 0.08),
    "two clusters of speakers": Case(f.build_clusters(2, icc=0.5), 500),
}

LABELS = {
    "8 classes": Case(f.build_gaussian_classes(8, 1.5), 500, 0.07),
    "8 classes, speakers": Case(f.build_gaussian_classes(8, 1.5, icc=0.5), 500, 0.09),
    "a diagnosis per speaker": Case(
        f.build_gaussian_classes(2, 1, icc=0.5, per_speaker=True), 500, 0.12
    ),
    "3 classes, 40 uneven speakers": Case(
        f.build_gaussian_classes(3, 1, width=16, icc=0.3, speaker_count=40, uneven=True), 500
    ),
}


def build_designs(nats: float) -> dict[str, Case]:
    """Return the study designs whose truth is known for any `nats`."""

    def build_case(
        process: designs.Process, change: Callable | None = None, **options: float
    ) -> Case:
        sampler = designs.build_process(process, nats, **options)
        return Case(designs.change_sample(sampler, change) if change else sampler, 480)

    return {
        "sessions": build_case(designs.draw_sessions),
        "drift": build_case(designs.draw_drift),
        "autocorrelated frames": build_case(designs.draw_autoregression),
        "autocorrelated, given=speaker": build_case(
            designs.draw_autoregression, designs.condition_on_speaker
        ),
        "one autocorrelated series": build_case(
            designs.draw_autoregression, designs.omit_groups, speaker_count=1, icc=0
        ),
        "speakers not passed": build_case(designs.draw_independent, designs.omit_groups),
        "table sorted by y": build_case(designs.draw_independent, designs.sort_rows, icc=0),
        "noise by prompt, given=prompt": build_case(designs.draw_sessions, designs.scale_by_prompt),
        "crossed items": build_case(designs.draw_item_effects, designs.pass_items),
        "three covariates": build_case(
            designs.draw_independent, designs.add_confounders, speaker_count=60
        ),
        "integer score": build_case(designs.draw_independent, designs.round_y, widths=(12, 1)),
    }


DESIGNS = build_designs(0.5)
NULLS = {
    "independent rows": GAUSSIAN["Gaussian, 0"],
    "speakers": GAUSSIAN["speakers, 0"],
    "uneven speakers": Case(f.build_gaussian(0, icc=0.5, uneven=True), 500),
    "uneven speakers, three covariates": Case(
        designs.change_sample(f.build_gaussian(0, icc=0.5, uneven=True), designs.add_confounders),
        500,
    ),
    "8 speakers": Case(designs.build_process(designs.draw_independent, speaker_count=8), 480),
    **build_designs(0),
    "a label by session": Case(
        designs.change_sample(designs.build_process(designs.draw_sessions), designs.threshold_y),
        480,
    ),
    "a diagnosis confounded by age": Case(
        designs.change_sample(
            designs.build_process(designs.draw_independent, speaker_count=80),
            designs.confound_diagnosis,
        ),
        480,
    ),
}

_CUBIC = f.build_curve(lambda x: x[:, 0] ** 3 - 2 * x[:, 0], lambda _: 1.0)
_WIDENING_V = f.build_curve(lambda x: np.abs(x[:, 0]), lambda x: 0.2 + 0.1 * x[:, 0] ** 2)
_LINE = f.build_gaussian(0.3, widths=(1, 1), pair_count=1)
_STEP = f.build_curve(lambda x: 2.0 * (np.abs(x[:, 0]) > 0.7), lambda _: 0.6, icc=0.5)
_DISC = f.build_bernoulli(lambda x: 0.1 + 0.8 * ((x**2).sum(axis=1) < 1.4), width=2)
_MODES = f.build_mixture(
    [0.5, 0.3, 0.2],
    [[0, 0, 0, 0], [3, -2, 2, 3], [-3, -2, 3, -2]],
    [np.eye(4), np.eye(4) + 0.8, 0.4 * np.eye(4)],
    2,
)
CURVES = {
    **{
        f"{name}, 3 x 3": Case(f.pad_with_noise(each, (3, 3)), 1500, 0.05)
        for name, each in SHAPES.items()
    },
    **{
        f"{name}, in 9 x 32": Case(f.pad_with_noise(each), 1500, 0.1)
        for name, each in SHAPES.items()
    },
    "parabola, rotated in 3 x 3": Case(
        f.pad_with_noise(SHAPES["parabola"], (3, 3), rotate=True), 1500, 0.15
    ),
    "parabola, rotated in 9 x 32": Case(f.pad_with_noise(SHAPES["parabola"], rotate=True), 1500),
    "cubic, rotated in 4 x 2": Case(f.pad_with_noise(_CUBIC, (4, 2), rotate=True), 1500),
    "a widening V, in 9 x 32": Case(f.pad_with_noise(_WIDENING_V), 1500),
    "cubic, V and a line together": Case(
        f.pad_with_noise(f.concatenate_samplers(_CUBIC, _WIDENING_V, _LINE)), 1500
    ),
    "three modes, 2 x 2": Case(_MODES, 1500),
    "log-normal noise, in 9 x 32": Case(
        f.pad_with_noise(f.build_additive_noise(stats.lognorm(1))), 1500
    ),
    "mostly zeros, in 9 x 32": Case(
        f.pad_with_noise(f.build_quantized(0.85, [0.5, 0.8, 1.1, 1.5, 2])), 1500
    ),
    "a step, with speakers": Case(f.pad_with_noise(_STEP), 500),
    "a label on a disc, in 32 columns": Case(f.pad_with_noise(_DISC, (32, 1)), 1500),
}

WIDE = {
    "768 x 768, 0": Case(f.build_embeddings(0), 1000, 0.02),
    "768 x 768, 2": Case(f.build_embeddings(2), 1000, 0.16),
    "768 x 768, 2 among 100 factors": Case(f.build_embeddings(2, factor_count=100), 1000, 0.3),
    "4 classes, power-law spectrum of 300": Case(
        dense.scale_spectrum(f.build_gaussian_classes(4, 1.5, width=300), 1), 1000, 0.06
    ),
}

DENSE = {
    "three regimes, 6 x 6": Case(dense.build_regimes(6, [-0.8, 0.1, 0.9], [0, 0.3, 0]), 1500, 0.2),
    "Student, 8 x 8": Case(f.build_student(3, 8, 0.5), 1000, 0.2),
    "3 classes that differ in covariance": Case(
        dense.build_covariance_classes(3, 12, 1.8), 1000, 0.12
    ),
    "8% outliers": Case(dense.add_outliers(f.build_gaussian(1.5), 0.08), 500, 0.35),
    "smooth warps, 6 x 6": Case(
        dense.warp_columns(f.build_gaussian(2, widths=(6, 6), pair_count=3)), 1000, 0.45
    ),
    "exclusive or, rotated in 16": Case(dense.build_rotated_xor(16), 1500),
    "five Gaussians, 32 x 32": Case(
        dense.build_regimes(32, [-0.3, 0.5, 0.2, 0.4, 0.9], [-0.2, -0.1, 0, 0.3, 0.4]),
        10_000,
        0.2,
        3,
    ),
    "Cauchy, 32 x 32": Case(f.build_student(1, 32, 0.7), 10_000, 1.0, 3),
}

KNOWN_FAILURES = {
    "checkerboard, rotated in 3 x 3": Case(
        f.pad_with_noise(f.build_checkerboard(4), (3, 3), rotate=True), 1500
    ),
    "sine, rotated in 9 x 32": Case(f.pad_with_noise(SHAPES["sine"], rotate=True), 1500),
}
