"""Compare the lengths that WAV, AIFF, AVI and Ogg files state with the bytes that they hold.

FFmpeg reads such a file up to the shorter of the two, and reports nothing.
"""

import os
import re
from typing import BinaryIO, Literal

TRUNCATED = "is truncated: it ends before the length that it states. Copy or export it again"

# By file signature: the byte order of chunk sizes, and the identifier of the audio chunk.
CHUNK_LAYOUTS: dict[bytes, tuple[Literal["little", "big"], bytes]] = {
    b"RIFF": ("little", b"data"),
    b"RIFX": ("big", b"data"),
    b"FORM": ("big", b"SSND"),
}
FILE_HEADER_BYTES = 12
CHUNK_HEADER_BYTES = 8
# A program that writes to a pipe cannot know the size, and states 0, about 2**31 or about 2**32.
PLACEHOLDER_SIZES = (range(1), range(0x7F000000, 0x80000100), range(0xFFFF0000, 0x100000000))
# Some recorders pad a file to the end of a disk sector.
MAX_PADDING_BYTES = 512
OGG_HEADER_BYTES = 27
MAX_OGG_PAGE_BYTES = 65_307


def find_framing_fault(file: BinaryIO) -> str | None:
    """Return why `file` cannot be read whole, as a predicate of its path, or None."""
    signature = _read_bytes(file, 0, 4)
    if signature == b"OggS":
        return None if _ends_with_whole_ogg_page(file) else TRUNCATED
    if signature == b"RIFF" and _read_bytes(file, 8, 4) == b"AVI ":
        size = int.from_bytes(_read_bytes(file, 4, 4), "little")
        is_stated = not any(size in sizes for sizes in PLACEHOLDER_SIZES)
        return TRUNCATED if is_stated and size > file.seek(0, os.SEEK_END) else None
    if (audio_end := _find_stated_audio_end(file)) is None:
        return None
    if audio_end > file.seek(0, os.SEEK_END) + 1:
        return TRUNCATED
    if _read_bytes(file, audio_end, 4) == signature:
        return "is several files joined byte by byte: join them in an audio editor"
    # Only the WAV demuxer can be told to read past the stated length.
    if signature == b"FORM" and has_audio_past_data_chunk(file):
        return "holds more audio than its header states: export it again"
    return None


def has_audio_past_data_chunk(file: BinaryIO) -> bool:
    """Return whether the audio chunk is followed by bytes that are no chunk, tag or padding.

    A recorder that stops before its last update of the header leaves such a file.
    """
    if (audio_end := _find_stated_audio_end(file)) is None:
        return False
    trailing_byte_count = file.seek(0, os.SEEK_END) - audio_end
    if trailing_byte_count <= MAX_PADDING_BYTES:
        return False
    byte_order, _ = CHUNK_LAYOUTS[_read_bytes(file, 0, 4)]
    # Not every writer adds the pad byte after a chunk of odd size.
    for offset in (audio_end, audio_end - 1):
        header = _read_bytes(file, offset, CHUNK_HEADER_BYTES)
        fits = int.from_bytes(header[4:], byte_order) <= trailing_byte_count
        if header.startswith(b"ID3") or (fits and re.match(rb"[\w ]{4}", header)):
            return False
    return True


def _find_stated_audio_end(file: BinaryIO) -> int | None:
    """Return the offset after the audio chunk and its pad byte, or None if none is stated."""
    if (layout := CHUNK_LAYOUTS.get(_read_bytes(file, 0, 4))) is None:
        return None
    byte_order, audio_identifier = layout
    offset = FILE_HEADER_BYTES
    while re.match(rb"(?s)[ -~]{4}.{4}", header := _read_bytes(file, offset, CHUNK_HEADER_BYTES)):
        size = int.from_bytes(header[4:], byte_order)
        offset += CHUNK_HEADER_BYTES + size + size % 2
        if header.startswith(audio_identifier):
            return None if any(size in sizes for sizes in PLACEHOLDER_SIZES) else offset
    return None


def _ends_with_whole_ogg_page(file: BinaryIO) -> bool:
    file_size = file.seek(0, os.SEEK_END)
    tail = _read_bytes(file, max(0, file_size - MAX_OGG_PAGE_BYTES), MAX_OGG_PAGE_BYTES)
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < OGG_HEADER_BYTES:
        return False
    # The header's last byte counts the segments, and the size of each one follows.
    body_offset = OGG_HEADER_BYTES + page[OGG_HEADER_BYTES - 1]
    return body_offset + sum(page[OGG_HEADER_BYTES:body_offset]) <= len(page)


def _read_bytes(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)
