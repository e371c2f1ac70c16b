"""Parsing of text columns as numbers, with either decimal mark, digit grouping and units."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from mi_lightning.corpora.cells import MISSING_MARKERS, mask_infinities
from mi_lightning.errors import InputError

# These are missing values among numbers, but may be classes of a label.
NUMERIC_PLACEHOLDERS = (
    *MISSING_MARKERS,
    *("none", "undefined", "-", "--", ".", "?", "inf", "-inf", "infinity", "-infinity"),
)
NULL_SPELLINGS = frozenset(
    spelling for text in ("", "NaN", *NUMERIC_PLACEHOLDERS) for spelling in (text, text.upper())
) - {"none", "NONE"}
# A failing cast costs far more per cell than a successful one, so the head is tried first.
HEAD_ROW_COUNT = 64
_GROUP_SEPARATORS = {".": "[, ']", ",": "[. ']"}
_NUMBER_PATTERNS = {
    mark: rf"[-+]?(([0-9]+|[1-9][0-9]?[0-9]?({separator}[0-9]{{3}})+)([{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)(e[-+]?[0-9]+)?"
    for mark, separator in _GROUP_SEPARATORS.items()
}
# A comma that cannot be a thousands separator, and any number with a mark, as a whole line.
_DECIMAL_COMMA = re.compile(r"^[-+]?(0,[0-9]+|[0-9]+,([0-9]{1,2}|[0-9]{4,}))$", re.MULTILINE)
_MARKED_NUMBER = re.compile(r"^\W?[0-9][0-9\s']*[.,][0-9.,]+$", re.MULTILINE)
_COMMON_UNIT = re.compile(r"[0-9] ?(%|k?hz|db|ms|sec|semitones|cents|years|(?<= )st?)$")
# Any other word is a unit only after a fraction. After an integer it may be a class: "2 mild".
_ANY_UNIT = re.compile(r"^[-+]?[0-9]*[.,][0-9]+ ?((?:[^\W\d_]|[‰°])(?:[^\W\d_]|[/ ()])*)$")
# Accounting formats write -1.5 as (1.5) or 1.5-.
_ACCOUNTING_NEGATIVE = r"^\(([0-9.,]+[.,][0-9]+)\)$|^([0-9.,]+[.,][0-9]+)-$"


class NumberFormatError(InputError):
    """A cell of a numeric column that cannot be parsed, in row `row_number`."""

    row_number: Hashable


@dataclass
class _FormattedColumn:
    """A column whose `cells` are `source` without units, placeholders and typographic signs."""

    source: pd.Series
    cells: pd.Series
    _invalid_by_mark: dict[str, pd.Series] = field(default_factory=dict)

    def find_invalid(self, mark: str) -> pd.Series:
        """Return a mask of the cells that are not numbers under the decimal `mark`."""
        if mark not in self._invalid_by_mark:
            is_number = self.cells.str.fullmatch(_NUMBER_PATTERNS[mark])
            self._invalid_by_mark[mark] = self.cells.notna() & ~is_number
        return self._invalid_by_mark[mark]

    def find_non_numbers(self) -> pd.Series:
        """Return a mask of the cells that are numbers under neither mark."""
        invalid = self.find_invalid(",")
        return invalid & self.find_invalid(".") if invalid.any() else invalid

    def contains_text(self, text: str) -> bool:
        return bool(self.cells.str.contains(text, regex=False).any())

    def convert_to_floats(self, mark: str) -> np.ndarray | None:
        if mark == "," and not self.contains_text("."):
            values = _cast_to_floats(self.cells.str.replace(",", "."))
            if values is not None:
                return values
        ungrouped = self.cells.str.replace(_GROUP_SEPARATORS[mark], "", regex=True)
        return _cast_to_floats(ungrouped.str.replace(",", "."))

    def reject_cells(self, mask: pd.Series, path: Path, problem: str) -> None:
        """Raise NumberFormatError for the first cell in `mask`, if there is one."""
        if mask.any():
            row_number = mask.idxmax()
            error = NumberFormatError(
                f"{path}: column {self.source.name!r} holds {self.source[row_number]!r} in row "
                f"{row_number} under the header, which {problem}"
            )
            error.row_number = row_number
            raise error


def find_plain_float_columns(samples: Mapping[int, Sequence[str]]) -> tuple[set[int], str]:
    """Return the columns whose sampled cells are floats without grouping, and the decimal mark.

    No column qualifies if another has grouped digits, since then all of them decide the mark.
    """
    cells = {key: set(map(str.strip, sample)) - NULL_SPELLINGS for key, sample in samples.items()}
    joined = {key: "\n".join(sample) + "\n" for key, sample in cells.items() if sample}
    mark = "," if any(map(_DECIMAL_COMMA.search, joined.values())) else "."
    plain = re.compile(rf"(?:[-+]?(?:[0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?\n)+")
    keys = {key for key, text in joined.items() if plain.fullmatch(text)}
    if any(_MARKED_NUMBER.search(joined[key]) for key in joined.keys() - keys):
        return set(), mark
    return keys, mark


def parse_numeric_columns(
    table: pd.DataFrame, path: Path, *, required: bool = False
) -> pd.DataFrame:
    """Return as floats the columns in which at least half the values are numbers.

    Infinite values and placeholders such as NA become NaN. A unit such as % is dropped, and
    does not scale the value.

    Args:
        table: Text or float cells, indexed by row number.
        path: The table's file, for error messages.
        required: Whether every column must be numeric.

    Raises:
        NumberFormatError: A cell of a numeric column is not a number, or the table's decimal
            mark is inconsistent or ambiguous.
    """
    typed = table.select_dtypes("floating")
    floats, formatted = {}, {}
    for name, source in table.drop(columns=typed.columns).items():
        if (values := _cast_to_floats(source)) is None:
            if not (required or source.str.match("[^A-Za-z]").any()):
                continue
            cells = _clean_cells(source)
            if not (required or cells.count()):
                continue
            if (values := _cast_to_floats(cells)) is None:
                column = _FormattedColumn(source, cells)
                if required or 2 * column.find_non_numbers().sum() <= cells.count():
                    formatted[name] = column
                continue
        floats[name] = values

    if any(column.contains_text(",") for column in formatted.values()):
        # Under a decimal comma, the points in other columns are group separators.
        for name in floats:
            if table[name].str.contains(".", regex=False).any():
                formatted[name] = _FormattedColumn(table[name], _clean_cells(table[name]))
    mark = _choose_decimal_mark(list(formatted.values()), path)
    floats |= {name: column.convert_to_floats(mark) for name, column in formatted.items()}
    numbers = pd.concat([typed, pd.DataFrame(floats, table.index)], axis=1)
    return mask_infinities(numbers[table.columns.intersection(numbers.columns, sort=False)])


def _cast_to_floats(cells: pd.Series) -> np.ndarray | None:
    array = pa.array(cells)
    try:
        array[:HEAD_ROW_COUNT].cast(pa.float64())
        return np.asarray(array.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _clean_cells(cells: pd.Series) -> pd.Series:
    """Convert to lower-case ASCII digits and signs, mask placeholders, and remove the unit."""
    if not (cells.str.isascii() | cells.isna()).all():
        cells = cells.str.normalize("NFKC").str.replace("\u2212", "-").str.replace("\u2019", "'")
    cells = cells.str.lower()
    if (is_placeholder := cells.isin(NUMERIC_PLACEHOLDERS)).any():
        cells = cells.mask(is_placeholder)
    if cells.str.endswith((")", "-")).any():
        cells = cells.str.replace(_ACCOUNTING_NEGATIVE, r"-\1\2", regex=True)
    head = cells.dropna().head(HEAD_ROW_COUNT).tolist()
    for pattern, min_fraction in ((_COMMON_UNIT, 0.5), (_ANY_UNIT, 1.0)):
        if not (match := next(filter(None, map(pattern.search, head)), None)):
            continue
        has_unit = cells.str.endswith(match[1])
        if has_unit.sum() >= min_fraction * cells.count():
            # Beside 12%, a bare 0.5 could be 0.5% or 50%, so it is made unparsable.
            stripped = cells.str.removesuffix(match[1]).str.rstrip()
            return stripped.where(has_unit | (cells == "0"), cells + "?")
    return cells


def _choose_decimal_mark(columns: list[_FormattedColumn], path: Path) -> str:
    """Return the one decimal mark under which all of `columns` are numbers."""
    for column in columns:
        problem = "is not a number like the rest of the column. Correct the cell, or empty it."
        column.reject_cells(column.find_non_numbers(), path, problem)
    marks = [mark for mark in ".," if not any(c.find_invalid(mark).any() for c in columns)]
    if not marks:
        usual = min(".,", key=lambda mark: sum(c.find_invalid(mark).sum() for c in columns))
        for column in columns:
            problem = "has another decimal mark than the rest. Use one mark throughout."
            column.reject_cells(column.find_invalid(usual), path, problem)
    if len(marks) == 2:
        for column in columns:
            problem = "could have a decimal comma or a thousands comma. Save numbers like 1234.5."
            column.reject_cells(column.cells.str.contains(",", regex=False), path, problem)
    return marks[0]
