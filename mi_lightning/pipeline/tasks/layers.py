"""task=layers: every layer of a pretrained model against each target."""

from itertools import product
from typing import override

from mi_lightning.errors import InputError
from mi_lightning.estimators.base import Estimator
from mi_lightning.features.settings import FIVE_SETS
from mi_lightning.pipeline.dataset import Dataset
from mi_lightning.pipeline.tasks.base import Task, TaskContext, estimate_family
from mi_lightning.task_results import LayersResult


class LayersTask(Task):
    def __init__(self, context: TaskContext) -> None:
        config, resolver = context.config, context.resolver
        layers = [resolver.select_variable(name) for name in config.codes]
        if not layers:
            # Layer 0 comes first, so that data without audio is refused before any download.
            layers = [resolver.select_layer(0)]
            layers += map(resolver.select_layer, range(1, context.count_layers()))
        if any(each.layer is None for each in layers):
            raise InputError("task=layers takes layers as codes, as in 'codes=[layer:0,layer:6]'.")
        targets = [] if config.targets else context.select_default_targets()
        default_sets = FIVE_SETS if config.level == "utterance" else ()
        targets += map(resolver.select_variable, config.targets or default_sets)
        self.pairs = list(product(layers, targets))
        self.required_variables, self.test_count = self.pairs, len(self.pairs)

    @override
    def run_task(self, dataset: Dataset, estimator: Estimator) -> LayersResult:
        estimates, notes = estimate_family(dataset, estimator, self.pairs)
        if any(each.lower_bound for each in estimates):
            notes.append(
                "Where a layer has dependence that the model misses, its MI is a lower bound."
            )
        return LayersResult(estimates=estimates, notes=notes)
