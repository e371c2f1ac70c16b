"""The `Corpus` that every reader returns, and its construction from a data frame."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, Self, TypedDict, runtime_checkable

import pandas as pd

from mi_lightning.corpora.cells import (
    format_cells,
    mask_missing_markers,
    merge_spellings,
    normalize_column_name,
    normalize_unicode,
)
from mi_lightning.corpora.column_types import assign_column_types
from mi_lightning.errors import InputError, build_unknown_name_error

# Every directory of synthesized audio holds this file, so the marker survives a move.
SYNTHETIC_MARKER_FILE = "SYNTHETIC.txt"
RESERVED_COLUMNS = {
    "id": "str",
    "path": "str",
    "start": "float64",
    "end": "float64",
    "audio_channel": "Int64",
    "speaker": "str",
}
# A column with more values, such as a transcript, is too fine to balance a sample over.
MAX_CONDITION_VALUES = 20


class SkippedEntry(TypedDict):
    """A file or a row that was left out. It never holds a cell of the row, other than its path."""

    path: str
    reason: str


@dataclass(frozen=True)
class Corpus:
    """Recordings, or rows of precomputed features, with their speakers and typed columns.

    Attributes:
        rows: In a stable order. `id` is unique text, `path` is absolute (missing in a feature
            table), `start` and `end` are seconds (NaN for the ends of the file), `audio_channel`
            counts from 0 (missing for the default), and `speaker` is never missing.
            The labels and the numeric columns follow.
        labels: The categorical columns, of dtype str.
        numeric_columns: The numeric columns, of dtype Int64 if all values are integers, and
            otherwise float64.
        conditions: The columns that sampling balances over.
        long: Whether the recordings are long by design, and should be segmented at pauses.
        skipped: What the reader left out, with paths relative to `root`.
        synthetic: Whether this package synthesized any of the audio.
        credit: The authors and the license.
        notes: Facts that a result from this corpus must state.
        column_notes: Facts that a result must state if it uses that column.
        root: The directory that contains all the audio, or else the feature table.
        input_files: The files that were read, other than the audio.
        skipped_rows: The labels and numeric columns, as text, of the skipped rows other than
            duplicates. They serve to count losses by class, and must not be stored.
        source_text: The cells of numeric columns as they were typed, indexed by `id`.
    """

    name: str
    rows: pd.DataFrame
    labels: list[str]
    numeric_columns: list[str] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    long: bool = False
    skipped: list[SkippedEntry] = field(default_factory=list)
    synthetic: bool = False
    credit: str = ""
    notes: list[str] = field(default_factory=list)
    column_notes: dict[str, str] = field(default_factory=dict)
    root: Path | None = None
    input_files: list[Path] = field(default_factory=list)
    skipped_rows: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    source_text: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)

    @property
    def has_audio(self) -> bool:
        return bool(self.rows["path"].notna().any())

    def get_relative_path(self, path: str | Path) -> str:
        """Return `path` in a form that is safe to publish.

        That is relative to `root`, or the bare file name if it lies elsewhere. Bytes that are
        not valid text are escaped.
        """
        text = str(path)
        if self.root is not None:
            text = text.removeprefix(str(self.root).rstrip(os.sep) + os.sep)
        if text.startswith(os.sep):
            text = text.rpartition(os.sep)[2]
        return text.encode(errors="backslashreplace").decode()

    def get_label_values(self, name: str) -> pd.Series:
        """Return any column as categorical text. Numbers keep their spelling: 01 is not 1."""
        if name not in self.numeric_columns:
            return self.rows[name]
        if name not in self.source_text:
            return format_cells(self.rows[name])
        text = self.source_text[name].reindex(self.rows["id"]).set_axis(self.rows.index)
        return merge_spellings(mask_missing_markers(text))

    def convert_to_labels(self, names: Iterable[str]) -> Self:
        """Return a corpus in which the numeric columns among `names` are labels."""
        values = {n: self.get_label_values(n) for n in names if n in self.numeric_columns}
        return replace(
            self,
            rows=self.rows.assign(**values),
            labels=[*self.labels, *values],
            numeric_columns=[name for name in self.numeric_columns if name not in values],
            conditions=list(dict.fromkeys([*self.conditions, *_select_conditions(values)])),
        )

    def rename_columns(self, new_names: Mapping[str, str]) -> Self:
        """Return a corpus with labels and numeric columns renamed by {old name: new name}."""

        def rename_all(names: Iterable[str]) -> list[str]:
            return [new_names.get(name, name) for name in names]

        return replace(
            self,
            rows=self.rows.rename(columns=new_names),
            labels=rename_all(self.labels),
            numeric_columns=rename_all(self.numeric_columns),
            conditions=rename_all(self.conditions),
            column_notes={new_names.get(n, n): note for n, note in self.column_notes.items()},
            skipped_rows=self.skipped_rows.rename(columns=new_names),
            source_text=self.source_text.rename(columns=new_names),
        )


@runtime_checkable
class CorpusReader(Protocol):
    """A source of one corpus. Its settings go to its constructor."""

    def read_corpus(self) -> Corpus: ...


def build_corpus(
    frame: pd.DataFrame,
    *,
    name: str = "custom",
    root: str | Path | None = None,
    conditions: Sequence[str] | None = None,
    long: bool = False,
    credit: str = "",
    case_sensitive: Collection[str] = (),
    skipped: Iterable[SkippedEntry] = (),
) -> Corpus:
    """Build a corpus from a data frame with one row per recording.

    Args:
        frame: Has `speaker` and, optionally, `id`, `path`, `start`, `end` and `audio_channel`.
            Any other column is numeric if its dtype is integer or float, and else a label.
        name: The corpus's name in results.
        root: The directory that relative paths start from. Default: the working directory.
        conditions: The columns that sampling balances over. Default: those with 2 to 20 values,
            except for the numeric columns of a corpus without audio.
        long: Whether to segment the recordings at pauses.
        credit: The authors and the license, for the report.
        case_sensitive: Labels whose values are not merged by case and spacing.
        skipped: What the caller left out.
    """
    frame = frame.rename(columns=lambda column: normalize_column_name(str(column)))
    frame = frame.reset_index(drop=True)
    _validate_frame(frame, name)
    base_directory = Path(root or ".").expanduser().resolve()
    reserved = _build_reserved_columns(frame, name, base_directory)
    paths = reserved["path"].dropna().tolist()

    columns = frame.drop(columns=list(RESERVED_COLUMNS), errors="ignore")
    labels, numbers, column_notes = assign_column_types(columns, case_sensitive)
    if conditions is None:
        conditions = _select_conditions({**labels, **numbers} if paths else labels)
    conditions = [normalize_column_name(condition) for condition in conditions]
    if unknown := [condition for condition in conditions if condition not in frame]:
        raise build_unknown_name_error(f"column of {name}, for conditions,", unknown[0], frame)

    corpus = Corpus(
        name,
        pd.concat([pd.DataFrame({**reserved, **labels}, copy=False), numbers], axis=1),
        list(labels),
        list(numbers),
        conditions,
        long=long,
        synthetic=contains_synthetic_audio(paths),
        credit=credit,
        column_notes=column_notes | _describe_speaker_case(reserved["speaker"]),
        root=find_root(paths, base_directory),
    )
    entries = [
        SkippedEntry(entry, path=corpus.get_relative_path(entry["path"])) for entry in skipped
    ]
    return replace(corpus, skipped=entries)


def build_segment_ids(names: pd.Series, rows: pd.DataFrame) -> pd.Series:
    """Return `names`, with the time span and the channel appended to those that repeat."""
    repeated = rows.reindex(columns=["start", "end", "audio_channel"])[names.duplicated(keep=False)]
    start, end = repeated["start"].fillna(0).astype("str"), repeated["end"].astype("str")
    channel = (":" + format_cells(repeated["audio_channel"])).fillna("")
    return (names + "@" + start + "-" + end.fillna("end") + channel).fillna(names)[names.index]


def build_row_ids(row_numbers: pd.Index) -> pd.Series:
    """Return ids such as "row 3", which no id in another file can match by accident."""
    return "row " + row_numbers.to_series().astype("str")


def contains_synthetic_audio(paths: Iterable[str]) -> bool:
    """Return whether any of `paths` lies in a directory of synthesized audio."""
    return any(
        os.access(f"{directory}{os.sep}{SYNTHETIC_MARKER_FILE}", os.F_OK)
        for directory in {path.rpartition(os.sep)[0] for path in paths if "\0" not in path}
    )


def _validate_frame(frame: pd.DataFrame, name: str) -> None:
    if frame.empty:
        raise InputError(f"The corpus {name} has no rows.")
    if frame.columns.has_duplicates:
        column = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"The corpus {name} has two columns named {column!r}. Rename one.")
    if "speaker" not in frame:
        raise InputError(f"The corpus {name} has no 'speaker' column. Add one.")
    for column in {"id", "speaker"} & set(frame.columns):
        if missing_count := frame[column].isna().sum():
            raise InputError(f"{missing_count:,} rows of the corpus {name} have no {column}.")


def _build_reserved_columns(frame: pd.DataFrame, name: str, base_directory: Path) -> pd.DataFrame:
    rows = frame.reindex(columns=list(RESERVED_COLUMNS))
    for column, dtype in RESERVED_COLUMNS.items():
        try:
            cells = rows[column]
            rows[column] = format_cells(cells) if dtype == "str" else cells.astype(dtype)
        except TypeError, ValueError:
            raise InputError(f"Column {column!r} of the corpus {name} must be {dtype}.") from None
    paths = rows["path"]
    prefix = f"{base_directory}{os.sep}"
    if "id" not in frame and paths.hasnans:
        rows["id"] = build_row_ids(rows.index + 1).to_numpy()
    elif "id" not in frame:
        rows["id"] = build_segment_ids(paths.str.removeprefix(prefix), rows)
    if not rows["id"].is_unique:
        row_number = rows["id"].duplicated().idxmax() + 1
        raise InputError(f"Row {row_number} of the corpus {name} repeats an id. Make ids unique.")
    relative = paths[~paths.str.startswith(os.sep)].dropna()
    rows.loc[relative.index, "path"] = (prefix + relative).map(os.path.normpath).astype("str")
    return rows.assign(speaker=normalize_unicode(rows["speaker"]))


def _describe_speaker_case(speakers: pd.Series) -> dict[str, str]:
    codes = speakers.drop_duplicates()
    if code_count := codes.str.lower().duplicated(keep=False).sum():
        return {
            "speaker": f"{code_count:,} speaker codes differ from another only in case, and "
            "count as different people. If they are one person, respell them."
        }
    return {}


def _select_conditions(columns: Mapping[str, pd.Series]) -> list[str]:
    return [name for name, cells in columns.items() if 1 < cells.nunique() <= MAX_CONDITION_VALUES]


def find_root(paths: Iterable[str], base_directory: Path) -> Path:
    """Return `base_directory` if it contains all of `paths`, else their deepest common parent."""
    directories = {path.rpartition(os.sep)[0] or os.sep for path in paths}
    common = Path(os.path.commonpath(directories or [base_directory]))
    return base_directory if common.is_relative_to(base_directory) else common
