"""Detect mains hum, and subtract it without filtering the voice.

Hum is a sum of sinusoids at multiples of 50 or 60 Hz whose amplitude and phase barely change
while speech starts and stops. A voice at the same frequency does not stay constant, so unlike a
notch or high-pass filter this leaves a 60 Hz voice intact.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mi_lightning.audio import resample_audio
from mi_lightning.features.harmonics import (
    FRAME_SECONDS,
    HOP_SECONDS,
    MIN_FRAME_COUNT,
    TINY_POWER,
    HarmonicFit,
    compute_floor,
    demodulate_harmonics,
    fit_harmonics,
    split_frames,
    synthesize_harmonics,
)

NOMINAL_FREQUENCIES = (50.0, 60.0)
# EN 50160 allows the mains frequency to deviate by 1%.
FREQUENCY_OFFSETS = np.linspace(-0.6, 0.6, 121)
# The mains frequency drifts, so it is fitted in overlapping blocks of about this length.
BLOCK_SECONDS = 4.0
# Detection allows a linear drift, which is a quadratic phase. Subtraction follows faster changes.
DRIFT_DEGREE, MODULATION_DEGREE = 2, 7
DETECTION_RATE = 8000
DETECTION_HARMONIC_COUNT = 10
MAX_HARMONIC_HZ = 3800
# Hum further than this under the speech (40 dB) is left, so that clean recordings are unchanged.
MIN_RELATIVE_POWER = 1e-4
# The level of the speech is that which this many frames reach, so a click does not set it.
LOUD_FRAME_COUNT = 4
# A voice has at least this fraction of its power above this frequency, in its formants.
FORMANT_BAND_HZ = 250
MIN_FORMANT_BAND_FRACTION = 0.002
# Formants have decayed by this lag, and every voice has a multiple of its period beyond it.
MIN_LAG_SECONDS = 0.0055
MIN_PERIODICITY_MARGIN = 0.15
# Rectifiers hum at twice the mains frequency, and transformers at three times.
MAX_HARMONIC_SPACING = 3
# A harmonic with less than this fraction of its fitted amplitude in the whole block is leakage.
MAX_LEAKAGE_RATIO = 0.1
# A period with less than this fraction of the hum's power was muted after it was recorded.
MUTED_POWER_FRACTION = 0.02


def remove_hum(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return `samples` less their mains hum, or the same array if they have none."""
    if len(samples) < (FRAME_SECONDS + MIN_FRAME_COUNT * HOP_SECONDS) * sample_rate:
        return samples
    # Detection needs only the lowest harmonics, so it runs on a cheaper copy.
    narrow_band = resample_audio(samples, sample_rate, DETECTION_RATE)
    frame_powers = split_frames(narrow_band, DETECTION_RATE).var(axis=1)
    min_power = MIN_RELATIVE_POWER * _get_loud_power(frame_powers)
    block_count = max(1, round(2 * len(samples) / sample_rate / BLOCK_SECONDS) - 1)
    for nominal_frequency in NOMINAL_FREQUENCIES:
        frequencies = [
            _detect_frequency(narrow_band[first:last], nominal_frequency, min_power)
            for first, _, last in _divide_into_blocks(len(narrow_band), block_count)
        ]
        if any(frequencies):
            hum = _estimate_hum(samples, sample_rate, frequencies)
            hum[_find_muted_samples(samples, hum, round(sample_rate / nominal_frequency))] = 0
            samples = samples - hum
    return samples


def _divide_into_blocks(sample_count: int, block_count: int) -> list[list[int]]:
    """Return the first, middle and stop index of blocks that overlap by half."""
    return sliding_window_view(np.linspace(0, sample_count, block_count + 2, dtype=int), 3).tolist()


