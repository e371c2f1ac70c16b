"""Split clips into the chunks that a speech model accepts, and batch chunks of similar length."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mi_lightning.features.clip import AudioClip

# wav2vec 2.0 needs 0.025 s for its first frame.
MIN_CLIP_SECONDS = 0.05
# This is Whisper's window, and it bounds the memory of attention.
MAX_CHUNK_SECONDS = 30.0
# Chunks are sorted within this much audio, which takes 115 MB at 16 kHz.
SORT_WINDOW_SECONDS = 1800


@dataclass(frozen=True)
class AudioChunk:
    """Part of clip number `clip_index`, which begins `start` seconds into its file."""

    clip_index: int
    start: float
    samples: np.ndarray
    sample_rate: int

    @property
    def duration(self) -> float:
        return len(self.samples) / self.sample_rate


@dataclass(frozen=True)
class BatchLimits:
    """The size of a batch.

    Attributes:
        max_seconds: The audio in a batch, padding included. A longer chunk runs alone.
        min_length_ratio: The length of its shortest chunk over that of its longest.
        min_padded_seconds: The length to which the model pads every chunk.
    """

    max_seconds: float
    min_length_ratio: float
    min_padded_seconds: float = 0.0


def split_clip(clip: AudioClip, clip_index: int) -> list[AudioChunk]:
    """Split the untrimmed clip into equal chunks of at most 30 s, omitting digital silence."""
    samples, sample_rate = clip.untrimmed_samples, clip.sample_rate
    chunks, start = [], clip.start
    for part in np.array_split(samples, math.ceil(len(samples) / sample_rate / MAX_CHUNK_SECONDS)):
        if len(part) >= MIN_CLIP_SECONDS * sample_rate and np.ptp(part):
            chunks.append(AudioChunk(clip_index, start, part, sample_rate))
        start += len(part) / sample_rate
    return chunks


def batch_chunks(chunks: Iterable[AudioChunk], limits: BatchLimits) -> Iterator[list[AudioChunk]]:
    """Yield every chunk once, in batches whose first chunk is their longest."""
    window, window_seconds = [], 0.0
    for chunk in chunks:
        window.append(chunk)
        window_seconds += chunk.duration
        if window_seconds >= SORT_WINDOW_SECONDS:
            yield from _batch_window(window, limits)
            window, window_seconds = [], 0.0
    yield from _batch_window(window, limits)


def _batch_window(window: list[AudioChunk], limits: BatchLimits) -> Iterator[list[AudioChunk]]:
    batch, batch_length = [], 0.0
    for chunk in sorted(window, key=lambda chunk: -chunk.duration):
        length = max(chunk.duration, limits.min_padded_seconds)
        is_full = (len(batch) + 1) * batch_length > limits.max_seconds
        if batch and (is_full or length < limits.min_length_ratio * batch_length):
            yield batch
            batch = []
        if not batch:
            batch_length = length
        batch.append(chunk)
    if batch:
        yield batch
