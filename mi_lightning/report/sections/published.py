"""The five published estimates of task=estimate: MINE, CLUB, their gap, KSG and the blend."""

from statistics import stdev
from typing import TYPE_CHECKING

from mi_lightning.estimates import PUBLISHED_TITLES
from mi_lightning.report import paper, plotting, references
from mi_lightning.report.content import Chart, Table, build_table
from mi_lightning.report.formatting import convert_amount, format_amount
from mi_lightning.report.pooling import SeedGroup, group_items, pool_records
from mi_lightning.report.references import Sentence, cite_sources
from mi_lightning.report.runs import Run
from mi_lightning.results import JobResult
from mi_lightning.task_results import EstimateResult, PairEstimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Group = SeedGroup[PairEstimate]


def build_published_table(run: Run, groups: list[Group]) -> Table | None:
    """Tabulate each pair's five values, above the paper's own if the corpora are built in."""

    def format_values(
        values: PairEstimate | paper.PaperEstimates, deviation: float | None
    ) -> dict[str, str]:
        cells = {
            title[0].upper() + title[1:]: format_amount(getattr(values, key), run.units)
            for key, title in PUBLISHED_TITLES.items()
        }
        if deviation is not None:
            cells["Final"] += f" ± {format_amount(deviation, run.units)}"
        return cells

    rows = []
    for pair, pair_groups in _group_by_pair(groups).items():
        for variant, conditions in group_items(pair_groups, lambda g: g.job.variant).items():
            finals = [group.pooled.final or 0.0 for group in conditions]
            mean = pool_records([group.pooled for group in conditions])
            values = format_values(mean, stdev(finals) if len(finals) > 1 else None)
            rows.append({"Pair": pair, "From": f"this run {variant}".strip()} | values)
        reported = (paper.get_paper_estimates(group.job.result) for group in pair_groups)
        if paper_values := next(filter(None, reported), None):
            rows.append(
                {"Pair": pair, "From": "the paper"}
                | format_values(paper_values, paper_values.final_deviation)
            )
    note = "None of these five is calibrated."
    if any("±" in row["Final"] for row in rows):
        note += " The ± is the standard deviation over corpora."
    title = f"The published estimators, in {run.units}"
    return build_table(title, rows, note, in_terminal=True, in_latex=True)


def build_convergence_chart(run: Run, groups: list[Group]) -> Chart | None:
    groups_by_pair = _group_by_pair(groups)
    first_groups = list(groups_by_pair.items())[: plotting.MAX_PANELS]
    panels = [
        (pair, group, history)
        for pair, (group, *_) in first_groups
        if (history := group.job.read_history()) is not None and not history.empty
    ]
    if not panels:
        return None

    def plot_chart(figure: Figure) -> None:
        all_axes = plotting.add_panels(figure, len(panels))
        for (pair, group, history), axes in zip(panels, all_axes, strict=True):
            for _, member in history.groupby("member"):
                for key, color in (("mine", plotting.BLUE), ("club", plotting.ORANGE)):
                    curve = member[key] * convert_amount(1, run.units)
                    axes.plot(member["epoch"], curve, color=color, label=PUBLISHED_TITLES[key])
            first = group.records[0]
            ksg, final = (convert_amount(value, run.units) for value in (first.ksg, first.final))
            axes.axhline(ksg, color=plotting.GREEN, linestyle="--", label="KSG")
            axes.axhline(final, color="black", linestyle=":", label="Final")
            title = plotting.wrap_label(f"{pair}, {group.job.condition}", 48)
            axes.set(title=title, xlabel="Epoch", ylabel=run.units)
            axes.locator_params(axis="x", integer=True)
        plotting.add_legend(figure, all_axes[0])

    caption = "Every member's MINE and CLUB by epoch"
    caption += ", for the first job of each pair." if run.is_sweep else "."
    caption += plotting.describe_omitted_panels(len(first_groups), len(groups_by_pair))
    return Chart("convergence", caption, 2.5 * plotting.count_panel_rows(len(panels)), plot_chart)


def describe_methods(result: JobResult) -> list[Sentence]:
    if result.task_result.estimates[0].final is None:
        return []
    template = "MINE ({}), CLUB ({}) and KSG ({}) were "
    if result.protocol == "paper":
        template += (
            "blended, with the networks scored on their training rows, and KSG averaged over "
            "samples drawn with replacement."
        )
    else:
        template += "computed for comparison, with the networks scored on held-out rows."
    return [cite_sources(template, references.MINE, references.CLUB, references.KSG)]


def get_pair_name(group: Group) -> str:
    return group.job.result.get_task_result(EstimateResult).pair


def _group_by_pair(groups: list[Group]) -> dict[str, list[Group]]:
    return group_items((g for g in groups if g.pooled.final is not None), get_pair_name)
