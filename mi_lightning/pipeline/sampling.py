"""Draw the rows of one corpus, replace those that are rejected, and account for every loss."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mi_lightning.corpora.corpus import Corpus
from mi_lightning.corpora.sampling import draw_balanced_sample
from mi_lightning.results import CorpusSummary, SkippedItem

# A POSIX root, a Windows network share or a Windows drive.
ABSOLUTE_PATH_PATTERN = r"/|\\\\|[A-Za-z]:[\\/]"


@dataclass
class CorpusSampler:
    """A seeded, balanced sample of one corpus.

    Attributes:
        ineligible: Why a row cannot be drawn, for each row that lacks required metadata.
        row_count: The size of the sample. None means every row.
        find_utterances: Returns `start` and `end` of the utterances of long recordings, by row
            index. None if rows are used whole.
    """

    corpus: Corpus
    ineligible: pd.Series
    row_count: int | None
    seed: int
    find_utterances: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    _rejected_rows: list[pd.DataFrame] = field(default_factory=list)
    _rejected_ids: set[str] = field(default_factory=set)
    _skipped: list[SkippedItem] = field(default_factory=list)
    _is_subsampled: bool = False
    _is_segmented: bool = False

    def __post_init__(self) -> None:
        if not self.ineligible.empty:
            # Only those that the sample would have had are lost, so that loss rates are comparable
            # with the sample's class counts.
            drawn = self._draw_rows(self.corpus.rows).index.intersection(self.ineligible.index)
            self.reject_rows(self.corpus.rows.loc[drawn], self.ineligible[drawn])

    def draw_rows(self) -> pd.DataFrame:
        """Draw files, then utterances from those files alone, so that no other file is decoded.

        Rows keep the corpus's order, with the rows of one recording together and in time order.
        """
        self._is_subsampled = False
        rows = self._draw_rows(self.corpus.rows.drop(self.ineligible.index))
        if self.find_utterances:
            rows = self._draw_rows(self._segment_rows(rows, self.find_utterances))
        # The index is the position in the corpus, which the utterances of one file share.
        positions = rows.index.to_numpy()
        recordings = pd.factorize(rows["path"].fillna(rows["id"]))[0]
        first_positions = pd.Series(positions).groupby(recordings).transform("min")
        return rows.iloc[np.lexsort((positions, rows["start"].fillna(0), first_positions))]

    def reject_rows(self, rows: pd.DataFrame, reasons: pd.Series) -> None:
        """Exclude these rows, so that the next draw replaces them."""
        self._rejected_rows.append(rows)
        self._rejected_ids.update(rows["id"])
        locations = self.relativize_paths(rows["path"].fillna(rows["id"]))
        for path, start, end, reason in zip(
            locations, rows["start"], rows["end"], reasons, strict=True
        ):
            span = "" if pd.isna(end) else f" ({max(0, start):.2f} s to {end:.2f} s)"
            self._skipped.append(SkippedItem(path=path, reason=reason + span))

    def relativize_paths(self, values: pd.Series) -> pd.Series:
        """Make each value that is an absolute path relative to the data."""
        absolute = values[values.str.match(ABSOLUTE_PATH_PATTERN, na=False)].unique()
        relative = {path: self.corpus.get_relative_path(path) for path in absolute}
        return values.map(relative).fillna(values).astype("str") if relative else values

    def list_lost_rows(self) -> list[pd.DataFrame]:
        """List the rejected rows, and those that the reader skipped, in the sample's proportion."""
        unread = self.corpus.skipped_rows
        if self._is_subsampled and self.row_count:
            fraction = min(1, self.row_count / len(self.corpus.rows))
            unread = unread.sample(frac=fraction, random_state=self.seed)
        if "corpus" not in unread:
            unread = unread.assign(corpus=self.corpus.name)
        return [rows for rows in (unread, *self._rejected_rows) if not rows.empty]

    def list_skipped_items(self) -> list[SkippedItem]:
        return [*(SkippedItem(**entry) for entry in self.corpus.skipped), *self._skipped]

    def summarize_sample(self, rows: pd.DataFrame) -> CorpusSummary:
        corpus = self.corpus
        return CorpusSummary(
            name=corpus.name,
            available=len(corpus.rows) + len(corpus.skipped),
            rows=len(rows),
            skipped=len(corpus.skipped) + len(self._skipped),
            speakers=rows["speaker"].nunique(),
            subsampled=self._is_subsampled,
            segmented=self._is_segmented,
            synthetic=corpus.synthetic,
            credit=corpus.credit,
        )

    def _draw_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        is_usable = ~rows["id"].isin(self._rejected_ids)
        if self.row_count is None or self.row_count >= len(rows):
            return rows[is_usable]
        self._is_subsampled |= bool(self.row_count < is_usable.sum())
        return draw_balanced_sample(
            rows, self.corpus.conditions, self.row_count, self.seed, self._rejected_ids
        )

    def _segment_rows(
        self, rows: pd.DataFrame, find_utterances: Callable[[pd.DataFrame], pd.DataFrame]
    ) -> pd.DataFrame:
        # A row with an end is an utterance already. A start alone marks where a task begins.
        spans = find_utterances(rows[rows["end"].isna()])
        spans = spans[~(spans["start"].to_numpy() < rows["start"][spans.index].to_numpy())]
        self._is_segmented = not spans.empty
        if spans.empty:
            return rows
        utterances = rows.loc[spans.index].assign(
            start=spans["start"].to_numpy(), end=spans["end"].to_numpy()
        )
        utterances["id"] += utterances["start"].map("@{:.3f}".format).astype("str")
        return pd.concat([rows.drop(spans.index.unique()), utterances])
