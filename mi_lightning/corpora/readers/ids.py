"""Joining the ids in a file of embeddings or alignments to the rows of a corpus."""

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mi_lightning.errors import InputError


class IdMatch(NamedTuple):
    """For each row an index into the ids, or -1, and whether they are the rows' own ids."""

    indices: np.ndarray
    is_by_row_id: bool


def match_ids(
    ids: Sequence[str],
    rows: pd.DataFrame,
    path: Path,
    *,
    is_per_file: bool = False,
    is_required: bool = True,
) -> IdMatch:
    """Join by the key that matches the most: the rows' ids, or suffixes of their paths.

    Args:
        path: The source of `ids`, for messages.
        is_per_file: Whether an id may name a whole audio file, and so match all of its rows.
        is_required: Whether it is an error that no id matches.
    """
    id_index = pd.Index(list(map(_normalize_id, ids)), dtype="str")
    if not id_index.is_unique:
        duplicate = id_index[id_index.duplicated()][0]
        raise InputError(f"{path} has the id {duplicate!r} twice. Keep one.")
    candidates = list(_generate_row_keys(rows, id_index))
    if is_per_file and "recording_id" in rows:
        candidates.append(pd.Index(rows["recording_id"].astype("str").fillna("")))
    joins = [(id_index.get_indexer(keys), keys) for keys in candidates]
    indices, keys = max(joins, key=lambda join: len(np.unique(join[0][join[0] >= 0])))
    if is_required and (indices < 0).all():
        raise InputError(
            f"No id in {path} matches a row. It has ids such as {list(ids[:2])}, and the rows have "
            f"{rows['id'].head(2).tolist()}."
        )
    is_ambiguous = (indices >= 0) & keys.duplicated()
    if is_per_file:
        is_ambiguous &= ~rows["path"].fillna(rows["id"]).duplicated().to_numpy()
    if is_ambiguous.any():
        raise InputError(
            f"The id {keys[is_ambiguous][0]!r} in {path} matches several rows. Use each "
            f"row's own id, such as {rows['id'][is_ambiguous].iloc[0]!r}."
        )
    return IdMatch(indices, keys is candidates[0])


def _generate_row_keys(rows: pd.DataFrame, ids: pd.Index) -> Iterator[pd.Index]:
    """Yield the rows' ids, then suffixes of their paths with as many parts as `ids` have."""
    row_ids = pd.Index(list(map(_normalize_id, rows["id"].tolist())), dtype="str")
    yield row_ids
    if row_ids.isin(ids).all():
        return
    paths = [_normalize_id(path).split("/") for path in rows["path"].fillna(rows["id"]).tolist()]
    for depth in sorted(set(ids.str.count("/") + 1)):
        suffixes = pd.Index(["/".join(parts[-depth:]) for parts in paths], dtype="str")
        yield suffixes
        yield suffixes.str.replace(r"\.\w+$", "", regex=True)


def _normalize_id(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\\", "/").removeprefix("./")
