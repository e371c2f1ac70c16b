"""Decode a time range of a file to floating-point samples, and resample them."""

import math
from bisect import bisect
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import soxr

from mi_lightning.audio.container import AudioError, decode_packets, open_audio_stream
from mi_lightning.audio.header import MAX_GAP_SECONDS, StreamInfo, read_stream_info

if TYPE_CHECKING:
    import av

# A compressed frame depends on earlier ones, so decoding starts this far before `start`.
PRE_ROLL_SECONDS = 0.5
# The long-term predictor of GSM takes over a second to converge.
PRE_ROLL_CHECKPOINTS = 3
# Annotations are rounded, so `end` may lie this far past the end of the file.
MAX_OVERRUN_SECONDS = 0.5


def resolve_time_range(start: float, end: float, duration: float) -> tuple[float, float]:
    """Replace NaN by that end of a file of `duration` seconds, and check the range."""
    start = 0.0 if math.isnan(start) else start
    end = duration if math.isnan(end) else end
    if not 0 <= start < min(end, duration):
        raise AudioError(f"has no audio from {start:g} to {end:g} s: it lasts {duration:.2f} s")
    if end > duration + MAX_OVERRUN_SECONDS:
        raise AudioError(
            f"lasts {duration:.2f} s, but `end` is {end:g}. Give `start` and `end` in seconds"
        )
    return start, min(end, duration)


def read_audio(path: str | Path, start: float = math.nan, end: float = math.nan) -> np.ndarray:
    """Decode from `start` to `end`, in seconds, where NaN means that end of the file.

    Returns:
        float32 samples at the file's own rate, shape (channel_count, sample_count), with full
        scale at 1.

    Raises:
        AudioError: If any part of the range cannot be decoded.
    """
    (samples,) = stream_audio(path, start, end, block_size=math.inf)
    return samples


def stream_audio(
    path: str | Path, start: float = math.nan, end: float = math.nan, *, block_size: float
) -> Iterator[np.ndarray]:
    """Yield what `read_audio` returns in blocks of `block_size` samples. The last is shorter."""
    info = read_stream_info(path)
    start, end = resolve_time_range(start, end, info.duration)
    first_index = round(start * info.sample_rate)
    stop_index = math.inf if end == info.duration else round(end * info.sample_rate)

    chunks, buffered_count, is_empty = [], 0, True
    for index, frame in _decode_frames(path, info, start):
        if index >= stop_index:
            break
        if index + frame.samples <= first_index:
            continue
        chunk = _convert_frame(frame, info)
        chunks.append(
            chunk[:, max(0, first_index - index) : int(min(frame.samples, stop_index - index))]
        )
        buffered_count += chunks[-1].shape[1]
        while buffered_count > block_size:
            block, remainder = np.split(np.hstack(chunks), [int(block_size)], axis=1)
            chunks, buffered_count, is_empty = [remainder], remainder.shape[1], False
            yield _scale_samples(block)
    if buffered_count:
        yield _scale_samples(np.hstack(chunks))
    elif is_empty:
        raise AudioError(f"has no audio from {start:g} to {end:g} s")


def resample_audio(samples: np.ndarray, source_rate: int, target_rate: int) -> np.ndarray:
    """Resample one channel from `source_rate` to `target_rate`, in Hz."""
    if source_rate == target_rate:
        return samples
    return soxr.resample(samples, source_rate, target_rate)


def _decode_frames(
    path: str | Path, info: StreamInfo, start: float
) -> Iterator[tuple[int, av.AudioFrame]]:
    """Yield each frame with the index of its first sample, from `start` seconds or earlier."""
    import av

    with open_audio_stream(path) as (container, stream):
        packets = container.demux(stream)
        index, frames = _skip_to_checkpoint(packets, info, start), decode_packets(packets)
        if info.origin is not None and start > 2 * PRE_ROLL_SECONDS:
            first_time = math.inf
            with suppress(av.FFmpegError, StopIteration):
                target = info.origin + start - PRE_ROLL_SECONDS
                container.seek(int(target / float(stream.time_base or 1)), stream=stream)
                first_frame = next(frames)
                first_time = (first_frame.time or math.inf) - info.origin
            if first_time > start:
                # The seek failed or overshot, so decode from the beginning.
                yield from _decode_frames(path, info, 0)
                return
            index, frames = round(first_time * info.sample_rate), chain([first_frame], frames)
        for frame in frames:
            yield index, frame
            index += frame.samples
    # A decoder may drop a damaged frame without an error.
    if (missing_seconds := info.duration - index / info.sample_rate) > MAX_GAP_SECONDS:
        raise AudioError(f"is damaged: {missing_seconds:.2f} s of it cannot be decoded")


def _skip_to_checkpoint(packets: Iterator[av.Packet], info: StreamInfo, start: float) -> int:
    """Advance `packets` to the last checkpoint before `start`, and return its sample index."""
    position = bisect(info.checkpoints, start * info.sample_rate, key=itemgetter(1)) - 1
    if position <= PRE_ROLL_CHECKPOINTS + 1:
        return 0
    positions = 1, position - PRE_ROLL_CHECKPOINTS, position
    first, pre_roll, target = (info.checkpoints[each][0] for each in positions)
    # The first second is decoded too, because a decoder discards its initial delay only once.
    decoded = chain(islice(packets, first), islice(packets, pre_roll - first, target - first))
    deque(decode_packets(decoded), maxlen=0)
    return info.checkpoints[position][1]


def _convert_frame(frame: av.AudioFrame, info: StreamInfo) -> np.ndarray:
    """Return the samples of `frame` in their own type, shape (channel_count, sample_count)."""
    if (frame.sample_rate, frame.layout.nb_channels) != (info.sample_rate, info.channel_count):
        raise AudioError("changes its sample rate or channel count partway: export it again")
    samples = frame.to_ndarray()
    return samples if frame.format.is_planar else samples.reshape(-1, info.channel_count).T


def _scale_samples(samples: np.ndarray) -> np.ndarray:
    """Convert integer or floating-point samples to float32, with full scale at 1."""
    scaled = samples.astype(np.float32, order="C")
    if samples.dtype.kind == "f":
        if not np.isfinite(scaled).all():
            raise AudioError("holds samples that are not numbers")
        return scaled
    scaled /= 2 ** (8 * samples.itemsize - 1)
    return scaled - 1 if samples.dtype.kind == "u" else scaled
