import math

import numpy as np
import pytest

from benchmarks.analyses import check_subgroups, measure_rates
from mi_lightning import compare_subgroups
from mi_lightning.errors import InputError


def test_interval_covers_and_equal_subgroups_do_not_differ():
    rates = measure_rates(lambda seed: check_subgroups("speakers", seed, is_shared=seed % 2), 2)
    assert (rates["coverage"], rates["error"]) == (1, 0)


def test_difference_is_the_first_sorted_level_minus_the_second():
    x, noise = np.random.default_rng(0).standard_normal((2, 600))
    by = np.repeat([10, 9], 300)

    result = compare_subgroups(x, x * (by == 10) + noise, by)

    assert result.levels == (9, 10)
    assert result.low < -math.log(2) / 2 < result.high < 0
    assert result.difference == result.first.mi - result.second.mi
    assert result.p_value < 0.001
    assert "difference" in repr(result)


@pytest.mark.parametrize("speaker_count", [24, 60])
def test_shared_speakers_narrow_the_interval(speaker_count):
    rng = np.random.default_rng(0)
    speaker = np.repeat(np.arange(speaker_count), rng.integers(6, 12, speaker_count))
    x, noise = rng.normal(size=(2, speaker_count))[:, speaker]
    x, noise = np.array([x, noise]) + 0.2 * rng.normal(size=(2, len(speaker)))
    by = np.arange(len(speaker)) % 2

    paired = compare_subgroups(x, x + noise, by, groups=speaker)
    unpaired = compare_subgroups(x, x + noise, by, groups=2 * speaker + by)

    assert (paired.shared_speakers, unpaired.shared_speakers) == (speaker_count, 0)
    assert paired.difference.standard_error < unpaired.difference.standard_error / 2
    assert paired.low < 0 < paired.high


def test_few_speakers_give_no_test():
    x, y = np.random.default_rng(0).standard_normal((2, 120))
    speaker = np.arange(120) // 20
    result = compare_subgroups(x, y, speaker < 3, groups=speaker)
    assert (result.low, result.high, result.p_value) == (None, None, None)


@pytest.mark.parametrize(
    ("by", "message"),
    [(np.arange(60) % 3, "it has 3: 0, 1, 2"), (np.arange(60) < 5, "In the subgroup True: .* 12")],
)
def test_bad_subgroups_name_the_cause(by, message):
    with pytest.raises(InputError, match=message):
        compare_subgroups(*np.random.default_rng(0).standard_normal((2, 60)), by)
