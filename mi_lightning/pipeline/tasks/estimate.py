"""task=estimate: the mutual information between one pair of variables."""

from typing import override

import numpy as np
import pandas as pd

from mi_lightning.estimators.base import Estimator
from mi_lightning.estimators.estimate import select_published_rows
from mi_lightning.pipeline.dataset import Dataset
from mi_lightning.pipeline.selection import (
    ColumnSelection,
    list_shared_columns,
    remove_shared_columns,
)
from mi_lightning.pipeline.tasks.base import Task, TaskContext, TrainingData, estimate_pair
from mi_lightning.task_results import ColumnCorrelation, EstimateResult

MIN_STRONG_CORRELATION = 0.9
MAX_STORED_CORRELATIONS = 20
MAX_NOTED_CORRELATIONS = 3
PUBLISHED_PAIR_NAMES = {
    ("source", "filter"): "source_filter",
    ("emotional", "linguistic"): "emotion_linguistic",
    ("emotional", "pathological"): "emotion_pathology",
    ("linguistic", "pathological"): "linguistic_pathology",
}


class EstimateTask(Task):
    def __init__(self, context: TaskContext) -> None:
        pair = context.config.pair
        x, y = map(context.resolver.select_variable, (pair.x, pair.y))
        self.shared = list_shared_columns(x, y)
        self.x, self.y = remove_shared_columns(x, y)
        self.required_variables = [(self.x, self.y)]
        self.is_numeric = not (x.is_categorical or y.is_categorical)
        self.trains_networks = context.config.published and self.is_numeric

    @override
    def run_task(self, dataset: Dataset, estimator: Estimator) -> EstimateResult:
        x, y = self.x, self.y
        estimate = estimate_pair(dataset, estimator, x, y)
        notes, correlated = list(estimate.notes), []
        if self.shared:
            owner = x if self.shared[0] in x.column_names else y
            notes.append(
                f"Both variables have {', '.join(self.shared)}. Only {owner.name} keeps them."
            )
        if self.is_numeric:
            data = dataset.build_estimator_input(x, y)
            correlated = find_strong_correlations(data.x, data.y)
        if correlated:
            examples = [f"{each.x} and {each.y} (r = {each.r:.2f})" for each in correlated]
            notes.append(
                "Some columns measure nearly the same thing in both variables: "
                f"{', '.join(examples[:MAX_NOTED_CORRELATIONS])}."
            )
        return EstimateResult(
            pair=format_pair_name(x, y),
            estimates=[estimate],
            shared=self.shared,
            correlated=correlated,
            notes=notes,
        )

    @override
    def select_training_data(self, dataset: Dataset) -> TrainingData | None:
        if not self.trains_networks:
            return None
        rows = select_published_rows(dataset.build_estimator_input(self.x, self.y))
        return None if rows is None else TrainingData(*rows)


def format_pair_name(x: ColumnSelection, y: ColumnSelection) -> str:
    return PUBLISHED_PAIR_NAMES.get((x.name, y.name), f"{x.name}_vs_{y.name}")


def find_strong_correlations(x: pd.DataFrame, y: pd.DataFrame) -> list[ColumnCorrelation]:
    """List the pairs of columns with a strong Spearman correlation, the strongest first."""
    x_scores, y_scores = (
        ((ranks - ranks.mean()) / ranks.std(ddof=0)).fillna(0).to_numpy()
        for ranks in (x.rank(), y.rank())
    )
    r = x_scores.T @ y_scores / len(x)
    strong = np.argwhere(np.abs(r) >= MIN_STRONG_CORRELATION)
    strong = strong[np.argsort(-np.abs(r[*strong.T]), kind="stable")][:MAX_STORED_CORRELATIONS]
    return [ColumnCorrelation(x=x.columns[i], y=y.columns[j], r=r[i, j]) for i, j in strong]
