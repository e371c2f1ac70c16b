"""Identifying the speaker of each row, and joining a table of speakers."""

import re
from collections.abc import Iterable

import pandas as pd

from mi_lightning.corpora.cells import format_cells, normalize_column_name, normalize_unicode
from mi_lightning.corpora.corpus import RESERVED_COLUMNS
from mi_lightning.corpora.disk import resolve_parent
from mi_lightning.corpora.readers.patterns import compile_pattern
from mi_lightning.corpora.readers.tabular import TableFile, read_table_file
from mi_lightning.corpora.settings import ReaderSettings
from mi_lightning.errors import InputError, build_unknown_name_error

UNIQUE_SPEAKERS = "unique"
# Fewer repeated prefixes are more likely classes or sites, as in HC_01 and PD_01.
MIN_REPEATED_PREFIXES = 8
_SPEAKER_TABLE_KEYS = ("speaker_id", "participant_id", "id")
_COUNTED_CODE = (
    r"^(?P<prefix>.+)(?P<separator>[-_. /#:])"
    r"(?P<word>(?:take|rep|trial|utt|rec|run|session|ses|visit|seg|clip|t|r)?)[0-9]+"
    r"(?:\.[a-z][a-z0-9]{1,3})?$"
)


def get_speaker_column_name(settings: ReaderSettings) -> str:
    return normalize_column_name(str(settings.speaker or "speaker"))


def find_speaker_column(
    settings: ReaderSettings,
    names: Iterable[str],
    source: object,
    advice: str = "Set speaker=COLUMN to the column that identifies them.",
) -> str | None:
    """Return the column in `names` that identifies speakers, or None under speaker=unique."""
    names, name = list(names), get_speaker_column_name(settings)
    if name == UNIQUE_SPEAKERS and settings.speaker_pattern is not None:
        raise InputError("speaker_pattern applies to a column. Name it with speaker=COLUMN.")
    if name == UNIQUE_SPEAKERS:
        return None
    if name in names:
        return name
    if settings.speaker:
        raise build_unknown_name_error("column", str(settings.speaker), names)
    suggestion = f" {build_unknown_name_error('column', name, names)}" if names else ""
    raise InputError(
        f"{source} does not identify the speakers, and without them dependence is overestimated."
        f"{suggestion}\n{advice} If every recording is of a different person, set speaker=unique."
    )


def assign_speakers(
    rows: pd.DataFrame, column: str | None, settings: ReaderSettings, recordings: pd.Series
) -> pd.DataFrame:
    """Return `rows` with `speaker` taken from `column`, or from `recordings` if that is None."""
    if column is None:
        return rows.assign(speaker=recordings)
    codes = normalize_unicode(format_cells(rows[column]))
    rows = rows.drop(columns=[] if column in RESERVED_COLUMNS else [column])
    if settings.speaker_pattern is None:
        _reject_recording_ids(codes, column)
        return rows.assign(speaker=codes)
    captures = _capture_speakers(codes, settings.speaker_pattern, column)
    if conflicts := sorted(set(captures) & set(rows) - {"speaker"}):
        raise InputError(f"speaker_pattern captures {conflicts[0]}, which is a column. Rename it.")
    return rows.assign(**captures)


def _reject_recording_ids(codes: pd.Series, column: str) -> None:
    """Raise InputError if `codes` look like a speaker's code followed by a counter."""
    if not codes.is_unique:
        return
    parts = codes.str.extract(_COUNTED_CODE, flags=re.IGNORECASE).dropna()
    prefix_counts = parts["prefix"].value_counts()
    if (prefix_counts > 1).sum() < MIN_REPEATED_PREFIXES:
        return
    separators = "".join(sorted(set(parts["separator"]), key=lambda character: character == "-"))
    word = parts["word"].mode()[0]
    counter = f"{word}[0-9]+" if (parts["word"] == word).all() else f"[!{separators}]+"
    separator = separators if len(separators) == 1 else f"[{separators}]"
    pattern = f"{'**/' if separator == '/' else ''}@speaker@{separator}{counter}"
    raise InputError(
        f"All {len(codes):,} values of {column!r} differ, but without their final counter they "
        f"name {len(prefix_counts):,} speakers. To take the speakers from them, add "
        f"'speaker_pattern={pattern}'. If every row is a different person, set speaker=unique."
    )


def _capture_speakers(codes: pd.Series, pattern: str, column: str) -> pd.DataFrame:
    compiled = compile_pattern(pattern)
    if "speaker" not in compiled.capture_names:
        raise InputError(f"speaker_pattern is {pattern!r}. It must capture @speaker@.")
    captures = []
    for code in codes.str.replace("\\", "/").tolist():
        if not (match := compiled.match_path(code)):
            raise InputError(
                f"speaker_pattern {pattern!r} does not match {code!r} in column {column!r}. "
                "Change the pattern so that it matches every value."
            )
        captures.append(match.groupdict())
    return pd.DataFrame(captures, codes.index, compiled.capture_names, dtype="str")


def join_speaker_table(rows: pd.DataFrame, settings: ReaderSettings) -> TableFile:
    """Return `rows` with the columns of `settings.speaker_table`, matched on the speaker's code."""
    path = resolve_parent(str(settings.speaker_table))
    keys = ["speaker", get_speaker_column_name(settings), *_SPEAKER_TABLE_KEYS]
    table, notes, input_files = read_table_file(path, keys)
    if not (key := next((name for name in keys if name in table), None)):
        error = build_unknown_name_error("column", "speaker", table)
        raise InputError(f"{path} does not identify the speakers. {error}")
    table = table.dropna(subset=key)
    codes = normalize_unicode(format_cells(table[key]))
    attributes = [name for name in table if name != key and name not in RESERVED_COLUMNS]
    table = table[attributes].apply(format_cells).assign(speaker=codes).drop_duplicates()
    if (is_repeated := table["speaker"].duplicated()).any():
        raise InputError(
            f"{path}, row {is_repeated.idxmax()}, gives other values for the speaker of an "
            "earlier row. Keep one row for each speaker."
        )

    speakers = rows["speaker"].drop_duplicates()
    unmatched = speakers[~speakers.isin(codes)]
    respelled = unmatched[
        _simplify_codes(unmatched).isin(_simplify_codes(codes[~codes.isin(speakers)]))
    ]
    if len(respelled) or len(unmatched) == len(speakers):
        raise InputError(
            f"{path} has no speaker {[*respelled, *unmatched][0]!r} in column {key!r}. Codes must "
            "match exactly, including case and leading zeros, which spreadsheets remove."
        )
    if len(unmatched):
        notes.append(f"{len(unmatched):,} of {len(speakers):,} speakers are not in {path.name}.")

    joined = table.set_index("speaker").reindex(rows["speaker"]).set_axis(rows.index)
    for name in set(joined) & set(rows):
        existing = format_cells(rows[name])
        if (existing.notna() & joined[name].notna() & (existing != joined[name])).any():
            raise InputError(
                f"The column {name!r} is both in the data and in {path}, with different values. "
                "Rename or delete one."
            )
        joined[name] = existing.fillna(joined[name])
    return TableFile(pd.DataFrame({**rows, **joined}, copy=False), notes, input_files)


def _simplify_codes(codes: pd.Series) -> pd.Series:
    return codes.str.lower().str.lstrip("0")
