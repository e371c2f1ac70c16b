"""A user's frame-level embeddings or tokens: one array for each id, loaded one at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from mi_lightning.corpora.readers.embeddings import (
    EmbeddingSource,
    check_numbers,
    translate_read_errors,
)
from mi_lightning.corpora.readers.ids import match_ids
from mi_lightning.errors import InputError

# Codecs have up to 32 codebooks. Wider integer arrays are quantized vectors, or are transposed.
MAX_CODEBOOKS = 32


@dataclass(frozen=True)
class SequenceEmbedding:
    """Arrays of shape (time, width). Frame i is centered (i + 0.5) / frame_rate s into its row.

    Attributes:
        index_by_row_id: The index in `source` of each row that has an array.
        is_tokens: Whether the arrays hold integer codes, with one column for each codebook.
    """

    path: Path
    source: EmbeddingSource
    frame_rate: float
    index_by_row_id: Mapping[str, int]
    width: int
    is_tokens: bool

    def load_frames(self, row_id: str) -> np.ndarray:
        """Return floats of shape (time, width), NaN for infinities and for negative tokens."""
        index = self.index_by_row_id[row_id]
        frames = _load_array(self.path, self.source, index)
        if frames.shape[1] != self.width or _holds_integers(frames) != self.is_tokens:
            raise InputError(
                f"In {self.path}, {self.source.ids[index]!r} is {frames.dtype} of shape "
                f"{frames.shape}, and another id has {self.width} columns. Save every array as "
                "(time, width), with one width and one type."
            )
        if self.is_tokens:
            # Batches are commonly padded with -1 or -100.
            return np.where(frames < 0, np.nan, frames.astype(np.float64))
        frames = frames.astype(np.promote_types(frames.dtype, np.float32), copy=False)
        return np.where(np.isfinite(frames), frames, np.nan)


def join_sequences(
    path: Path, source: EmbeddingSource, frame_rate: float, rows: pd.DataFrame
) -> SequenceEmbedding:
    """Match the ids of `source` to `rows`. The first array sets the width and the type."""
    if not 0 < frame_rate < np.inf:
        raise InputError(f"The frame rate of {path} is {frame_rate:g}. Give frames per second.")
    indices = match_ids(source.ids, rows, path).indices
    index_by_row_id = {
        row_id: index
        for row_id, index in zip(rows["id"].tolist(), indices.tolist(), strict=True)
        if index >= 0
    }
    first = _load_array(path, source, next(iter(index_by_row_id.values())))
    is_tokens = _holds_integers(first)
    if is_tokens and first.shape[1] > MAX_CODEBOOKS:
        raise InputError(
            f"{path} holds integers of shape {first.shape}, and tokens may have {MAX_CODEBOOKS} "
            "codebooks. Save tokens as (time, codebooks), and measurements as floats."
        )
    return SequenceEmbedding(path, source, frame_rate, index_by_row_id, first.shape[1], is_tokens)


def _holds_integers(array: np.ndarray) -> bool:
    return array.dtype.kind in "iub"


def _load_array(path: Path, source: EmbeddingSource, index: int) -> np.ndarray:
    with translate_read_errors(path):
        array = np.asarray(source.load_array(index))
    # A model returns a leading batch axis of length 1.
    while array.ndim > 2 and len(array) == 1:
        array = array[0]
    if (
        array.ndim == 2
        and len(array) == 1
        and array.size > MAX_CODEBOOKS
        and _holds_integers(array)
    ):
        array = array[0]
    if array.ndim not in (1, 2):
        raise InputError(
            f"In {path}, {source.ids[index]!r} has the shape {array.shape}. With a frame rate, "
            "each id needs an array of shape (time,) or (time, width)."
        )
    frames = array[:, None] if array.ndim == 1 else array
    check_numbers(path, frames)
    return frames
