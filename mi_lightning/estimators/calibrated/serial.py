"""Serial dependence in the row order, for strata whose independent units are not known.

If both variables are autocorrelated, consecutive rows are joined into segments, which then take
the part of groups. One serially independent variable is enough for rows to be exchangeable.
"""

from dataclasses import replace

import numpy as np
from scipy import fft, special

from mi_lightning.estimators.calibrated.design import (
    ClusterDesign,
    RowLayout,
    build_averaging_matrix,
    renumber_codes,
)
from mi_lightning.estimators.covariates import build_spline_basis
from mi_lightning.estimators.transforms import (
    compute_normal_scores,
    encode_one_hot,
    standardize_columns,
    whiten_columns,
)
from mi_lightning.estimators.variables import Variable

MIN_SEGMENTS = 10
MAX_SEGMENTS = 64
# A label that is constant within each series needs several segments of each, to hold some out.
MIN_SEGMENTS_PER_CLASS = 4
MAX_LEAKAGE = 0.03
MIN_COLUMNS, MAX_COLUMNS, MAX_VALUES = 2, 48, 2_000_000
LAG_WINDOWS = (1, 4, 16)
SORT_KEY_SPLINE_COLUMNS = 10
# Standard normal scores of autocorrelation. Strong evidence in one variable lowers the bar for
# the other, because the variance of a cross-covariance depends on the product of the two.
WEAK_SCORE, MODERATE_SCORE, STRONG_SCORE = 1.3, 2.0, 5.0


