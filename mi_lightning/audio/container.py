"""Open one local file with FFmpeg, and decode the packets of its audio track."""

import io
import os
import stat
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from mimetypes import MimeTypes
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mi_lightning.audio.framing import find_framing_fault, has_audio_past_data_chunk
from mi_lightning.errors import InputError

if TYPE_CHECKING:
    # PyAV is imported on first use, since a job whose features are cached decodes nothing.
    import av
    from av.container import InputContainer

DEMUXER_OPTIONS = {
    # Python opens the file and FFmpeg may open nothing, so a playlist, a concat script or an
    # external reference reaches neither the network nor another file.
    "protocol_whitelist": "none",
    # By default FFmpeg searches 16-bit PCM for a disguised DTS stream, which takes 20 ms a file.
    "max_probe_packets": "1",
}
# Up to this score, of 100, FFmpeg itself regards the detected format as a guess.
MAX_GUESS_SCORE = 25
MP3_TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")


class AudioError(InputError):
    """A recording that cannot be used. The message is a predicate of its path: "is silent"."""


class _DemuxerInput(io.BufferedReader):
    """A file that reports an impossible seek as FFmpeg expects. PyAV prints an exception."""

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        try:
            return super().seek(offset, whence)
        except OSError:
            return -1


def guess_media_type(path: str | Path) -> str:
    """Return the MIME type that the name of `path` implies, or "" for none or a compressed file."""
    mime_type, compression = _get_mime_types().guess_file_type(path)
    return "" if compression else mime_type or ""


def is_audio_file(path: str | Path) -> bool:
    """Return whether `path` is meant to be a recording, damaged or not.

    A name with an audio, video, text or image MIME type decides without any I/O. Any other file
    is probed by its content.
    """
    category = guess_media_type(path).partition("/")[0]
    if category in ("audio", "video", "text", "image"):
        return category in ("audio", "video")
    try:
        with _open_container(path, check_framing=False) as container:
            return bool(container.streams.audio) and container.probe_score > MAX_GUESS_SCORE
    except AudioError:
        return False


@contextmanager
def open_audio_stream(path: str | Path) -> Generator[tuple[InputContainer, av.AudioStream]]:
    """Open the audio track of `path`. Errors inside the block also become AudioError."""
    with _open_container(path, check_framing=True) as container:
        streams = [stream for stream in container.streams.audio if stream.cctx is not None]
        if not streams:
            raise AudioError("has no audio track that can be decoded")
        if len(streams) > 1:
            raise AudioError(f"has {len(streams)} audio tracks: export the one to be measured")
        if streams[0].cctx.name == "flac":
            streams[0].cctx.options = {"err_detect": "crccheck+explode"}
        yield container, streams[0]


def decode_packets(packets: Iterable[av.Packet]) -> Iterator[av.AudioFrame]:
    """Decode `packets`, allowing for the bytes other than audio that MP3 files hold.

    A tag between two joined files becomes one frame of silence. Bytes after the last frame are
    ignored.

    Raises:
        av.FFmpegError: If any other packet is invalid.
    """
    import av

    frame, deferred_error = None, None
    for packet in packets:
        if deferred_error and packet.size:
            raise deferred_error
        try:
            for frame in packet.decode():
                yield frame
        except av.InvalidDataError as error:
            if packet.stream is None or not packet.stream.cctx.name.startswith("mp3"):
                raise
            if not bytes(packet).startswith(MP3_TAG_SIGNATURES):
                deferred_error = error
            elif frame is not None:
                # The tag shares its packet with a frame, whose duration later times include.
                silence = av.AudioFrame.from_ndarray(
                    np.zeros_like(frame.to_ndarray()), frame.format, frame.layout
                )
                silence.sample_rate = frame.sample_rate
                yield silence


def stat_regular_file(path: str | Path) -> os.stat_result:
    """Return the status of `path`, or raise AudioError unless it is a regular file."""
    with translate_audio_errors():
        status = os.stat(path)  # noqa: PTH116 - constructing a Path costs more than the call
    if not stat.S_ISREG(status.st_mode):
        raise AudioError("is not a file")
    return status


@contextmanager
def translate_audio_errors() -> Generator[None]:
    """Raise the errors of the file system as AudioError."""
    try:
        yield
    except FileNotFoundError:
        raise AudioError("does not exist") from None
    except OSError as error:
        raise AudioError(f"cannot be read: {error.strerror}") from None


@contextmanager
def _open_container(path: str | Path, *, check_framing: bool) -> Generator[InputContainer]:
    import av

    if not stat_regular_file(path).st_size:
        raise AudioError("is empty")
    with translate_audio_errors(), _DemuxerInput(io.FileIO(path)) as file:
        if check_framing and (fault := find_framing_fault(file)):
            raise AudioError(fault)
        ignore_length = check_framing and has_audio_past_data_chunk(file)
        options = DEMUXER_OPTIONS | ({"ignore_length": "1"} if ignore_length else {})
        file.seek(0)
        try:
            with av.open(file, "r", container_options=options) as container:
                yield container
        except av.FFmpegError as error:
            raise AudioError(f"is damaged, or is not an audio file ({error.strerror})") from None


@cache
def _get_mime_types() -> MimeTypes:
    """Return Python's own table, which unlike the system's is the same on every machine."""
    return MimeTypes()
