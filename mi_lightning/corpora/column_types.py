"""Dividing a corpus's columns into labels and numbers, each in its canonical form."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from mi_lightning.corpora.cells import (
    CASE_SENSITIVE_COLUMNS,
    format_cells,
    mask_infinities,
    merge_spellings,
    normalize_column_name,
    normalize_unicode,
)

MAX_EXACT_INTEGER = 2**53
# Most float columns show a fraction within this many rows, and need no further check.
INTEGER_SAMPLE_ROWS = 16


class TypedColumns(NamedTuple):
    """The labels as text, the numeric columns, and a note for each label that was respelled."""

    labels: dict[str, pd.Series]
    numbers: pd.DataFrame
    notes: dict[str, str]


def assign_column_types(columns: pd.DataFrame, case_sensitive: Collection[str]) -> TypedColumns:
    """Make the integer and float columns numeric, and all the others labels."""
    is_numeric = np.array([dtype.kind in "iuf" for dtype in columns.dtypes], dtype=bool)
    text = {n: normalize_unicode(format_cells(columns[n])) for n in columns.columns[~is_numeric]}
    labels, notes = _merge_label_spellings(text, case_sensitive)
    return TypedColumns(labels, _normalize_numbers(columns.loc[:, is_numeric]), notes)


def _normalize_numbers(numbers: pd.DataFrame) -> pd.DataFrame:
    """Return float64 columns with infinities as NaN, or Int64 where every value is an integer."""
    floats = mask_infinities(numbers)
    values, integers = floats.to_numpy(), {}
    head = np.nan_to_num(values[:INTEGER_SAMPLE_ROWS])
    for index in np.flatnonzero((head == np.rint(head)).all(axis=0)):
        is_missing = np.isnan(values[:, index])
        present = np.where(is_missing, 0, values[:, index])
        is_exact = (present == np.rint(present)).all() and abs(present).max() < MAX_EXACT_INTEGER
        if is_exact and not is_missing.all():
            array = pd.arrays.IntegerArray(present.astype("int64"), is_missing)
            integers[numbers.columns[index]] = array
    if not integers:
        return floats
    parts = [floats.drop(columns=list(integers)), pd.DataFrame(integers, floats.index, copy=False)]
    return pd.concat(parts, axis=1)[numbers.columns]


def _merge_label_spellings(
    text: dict[str, pd.Series], case_sensitive: Collection[str]
) -> tuple[dict[str, pd.Series], dict[str, str]]:
    """Return the labels with one spelling per class, and a note for each one that changed."""
    exempt = set(map(normalize_column_name, case_sensitive))
    labels, notes = dict(text), {}
    for name, cells in text.items():
        if name in exempt or CASE_SENSITIVE_COLUMNS.fullmatch(name):
            continue
        labels[name] = merge_spellings(cells)
        if labels[name] is not cells:
            notes[name] = (
                f"Values of {name} that differ only in case or spacing were merged: "
                f"{cells.nunique():,} spellings became {labels[name].nunique():,} classes. "
                f"To keep them apart, set case_sensitive=[{name}]."
            )
    return labels, notes
