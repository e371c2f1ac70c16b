"""task=compare: the MI of one pair in each of two subgroups, and its difference."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mi_lightning.estimates import format_p_value
from mi_lightning.report import plotting, references
from mi_lightning.report.content import Answer, Chart, Part, Table, build_table
from mi_lightning.report.formatting import (
    MISSING,
    MIXED_VERDICT,
    convert_amount,
    format_amount,
    format_count,
    format_estimate_cells,
    format_estimate_p,
    format_interval,
    format_mi,
    format_p_cell,
    format_series,
    format_variable,
)
from mi_lightning.report.pooling import (
    SeedGroup,
    describe_pooling,
    format_condition_cell,
    format_condition_subject,
    group_items,
)
from mi_lightning.report.references import Sentence, cite_sources
from mi_lightning.report.runs import Run
from mi_lightning.results import JobResult
from mi_lightning.task_results import CompareResult, PairEstimate, SubgroupDifference

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TITLE = "Subgroups"
QUESTION = "Do the subgroups differ?"
# The test of a difference rests on Student's distribution, whose far tail is not to be trusted.
MIN_REPORTED_P_VALUE = 0.001
_CONCLUSIONS = {
    "first": "the MI is higher in {0} than in {1}",
    "second": "the MI is higher in {1} than in {0}",
    "undecided": "whether the MI differs between {0} and {1} is undecided",
    "none_found": "no dependence was found in {0} or in {1}",
    "too_few": "there are too few speakers to compare {0} with {1}",
    "infinite": "the MI is infinite, so {0} and {1} cannot be compared",
    "uncalibrated": "the estimator has no test of the difference between {0} and {1}",
    MIXED_VERDICT: "the comparison of {0} with {1} differs between seeds",
}


@dataclass(frozen=True)
class _Condition:
    """One pair and data set, pooled over seeds."""

    levels: list[str]
    estimates: list[SeedGroup[PairEstimate]]
    comparison: SeedGroup[SubgroupDifference]

    @property
    def pair(self) -> str:
        return f"{self.estimates[0].pooled.x}, {self.estimates[0].pooled.y}"


def build_answers(run: Run) -> list[Answer]:
    return [_build_answer(run, each) for each in _group_conditions(run)]


def build_parts(run: Run) -> Iterator[Part | None]:
    conditions = _group_conditions(run)
    yield _build_subgroups_chart(run, conditions)
    yield _build_subgroups_table(run, conditions)


def describe_methods(result: JobResult) -> list[Sentence]:
    task = result.get_task_result(CompareResult)
    subgroups = f"two subgroups by {task.by}: {format_series(task.levels)}"
    sentences = [Sentence(f"The MI was estimated separately in {subgroups}.")]
    if task.comparison.p_value is None:
        return sentences
    template = (
        "The 95% interval of the difference was combined from theirs ({}), and inverted to give "
        "its p-value."
    )
    sentences.append(cite_sources(template, references.MOVER))
    if task.comparison.shared_speakers:
        text = "That allowed for the covariance that speakers in both subgroups cause."
        sentences.append(Sentence(text))
    return sentences


def _group_conditions(run: Run) -> list[_Condition]:
    groups = group_items(
        run.select_jobs(CompareResult),
        lambda pair: (pair[0].condition, pair[1].estimates[0].x, pair[1].estimates[0].y),
    )
    conditions = []
    for pairs in groups.values():
        jobs, tasks = [job for job, _ in pairs], [task for _, task in pairs]
        estimates = [SeedGroup(jobs, [task.estimates[i] for task in tasks]) for i in range(2)]
        comparison = SeedGroup(jobs, [task.comparison for task in tasks])
        conditions.append(_Condition(tasks[0].levels, estimates, comparison))
    return conditions


def _format_difference_p(p_value: float | None) -> str:
    if p_value is None:
        return MISSING
    return format_p_value(max(p_value, MIN_REPORTED_P_VALUE), MIN_REPORTED_P_VALUE)


def _build_answer(run: Run, condition: _Condition) -> Answer:
    job, difference, units = condition.comparison.job, condition.comparison.pooled, run.units
    first = condition.estimates[0].pooled
    names = (format_variable(job.result, name) for name in (first.x, first.y))
    subject = format_condition_subject("Between {} and {}".format(*names), run, job)
    conclusion = _CONCLUSIONS[condition.comparison.verdict].format(*condition.levels)
    details = []
    for level, group in zip(condition.levels, condition.estimates, strict=True):
        estimate = group.pooled
        test = "" if estimate.p_value is None else f" ({format_estimate_p(estimate)})"
        speakers = format_count(estimate.speakers, "speaker")
        details.append(f"In {level}, with {speakers}, it is {format_mi(estimate, units)}{test}.")
    if difference.low is not None:
        details.append(
            f"The difference is {format_amount(difference.difference, units)} {units}, with a 95% "
            f"interval of {format_interval(difference.low, difference.high, units)} "
            f"({_format_difference_p(difference.p_value)})."
        )
    if difference.shared_speakers:
        details.append(f"Speakers in both subgroups: {difference.shared_speakers:,}.")
    return Answer(f"{subject}: {conclusion}.", details)


def _build_subgroups_table(run: Run, conditions: list[_Condition]) -> Table | None:
    rows, has_several_pairs = [], len({each.pair for each in conditions}) > 1
    for condition in conditions:
        cells = format_condition_cell(run, condition.comparison.job)
        cells["Pair"] = condition.pair * has_several_pairs
        rows += [
            cells
            | {"Subgroup": level}
            | format_estimate_cells(group.pooled, group.verdict, run.units)
            | {"Evidence": "", "Rows": f"{group.pooled.rows:,}"}
            | {"Speakers": f"{group.pooled.speakers:,}"}
            for level, group in zip(condition.levels, condition.estimates, strict=True)
        ]
        difference, verdict = condition.comparison.pooled, condition.comparison.verdict
        rows.append(
            cells
            | {
                "Subgroup": "Difference",
                "MI": format_amount(difference.difference, run.units),
                "95% interval": format_interval(difference.low, difference.high, run.units),
                "p": format_p_cell(_format_difference_p(difference.p_value)),
                "Verdict": "differs" if verdict in ("first", "second") else MISSING,
            }
        )
    note = describe_pooling(each.comparison for each in conditions)
    note += " The difference is the first subgroup minus the second."
    title = f"Mutual information by subgroup, in {run.units}"
    return build_table(title, rows, note, in_terminal=True, in_latex=True)


def _build_subgroups_chart(run: Run, conditions: list[_Condition]) -> Chart | None:
    def is_finite(condition: _Condition) -> bool:
        return all(math.isfinite(float(group.pooled)) for group in condition.estimates)

    finite = list(filter(is_finite, conditions))
    if not (shown := finite[: plotting.MAX_PANELS]):
        return None

    def plot_chart(figure: Figure) -> None:
        panels = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
        for axes, condition in zip(panels, shown, strict=True):
            _plot_condition(axes, condition, run.units)
            if run.is_sweep:
                title = f"{condition.pair}, {condition.comparison.job.condition}"
                axes.set_title(plotting.wrap_label(title, 60), loc="left")
        panels[-1].set_xlabel(f"Mutual information, {run.units}")

    caption = "The MI in each subgroup, and the first minus the second, with 95% intervals."
    caption += plotting.describe_omitted_panels(len(shown), len(finite))
    return Chart("subgroups", caption, 0.7 + 1.3 * len(shown), plot_chart)


def _plot_condition(axes: Axes, condition: _Condition, units: str) -> None:
    axes.axvline(0, color="darkgray", linewidth=0.8)
    for position, group in enumerate(condition.estimates):
        plotting.plot_interval(axes, group.pooled, position, units)
        axes.plot(convert_amount(group.pooled.mi, units), position, "o", color=plotting.BLUE, ms=5)
    pooled = condition.comparison.pooled
    low, value, high = (
        convert_amount(each, units) for each in (pooled.low, pooled.difference, pooled.high)
    )
    axes.plot([low, high], [2, 2], color=plotting.RED)
    axes.plot(value, 2, "D", color=plotting.RED, ms=5)
    axes.set_yticks(range(3), [*map(plotting.wrap_label, condition.levels), "Difference"])
    axes.set_ylim(2.6, -0.6)