def segment_rows(x: Variable, y: Variable, layout: RowLayout, series: np.ndarray) -> RowLayout:
    """Return `layout` with segments as its groups, if the row order shows serial dependence.

    Args:
        series: Rows with the same value are consecutive in time, and others are independent.
    """
    order = series.argsort(kind="stable")
    lengths = np.bincount(series)
    max_lag = int(min(lengths.max() - 1, len(series) // 4))
    if max_lag < 1:
        return layout
    columns = [_remove_sort_key(*pair, layout, series)[order] for pair in ((x, y), (y, x))]
    (x_score, x_curve), (y_score, y_curve) = (
        _measure_autocorrelation(each, series[order], max_lag) for each in columns
    )
    weaker, stronger = sorted([x_score, y_score])
    if weaker < (WEAK_SCORE if stronger > STRONG_SCORE else MODERATE_SCORE):
        return layout

    # The initial positive sequence of the autocorrelations of the product x y.
    lag_count = max(int(np.argmin(np.r_[np.minimum(x_curve, y_curve), 0] > 0.02)), 1)
    product = (x_curve * y_curve)[:lag_count].clip(min=0)
    # Segments of length L leave about `mean_lag / L` of the variance between them.
    mean_lag = 2 * (np.arange(1, lag_count + 1) @ product) / (1 + 2 * product.sum())
    length = max(mean_lag / MAX_LEAKAGE, len(series) / MAX_SEGMENTS, 2)
    length = min(length, max(len(series) / MIN_SEGMENTS, 1))
    names_series = len(lengths) > 1 and any(v.is_label and v.is_constant_in(series) for v in (x, y))
    counts = np.rint(lengths / length).clip(MIN_SEGMENTS_PER_CLASS if names_series else 1, lengths)
    # Enough independent series are better units than segments, since nothing leaks between them.
    counts = np.where(len(lengths) >= MIN_SEGMENTS and not names_series, 1, counts).astype(int)
    parts = np.split(np.hstack(columns), lengths.cumsum()[:-1])
    sizes = np.concatenate(
        [
            np.diff(_choose_boundaries(part, count, lag_count))
            for part, count in zip(parts, counts, strict=True)
        ]
    )
    return replace(
        layout,
        group=np.repeat(np.arange(len(sizes)), sizes)[order.argsort()],
        adjacent_groups=np.setdiff1d(np.arange(len(sizes)), counts.cumsum() - 1),
        exchangeable=bool(names_series or (counts == 1).all() or mean_lag < length / 3),
    )


def estimate_leakage(x: np.ndarray, y: np.ndarray, design: ClusterDesign) -> float:
    """Estimate `ClusterDesign.leakage` from the cross-covariances of adjacent segments."""
    adjacent, group = design.layout.adjacent_groups, design.groups.unit
    if adjacent is None or not len(adjacent):
        return 0.0
    x, y = x[:, :MAX_COLUMNS], y[:, :MAX_COLUMNS]
    sums = np.array([(x[group == g].T @ y[group == g]).ravel() for g in range(group.max() + 1)])
    sums -= design.groups.sizes[:, None] * sums.sum(axis=0) / design.row_count
    correlation = (sums[adjacent] * sums[adjacent + 1]).sum() / ((sums**2).sum() + 1e-12)
    # Centering lowers each adjacent correlation by 1 / segment_count.
    return max(2 * (correlation + len(adjacent) / len(sums) ** 2), 0.0)


def _choose_boundaries(columns: np.ndarray, segment_count: int, lag_count: int) -> np.ndarray:
    """Return evenly spaced boundaries, each moved to the largest change of mean near it.

    Where the rows come in unlabeled runs, such as speakers, few runs are then cut in two.
    """
    boundaries = np.linspace(0, len(columns), segment_count + 1).round().astype(int)
    max_shift = len(columns) // segment_count // 3
    sums = np.vstack([0 * columns[:1], columns.cumsum(axis=0)])
    window = max(min(lag_count // 2, max_shift), 1)
    for index in range(1, segment_count):
        options = boundaries[index] + np.arange(-max_shift, max_shift + 1)
        changes = sums[options + window] - 2 * sums[options] + sums[options - window]
        boundaries[index] = options[(changes**2).sum(axis=1).argmax()]
    return boundaries


def _remove_sort_key(
    own: Variable, other: Variable, layout: RowLayout, series: np.ndarray
) -> np.ndarray:
    """Return columns of `own`, less their regression on any column of `other` that sorts the rows.

    Sorting a table by one variable makes the other trend, though its rows are independent.
    """
    column_count = int(np.clip(MAX_VALUES // len(series), MIN_COLUMNS, MAX_COLUMNS))
    if own.is_label:
        columns = encode_one_hot(own.values % column_count)
    else:
        columns = compute_normal_scores(own.values[:, :: -(-own.width // column_count)])
    ones, unit = np.ones(len(series)), layout.substratum
    regressors = [layout.covariate_basis]
    order = series.argsort(kind="stable")
    continues = np.diff(series[order]) == 0
    if other.is_label:
        if np.count_nonzero(np.diff(other.values[order])[continues]) < len(series) / 4:
            unit = renumber_codes(unit * other.width + other.values)
    else:
        steps = np.diff(other.values[order], axis=0)[continues]
        keys = np.flatnonzero((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
        size = int(np.clip(len(series) // 10, 1, SORT_KEY_SPLINE_COLUMNS))
        regressors += [build_spline_basis(other.values[:, key], size) for key in keys[:1]]
    means = build_averaging_matrix(unit, ones)
    columns, basis = (each - (means @ each)[unit] for each in (columns, np.hstack(regressors)))
    basis = whiten_columns(basis)
    return standardize_columns(columns - basis @ (basis.T @ columns) / len(series))


def _measure_autocorrelation(
    columns: np.ndarray, series: np.ndarray, max_lag: int
) -> tuple[float, np.ndarray]:
    """Return a normal score for positive autocorrelation, and its curve at lags 1 to `max_lag`.

    The score is the larger of those for the mean over columns and for the strongest column.
    """
    columns = columns[:, columns.any(axis=0)]
    if not columns.size:
        # The variable is a function of the sort key, so its rows repeat each other.
        return np.inf, np.ones(max_lag)
    lengths = np.bincount(series)
    lags = np.arange(1, max_lag + 1)
    sums = np.zeros((max_lag, columns.shape[1]))
    for part in np.split(columns, lengths.cumsum()[:-1]):
        spectrum = np.abs(fft.rfft(part, 2 * len(part), axis=0)) ** 2
        count = min(max_lag, len(part) - 1)
        products = fft.irfft(spectrum, axis=0)[1 : count + 1]
        # Centering a series of m independent rows makes their correlation -1 / (m - 1).
        was_centered = np.abs(part.mean(axis=0)) < 1e-6
        bias = (len(part) - lags[:count, None]) * (part**2).mean(axis=0) / max(len(part) - 1, 1)
        sums[:count] += products + was_centered * bias
    pair_counts = (lengths - lags[:, None]).clip(min=0).sum(axis=1)
    windows = np.unique(np.minimum(LAG_WINDOWS, max_lag)) - 1
    scores = (sums.cumsum(axis=0) / np.sqrt(pair_counts.cumsum())[:, None])[windows]
    correlation = columns.T @ columns / len(columns)
    mean_score = scores.sum(axis=1).max() / np.sqrt((correlation**2).sum())
    max_score = -special.ndtri(min(special.ndtr(-scores.max()) * scores.shape[1], 0.5))
    weights = scores.max(axis=0).clip(min=1e-3) ** 2
    return float(max(mean_score, max_score)), sums @ (weights / weights.sum()) / pair_counts
