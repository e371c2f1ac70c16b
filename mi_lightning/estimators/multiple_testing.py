"""Corrections of p-values for the number of tests."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from mi_lightning.estimates import ALPHA, Result, decide_verdict

DEFAULT_PERMUTATIONS = 199
SCORE_TOLERANCE = 1e-4  # Single-precision rounding must not break a tie.


def adjust_p_values(p_values: Sequence[float] | np.ndarray) -> np.ndarray:
    """Control the family-wise error rate by the step-down method of Holm (1979).

    With p sorted ascending over m tests, adjusted p_i = max over j <= i of (m - j + 1) p_j.
    """
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)]


def adjust_false_discovery_rate(p_values: np.ndarray) -> np.ndarray:
    """Control the false discovery rate by the step-up method of Benjamini and Hochberg (1995).

    With p sorted ascending over m tests, adjusted p_i = min over j >= i of m p_j / j.
    """
    order = np.argsort(p_values)[::-1]
    scaled = p_values[order] * len(order) / np.arange(len(order), 0, -1)
    return np.minimum.accumulate(scaled)[np.argsort(order)]


def compute_permutation_p_values(scores: np.ndarray) -> np.ndarray:
    """Return the fraction of each column of `scores` that reaches its first, observed, entry."""
    return (scores >= scores[0] - SCORE_TOLERANCE).mean(axis=0)


def adjust_by_max_statistic(scores: np.ndarray) -> np.ndarray:
    """Control the family-wise error rate by the step-down max-T of Westfall and Young (1993).

    Each observed score is compared with the maximum, in every permutation, over the tests whose
    observed score is no larger. Correlated tests therefore cost less than independent ones.

    Args:
        scores: Row 0 is observed and the others permuted, shape (permutations + 1, tests).
    """
    order = np.argsort(scores[0], kind="stable")
    p_values = compute_permutation_p_values(np.maximum.accumulate(scores[:, order], axis=1))
    return np.maximum.accumulate(p_values[::-1])[::-1][np.argsort(order)]


def scale_permutations(permutations: int, test_count: int) -> int:
    """Return a permutation count at which one of `test_count` tests can survive correction.

    The smallest corrected p is then at most ALPHA / 2. Counts come in multiples of
    `permutations + 1`, so that families of similar size share cached estimates.
    """
    return (permutations + 1) * ceil(2 * test_count / ALPHA / (permutations + 1)) - 1


def apply_adjusted_p_value(result: Result, p_adjusted: float) -> Result:
    """Return `result` with the verdict that follows from its corrected p-value."""
    verdict = decide_verdict(
        mi=result.mi, high=result.high, p_value=p_adjusted, entropy=result.entropy
    )
    return replace(result, verdict=verdict)
