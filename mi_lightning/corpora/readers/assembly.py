"""The steps that all readers of user data share, from text cells to a typed `Corpus`."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from mi_lightning.corpora.cells import (
    format_cells,
    mask_missing_markers,
    normalize_column_name,
    normalize_label_key,
)
from mi_lightning.corpora.corpus import RESERVED_COLUMNS, Corpus, SkippedEntry, build_corpus
from mi_lightning.corpora.readers.numeric import NumberFormatError, parse_numeric_columns
from mi_lightning.corpora.readers.speakers import join_speaker_table
from mi_lightning.corpora.settings import ReaderSettings
from mi_lightning.errors import InputError, build_unknown_name_error


@dataclass
class CorpusAssembler:
    """Collects what a reader skips and notes, and builds its corpus.

    Attributes:
        name: The kind of user data, which becomes the corpus's name.
        path: The file that the row numbers refer to, or the audio directory.
    """

    name: str
    path: Path
    settings: ReaderSettings
    notes: list[str] = field(default_factory=list)
    input_files: list[Path] = field(default_factory=list)
    skipped: list[SkippedEntry] = field(default_factory=list)
    lost_rows: list[pd.DataFrame] = field(default_factory=list)

    def skip_file(self, path: str, reason: str) -> None:
        self.skipped.append(SkippedEntry(path=path, reason=reason))

    def skip_rows(
        self, rows: pd.DataFrame, mask: pd.Series, reason: str, *, is_lost: bool = True
    ) -> pd.DataFrame:
        """Return `rows` without those in `mask`, which are recorded by row number.

        Rows that only duplicate others are not lost, and stay out of `Corpus.skipped_rows`.
        """
        if not mask.any():
            return rows
        if is_lost:
            self.lost_rows.append(rows[mask])
        for row_number in rows.index[mask]:
            self.skip_file(f"{self.path.name}, row {row_number}", reason)
        return self.require_rows(rows[~mask])

    def require_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `rows`, or raise InputError if all were skipped."""
        if not len(rows):
            last = self.skipped[-1]
            raise InputError(
                f"Nothing in {self.path} can be used. Last of {len(self.skipped):,} skipped: "
                f"{last['path']} ({last['reason']})."
            )
        return rows

    def read_id_column(self, rows: pd.DataFrame, speaker_column: str | None) -> pd.Series | None:
        """Return the `id` column, unless there is none or it repeats as the speaker's code."""
        if "id" not in rows:
            return None
        ids = format_cells(rows["id"])
        if ids.is_unique and not ids.hasnans:
            return ids
        if speaker_column == "id":
            return None
        row_number = (ids.duplicated() | ids.isna()).idxmax()
        problem = "no id" if pd.isna(ids[row_number]) else f"the id {ids[row_number]!r} again"
        raise InputError(
            f"{self.path} has {problem} in row {row_number} under the header. Give each row its "
            "own id, or rename the column. If it identifies the speakers, set speaker=id."
        )

    def assemble_corpus(
        self,
        rows: pd.DataFrame,
        root: Path,
        parsed: pd.DataFrame | None = None,
        categorical: Collection[str] = (),
    ) -> Corpus:
        """Join the speaker table, infer each column's type, and build the corpus.

        Args:
            rows: Text cells, with the reserved columns in their final form.
            root: The directory that paths are reported relative to.
            parsed: The values of the columns that are already known to be numeric.
            categorical: The columns that are already known to be labels.
        """
        rows = self.require_rows(rows)
        if self.settings.speaker_table is not None:
            rows, notes, input_files = join_speaker_table(rows, self.settings)
            self.notes += notes
            self.input_files += input_files
        for name in self.settings.case_sensitive:
            if normalize_column_name(name) not in rows:
                raise build_unknown_name_error("column, for case_sensitive,", name, rows)

        is_directory = self.path.is_dir()
        parsed = pd.DataFrame(index=rows.index) if parsed is None else parsed.reindex(rows.index)
        columns, column_notes = dict(rows.drop(columns=parsed.columns).items()), {}
        for name in [name for name in columns if name not in RESERVED_COLUMNS]:
            try:
                numbers = None if name in categorical else self._infer_numbers(columns[name])
            except NumberFormatError as error:
                numbers = None
                location = "a value" if is_directory else f"row {error.row_number}"
                column_notes[name] = f"{name} is a label, because {location} is not a number."
            if numbers is not None:
                columns[name] = numbers
            elif not is_directory:  # A directory may well be named NA.
                columns[name] = mask_missing_markers(columns[name])
        corpus = build_corpus(
            pd.concat([pd.DataFrame(columns, copy=False), parsed], axis=1)[rows.columns],
            name=self.name,
            root=root,
            case_sensitive=self.settings.case_sensitive,
            skipped=self.skipped,
        )
        return replace(
            corpus,
            notes=self.notes,
            column_notes=corpus.column_notes | column_notes,
            input_files=self.input_files,
            skipped_rows=self._collect_lost_labels(corpus),
            source_text=rows[corpus.numeric_columns].select_dtypes("str").set_axis(rows["id"]),
        )

    def _collect_lost_labels(self, corpus: Corpus) -> pd.DataFrame:
        """Return the lost rows' cells, with each class spelled as in `corpus`."""
        if not any(map(len, self.lost_rows)):
            return pd.DataFrame()
        lost = pd.concat(self.lost_rows, ignore_index=True)
        lost = lost.filter([*corpus.labels, *corpus.numeric_columns]).apply(mask_missing_markers)
        for name in set(corpus.labels) & set(lost):
            classes = corpus.rows[name].dropna().unique()
            class_by_key = {normalize_label_key(value): value for value in classes}
            respelled = lost[name].dropna().map(normalize_label_key).map(class_by_key)
            lost[name] = lost[name].mask(~lost[name].isin(classes), respelled).fillna(lost[name])
        return lost

    def _infer_numbers(self, cells: pd.Series) -> pd.Series | None:
        """Return the column as floats, or None if it is categorical."""
        numbers = parse_numeric_columns(cells.to_frame(), self.path)
        # In a rating such as none, 1, 2, the first is a class and not a missing value.
        if cells.name not in numbers or (format_cells(cells).str.lower() == "none").any():
            return None
        return numbers[cells.name] if numbers[cells.name].count() else None
