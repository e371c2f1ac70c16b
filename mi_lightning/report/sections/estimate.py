"""task=estimate: the mutual information between two variables."""

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING

from mi_lightning.estimates import StratumEstimate
from mi_lightning.report import plotting
from mi_lightning.report.content import Answer, Chart, Part, Table, build_table
from mi_lightning.report.formatting import (
    MISSING,
    MIXED_VERDICT,
    convert_amount,
    describe_evidence_column,
    format_amount,
    format_clause,
    format_count,
    format_estimate_cells,
    format_mi,
    format_percent,
    format_series,
    format_variable,
    format_verdict_counts,
    is_lower_bound,
)
from mi_lightning.report.paper import get_paper_estimates
from mi_lightning.report.pooling import (
    SeedGroup,
    describe_pooling,
    format_condition_cell,
    format_subject,
    group_estimates,
    group_items,
)
from mi_lightning.report.references import Sentence
from mi_lightning.report.runs import Run
from mi_lightning.report.sections import evidence, published
from mi_lightning.report.sections.published import get_pair_name
from mi_lightning.results import JobResult
from mi_lightning.task_results import EstimateResult, PairEstimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Group = SeedGroup[PairEstimate]

TITLE = "Estimates"
QUESTION = "How much information do these variables share?"
MAX_HEADLINE_COLUMNS = 10


def build_answers(run: Run) -> list[Answer]:
    pairs = group_items(
        group_estimates(run, EstimateResult),
        lambda group: (group.pooled.x, group.pooled.y, group.job.variant),
    )
    return [_build_answer(run, groups) for groups in pairs.values()]


def build_parts(run: Run) -> Iterator[Part | None]:
    groups = group_estimates(run, EstimateResult)
    yield _build_intervals_chart(run, groups)
    yield _build_estimates_table(run, groups)
    if job := run.single_job:
        yield evidence.build_null_chart(job)
        yield evidence.build_features_chart(job)
        yield _build_contributions_table(groups[0].pooled, run.units)
        yield _build_strata_table(groups[0].pooled, run.units)
        yield _build_codebooks_table(groups[0].pooled, run.units)
    yield _build_probe_table(run, groups)
    yield _build_heat_map(run, groups)
    yield published.build_published_table(run, groups)
    yield published.build_convergence_chart(run, groups)


def describe_methods(result: JobResult) -> list[Sentence]:
    task = result.get_task_result(EstimateResult)
    sentences = []
    if task.shared:
        owner = "in both" if result.protocol == "paper" else "only in the narrower one"
        sentences.append(Sentence(f"Columns that both variables named were kept {owner}."))
    if task.reference:
        sentences.append(
            Sentence(
                "For reference, the estimate was repeated on synthetic voices whose source and "
                "filter parameters were drawn separately."
            )
        )
    return sentences + published.describe_methods(result)


def _build_answer(run: Run, groups: list[Group]) -> Answer:
    """Answer for one pair and variant. `groups` has one group for each value of `datasets`."""
    job, estimate, units = groups[0].job, groups[0].pooled, run.units
    names = (format_variable(job.result, name) for name in (estimate.x, estimate.y))
    subject = format_subject("Between {} and {}".format(*names), job.variant)
    details = []
    if job.result.protocol == "paper":
        finals = _format_mean([group.pooled.final for group in groups], units)
        conclusion = f"the published recipe gives {finals}. It has no interval or test."
    elif len(groups) == 1 and groups[0].verdict != MIXED_VERDICT:
        # The published values and the notes have their own places in the report.
        sentence, *details = replace(estimate, final=None, notes=[]).summary(units).splitlines()
        conclusion = f"{format_clause(sentence)}."
    else:
        conclusion = _summarize_conditions(groups, units)
    if run.single_job:
        details += _describe_columns(job.result, estimate)
    references = [mi for group in groups if (mi := _get_reference_mi(group)) is not None]
    if references:
        details.append(
            "For reference, synthetic voices whose source and filter are unrelated give "
            f"{format_amount(fmean(references), units)} {units}, since the features overlap."
        )
    return Answer(f"{subject}: {conclusion}", details)


