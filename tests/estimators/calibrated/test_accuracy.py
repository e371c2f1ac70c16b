"""Quick, seeded versions of benchmarks/accuracy.py."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import cases, dense_families, families
from mi_lightning import estimate


def run_estimates(sampler, row_count, run_count):
    """Return each run's result and truth."""
    samples = (sampler(np.random.default_rng(seed), row_count) for seed in range(run_count))
    return [
        (
            estimate(s.x, s.y, s.groups, seed=seed, published=False, permutations=39, **s.design),
            abs(s.truth),
        )
        for seed, s in enumerate(samples)
    ]


def count_misses(runs):
    return sum(not result.low <= truth <= result.high for result, truth in runs)


def get_max_count(run_count, probability):
    """Return the count that a binomial exceeds at most once in 100 times."""
    return stats.binom.ppf(0.99, run_count, probability)


# The mean of a few errors varies, so it is held to 1.5 times the target for the mean of forty.
@pytest.mark.parametrize(
    ("case", "run_count", "is_finite"),
    [
        pytest.param(case, run_count, is_finite, id=name)
        for group, run_count, is_finite in [
            (cases.GAUSSIAN, 5, True),
            (cases.LABELS, 20, True),
            (cases.CURVES, 2, True),
            (cases.WIDE | cases.DENSE, 1, False),
        ]
        for name, case in group.items()
        if case.target and case.row_count < 10_000
    ],
)
def test_error_is_near_target_and_interval_covers(case, run_count, is_finite):
    runs = run_estimates(case.sampler, case.row_count, run_count)
    assert np.mean([abs(result.mi - truth) for result, truth in runs]) < 1.5 * case.target
    assert count_misses(runs) <= run_count // 5
    if is_finite:
        assert sum(result.lower_bound for result, _ in runs) <= max(1, run_count // 10)
    if case.row_count > 500:
        assert all(result.verdict == "dependent" for result, truth in runs if truth)


@pytest.mark.parametrize(
    "sampler",
    [
        families.build_gaussian(0.4, widths=(2, 3), pair_count=2),
        families.build_gaussian(0.4, widths=(2, 3), pair_count=2, icc=0.5, speaker_count=8),
        families.build_gaussian_classes(3, 1, width=4, icc=0.3),
    ],
    ids=["independent rows", "8 speakers", "a label"],
)
def test_interval_covers_at_nominal_rate_and_stays_finite(sampler):
    runs = run_estimates(sampler, 160, 40)
    assert count_misses(runs) <= get_max_count(40, 0.05)
    assert sum(result.lower_bound for result, _ in runs) <= 4


def test_study_designs_are_unbiased_and_covered():
    runs = [run for case in cases.DESIGNS.values() for run in run_estimates(case.sampler, 480, 2)]
    assert all(result.verdict == "dependent" for result, _ in runs)
    assert np.mean([result.mi - truth for result, truth in runs]) == pytest.approx(0, abs=0.06)
    assert count_misses(runs) <= get_max_count(len(runs), 0.05)


# Permuting rows within speakers rejects in 40% to 100% of the runs of most of these designs.
@pytest.mark.parametrize("name", cases.NULLS)
def test_false_positives_are_rare(name):
    runs = run_estimates(cases.NULLS[name].sampler, 240, 20)
    assert sum(result.p_value < 0.05 for result, _ in runs) <= get_max_count(20, 0.05)


@pytest.mark.parametrize(
    "sampler",
    [
        families.build_gaussian(0, widths=(1, 2), pair_count=1),
        families.build_gaussian(0, widths=(1, 2), pair_count=1, icc=0.8, uneven=True),
        families.build_gaussian_classes(2, 1e-6, width=2, icc=0.8, per_speaker=True),
    ],
    ids=["independent rows", "uneven speakers", "a diagnosis"],
)
def test_false_positive_rate_is_nominal(sampler):
    assert sum(result.p_value < 0.05 for result, _ in run_estimates(sampler, 120, 100)) <= 10


def test_many_gaussian_pairs_are_not_mistaken_for_clusters():
    runs = run_estimates(families.build_gaussian(2, pair_count=9), 500, 12)
    assert max(abs(result.mi - truth) for result, truth in runs) < 0.3


def test_few_speakers_with_many_rows_are_not_mistaken_for_curve():
    runs = run_estimates(cases.GAUSSIAN["2 x 2, 4,000 rows, 40 speakers"].sampler, 4000, 6)
    assert all(result.dependence_model.startswith("Gaussian") for result, _ in runs)
    assert count_misses(runs) <= 1


@pytest.mark.parametrize(
    "sampler",
    [
        families.build_gaussian(0.7, widths=(2, 2), pair_count=2, icc=0.5, speaker_count=40),
        families.build_gaussian_classes(2, 1, width=2, icc=0.5, per_speaker=True),
    ],
    ids=["numbers", "a label per speaker"],
)
def test_gaussian_speakers_with_many_rows_keep_upper_limit(sampler):
    assert not any(result.lower_bound for result, _ in run_estimates(sampler, 2000, 4))


def test_wide_heavy_tailed_classes_are_not_read_as_gaussian():
    """In 10% of rows x comes from a random class, as it does for frames at a phone's boundary."""
    rng, class_count, error_rate = np.random.default_rng(0), 8, 0.1
    label = rng.integers(class_count, size=800)
    shown = np.where(rng.random(800) < error_rate, rng.integers(class_count, size=800), label)
    x = rng.standard_normal((800, 300))
    x[np.arange(800), shown] += 8
    posterior = np.r_[1 - error_rate, np.zeros(class_count - 1)] + error_rate / class_count
    truth = np.log(class_count) - stats.entropy(posterior)
    result = estimate(families.rotate_columns(rng, x), label.astype(str), published=False)
    assert result.low <= truth <= result.high


def test_encoders_replace_mixture_that_misses_rotation_by_radius():
    rng = np.random.default_rng(0)
    sample = families.build_gaussian(1, widths=(3, 3), pair_count=2)(rng, 500)
    x, y = sample.x, sample.y
    for values in x, y:
        turned = (values[:, 0] + 1j * values[:, 1]) * np.exp(1j * (values**2).sum(axis=1) / 3)
        values[:, 0], values[:, 1] = turned.real, turned.imag
    result = estimate(x, y, published=False)
    assert result.low <= 1 <= result.high
    assert result.mi == pytest.approx(1, abs=0.3)


def test_tight_dependence_along_combination_is_not_lost_to_ranking():
    runs = run_estimates(families.build_gaussian(2.5, pair_count=1), 300, 8)
    assert np.mean([result.mi - truth for result, truth in runs]) == pytest.approx(0, abs=0.15)


@pytest.mark.parametrize(("edges", "pair_count"), [([0], 4), ([-0.5, 0.5], 3)])
def test_dependence_between_tied_columns_counts_once(edges, pair_count):
    sampler = families.concatenate_samplers(*[families.build_quantized(0.8, edges)] * pair_count)
    runs = run_estimates(sampler, 1000, 3)
    assert max(abs(result.mi - truth) for result, truth in runs) < 0.15
    assert count_misses(runs) == 0


def test_sum_of_binary_columns_keeps_its_gaussian_estimate():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(1000, 20)).astype(float)
    result = estimate(x, x.sum(axis=1) + rng.normal(0, 1.5, 1000), published=False)
    # A binomial of 20 trials, with this much noise, is Gaussian to within 0.001 nats.
    assert result.mi == pytest.approx(np.log(1 + 5 / 1.5**2) / 2, abs=0.07)


