"""task=compare: the MI of one pair in each of two subgroups, and its difference."""

from dataclasses import replace
from typing import override

import numpy as np
import pandas as pd

from mi_lightning.errors import InputError
from mi_lightning.estimates import ALPHA
from mi_lightning.estimators.analyses.contrasts import LOWER_BOUND_NOTE
from mi_lightning.estimators.analyses.subgroups import SubgroupComparison, estimate_subgroups
from mi_lightning.estimators.base import Estimator
from mi_lightning.estimators.validation import format_names
from mi_lightning.pipeline.dataset import Dataset
from mi_lightning.pipeline.selection import remove_shared_columns
from mi_lightning.pipeline.tasks.base import Task, TaskContext
from mi_lightning.task_results import (
    CompareResult,
    ComparisonVerdict,
    PairEstimate,
    SubgroupDifference,
)


class CompareTask(Task):
    def __init__(self, context: TaskContext) -> None:
        config, resolver = context.config, context.resolver
        if config.by is None:
            raise InputError("task=compare needs the column that has the subgroups, as in by=sex.")
        pair = map(resolver.select_variable, (config.pair.x, config.pair.y))
        self.x, self.y = remove_shared_columns(*pair)
        self.column, self.threshold = resolver.find_metadata(config.by), config.by_threshold
        name = self.column.name
        if self.threshold is None and name in self.x.column_names + self.y.column_names:
            raise InputError(
                f"{name} is constant within each subgroup of by={name}, so it cannot be in the "
                "pair too. To ask whether the features differ between the subgroups, use "
                f"task=rank or task=estimate with pair.y=label:{name}."
            )
        self.by = replace(resolver.select_default(self.column), is_default=False)
        self.required_variables = [(self.x, self.y, self.by)]
        corpora = [each.rows[name] for each in context.sources.corpora if name in each.rows]
        self._check_levels(self._assign_levels(pd.concat(corpora).dropna()))

    @override
    def run_task(self, dataset: Dataset, estimator: Estimator) -> CompareResult:
        x, y, rows = self.x, self.y, dataset.find_complete_rows([self.x, self.y, self.by])
        by = self._assign_levels(dataset.select_values([self.column], rows).iloc[:, 0])
        comparison = estimate_subgroups(estimator, dataset.build_estimator_input(x, y, rows), by)
        results = comparison.first, comparison.second
        population = dataset.add_lost_rows(results[0], [x, y, self.by], rows).population
        notes = [
            note if all(note in each.notes for each in results) else f"In {level}: {note}"
            for level, result in zip(comparison.levels, results, strict=True)
            for note in result.notes
        ]
        if comparison.lower_bound:
            notes.append(LOWER_BOUND_NOTE)
        return CompareResult(
            by=self.column.name,
            levels=list(comparison.levels),
            estimates=[
                PairEstimate.from_result(each, x=x.name, y=y.name, population=population)
                for each in results
            ],
            comparison=SubgroupDifference(
                difference=comparison.difference,
                low=comparison.low,
                high=comparison.high,
                p_value=comparison.p_value,
                verdict=decide_comparison(comparison),
                shared_speakers=comparison.shared_speakers,
            ),
            notes=notes,
        )

    def _assign_levels(self, values: pd.Series) -> pd.Series:
        name, threshold = self.column.name, self.threshold
        if threshold is None:
            is_text = values.dtype.kind not in "iuf"
            return values.astype("str") if is_text else values.map(f"{name} = {{:g}}".format)
        numbers = pd.to_numeric(values, errors="coerce")
        if numbers.isna().any():
            raise InputError(f"by_threshold needs numbers, but {name} holds text. Leave it out.")
        below, above = (f"{name} {operator} {threshold:g}" for operator in ("<", ">="))
        return pd.Series(np.where(numbers < threshold, below, above))

    def _check_levels(self, levels: pd.Series) -> None:
        name, found = self.column.name, sorted(levels.unique())
        if len(found) > 2:
            raise InputError(
                f"by={name} has {len(found)} values, and a comparison takes two. Keep two with "
                f"'where.{name}=[A,B]', or divide numbers with by_threshold=NUMBER."
            )
        if len(found) < 2:
            raise InputError(
                f"by={name} gives only the subgroup {format_names(found)}. Check where and "
                "by_threshold."
            )


def decide_comparison(comparison: SubgroupComparison) -> ComparisonVerdict:
    verdicts = {comparison.first.verdict, comparison.second.verdict}
    if "infinite" in verdicts:
        return "infinite"
    if comparison.p_value is None or comparison.difference is None:
        has_intervals = None not in (comparison.first.low, comparison.second.low)
        return "uncalibrated" if has_intervals or "uncalibrated" in verdicts else "too_few"
    if comparison.p_value < ALPHA:
        return "first" if comparison.difference > 0 else "second"
    if "dependent" in verdicts:
        return "undecided"
    return "too_few" if "too_few" in verdicts else "none_found"
