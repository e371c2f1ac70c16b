"""The sample rate and true duration of a file, from its packets rather than from its header."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mi_lightning.audio.container import (
    AudioError,
    decode_packets,
    open_audio_stream,
    stat_regular_file,
)
from mi_lightning.audio.framing import TRUNCATED

if TYPE_CHECKING:
    import av
    from av.container import InputContainer

MAX_DURATION_HOURS = 48
# Matroska rounds timestamps to 1 ms. A larger step between packets is a discontinuity.
MAX_TIMESTAMP_ERROR_SECONDS = 0.005
# A stated duration may include or omit the encoder's delay and padding.
MAX_DURATION_ERROR_SECONDS = 0.1
# Demuxers skip damaged packets, which leaves a gap. A browser's timestamps jitter by less.
MAX_GAP_SECONDS = 0.2


class AudioHeader(NamedTuple):
    """A file's sample rate in Hz and its duration in seconds."""

    sample_rate: int
    duration: float


@dataclass(frozen=True)
class StreamInfo:
    """What decoding a time range needs to know about a file.

    Attributes:
        origin: The timestamp of the first sample in seconds, or None if timestamps do not count
            samples, as in joined files, so that seeking is unsafe.
        checkpoints: Without an `origin`, the packet index and sample index of about each second.
    """

    sample_rate: int
    channel_count: int
    duration: float
    origin: float | None
    checkpoints: list[tuple[int, int]]


def read_header(path: str | Path) -> AudioHeader:
    """Return the sample rate and duration of `path`, also where it states none or a wrong one.

    Raises:
        AudioError: If the file is unreadable, is not audio, or is truncated.
    """
    info = read_stream_info(path)
    return AudioHeader(info.sample_rate, info.duration)


def read_sample_rate(path: str | Path) -> int:
    """Return the sample rate of `path` in Hz, in a time that does not depend on its length."""
    return _decode_first_frame(path).sample_rate


def read_stream_info(path: str | Path) -> StreamInfo:
    """Scan the packets of `path`, once per process while the file is unchanged."""
    status = stat_regular_file(path)
    revision = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return _scan_file(os.fspath(path), revision)


@lru_cache(maxsize=1024)
def _scan_file(path: str, revision: tuple[int, ...]) -> StreamInfo:
    first_frame = _decode_first_frame(path)
    rate, origin = first_frame.sample_rate, first_frame.time

    with open_audio_stream(path) as (container, stream):
        end_time = _scan_timestamps(container, stream)
        stated_duration = _get_stated_duration(container, stream)
        is_single_stream = len(container.streams) == 1
        # A seek in a compressed WAV file uses its byte rate, which the header rounds.
        if container.format.name == "wav" and not stream.cctx.name.startswith("pcm"):
            origin = None
    checkpoints = []
    if origin is None or end_time is None:
        sample_count, checkpoints = _count_samples(path, rate)
        duration, origin = sample_count / rate, None
        if is_single_stream and stated_duration - duration > MAX_GAP_SECONDS:
            raise AudioError(f"is damaged: {duration:.2f} of its {stated_duration:.2f} s remain")
    elif abs(end_time - origin - stated_duration) <= MAX_DURATION_ERROR_SECONDS:
        duration = min(stated_duration, end_time - origin)
    else:
        duration = end_time - origin
    if duration > MAX_DURATION_HOURS * 3600:
        raise AudioError(f"lasts over {MAX_DURATION_HOURS} hours: split it")
    return StreamInfo(rate, first_frame.layout.nb_channels, duration, origin, checkpoints)


def _decode_first_frame(path: str | Path) -> av.AudioFrame:
    with open_audio_stream(path) as (container, stream):
        for frame in decode_packets(container.demux(stream)):
            return frame
    raise AudioError("is empty")


def _count_samples(path: str, sample_rate: int) -> tuple[int, list[tuple[int, int]]]:
    """Decode all of `path`, and return its number of samples and its checkpoints."""
    sample_count, checkpoints = 0, [(0, 0)]

    def record_checkpoints(packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
        for packet_index, packet in enumerate(packets):
            if packet.size and sample_count >= checkpoints[-1][1] + sample_rate:
                checkpoints.append((packet_index, sample_count))
            yield packet

    with open_audio_stream(path) as (container, stream):
        for frame in decode_packets(record_checkpoints(container.demux(stream))):
            sample_count += frame.samples
        # Each part of a chained Ogg file brings its own codebooks, so no packet may be skipped.
        return sample_count, [] if container.format.name == "ogg" else checkpoints


def _scan_timestamps(container: InputContainer, stream: av.AudioStream) -> float | None:
    """Return the time at which `stream` ends, or None if its timestamps are not contiguous.

    Raises:
        AudioError: If packets are missing, in the middle or at the end.
    """
    # Where only the container states a duration, it is that of its longest stream.
    streams = [stream] if stream.duration else list(container.streams)
    time_bases = {each.index: float(each.time_base or 0) for each in streams}
    earliest, latest, audio_end, is_contiguous = 0.0, 0.0, None, True
    for packet in container.demux(*streams):
        if not packet.size:
            continue
        if packet.pts is None:
            if packet.stream_index == stream.index:
                return None
            continue
        start = packet.pts * time_bases[packet.stream_index]
        end = start + (packet.duration or 0) * time_bases[packet.stream_index]
        earliest, latest = min(earliest, start), max(latest, end)
        if packet.stream_index != stream.index:
            continue
        # The WAV demuxer also flags the last packet of a file that states no length.
        if packet.is_corrupt and container.format.name != "wav":
            raise AudioError(TRUNCATED)
        if audio_end is not None and abs(start - audio_end) > MAX_TIMESTAMP_ERROR_SECONDS:
            is_contiguous = False
            if (gap := start - audio_end) > MAX_GAP_SECONDS:
                raise AudioError(f"is damaged: {gap:.2f} s are missing at {audio_end:.2f} s")
        audio_end = end
    if _get_stated_duration(container, stream) > latest - earliest + MAX_DURATION_ERROR_SECONDS:
        raise AudioError(TRUNCATED)
    return audio_end if is_contiguous else None


def _get_stated_duration(container: InputContainer, stream: av.AudioStream) -> float:
    """Return the duration that the file states, or NaN if FFmpeg only estimated one."""
    import av

    if container.duration_estimation_method != "stream":
        return math.nan
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or math.nan) / av.time_base