def _summarize_conditions(groups: list[Group], units: str) -> str:
    text = format_verdict_counts([group.verdict for group in groups], "condition") + "."
    finite = [g.pooled for g in groups if g.pooled.mi is not None and math.isfinite(g.pooled.mi)]
    if len(finite) == 1:
        return f"{text} The MI is {format_mi(finite[0], units)}."
    if finite:
        qualifier = "at least about " if any(map(is_lower_bound, finite)) else ""
        text += f" The mean MI is {qualifier}{_format_mean([each.mi for each in finite], units)}."
    return text


def _format_mean(amounts: list[float | None], units: str) -> str:
    known = [amount for amount in amounts if amount is not None]
    if not known:
        return "no value"
    mean, low, high = (format_amount(f(known), units) for f in (fmean, min, max))
    return f"{mean} {units}" + (f" (from {low} to {high})" if len(known) > 1 else "")


def _describe_columns(result: JobResult, estimate: PairEstimate) -> Iterator[str]:
    for name in (estimate.x, estimate.y):
        variable = result.variables[name]
        if not variable.categorical and variable.columns not in ([], [name]):
            count = format_count(len(variable.columns), "column")
            yield f"{name} has {count}: {format_series(variable.columns, MAX_HEADLINE_COLUMNS)}."


def _get_reference_mi(group: Group) -> float | None:
    references = [job.result.get_task_result(EstimateResult).reference for job in group.jobs]
    values = [each.mi for each in references if each is not None and each.mi is not None]
    return fmean(values) if values else None


def _build_estimates_table(run: Run, groups: list[Group]) -> Table | None:
    rows = (
        format_condition_cell(run, group.job)
        | {"Pair": get_pair_name(group)}
        | format_estimate_cells(group.pooled, group.verdict, run.units)
        | {"Rows": f"{group.pooled.rows:,}", "Speakers": f"{group.pooled.speakers:,}"}
        for group in groups
        if group.job.result.protocol != "paper"
    )
    title = f"Mutual information, in {run.units}"
    note = f"{describe_pooling(groups)} {describe_evidence_column(g.pooled for g in groups)}"
    return build_table(title, rows, note, in_terminal=True, in_latex=True)


def _format_part_cells(whole: PairEstimate, part: StratumEstimate, units: str) -> dict[str, str]:
    """Format a stratum or a codebook. Its own floor is not stored, so p has that of `whole`."""
    p_floor = 1 / (whole.permutations + 1) if whole.permutations else 0.0
    estimate = PairEstimate(x=whole.x, y=whole.y, p_floor=p_floor, **part)
    if estimate.p_value is not None:
        estimate = replace(estimate, p_value=max(estimate.p_value, p_floor))
    return format_estimate_cells(estimate, part["verdict"], units)


def _build_strata_table(estimate: PairEstimate, units: str) -> Table | None:
    if len(estimate.strata) < 2:
        return None
    rows = (
        {"Stratum": name}
        | _format_part_cells(estimate, stratum, units)
        | {"Rows": f"{stratum['rows']:,}", "Speakers": f"{stratum['speakers']:,}"}
        for name, stratum in estimate.strata.items()
    )
    return build_table(f"Each stratum alone, in {units}", rows, in_terminal=True)


def _build_codebooks_table(estimate: PairEstimate, units: str) -> Table | None:
    def format_normalized(name: str, mi: float | None) -> dict[str, str]:
        # The codebooks share the entropy of y, unless y is a stack itself.
        if mi is None or f"{estimate.y}[" in name or not (estimate.mi and estimate.normalized_mi):
            return {}
        return {"Normalized MI": f"{mi * estimate.normalized_mi / estimate.mi:z.3f}"}

    rows = (
        {"Codebook": name}
        | _format_part_cells(estimate, codebook, units)
        | format_normalized(name, codebook["mi"])
        for name, codebook in estimate.codebooks.items()
    )
    return build_table(f"Each codebook alone, in {units}", rows, in_terminal=True)


