import multiprocessing
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import digamma

from mi_lightning import ksg
from mi_lightning.errors import InputError
from mi_lightning.estimators.ksg import compute_ksg_terms


def draw_dependent_pair(row_count, x_dim, y_dim, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, x_dim))
    return x, x[:, :1] + rng.standard_normal((row_count, y_dim))


def compute_reference_terms(x, y, k, groups):
    x_distances, y_distances = cdist(x, x, "chebyshev"), cdist(y, y, "chebyshev")
    is_same_group = groups[:, None] == groups
    x_distances[is_same_group] = y_distances[is_same_group] = np.inf
    radius = np.partition(np.maximum(x_distances, y_distances), k - 1)[:, [k - 1]]
    n_x, n_y = (x_distances < radius).sum(axis=1), (y_distances < radius).sum(axis=1)
    return (
        digamma(k) + digamma((~is_same_group).sum(axis=1) + 1) - digamma(n_x + 1) - digamma(n_y + 1)
    )


# The first five shapes use brute force, and the others the k-d tree.
@pytest.mark.parametrize(
    "shape",
    [(9, 1, 1), (64, 2, 5), (65, 3, 4), (500, 9, 32), (1500, 8, 30), (1024, 1, 1), (1801, 2, 3)],
)
@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.parametrize("group_count", [None, 9])
def test_terms_match_definition(shape, k, group_count):
    x, y = draw_dependent_pair(*shape)
    codes = np.arange(len(x)) % (group_count or len(x))
    groups = codes.astype(str) if group_count else None

    assert compute_ksg_terms(x, y, k, groups) == pytest.approx(
        compute_reference_terms(x, y, k, codes)
    )


@pytest.mark.parametrize("seed", range(12))
def test_search_is_exact_for_heavy_tails_ties_and_clustered_groups(seed):
    rng = np.random.default_rng(seed)
    row_count, k = rng.integers(200, 1400), rng.integers(1, 80)
    groups = rng.integers(5, size=row_count)
    x, y = (
        rng.standard_cauchy((row_count, width)).round(seed % 3) + 9 * groups[:, None]
        for width in rng.integers(1, 3, size=2)
    )

    assert compute_ksg_terms(x, y, k, groups) == pytest.approx(
        compute_reference_terms(x, y, k, groups)
    )


@pytest.mark.parametrize("seed", range(8))
def test_brute_force_resolves_differences_below_quantization_step(seed):
    rng = np.random.default_rng(seed)
    row_count, k = rng.integers(20, 300), rng.integers(1, 12)
    groups = rng.integers(row_count, size=row_count)
    x, y = (
        rng.integers(3, size=shape) + 10.0 ** -(seed + 1) * rng.standard_normal(shape)
        for shape in [(row_count, width) for width in rng.integers(1, 12, size=2)]
    )
    x[0, 0] += 100.0 ** (seed % 4)  # An outlier makes the step coarse.
    unit = rng.choice([1e-6, 1, 1e6])
    x, y = unit * x, unit * (y + 1000)

    assert compute_ksg_terms(x, y, k, groups) == pytest.approx(
        compute_reference_terms(x, y, k, groups)
    )


def test_ksg_is_mean_term_of_z_scored_columns():
    x, y = draw_dependent_pair(300, 4, 6)
    standardized = [(values - values.mean(axis=0)) / values.std(axis=0) for values in (x, y)]

    assert ksg(x, y) == pytest.approx(
        compute_reference_terms(*standardized, 5, np.arange(300)).mean()
    )
    assert ksg(y, x) == pytest.approx(ksg(x, y))


def test_ksg_matches_gaussian_closed_form():
    assert ksg(*draw_dependent_pair(50_000, 1, 1)) == pytest.approx(np.log(2) / 2, abs=0.015)


@pytest.mark.parametrize("unit", [1e-200, 1e-3, 1e200])
def test_ksg_is_scale_invariant(unit):
    x, y = draw_dependent_pair(400, 2, 2)

    assert ksg(x * [unit, 1], y + 1000) == pytest.approx(ksg(x, y))


def test_tied_values_give_discrete_mi_deterministically():
    x, other = np.random.default_rng(0).integers(4, size=(2, 4000))

    assert ksg(x, x) == pytest.approx(np.log(4), abs=0.04)
    assert ksg(x, other) == pytest.approx(0, abs=0.04)
    assert ksg(x, other) == ksg(x, other)


def test_independent_variables_average_zero_without_clipping():
    rng = np.random.default_rng(0)
    values = [ksg(*rng.standard_normal((2, 200))) for _ in range(40)]

    assert min(values) < 0
    assert np.mean(values) == pytest.approx(0, abs=0.02)


def test_constant_columns_are_ignored():
    x, y = draw_dependent_pair(200, 2, 2)

    assert ksg(pd.DataFrame(x).assign(constant=0.1), y) == ksg(x, y)
    assert ksg(np.full(200, 0.1), y) == 0


def test_input_is_not_modified():
    x = np.arange(50.0) // 2
    ksg(x, x)

    assert (x == np.arange(50) // 2).all()


@pytest.mark.parametrize(
    ("x", "y", "k", "cause"),
    [
        (range(9), range(8), 5, "9 rows and y has 8"),
        (range(5), range(5), 5, "at least 6 rows"),
        (range(9), [np.nan, np.inf, *range(7)], 5, "y has missing or infinite values in 2"),
        (range(9), range(9), 0, "k must be"),
        (range(9), range(9), 2.5, "k must be"),
        ("abcdefghi", range(9), 5, "real numbers"),
    ],
)
def test_invalid_input_error_names_cause(x, y, k, cause):
    with pytest.raises(InputError, match=cause):
        ksg(list(x), list(y), k)


def test_group_needs_k_rows_outside_it():
    with pytest.raises(InputError, match="outside"):
        compute_ksg_terms(*draw_dependent_pair(20, 1, 1), groups=np.arange(20) < 2)


@pytest.mark.skipif(sys.platform != "linux", reason="forking is only safe on Linux")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_matches_threaded_parent():
    pair = draw_dependent_pair(2000, 9, 32)
    value = ksg(*pair)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(ksg, pair).get(60) == value


def test_ksg_does_not_import_torch():
    code = "import sys, mi_lightning as m; m.ksg(range(9), range(9)); print('torch' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
