"""Reading a user's vectors, and joining them to a corpus's rows by id. Nothing is unpickled."""

import zlib
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.lib.npyio import NpzFile

from mi_lightning.corpora.cells import format_cells, normalize_column_name
from mi_lightning.corpora.corpus import RESERVED_COLUMNS
from mi_lightning.corpora.disk import list_files, resolve_parent
from mi_lightning.corpora.readers.delimited import MAX_COLUMN_COUNT
from mi_lightning.corpora.readers.ids import match_ids
from mi_lightning.corpora.readers.tabular import PARQUET_SUFFIXES
from mi_lightning.corpora.readers.text import read_text_file
from mi_lightning.errors import InputError, build_unknown_name_error

FRAME_RATE_KEY = "frame_rate"


class EmbeddingSource(NamedTuple):
    """The ids in a file, a function that loads the array of one by index, and any frame rate."""

    ids: Sequence[str]
    load_array: Callable[[int], np.ndarray]
    frame_rate: float | None = None


def read_embedding(
    path: str | Path,
    corpus_rows: pd.DataFrame,
    pool_frames: Callable[[np.ndarray], np.ndarray] | None = None,
) -> pd.DataFrame:
    """Return each row's vector, in columns "0", "1" and so on, or NaN where the file has none.

    The file's ids are the rows' ids, or suffixes of their paths, with or without the extension.

    Args:
        pool_frames: Reduces an array of shape (time, width) to a vector. Without it, such an
            array is an error. The result's `attrs["is_pooled"]` says whether it was used.
    """
    path = resolve_parent(path)
    with translate_read_errors(path):
        source = open_embedding(path)
        indices = match_ids(source.ids, corpus_rows, path).indices
        vectors, is_pooled = _load_vectors(path, source, indices[indices >= 0], pool_frames)
    values = np.full((len(indices), vectors.shape[1]), np.nan)
    values[indices >= 0] = vectors
    values[np.isinf(values)] = np.nan
    columns = list(map(str, range(values.shape[1])))
    table = pd.DataFrame(values, corpus_rows.index, columns, copy=False)
    table.attrs["is_pooled"] = is_pooled
    return table


