"""task=rank: the MI of each column of x with the target y."""

from dataclasses import replace
from typing import override

import numpy as np

from mi_lightning.errors import InputError
from mi_lightning.estimates import Result
from mi_lightning.estimators.analyses.ranking import rank_features
from mi_lightning.estimators.base import Estimator
from mi_lightning.pipeline.dataset import Dataset
from mi_lightning.pipeline.selection import ColumnSelection, exclude_columns, list_shared_columns
from mi_lightning.pipeline.tasks.base import (
    Task,
    TaskContext,
    require_calibrated_estimator,
    split_columns,
)
from mi_lightning.task_results import RankedColumn, RankResult


class RankTask(Task):
    def __init__(self, context: TaskContext) -> None:
        self.config = config = context.config
        x, self.y = map(context.resolver.select_variable, (config.pair.x, config.pair.y))
        if x.is_categorical:
            raise InputError(
                "task=rank takes features as pair.x and the target as pair.y, as in "
                "pair.x=source pair.y=label:diagnosis."
            )
        self.shared = list_shared_columns(x, self.y)
        self.x = exclude_columns(x, self.shared) if self.shared else x
        self.required_variables = [(each, self.y) for each in split_columns(self.x)]

    @override
    def list_variables(self) -> list[ColumnSelection]:
        return [self.x, self.y]

    @override
    def run_task(self, dataset: Dataset, estimator: Estimator) -> RankResult:
        require_calibrated_estimator("rank", estimator)
        config, rows = self.config, dataset.find_complete_rows([self.y])
        values = dataset.table.loc[rows, self.x.column_names].reset_index(drop=True)
        data = replace(dataset.build_estimator_input(self.y, self.y, rows), x=values)
        table = rank_features(
            **vars(data),
            seed=config.seed,
            correction=config.rank.correction,
            permutations=config.permutations,
            max_selected=config.rank.max_selected,
        )
        records = table.reset_index().astype(object).replace({np.nan: None}).to_dict("records")
        sample = Result(rows=int(rows.sum()), speakers=data.groups.nunique())
        notes = table.attrs["notes"]
        if self.shared:
            notes.append(f"Not ranked, since the target has them: {', '.join(self.shared)}.")
        return RankResult(
            x=self.x.name,
            y=self.y.name,
            correction=config.rank.correction,
            ranking=[RankedColumn.model_validate(record) for record in records],
            population=dataset.add_lost_rows(sample, [self.y], rows).population,
            permutations=table.attrs["permutations"],
            covariates=table.attrs["covariates"],
            notes=notes,
        )
