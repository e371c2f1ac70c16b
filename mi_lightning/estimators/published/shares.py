"""The published attribution of a feature set to the source and the filter. It needs no torch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mi_lightning.estimators.ksg import compute_ksg, preprocess_pair
from mi_lightning.estimators.published.settings import PublishedSettings

# A KSG estimate counts as dependence above this many standard deviations of its null distribution.
MIN_Z_SCORE = 3
PERMUTATION_COUNT = 20


@dataclass(frozen=True)
class Shares:
    """The source's fraction of the two KSG estimates, from 0 to 1. The filter has the remainder.

    `source_share`, and its 95% interval from `low` to `high`, are None when neither estimate is
    significant. `source_ksg` and `filter_ksg` are in nats, and are not clipped.
    """

    source_share: float | None
    low: float | None
    high: float | None
    source_ksg: float
    filter_ksg: float


def estimate_source_share(
    source: Any,
    filter: Any,
    target: Any,
    *,
    seed: int = 0,
    settings: PublishedSettings | None = None,
) -> Shares:
    """Estimate KSG(source; target) / (KSG(source; target) + KSG(filter; target)).

    A negative KSG counts as 0. The interval is the 95% percentile bootstrap. Duplicate rows in the
    bootstrap samples raise both KSG estimates, so the interval is biased toward 0.5.
    """
    settings = settings or PublishedSettings()
    k = settings.k
    pairs = [preprocess_pair(x, target, min_row_count=k + 1) for x in (source, filter)]

    def compute_both(rows: np.ndarray, target_rows: np.ndarray) -> np.ndarray:
        return np.array([compute_ksg(x[rows], y[target_rows], k) for x, y in pairs])

    rng, rows = np.random.default_rng(seed), np.arange(len(pairs[0][0]))
    observed = compute_both(rows, rows)
    permuted = [compute_both(rows, rng.permutation(rows)) for _ in range(PERMUTATION_COUNT)]
    if (observed <= MIN_Z_SCORE * np.std(permuted, axis=0)).all():
        return Shares(None, None, None, *observed.tolist())
    bootstrap_shares = [
        share
        for sample in rng.choice(rows, size=(settings.resamples, len(rows)))
        if (share := _compute_share(compute_both(sample, sample))) is not None
    ]
    low = high = None
    if bootstrap_shares:
        low, high = np.percentile(bootstrap_shares, [2.5, 97.5]).tolist()
    return Shares(_compute_share(observed), low, high, *observed.tolist())


def _compute_share(ksg_estimates: np.ndarray) -> float | None:
    source_ksg, filter_ksg = ksg_estimates.clip(min=0).tolist()
    total = source_ksg + filter_ksg
    return source_ksg / total if total else None
