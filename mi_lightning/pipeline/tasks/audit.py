"""task=audit: every pair among some codes and targets, and which of them are leaks."""

from collections.abc import Sequence
from itertools import combinations
from typing import override

from mi_lightning.errors import InputError
from mi_lightning.estimators.base import Estimator
from mi_lightning.features.settings import FIVE_SETS
from mi_lightning.pipeline.config import as_list
from mi_lightning.pipeline.dataset import Dataset
from mi_lightning.pipeline.selection import ColumnSelection, match_name, remove_shared_columns
from mi_lightning.pipeline.tasks.base import Task, TaskContext, estimate_family
from mi_lightning.task_results import AuditResult, InformationGap, Leak, PairEstimate

PURPOSE_BY_SET = {"emotional": "emotion", "linguistic": "language", "pathological": "diagnosis"}
LEAK_DEFINITION = (
    "A leak is dependence between two codes, or between a code and a target that it is not meant "
    "for. A target that no code is meant for belongs to its best code, unless that has a purpose."
)


class AuditTask(Task):
    def __init__(self, context: TaskContext) -> None:
        config, select = context.config, context.resolver.select_variable
        default_sets = FIVE_SETS if config.level == "utterance" else ("source", "filter")
        self.codes = [select(name) for name in config.codes or config.embeddings or default_sets]
        self.targets = [*map(select, config.targets)] or context.select_default_targets()
        variables = self.codes + self.targets
        has_label = any(code.is_categorical and not code.columns[0].vector for code in self.codes)
        if has_label or len(variables) < 2:
            raise InputError(
                "An audit takes sets or embeddings as codes, and labels as targets, as in "
                "'codes=[source,filter]' 'targets=[label:emotion,label:speaker]'."
            )
        self.intended = _resolve_purposes(context, self.codes, self.targets)
        self.pairs = [remove_shared_columns(*pair) for pair in combinations(variables, 2)]
        self.required_variables, self.test_count = self.pairs, len(self.pairs)

    @override
    def run_task(self, dataset: Dataset, estimator: Estimator) -> AuditResult:
        estimates, notes = estimate_family(dataset, estimator, self.pairs)
        codes = [code.name for code in self.codes]
        unintended, gaps = [each for each in estimates if each.y in codes], []
        for target in self.targets:
            ranked = [each for each in estimates if each.y == target.name and each.x in codes]
            if not ranked:
                continue
            ranked.sort(key=lambda each: -(each.mi or 0))
            owners = [code for code, targets in self.intended.items() if target.name in targets]
            if not owners and ranked[0].x not in self.intended:
                owners = [ranked[0].x]
            unintended += [each for each in ranked if each.x not in owners]
            if len(ranked) > 1 and target.is_categorical:
                gaps.append(_compute_gap(*ranked[:2]))
        return AuditResult(
            estimates=estimates,
            codes=codes,
            leaks=[Leak.from_estimate(each) for each in unintended if _is_dependent(each)],
            gaps=gaps,
            intended=self.intended,
            notes=[*notes, LEAK_DEFINITION],
        )


def _resolve_purposes(
    context: TaskContext, codes: Sequence[ColumnSelection], targets: Sequence[ColumnSelection]
) -> dict[str, list[str]]:
    """Map each code that has a purpose to its variables: from `intended`, or else by its name."""
    resolver, code_names = context.resolver, [code.name for code in codes]
    metadata = {column.name.casefold(): column.name for column in resolver.list_metadata()}
    purposes = {
        code: [metadata[name]]
        for code in code_names
        if (name := PURPOSE_BY_SET.get(code, code).casefold()) in metadata
    }
    for code, names in context.config.intended.items():
        purposes[match_name("code", code, code_names)] = as_list(names)
    target_by_column = {each.columns[0].name: each for each in targets if len(each.columns) == 1}
    return {
        code: [
            target_by_column.get(column.name, resolver.select_default(column)).name
            for column in map(resolver.find_label, names)
        ]
        for code, names in purposes.items()
    }


def _is_dependent(estimate: PairEstimate) -> bool:
    return estimate.verdict in ("dependent", "infinite")


def _compute_gap(best: PairEstimate, second: PairEstimate) -> InformationGap:
    """The mutual information gap of Chen et al. (2018): (best - second) / the label's entropy."""
    mig = None
    if best.entropy and best.verdict == "dependent":
        mig = (float(best) - float(second)) / best.entropy
    return InformationGap(label=best.y, best=best.x, second=second.x, mig=mig)
