"""task=extract: the features of every row, as a table for other software."""

from typing import override

from mi_lightning.estimators.base import Estimator
from mi_lightning.features.settings import FIVE_SETS
from mi_lightning.pipeline.config import as_list
from mi_lightning.pipeline.dataset import Dataset
from mi_lightning.pipeline.selection import ColumnSelection
from mi_lightning.pipeline.tasks.base import Task, TaskContext, split_columns
from mi_lightning.task_results import ExtractResult

MAX_NOTED_COLUMNS = 20


class ExtractTask(Task):
    def __init__(self, context: TaskContext) -> None:
        config = context.config
        has_audio = all(corpus.has_audio for corpus in context.sources.corpora)
        has_five_sets = has_audio and config.level == "utterance"
        names = as_list(config.sets) or (list(FIVE_SETS) if has_five_sets else ["*"])
        self.features = context.resolver.select_variable(names)
        self.metadata = [column.name for column in context.resolver.list_metadata()]
        self.required_variables = [(each,) for each in split_columns(self.features)]

    @override
    def list_variables(self) -> list[ColumnSelection]:
        return [self.features]

    @override
    def run_task(self, dataset: Dataset, estimator: Estimator) -> ExtractResult:
        table, names = dataset.select_stored_columns(), self.features.column_names
        notes = []
        if omitted := [name for name in self.metadata if name not in table]:
            notes.append(
                "Columns of your data are stored only if the job names them. To add the others, "
                f"list them in 'keep_columns=[{','.join(omitted[:MAX_NOTED_COLUMNS])}]'."
            )
        missing = table[names].isna().sum()
        return ExtractResult(
            metadata_columns=[name for name in table if name not in set(names)],
            missing_counts=missing[missing > 0].to_dict(),
            notes=notes,
        )
