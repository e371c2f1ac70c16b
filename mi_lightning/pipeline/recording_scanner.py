"""Go through recordings one at a time, and find which of their segments or frames a job can use."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np
import pandas as pd

from mi_lightning.audio import AudioError, resolve_time_range
from mi_lightning.corpora.tiers import AlignmentError
from mi_lightning.features.acoustic_tracks import RecordingTracks
from mi_lightning.features.clip_reader import ClipMetadata
from mi_lightning.pipeline.builder import Requirement
from mi_lightning.pipeline.recording_rows import Recording, RecordingRows, RowFactory
from mi_lightning.pipeline.selection import Column
from mi_lightning.pipeline.track_loading import TrackLoader


class RowCounts(NamedTuple):
    """A recording's usable rows, its others by the first value that they lack, and its audio."""

    usable: int
    missing: Counter[str]
    metadata: ClipMetadata | None
    median_f0: float | None


class ScannedRecording(NamedTuple):
    rows: RecordingRows
    is_usable: np.ndarray
    counts: RowCounts


@dataclass(frozen=True)
class RecordingScanner:
    """A row is usable if it has every value of one of `requirements`. A layer always has a value.

    Attributes:
        extracted: The columns that need the audio.
        lowest_rate: Sets the bandwidth of their analysis.
    """

    corpus_name: str
    requirements: Sequence[Requirement]
    factory: RowFactory
    loader: TrackLoader
    extracted: Sequence[Column]
    lowest_rate: int | None

    def scan_recordings(self, recordings: pd.DataFrame) -> Iterator[ScannedRecording | str]:
        """Yield the rows of each of `recordings`, or the problem that it has."""
        if recordings.empty:
            return
        timed_names, has_constants = [], []
        for columns in self.requirements:
            is_timed = [self.factory.timed.is_time_varying(column) for column in columns]
            timed_names.append(list(dict.fromkeys(c.source for c in compress(columns, is_timed))))
            constants = {c.name for c, timed in zip(columns, is_timed, strict=True) if not timed}
            has_constants.append(recordings.reindex(columns=list(constants)).notna().all(axis=1))
        analyses: Iterator[RecordingTracks | str | None] = repeat(None, len(recordings))
        if self.extracted:
            analyses = self.loader.stream_tracks(recordings, self.extracted, self.lowest_rate)
        records = recordings[["id", "path", "start", "end"]].itertuples(index=False, name=None)
        for record, analysis, is_met in zip(
            records, analyses, np.column_stack(has_constants), strict=True
        ):
            if isinstance(analysis, str) or not is_met.any():
                yield analysis if isinstance(analysis, str) else "has no value for a variable"
                continue
            try:
                recording = self._resolve_recording(*record)
                rows = self.factory.build_rows(recording, analysis.tracks if analysis else {})
            except (AlignmentError, AudioError) as error:
                yield str(error)
                continue
            is_usable, missing = _find_usable_rows(rows, list(compress(timed_names, is_met)))
            metadata = analysis.metadata if analysis else None
            # None replaces NaN, so that the counts of two scans compare equal.
            f0 = analysis.median_f0 if analysis and np.isfinite(analysis.median_f0) else None
            counts = RowCounts(int(is_usable.sum()), missing, metadata, f0)
            yield ScannedRecording(rows, is_usable, counts)

    def _resolve_recording(
        self, row_id: str, path: str | float, start: float, end: float
    ) -> Recording:
        is_whole_file = bool(np.isnan(end))
        if isinstance(path, str):
            start, end = resolve_time_range(start, end, self.loader.read_duration(path))
        return Recording(self.corpus_name, row_id, float(np.nan_to_num(start)), end, is_whole_file)


def _find_usable_rows(
    rows: RecordingRows, requirements: Sequence[Sequence[str]]
) -> tuple[np.ndarray, Counter[str]]:
    """Return a mask of the rows that meet a requirement, and count the others by missing value."""
    present, is_usable = rows.find_present_values(), np.zeros(len(rows.starts), bool)
    for names in requirements:
        is_usable |= np.all([present[name] for name in names if name in present], axis=0)
    missing, is_unexplained = Counter(), ~is_usable
    for name in filter(present.__contains__, requirements[0]):
        missing[name] = int((is_unexplained & ~present[name]).sum())
        is_unexplained &= present[name]
    return is_usable, +missing
