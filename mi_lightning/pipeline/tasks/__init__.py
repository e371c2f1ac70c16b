"""One module per task. Each also has a `TaskResult` in results.py and a section of the report."""

from collections.abc import Callable

from mi_lightning.pipeline.tasks.attribution import AttributionTask
from mi_lightning.pipeline.tasks.audit import AuditTask
from mi_lightning.pipeline.tasks.base import Task, TaskContext
from mi_lightning.pipeline.tasks.compare import CompareTask
from mi_lightning.pipeline.tasks.estimate import EstimateTask
from mi_lightning.pipeline.tasks.extract import ExtractTask
from mi_lightning.pipeline.tasks.layers import LayersTask
from mi_lightning.pipeline.tasks.paper import PaperAttributionTask, PaperEstimateTask
from mi_lightning.pipeline.tasks.power import PowerTask
from mi_lightning.pipeline.tasks.rank import RankTask

# By the settings `task` and `protocol.name`.
TASK_TYPES: dict[tuple[str, str], Callable[[TaskContext], Task]] = {
    ("estimate", "calibrated"): EstimateTask,
    ("estimate", "paper"): PaperEstimateTask,
    ("attribution", "calibrated"): AttributionTask,
    ("attribution", "paper"): PaperAttributionTask,
    ("audit", "calibrated"): AuditTask,
    ("layers", "calibrated"): LayersTask,
    ("rank", "calibrated"): RankTask,
    ("compare", "calibrated"): CompareTask,
    ("power", "calibrated"): PowerTask,
    ("extract", "calibrated"): ExtractTask,
}
