"""task=power: power and interval width against the number of speakers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mi_lightning.estimates import ALPHA
from mi_lightning.report import plotting
from mi_lightning.report.content import Answer, Chart, Part, Table, build_table
from mi_lightning.report.formatting import (
    convert_amount,
    format_amount,
    format_count,
    format_interval,
    format_percent,
    format_series,
)
from mi_lightning.report.pooling import SeedGroup, format_subject, group_items, group_seeds
from mi_lightning.report.references import Sentence
from mi_lightning.report.runs import Job, Run
from mi_lightning.results import JobResult
from mi_lightning.task_results import TARGET_POWER, PowerPoint, PowerResult, find_required_speakers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The points of one condition, pooled over seeds, by their label in a sweep.
type Curves = dict[str, list[SeedGroup[PowerPoint]]]

TITLE = "Power"
QUESTION = "How many speakers are needed?"


def build_answers(run: Run) -> list[Answer]:
    return [_build_answer(name, curve, run.units) for name, curve in _group_curves(run).items()]


def build_parts(run: Run) -> Iterator[Part | None]:
    curves = _group_curves(run)
    yield _build_power_chart(curves, run.units)
    yield _build_power_table(curves, run.units)


def describe_methods(result: JobResult) -> list[Sentence]:
    task = result.get_task_result(PowerResult)
    return [
        Sentence(
            "Power was the fraction of simulated studies in which the calibrated estimator of "
            f"mi-lightning gave p < {ALPHA}, over up to {max(p.runs for p in task.curve)} studies "
            "for each number of speakers, with Gaussian columns and linear dependence along one "
            "direction."
        ),
        Sentence(f"The true mutual information was {task.study['mi']:.3g} nats."),
        Sentence(_describe_study(task)),
    ]


def _describe_study(task: PowerResult) -> str:
    study = task.study
    target = format_count(study["y_dim"], "column")
    if study["class_count"]:
        target = f"a label of {study['class_count']} classes"
    is_constant = not study["y_varies"] if study["class_count"] else study["y_varies"] is False
    has_repeats = study["rows_per_group"] > 1
    parts = [
        f"{format_count(study['rows_per_group'], 'row')} per speaker",
        f"{format_count(study['x_dim'], 'column')} against {target}"
        + " constant within speakers" * (is_constant and has_repeats),
        f"an intraclass correlation of {study['intraclass_correlation']:g}" * has_repeats,
        f"{study['stratum_count']} strata" * (study["stratum_count"] > 1),
        format_count(study["covariate_count"], "covariate") * (study["covariate_count"] > 0),
        f"{study['item_count']} items" * bool(study["item_count"]),
    ]
    origin = ", modeled on the pilot," if task.is_design_measured else ""
    return f"The simulated design{origin} had {format_series(filter(None, parts))}."


def _group_curves(run: Run) -> Curves:
    def format_name(job: Job) -> str:
        pairs = {tuple(each.result.variables) for each, _ in run.select_jobs(PowerResult)}
        pair = ", ".join(job.result.variables) * (len(pairs) > 1)
        return f"{pair} {job.condition}".strip() * run.is_sweep

    curves = {}
    for name, jobs in group_items(
        run.select_jobs(PowerResult), lambda p: format_name(p[0])
    ).items():
        points = ((job, point) for job, task in jobs for point in task.curve)
        groups = group_seeds(points, lambda point: point.speakers)
        curves[name] = sorted(groups, key=lambda group: group.pooled.speakers)
    return curves


def _build_answer(name: str, curve: list[SeedGroup[PowerPoint]], units: str) -> Answer:
    task = curve[0].job.result.get_task_result(PowerResult)
    points = [group.pooled for group in curve]
    effect = "an effect" if task.is_effect_stated else "the pilot's effect"
    amount = convert_amount(task.study["mi"], units)
    subject = format_subject(f"To detect {effect} of {amount:.2g} {units}", name)
    required, target = find_required_speakers(points), format_percent(TARGET_POWER)
    if required is None:
        conclusion = (
            f"{points[-1].speakers:,} speakers are too few: their power is "
            f"{format_percent(points[-1].power)}, where {target} is usual"
        )
    elif points[0].power >= TARGET_POWER:
        conclusion = f"{required:,} speakers are enough for {target} power, and fewer may be"
    else:
        conclusion = f"about {required:,} speakers give {target} power"
    details = [_describe_study(task)]
    if not task.is_design_measured and task.study["rows_per_group"] == task.study["x_dim"] == 1:
        details.append("Set power.rows_per_group and power.x_dim to match your own design.")
    for pilot in task.estimates:
        interval = format_interval(pilot.low, pilot.high, units)
        details.append(
            f"The pilot has {format_count(pilot.speakers, 'speaker')}"
            + ("." if pilot.low is None else f", and a 95% interval of {interval}.")
        )
    return Answer(f"{subject}, {conclusion}.", details)


def _build_power_table(curves: Curves, units: str) -> Table | None:
    rows = (
        {
            "Data": name,
            "Speakers": f"{point.speakers:,}",
            "Power": format_percent(point.power),
            "Its 95% interval": " to ".join(
                map(format_percent, (point.power_low, point.power_high))
            ),
            f"Interval width, {units}": format_amount(point.interval_width, units),
            "Runs": str(point.runs),
        }
        for name, curve in curves.items()
        for point in (group.pooled for group in curve)
    )
    note = "The width is the median over the runs of the estimate's 95% interval."
    return build_table("Power by number of speakers", rows, note, in_terminal=True, in_latex=True)


def _build_power_chart(curves: Curves, units: str) -> Chart:
    def plot_chart(figure: Figure) -> None:
        power_axes, width_axes = panels = plotting.add_panels(figure, 2)
        styles = plotting.cycle_styles()
        for (name, curve), (color, marker) in zip(curves.items(), styles, strict=False):
            speakers, power, low, high, width = np.array(
                [
                    (p.speakers, p.power, p.power_low, p.power_high, p.interval_width)
                    for p in (group.pooled for group in curve)
                ],
                float,
            ).T
            style: dict[str, Any] = {"color": color, "marker": marker, "ms": 4, "clip_on": False}
            power_axes.plot(speakers, power, label=plotting.wrap_label(name) or None, **style)
            power_axes.fill_between(speakers, low, high, color=color, alpha=0.15, lw=0)
            width_axes.plot(speakers, width * convert_amount(1, units), **style)
        power_axes.axhline(TARGET_POWER, color="darkgray", linestyle="--", linewidth=0.8)
        power_axes.set(ylabel="Power", ylim=(0, 1))
        power_axes.yaxis.set_major_formatter("{x:.0%}")
        width_axes.set(ylabel=f"Width of the 95% interval, {units}", ylim=0)
        counts = sorted({group.pooled.speakers for curve in curves.values() for group in curve})
        for axes in panels:
            axes.set(xscale="log", xlabel="Speakers")
            axes.set_xticks(ticks := counts[:: -(-len(counts) // 7)], map(str, ticks))
            axes.minorticks_off()
        plotting.add_legend(figure, power_axes)

    caption = (
        "Power and interval width against the number of speakers. The band is the 95% interval of "
        f"the simulation, and the dashed line is {format_percent(TARGET_POWER)} power."
    )
    return Chart("power", caption, 3.0 + 0.2 * (len(curves) // 3), plot_chart)
