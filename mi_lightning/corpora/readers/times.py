"""Finding a manifest's time columns, and parsing them as seconds."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mi_lightning.corpora.cells import format_cells, mask_missing_markers
from mi_lightning.corpora.readers.numeric import parse_numeric_columns
from mi_lightning.errors import InputError

_ROLE_BY_WORD = {
    **dict.fromkeys(("start", "begin", "beg", "tmin", "xmin"), "start"),
    **dict.fromkeys(("end", "stop", "tmax", "xmax"), "end"),
    **dict.fromkeys(("duration", "dur", "length", "len"), "duration"),
    # An offset is an end beside an onset, and a start beside a duration.
    **{word: word for word in ("onset", "offset", "finish", "from", "to")},
    "t0": "from",
    "t1": "to",
}
_SECONDS_BY_UNIT = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds", "ss.msec"), 1.0),
    **dict.fromkeys(("hh:mm:ss.ms", "hh:mm:ss", "mm:ss"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 0.001),
    **dict.fromkeys(("min", "minutes"), 60.0),
}
_UNSUPPORTED_UNITS = ("sample", "samples", "frame", "frames", "pal", "ntsc")
# Matches normalized names such as start, t_end, start_(ms) and ELAN's begin_time_-_hh:mm:ss.ms.
_TIME_COLUMN = re.compile(
    rf"(?:(?:seg|segment|utt|utterance|time|t)_?)?(?P<word>{'|'.join(_ROLE_BY_WORD)})"
    r"(?:[\W_]*time)?[-_.]*(?P<bracket>[(\[])?(?:in_)?(?P<unit>[\w:.]*)[)\]]?"
)
_CLOCK_TIME = r"^(?:([0-9]{1,4}):)?([0-9]{1,4}):([0-5]?[0-9](?:[.,][0-9]+)?)$"
_TIME_WITH_UNIT = r"^(?P<number>.*[0-9])\s?(?P<unit>[a-z]+)$"
# Removes the rounding error of sums and of unit conversions.
TIME_DECIMALS = 9
# A duration matches end - start within this many seconds plus this fraction, to allow for rounding.
DURATION_TOLERANCE_SECONDS, DURATION_TOLERANCE_FRACTION = 0.1, 0.1


class TimeColumn(NamedTuple):
    """A column of times. `seconds_per_unit` is None if the unit cannot be converted."""

    name: str
    seconds_per_unit: float | None


def find_time_columns(rows: pd.DataFrame, path: Path) -> tuple[dict[str, TimeColumn], list[str]]:
    """Return the columns for the roles "start", "end" and "duration" that exist, and notes.

    A duration without a start describes the whole file. The pairs of `_list_ambiguous_pairs` are
    times only if the first column varies between the rows of some file.
    """
    columns, notes = _assign_roles(_classify_columns(rows.columns)), []
    if not columns.keys() & {"start", "end"}:
        pairs = _list_ambiguous_pairs(rows)
        varying = [pair for pair in pairs if _varies_within_file(rows, pair["start"].name)]
        if len(varying) > 1:
            raise _build_unusable_column_error(varying[0]["start"], path)
        if varying:
            columns = varying[0]
        elif pairs:
            first, second, *_ = (column.name for column in pairs[0].values())
            notes.append(
                f"The columns {first} and {second} were not read as times within the audio. If "
                f"they are, name them {' and '.join(list(pairs[0])[:2])}."
            )
    if "offset" in columns and "end" not in columns:
        raise _build_unusable_column_error(columns["offset"], path)

    selected = _select_span_columns(columns, rows)
    for role, column in selected.items():
        if column.seconds_per_unit is None:
            raise _build_unusable_column_error(column, path)
        if len(selected) == 1 and _varies_within_file(rows, column.name):
            absent = "start" if role == "end" else "end"
            raise InputError(
                f"{path} has rows of one file that differ in {column.name!r}, but no column for "
                f"their {absent}, so their audio would overlap. Add one named {absent}."
            )
    return selected, notes


def parse_time_spans(
    rows: pd.DataFrame, columns: dict[str, TimeColumn], path: Path
) -> tuple[pd.DataFrame, pd.Series]:
    """Return `start` and `end` in seconds, and a mask of the rows whose span is unusable."""
    cells = pd.DataFrame({c.name: format_cells(rows[c.name]) for c in columns.values()}, rows.index)
    is_clock = cells.apply(lambda text: text.str.match(_CLOCK_TIME)).astype(bool)
    magnitudes, scales = cells.mask(is_clock), {}
    for name, seconds_per_unit in columns.values():
        magnitudes[name], scales[name] = _split_units(magnitudes[name], seconds_per_unit, path)
    numbers = parse_numeric_columns(magnitudes, path, required=True)
    spans = pd.DataFrame(np.nan, rows.index, ["start", "end", "duration"])
    is_lost = pd.Series(False, rows.index)
    for role, (name, _) in columns.items():
        spans[role] = numbers[name] * scales[name]
        if is_clock[name].any():
            spans[role] = spans[role].fillna(_parse_clock_times(cells[name][is_clock[name]]))
        # A spreadsheet's #REF! must not stand for an end of the file.
        is_error = cells[name].str.startswith("#")
        is_lost |= is_error & spans["end"].isna() if role == "duration" else is_error
    if "start" in columns:
        is_lost |= spans["start"].isna() & spans["end" if "end" in columns else "duration"].notna()
    if "duration" in columns:
        _check_durations(spans.dropna(), columns, path)
        spans["end"] = spans["end"].fillna(spans["start"] + spans["duration"])
    spans = spans.round(TIME_DECIMALS)
    start = spans["start"].fillna(0)
    is_unusable = is_lost | (start < 0) | (spans["end"] <= start) | np.isinf(spans).any(axis=1)
    return spans[["start", "end"]], is_unusable


def _check_durations(spans: pd.DataFrame, columns: dict[str, TimeColumn], path: Path) -> None:
    """Raise InputError if most of the complete `spans` have a duration other than end - start."""
    lengths = spans["end"] - spans["start"]
    is_consistent = np.isclose(
        spans["duration"], lengths, DURATION_TOLERANCE_FRACTION, DURATION_TOLERANCE_SECONDS
    )
    if 2 * is_consistent.sum() < len(spans):
        start, end, duration = (column.name for column in columns.values())
        raise InputError(
            f"{path}: {duration!r} differs from {end!r} minus {start!r} in row "
            f"{spans.index[is_consistent.argmin()]}, so the rows with an empty {end!r} are "
            f"ambiguous. Fill in {end!r}, or rename {duration!r} if they run to the file's end."
        )


def _classify_columns(names: Iterable[str], prefix: str = "") -> dict[str, TimeColumn]:
    """Return the best column for each role: one with a known unit, then the plainest name."""
    candidates = []
    for name in names:
        if name.startswith(prefix) and (match := _TIME_COLUMN.fullmatch(name, len(prefix))):
            role, scale = _ROLE_BY_WORD[match["word"]], _SECONDS_BY_UNIT.get(match["unit"])
            if scale or match["bracket"] or match["unit"] in _UNSUPPORTED_UNITS:
                candidates.append(((scale is None, name != role), role, TimeColumn(name, scale)))
    columns = {}
    for _, role, column in sorted(candidates, key=lambda candidate: candidate[0]):
        columns.setdefault(role, column)
    return columns


def _assign_roles(columns: dict[str, TimeColumn]) -> dict[str, TimeColumn]:
    """Rename `onset`, `offset` and `finish` to the role that the other columns imply."""
    columns = dict(columns)
    if "start" not in columns and "onset" in columns and columns.keys() & {"end", "offset"}:
        columns["start"] = columns.pop("onset")
        if "end" not in columns:
            columns["end"] = columns.pop("offset")
    if "start" not in columns and "offset" in columns and columns.keys() & {"duration", "end"}:
        columns["start"] = columns.pop("offset")
    if "start" in columns and "finish" in columns and "end" not in columns:
        columns["end"] = columns.pop("finish")
    return columns


def _select_span_columns(
    columns: dict[str, TimeColumn], rows: pd.DataFrame
) -> dict[str, TimeColumn]:
    """Keep the start and the end, and the duration if a row with a start has no other end."""
    selected = {role: columns[role] for role in ("start", "end", "duration") if role in columns}
    if len(selected) == 3:
        has_start, has_end, has_duration = (
            mask_missing_markers(rows[column.name]).notna() for column in selected.values()
        )
        if not (has_start & ~has_end & has_duration).any():
            del selected["duration"]
    elif "start" not in selected:
        selected.pop("duration", None)
    return selected


def _list_ambiguous_pairs(rows: pd.DataFrame) -> list[dict[str, TimeColumn]]:
    """List the pairs of columns that may give a time span, and often have another meaning.

    `onset` and `duration` may describe an illness, `from` and `to` a language pair, and columns
    with a common prefix a vowel (`vowel_start`, `vowel_end`) or a treatment.
    """
    pairs, names = [], rows.columns
    prefixes = dict.fromkeys(name.partition("_")[0] + "_" for name in names if "_" in name)
    for prefix in ["", *prefixes]:
        columns = _assign_roles(_classify_columns(names, prefix))
        if columns.keys() >= {"from", "to"}:
            columns = {"start": columns["from"], "end": columns["to"]} | columns
        if "onset" in columns:
            columns.setdefault("start", columns["onset"])
        if len(pair := _select_span_columns(columns, rows)) > 1 and pair not in pairs:
            pairs.append(pair)
    return pairs


def _varies_within_file(rows: pd.DataFrame, name: str) -> bool:
    keys = list(rows.filter(["path", "channel", "audio_channel"]))
    return bool(rows.groupby(keys, dropna=False)[name].nunique().max() > 1)


def _split_units(
    cells: pd.Series, seconds_per_unit: float | None, path: Path
) -> tuple[pd.Series, pd.Series | float | None]:
    """Return cells such as "500 ms" without their unit, and the seconds per unit of each."""
    has_unit = cells.str.contains(r"[0-9][^0-9]*[A-Za-z%]$")
    if not has_unit.any():
        return cells, seconds_per_unit
    parts = cells[has_unit].str.lower().str.extract(_TIME_WITH_UNIT)
    scales = parts["unit"].map(_SECONDS_BY_UNIT).astype(float)
    if scales.hasnans:
        row_number = scales.isna().idxmax()
        raise InputError(
            f"{path}: column {cells.name!r} holds {cells[row_number]!r} in row {row_number} under "
            "the header, which is not a time. Give it in seconds."
        )
    return cells.mask(has_unit, parts["number"]), scales.reindex(cells.index).fillna(
        seconds_per_unit
    )


def _parse_clock_times(cells: pd.Series) -> pd.Series:
    """Convert hh:mm:ss.fff or mm:ss.fff to seconds."""
    parts = cells.str.replace(",", ".").str.extract(_CLOCK_TIME).replace("", None).astype(float)
    return parts.fillna(0) @ np.array([3600, 60, 1])


def _build_unusable_column_error(column: TimeColumn, path: Path) -> InputError:
    return InputError(
        f"{path} has a column {column.name!r}. If it holds times within the audio, name the "
        "columns start and end, in seconds. If not, give it another name."
    )
