import math

import numpy as np
import pytest
from scipy import stats

from benchmarks.analyses import compute_gaussian_mi, compute_mixture_mi
from mi_lightning import simulate_power
from mi_lightning.errors import InputError
from mi_lightning.estimators.analyses.power import SimulatedStudy, measure_study


def test_power_and_width_follow_the_theory_of_a_correlation():
    table = simulate_power(0.1, [5, 30, 200], 1, 1, 1, runs=40)

    r = math.sqrt(1 - math.exp(-0.2))
    # The linear test has over half of the error rate, so it lies between Fisher's z at two levels.
    weak, strong = stats.norm.sf(stats.norm.isf([0.01, 0.025]) - math.atanh(r) * math.sqrt(27))
    assert table["power_high"][30] > weak and table["power_low"][30] < strong
    assert table["power"][[5, 200]].tolist() == [0, 1]
    assert table["interval_width"][200] == pytest.approx(2 * 1.96 * r / math.sqrt(200), rel=0.25)


def test_simulated_samples_have_the_stated_mi():
    data = SimulatedStudy(0.3, 4, 3, 2).draw_sample(10_000, np.random.default_rng(0))
    mi = compute_gaussian_mi(np.hstack([data.x, data.y]), [0, 1, 2], [3, 4])
    assert mi == pytest.approx(0.3, abs=0.015)
    means = SimulatedStudy(0.7, class_count=3).class_means
    assert compute_mixture_mi(tuple(means)) == pytest.approx(0.7, abs=1e-3)


@pytest.mark.parametrize(
    "design",
    [
        {"class_count": 3, "y_varies": False, "stratum_count": 2, "covariate_count": 1},
        {"y_dim": 2, "y_varies": True, "item_count": 10, "item_correlation": 0.0},
    ],
)
def test_measure_study_recovers_the_design(design):
    design = design | {"rows_per_group": 10, "x_dim": 8, "intraclass_correlation": 0.3}
    data = SimulatedStudy(0.05, **design).draw_sample(200, np.random.default_rng(0))
    measured = measure_study(data)
    assert {name: measured[name] for name in design} == pytest.approx(design, abs=0.04)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mi": -0.1}, "Give 0 or more"),
        ({"x_dim": 0}, "x_dim must be"),
        ({"group_counts": [1]}, "Each of group_counts"),
        ({"group_counts": [10**8]}, "the limit is"),
        ({"intraclass_correlation": 1.5}, "fractions from 0 to 1"),
    ],
)
def test_bad_arguments_name_the_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        simulate_power(**{"mi": 0.1} | arguments)
