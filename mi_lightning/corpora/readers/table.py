"""Reading a table of precomputed features."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mi_lightning.corpora.cells import format_cells, normalize_column_name
from mi_lightning.corpora.corpus import (
    RESERVED_COLUMNS,
    Corpus,
    build_row_ids,
    contains_synthetic_audio,
)
from mi_lightning.corpora.disk import resolve_parent
from mi_lightning.corpora.readers.assembly import CorpusAssembler
from mi_lightning.corpora.readers.numeric import parse_numeric_columns
from mi_lightning.corpora.readers.speakers import (
    assign_speakers,
    find_speaker_column,
    get_speaker_column_name,
)
from mi_lightning.corpora.readers.tabular import read_table_file
from mi_lightning.corpora.settings import ReaderSettings

# Rows are compared in full only if they agree in this many features.
CHECKSUM_COLUMN_COUNT = 12


@dataclass(frozen=True)
class TableReader:
    """Reads the feature table at `settings.path`.

    Attributes:
        labels: The columns that the job uses as labels. In any other column, a word among
            numbers is an error, since the column would otherwise cease to be a feature.
    """

    settings: ReaderSettings
    labels: Collection[str] = ()

    def read_corpus(self) -> Corpus:
        path = resolve_parent(str(self.settings.path))
        expected = {get_speaker_column_name(self.settings)}
        excluded = {*RESERVED_COLUMNS, *expected, *map(normalize_column_name, self.labels)}
        rows, notes, input_files = read_table_file(path, expected, self.settings.sheet, excluded)
        # A job's own features.parquet records whether its audio was synthetic.
        is_synthetic = bool(rows.attrs.pop("synthetic", False))
        assembler = CorpusAssembler("table", path, self.settings, notes, input_files)
        speaker_column = find_speaker_column(self.settings, rows, path)
        candidates = rows.drop(columns=list(excluded), errors="ignore")
        features = parse_numeric_columns(candidates, path)
        categorical = set(candidates) - set(features)

        checksums, has_features = _summarize_rows(features)
        is_duplicate = _find_duplicate_rows(rows, checksums)
        rows = assembler.skip_rows(rows, is_duplicate, "a copy of an earlier row", is_lost=False)
        if speaker_column:
            rows = assembler.skip_rows(rows, rows[speaker_column].isna(), "no speaker")
        if len(features.columns):
            rows = assembler.skip_rows(rows, ~has_features[rows.index], "no numbers")

        paths = format_cells(rows["path"]) if "path" in rows else pd.Series(None, rows.index, "str")
        ids = assembler.read_id_column(rows, speaker_column)
        if ids is None:
            ids = paths if paths.nunique() == len(paths) else build_row_ids(rows.index)
        rows = assign_speakers(rows, speaker_column, self.settings, paths.fillna(ids))
        audio_columns = [name for name in RESERVED_COLUMNS if name != "speaker"]
        rows = pd.concat(
            [ids.rename("id"), rows.drop(columns=audio_columns, errors="ignore")], axis=1
        )
        corpus = assembler.assemble_corpus(rows, path.parent, features, categorical)
        is_synthetic |= contains_synthetic_audio(paths.dropna().tolist())
        return replace(corpus, synthetic=is_synthetic)


def _summarize_rows(features: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Return a checksum that is equal for equal rows, and a mask of the rows with any number."""
    values = features.to_numpy()
    head = values[:, :CHECKSUM_COLUMN_COUNT]
    with np.errstate(over="ignore", invalid="ignore"):
        weighted = head * np.sqrt(np.arange(head.shape[1]) + np.pi)
        checksums = weighted.sum(axis=1, where=~np.isnan(head))
    has_numbers = ~np.isnan(values).all(axis=1)
    return pd.Series(checksums, features.index), pd.Series(has_numbers, features.index)


def _find_duplicate_rows(rows: pd.DataFrame, checksums: pd.Series) -> pd.Series:
    """Return a mask of the repeated rows, unless all columns are coarse enough to repeat."""
    is_duplicate = pd.Series(False, rows.index)
    if (is_candidate := checksums.duplicated(keep=False)).any():
        is_duplicate[is_candidate] = rows[is_candidate].duplicated()
    if is_duplicate.any() and not any(cells.is_unique for _, cells in rows[~is_duplicate].items()):
        is_duplicate[:] = False
    return is_duplicate