def _build_contributions_table(estimate: PairEstimate, units: str) -> Table | None:
    rows = (
        {
            "Columns of x": format_series(contribution["x"], max_count=5),
            "Columns of y": format_series(contribution["y"], max_count=5),
            "Dependence": contribution["kind"],
            units.capitalize(): format_amount(contribution["nats"], units),
        }
        for contribution in estimate.carriers
    )
    note = f"x is {estimate.x}, and y is {estimate.y}."
    return build_table("Which columns carry the dependence", rows, note, in_latex=True)


def _build_probe_table(run: Run, groups: list[Group]) -> Table | None:
    def format_score(score: float | None) -> str:
        return MISSING if score is None else f"{score:z.2f}"

    probed = [g for g in groups if (g.pooled.entropy, g.pooled.r_squared) != (None, None)]
    rows = (
        format_condition_cell(run, group.job)
        | {
            "Pair": get_pair_name(group),
            f"Entropy, {run.units}": format_amount(group.pooled.entropy, run.units),
            "Explained": format_percent(group.pooled.explained),
            "Probe accuracy": format_percent(group.pooled.accuracy),
            "Chance": format_percent(group.pooled.chance),
            "AUC": format_score(group.pooled.auc),
            "R²": format_score(group.pooled.r_squared),
        }
        for group in probed
    )
    note = "The probe is scored on held-out rows."
    if any(group.pooled.explained is not None for group in probed):
        note += " Explained is the MI over the label's entropy."
    return build_table("Prediction", rows, note)


def _build_intervals_chart(run: Run, groups: list[Group]) -> Chart | None:
    finite = [g for g in groups if g.pooled.mi is not None and math.isfinite(g.pooled.mi)]
    if len(finite) < 2:
        return None
    rows = [group for pair in group_items(finite, get_pair_name).values() for group in pair]
    papers = [get_paper_estimates(group.job.result) for group in rows]
    series = [
        ("Estimate", "o", plotting.BLUE, [group.pooled.mi for group in rows]),
        ("Published recipe", "x", plotting.RED, [group.pooled.final for group in rows]),
        ("The paper's value", "s", plotting.GREEN, [p.final if p else None for p in papers]),
        ("Uncoupled voices", "d", "black", [_get_reference_mi(group) for group in rows]),
    ]

    def plot_chart(figure: Figure) -> None:
        axes = figure.add_subplot()
        for position, group in enumerate(rows):
            plotting.plot_interval(axes, group.pooled, position, run.units)
        for label, marker, color, values in series:
            if any(value is not None for value in values):
                amounts = [convert_amount(value, run.units) for value in values]
                axes.plot(amounts, range(len(rows)), marker, color=color, ms=5, label=label)
        labels = [f"{get_pair_name(group)}, {group.job.condition}" for group in rows]
        axes.set_yticks(range(len(rows)), [plotting.wrap_label(label, 52) for label in labels])
        axes.set(xlabel=f"Mutual information, {run.units}", ylim=(len(rows) - 0.5, -0.5))
        axes.set_xlim(left=min(0, axes.get_xlim()[0]))
        plotting.add_legend(figure, axes)

    caption = "Each estimate, with its 95% interval if it has one. An arrow marks a lower bound."
    return Chart("intervals", caption, 1.1 + 0.28 * len(rows), plot_chart)


def _build_heat_map(run: Run, groups: list[Group]) -> Chart | None:
    if len(groups) < 2:
        return None
    cells = {
        (group.job.condition, get_pair_name(group)): convert_amount(
            group.pooled.final if group.job.result.protocol == "paper" else group.pooled.mi,
            run.units,
        )
        for group in groups
    }
    matrix_height = 0.34 * len({condition for condition, _ in cells})

    def plot_chart(figure: Figure) -> None:
        bars, matrix = figure.subplots(2, sharex=True, height_ratios=[1.2, matrix_height])
        for position, keys in enumerate(group_items(cells, lambda key: key[1]).values()):
            if finite := [cells[key] for key in keys if math.isfinite(cells[key])]:
                bars.bar_label(bars.bar(position, fmean(finite), color=plotting.BLUE), fmt="%.2f")
        bars.margins(y=0.2)
        bars.set_ylabel(f"Mean, {run.units}")
        plotting.plot_matrix(matrix, cells)

    caption = "MI by data and pair. The bars above give each pair's mean."
    return Chart("heat_map", caption, 2.2 + matrix_height, plot_chart)
