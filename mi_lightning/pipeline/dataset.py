"""The rows that a task receives: typed columns, the study design, and the rows that were lost."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from mi_lightning.errors import InputError
from mi_lightning.estimates import Result
from mi_lightning.estimators.base import EstimatorInput
from mi_lightning.estimators.missingness import describe_selective_loss
from mi_lightning.pipeline.loading import ExtractionSummary
from mi_lightning.pipeline.rare_classes import MERGED_CLASS
from mi_lightning.pipeline.selection import Column, ColumnSelection, StudyDesign
from mi_lightning.results import CorpusSummary, SkippedItem


@dataclass(frozen=True)
class Provenance:
    """Where a dataset's rows came from. `JobResult` describes the fields."""

    corpora: list[CorpusSummary]
    skipped: list[SkippedItem] = field(default_factory=list)
    losses: dict[str, dict[str, int]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    extraction: ExtractionSummary = field(default_factory=ExtractionSummary)
    samples: int | None = None
    frame_rate: float | None = None


@dataclass(frozen=True)
class Dataset:
    """The rows of one job, in the data's own order, whatever reader produced them.

    Attributes:
        table: One column for each entry of `columns`. A row has every value of at least one of
            the task's required combinations of variables, and may lack others.
        private_columns: Columns of the user's data that a task uses by default and the job does
            not name. Their classes have placeholder names, and they are never stored.
        lost_rows: The categorical metadata of the rows that were drawn and could not be used.
        merged_classes: The classes that an estimator receives as one, by column.
    """

    table: pd.DataFrame
    columns: Mapping[str, Column]
    design: StudyDesign
    lost_rows: pd.DataFrame
    provenance: Provenance
    private_columns: frozenset[str] = frozenset()
    merged_classes: Mapping[str, list[str]] = field(default_factory=dict)

    def select_stored_columns(self) -> pd.DataFrame:
        return self.table.drop(columns=list(self.private_columns))

    def find_complete_rows(self, variables: Iterable[ColumnSelection]) -> np.ndarray:
        """Return a mask of the rows that have every value of `variables` and of the design."""
        names = [name for variable in variables for name in variable.column_names]
        names += [column.name for column in self.design.columns]
        return self._has_value[:, self.table.columns.get_indexer(pd.Index(names))].all(axis=1)

    def select_values(self, columns: Sequence[Column], rows: np.ndarray) -> pd.DataFrame:
        """Return `columns` for the complete rows in the mask `rows`, with NumPy's integer type."""
        values = self.table[[column.name for column in columns]][rows]
        if "speaker" in values and len(self.provenance.corpora) > 1:
            # Speaker codes are unique only within a corpus.
            values = values.assign(speaker=self.table["corpus"][rows] + "/" + values["speaker"])
        for name, classes in self.merged_classes.items():
            if name in values:
                values[name] = values[name].mask(values[name].isin(classes), MERGED_CLASS)
        integers = [name for name, dtype in values.dtypes.items() if dtype.kind in "iu"]
        values = values.astype(dict.fromkeys(integers, "int64")) if integers else values
        return values.reset_index(drop=True)

    def build_estimator_input(
        self, x: ColumnSelection, y: ColumnSelection, rows: np.ndarray | None = None
    ) -> EstimatorInput:
        """Return x, y and the design for the mask `rows`, by default their complete rows."""
        rows = self.find_complete_rows([x, y]) if rows is None else rows
        if not rows.any():
            raise InputError("No row has values for all the variables.")
        design = self.design
        groups = self.select_values([self.columns["speaker"]], rows)["speaker"]
        sequences = None
        if design.sequence:
            # A visit or a take may be numbered within its speaker.
            keys = self.select_values([design.sequence], rows).iloc[:, 0]
            sequences = keys.groupby([groups, keys], sort=False).ngroup().rename(keys.name)
        return EstimatorInput(
            x=self.select_values(x.columns, rows),
            y=self.select_values(y.columns, rows),
            groups=groups,
            given=self.select_values(design.given, rows) if design.given else None,
            covariates=self.select_values(design.covariates, rows) if design.covariates else None,
            items=self.select_values([design.item], rows).iloc[:, 0] if design.item else None,
            sequences=sequences,
        )

    def add_lost_rows(
        self, result: Result, variables: Sequence[ColumnSelection], rows: np.ndarray
    ) -> Result:
        """Count in `result` the rows outside the mask `rows`, and those that sampling rejected."""
        labels = self.table[self.lost_rows.columns]
        lost = pd.concat([labels[~rows], self.lost_rows], ignore_index=True)
        # A corpus that lacks a variable altogether is not part of this estimate's population.
        lost = lost[
            lost["corpus"].isin(labels["corpus"][rows].unique())
            | (len(self.provenance.corpora) == 1)
        ]
        if lost.empty:
            return result
        by_class, population = Counter(result.dropped_by_class), result.population
        for variable in variables:
            if variable.is_categorical and set(variable.column_names) <= set(lost):
                dropped = _count_classes(lost, variable.column_names)
                kept = _count_classes(labels[rows], variable.column_names)
                by_class.update(dropped)
                population = population or describe_selective_loss(kept, dropped)
        return replace(
            result,
            dropped=result.dropped + len(lost),
            dropped_by_class=dict(by_class),
            population=population,
        )

    def count_classes(self, variables: Iterable[ColumnSelection]) -> dict[str, dict[str, int]]:
        """Count the rows of each class, for the stored labels but the speaker and tokens."""
        labels = (column for each in variables if each.is_categorical for column in each.columns)
        names = [column.name for column in labels if not column.vector]
        return {
            name: _count_classes(self.table, [name])
            for name in names
            if name not in {"speaker", *self.private_columns}
        }

    @cached_property
    def _has_value(self) -> np.ndarray:
        return self.table.notna().to_numpy()


def _count_classes(rows: pd.DataFrame, names: list[str]) -> dict[str, int]:
    counts = rows[names].value_counts().sort_index()
    return {", ".join(map(str, key)): int(count) for key, count in counts.items()}
