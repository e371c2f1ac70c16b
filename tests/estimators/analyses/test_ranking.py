import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.feature_selection import SelectKBest

from benchmarks.analyses import check_ranking, check_selection, measure_rates
from mi_lightning import estimate, rank_features, score_features
from mi_lightning.errors import InputError
from mi_lightning.estimators.multiple_testing import (
    adjust_by_max_statistic,
    adjust_false_discovery_rate,
)


@pytest.fixture
def x():
    return pd.DataFrame(np.random.default_rng(0).standard_normal((400, 6)), columns=list("abcdef"))


def test_intervals_cover_and_corrected_tests_rarely_err():
    designs = ["unequal speakers", "covariate", "strata", "items", "time series", "diagnosis"]
    rates = measure_rates(lambda seed: check_ranking(designs[seed % 6], seed), 12)
    assert rates["linear coverage"] >= 0.9
    assert rates["nonlinear found"] >= 0.9
    assert rates["uncorrected error"] <= 0.07
    assert rates["corrected error"] <= stats.binom.ppf(0.95, 12, 0.05) / 12


def test_selection_finds_both_causes_and_no_noisy_copy():
    outcomes = check_selection("speakers", 0)
    assert outcomes == {"both causes selected": 1, "false selection": 0, "coverage of adds": 1}


def test_ranking_gives_directions_and_skips_a_monotone_copy(x):
    y = 1.5 * x["a"] - x["b"] + x["c"] ** 2 + x.pop("f")

    table = rank_features(x.assign(copy=np.exp(x["a"])), y)

    assert table["mi"].is_monotonic_decreasing
    assert table["direction"][list("abc")].tolist() == ["increasing", "decreasing", "nonlinear"]
    assert table["correlation"]["b"] == pytest.approx(-1 / 2.5, abs=0.1)
    assert table["step"][["a", "copy"]].count() == 1
    assert table["step"][list("bcde")].notna().tolist() == [True, True, False, False]
    assert (table["p_adjusted"] >= table["p_value"]).all()


@pytest.mark.parametrize("classes", [["control", "mild", "severe"], [0, 1, 2]])
def test_label_in_any_coding_agrees_with_the_single_estimate(x, classes):
    code = np.arange(len(x)) % 3
    x["a"] += 2 * (code == 1)
    y = np.array(classes)[code]

    best = rank_features(x, y).iloc[0]

    assert best.name == "a"
    assert best["mi"] == pytest.approx(estimate(x["a"], y, published=False).mi, abs=0.02)
    assert best["direction"] in ("highest in mild", "nonlinear")


def test_opposite_slopes_in_two_strata_are_found(x):
    stratum = np.arange(len(x)) % 2
    best = rank_features(x[["a", "b"]], x["a"] * (2 * stratum - 1) + x["f"], given=stratum).iloc[0]
    assert (best.name, best["verdict"]) == ("a", "dependent")
    assert best["low"] < math.log(2) / 2 < best["high"]


def test_target_of_several_columns_includes_a_nonlinear_one(x):
    y = np.column_stack([x["a"] + x["e"], x["b"] ** 2 + x["f"]])
    table = rank_features(x[list("abcd")], y)
    assert set(table.query("verdict == 'dependent'").index) == {"a", "b"}
    assert table["low"]["a"] < math.log(2) / 2 < table["high"]["a"]
    assert table["mi"]["b"] > 0.25


def test_sparse_and_constant_columns_cost_the_others_nothing(x):
    y = x["a"] + x.pop("f")
    x = x.assign(b=x["b"].where(x.index < 100), c=np.nan, d=1.0)

    table = rank_features(x, y)

    assert table["rows"][list("abcd")].tolist() == [400, 100, 0, 400]
    assert (table["mi"]["d"], table["p_value"]["d"], table["p_adjusted"]["c"]) == (0, 1, 1)
    assert np.isnan(table["mi"]["c"])


def test_score_features_works_in_select_k_best(x):
    y = (x["b"] + x["e"] ** 2 > 1).astype(int)
    selector = SelectKBest(score_features, k=2).fit(x, y)
    assert selector.get_feature_names_out().tolist() == ["b", "e"]
    assert (selector.pvalues_[[1, 4]] < 0.01).all()


def test_seed_fixes_the_result(x):
    first, second = (rank_features(x.to_numpy()[:, :3], x["f"], seed=3) for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert sorted(first.index) == [0, 1, 2]


def test_corrections_match_their_definitions():
    p_values = np.random.default_rng(0).random(30) ** 3
    expected = stats.false_discovery_control(p_values)
    assert adjust_false_discovery_rate(p_values) == pytest.approx(expected)
    # The largest score is reached by the maximum of both in 2 rows, and the other by its own in 3.
    scores = np.array([[1, 3], [4, 0], [2, 0], [0, 2]])
    assert adjust_by_max_statistic(scores).tolist() == [3 / 4, 2 / 4]
    assert adjust_by_max_statistic(scores[:, [1] * 5]).tolist() == [1 / 4] * 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"correction": "holm"}, "Choose from: max, fdr"),
        ({"max_selected": -1}, "max_selected must be"),
        ({"permutations": 5}, "permutations must be"),
        ({"groups": [1, 2]}, "groups has 2"),
        ({"x": ["text"] * 400}, "must hold real numbers"),
        ({"y": np.eye(400)}, "fewer columns"),
    ],
)
def test_bad_arguments_name_the_cause(x, arguments, message):
    with pytest.raises(InputError, match=message):
        rank_features(**{"x": x, "y": x["a"]} | arguments)
