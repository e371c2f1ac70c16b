"""Labels with many classes that few speakers have, such as the words of read speech."""

import numpy as np
import pytest
from scipy import stats

from mi_lightning import estimate


def draw_words(seed, separation):
    """Return 300 tokens of three frames, whose words follow Zipf's law, from 16 speakers."""
    rng = np.random.default_rng(seed)
    frequencies = 1 / np.arange(1, 300)
    words = rng.choice(299, 300, p=frequencies / frequencies.sum()).repeat(3)
    speakers = np.arange(900) * 16 // 900
    x = rng.standard_normal((900, 100)) + rng.standard_normal((300, 100)).repeat(3, axis=0)
    x += 0.5 * rng.standard_normal((16, 100))[speakers]
    return x + separation * rng.standard_normal((299, 100))[words], words, speakers


@pytest.mark.parametrize("seed", range(2))
def test_rare_classes_do_not_inflate_an_mi_of_zero(seed):
    x, words, speakers = draw_words(seed, separation=0)
    result = estimate(x, words.astype(str), speakers, permutations=39, published=False)
    assert result.low == 0
    assert result.mi < 0.1 * result.entropy
    assert result.entropy == pytest.approx(stats.entropy(np.bincount(words)), abs=0.01)


def test_interval_reaches_the_entropy_when_x_determines_rare_classes():
    x, words, speakers = draw_words(0, separation=20)
    result = estimate(x, words.astype(str), speakers, permutations=39, published=False)
    assert result.verdict == "dependent"
    assert result.high == pytest.approx(stats.entropy(np.bincount(words)), abs=0.01)
