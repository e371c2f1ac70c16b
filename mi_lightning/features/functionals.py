"""Summaries of a frame-level track over an utterance. NaN marks a frame without a value."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial.legendre import legvander

from mi_lightning.features.trimming import HOP_SECONDS

SMOOTHING_FRAMES = 5


def list_contour_columns(track_name: str, order: int) -> list[str]:
    """Return the names of the values of `fit_contour`."""
    return [f"{track_name}_contour{degree}" for degree in range(1, order + 1)]


def fit_contour(track_name: str, track: np.ndarray, order: int) -> dict[str, float]:
    """Fit Legendre polynomials to `track`, and return the coefficients of degree 1 to `order`.

    Time runs from -1 at the first value to 1 at the last, and gaps are interpolated linearly, so
    the coefficients depend on neither the duration nor the mean. The first is half of the overall
    rise. The second is positive for a convex track and negative for a concave one.
    """
    indices = np.flatnonzero(~np.isnan(track))
    if len(indices) <= 2 * order:
        return {}
    interpolated = np.interp(np.arange(indices[0], indices[-1] + 1), indices, track[indices])
    basis = legvander(np.linspace(-1, 1, len(interpolated)), order)
    coefficients = np.linalg.solve(basis.T @ basis, interpolated @ basis)
    return dict(zip(list_contour_columns(track_name, order), coefficients[1:], strict=True))


def compute_absolute_slopes(track: np.ndarray, max_slope: float) -> np.ndarray:
    """Return the absolute slope of `track` per second, wherever no frame of its window is NaN.

    A running median removes brief tracking errors, and a step steeper than `max_slope` counts as
    a missing frame. Each slope is that of a least-squares line through five frames.
    """
    smoothed = np.median(sliding_window_view(track, SMOOTHING_FRAMES), axis=1)
    smoothed[1:][np.abs(np.diff(smoothed)) > max_slope * HOP_SECONDS] = np.nan
    offsets = (np.arange(SMOOTHING_FRAMES) - SMOOTHING_FRAMES // 2) * HOP_SECONDS
    slopes = np.correlate(smoothed, offsets) / (offsets @ offsets)
    return np.abs(slopes[~np.isnan(slopes)])


def find_peaks(track: np.ndarray, min_dip: float) -> list[int]:
    """Return the indices of the maxima with a dip of `min_dip`, or the track's end, on each side.

    `scipy.signal.find_peaks` is equivalent, but importing it takes each worker over a second.
    """
    values = track.tolist()
    peaks, is_rising, extremum = [], True, 0
    for index, value in enumerate(values):
        change = value - values[extremum] if is_rising else values[extremum] - value
        if change > 0:
            extremum = index
        elif change <= -min_dip:
            if is_rising:
                peaks.append(extremum)
            is_rising, extremum = not is_rising, index
    return [*peaks, extremum] if is_rising else peaks
