"""Normalization of column names and of categorical values."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa

# How R, pandas, databases, Praat and spreadsheets write a missing value, in lower case.
MISSING_MARKERS = frozenset(
    {"na", "n/a", "nan", "-nan", "<na>", "null", "--undefined--"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
# Identifiers and alignment labels, in which case is meaningful: the phones "e" and "E" differ.
CASE_SENSITIVE_COLUMNS = re.compile(r"(.+_)?id|(phone|phoneme|word)s?")
_INSIGNIFICANT_SPACE = re.compile(r"(?<!\d) | (?!\d)")
# A Greek capital outside a Greek word is a symbol, whose lower case means something else.
_GREEK_SYMBOL = re.compile(r"(?<![\u0370-\u03ff])([\u0391-\u03a9])(?![\u0370-\u03ff])")


def normalize_column_name(text: str) -> str:
    """Return the canonical column name: "Native Language" is native_language, and "ΔF0" is Δf0."""
    parts = _GREEK_SYMBOL.split(unicodedata.normalize("NFKC", text))
    parts[::2] = map(str.casefold, parts[::2])
    return "_".join("".join(parts).split())


def normalize_label_key(text: str) -> str:
    """Return a key that is equal for values that differ only in case, spacing or a final period.

    A space between digits is significant: "1 2" is not "12".
    """
    words = unicodedata.normalize("NFKC", text).casefold().split()
    return _INSIGNIFICANT_SPACE.sub("", " ".join(words)).removesuffix(".")


def format_cells(cells: pd.Series) -> pd.Series:
    """Return the cells as text, in which the float 3.0 is "3". Missing cells stay missing."""
    if cells.dtype.kind == "f" and not cells.count():
        return pd.Series(pa.nulls(len(cells), pa.large_string()), cells.index, "str", cells.name)
    text = cells.astype("str")
    return text.str.removesuffix(".0") if cells.dtype.kind == "f" else text


def mask_missing_markers(cells: pd.Series) -> pd.Series:
    """Return the cells as text, with markers such as NA and #DIV/0! as missing values."""
    text = format_cells(cells)
    return text.mask(text.str.lower().isin(MISSING_MARKERS))


def mask_infinities(numbers: pd.DataFrame) -> pd.DataFrame:
    """Return the columns as one float64 block, in which infinite values are NaN."""
    values = numbers.astype("float64").to_numpy()
    if (is_infinite := np.isinf(values)).any():
        values = np.where(is_infinite, np.nan, values)
    return pd.DataFrame(values, numbers.index, numbers.columns, copy=False)


def normalize_unicode(text: pd.Series) -> pd.Series:
    """Compose accented letters, which macOS stores decomposed."""
    return text if text.dropna().str.isascii().all() else text.str.normalize("NFC")


def merge_spellings(text: pd.Series) -> pd.Series:
    """Replace each value by the most frequent spelling that has its `normalize_label_key`."""
    values = pd.Series(text.dropna().unique(), dtype="str")
    if values.str.isascii().all():
        # This coarser key is vectorized, and rules out most columns of ids and transcripts.
        coarse_keys = values.str.lower().str.rstrip(".")
        if coarse_keys.str.contains(r"\s").any():
            coarse_keys = coarse_keys.str.replace(r"\s", "", regex=True).str.rstrip(".")
        if coarse_keys.is_unique:
            return text
    counts = text.value_counts(sort=False).to_dict()
    ranked = sorted(counts, key=lambda v: (-counts[v], len(v), not v.islower(), v))
    spelling_by_key: dict[str, str] = {}
    merged = {v: spelling_by_key.setdefault(normalize_label_key(v), v) for v in ranked}
    return text if len(spelling_by_key) == len(merged) else text.map(merged).astype("str")
