"""Decode clips of any length in bounded memory, in this process or ahead of use in workers."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched, pairwise

import numpy as np

from mi_lightning import audio
from mi_lightning.audio import AudioError
from mi_lightning.features.channels import select_file_channels
from mi_lightning.features.clip import AudioClip, ClipSource, NoSpeechError, load_clip
from mi_lightning.features.parallel import count_workers, create_pool

# A longer clip is analyzed in chunks, so that memory does not grow with its length.
MAX_UNSPLIT_SECONDS = 240
CHUNK_SECONDS = 60
# Workers decode this many clips ahead, leaving the longer ones to the consumer. So at most 1 GB of
# 16 kHz audio is waiting, and typically 50 MB.
PREFETCH_CLIP_COUNT = 256
MAX_PREFETCH_SECONDS = 60


@dataclass(frozen=True)
class ClipMetadata:
    """What is known of a clip whatever the extractor. `digest` is equal for equal audio."""

    digest: str
    native_rate: int
    clipped_fraction: float
    hum_removed: bool
    formant_ceiling: float
    chunk_count: int


def read_clip(source: ClipSource) -> Iterator[AudioClip | ClipMetadata | str]:
    """Yield the clip, or each chunk of a long one, and then its metadata or its problem."""
    digest, clipped_fractions, hum_removed = hashlib.sha256(), [], False
    try:
        native_rate, start, end = _resolve_source(source)
        is_split = end - start > MAX_UNSPLIT_SECONDS
        for clip in _load_chunks(source, start, end) if is_split else [load_clip(source)]:
            digest.update(clip.untrimmed_samples)
            clipped_fractions.append(clip.clipped_fraction)
            hum_removed |= clip.hum_removed
            yield clip
        if not clipped_fractions:
            raise NoSpeechError("is silent")
    except AudioError as error:
        yield str(error)
        return
    yield ClipMetadata(
        digest.hexdigest(),
        native_rate,
        float(np.mean(clipped_fractions)),
        hum_removed,
        source.analysis.formant_ceiling,
        chunk_count=math.ceil((end - start) / CHUNK_SECONDS) if is_split else 1,
    )


def read_clips(
    sources: Sequence[ClipSource], workers: int | None
) -> Iterator[tuple[int, AudioClip | ClipMetadata | str]]:
    """Yield the items of `read_clip` for each of `sources` in order, with that source's index."""
    worker_count = count_workers(workers, len(sources))
    prefetched = _prefetch_clips(sources, worker_count) if worker_count > 1 else iter(())
    for index, source in enumerate(sources):
        for item in next(prefetched, None) or read_clip(source):
            yield index, item


def _prefetch_clips(
    sources: Sequence[ClipSource], worker_count: int
) -> Iterator[list[AudioClip | ClipMetadata | str] | None]:
    """Yield `_read_short_clip` of each source. joblib alone would run ahead without a bound."""
    from joblib import delayed

    pool, ready = create_pool(worker_count, return_as="generator", batch_size="auto"), []
    for window in batched(sources, PREFETCH_CLIP_COUNT, strict=False):
        running = pool(delayed(_read_short_clip)(source) for source in window)
        yield from ready
        ready = list(running)
    yield from ready


def _read_short_clip(source: ClipSource) -> list[AudioClip | ClipMetadata | str] | None:
    with suppress(AudioError):
        _, start, end = _resolve_source(source)
        if end - start <= MAX_PREFETCH_SECONDS:
            return list(read_clip(source))
    return None


def _resolve_source(source: ClipSource) -> tuple[int, float, float]:
    """Return the native sample rate, and the start and end in seconds."""
    native_rate, file_duration = audio.read_header(source.path)
    return native_rate, *audio.resolve_time_range(source.start, source.end, file_duration)


def _load_chunks(source: ClipSource, start: float, end: float) -> Iterator[AudioClip]:
    """Yield the chunks that are not silent, all from the same channels."""
    channels = select_file_channels(source.path, start, end, source.analysis.channel)
    edges = np.linspace(start, end, math.ceil((end - start) / CHUNK_SECONDS) + 1).tolist()
    for chunk_start, chunk_end in pairwise(edges):
        with suppress(NoSpeechError):
            yield load_clip(replace(source, start=chunk_start, end=chunk_end), channels)
