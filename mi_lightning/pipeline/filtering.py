"""The setting `where`: keep the rows whose column has a value, or lies in a range."""

import operator
import re
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from mi_lightning.corpora.cells import normalize_label_key
from mi_lightning.corpora.corpus import Corpus
from mi_lightning.errors import InputError, build_unknown_name_error

_NUMBER = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d+)?"
_INTERVAL = re.compile(rf"({_NUMBER})? *\.\. *({_NUMBER})?")
_COMPARISON = re.compile(rf"([<>]=?) *({_NUMBER})")
_OPERATORS = {
    "<": (operator.lt, "under"),
    "<=": (operator.le, "at most"),
    ">": (operator.gt, "over"),
    ">=": (operator.ge, "at least"),
}


def filter_rows(
    corpora: Sequence[Corpus], name: str, requested: Sequence[str]
) -> tuple[list[Corpus], list[str]]:
    """Keep the rows whose column `name` matches any request. Return them, and what was kept.

    A request that is one of the column's values is never read as a range.
    """
    if not requested:
        raise InputError(f"where.{name} is an empty list. Give the values to keep.")
    columns = [
        corpus.get_label_values(name).dropna() if name in corpus.rows else pd.Series(dtype="str")
        for corpus in corpora
    ]
    values = sorted(set().union(*(column.unique() for column in columns)))
    kept, descriptions = [], []
    for value in requested:
        key = normalize_label_key(value)
        matches = [value] if value in values else []
        if not matches and (limits := _parse_range(value)):
            kept += _select_range(name, limits, _map_to_numbers(corpora, columns, name))
            descriptions.append(_describe_range(limits))
            continue
        if not (matches := matches or [v for v in values if normalize_label_key(v) == key]):
            raise build_unknown_name_error(f"row whose {name} is", value, values)
        kept += matches
        descriptions += matches
    filtered = []
    for corpus, column in zip(corpora, columns, strict=True):
        is_kept = corpus.skipped_rows.reindex(columns=[name])[name].isin(kept)
        rows = corpus.rows.loc[column.index[column.isin(kept)]]
        filtered.append(replace(corpus, rows=rows, skipped_rows=corpus.skipped_rows[is_kept]))
    return filtered, list(dict.fromkeys(descriptions))


def _parse_range(text: str) -> dict[str, str]:
    """Map each operator of `18..65`, `18..`, `..65` or `<18` to its limit. Empty for other text."""
    if match := _COMPARISON.fullmatch(text):
        return {match[1]: match[2]}
    match = _INTERVAL.fullmatch(text)
    limits = zip((">=", "<="), match.groups(), strict=True) if match else ()
    return {symbol: limit for symbol, limit in limits if limit}


def _describe_range(limits: dict[str, str]) -> str:
    if len(limits) == 2:
        return "from {} to {}".format(*limits.values())
    ((symbol, limit),) = limits.items()
    return f"{_OPERATORS[symbol][1]} {limit}"


def _map_to_numbers(corpora: Sequence[Corpus], columns: list[pd.Series], name: str) -> pd.Series:
    """Return the number of each value, by its text. The reader has parsed any decimal commas."""
    numbers = [
        pd.to_numeric(corpus.rows.loc[column.index, name], errors="coerce").set_axis(column)
        for corpus, column in zip(corpora, columns, strict=True)
        if len(column)
    ]
    return pd.concat(numbers).astype(float) if numbers else pd.Series(dtype=float)


def _select_range(name: str, limits: dict[str, str], numbers: pd.Series) -> list[str]:
    if numbers.empty or numbers.isna().any():
        raise InputError(
            f"where.{name} is a range, but {name} has values that are not numbers. Correct those, "
            "or list the values to keep."
        )
    selected = numbers
    for symbol, limit in limits.items():
        selected = selected[_OPERATORS[symbol][0](selected, float(limit))]
    if selected.empty:
        raise InputError(
            f"No row has {name} {_describe_range(limits)}. Its values run from {numbers.min():g} "
            f"to {numbers.max():g}."
        )
    return selected.index.unique().tolist()
