"""A tier of an alignment: labeled time intervals that do not overlap."""

import sys
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mi_lightning.corpora.cells import normalize_column_name

PHONE, WORD = "phone", "word"
_PLURAL_TIER_NAMES = frozenset({"phones", "words", "phonemes", "syllables"})
# A CTM file rounds the start and the duration separately, usually to 0.01 s.
MAX_OVERLAP_SECONDS = 0.015


class AlignmentError(Exception):
    """An alignment that cannot be used. The message is a predicate of its recording."""


@dataclass(frozen=True)
class Tier:
    """Intervals [start, end) in time order, in seconds. `labels` holds non-empty strings."""

    starts: np.ndarray
    ends: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def midpoints(self) -> np.ndarray:
        return (self.starts + self.ends) / 2

    def select_intervals(self, mask: np.ndarray) -> Self:
        return type(self)(self.starts[mask], self.ends[mask], self.labels[mask])

    def select_range(self, start: float, end: float) -> Self:
        """Keep the intervals that overlap the range. NaN means that end of the tier."""
        return self.select_intervals(~((self.ends <= start) | (self.starts >= end)))

    def shift_times(self, seconds: float) -> Self:
        return type(self)(self.starts + seconds, self.ends + seconds, self.labels)

    def find_labels(self, times: np.ndarray) -> np.ndarray:
        """Return the label at each of `times`, or None outside every interval."""
        indices = np.searchsorted(self.starts, times, side="right") - 1
        # The index -1 selects the appended element.
        is_inside = times < np.append(self.ends, -np.inf)[indices]
        return np.append(self.labels, np.full(1, None))[np.where(is_inside, indices, -1)]


def build_tier(starts: ArrayLike, ends: ArrayLike, labels: Iterable[str]) -> Tier:
    """Sort the intervals, and drop those without a label or a duration.

    Raises:
        AlignmentError: If an interval is reversed, or two overlap by more than rounding explains.
    """
    texts = [sys.intern(unicodedata.normalize("NFC", label.strip())) for label in labels]
    tier = Tier(np.asarray(starts, float), np.asarray(ends, float), np.array(texts, object))
    if not (is_valid := np.isfinite(tier.midpoints) & (tier.starts <= tier.ends)).all():
        start, end = tier.starts[~is_valid][0], tier.ends[~is_valid][0]
        raise AlignmentError(f"has an interval from {start:g} to {end:g} s in its alignment")
    tier = tier.select_intervals((tier.labels != "") & (tier.starts < tier.ends))
    tier = tier.select_intervals(np.lexsort((tier.ends, tier.starts)))
    overlaps = tier.ends[:-1] - tier.starts[1:]
    if (is_overlap := overlaps > MAX_OVERLAP_SECONDS).any():
        time = tier.starts[1:][is_overlap][0]
        raise AlignmentError(f"has overlapping intervals at {time:g} s in its alignment")
    tier.ends[:-1] = np.minimum(tier.ends[:-1], tier.starts[1:])
    return tier.select_intervals(tier.starts < tier.ends)


def get_label_name(tier_name: str) -> str:
    """Return the name of a tier's label: `phones` and `Phone` both give `phone`."""
    name = normalize_column_name(tier_name)
    return name.removesuffix("s") if name in _PLURAL_TIER_NAMES else name
