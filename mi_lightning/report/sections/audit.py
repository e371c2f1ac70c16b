"""task=audit: the dependence among codes and targets, and which of it is a leak."""

from collections.abc import Iterator
from statistics import fmean
from typing import TYPE_CHECKING

from mi_lightning.report import plotting, references
from mi_lightning.report.content import Answer, Chart, Part, Table, build_table
from mi_lightning.report.formatting import (
    MIXED_VERDICT,
    VERDICT_PHRASES,
    convert_amount,
    format_count,
    format_mi,
    format_series,
    format_variable,
)
from mi_lightning.report.pooling import (
    SeedGroup,
    format_condition_cell,
    format_subject,
    group_estimates,
    group_items,
    group_seeds,
    pool_records,
)
from mi_lightning.report.references import Sentence, cite_sources
from mi_lightning.report.runs import Run
from mi_lightning.report.sections.multiple_tests import (
    build_tests_table,
    describe_correction,
)
from mi_lightning.results import JobResult
from mi_lightning.task_results import DEPENDENT_VERDICTS, AuditResult, PairEstimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Group = SeedGroup[PairEstimate]

TITLE = "Audit"
QUESTION = "What leaks into what?"
MAX_HEADLINE_PAIRS = 5


def build_answers(run: Run) -> list[Answer]:
    variants = group_items(group_estimates(run, AuditResult), lambda group: group.job.variant)
    return [_build_answer(groups, run.units) for groups in variants.values()]


def build_parts(run: Run) -> Iterator[Part | None]:
    groups = group_estimates(run, AuditResult)
    yield _build_matrix_chart(groups, run.units)
    yield _build_gaps_table(run)
    yield build_tests_table(run, "Leaks", list(filter(_is_leak, groups)), in_latex=True)
    yield build_tests_table(run, "Every pair of the audit", groups)


def describe_methods(result: JobResult) -> list[Sentence]:
    sentences = [Sentence("The MI was estimated for pairs among the codes and the targets.")]
    if any(gap.mig is not None for gap in result.get_task_result(AuditResult).gaps):
        template = (
            "The mutual information gap ({}) of a label was the difference between its two "
            "highest MI values with a code, over its entropy."
        )
        sentences.append(cite_sources(template, references.INFORMATION_GAP))
    return sentences + describe_correction(result)


def _is_leak(group: Group) -> bool:
    """Return whether any seed lists the pair as a leak."""
    return any(
        (leak.x, leak.y) == (group.pooled.x, group.pooled.y)
        for job in group.jobs
        for leak in job.result.get_task_result(AuditResult).leaks
    )


def _build_answer(groups: list[Group], units: str) -> Answer:
    """Answer for one variant. Dependence between two targets says nothing about the codes."""
    job = groups[0].job
    tests = [g for g in groups if g.pooled.x in g.job.result.get_task_result(AuditResult).codes]
    verdicts = [group.verdict for group in tests]
    leaks = _format_pairs(list(filter(_is_leak, tests)), groups, units)
    undecided_count = sum(any(e.verdict == "too_few" for e in group.records) for group in tests)
    if leaks:
        pairs = format_series(leaks, MAX_HEADLINE_PAIRS)
        conclusion = f"found {format_count(len(leaks), 'leak')}: {pairs}"
    elif set(verdicts) <= {"uncalibrated"}:
        conclusion = "cannot establish a leak, since no pair was tested"
    elif undecided_count == len(tests):
        conclusion = "has too few speakers to tell whether any code leaks"
    elif undecided_count:
        conclusion = "found no leak, but cannot exclude one"
    else:
        conclusion = "found no leak"

    details = []
    if 0 < undecided_count < len(tests):
        details.append(
            f"There are too few speakers to tell in {undecided_count} of {len(tests)} tests."
        )
    expected = [g for g in tests if g.verdict in DEPENDENT_VERDICTS and not _is_leak(g)]
    if pairs := format_series(_format_pairs(expected, groups, units), MAX_HEADLINE_PAIRS):
        details.append(f"Dependence that does not count as a leak: {pairs}.")
    subject = format_subject("The audit", job.variant) + ("," if job.variant else "")
    return Answer(f"{subject} {conclusion}.", details)


def _format_pairs(selected: list[Group], groups: list[Group], units: str) -> list[str]:
    """Name each pair of `selected` with its mean MI, the largest first."""
    condition_count = len({group.job.condition for group in groups})
    pairs = group_items(selected, lambda group: (group.pooled.x, group.pooled.y)).values()
    pooled = [(pool_records([group.pooled for group in pair]), pair) for pair in pairs]
    descriptions = []
    for estimate, pair in sorted(pooled, key=lambda item: -(item[0].mi or 0)):
        amount = format_mi(estimate, units)
        if len(pair) < condition_count:
            amount += f", in {len(pair)} of {condition_count} conditions"
        if any(group.verdict == MIXED_VERDICT for group in pair):
            amount += ", not with every seed"
        x, y = (format_variable(pair[0].job.result, name) for name in (estimate.x, estimate.y))
        descriptions.append(f"{x} with {y} ({amount})")
    return descriptions


def _build_gaps_table(run: Run) -> Table | None:
    def format_code(names: set[str]) -> str:
        return names.pop() if len(names) == 1 else VERDICT_PHRASES[MIXED_VERDICT]

    gaps = ((job, gap) for job, result in run.select_jobs(AuditResult) for gap in result.gaps)
    rows = (
        format_condition_cell(run, group.job)
        | {
            "Label": group.pooled.label,
            "Best code": format_code({gap.best for gap in group.records}),
            "Second": format_code({gap.second for gap in group.records}),
            "MIG": f"{group.pooled.mig:z.2f}",
        }
        for group in group_seeds(gaps, lambda gap: gap.label)
        if group.pooled.mig is not None
    )
    note = "MIG is the best code's MI minus the second's, over the label's entropy."
    return build_table("The MI gap", rows, note, in_terminal=True, in_latex=True)


def _build_matrix_chart(groups: list[Group], units: str) -> Chart:
    pairs = group_items(groups, lambda group: (group.pooled.x, group.pooled.y))
    rows = list(dict.fromkeys(x for x, _ in pairs))

    def plot_chart(figure: Figure) -> None:
        cells = {
            key: fmean(convert_amount(group.pooled.mi, units) for group in conditions)
            for key, conditions in pairs.items()
        }
        starred = {
            key
            for key, conditions in pairs.items()
            if all(group.verdict in DEPENDENT_VERDICTS for group in conditions)
        }
        # Columns in the order of the rows make the matrix triangular.
        targets = dict.fromkeys(y for _, y in pairs)
        columns = [name for name in dict.fromkeys([*rows, *targets]) if name in targets]
        axes = figure.add_subplot()
        plotting.plot_matrix(axes, cells, columns=columns, starred=starred)
        axes.set_title(f"Mutual information, {units}")

    caption = "MI between the codes and targets. A star marks dependence."
    if any(len(conditions) > 1 for conditions in pairs.values()):
        caption = "MI between the codes and targets, averaged over the conditions of the sweep. "
        caption += "A star marks dependence in every condition."
    return Chart("audit", caption, 1.5 + 0.38 * len(rows), plot_chart)