def _estimate_hum(
    samples: np.ndarray, sample_rate: int, frequencies: list[float | None]
) -> np.ndarray:
    """Return the waveform of the hum, given its frequency in each block where it was detected."""
    blocks = _divide_into_blocks(len(samples), len(frequencies))
    detected = {index: frequency for index, frequency in enumerate(frequencies) if frequency}
    hum, max_power = np.zeros_like(samples), 0.0
    distances = np.abs(np.arange(len(blocks))[:, None] - list(detected)).min(axis=1)
    known = dict(detected)
    for index in np.argsort(distances, kind="stable").tolist():
        # Where speech or drift defeats detection, the nearest block supplies the frequency.
        frequency = known[min(known, key=lambda other: abs(other - index))]
        first, middle, last = blocks[index]
        harmonic_count = int(MAX_HARMONIC_HZ / frequency)
        fit = fit_harmonics(
            samples[first:last], sample_rate, frequency, harmonic_count, MODULATION_DEGREE
        )
        if fit is None:
            continue
        if np.any(fit.is_stationary & fit.is_significant):
            known[index] = fit.frequency
        if index in detected:
            max_power = max(max_power, fit.powers[fit.is_stationary].max(initial=0))
        # A component much stronger than every stationary harmonic belongs to the voice.
        is_hum = fit.is_significant & (fit.powers <= 2 * max_power)
        gains = [index == 0, True, index == len(blocks) - 1]
        crossfade = np.interp(np.arange(first, last), [first, middle, last], gains)
        hum[first:last] += crossfade * synthesize_harmonics(fit, is_hum, sample_rate, last - first)
    return hum


def _find_muted_samples(samples: np.ndarray, hum: np.ndarray, period: int) -> np.ndarray:
    """Return which samples lie in a mains period that an editor or a noise gate silenced."""

    def compute_moving_mean(values: np.ndarray) -> np.ndarray:
        sums = np.r_[0, np.cumsum(values, dtype=np.float64)]
        return (sums[period:] - sums[:-period]) / period

    variances = compute_moving_mean(samples**2) - compute_moving_mean(samples) ** 2
    is_muted = variances < MUTED_POWER_FRACTION * compute_moving_mean(hum**2)
    return compute_moving_mean(np.pad(is_muted, period - 1)) > 0


def _detect_frequency(
    block: np.ndarray, nominal_frequency: float, min_power: float
) -> float | None:
    """Return the frequency of the hum in `block`, or None if it has none above `min_power`.

    A steady voice at the mains frequency also has stationary harmonics, but unlike hum it excites
    the formants of the loudest frames.
    """
    times, amplitudes, frame_powers = demodulate_harmonics(
        block, DETECTION_RATE, nominal_frequency, DETECTION_HARMONIC_COUNT
    )
    if len(times) < MIN_FRAME_COUNT:
        return None
    # A harmonic that is stationary is present in all but a few frames.
    floors = compute_floor(np.abs(amplitudes))
    if 2 * np.sum(floors**2) < min_power:
        return None

    # Phases alone count, so that a few loud frames of speech cannot outweigh the pauses.
    phasors = amplitudes / (np.abs(amplitudes) + TINY_POWER)
    step = np.exp(-2j * np.pi * np.outer(FREQUENCY_OFFSETS, times))
    rotation, coherence = step, np.zeros(len(FREQUENCY_OFFSETS))
    for harmonic_phasors in phasors.T:
        coherence += np.abs(rotation @ harmonic_phasors) ** 4
        rotation = rotation * step
    frequency = nominal_frequency + FREQUENCY_OFFSETS[coherence.argmax()]

    fit = fit_harmonics(block, DETECTION_RATE, frequency, DETECTION_HARMONIC_COUNT)
    if fit and _may_drift(fit, min_power):
        fit = fit_harmonics(
            block, DETECTION_RATE, frequency, DETECTION_HARMONIC_COUNT, DRIFT_DEGREE
        )
    if fit is None or fit.powers[fit.is_stationary].sum() < min_power:
        return None
    fit = replace(fit, is_stationary=fit.is_stationary & ~_is_leakage(block, fit))
    if fit.powers[fit.is_stationary].sum() < min_power:
        return None
    correlations = _autocorrelate_formant_band(block)
    if _has_own_period(correlations, DETECTION_RATE / fit.frequency):
        return None
    has_fundamental = fit.is_stationary[0] and fit.powers[0] >= min_power
    is_hum = has_fundamental or _is_hum_without_fundamental(fit, frame_powers, correlations)
    return fit.frequency if is_hum else None


