"""The charts of a single estimate: its null distribution, and the data behind it."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mi_lightning.report import plotting
from mi_lightning.report.content import Chart
from mi_lightning.report.design import is_calibrated
from mi_lightning.report.formatting import convert_amount, format_estimate_p
from mi_lightning.report.runs import Job
from mi_lightning.results import VariableSummary
from mi_lightning.task_results import PairEstimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_FEATURE_PANELS = 4
MAX_CLASSES = 12
# Larger samples are subsampled, which bounds the time to draw and the size of the page.
MAX_POINTS = 2000
# Of a wider variable, only its first columns and its feature contributions are searched.
MAX_SEARCHED_COLUMNS = 1024
# Ticks take a third of the time to draw a panel.
MAX_TICK_INTERVALS = 4


def build_null_chart(job: Job) -> Chart | None:
    estimate, units = job.result.task_result.estimates[0], job.result.units
    if not estimate.null_distribution or estimate.mi is None or math.isinf(estimate.mi):
        return None

    def plot_chart(figure: Figure) -> None:
        axes = figure.add_subplot()
        null = np.array(estimate.null_distribution) * convert_amount(1, units)
        mi = convert_amount(estimate.mi, units)
        # The bin count follows the Rice rule. A minimum width keeps a narrow null visible.
        low, high = min(null.min(), mi), max(null.max(), mi)
        width = max(np.ptp(null) / (2 * len(null) ** (1 / 3)), (high - low) / 200, 1e-4)
        bins = np.arange(null.min(), null.max() + 2 * width, width)
        counts, _ = np.histogram(null, bins)
        axes.stairs(counts, bins, fill=True, color="darkgray", label="Permuted samples")
        label = "Estimate" + (f", {format_estimate_p(estimate)}" if estimate.p_value else "")
        axes.axvline(mi, color=plotting.BLUE, label=label)
        plotting.plot_interval(axes, estimate, counts.max() / 2, units)
        axes.set(xlabel=f"Mutual information, {units}", ylabel="Permutations")
        axes.locator_params(axis="y", integer=True)
        plotting.add_legend(figure, axes)

    model = "the linear model's estimates" if is_calibrated(job.result) else "estimates"
    caption = (
        f"The estimate against its null distribution: {model} on "
        f"{len(estimate.null_distribution):,} permuted samples."
    )
    if estimate.low is not None:
        caption += " The horizontal line is the 95% interval."
    return Chart("null_distribution", caption, 2.4, plot_chart)


def build_features_chart(job: Job) -> Chart | None:
    """Plot the most strongly associated columns, by class or as a scatter."""
    estimate = job.result.task_result.estimates[0]
    x, y = (_limit_columns(job.result.variables[n], estimate) for n in (estimate.x, estimate.y))
    stored_columns = set(job.list_feature_columns())
    has_data = x.columns and y.columns and stored_columns.issuperset(x.columns + y.columns)
    if estimate.joined_by_position or not has_data or x.columns == y.columns:
        return None

    def read_rows() -> pd.DataFrame:
        rows = job.read_features(x.columns + y.columns).dropna()
        # A table of counts needs every row.
        if len(rows) > MAX_POINTS and not (x.categorical and y.categorical):
            rows = rows.sample(MAX_POINTS, random_state=0)
        return rows.replace([np.inf, -np.inf], np.nan).dropna()

    if x.categorical and y.categorical:
        caption = "The number of rows in each pair of classes."
        return Chart("features", caption, 3.6, lambda f: _plot_counts(f, read_rows(), x, y))

    if x.categorical or y.categorical:
        features, label = (y, x) if x.categorical else (x, y)
        panel_count = min(MAX_FEATURE_PANELS, len(features.columns))
        caption = "The strongest features by class. Boxes show the median and the quartiles."

        def plot_chart(figure: Figure) -> None:
            rows = read_rows()
            classes = _select_classes(rows, label)
            rows = rows.loc[classes.index]
            columns = _select_features(estimate, rows[features.columns], classes, panel_count)
            for column, axes in zip(columns, plotting.add_panels(figure, panel_count), strict=True):
                _plot_by_class(axes, rows[column], classes)
    else:
        panel_count = min(MAX_FEATURE_PANELS, len(x.columns) * len(y.columns))
        caption = "The most strongly associated pairs of columns."

        def plot_chart(figure: Figure) -> None:
            rows = read_rows()
            pairs = _select_column_pairs(estimate, rows[x.columns], rows[y.columns], panel_count)
            for pair, axes in zip(pairs, plotting.add_panels(figure, panel_count), strict=True):
                _plot_points(axes, rows[pair[0]], rows[pair[1]])
                axes.set(xlabel=plotting.wrap_label(pair[0]), ylabel=plotting.wrap_label(pair[1]))

    caption += " Each point is a row, not adjusted for speakers, strata or covariates."
    if estimate.rows > MAX_POINTS:
        caption += f" A random {MAX_POINTS:,} rows are shown."
    return Chart("features", caption, 2.4 * plotting.count_panel_rows(panel_count), plot_chart)


def build_columns_chart(job: Job, columns: list[str], target_name: str) -> Chart | None:
    """Plot the first of `columns` against a label or a target of one column."""
    target, columns = job.result.variables[target_name], columns[:MAX_FEATURE_PANELS]
    has_data = set(job.list_feature_columns()).issuperset(columns + target.columns)
    if not has_data or not (target.categorical or len(target.columns) == 1):
        return None

    def plot_chart(figure: Figure) -> None:
        table = job.read_features(columns + target.columns).replace([np.inf, -np.inf], np.nan)
        for column, axes in zip(columns, plotting.add_panels(figure, len(columns)), strict=True):
            rows = table[[column, *target.columns]].dropna()
            rows = rows.sample(min(len(rows), MAX_POINTS), random_state=0)
            if target.categorical and len(rows):
                classes = _select_classes(rows, target)
                _plot_by_class(axes, rows.loc[classes.index, column], classes)
            else:
                _plot_points(axes, rows[target.columns[0]], rows[column])
                axes.set_xlabel(plotting.wrap_label(target.columns[0]))
                axes.set_ylabel(plotting.wrap_label(column, 24))

    caption = (
        "The non-redundant columns, and then the strongest others, against the target. Each point "
        f"is one of at most {MAX_POINTS:,} rows, not adjusted for speakers, strata or covariates."
    )
    return Chart("features", caption, 2.4 * plotting.count_panel_rows(len(columns)), plot_chart)


def _select_features(
    estimate: PairEstimate, features: pd.DataFrame, classes: pd.Series, count: int
) -> list[str]:
    """Select the estimate's feature contributions, then the largest correlation ratios of ranks."""
    scores = _standardize_ranks(features)
    between_variance = (scores.groupby(classes).transform("mean") ** 2).mean()
    contributed = [name for each in estimate.carriers for name in each["x"][:1] + each["y"][:1]]
    ranked = [*contributed, *between_variance.sort_values(ascending=False, kind="stable").index]
    return [name for name in dict.fromkeys(ranked) if name in features][:count]


