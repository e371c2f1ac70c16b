"""The work on one clip: decode it once, and run the extractors whose values are not cached."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mi_lightning.audio import AudioError
from mi_lightning.cache import compute_cache_key
from mi_lightning.errors import InputError, format_error
from mi_lightning.features.cache import DiskCache
from mi_lightning.features.cache_entries import decode_entry, encode_entry
from mi_lightning.features.clip import AudioClip, ClipSource
from mi_lightning.features.clip_reader import ClipMetadata, read_clip
from mi_lightning.features.extractors.base import BuiltInExtractor, FeatureExtractor

# Other columns are averaged over a long clip's chunks, except contours, which describe one
# utterance.
CHUNK_REDUCERS = {
    **dict.fromkeys(("duration", "octave_jumps", "pause_count"), np.sum),
    **dict.fromkeys(("rms_max", "pause_max"), np.max),
}


@dataclass(frozen=True)
class ColumnRequest:
    """Some columns of one extractor. All of its columns are computed and cached together."""

    extractor: FeatureExtractor
    key: str
    columns: list[str]
    indices: np.ndarray
    dtype: np.dtype


@dataclass(frozen=True)
class ClipFeatures:
    """The values of each request, and why an extractor rejected the clip, if one did."""

    metadata: ClipMetadata
    values: list[np.ndarray]
    problem: str | None = None


def build_column_request(extractor: FeatureExtractor, columns: list[str]) -> ColumnRequest:
    """Compute the cache key of `extractor`, and locate `columns` among its own."""
    index_by_column = {column: index for index, column in enumerate(extractor.columns)}
    dtype = np.dtype(getattr(extractor, "dtype", np.float64))
    extractor_type = type(extractor)
    key = compute_cache_key(
        extractor_type.__module__,
        extractor_type.__qualname__,
        extractor.version,
        list(index_by_column),
        dtype,
        _hash_parameters(extractor),
    )
    indices = np.array([index_by_column[column] for column in columns])
    return ColumnRequest(extractor, key, columns, indices, dtype)


@dataclass(frozen=True)
class ExtractionTask:
    """A `CachedTask`. The extractors of a clip share one cache entry, which grows with each."""

    key: str
    source: ClipSource
    requests: Sequence[ColumnRequest]

    def load_cached(self, disk_cache: DiskCache) -> ClipFeatures | None:
        metadata, buffers = decode_entry(disk_cache.read_entry(self.key))
        if metadata is None or any(request.key not in buffers for request in self.requests):
            return None
        return ClipFeatures(metadata, self._select_values(buffers))

    def compute_result(self, disk_cache: DiskCache) -> ClipFeatures | str:
        # After one large block is freed, glibc retains freed memory: 500 fewer page faults a clip.
        np.empty(2**24, np.uint8)
        _, buffers = decode_entry(disk_cache.read_entry(self.key))
        pending = [request for request in self.requests if request.key not in buffers]
        durations, chunk_outcomes = [], []
        for item in read_clip(self.source):
            if not isinstance(item, AudioClip):
                break
            durations.append(item.duration)
            chunk_outcomes.append([self._run_extractor(each.extractor, item) for each in pending])
        # A problem is not cached: its cause may be temporary, and is quick to find again.
        if not isinstance(item, ClipMetadata):
            return str(item)
        outcomes = {
            request.key: _combine_chunks(request.extractor, values, durations)
            if item.chunk_count > 1
            else values[0]
            for request, *values in zip(pending, *chunk_outcomes, strict=True)
        }
        return self.store_result(disk_cache, item, outcomes, buffers)

    def store_result(
        self,
        disk_cache: DiskCache,
        metadata: ClipMetadata,
        outcomes: Mapping[str, np.ndarray | str],
        buffers: dict[str, bytes],
    ) -> ClipFeatures:
        """Add `outcomes`, the values or problem by request key, to the cached `buffers`."""
        problem = None
        for request in self.requests:
            if isinstance(outcome := outcomes.get(request.key), str):
                problem = problem or outcome
            elif outcome is not None:
                buffers[request.key] = outcome.astype(request.dtype).tobytes()
        disk_cache.write_entry(self.key, encode_entry(metadata, buffers))
        return ClipFeatures(metadata, self._select_values(buffers), problem)

    def _select_values(self, buffers: dict[str, bytes]) -> list[np.ndarray]:
        return [
            np.frombuffer(buffers[request.key], request.dtype)[request.indices]
            if request.key in buffers
            else np.full(len(request.indices), np.nan)
            for request in self.requests
        ]

    def _run_extractor(self, extractor: FeatureExtractor, clip: AudioClip) -> np.ndarray | str:
        try:
            return _convert_values(extractor.extract_features(clip), extractor.columns)
        except AudioError as error:
            return str(error)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The extractor {type(extractor).__name__} failed on {self.source.path}. "
                f"{format_error(error)}"
            ) from error


def _hash_parameters(extractor: FeatureExtractor) -> str | None:
    """Hash the public attributes, so that instances with other arguments share no values."""
    names = {*getattr(extractor, "__dict__", ()), *getattr(extractor, "__slots__", ())}
    parameters = {
        name: getattr(extractor, name, None)
        for name in names - {"columns", "version"}
        if not name.startswith("_")
    }
    if not parameters:
        return None

    import joblib

    try:
        return joblib.hash(parameters)
    except Exception as error:
        raise InputError(
            f"The public attributes of {type(extractor).__name__} are part of its cache key, and "
            f"one cannot be pickled. Start its name with an underscore. ({error})"
        ) from error


def _convert_values(values: Mapping[str, float], columns: Sequence[str]) -> np.ndarray:
    """Return `values` in the order of `columns`, with NaN for any that is absent or infinite."""
    if not isinstance(values, Mapping):
        raise TypeError(f"extract_features returned {type(values).__name__}, not a mapping.")
    if undeclared := values.keys() - set(columns):
        raise ValueError(f"extract_features returned {undeclared.pop()!r}, which `columns` lacks.")
    array = np.fromiter((values.get(column, math.nan) for column in columns), np.float64)
    return np.where(np.isfinite(array), array, np.nan)


def _combine_chunks(
    extractor: FeatureExtractor, outcomes: Sequence[np.ndarray | str], durations: list[float]
) -> np.ndarray | str:
    """Average the chunks' values, weighted by duration. If no chunk has any, return a problem."""
    indices = [index for index, outcome in enumerate(outcomes) if not isinstance(outcome, str)]
    if not indices:
        return outcomes[0]
    values = np.ma.masked_invalid([outcomes[index] for index in indices])
    weights = np.take(durations, indices)
    combined = np.ma.filled(np.ma.average(values, axis=0, weights=weights), np.nan)
    if isinstance(extractor, BuiltInExtractor):
        for index, column in enumerate(extractor.columns):
            if column in CHUNK_REDUCERS:
                combined[index] = np.ma.filled(CHUNK_REDUCERS[column](values[:, index]), np.nan)
            elif "_contour" in column:
                combined[index] = np.nan
    return combined
