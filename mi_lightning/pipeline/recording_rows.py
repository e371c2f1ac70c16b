"""The segments or frames of one recording, with their labels and values joined by time."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mi_lightning.corpora.tiers import AlignmentError, Tier
from mi_lightning.features.frames import Track, compute_vector_rows
from mi_lightning.features.track_columns import compute_track_columns
from mi_lightning.pipeline.levels import TimedSources

# Models drop or pad a few frames at the end, and aligners round up. A larger difference from the
# recording's duration means a wrong frame rate, a wrong unit or another recording.
MAX_MISMATCH_SECONDS = 0.1
MAX_MISMATCH_FRAMES = 3


class Recording(NamedTuple):
    """One row of a corpus. Its `start` and `end` are seconds, and `end` is NaN without audio."""

    corpus: str
    id: str
    start: float
    end: float
    is_whole_file: bool


@dataclass(frozen=True)
class RecordingRows:
    """Rows in time order.

    Attributes:
        values: By label, column or embedding name. Labels are objects, None where absent. An
            embedding has the shape (row_count, width).
    """

    starts: np.ndarray
    ends: np.ndarray
    values: dict[str, np.ndarray]

    def select_rows(self, rows: np.ndarray) -> Self:
        values = {name: each[rows] for name, each in self.values.items()}
        return type(self)(self.starts[rows], self.ends[rows], values)

    def find_present_values(self) -> dict[str, np.ndarray]:
        """Return, for each name in `values`, a mask of the rows that have it in full."""
        return {
            name: each.astype(bool)
            if each.dtype == object
            else ~np.isnan(each).any(axis=tuple(range(1, each.ndim)))
            for name, each in self.values.items()
        }


@dataclass(frozen=True)
class RowFactory:
    """Lists the rows of a recording that pass `tier` and `where`, and computes their values.

    Attributes:
        frame_rate: Rows per second at level=frame. None at level=segment.
        names: The labels, acoustic columns and embeddings to compute. Other names are ignored.
        end_margin_seconds: No frame is centered this close to the end of a recording.
    """

    timed: TimedSources
    frame_rate: float | None
    pooling: str
    names: Collection[str]
    end_margin_seconds: float = 0.0

    def build_rows(self, recording: Recording, tracks: Mapping[str, Track]) -> RecordingRows:
        """Raises AlignmentError if an alignment or an embedding does not fit the recording."""
        tiers: Mapping[str, Tier] = {}
        if self.timed.label:
            tiers = self.timed.alignments[recording.corpus].tiers[recording.id]
        embeddings = self._load_embeddings(recording)
        end = _resolve_end(recording, embeddings, tiers)
        starts, ends = self._list_intervals(recording.start, end, tiers)

        midpoints = (starts + ends) / 2
        labels = {
            name: tiers[name].find_labels(midpoints) if name in tiers else np.full(len(ends), None)
            for name in self.timed.labels
        }
        is_kept = np.ones(len(starts), bool)
        if self.timed.label:
            is_kept &= labels[self.timed.label].astype(bool)
        for name, kept in self.timed.where.items():
            is_kept &= np.isin(labels[name], np.array(kept, object))
        rows = RecordingRows(starts, ends, labels).select_rows(is_kept)

        level, values = "frame" if self.frame_rate else "segment", rows.values
        values |= compute_track_columns(tracks, rows.starts, rows.ends, level) if tracks else {}
        for name, track in embeddings.items():
            # Tokens have no mean, so a segment takes the one at its midpoint.
            is_tokens = self.timed.embeddings[name][recording.corpus].is_tokens
            statistic = "frame" if self.frame_rate or is_tokens else self.pooling
            values[name] = np.hstack(compute_vector_rows(track, rows.starts, rows.ends, statistic))
        values = {name: each for name, each in values.items() if name in self.names}
        return RecordingRows(rows.starts, rows.ends, values)

    def _load_embeddings(self, recording: Recording) -> dict[str, Track]:
        tracks = {}
        for name, by_corpus in self.timed.embeddings.items():
            if name in self.names:
                embedding = by_corpus[recording.corpus]
                if recording.id not in embedding.index_by_row_id:
                    raise AlignmentError(f"has no {name}")
                frames, hop_seconds = embedding.load_frames(recording.id), 1 / embedding.frame_rate
                times = recording.start + (np.arange(len(frames)) + 0.5) * hop_seconds
                tracks[name] = Track(times, frames, hop_seconds)
        return tracks

    def _list_intervals(
        self, start: float, end: float, tiers: Mapping[str, Tier]
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.frame_rate:
            frame_count = math.floor(
                (end - self.end_margin_seconds - start) * self.frame_rate + 0.5
            )
            edges = start + np.arange(max(0, frame_count) + 1) / self.frame_rate
            return edges[:-1], edges[1:]
        if not self.timed.label:
            return np.array([start]), np.array([end])
        tier = tiers[self.timed.label]
        tier = tier.select_intervals((start <= tier.midpoints) & (tier.midpoints < end))
        return tier.starts, tier.ends


def _resolve_end(
    recording: Recording, embeddings: Mapping[str, Track], tiers: Mapping[str, Tier]
) -> float:
    """Return the recording's end, on which its audio, embeddings and tiers must agree."""
    start, end, tolerance = recording.start, recording.end, MAX_MISMATCH_SECONDS
    for name, track in embeddings.items():
        seconds = len(track.times) * track.hop_seconds
        tolerance = max(tolerance, MAX_MISMATCH_FRAMES * track.hop_seconds)
        if math.isnan(end):
            end = start + seconds
        elif abs(start + seconds - end) > tolerance:
            raise AlignmentError(
                f"lasts {end - start:.2f} s, but has {len(track.times):,} frames of {name}, which "
                f"is {len(track.times) / (end - start):.3g} per second and not "
                f"{1 / track.hop_seconds:g}. Correct the frame rate, or remove the padding"
            )
    last = max((tier.ends[-1] for tier in tiers.values() if len(tier)), default=start)
    if recording.is_whole_file and last > end + tolerance:
        advice = "that the alignment is its own, in seconds" + ", and frame_rate" * bool(embeddings)
        raise AlignmentError(
            f"lasts {end:.2f} s, but is aligned up to {last:.2f} s. Check {advice}"
        )
    return last if math.isnan(end) else end
