"""task=attribution: the MI of the source with each target, beside that of the filter."""

from typing import Any, override

from mi_lightning.errors import InputError
from mi_lightning.estimators.analyses.predictors import PredictorComparison, compare_estimates
from mi_lightning.estimators.base import Estimator
from mi_lightning.features.settings import DIMENSIONS
from mi_lightning.pipeline.config import as_list
from mi_lightning.pipeline.dataset import Dataset
from mi_lightning.pipeline.selection import (
    ColumnSelection,
    exclude_columns,
    merge_selections,
    remove_shared_columns,
)
from mi_lightning.pipeline.tasks.base import Task, TaskContext, map_estimable
from mi_lightning.task_results import (
    AttributionResult,
    AttributionVerdict,
    PairEstimate,
    TargetAttribution,
)

MAIN_LABELS = ("emotion", "language", "diagnosis")


class AttributionTask(Task):
    def __init__(self, context: TaskContext) -> None:
        predictors = map(context.resolver.select_variable, ("source", "filter"))
        self.source, self.filter = remove_shared_columns(*predictors)
        self.joint = merge_selections([self.source, self.filter])
        targets = _select_targets(context)
        self.targets = [exclude_columns(target, self.joint.column_names) for target in targets]
        self.has_exclusions = self.targets != targets
        if not self.targets:
            raise InputError("The data has no label to attribute. Name some targets.")
        self.required_variables = [(self.source, self.filter, each) for each in self.targets]

    @override
    def list_variables(self) -> list[ColumnSelection]:
        return [*super().list_variables(), self.joint]

    @override
    def run_task(self, dataset: Dataset, estimator: Estimator) -> AttributionResult:
        outputs, notes = map_estimable(
            lambda target: self._attribute_target(dataset, estimator, target),
            {target.name: target for target in self.targets},
        )
        if self.has_exclusions:
            notes.append("A set that is a target is taken without the source and filter columns.")
        return AttributionResult(
            attribution=[attribution for attribution, _ in outputs],
            estimates=[estimate for _, estimates in outputs for estimate in estimates],
            notes=notes,
        )

    def _attribute_target(
        self, dataset: Dataset, estimator: Estimator, target: ColumnSelection
    ) -> tuple[TargetAttribution, list[PairEstimate]]:
        rows = dataset.find_complete_rows([self.joint, target])
        comparison = compare_estimates(
            estimator,
            dataset.build_estimator_input(self.source, target, rows),
            dataset.select_values(self.filter.columns, rows),
        )
        estimates = [
            PairEstimate.from_result(
                dataset.add_lost_rows(result, [target], rows), x=predictor.name, y=target.name
            )
            for predictor, result in (
                (self.source, comparison.a),
                (self.filter, comparison.b),
                (self.joint, comparison.joint),
            )
        ]
        return _summarize_comparison(target.name, comparison), estimates


def decide_attribution(comparison: PredictorComparison) -> AttributionVerdict:
    """Combine the verdicts of source and filter with the interval of their difference."""
    verdicts = {comparison.a.verdict, comparison.b.verdict}
    if "infinite" in verdicts:
        return "infinite"
    if "uncalibrated" in verdicts:
        return "uncalibrated"
    if "dependent" not in verdicts:
        return "too_few" if "too_few" in verdicts else "none_found"
    if comparison.low is None or comparison.high is None:
        return "too_few"
    if comparison.low > 0:
        return "source"
    return "filter" if comparison.high < 0 else "undecided"


def _select_targets(context: TaskContext) -> list[ColumnSelection]:
    """Return `targets`, or what `pair.y` names, or else the main labels and the three sets."""
    config, resolver = context.config, context.resolver
    if config.targets:
        return [resolver.select_variable(name) for name in config.targets]
    # A set in pair.y is the default of the group `pair`, and not a request.
    if not set(as_list(config.pair.y)) <= resolver.sets.keys():
        return [resolver.select_variable(config.pair.y)]
    metadata = [each for each in context.select_metadata() if each.column_names != ["speaker"]]
    labels = [each for each in metadata if each.columns[0].name.casefold() in MAIN_LABELS]
    sets = [name for name in DIMENSIONS if set(resolver.sets[name]) <= resolver.columns.keys()]
    return [*(labels or metadata), *map(resolver.select_variable, sets)]


def _summarize_comparison(target: str, comparison: PredictorComparison) -> TargetAttribution:
    source, filter_ = comparison.a, comparison.b

    def rescale_limit(limit: float | None) -> float | None:
        """Map a limit of the difference to the share, treating source + filter as known."""
        if limit is None or comparison.share is None:
            return None
        return min(1, max(0, 0.5 + limit / (2 * (float(source) + float(filter_)))))

    contrasts = {
        "source_given_filter": comparison.a_given_b,
        "filter_given_source": comparison.b_given_a,
        "interaction": comparison.interaction,
    }
    values: dict[str, Any] = {}
    for name, each in contrasts.items():
        if each is not None:
            values |= {name: each, f"{name}_low": each.low, f"{name}_high": each.high}
    return TargetAttribution(
        **values,
        target=target,
        source=source.mi,
        filter=filter_.mi,
        source_p=source.p_value,
        filter_p=filter_.p_value,
        joint=comparison.joint.mi,
        difference=comparison.difference,
        low=comparison.low,
        high=comparison.high,
        p_value=comparison.p_value,
        share=comparison.share,
        share_low=rescale_limit(comparison.low),
        share_high=rescale_limit(comparison.high),
        verdict=decide_attribution(comparison),
        rows=source.rows,
        speakers=source.speakers,
    )
