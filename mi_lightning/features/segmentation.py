"""Split long recordings at pauses into utterances of a few seconds."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from mi_lightning import audio
from mi_lightning.audio import AudioError
from mi_lightning.features.cache import DiskCache
from mi_lightning.features.channels import mix_channels, select_file_channels
from mi_lightning.features.clip import SILENCE_AMPLITUDE, ClipSource
from mi_lightning.features.clip_tasks import run_clip_tasks
from mi_lightning.features.hum import remove_hum
from mi_lightning.features.settings import MIN_SAMPLE_RATE, FeatureSettings
from mi_lightning.features.trimming import HOP_SECONDS, find_runs

# A file up to this length is one utterance.
MAX_UNSEGMENTED_SECONDS = 12.0
MIN_UTTERANCE_SECONDS = 1.0
TARGET_UTTERANCE_SECONDS = 2.5
MAX_UTTERANCE_SECONDS = 8.0
MIN_PAUSE_SECONDS = 0.15
MAX_INNER_PAUSE_SECONDS = 1.0
MARGIN_SECONDS = 0.05
MAX_BLOCK_SECONDS = 60
# A pause lies 25 dB under the file's loud frames, or in a noisy file 6 dB over its noise floor.
# It always lies 10 dB under the loud frames, so that a sustained vowel has none.
PAUSE_DEPTH_DB = 25
NOISE_MARGIN_DB = 6
MIN_PAUSE_DEPTH_DB = 10

type TimeRange = tuple[float, float]


def segment_recordings(
    clips: pd.DataFrame,
    *,
    settings: FeatureSettings,
    cache_dir: str | Path | None,
    workers: int | None,
) -> pd.DataFrame:
    """List the utterances of each file in order, as `start`, `end` and `problem`.

    Args:
        clips: `path`, and optionally `channel`, which overrides `settings.channel`.

    Returns:
        One row per utterance, with the index label of its clip. A file of at most
        `MAX_UNSEGMENTED_SECONDS` is not decoded, and has one row with NaN times. A file without
        an utterance has one such row too, whose `problem` says why.
    """
    results = run_clip_tasks(
        clips.filter(["path", "channel"]),
        SegmentationTask,
        settings=FeatureSettings(channel=settings.channel),
        lowest_rate=None,
        disk_cache=DiskCache(cache_dir, "segments"),
        workers=workers,
        description="Segmenting at pauses",
    )
    rows: list[tuple[int, float, float, str | None]] = []
    for position, result in enumerate(results):
        if isinstance(result, str):
            rows.append((position, math.nan, math.nan, result))
        else:
            rows += [(position, start, end, None) for start, end in result]
    table = pd.DataFrame(rows, columns=["position", "start", "end", "problem"])
    table.index = clips.index[table.pop("position").to_numpy(int)]
    return table.astype({"start": float, "end": float, "problem": "str"})


@dataclass(frozen=True)
class SegmentationTask:
    """A `CachedTask` whose result is the utterances of one file."""

    key: str
    source: ClipSource

    def load_cached(self, disk_cache: DiskCache) -> list[TimeRange] | None:
        return json.loads(disk_cache.read_entry(self.key) or "null")

    def compute_result(self, disk_cache: DiskCache) -> list[TimeRange] | str:
        try:
            sample_rate, duration = audio.read_header(self.source.path)
            if duration <= MAX_UNSEGMENTED_SECONDS or sample_rate < MIN_SAMPLE_RATE:
                utterances = [(math.nan, math.nan)]
            else:
                utterances = _find_utterances(_compute_frame_powers(self.source))
        except AudioError as error:
            return str(error)
        if not utterances:
            return f"has no {MIN_UTTERANCE_SECONDS:g} s of sound between pauses"
        disk_cache.write_entry(self.key, json.dumps(utterances).encode())
        return utterances


def _compute_frame_powers(source: ClipSource) -> np.ndarray:
    """Return the power of each 10 ms without DC offset or hum, decoding one block at a time."""
    sample_rate, duration = audio.read_header(source.path)
    channels = select_file_channels(source.path, 0, duration, source.analysis.channel)
    # Blocks are whole seconds, to hold whole frames, and equally long, so that each holds speech.
    block_seconds = math.ceil(duration / math.ceil(duration / MAX_BLOCK_SECONDS))
    hop = sample_rate * HOP_SECONDS
    block_powers = []
    for block in audio.stream_audio(source.path, block_size=block_seconds * sample_rate):
        samples = remove_hum(mix_channels(block, channels), sample_rate)
        starts = (np.arange(round(len(samples) / hop, 6) // 1) * hop).astype(int)
        frames = sliding_window_view(samples, min(len(samples), int(hop)))
        block_powers.append(frames[starts].var(axis=1))
    powers = np.concatenate(block_powers)
    if not np.any(powers > SILENCE_AMPLITUDE**2 / 4):
        raise AudioError("is silent")
    # Three frames span a period of the lowest voice.
    return np.convolve(powers, np.ones(3) / 3, mode="same")


def _find_utterances(powers: np.ndarray) -> list[TimeRange]:
    levels = 10 * np.log10(powers + 1e-20)
    threshold = _compute_pause_threshold(levels[powers > 0])
    phrases: list[TimeRange] = []
    for start, end in (find_runs(levels > threshold) * HOP_SECONDS).tolist():
        if phrases and start - phrases[-1][1] < MIN_PAUSE_SECONDS:
            phrases[-1] = phrases[-1][0], end
        else:
            phrases.append((start, end))
    phrases = [part for start, end in phrases for part in _split_long_phrase(levels, start, end)]
    utterances = _add_margins(_merge_short_phrases(phrases), len(levels) * HOP_SECONDS)
    return [(round(start, 2), round(end, 2)) for start, end in utterances]


def _compute_pause_threshold(levels: np.ndarray) -> float:
    noise_floor = np.percentile(levels, 5)
    # Most of a file may be a pause, so the loud level is taken from the frames above the noise.
    speech_levels = levels[levels > noise_floor + MIN_PAUSE_DEPTH_DB]
    has_speech = len(speech_levels) * HOP_SECONDS >= MIN_UTTERANCE_SECONDS
    loud_level = np.percentile(speech_levels if has_speech else levels, 90)
    threshold = max(loud_level - PAUSE_DEPTH_DB, noise_floor + NOISE_MARGIN_DB)
    return float(min(threshold, loud_level - MIN_PAUSE_DEPTH_DB))


def _split_long_phrase(levels: np.ndarray, start: float, end: float) -> Iterator[TimeRange]:
    """Split a phrase that has no pause, each time at the quietest permissible frame."""
    while end - start > MAX_UTTERANCE_SECONDS:
        earliest = start + TARGET_UTTERANCE_SECONDS
        latest = min(start + MAX_UTTERANCE_SECONDS, end - TARGET_UTTERANCE_SECONDS)
        first_index, stop_index = round(earliest / HOP_SECONDS), round(latest / HOP_SECONDS)
        split_time = (first_index + int(levels[first_index:stop_index].argmin())) * HOP_SECONDS
        yield start, split_time
        start = split_time
    yield start, end


def _merge_short_phrases(phrases: list[TimeRange]) -> list[TimeRange]:
    """Merge neighbors until each lasts a few seconds, and drop the fragments that remain."""
    merged: list[TimeRange] = []
    for start, end in phrases:
        if merged:
            previous_start, previous_end = merged[-1]
            is_either_short = (
                previous_end - previous_start < TARGET_UTTERANCE_SECONDS
                or end - start < MIN_UTTERANCE_SECONDS
            )
            is_close = start - previous_end < MAX_INNER_PAUSE_SECONDS
            if is_either_short and is_close and end - previous_start <= MAX_UTTERANCE_SECONDS:
                merged[-1] = previous_start, end
                continue
        merged.append((start, end))
    return [(start, end) for start, end in merged if end - start >= MIN_UTTERANCE_SECONDS]


def _add_margins(utterances: list[TimeRange], duration: float) -> Iterator[TimeRange]:
    """Widen each utterance to include soft onsets, but never past the middle of a pause."""
    midpoints = [(previous[1] + following[0]) / 2 for previous, following in pairwise(utterances)]
    limits = pairwise([0, *midpoints, duration])
    for (start, end), (earliest, latest) in zip(utterances, limits, strict=False):
        yield max(start - MARGIN_SECONDS, earliest), min(end + MARGIN_SECONDS, latest)
