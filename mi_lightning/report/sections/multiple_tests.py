"""What the tasks that test many pairs share: their table and their correction."""

from collections.abc import Sequence

from mi_lightning.report import references
from mi_lightning.report.content import Table, build_table
from mi_lightning.report.formatting import describe_evidence_column, format_estimate_cells
from mi_lightning.report.pooling import SeedGroup, describe_pooling, format_condition_cell
from mi_lightning.report.references import Sentence, cite_sources
from mi_lightning.report.runs import Run
from mi_lightning.results import JobResult
from mi_lightning.task_results import PairEstimate


def build_tests_table(
    run: Run, title: str, groups: Sequence[SeedGroup[PairEstimate]], *, in_latex: bool = False
) -> Table | None:
    rows = (
        format_condition_cell(run, group.job)
        | {"Variable": group.pooled.x, "Against": group.pooled.y}
        | format_estimate_cells(group.pooled, group.verdict, run.units)
        for group in groups
    )
    note = f"{describe_pooling(groups)} {describe_evidence_column(g.pooled for g in groups)}"
    if any(group.pooled.p_adjusted is not None for group in groups):
        note += " Each p is corrected for the number of tests in its job by Holm's method."
    return build_table(f"{title}, in {run.units}", rows, note, in_latex=in_latex)


def describe_correction(result: JobResult) -> list[Sentence]:
    estimates = result.task_result.estimates
    if sum(estimate.p_adjusted is not None for estimate in estimates) < 2:
        return []
    template = "The p-values were corrected for the number of pairs by Holm's method ({})"
    if any(estimate.low is not None for estimate in estimates):
        template += ", and intervals were not"
    return [cite_sources(f"{template}.", references.HOLM)]
