"""The format of a clip's cache entry: its metadata, and any number of named buffers."""

import io
import json
from collections.abc import Mapping
from dataclasses import astuple

from mi_lightning.features.clip_reader import ClipMetadata


def encode_entry(metadata: ClipMetadata, buffers: Mapping[str, bytes]) -> bytes:
    """Return a line of JSON with `metadata` and each buffer's size, followed by the buffers."""
    header = json.dumps([astuple(metadata), {key: len(each) for key, each in buffers.items()}])
    return b"".join([header.encode(), b"\n", *buffers.values()])


def decode_entry(entry: bytes | None) -> tuple[ClipMetadata | None, dict[str, bytes]]:
    """Invert `encode_entry`. An absent entry has no metadata and no buffers."""
    if entry is None:
        return None, {}
    stream = io.BytesIO(entry)
    metadata, sizes = json.loads(stream.readline())
    return ClipMetadata(*metadata), {key: stream.read(size) for key, size in sizes.items()}
