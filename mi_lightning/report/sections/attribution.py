"""task=attribution: the MI of the source with each target, against that of the filter."""

from collections.abc import Iterator
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from mi_lightning.report import plotting, references
from mi_lightning.report.content import Answer, Chart, Part, Table, build_table
from mi_lightning.report.formatting import (
    MISSING,
    MIXED_VERDICT,
    VERDICT_PHRASES,
    format_amount,
    format_clause,
    format_estimate_p,
    format_interval,
    format_mi,
    format_percent,
    format_variable,
    format_verdict_counts,
    is_lower_bound,
)
from mi_lightning.report.paper import get_paper_source_share
from mi_lightning.report.pooling import (
    SeedGroup,
    describe_pooling,
    format_condition_cell,
    format_subject,
    group_items,
    group_seeds,
    pool_records,
)
from mi_lightning.report.references import Sentence, cite_sources
from mi_lightning.report.runs import Run
from mi_lightning.results import JobResult
from mi_lightning.task_results import AttributionResult, PairEstimate, TargetAttribution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Group = SeedGroup[TargetAttribution]

TITLE = "Attribution"
QUESTION = "Which tells more, the source or the filter?"
_PREDICTORS = ("source", "filter")
_JOINT = "source+filter"
_CONTRASTS = {
    "source_given_filter": "Source given filter",
    "filter_given_source": "Filter given source",
    "interaction": "Interaction",
}
_CONCLUSIONS = {
    "source": "the source tells more than the filter",
    "filter": "the filter tells more than the source",
    "undecided": "whether source or filter tells more is undecided",
    "none_found": "no dependence on source or filter was found",
    "too_few": "there are too few speakers to tell whether source or filter tells more",
    "infinite": "the MI is infinite, so source and filter cannot be compared",
    "uncalibrated": "the estimator has no test of which tells more",
    MIXED_VERDICT: "the answer differs between seeds",
}


def build_answers(run: Run) -> list[Answer]:
    def is_prominent(group: Group) -> bool:
        # Feature sets as targets mostly show how far the features overlap.
        result = group.job.result
        target = result.variables[group.pooled.target]
        return target.categorical or len(target.columns) == 1 or result.protocol == "paper"

    groups = _group_targets(run)
    if any(map(is_prominent, groups)):
        groups = [group for group in groups if is_prominent(group) or group.verdict == "infinite"]
    targets = group_items(groups, lambda group: (group.pooled.target, group.job.variant))
    return [_build_answer(conditions, run.units) for conditions in targets.values()]


def build_parts(run: Run) -> Iterator[Part | None]:
    groups = _group_targets(run)
    yield _build_shares_chart(groups)
    yield _build_attribution_table(run, groups)
    yield _build_conditional_table(run, groups)


def describe_methods(result: JobResult) -> list[Sentence]:
    targets = result.get_task_result(AttributionResult).attribution
    if result.protocol == "paper":
        template = (
            "The source's share of each target was its KSG estimate ({}) over the sum of those of "
            "source and filter, with a bootstrap interval."
        )
        return [cite_sources(template, references.KSG)]
    text = "The MI of each target with the source was compared with its MI with the filter"
    if any(target.low is not None for target in targets):
        text += ", by a 95% interval of their difference that was paired by speaker"
    sentences = [Sentence(f"{text}.")]
    if any(target.interaction is not None for target in targets):
        sentences.append(
            Sentence(
                "What each adds to the other was their joint MI, taken as at least the larger "
                "part, less the other's MI."
            )
        )
    return sentences


def _group_targets(run: Run) -> list[Group]:
    targets = (
        (job, target)
        for job, result in run.select_jobs(AttributionResult)
        for target in result.attribution
    )
    return group_seeds(targets, lambda target: target.target)


def _pool_estimates(groups: list[Group], predictor: str) -> PairEstimate:
    """Pool the estimates between `predictor` and the target of `groups`."""
    return pool_records(
        [
            estimate
            for group in groups
            for job in group.jobs
            for estimate in job.result.task_result.estimates
            if (estimate.x, estimate.y) == (predictor, group.pooled.target)
        ]
    )


def _build_answer(groups: list[Group], units: str) -> Answer:
    """Answer for one target and variant. `groups` has one group for each value of `datasets`."""
    job, target = groups[0].job, groups[0].pooled
    subject = format_subject(f"About {format_variable(job.result, target.target)}", job.variant)
    if job.result.protocol == "paper":
        shares = [group.pooled.share for group in groups if group.pooled.share is not None]
        undefined = "undefined, since neither KSG stands out from its null distribution"
        share = format_percent(fmean(shares)) if shares else undefined
        return Answer(f"{subject}: by the published recipe, the source's share is {share}.")

    verdicts = format_verdict_counts([group.verdict for group in groups], "condition", _CONCLUSIONS)
    details = []
    for predictor in _PREDICTORS:
        estimate = _pool_estimates(groups, predictor)
        amount = format_mi(estimate, units)
        if estimate.verdict == "infinite":
            amount = format_clause(estimate.sentence(units))
        elif len(groups) == 1 and estimate.p_value is not None:
            level = "between and within" if estimate.evidence == "both" else estimate.evidence
            evidence = f", from evidence {level} speakers" if level else ""
            amount += f" ({format_estimate_p(estimate)}{evidence})"
        details.append(f"The {'mean ' * (len(groups) > 1)}MI with the {predictor} is {amount}.")
    if len(groups) == 1 and target.low is not None:
        interval = format_interval(target.low, target.high, units)
        details.append(f"Source minus filter has a 95% interval of {interval}.")
    lines = [" ".join(details)]
    if len(groups) == 1 and target.interaction is not None:
        source, filter_ = (
            _format_contrast(target, name, units, f" {units}") for name in list(_CONTRASTS)[:2]
        )
        lines.append(
            f"Beyond the filter, the source adds {source}. Beyond the source, the filter adds "
            f"{filter_}."
        )
    if target.joint is not None and any(
        is_lower_bound(_pool_estimates(groups, name)) for name in (*_PREDICTORS, _JOINT)
    ):
        lines.append("An estimate is a lower bound, so this compares the fitted models.")
    return Answer(f"{subject}: {verdicts}.", lines)


