"""task=rank: each column's MI with the target, and a short list of non-redundant columns."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mi_lightning.estimates import format_p_value
from mi_lightning.report import plotting, references
from mi_lightning.report.content import Answer, Chart, Part, Table, build_table
from mi_lightning.report.formatting import (
    MISSING,
    VERDICT_PHRASES,
    convert_amount,
    format_amount,
    format_count,
    format_interval,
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
    group_seeds,
)
from mi_lightning.report.references import Sentence, cite_sources
from mi_lightning.report.runs import Job, Run
from mi_lightning.report.sections import evidence
from mi_lightning.results import JobResult
from mi_lightning.task_results import DEPENDENT_VERDICTS, RankedColumn, RankResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The columns of one condition and pair, pooled over seeds, with the largest MI first.
type Ranking = list[SeedGroup[RankedColumn]]

TITLE = "Ranking"
QUESTION = "Which features matter?"
MAX_HEADLINE_COLUMNS, MAX_LEADING_COLUMNS, MAX_PLOTTED_COLUMNS = 3, 10, 20
MAX_SWEEP_COLUMNS, MAX_PLOTTED_RANKINGS = 8, 6
_CORRECTION_NAMES = {"max": "a max-statistic permutation test", "fdr": "the false discovery rate"}


def build_answers(run: Run) -> list[Answer]:
    return [_build_answer(run, ranking) for ranking in _group_rankings(run)]


def build_parts(run: Run) -> Iterator[Part | None]:
    rankings = _group_rankings(run)
    yield _build_ranking_chart(run, rankings)
    leading = [group for ranking in rankings for group in ranking[:MAX_LEADING_COLUMNS]]
    is_complete = len(leading) == sum(map(len, rankings))
    title = "Columns by their MI" if is_complete else "The columns with the largest MI"
    yield _build_ranking_table(run, title, leading, is_main=True)
    yield _build_selection_table(run)
    if job := run.single_job:
        task = job.result.get_task_result(RankResult)
        columns = [each.column for each in task.selection + task.ranking]
        yield evidence.build_columns_chart(job, list(dict.fromkeys(columns)), task.y)
    if not is_complete:
        groups = [group for ranking in rankings for group in ranking]
        yield _build_ranking_table(run, "Every column", groups, is_main=False)


def describe_methods(result: JobResult) -> list[Sentence]:
    task = result.get_task_result(RankResult)
    model = "a linear discriminant" if result.variables[task.y].categorical else "a Gaussian copula"
    sentences = [
        cite_sources(
            f"The mutual information (MI) of each column with the target was estimated by {model} "
            "on the normal scores of ranks ({}), with its bias removed by a cluster jackknife and "
            "surrogate data, plus any clear excess that nearest neighbors ({}) found in a "
            "dependent column.",
            references.GAUSSIAN_COPULA,
            references.KSG,
        ),
        Sentence(
            "Each column was tested for linear and nonlinear dependence with "
            f"{result.permutations:,} permutations that respected the sampling design."
        ),
    ]
    template = "The p-values were corrected for the number of columns by "
    if task.correction == "max":
        template += "a step-down max-statistic permutation test ({})."
        sentences.append(cite_sources(template, references.MAX_STATISTIC))
    else:
        template += "controlling the false discovery rate ({})."
        sentences.append(cite_sources(template, references.FALSE_DISCOVERY_RATE))
    if any(each.low is not None for each in task.ranking):
        text = "The 95% confidence intervals came from the jackknife, and were not corrected."
        sentences.append(Sentence(text))
    if task.selection:
        sentences.append(
            Sentence(
                "Among the dependent columns, non-redundant ones were selected forward by their MI "
                "conditional on the earlier ones, while one passed a max-statistic test."
            )
        )
    return sentences


def _group_rankings(run: Run) -> list[Ranking]:
    rankings = []
    for jobs in group_items(
        run.select_jobs(RankResult), lambda pair: (pair[0].condition, pair[1].x, pair[1].y)
    ).values():
        columns = ((job, column) for job, task in jobs for column in task.ranking)
        groups = group_seeds(columns, lambda column: column.column)
        rankings.append(sorted(groups, key=lambda group: -(group.pooled.mi or 0)))
    return rankings


def _build_answer(run: Run, ranking: Ranking) -> Answer:
    job, units = ranking[0].job, run.units
    task = job.result.get_task_result(RankResult)
    subject = f"Of the {format_count(len(ranking), 'column')} of {task.x}"
    subject = format_condition_subject(subject, run, job)
    target = format_variable(job.result, task.y)
    dependent_columns = [group.pooled for group in ranking if group.verdict in DEPENDENT_VERDICTS]
    count = len(dependent_columns)
    predicate = {0: "none was found to depend", 1: "1 depends"}.get(count, f"{count:,} depend")
    text = f"{subject}, {predicate} on {target}"
    details = []
    if dependent_columns:
        leaders = (
            f"{each.column} ({_format_quantity(each.mi, units)}"
            + (f", {each.direction})" if each.direction else ")")
            for each in dependent_columns[:MAX_HEADLINE_COLUMNS]
        )
        details.append(f"The largest MI: {format_series(leaders)}.")
    if task.selection and len(ranking[0].jobs) == 1:
        first, *others = task.selection
        added = (f"{c.column} adds {_format_quantity(c.adds, units)}" for c in others)
        if others:
            details.append(f"Beyond {first.column}, {', then '.join(added)}.")
        elif count > 1 and job.result.settings.get("rank", {}).get("max_selected") != 1:
            details.append(f"No other column was shown to add to {first.column}.")
    if undecided := sum(group.verdict == "too_few" for group in ranking):
        details.append(
            f"For {format_count(undecided, 'column')}, the speakers are too few to tell."
        )
    if task.population:
        details.append(f"The result is about {task.population}.")
    return Answer(f"{text}, after correction by {_CORRECTION_NAMES[task.correction]}.", details)


def _format_quantity(nats: float | None, units: str) -> str:
    return format_amount(nats, units) + ("" if nats == math.inf else f" {units}")


def _format_target_cells(run: Run, job: Job) -> dict[str, str]:
    task = job.result.get_task_result(RankResult)
    has_several = len({(each.x, each.y) for _, each in run.select_jobs(RankResult)}) > 1
    return format_condition_cell(run, job) | {"Pair": f"{task.x}, {task.y}" * has_several}


def _build_ranking_table(run: Run, title: str, groups: Ranking, *, is_main: bool) -> Table | None:
    has_losses = len({group.pooled.rows for group in groups}) > 1

    def format_row(group: SeedGroup[RankedColumn]) -> dict[str, str]:
        column, result = group.pooled, group.job.result
        floor = 1 / ((result.permutations or 0) + 1)
        if result.get_task_result(RankResult).correction == "fdr":
            floor *= column.p_adjusted / column.p_value  # That correction scales the floor too.
        return _format_target_cells(run, group.job) | {
            "Column": column.column,
            "MI": format_amount(column.mi, run.units),
            "95% interval": format_interval(column.low, column.high, run.units),
            "Corrected p": format_p_cell(format_p_value(column.p_adjusted, floor)),
            "Direction": column.direction or MISSING,
            "r": MISSING if column.correlation is None else f"{column.correlation:z.2f}",
            "Verdict": VERDICT_PHRASES[group.verdict],
            "Rows": f"{column.rows:,}" * has_losses,
        }

    note = f"{describe_pooling(groups)} r is the partial correlation of normal scores."
    if any(job.result.variables[task.y].categorical for job, task in run.select_jobs(RankResult)):
        note += " It is with the later of two classes in sorted order, or the highest of several."
    rows = map(format_row, groups)
    return build_table(
        f"{title}, in {run.units}", rows, note, in_terminal=is_main, in_latex=is_main
    )


def _build_selection_table(run: Run) -> Table | None:
    jobs = run.select_jobs(RankResult)
    has_seeds = len({job.result.seed for job, _ in jobs}) > 1
    rows = (
        _format_target_cells(run, job)
        | {
            "Seed": str(job.result.seed) * has_seeds,
            "Step": str(each.step),
            "Column": each.column,
            "Alone": format_amount(each.mi, run.units),
            "Adds": format_amount(each.adds, run.units),
            "95% interval": format_interval(each.adds_low, each.adds_high, run.units),
        }
        for job, task in jobs
        for each in task.selection
    )
    note = (
        "Adds is the column's MI conditional on those of the earlier steps. A similar column may "
        "serve as well, and being selected makes a value somewhat too high."
    )
    title = f"Non-redundant columns, in {run.units}"
    return build_table(title, rows, note, in_terminal=True, in_latex=True)


def _build_ranking_chart(run: Run, rankings: list[Ranking]) -> Chart:
    limit = MAX_PLOTTED_COLUMNS if len(rankings) == 1 else MAX_SWEEP_COLUMNS
    shown = [ranking[:limit] for ranking in rankings[:MAX_PLOTTED_RANKINGS]]

    def plot_chart(figure: Figure) -> None:
        heights = [len(each) for each in shown]
        panels = figure.subplots(len(shown), sharex=True, squeeze=False, height_ratios=heights)[
            :, 0
        ]
        for axes, ranking in zip(panels, shown, strict=True):
            _plot_ranking(axes, ranking, run.units)
            if len(shown) > 1:
                task = ranking[0].job.result.get_task_result(RankResult)
                title = f"{task.x} and {task.y}, {ranking[0].job.condition}"
                axes.set_title(plotting.wrap_label(title, 60), loc="left")
        panels[-1].set_xlabel(f"Mutual information, {run.units}")
        panels[-1].set_xlim(left=0)
        plotting.add_legend(figure, *panels)

    caption = "The columns with the largest MI, with uncorrected 95% intervals."
    if any(group.pooled.high == math.inf for ranking in shown for group in ranking):
        caption += " A triangle marks a lower bound."
    caption += plotting.describe_omitted_panels(len(shown), len(rankings))
    height = 0.9 + sum(0.24 * len(each) + 0.35 for each in shown)
    return Chart("ranking", caption, height, plot_chart)


def _plot_ranking(axes: Axes, ranking: Ranking, units: str) -> None:
    for position, group in enumerate(ranking):
        column, is_dependent = group.pooled, group.verdict in DEPENDENT_VERDICTS
        low, mi, high = (convert_amount(v, units) for v in (column.low, column.mi, column.high))
        if math.isinf(mi):
            axes.text(0, position, " infinite", va="center")
            continue
        color = plotting.BLUE if is_dependent else "darkgray"
        label = "Dependent, after correction" if is_dependent else "Not shown to be dependent"
        axes.plot([low, high if math.isfinite(high) else mi], [position] * 2, color=color)
        axes.plot(mi, position, ">" if high == math.inf else "o", color=color, ms=5, clip_on=False)
        axes.plot([], [], "o", color=color, ms=5, label=label)
    labels = [plotting.shorten_label(group.pooled.column) for group in ranking]
    axes.set_yticks(range(len(ranking)), labels)
    axes.set_ylim(len(ranking) - 0.5, -0.5)
