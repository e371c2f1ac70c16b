"""Locating a table's header among title rows, and naming its columns."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mi_lightning.corpora.cells import MISSING_MARKERS, normalize_column_name
from mi_lightning.errors import InputError

HEADER_SEARCH_ROWS = 50
# A row is scored on this many cells at each end, which bounds the cost for wide tables.
HEADER_SEARCH_COLUMNS = 50
PADDING_CHARACTERS = " \t\r\n\0\xa0\u200b\u3000"
# Text with a letter, other than a number in scientific notation or several cells run together.
_COLUMN_NAME = re.compile(r"(?![-+]?[\d.,]+e[-+]?\d+$)(?=[\W\d_]*+\w)[^;\t]*+$")


def score_header(row: Sequence[str], expected: Collection[str]) -> tuple[bool, int, int]:
    """Return whether `row` has an `expected` name, and its counts of names and of filled cells."""
    cells = [*row[:HEADER_SEARCH_COLUMNS], *row[HEADER_SEARCH_COLUMNS:][-HEADER_SEARCH_COLUMNS:]]
    names = [normalize_column_name(c) for c in cells if _COLUMN_NAME.match(c.strip().lower())]
    names = [name for name in names if name not in MISSING_MARKERS]
    return any(name in expected for name in names), len(names), sum(map(bool, cells))


def find_header_index(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    """Return the index of the first row with the highest `score_header`."""
    indices = range(min(len(rows), HEADER_SEARCH_ROWS))
    return max(indices, key=lambda index: score_header(rows[index], expected))


def build_text_table(
    path: Path, header: Sequence[str], columns: Sequence[pa.Array]
) -> pd.DataFrame:
    """Name and trim `columns`. Those without a name, such as pandas's index, are dropped."""
    if any(re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in header):
        raise InputError(f"{path} has no header: its first row holds numbers. Name the columns.")
    names = [normalize_column_name(name.strip(PADDING_CHARACTERS)) for name in header]
    named = [(name, cells) for name, cells in zip(names, columns, strict=False) if name]
    table = pa.table([trim_cells(cells) for _, cells in named], names=[name for name, _ in named])
    return table.to_pandas()


def trim_cells(cells: pa.Array) -> pa.Array:
    """Strip padding from text cells, and make the empty ones null. Floats are left as they are."""
    if pa.types.is_floating(cells.type):
        return cells
    cells = pc.call_function("utf8_trim", [cells], pc.TrimOptions(PADDING_CHARACTERS))
    is_empty = pc.call_function("equal", [cells, ""])
    if not pc.call_function("any", [is_empty]).as_py():
        return cells
    return pc.call_function("if_else", [is_empty, None, cells])
