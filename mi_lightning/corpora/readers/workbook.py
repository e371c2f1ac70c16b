"""Reading one worksheet of an Excel or OpenDocument workbook."""

from collections.abc import Collection
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mi_lightning.corpora.cells import normalize_column_name
from mi_lightning.corpora.readers.header import build_text_table, find_header_index, score_header
from mi_lightning.errors import InputError, build_unknown_name_error

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class _Worksheet(NamedTuple):
    name: str
    header: list[str]
    rows: list[list[str]]

    @property
    def column_names(self) -> set[str]:
        return set(map(normalize_column_name, self.header)) - {""}


def read_workbook(
    path: Path, expected: Collection[str], sheet: str | None
) -> tuple[pd.DataFrame, list[str]]:
    """Return the table in worksheet `sheet`, and notes on the worksheets that were not read.

    By default that is the first visible worksheet whose header has an `expected` name, or else
    the first with any cells. It is an error if another one continues the same table.
    """
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        worksheets = [
            worksheet
            for name in _select_sheet_names(workbook, sheet)
            if (worksheet := _read_worksheet(workbook, name, path, expected))
        ]
    if not worksheets:
        return pd.DataFrame(), []
    matching = [each for each in worksheets if score_header(each.header, expected)[0]]
    first, *others = matching or worksheets
    continuations = [
        other.name
        for other in others
        if 2 * len(first.column_names & other.column_names)
        > max(len(first.column_names), len(other.column_names))
    ]
    if continuations:
        raise InputError(
            f"{path} has several sheets with the same columns: "
            f"{', '.join(map(repr, [first.name, *continuations]))}. Select one, as in "
            f"'sheet={first.name}', or copy all their rows to one sheet."
        )
    note = (
        f"Only the first of {1 + len(others)} sheets with a table in {path.name} was read. "
        "Set sheet=NAME to read another."
    )
    columns = [pa.array(column, pa.string()) for column in zip_longest(*first.rows)]
    return build_text_table(path, first.header, columns), [note] if others else []


def _select_sheet_names(workbook: CalamineWorkbook, requested: str | None) -> list[str]:
    sheets = [each for each in workbook.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    if requested is None:
        return [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    names = {normalize_column_name(each.name): each.name for each in sheets}
    if (key := normalize_column_name(str(requested))) not in names:
        raise build_unknown_name_error("sheet", str(requested), names.values())
    return [requested if requested in workbook.sheet_names else names[key]]


def _read_worksheet(
    workbook: CalamineWorkbook, name: str, path: Path, expected: Collection[str]
) -> _Worksheet | None:
    supports_merges = path.suffix.lower() != ".ods"
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=supports_merges)
    rows = [list(map(_format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    # A value that is merged down several rows belongs to each of them.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if supports_merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    if not rows:
        return None
    header_index = find_header_index(rows, expected)
    return _Worksheet(name, rows[header_index], rows[header_index + 1 :])


def _format_cell(cell: object) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
