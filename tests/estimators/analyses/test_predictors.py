import math
from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.analyses import check_predictors, measure_rates
from mi_lightning import Result, compare_predictors
from mi_lightning.estimators.analyses.predictors import compare_estimates
from mi_lightning.estimators.base import EstimatorInput


@pytest.fixture
def columns():
    return np.random.default_rng(0).standard_normal((3, 1500))


def test_the_values_match_their_closed_forms(columns):
    a, b, noise = columns
    result = compare_predictors(a, b, 2 * a + b + noise)
    truths = [math.log(6 / left) / 2 for left in (2, 5, 1)]
    assert [result.a.mi, result.b.mi, result.joint.mi] == pytest.approx(truths, abs=0.06)
    assert 0 < result.low < truths[0] - truths[1] < result.high
    assert result.share == pytest.approx(truths[0] / (truths[0] + truths[1]), abs=0.05)


def test_pairing_cancels_the_noise_that_two_predictors_share(columns):
    a, perturbation, noise = columns
    result = compare_predictors(a, a + 0.05 * perturbation, 0.6 * a + noise)
    assert result.high - result.low < (result.a.high - result.a.low) / 2


def test_share_is_undefined_without_dependence(columns):
    assert compare_predictors(*columns).share is None


def test_all_three_use_the_same_rows_and_few_speakers_give_no_interval(columns):
    a, b, noise = columns
    a[:10] = np.nan
    result = compare_predictors(a, b > 0, b + noise > 0, groups=np.arange(1500) % 5)
    assert [each.rows for each in (result.a, result.b, result.joint)] == [1490] * 3
    assert result.difference < 0
    assert result.low is None


def test_paired_intervals_cover_the_conditional_values():
    rates = measure_rates(partial(check_predictors, "speakers"), 2)
    assert rates.filter(like="coverage").mean() >= 0.9
    assert not rates.filter(like="error").any()


def test_exclusive_or_is_pure_synergy(columns):
    a, b = columns[:2] > 0
    result = compare_predictors(a, b, a ^ b)
    contrasts = [result.a_given_b, result.b_given_a, result.interaction]
    assert contrasts == pytest.approx([math.log(2)] * 3, abs=0.01)
    assert result.interaction.low > 0
    assert deepcopy(result).interaction.low == result.interaction.low


@pytest.mark.parametrize("dtype", [int, "category"])
def test_joint_of_two_predictors_with_many_values_includes_both(dtype):
    rng = np.random.default_rng(0)
    a, b = rng.integers(12, size=(2, 500))
    # The effects of the 12 values are Gaussian quantiles of variance 1, in random order.
    effects = rng.permutation(stats.zscore(stats.norm.ppf((np.arange(12) + 0.5) / 12)))
    target = effects[a] + effects[b] + rng.normal(size=500)

    result = compare_predictors(*(pd.Series(each).astype(dtype) for each in (a, b)), target)

    assert [result.a_given_b, result.b_given_a] == pytest.approx([math.log(2) / 2] * 2, abs=0.1)


def test_index_in_another_order_gives_a_warning(columns):
    rows = pd.DataFrame(columns.T[:100], columns=list("aby")).assign(speaker=np.arange(100) // 5)
    shuffled = rows.sample(frac=1, random_state=0)
    with pytest.warns(UserWarning, match="a and groups have one index in two orders"):
        compare_predictors(rows["a"], rows["b"], rows["y"], groups=shuffled["speaker"])
    result = compare_predictors(*(shuffled[name] for name in "aby"), groups=shuffled["speaker"])
    assert "two orders" not in repr(result)


def test_joint_is_never_below_a_part(columns):
    class NarrowEstimator:
        def estimate_mi(self, data):
            return Result(mi=0.5 / data.x.shape[1], rows=1500, speakers=1500)

    a, b, target = columns
    result = compare_estimates(NarrowEstimator(), EstimatorInput(a, target), np.tile(b, (2, 1)).T)
    assert (result.joint.mi, result.a_given_b, result.b_given_a) == (0.5, 0.25, 0)


def test_identical_checkpoints_are_fully_redundant(columns):
    embedding = pd.DataFrame(columns[:2, :300].T, columns=["first", "second"])
    result = compare_predictors(embedding, embedding, columns.sum(axis=0)[:300])
    assert (result.difference, result.p_value) == (0, 1)
    assert result.interaction == pytest.approx(-result.a.mi, abs=0.01)