def _format_contrast(target: TargetAttribution, name: str, units: str, suffix: str = "") -> str:
    value, low, high = (getattr(target, name + limit) for limit in ("", "_low", "_high"))
    interval = "" if low is None else f" ({format_interval(low, high, units)})"
    return format_amount(value, units) + suffix + interval


def _build_conditional_table(run: Run, groups: list[Group]) -> Table | None:
    rows = (
        format_condition_cell(run, group.job)
        | {"Target": group.pooled.target}
        | {title: _format_contrast(group.pooled, n, run.units) for n, title in _CONTRASTS.items()}
        for group in groups
        if group.pooled.interaction is not None
    )
    note = (
        f"{describe_pooling(groups)} Parentheses hold a 95% interval. The interaction is the joint "
        "MI less both parts: negative where they are redundant, and positive for synergy."
    )
    title = f"What each adds to the other, in {run.units}"
    return build_table(title, rows, note, in_terminal=True, in_latex=True)


def _build_attribution_table(run: Run, groups: list[Group]) -> Table | None:
    def format_predictor(group: Group, predictor: str) -> str:
        estimate = _pool_estimates([group], predictor)
        if group.job.result.protocol == "paper":
            return format_amount(estimate.ksg, run.units)
        amount = format_amount(estimate.mi, run.units)
        is_bound = is_lower_bound(estimate) and estimate.verdict != "infinite"
        return f"at least {amount}" if is_bound else amount

    def format_row(group: Group) -> dict[str, str]:
        target, result = group.pooled, group.job.result
        share = "undefined" if target.share is None else format_percent(target.share)
        if target.share_low is not None:
            share += f" ({format_percent(target.share_low)}-{format_percent(target.share_high)})"
        verdict = VERDICT_PHRASES.get(group.verdict, group.verdict)
        return format_condition_cell(run, group.job) | {
            "Target": target.target,
            **{name.capitalize(): format_predictor(group, name) for name in _PREDICTORS},
            "Both": MISSING if target.joint is None else format_predictor(group, _JOINT),
            "Difference": format_amount(target.difference, run.units),
            "95% interval": format_interval(target.low, target.high, run.units),
            "Source share": share,
            "Tells more": MISSING if result.protocol == "paper" else verdict,
            "The paper": format_percent(get_paper_source_share(result, target.target)),
        }

    notes = [describe_pooling(groups)]
    if any(group.pooled.difference is not None for group in groups):
        notes.append("The difference is source minus filter.")
    if any(group.pooled.share_low is not None for group in groups):
        notes.append("Parentheses hold a 95% interval.")
    title = f"What source and filter tell about each target, in {run.units}"
    rows = map(format_row, groups)
    return build_table(title, rows, " ".join(notes), in_terminal=True, in_latex=True)


def _build_shares_chart(groups: list[Group]) -> Chart:
    bars = group_items(groups, lambda group: f"{group.pooled.target} {group.job.variant}".strip())

    def plot_chart(figure: Figure) -> None:
        axes = figure.add_subplot()
        for position, conditions in enumerate(bars.values()):
            targets = [group.pooled for group in conditions if group.pooled.share is not None]
            if not targets:
                axes.text(0.5, position, "undefined", ha="center", va="center")
                continue
            shares, lows, highs = np.array(
                [(each.share, each.share_low, each.share_high) for each in targets], dtype=float
            ).T
            mean = shares.mean()
            axes.barh(position, mean, color=plotting.SKY, label="Source")
            axes.barh(position, 1 - mean, left=mean, color=plotting.ORANGE, label="Filter")
            positions = position + np.linspace(-0.4, 0.4, len(targets) + 2)[1:-1]
            axes.hlines(positions, lows, highs, color="black", linewidth=0.8)
            axes.plot(shares, positions, "o", color="black", markersize=3, clip_on=False)
        axes.set_yticks(range(len(bars)), [plotting.wrap_label(name) for name in bars])
        axes.set(xlim=(0, 1), ylim=(len(bars) - 0.5, -0.5), xlabel="Share")
        axes.xaxis.set_major_formatter("{x:.0%}")
        plotting.add_legend(figure, axes)

    caption = (
        "The shares of source and filter in each target, with a point for each data set, and its "
        "95% interval if it has one."
    )
    bar_height = min(0.9, 0.4 + 0.05 * max(map(len, bars.values())))
    return Chart("attribution", caption, 1.1 + bar_height * len(bars), plot_chart)
