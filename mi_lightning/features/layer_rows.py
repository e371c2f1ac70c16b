"""A model's layers at chosen frames, or pooled within chosen segments.

All the frames of a base model take 2 MB for each second of audio. So only the chosen rows are kept,
in memory and in the cache.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mi_lightning.cache import compute_cache_key
from mi_lightning.features.cache import DiskCache
from mi_lightning.features.clip import ClipSource
from mi_lightning.features.clip_tasks import compute_clip_key, list_clip_sources
from mi_lightning.features.extractors.pretrained import LayerExtractor, LayerFrames
from mi_lightning.features.frames import Track, compute_vector_rows
from mi_lightning.features.layers import stream_layer_frames
from mi_lightning.features.settings import FeatureSettings


class LayerRequest(NamedTuple):
    """The layers to extract, and "frame" or a pooling to say how a row is computed from them."""

    extractor: LayerExtractor
    layers: Sequence[int]
    statistic: str


def extract_layer_rows(
    clips: pd.DataFrame,
    clip_indices: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    request: LayerRequest,
    *,
    settings: FeatureSettings,
    lowest_rate: int | None,
    cache_dir: str | Path | None,
    workers: int | None,
) -> np.ndarray:
    """Return float32 of shape (row_count, layer_count, column_count), NaN where there is no frame.

    Args:
        clips: As for `extract_features`. The model runs once on each distinct clip.
        clip_indices: The position in `clips` of each row.
        starts, ends: The interval of each row, in seconds from the start of its file.
    """
    extractor, layers, statistic = request
    disk_cache = DiskCache(cache_dir, "layer_rows")
    sources = list_clip_sources(clips, settings, lowest_rate)
    descriptions = [repr(source) for source in sources]
    first_index_by_description = {
        text: index for index, text in reversed(list(enumerate(descriptions)))
    }
    first_indices = np.array([first_index_by_description[text] for text in descriptions])
    row_clips = first_indices[clip_indices]
    rows_by_clip = pd.Series(row_clips).groupby(row_clips).indices

    def generate_keys(source: ClipSource, rows: np.ndarray) -> Iterator[str]:
        clip_key = compute_clip_key(source, disk_cache.hash_file(source.path))
        times = starts[rows].tobytes(), ends[rows].tobytes()
        key = compute_cache_key(extractor.version, clip_key, *times, statistic)
        return (compute_cache_key(key, layer) for layer in layers)

    shape = len(starts), len(layers), len(extractor.get_layer_columns(layers[0]))
    values, pending = np.full(shape, np.nan, np.float32), []
    for rows in rows_by_clip.values():
        index = int(row_clips[rows[0]])
        keys = list(generate_keys(sources[index], rows))
        for position, key in enumerate(keys):
            if (entry := disk_cache.read_entry(key)) is None:
                pending.append((index, rows, keys))
                break
            values[rows, position] = np.frombuffer(entry, np.float32).reshape(len(rows), -1)

    chunks: defaultdict[int, list[Track]] = defaultdict(list)
    options = {"settings": settings, "lowest_rate": lowest_rate, "workers": workers}
    pending_clips = clips.iloc[[index for index, _, _ in pending]]
    for position, item in stream_layer_frames(pending_clips, extractor, layers, **options):
        _, rows, keys = pending[position]
        if isinstance(item, LayerFrames):
            track = Track(item.times, np.hstack(list(item.states)), item.hop_seconds)
            chunks[position].append(track.select_frames(starts[rows], ends[rows]))
        elif (parts := chunks.pop(position, None)) and not isinstance(item, str):
            values[rows] = _compute_rows(
                Track.concatenate_tracks(parts), starts[rows], ends[rows], request
            )
            for layer_position, key in enumerate(keys):
                disk_cache.write_entry(key, values[rows, layer_position].tobytes())
    return values


def _compute_rows(
    track: Track, starts: np.ndarray, ends: np.ndarray, request: LayerRequest
) -> np.ndarray:
    blocks = compute_vector_rows(track, starts, ends, request.statistic)
    return np.dstack([block.reshape(len(starts), len(request.layers), -1) for block in blocks])