@pytest.mark.parametrize("noise_width", [0, 3])
def test_excess_is_measured_on_the_scale_of_the_gaussian_estimate(noise_width):
    rng = np.random.default_rng(0)
    x, noise = rng.random((2000, 1)), rng.random((2, 2000, noise_width))
    y = x + rng.uniform(-0.1, 0.1, x.shape)
    truth = 0.1 - np.log(0.2)  # The entropy of a trapezoid, less that of the uniform noise.
    result = estimate(np.hstack([x, noise[0]]), np.hstack([y, noise[1]]), published=False)
    assert result.mi == pytest.approx(truth, abs=0.07)
    assert result.low <= truth <= result.high


def test_curve_that_another_column_makes_linear_counts_once():
    sample = cases.SHAPES["parabola"](np.random.default_rng(0), 1500)
    result = estimate(np.hstack([sample.x, sample.x**2]), sample.y, published=False)
    assert result.mi == pytest.approx(sample.truth, abs=0.1)


@pytest.mark.parametrize("width", [4, 16, 64])
def test_rotated_xor_is_found_and_never_bounded_below_truth(width):
    ((result, truth),) = run_estimates(dense_families.build_rotated_xor(width), 1500, 1)
    assert result.verdict == "dependent"
    assert result.high >= truth - 0.01


def test_warp_gives_lower_bound_that_names_its_model():
    ((result, truth),) = run_estimates(cases.DENSE["smooth warps, 6 x 6"].sampler, 1000, 1)
    assert (result.lower_bound, result.high, result.dependence_model) == (
        True,
        np.inf,
        "kernel encoders",
    )
    assert result.low < truth
    assert "at least" in result.sentence()
    assert 0 < result.standard_error < 0.3


@pytest.mark.parametrize(
    "task",
    [
        "multinormal-sparse-25-25-2-2.0",
        "student-identity-2-2-1",
        "1v1-additive-0.1",
        "1v1-bimodal-0.75",
    ],
)
def test_published_task_matches_truth(shared, task):
    with np.load(shared / "known-truth" / f"{task}.npz") as sample:
        result = estimate(sample["x"], sample["y"], published=False, permutations=39)
        assert result.mi == pytest.approx(sample["mi"], abs=0.07)
