"""Fit a harmonic series of nearly constant amplitude and frequency to audio that also holds speech.

Each harmonic is demodulated in short frames. Its complex amplitude is the mean over frames,
weighted by the inverse of the local residual power (iteratively reweighted least squares), so
that pauses determine it. All harmonics may share a slow modulation: harmonic k is multiplied by
exp(gain(t) + i k phase(t)), where gain and phase are Legendre series over the block.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial.legendre import legval, legvander

# The main lobe of a 0.1 s Hann window is 40 Hz wide, so it separates the harmonics.
FRAME_SECONDS = 0.1
HOP_SECONDS = 0.05
MIN_FRAME_COUNT = 6
ITERATION_COUNT, MODULATED_ITERATION_COUNT = 4, 14
# A Legendre coefficient has a prior standard deviation of this over the square of its degree, in
# radians or nepers. It bounds the modulation where speech masks the harmonics.
MODULATION_PRIOR = 1.0
# Unmodeled drift counts as variance that shrinks by this ratio in each iteration. Otherwise the
# first pause to fit would outweigh the others.
ANNEALING_RATIO = 0.3

# A harmonic is stationary if this fraction of frames lie within this relative error of its
# amplitude, and if no more than this fraction of frames hold under half of it.
MIN_INLIER_FRACTION = 0.25
MAX_INLIER_ERROR = 0.3
MAX_DROPOUT_FRACTION = 0.15
# A harmonic is subtracted if its squared amplitude exceeds its estimated variance this many times.
MIN_SIGNIFICANCE = 20
TINY_POWER = 1e-20


@dataclass(frozen=True)
class HarmonicFit:
    """The harmonics of one block.

    Attributes:
        frequency: The mains frequency in Hz.
        amplitudes: Complex amplitude of each harmonic at the block's first sample, unmodulated.
        is_stationary: Whether each harmonic keeps that amplitude throughout the block.
        drops_out: Whether each harmonic is absent from part of the block, as a voice is.
        is_significant: Whether each amplitude is distinguishable from zero.
        phase_coefficients: The Legendre series of the fundamental's phase, in radians.
        gain_coefficients: The Legendre series of the log gain.
    """

    frequency: float
    amplitudes: np.ndarray
    is_stationary: np.ndarray
    drops_out: np.ndarray
    is_significant: np.ndarray
    phase_coefficients: np.ndarray
    gain_coefficients: np.ndarray

    @property
    def powers(self) -> np.ndarray:
        return np.abs(self.amplitudes) ** 2 / 2


def fit_harmonics(
    block: np.ndarray, sample_rate: int, frequency: float, harmonic_count: int, degree: int = 0
) -> HarmonicFit | None:
    """Fit amplitudes and a modulation up to `degree`, refining `frequency`.

    Returns None if `block` is mostly silent.
    """
    times, observed, frame_powers = demodulate_harmonics(
        block, sample_rate, frequency, harmonic_count
    )
    if len(times) < MIN_FRAME_COUNT:
        return None
    harmonics = np.arange(1, harmonic_count + 1)
    gain_basis = legvander(2 * times * sample_rate / len(block) - 1, degree)[:, 1:]
    # The phase's term of degree 1 is a frequency offset in Hz, which has no prior.
    phase_basis = np.c_[2 * np.pi * times, gain_basis[:, 1:]]
    gain_precisions = (np.arange(1, degree + 1) ** 2 / MODULATION_PRIOR) ** 2
    phase_precisions = np.r_[TINY_POWER, gain_precisions[1:]]
    gains, phases = np.zeros(degree), np.zeros(len(phase_precisions))
    iteration_count = MODULATED_ITERATION_COUNT if degree else ITERATION_COUNT
    quiet_power = compute_floor(frame_powers)
    weights = np.broadcast_to(np.maximum(frame_powers, quiet_power)[:, None] ** -2, observed.shape)
    for iteration in range(iteration_count):
        amplitudes = np.average(observed, axis=0, weights=weights)
        residuals = observed - amplitudes
        padded = np.pad(np.abs(residuals) ** 2 + TINY_POWER, ((1, 1), (0, 0)), mode="edge")
        variances = (padded[:-2] + padded[1:-1] + padded[2:]) / 3
        if degree:
            variances += np.abs(harmonics * amplitudes) ** 2 * ANNEALING_RATIO ** (iteration + 1)
        weights = 1 / np.maximum(variances, compute_floor(variances))
        is_significant = np.abs(amplitudes) ** 2 * weights.sum(axis=0) > MIN_SIGNIFICANCE
        if iteration < iteration_count - 1:
            # A modulation could otherwise fit the noise at the absent harmonics.
            slopes = amplitudes * is_significant if degree else amplitudes
            phase_step = _solve_step(
                phase_basis, 1j * harmonics * slopes, residuals, weights, phases, phase_precisions
            )
            gain_step = _solve_step(gain_basis, slopes, residuals, weights, gains, gain_precisions)
            phase_changes = np.outer(phase_basis @ phase_step, harmonics)
            observed = observed * np.exp(-(gain_basis @ gain_step)[:, None] - 1j * phase_changes)
            phases, gains = phases + phase_step, gains + gain_step

    magnitudes = np.abs(amplitudes)
    tolerances = MAX_INLIER_ERROR * magnitudes
    # Speech has a random phase relative to hum, so it leaves the median in place.
    median_errors = np.hypot(np.median(residuals.real, axis=0), np.median(residuals.imag, axis=0))
    drops_out = np.mean(np.abs(observed) < magnitudes / 2, axis=0) > MAX_DROPOUT_FRACTION
    inlier_counts = np.sum(np.abs(residuals) < tolerances, axis=0)
    has_inliers = inlier_counts >= max(MIN_INLIER_FRACTION * len(times), MIN_FRAME_COUNT)
    return HarmonicFit(
        frequency + phases[0],
        amplitudes,
        is_stationary=has_inliers & (median_errors < tolerances) & ~drops_out,
        drops_out=drops_out,
        is_significant=is_significant,
        phase_coefficients=np.r_[0, 0, phases[1:]],
        gain_coefficients=np.r_[0, gains],
    )


def _solve_step(
    basis: np.ndarray,
    slopes: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray,
    precisions: np.ndarray,
) -> np.ndarray:
    """Return a Gauss-Newton step in `coefficients`, under Gaussian priors with `precisions`.

    Args:
        basis: The value of each coefficient's term in each frame, shape (frame_count, term_count).
        slopes: The derivative of each harmonic's complex amplitude with respect to the series.
    """
    # Each harmonic's amplitude absorbs the weighted mean of a term.
    centered = basis[:, None] - weights.T @ basis / weights.sum(axis=0)[:, None]
    weighted = centered * weights[..., None]
    curvature = np.tensordot(weighted * np.abs(slopes[:, None]) ** 2, centered, ([0, 1], [0, 1]))
    gradient = np.tensordot((slopes.conj() * residuals).real, weighted)
    return np.linalg.solve(curvature + np.diag(precisions), gradient - precisions * coefficients)


def demodulate_harmonics(
    block: np.ndarray, sample_rate: int, frequency: float, harmonic_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the time, the harmonics' complex amplitudes and the power of each audible frame."""
    frames = split_frames(block, sample_rate)
    frame_powers = frames.var(axis=1).astype(np.float64)
    indices = np.flatnonzero(frame_powers > TINY_POWER + 1e-9 * frame_powers.max())
    starts = indices * round(HOP_SECONDS * sample_rate) / sample_rate
    basis = _build_basis(sample_rate, frequency, harmonic_count)
    amplitudes = (frames[indices] @ basis).view(np.complex64)
    harmonics = np.arange(1, harmonic_count + 1)
    rotation = np.exp(-2j * np.pi * frequency * np.outer(starts, harmonics))
    return starts + FRAME_SECONDS / 2, amplitudes * rotation, frame_powers[indices]


