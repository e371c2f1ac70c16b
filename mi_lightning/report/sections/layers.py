"""task=layers: the MI of each layer of a pretrained model with each target."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from mi_lightning.report import plotting
from mi_lightning.report.content import Answer, Chart, Part
from mi_lightning.report.formatting import (
    convert_amount,
    format_mi,
    format_variable,
    format_verdict_counts,
)
from mi_lightning.report.pooling import SeedGroup, group_estimates, group_items
from mi_lightning.report.references import Sentence
from mi_lightning.report.runs import Run
from mi_lightning.report.sections.multiple_tests import (
    build_tests_table,
    describe_correction,
)
from mi_lightning.results import JobResult
from mi_lightning.task_results import DEPENDENT_VERDICTS, LayersResult, PairEstimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Group = SeedGroup[PairEstimate]

TITLE = "Layers"
QUESTION = "Which layers hold the information?"


def build_answers(run: Run) -> list[Answer]:
    groups = group_estimates(run, LayersResult)
    curves = group_items(groups, lambda group: (group.job.condition, group.pooled.y))
    return [Answer(_format_conclusion(layers, run.units)) for layers in curves.values()]


def build_parts(run: Run) -> Iterator[Part | None]:
    groups = group_estimates(run, LayersResult)
    yield _build_layers_chart(groups, run.units)
    yield build_tests_table(run, "Every layer", groups, in_latex=not run.is_sweep)


def describe_methods(result: JobResult) -> list[Sentence]:
    text = "The MI was estimated between each layer and each target."
    return [Sentence(text), *describe_correction(result)]


def _format_conclusion(layers: list[Group], units: str) -> str:
    job = layers[0].job
    subject = f"On {job.condition}, with {format_variable(job.result, layers[0].pooled.y)}"
    text = f"{subject}: {format_verdict_counts([group.verdict for group in layers], 'layer')}."
    candidates = [g.pooled for g in layers if g.verdict in (*DEPENDENT_VERDICTS, "uncalibrated")]
    if candidates:
        peak = max(candidates, key=lambda estimate: estimate.mi or 0)
        layer = format_variable(job.result, peak.x)
        text += f" The MI peaks at {layer}, where it is {format_mi(peak, units)}."
    return text


def _build_layers_chart(groups: list[Group], units: str) -> Chart:
    def get_panel_title(group: Group) -> str:
        is_label = group.job.result.variables[group.pooled.y].categorical
        return f"{group.job.condition}: {'labels' if is_label else 'features'}"

    groups_by_title = group_items(groups, get_panel_title)
    panels = list(groups_by_title.items())[: plotting.MAX_PANELS]

    def plot_chart(figure: Figure) -> None:
        all_axes = plotting.add_panels(figure, len(panels))
        for (title, panel_groups), axes in zip(panels, all_axes, strict=True):
            _plot_curves(axes, panel_groups, units)
            axes.set_title(plotting.wrap_label(title, 48))

    caption = "MI by layer. Bands are 95% intervals, and end at the estimate for a lower bound."
    caption += plotting.describe_omitted_panels(len(panels), len(groups_by_title))
    return Chart("layers", caption, 3.4 * plotting.count_panel_rows(len(panels)), plot_chart)


def _plot_curves(axes: Axes, groups: list[Group], units: str) -> None:
    variables = groups[0].job.result.variables
    curves = group_items((group.pooled for group in groups), lambda estimate: estimate.y)
    lines = []
    for estimates, (color, marker) in zip(curves.values(), plotting.cycle_styles(), strict=False):
        points = sorted(
            (variables[e.x].layer, *(convert_amount(v, units) for v in (e.mi, e.low, e.high)))
            for e in estimates
        )
        layers, mi, low, high = np.array(points, dtype=float).T
        lines += axes.plot(layers, mi, color=color, marker=marker, ms=4)
        high = np.where(np.isfinite(high), high, mi)
        axes.fill_between(layers, low, high, color=color, alpha=0.15, lw=0)
    names = [", ".join(variables[y].columns) if variables[y].categorical else y for y in curves]
    merged = groups[0].job.result.merged_classes
    names = [f"{name} (rare ones merged)" if name in merged else name for name in names]
    labels = [plotting.wrap_label(name, 16) for name in names]
    axes.legend(lines, labels, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3)
    axes.set(xlabel="Layer", ylabel=f"MI, {units}", ylim=0)
    axes.locator_params(axis="x", integer=True)
