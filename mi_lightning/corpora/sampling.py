"""Seeded sampling without replacement, balanced over speakers and conditions."""

from bisect import bisect_right
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd


def draw_balanced_sample(
    rows: pd.DataFrame,
    conditions: Sequence[str],
    count: int,
    seed: int,
    failed: Collection[str] = frozenset(),
) -> pd.DataFrame:
    """Return `count` of `rows`, or all if there are fewer, in their original order.

    A row whose id is in `failed` is replaced by one of the same speaker and condition, else of
    the same condition, else by any. As `failed` grows, the other sampled rows stay in the sample.
    """
    order = compute_balanced_order(rows, conditions, seed)
    is_planned = np.arange(len(rows)) < count
    is_usable = ~rows["id"].isin(failed).to_numpy()[order]
    is_selected = is_planned & is_usable
    for columns in (dict.fromkeys(["speaker", *conditions]), conditions, []):
        if is_selected.sum() == is_planned.sum():
            break
        strata = _encode_groups(rows, list(columns))[order]
        deficits = np.bincount(strata, is_planned) - np.bincount(strata, is_selected)
        candidates = np.flatnonzero(is_usable & ~is_selected)
        ranks = _count_occurrences(strata[candidates])
        is_selected[candidates[ranks < deficits[strata[candidates]]]] = True
    return rows.iloc[np.sort(order[is_selected])]


def compute_balanced_order(rows: pd.DataFrame, conditions: Sequence[str], seed: int) -> np.ndarray:
    """Return a permutation of the positions of `rows` in which every prefix is balanced.

    The order is round-robin over speakers. Each speaker cycles through the conditions that vary
    within speakers, from a different starting point, as in a Latin square. Within a round, all
    the conditions alternate.
    """
    permutation = np.random.default_rng(seed).permutation(len(rows))
    permuted = rows[list(dict.fromkeys(["speaker", *conditions]))].iloc[permutation]
    speakers = _encode_groups(permuted, ["speaker"])
    strata = _encode_groups(permuted, conditions)

    max_value_counts = permuted.groupby(speakers).nunique(dropna=False).max()
    within_strata = _encode_groups(permuted, [n for n in conditions if max_value_counts[n] > 1])
    strata_by_speaker = pd.Series(within_strata).groupby(speakers)
    ranks = strata_by_speaker.rank(method="dense").to_numpy(dtype=int)
    cycle_positions = (ranks + speakers) % strata_by_speaker.nunique().to_numpy()[speakers]

    order = np.lexsort((cycle_positions, _count_occurrences(speakers, within_strata)))
    rounds = _count_occurrences(speakers[order])
    order = order[np.lexsort((strata[order], _count_occurrences(rounds, strata[order]), rounds))]
    return permutation[order]


def _encode_groups(rows: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Return an integer code for each combination of `columns`. A missing value has its own."""
    if not columns:
        return np.zeros(len(rows), dtype=int)
    return rows.groupby(list(columns), dropna=False, sort=False).ngroup().to_numpy()


def _count_occurrences(*keys: np.ndarray) -> np.ndarray:
    """Return, for each position, the number of earlier positions with the same `keys`."""
    return pd.Series(keys[0]).groupby(list(keys), sort=False).cumcount().to_numpy()


def allocate_rows(
    counts: np.ndarray, speakers: np.ndarray, row_count: int | None, rng: np.random.Generator
) -> np.ndarray:
    """Divide a sample of `row_count` rows among recordings that have `counts` rows each.

    Speakers get equal numbers, to within one, except that a speaker with too few gives all. Within
    a speaker the rows are a simple random sample, so the division is multivariate hypergeometric.
    """
    if row_count is None or counts.sum() <= row_count:
        return counts
    members = list(pd.Series(speakers).groupby(speakers).indices.values())
    totals = np.array([counts[each].sum() for each in members])
    quota = bisect_right(range(totals.max()), row_count, key=lambda n: totals.clip(max=n).sum()) - 1
    quotas = totals.clip(max=quota)
    quotas[rng.permutation(np.flatnonzero(totals > quota))[: row_count - quotas.sum()]] += 1
    allocation = np.zeros_like(counts)
    for each, speaker_quota in zip(members, quotas, strict=True):
        allocation[each] = rng.multivariate_hypergeometric(counts[each], speaker_quota)
    return allocation