def _may_drift(fit: HarmonicFit, min_power: float) -> bool:
    """Return whether most of the power that never drops out lies in nonstationary harmonics."""
    persistent_power = fit.powers[~fit.drops_out].sum()
    return bool(persistent_power > max(min_power, 2 * fit.powers[fit.is_stationary].sum()))


def _is_leakage(block: np.ndarray, fit: HarmonicFit) -> np.ndarray:
    """Return which harmonics of `fit` are absent from the spectrum of the whole block.

    A steady voice leaks into the short frames' estimate of a nearby harmonic, and looks stationary
    there if the two differ by a multiple of the frame rate.
    """
    window = np.hanning(len(block))
    frequencies = fit.frequency * np.arange(1, len(fit.amplitudes) + 1)
    fft_size = 1 << (2 * len(block)).bit_length()
    bins = np.rint(frequencies * fft_size / DETECTION_RATE).astype(int)
    amplitudes = 2 * np.abs(np.fft.rfft(block * window, fft_size)[bins]) / window.sum()
    return amplitudes < MAX_LEAKAGE_RATIO * np.abs(fit.amplitudes)


def _is_hum_without_fundamental(
    fit: HarmonicFit, frame_powers: np.ndarray, correlations: np.ndarray
) -> bool:
    """Tell the harmonics of hum from those of a steady voice at a multiple of its frequency."""
    stationary_powers = fit.powers * fit.is_stationary
    power = stationary_powers.sum()
    spacing = np.gcd.reduce(1 + np.flatnonzero(stationary_powers > power / 100))
    floor_power, loud_power = compute_floor(frame_powers), _get_loud_power(frame_powers)
    is_intermittent = fit.powers[fit.drops_out].sum() > power / 4
    is_background = power < min(1.5 * floor_power, loud_power / 2)
    if spacing > MAX_HARMONIC_SPACING or is_intermittent or not is_background:
        return False
    # Either the harmonics fill pauses 6 dB deep, or they lie under a sound with another period.
    if floor_power < min(4 * power, loud_power / 4):
        return True
    period = DETECTION_RATE / (spacing * fit.frequency)
    lags = slice(round(MIN_LAG_SECONDS * DETECTION_RATE), round(DETECTION_RATE / fit.frequency))
    # If the sound repeats after a multiple of their period, they are its own harmonics.
    multiples = period * np.arange(1, max(2, spacing))
    at_multiples = max(_get_peak_near(correlations, lag, 0.01) for lag in multiples)
    margin = correlations[lags].max() - at_multiples
    return bool(margin > MIN_PERIODICITY_MARGIN)


def _autocorrelate_formant_band(block: np.ndarray) -> np.ndarray:
    """Return the loudest frames' normalized autocorrelation, or zeros if they lack formants."""
    frames = split_frames(block, DETECTION_RATE)
    frames = frames[np.argsort(frames.var(axis=1))[-LOUD_FRAME_COUNT:]]
    width = frames.shape[1]
    spectra = np.fft.rfft(frames - frames.mean(axis=1, keepdims=True), 2 * width)
    spectrum = np.sum(np.abs(spectra) ** 2, axis=0)
    formant_band = spectrum * (np.fft.rfftfreq(2 * width, 1 / DETECTION_RATE) > FORMANT_BAND_HZ)
    if formant_band.sum() <= MIN_FORMANT_BAND_FRACTION * spectrum.sum():
        return np.zeros(width)
    correlations = np.fft.irfft(formant_band)[:width] / np.arange(width, 0, -1)
    return correlations / correlations[0]


def _has_own_period(correlations: np.ndarray, period: float) -> bool:
    """Return whether the sound repeats after `period` samples, and not after any shorter lag."""
    at_shorter_lags = correlations[round(MIN_LAG_SECONDS * DETECTION_RATE) : round(0.7 * period)]
    margin = _get_peak_near(correlations, period, 0.05) - at_shorter_lags.max()
    return bool(margin > MIN_PERIODICITY_MARGIN)


def _get_peak_near(correlations: np.ndarray, lag: float, tolerance: float) -> float:
    first, last = round((1 - tolerance) * lag), round((1 + tolerance) * lag)
    return float(correlations[first : last + 1].max())


def _get_loud_power(frame_powers: np.ndarray) -> float:
    return float(np.sort(frame_powers)[-LOUD_FRAME_COUNT])