def _select_column_pairs(
    estimate: PairEstimate, x: pd.DataFrame, y: pd.DataFrame, count: int
) -> list[tuple[str, str]]:
    """Select the estimate's feature contributions, then the largest Spearman correlations.

    The contributions come first because they include nonlinear dependence, which has no
    rank correlation.
    """
    contributed = [
        (each["x"][0], each["y"][0])
        for each in estimate.carriers
        if each["x"] and each["y"] and each["x"][0] in x and each["y"][0] in y
    ]
    strengths = np.abs(_standardize_ranks(x).to_numpy().T @ _standardize_ranks(y).to_numpy())
    strongest = np.argpartition(-strengths, count - 1, axis=None)[:count]
    strongest = strongest[np.argsort(-strengths.flat[strongest], kind="stable")]
    rows, columns = np.unravel_index(strongest, strengths.shape)
    correlated = zip(x.columns[rows], y.columns[columns], strict=True)
    return list(dict.fromkeys([*contributed, *correlated]))[:count]


def _limit_columns(variable: VariableSummary, estimate: PairEstimate) -> VariableSummary:
    contributed = {name for each in estimate.carriers for name in each["x"][:1] + each["y"][:1]}
    searched = variable.columns[:MAX_SEARCHED_COLUMNS]
    searched += [name for name in variable.columns[MAX_SEARCHED_COLUMNS:] if name in contributed]
    return variable.model_copy(update={"columns": searched})


def _standardize_ranks(features: pd.DataFrame) -> pd.DataFrame:
    ranks = features.rank()
    return ((ranks - ranks.mean()) / ranks.std(ddof=0)).fillna(0)


def _select_classes(rows: pd.DataFrame, label: VariableSummary) -> pd.Series:
    """Return the class of each row that lies in one of the `MAX_CLASSES` largest."""
    first, *others = (rows[column].astype(str) for column in label.columns)
    classes = first.str.cat(others, sep=", ") if others else first
    names, title = classes.value_counts().index, ", ".join(label.columns)
    if len(names) > MAX_CLASSES:
        title += f" (largest {MAX_CLASSES} of {len(names):,})"
    return classes[classes.isin(names[:MAX_CLASSES])].rename(title)


def _plot_points(axes: Axes, x: pd.Series | np.ndarray, y: pd.Series) -> None:
    opacity = min(0.7, 8 / math.sqrt(len(y) + 1))
    axes.plot(x, y, ".", color=plotting.BLUE, ms=4, mew=0, alpha=opacity)
    axes.locator_params(nbins=MAX_TICK_INTERVALS)


def _plot_by_class(axes: Axes, values: pd.Series, classes: pd.Series) -> None:
    positions, names = pd.factorize(classes, sort=True)
    jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(values))
    _plot_points(axes, positions + jitter, values)
    axes.boxplot(
        [values[positions == position] for position in range(len(names))],
        positions=range(len(names)),
        tick_labels=[plotting.wrap_label(name, 18) for name in names],
        widths=0.6,
        showfliers=False,
        showcaps=False,
        medianprops={"color": plotting.RED, "linewidth": 1.6},
    )
    if len(names) * max(map(len, names)) > 36:
        axes.tick_params(axis="x", labelrotation=40, labelrotation_mode="xtick")
    axes.set_xlabel(plotting.wrap_label(str(classes.name)))
    axes.set_ylabel(plotting.wrap_label(str(values.name), 24))


def _plot_counts(
    figure: Figure, rows: pd.DataFrame, x: VariableSummary, y: VariableSummary
) -> None:
    x_classes, y_classes = _select_classes(rows, x), _select_classes(rows, y)
    counts = pd.crosstab(x_classes, y_classes).stack().to_dict()
    axes = figure.add_subplot()
    plotting.plot_matrix(axes, counts, number_format=".0f")
    axes.set(xlabel=y_classes.name, ylabel=x_classes.name)
