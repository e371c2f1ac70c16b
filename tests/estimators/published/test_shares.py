import numpy as np
import pytest

from mi_lightning import ksg
from mi_lightning.estimators.published.shares import estimate_source_share


def test_share_equals_ratio_of_gaussian_mi():
    source, tract, noise = np.random.default_rng(0).standard_normal((3, 3000))
    target = 2 * source + tract + noise / 2
    result = estimate_source_share(source, tract, target)

    expected_mi = -np.log(1 - np.array([4, 1]) / 5.25) / 2
    assert result.source_share == pytest.approx(expected_mi[0] / expected_mi.sum(), abs=0.04)
    assert (result.source_ksg, result.filter_ksg) == pytest.approx(
        (ksg(source, target), ksg(tract, target))
    )
    assert 0.5 < result.low < result.high < 1
    assert estimate_source_share(tract, source, target).source_share == pytest.approx(
        1 - result.source_share
    )
    assert estimate_source_share(source, tract, target) == result


@pytest.mark.parametrize("seed", range(8))
def test_share_is_none_without_dependence(seed):
    result = estimate_source_share(*np.random.default_rng(seed).standard_normal((3, 200, 4)))

    assert (result.source_share, result.low, result.high) == (None, None, None)


def test_constant_filter_has_zero_share():
    source, noise = np.random.default_rng(0).standard_normal((2, 300))

    assert estimate_source_share(source, np.ones(300), source + noise).source_share == 1
