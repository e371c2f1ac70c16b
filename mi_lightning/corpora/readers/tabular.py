"""Reading the cells of a table from any supported file format."""

import csv
import json
import re
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from mi_lightning.corpora.cells import normalize_column_name
from mi_lightning.corpora.readers.delimited import read_delimited
from mi_lightning.corpora.readers.header import trim_cells
from mi_lightning.corpora.readers.json_lines import is_json_lines, read_json_lines
from mi_lightning.corpora.readers.text import check_file_size
from mi_lightning.corpora.readers.workbook import WORKBOOK_SUFFIXES, read_workbook
from mi_lightning.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".pq")
MAX_CAUSE_CHARACTERS = 300
_READ_ERRORS = (CalamineError, pa.ArrowException, csv.Error, OSError, EOFError, zlib.error)
_SUMMARY_CELL = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)
# These may follow such a row. Alone they could be a speaker's initials or name.
_STATISTIC_CELL = re.compile(
    r"(s[de]m?|st?d\.? ?(dev)?|median|min|max|range|n|count):?", re.IGNORECASE
)
MAX_SUMMARY_ROWS = 8


class TableFile(NamedTuple):
    """The content of a table file.

    Attributes:
        rows: Indexed by row number from 1, without empty rows. Cells are trimmed text, or
            missing if empty. A column may also be floats.
        notes: What a result must state about how the file was read.
        input_files: The file, and any companion that it refers to.
    """

    rows: pd.DataFrame
    notes: list[str]
    input_files: list[Path]


def read_table_file(
    path: Path,
    expected: Collection[str],
    sheet: str | None = None,
    text_columns: Collection[str] | None = None,
) -> TableFile:
    """Read a CSV, TSV, Excel, Parquet or JSON Lines file.

    Args:
        path: The file.
        expected: The header is the row that holds one of these names, or else the most names.
        sheet: The worksheet to read from a workbook.
        text_columns: If given, the other columns of a text file may be converted to floats while
            parsing, which is several times faster but loses the cells' spelling.
    """
    if not path.is_file():
        raise InputError(
            f"There is no file {path}. Name a CSV, TSV, Excel, Parquet or JSON Lines file."
        )
    check_file_size(path, path.stat().st_size)
    suffix, notes, companions = path.suffix.lower(), [], []
    if sheet is not None and suffix not in WORKBOOK_SUFFIXES:
        raise InputError(f"sheet is set, but {path} is not a workbook. Remove sheet={sheet}.")
    try:
        if suffix in WORKBOOK_SUFFIXES:
            rows, notes = read_workbook(path, expected, sheet)
        elif suffix in PARQUET_SUFFIXES:
            rows = _read_parquet(path)
        elif is_json_lines(path):
            rows, companions = read_json_lines(path)
        else:
            rows = read_delimited(path, expected, text_columns)
    except _READ_ERRORS as error:
        cause = str(error).partition("\n")[0][:MAX_CAUSE_CHARACTERS]
        raise InputError(f"{path} cannot be read as a table. {cause}") from None
    return TableFile(_validate_rows(rows, path), notes, [path, *companions])


def _validate_rows(rows: pd.DataFrame, path: Path) -> pd.DataFrame:
    if rows.columns.has_duplicates:
        name = rows.columns[rows.columns.duplicated()][0]
        raise InputError(f"{path} has two columns named {name!r}, ignoring case. Rename one.")
    if all(cells.hasnans for _, cells in rows.items()):
        rows = rows.dropna(how="all")
    if rows.empty:
        raise InputError(f"{path} holds no rows. It needs a header, and a row for each recording.")
    rows.index = pd.RangeIndex(1, len(rows) + 1)
    _reject_summary_rows(rows, path)
    return rows


def _reject_summary_rows(rows: pd.DataFrame, path: Path) -> None:
    """Raise InputError if the table ends with a total or a mean, and any further statistics."""
    cells = next(cells for _, cells in rows.items() if pd.notna(cells.iloc[-1]))
    for row_number, cell in cells.tail(MAX_SUMMARY_ROWS)[::-1].items():
        if _SUMMARY_CELL.fullmatch(str(cell)) and (cells == cell).sum() == 1:
            raise InputError(
                f"Row {row_number} of {path}, {cell!r}, sums up the others. Delete it, and any "
                "rows below it."
            )
        if not _STATISTIC_CELL.fullmatch(str(cell)):
            return


def _read_parquet(path: Path) -> pd.DataFrame:
    table = pq.ParquetFile(path).read()
    names, columns = [], []
    for name, cells in zip(table.column_names, table.columns, strict=True):
        is_opaque = pa.types.is_nested(cells.type) or pa.types.is_binary(cells.type)
        if not is_opaque and not name.startswith("__index_level_"):
            is_float = pa.types.is_floating(cells.type)
            names.append(normalize_column_name(name))
            columns.append(cells if is_float else trim_cells(cells.cast(pa.string())))
    rows = pa.table(columns, names=names).to_pandas()
    attributes = json.loads((table.schema.metadata or {}).get(b"PANDAS_ATTRS", "{}"))
    rows.attrs["synthetic"] = attributes.get("synthetic", False)
    return rows
