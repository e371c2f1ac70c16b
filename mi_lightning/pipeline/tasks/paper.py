"""protocol=paper: the published recipe as its authors ran it, faults included."""

from collections.abc import Sequence
from dataclasses import replace
from typing import override

import numpy as np
import pandas as pd

from mi_lightning.errors import InputError
from mi_lightning.estimators.base import Estimator
from mi_lightning.estimators.published.shares import estimate_source_share
from mi_lightning.features.settings import DIMENSIONS
from mi_lightning.pipeline.dataset import Dataset
from mi_lightning.pipeline.selection import ColumnSelection, list_shared_columns
from mi_lightning.pipeline.tasks.base import Task, TaskContext, TrainingData
from mi_lightning.pipeline.tasks.estimate import format_pair_name
from mi_lightning.task_results import (
    AttributionResult,
    EstimateResult,
    PairEstimate,
    TargetAttribution,
)

JOINED_NOTE = (
    "Rows of different corpora were shuffled and joined by position. They are different people, "
    "so their true mutual information is 0, and any value above it is the estimator's error."
)
RESAMPLED_NOTE = (
    "KSG was run on samples drawn with replacement. It reads the repeated rows as dependence, "
    "which adds about a quarter of a nat."
)
SHARED_NOTE = "Columns that are in both variables were kept, so the true value is infinite: {}."


class PaperEstimateTask(Task):
    """Its estimate has no value until the job has trained the published networks."""

    def __init__(self, context: TaskContext) -> None:
        self.seed = context.config.seed
        self.x = _select_features(context, context.config.pair.x)
        self.y = _select_features(context, context.config.pair.y)
        self.required_variables = [[self.x], [self.y]]

    @override
    def run_task(self, dataset: Dataset, estimator: Estimator) -> EstimateResult:
        x, y = self.x, self.y
        x_rows, y_rows = _pair_rows(dataset, [x], y, self.seed)
        return EstimateResult(
            pair=format_pair_name(x, y),
            estimates=[_describe_rows(x, y, x_rows, y_rows)],
            shared=list_shared_columns(x, y),
            notes=_list_notes(x, y),
        )

    @override
    def select_training_data(self, dataset: Dataset) -> TrainingData:
        x_rows, y_rows = _pair_rows(dataset, [self.x], self.y, self.seed)
        x, y = _select_floats(x_rows, self.x), _select_floats(y_rows, self.y)
        return TrainingData(x, y, held_out=False)


class PaperAttributionTask(Task):
    def __init__(self, context: TaskContext) -> None:
        self.seed, self.settings = context.config.seed, context.config.training
        self.predictors = [_select_features(context, name) for name in ("source", "filter")]
        names = context.config.targets or DIMENSIONS
        self.targets = [_select_features(context, name) for name in names]
        self.required_variables = [self.predictors, *([target] for target in self.targets)]

    @override
    def run_task(self, dataset: Dataset, estimator: Estimator) -> AttributionResult:
        source, filter_ = self.predictors
        attribution, estimates, notes = [], [], []
        for target in self.targets:
            x_rows, y_rows = _pair_rows(dataset, self.predictors, target, self.seed)
            shares = estimate_source_share(
                _select_floats(x_rows, source),
                _select_floats(x_rows, filter_),
                _select_floats(y_rows, target),
                seed=self.seed,
                settings=self.settings,
            )
            for predictor, ksg in ((source, shares.source_ksg), (filter_, shares.filter_ksg)):
                estimates.append(
                    replace(_describe_rows(predictor, target, x_rows, y_rows), ksg=ksg)
                )
            attribution.append(
                TargetAttribution(
                    target=target.name,
                    source=shares.source_ksg,
                    filter=shares.filter_ksg,
                    share=shares.source_share,
                    share_low=shares.low,
                    share_high=shares.high,
                    verdict="uncalibrated",
                    rows=len(x_rows),
                )
            )
            notes += _list_notes(source, target)
        return AttributionResult(attribution=attribution, estimates=estimates, notes=notes)


def _select_features(context: TaskContext, items: str | list[str]) -> ColumnSelection:
    """Each dimension comes from its own corpus, and any other variable from that of emotion."""
    selection = context.resolver.select_variable(items)
    if selection.is_categorical:
        raise InputError(f"The paper has no method for {selection.name}. Use protocol=calibrated.")
    names = [corpus.name for corpus in context.sources.corpora]
    has_own_corpus = selection.name in DIMENSIONS and len(names) == len(DIMENSIONS)
    index = DIMENSIONS.index(selection.name) if has_own_corpus else 0
    return replace(selection, corpus=names[index])


def _pair_rows(
    dataset: Dataset, xs: Sequence[ColumnSelection], y: ColumnSelection, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Keep the rows of one corpus paired. Permute those of two, and truncate to the shorter."""

    def select_rows(variables: Sequence[ColumnSelection]) -> pd.DataFrame:
        rows = dataset.table[dataset.find_complete_rows(variables)]
        has_one_corpus = len(dataset.provenance.corpora) == 1
        return rows if has_one_corpus else rows[rows["corpus"] == variables[0].corpus]

    if xs[0].corpus == y.corpus:
        rows = select_rows([*xs, y])
        return rows, rows
    x_rows, y_rows = select_rows(xs), select_rows([y])
    rng, row_count = np.random.default_rng(seed), min(len(x_rows), len(y_rows))
    return x_rows.sample(row_count, random_state=rng), y_rows.sample(row_count, random_state=rng)


def _select_floats(rows: pd.DataFrame, variable: ColumnSelection) -> pd.DataFrame:
    return rows[variable.column_names].astype(float)


def _describe_rows(
    x: ColumnSelection, y: ColumnSelection, x_rows: pd.DataFrame, y_rows: pd.DataFrame
) -> PairEstimate:
    speakers = pd.concat([x_rows, y_rows])[["corpus", "speaker"]].drop_duplicates()
    return PairEstimate(
        x=x.name,
        y=y.name,
        rows=len(x_rows),
        speakers=len(speakers),
        joined_by_position=x.corpus != y.corpus,
    )


def _list_notes(x: ColumnSelection, y: ColumnSelection) -> list[str]:
    if x.corpus != y.corpus:
        return [JOINED_NOTE, RESAMPLED_NOTE]
    shared = list_shared_columns(x, y)
    return [RESAMPLED_NOTE, *([SHARED_NOTE.format(", ".join(shared))] if shared else [])]
