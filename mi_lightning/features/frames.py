"""A frame-level track, and its values at given times or within given intervals.

Analyses have different windows, and so different frame times and counts. They are joined by time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

# Breaks every tie between two frames the same way, whatever the rounding error of their times.
TIE_SECONDS = 1e-7


@dataclass(frozen=True)
class Track:
    """Values of shape (frame_count, width), NaN where undefined.

    Attributes:
        times: Increasing frame centers, in seconds from the start of the file. They may have gaps.
        hop_seconds: The time from one frame to the next.
    """

    times: np.ndarray
    values: np.ndarray
    hop_seconds: float

    @classmethod
    def concatenate_tracks(cls, tracks: Sequence[Self]) -> Self:
        """Join the tracks of a recording's chunks, which may be in any order."""
        times = np.concatenate([track.times for track in tracks])
        order = np.argsort(times, kind="stable")
        values = np.concatenate([track.values for track in tracks])
        return cls(times[order], values[order], tracks[0].hop_seconds)

    def select_frames(self, starts: np.ndarray, ends: np.ndarray) -> Self:
        """Keep only the frames that the intervals need: those in them or next to them."""
        depth = np.zeros(len(self.times) + 1, int)
        np.add.at(depth, np.searchsorted(self.times, starts - self.hop_seconds), 1)
        np.add.at(depth, np.searchsorted(self.times, ends + self.hop_seconds), -1)
        is_needed = depth.cumsum()[:-1] > 0
        return replace(self, times=self.times[is_needed], values=self.values[is_needed])

    def sample_nearest(self, times: np.ndarray) -> np.ndarray:
        """Return the frame that covers each of `times`, or NaN where none does."""
        return self._take_frames(self._find_frames(times))

    def interpolate_values(self, times: np.ndarray) -> np.ndarray:
        """Interpolate linearly between two frames, as Praat's "Get value at time" does.

        The result is NaN if the nearer frame is, and is that frame's value if only the other is.
        """
        indices = self._find_frames(times)
        offsets = times - np.append(self.times, np.nan)[indices]
        near = self._take_frames(indices)
        far = self.sample_nearest(times - offsets + np.sign(offsets) * self.hop_seconds)
        weights = np.abs(offsets[:, None]) / self.hop_seconds
        return np.where(np.isnan(far), near, near + weights * (far - near))

    def summarize_intervals(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the mean and the standard deviation of the defined frames in each [start, end).

        An interval too short to hold a frame center takes the frame that covers its midpoint.
        """
        first, stop = (np.searchsorted(self.times, each - TIE_SECONDS) for each in (starts, ends))
        counts = np.maximum(stop - first, 1)
        first = np.where(stop > first, first, self._find_frames((starts + ends) / 2))
        offsets = counts.cumsum() - counts
        values = self._take_frames(np.repeat(first - offsets, counts) + np.arange(counts.sum()))
        is_defined = ~np.isnan(values)
        defined_counts = np.add.reduceat(is_defined, offsets, dtype=np.int32)

        def average_frames(frames: np.ndarray) -> np.ndarray:
            sums = np.add.reduceat(np.where(is_defined, frames, 0), offsets, dtype=np.float64)
            return sums / np.where(defined_counts, defined_counts, np.nan)

        means = average_frames(values)
        return means, np.sqrt(average_frames((values - np.repeat(means, counts, axis=0)) ** 2))

    def _find_frames(self, times: np.ndarray) -> np.ndarray:
        """Return the index of the frame within half a hop of each of `times`, or -1."""
        half_hop = self.hop_seconds / 2
        indices = np.searchsorted(self.times, times + half_hop + TIE_SECONDS) - 1
        is_covered = times - np.append(self.times, -np.inf)[indices] <= half_hop + TIE_SECONDS
        return np.where(is_covered, indices, -1)

    def _take_frames(self, indices: np.ndarray) -> np.ndarray:
        values = np.full((len(indices), self.values.shape[1]), np.nan, self.values.dtype)
        values[indices >= 0] = self.values[indices[indices >= 0]]
        return values


def pool_frames(frames: np.ndarray, pooling: str) -> np.ndarray:
    """Return the mean over axis 0, followed for "mean_std" by the standard deviation."""
    with np.errstate(invalid="ignore"):
        mean = frames.mean(axis=0, dtype=np.float64)
        return mean if pooling == "mean" else np.append(mean, frames.std(axis=0, dtype=np.float64))


def compute_vector_rows(
    track: Track, starts: np.ndarray, ends: np.ndarray, statistic: str
) -> Sequence[np.ndarray]:
    """Return one block of columns for "frame" (at the midpoint) or "mean", two for "mean_std"."""
    if statistic == "frame":
        return [track.sample_nearest((starts + ends) / 2)]
    return track.summarize_intervals(starts, ends)[: 1 if statistic == "mean" else 2]
