"""Compute the extracted columns of segments and frames, a batch of recordings at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd

from mi_lightning.audio import AudioError, read_header
from mi_lightning.features.acoustic_tracks import RecordingTracks, extract_tracks
from mi_lightning.features.extract import adapt_formant_ceilings, find_lowest_rate
from mi_lightning.features.layer_rows import LayerRequest, extract_layer_rows
from mi_lightning.features.track_columns import (
    list_track_columns,
    list_track_families,
    list_track_sets,
)
from mi_lightning.pipeline.loading import FeatureLoader, select_clips
from mi_lightning.pipeline.selection import LAYER_PREFIX, Column

# The tracks of this much audio take 80 MB.
BATCH_SECONDS = 7200
MIN_BATCH_FILES = 16
# Half of the longest window, so that an utterance within a longer file has values up to its ends.
CONTEXT_SECONDS = 0.05


class TrackLoader(FeatureLoader):
    """Analyzes each recording once, whatever the number of its segments or frames."""

    @override
    def list_columns(self) -> list[str]:
        return list_track_columns(self.config.level)

    @override
    def list_sets(self) -> Mapping[str, Sequence[str]]:
        """This level's sets replace those of the same name that need an utterance's columns."""
        sets: dict[str, Sequence[str]] = dict(list_track_sets(self.config.level))
        utterance_columns, own_columns = set(super().list_columns()), set(self.list_columns())
        for name, columns in super().list_sets().items():
            absent = set(columns) - own_columns
            if not (name in sets and absent and absent <= utterance_columns):
                sets[name] = columns
        return sets

    @override
    def list_extractor_names(self, columns: Sequence[str]) -> list[str]:
        return list_track_families(columns, self.config.level)

    def find_lowest_rate(self, rows: pd.DataFrame) -> int | None:
        return find_lowest_rate(self._select_clips(rows), ["rms_mean"], **self._options)

    def read_duration(self, path: str) -> float:
        """Return the duration of an audio file in seconds. Raises AudioError."""
        if path not in self._durations:
            self._durations[path] = read_header(path)[1]
        return self._durations[path]

    def stream_tracks(
        self, rows: pd.DataFrame, columns: Sequence[Column], lowest_rate: int | None
    ) -> Iterator[RecordingTracks | str]:
        """Yield the tracks that `columns` need, or the problem, for each of `rows`."""
        # Energy costs nothing beyond decoding, which finds the silent and damaged recordings.
        families = self.list_extractor_names([column.name for column in columns]) or ["energy"]
        clips = self._select_clips(rows)
        if self.config.features.adapt_formant_ceiling and "formant" in families:
            clips = self._adapt_ceilings(clips, lowest_rate)
        for batch in self._split_batches(self._add_context(clips)):
            yield from extract_tracks(batch, families, lowest_rate=lowest_rate, **self._options)

    def load_layers(
        self,
        rows: pd.DataFrame,
        row_indices: np.ndarray,
        intervals: tuple[np.ndarray, np.ndarray],
        columns: Sequence[Column],
        lowest_rate: int | None,
    ) -> pd.DataFrame:
        """Return the layers of `columns` for `intervals`, which lie in `rows[row_indices]`."""
        config = self.config
        layers = sorted({int(str(c.vector).removeprefix(LAYER_PREFIX)) for c in columns})
        statistic = "frame" if config.level == "frame" else config.pooling
        values = extract_layer_rows(
            self._select_clips(rows),
            row_indices,
            *intervals,
            LayerRequest(self.layer_extractor, layers, statistic),
            lowest_rate=lowest_rate,
            **self._options,
        )
        names = [name for layer in layers for name in self.get_layer_columns(layer)]
        return pd.DataFrame(values.reshape(len(values), len(names)), columns=names, copy=False)

    @cached_property
    def _durations(self) -> dict[str, float]:
        return {}

    @cached_property
    def _adapted_ceilings(self) -> dict[tuple[str, str], float]:
        return {}

    @property
    def _options(self) -> dict[str, Any]:
        config = self.config
        return {
            "settings": config.features,
            "cache_dir": config.cache_dir,
            "workers": config.workers,
        }

    def _select_clips(self, rows: pd.DataFrame) -> pd.DataFrame:
        clips = select_clips(rows)
        return clips.assign(start=np.nan, end=np.nan) if self.config.has_listed_segments else clips

    def _adapt_ceilings(self, clips: pd.DataFrame, lowest_rate: int | None) -> pd.DataFrame:
        """Add `adapted_ceiling`. A speaker keeps the first, so that both passes agree."""
        speakers = list(zip(clips["corpus"], clips["speaker"], strict=True))
        is_new = [speaker not in self._adapted_ceilings for speaker in speakers]
        adapted = adapt_formant_ceilings(
            clips[is_new].drop_duplicates(), lowest_rate=lowest_rate, **self._options
        )
        for row in adapted.to_dict("records"):
            self._adapted_ceilings[row["corpus"], row["speaker"]] = row["adapted_ceiling"]
        for speaker in set(speakers):
            self.formant_ceilings[speaker] = self.config.features.resolve_analysis(
                lowest_rate, *speaker, adapted_ceiling=self._adapted_ceilings[speaker]
            ).formant_ceiling
        return clips.assign(adapted_ceiling=[self._adapted_ceilings[each] for each in speakers])

    def _add_context(self, clips: pd.DataFrame) -> pd.DataFrame:
        ends = clips["end"].tolist()
        for position, (path, end) in enumerate(zip(clips["path"], ends, strict=True)):
            if not np.isnan(end):
                with suppress(AudioError):
                    ends[position] = max(end, min(end + CONTEXT_SECONDS, self.read_duration(path)))
        return clips.assign(start=(clips["start"] - CONTEXT_SECONDS).clip(lower=0), end=ends)

    def _split_batches(self, clips: pd.DataFrame) -> Iterator[pd.DataFrame]:
        first, seconds, seen = 0, 0.0, set()
        spans = zip(clips["path"], clips["start"].fillna(0), clips["end"].fillna(-1), strict=True)
        for position, (path, start, end) in enumerate(spans):
            if (path, start, end) in seen:
                continue
            if seconds > BATCH_SECONDS and len(seen) >= MIN_BATCH_FILES:
                yield clips.iloc[first:position]
                first, seconds, seen = position, 0.0, set()
            seen.add((path, start, end))
            with suppress(AudioError):
                seconds += (self.read_duration(path) if end < 0 else end) - start
        yield clips.iloc[first:]
