"""Helpers for the plot functions of the sections. They work on a figure that `html` creates."""

from collections.abc import Collection, Iterator, Mapping
from itertools import cycle
from math import ceil
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np

from mi_lightning.report.formatting import convert_amount, is_lower_bound
from mi_lightning.task_results import PairEstimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The palette of Okabe and Ito, which stays distinct under the common color vision deficiencies.
BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW = COLORS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7"),
    *("#56B4E9", "#D55E00", "#F0E442"),
)
MAX_PANELS = 8
PANEL_COLUMNS = 2
LABEL_WIDTH = 32
MAX_LEGEND_CHARACTERS = 90


def count_panel_rows(panel_count: int) -> int:
    return ceil(panel_count / PANEL_COLUMNS)


def add_panels(figure: Figure, panel_count: int) -> list[Axes]:
    shape = count_panel_rows(panel_count), min(panel_count, PANEL_COLUMNS)
    return [figure.add_subplot(*shape, index + 1) for index in range(panel_count)]


def describe_omitted_panels(shown_count: int, total_count: int) -> str:
    """Return the sentence to append to a caption, or "" if every panel is shown."""
    return f" The first {shown_count} of {total_count} panels." * (shown_count < total_count)


def cycle_styles() -> Iterator[tuple[str, str]]:
    """Yield a color and a marker for each curve. The pairs repeat after 56 curves."""
    return zip(cycle(COLORS), cycle("os^Dv<>P"), strict=False)


def add_legend(figure: Figure, *panels: Axes) -> None:
    """Add one entry for each distinct label of `panels`, below the figure."""
    entries = {
        label: handle
        for axes in panels
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        column_count = min(len(entries), MAX_LEGEND_CHARACTERS // max(map(len, entries)) or 1)
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=column_count)


def wrap_label(label: str, width: int = LABEL_WIDTH) -> str:
    """Wrap a user's name, so that a long one cannot collapse the axes."""
    return fill(label, width, max_lines=3, placeholder="…")


def shorten_label(label: str, width: int = 48) -> str:
    """Keep a name on one line. Its middle goes, since related columns differ at their ends."""
    half = width // 2
    return label if len(label) <= width else f"{label[: half - 1]}…{label[-half:]}"


def plot_interval(axes: Axes, estimate: PairEstimate, position: float, units: str) -> None:
    """Draw a horizontal confidence interval. That of a lower bound ends in an arrow."""
    low, mi, high = (convert_amount(v, units) for v in (estimate.low, estimate.mi, estimate.high))
    axes.plot([low, high if np.isfinite(high) else mi], [position, position], color=BLUE)
    if is_lower_bound(estimate):
        axes.set_xmargin(0.12)  # The arrow does not count toward the axis limits.
        arrow = {"arrowstyle": "<-", "color": BLUE, "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", (mi, position), (18, 0), textcoords="offset points", arrowprops=arrow)


def plot_matrix(
    axes: Axes,
    cells: Mapping[tuple[str, str], float],
    *,
    columns: list[str] | None = None,
    starred: Collection[tuple[str, str]] = (),
    number_format: str = "z.2f",
) -> None:
    """Draw an annotated heat map of `cells`, keyed by row and column name."""
    rows = list(dict.fromkeys(row for row, _ in cells))
    columns = columns or list(dict.fromkeys(column for _, column in cells))
    values = np.array([[cells.get((row, column), np.nan) for column in columns] for row in rows])
    maximum = values[np.isfinite(values)].max(initial=1e-9)
    x_edges, y_edges = (np.arange(size + 1) - 0.5 for size in values.shape[::-1])
    shades = values.clip(max=maximum)
    axes.pcolormesh(x_edges, y_edges, shades, cmap="cividis", clim=(0, maximum), ec="white")
    for (row, column), value in np.ndenumerate(values):
        if not np.isnan(value):
            text = "∞" if np.isinf(value) else format(value, number_format)
            text += "*" if (rows[row], columns[column]) in starred else ""
            color = "white" if value < maximum / 2 else "black"
            axes.text(column, row, text, ha="center", va="center", color=color)
    axes.set_xticks(range(len(columns)), [wrap_label(name, 22) for name in columns])
    axes.set_yticks(range(len(rows)), [wrap_label(name) for name in rows])
    if len(columns) > 4:
        axes.tick_params(axis="x", labelrotation=40, labelrotation_mode="xtick")
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