@lru_cache(maxsize=16)
def _build_basis(sample_rate: int, frequency: float, harmonic_count: int) -> np.ndarray:
    """Return windowed complex exponentials, with real and imaginary parts in alternate columns."""
    width = round(FRAME_SECONDS * sample_rate)
    window = np.hanning(width + 1)[:-1]
    fundamental = np.exp(-2j * np.pi * frequency / sample_rate * np.arange(width))
    exponentials = np.cumprod(np.tile(fundamental[:, None], harmonic_count), axis=1)
    basis = exponentials * (2 * window / window.sum())[:, None]
    return basis.astype(np.complex64).view(np.float32)


def synthesize_harmonics(
    fit: HarmonicFit, is_selected: np.ndarray, sample_rate: int, sample_count: int
) -> np.ndarray:
    """Return the sum of the selected harmonics, interpolated from a finely sampled period."""
    table_size = 8192
    period = np.fft.irfft(np.r_[0, fit.amplitudes * is_selected], table_size) * table_size / 2
    block_times = np.linspace(-1, 1, sample_count)
    cycles = np.arange(sample_count) * fit.frequency / sample_rate
    cycles += legval(block_times, fit.phase_coefficients) / (2 * np.pi)
    waveform = np.interp(
        cycles % 1 * table_size, np.arange(table_size + 1), np.r_[period, period[0]]
    )
    return waveform * np.exp(legval(block_times, fit.gain_coefficients))


def split_frames(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return a view of overlapping frames, shape (frame_count, width)."""
    width = round(FRAME_SECONDS * sample_rate)
    return sliding_window_view(samples, width)[:: round(HOP_SECONDS * sample_rate)]


def compute_floor(values: np.ndarray) -> np.ndarray:
    """Return the level that all but `MAX_DROPOUT_FRACTION` of the frames (axis 0) reach."""
    return np.sort(values, axis=0)[int(MAX_DROPOUT_FRACTION * len(values))]