@contextmanager
def translate_read_errors(path: Path) -> Generator[None]:
    """Turn the errors of NumPy and Arrow on a damaged file into an InputError."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error, pa.ArrowException) as error:
        if "pickle" in str(error).lower():
            raise InputError(
                f"{path} is not a plain NumPy file, or holds Python objects, which are never "
                "unpickled. Save ids as np.array(ids, dtype=str), and vectors as floats. Save "
                "arrays of different lengths with np.savez(file, **array_by_id)."
            ) from None
        raise InputError(f"{path} cannot be read: {error}") from None


def check_numbers(path: Path, array: np.ndarray) -> None:
    """Raise InputError unless the last axis of `array` is a usable vector."""
    if array.dtype.kind not in "fiub" or not 0 < array.shape[-1] <= MAX_COLUMN_COUNT:
        raise InputError(f"The vectors in {path} must each hold 1 to {MAX_COLUMN_COUNT:,} numbers.")


def _load_vectors(
    path: Path,
    source: EmbeddingSource,
    indices: np.ndarray,
    pool_frames: Callable[[np.ndarray], np.ndarray] | None,
) -> tuple[np.ndarray, bool]:
    vectors, pooled = [], []
    for index in indices.tolist():
        array = np.atleast_1d(np.squeeze(source.load_array(index)))
        is_pooled = array.ndim == 2 and array.dtype.kind == "f" and len(array) > 0
        if pool_frames and is_pooled:
            pooled.append(len(vectors))
        vectors.append(pool_frames(array) if pool_frames and is_pooled else array)
    for position, index in enumerate(indices.tolist()):
        if pool_frames and pooled and len(vectors[position]) != len(vectors[pooled[0]]):
            # A sequence of one frame looks like a vector.
            vectors[position] = pool_frames(np.atleast_2d(vectors[position]))
        if vectors[position].shape != (vectors[0].size,):
            raise InputError(
                f"In {path}, {source.ids[index]!r} has the shape {source.load_array(index).shape}. "
                "Each id needs a vector, or floats of shape (time, width), all of one width. For "
                "tokens or single frames, set level=frame and frame_rate."
            )
    check_numbers(path, vectors[0])
    return np.stack(vectors), bool(pooled)


def open_embedding(path: Path) -> EmbeddingSource:
    """List the ids in `path`, without loading an array where the format allows that."""
    if path.is_dir():
        files = [file for file in list_files(path)[0] if file.extension == "npy"]
        ids = ["/".join([*file.directories, file.stem]) for file in files]
        return EmbeddingSource(ids, lambda index: np.load(files[index].path, allow_pickle=False))
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    openers = {".npz": _open_npz, ".npy": _open_npy} | dict.fromkeys(
        PARQUET_SUFFIXES, _open_parquet
    )
    if open_file := openers.get(path.suffix.lower()):
        return open_file(path)
    raise InputError(f"Save {path} as .npz, .npy or Parquet, or as a directory of ID.npy files.")


def _open_npz(path: Path) -> EmbeddingSource:
    arrays = NpzFile(path, allow_pickle=False)  # ty: ignore[invalid-argument-type] (it takes paths)
    names = [name for name in arrays if name != FRAME_RATE_KEY]
    frame_rate = float(arrays[FRAME_RATE_KEY].item()) if FRAME_RATE_KEY in arrays else None
    id_key = next((name for name in names if name.lower() in ("ids", "id", "paths", "path")), None)
    if id_key is None and len(names) > 2:
        return EmbeddingSource(names, lambda index: arrays[names[index]], frame_rate)
    with arrays:
        keys = [name for name in names if name != id_key]
        keys = [name for name in keys if name in ("vectors", "embeddings")] or keys
        if id_key is None or len(keys) != 1:
            raise InputError(
                f"{path} holds {', '.join(names)}. Rows are never joined by position: "
                "save it with np.savez(file, ids=ids, vectors=vectors)."
            )
        ids = arrays[id_key].astype(str).ravel().tolist()
        return _build_matrix_source(path, ids, arrays[keys[0]])._replace(frame_rate=frame_rate)


def _open_npy(path: Path) -> EmbeddingSource:
    id_paths = [path.with_suffix(".ids.txt"), path.with_suffix(".txt"), path.with_name("ids.txt")]
    if not (id_path := next(filter(Path.is_file, id_paths), None)):
        raise InputError(
            f"{path} has no ids, and rows are never joined by position. "
            f"List each vector's id, one per line, in {id_paths[0]}."
        )
    ids = [line.strip() for line in read_text_file(id_path).strip().splitlines()]
    return _build_matrix_source(path, ids, np.load(path, mmap_mode="r", allow_pickle=False))


def _open_parquet(path: Path) -> EmbeddingSource:
    table = pq.ParquetFile(path).read()
    columns = dict(zip(map(normalize_column_name, table.column_names), table.columns, strict=True))
    if not (id_key := next((name for name in ("id", "path") if name in columns), None)):
        raise InputError(f"{build_unknown_name_error('column', 'id', columns)} Add one to {path}.")
    ids = format_cells(columns[id_key].to_pandas(integer_object_nulls=True)).fillna("").tolist()
    list_columns = [cells for cells in columns.values() if pa.types.is_nested(cells.type)]
    float_columns = [
        cells
        for name, cells in columns.items()
        if pa.types.is_floating(cells.type) and name not in RESERVED_COLUMNS
    ]
    if len(list_columns) > 1 or not (list_columns or float_columns):
        raise InputError(f"{path} needs one column of lists, or a float column per dimension.")
    if not list_columns:
        return EmbeddingSource(ids, np.column_stack(float_columns).__getitem__)
    valid_indices = np.flatnonzero(list_columns[0].is_valid())
    vectors = list_columns[0].to_numpy()[valid_indices]
    return EmbeddingSource(
        [ids[index] for index in valid_indices], lambda index: _stack_nested(vectors[index])
    )


def _build_matrix_source(path: Path, ids: list[str], vectors: np.ndarray) -> EmbeddingSource:
    vector_count = len(vectors) if vectors.ndim else 0
    if len(ids) != vector_count:
        raise InputError(
            f"{path} has {vector_count:,} vectors and {len(ids):,} ids. Give each vector one id."
        )
    return EmbeddingSource(ids, vectors.__getitem__)


def _stack_nested(cell: np.ndarray) -> np.ndarray:
    """Arrow returns a list of lists as an array of arrays."""
    return np.stack(list(cell)) if cell.dtype == object and len(cell) else cell
