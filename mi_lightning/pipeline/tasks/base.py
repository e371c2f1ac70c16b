"""The interface of a task, and the steps that tasks share."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from mi_lightning.errors import InputError
from mi_lightning.estimates import Result
from mi_lightning.estimators.base import Estimator
from mi_lightning.estimators.calibrated.estimator import CalibratedEstimator
from mi_lightning.estimators.multiple_testing import adjust_p_values, apply_adjusted_p_value
from mi_lightning.pipeline.config import Config
from mi_lightning.pipeline.dataset import Dataset
from mi_lightning.pipeline.selection import (
    ColumnResolver,
    ColumnSelection,
    ColumnType,
    StudyDesign,
)
from mi_lightning.pipeline.sources import CORPUS, Sources
from mi_lightning.progress import show_progress
from mi_lightning.task_results import PairEstimate, TaskResult

type VariablePair = tuple[ColumnSelection, ColumnSelection]

BUILT_IN_LABELS = ("emotion", "language", "diagnosis", "severity", "sex", "text", "speaker")
# A numeric metadata column with at most this many values is a label when a task selects it.
MAX_DEFAULT_CLASSES = 20


@dataclass(frozen=True)
class TaskContext:
    """What a task needs in order to resolve its variables, before any row is drawn."""

    config: Config
    sources: Sources
    design: StudyDesign
    count_layers: Callable[[], int]

    @property
    def resolver(self) -> ColumnResolver:
        return self.sources.resolver

    def select_metadata(self) -> list[ColumnSelection]:
        """Select each metadata column that the design does not condition on."""
        excluded = {column.name for column in (*self.design.columns, CORPUS)}
        selections = []
        for column in self.resolver.list_metadata():
            if column.name in excluded:
                continue
            corpora = [each for each in self.sources.corpora if column.name in each.rows]
            if column.type == ColumnType.NUMERIC and all(
                each.rows[column.name].nunique() <= MAX_DEFAULT_CLASSES for each in corpora
            ):
                column = self.resolver.find_label(column.name)
            selections.append(self.resolver.select_default(column))
        return selections

    def select_default_targets(self) -> list[ColumnSelection]:
        """Select all the metadata of a user's data, or the usual labels of a built-in corpus.

        For segments and frames, select the labels of the tiers, and the speaker.
        """
        metadata = self.select_metadata()
        if self.config.level != "utterance":
            by_name = {selection.columns[0].name: selection for selection in metadata}
            return [by_name[n] for n in (*self.sources.timed.labels, "speaker") if n in by_name]
        if self.config.has_user_data:
            return metadata
        by_name = {selection.columns[0].name: selection for selection in metadata}
        return [by_name[name] for name in BUILT_IN_LABELS if name in by_name]


@dataclass(frozen=True)
class TrainingData:
    """The arguments of `fit_published` that depend on the rows."""

    x: Any
    y: Any
    groups: Any = None
    held_out: bool = True


class Task(Protocol):
    """A question about a dataset. Its constructor takes a `TaskContext`, and it reads no data.

    Attributes:
        required_variables: A row is sampled if it has every value of at least one entry.
        test_count: The number of p-values that it corrects together, which sets their resolution.
    """

    required_variables: Sequence[Sequence[ColumnSelection]]
    test_count: int = 1

    def run_task(self, dataset: Dataset, estimator: Estimator) -> TaskResult: ...

    def list_variables(self) -> list[ColumnSelection]:
        """List every variable that the result names. The widest selection of a name is kept."""
        widest: dict[str, ColumnSelection] = {}
        for variable in (each for variables in self.required_variables for each in variables):
            other = widest.get(variable.name, variable)
            widest[variable.name] = max(other, variable, key=lambda each: len(each.columns))
        return list(widest.values())

    def select_training_data(self, dataset: Dataset) -> TrainingData | None:
        """Return the rows for the published networks, if the task reports their values."""
        return None


def split_columns(selection: ColumnSelection) -> list[ColumnSelection]:
    """Select each column alone, so that a row needs only one. A vector's columns stay together."""
    parts = defaultdict(list)
    for column in selection.columns:
        parts[column.vector or column.name].append(column)
    return [ColumnSelection(name, tuple(columns)) for name, columns in parts.items()]


def require_calibrated_estimator(task: str, estimator: Estimator) -> None:
    if type(estimator) is not CalibratedEstimator:
        raise InputError(
            f"task={task} works with the built-in estimator only. Leave out estimator._target_."
        )


def estimate_pair(
    dataset: Dataset, estimator: Estimator, x: ColumnSelection, y: ColumnSelection
) -> PairEstimate:
    rows = dataset.find_complete_rows([x, y])
    result = estimator.estimate_mi(dataset.build_estimator_input(x, y, rows))
    if not isinstance(result, Result):
        raise InputError(
            f"{type(estimator).__name__}.estimate_mi returned {type(result).__name__}. "
            "Return mi_lightning.Result(mi=..., rows=..., speakers=...)."
        )
    return PairEstimate.from_result(dataset.add_lost_rows(result, [x, y], rows), x=x.name, y=y.name)


def estimate_family(
    dataset: Dataset, estimator: Estimator, pairs: Sequence[VariablePair]
) -> tuple[list[PairEstimate], list[str]]:
    """Estimate each pair, with p-values and verdicts corrected by Holm's method. Add notes."""
    estimates, notes = map_estimable(
        lambda pair: estimate_pair(dataset, estimator, *pair),
        {f"{x.name} with {y.name}": (x, y) for x, y in pairs},
    )
    p_values = {i: each.p_value for i, each in enumerate(estimates) if each.p_value is not None}
    for index, p_adjusted in zip(
        p_values, adjust_p_values(list(p_values.values())).tolist(), strict=True
    ):
        verdict = apply_adjusted_p_value(estimates[index], p_adjusted).verdict
        estimates[index] = replace(estimates[index], verdict=verdict, p_adjusted=p_adjusted)
    return estimates, notes


def map_estimable[Argument, Output](
    function: Callable[[Argument], Output], arguments: Mapping[str, Argument]
) -> tuple[list[Output], list[str]]:
    """Apply `function` to each argument. One that raises `InputError` is left out, with a note."""
    outputs, names_by_error = [], defaultdict(list)
    with show_progress("Estimating", len(arguments)) as advance:
        for name, argument in arguments.items():
            try:
                outputs.append(function(argument))
            except InputError as error:
                names_by_error[str(error)].append(name)
            advance()
    notes = [f"Left out {'; '.join(names)}. {error}" for error, names in names_by_error.items()]
    if not outputs:
        raise InputError(notes[0])
    return outputs, notes
