"""Find where speech starts and ends, ignoring clicks and impacts before and after it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mi_lightning.features.hum import FORMANT_BAND_HZ, MIN_FORMANT_BAND_FRACTION

HOP_SECONDS = 0.01
WINDOW_SECONDS = 0.025

# A click stays within 12 dB of its own peak for at most 6 frames, which given the window's length
# is about 40 ms, and rises at least 5 dB above the frames around it.
CLICK_DEPTH_DB = 12
MAX_CLICK_FRAMES = 6
MIN_CLICK_PROMINENCE_DB = 5
# A plosive's burst or a very short vowel is also brief, but lies within 0.2 s of other speech.
MIN_CLICK_GAP_FRAMES = 20
# A sound of about 15 ms that is louder than all the speech is a click however close it lies.
MAX_IMPULSE_FRAMES = 4
SUSTAINED_FRAMES = MAX_CLICK_FRAMES + 2
NOISE_QUANTILE = 0.1
NOISE_MARGIN_DB = 6
# An impact, such as a handled microphone or a click with reverberation, outlasts a click. It comes
# within 6 dB of its peak in 3 frames, is unvoiced, and decays exponentially: it stays within 12 dB
# for at most 0.3 s, with no plateau, and never rises 9 dB again.
MAX_ATTACK_FRAMES, PLATEAU_DEPTH_DB = 3, 6
MAX_IMPACT_FRAMES = 30
# Exponential decay spends half as long within 6 dB as within 12 dB. A syllable spends longer.
MAX_PLATEAU_FRACTION = 0.7
MAX_REBOUND_DB, MAX_TAIL_GAP_FRAMES = 9, 10
VOICING_WINDOW_SECONDS, VOICING_FRAME_COUNT = 0.04, 10
VOICING_BAND_HZ = (60, 4000)
PERIOD_RANGE_SECONDS = (0.0025, 0.02)
# Decaying noise, white or filtered, rarely exceeds this, and short voiced words rarely fall under.
MIN_VOICED_CORRELATION = 0.19


def compute_frame_rms(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return the root mean square of 25 ms frames, centered every 10 ms from the first sample."""
    width = round(WINDOW_SECONDS * sample_rate)
    padded = np.pad(samples.astype(np.float64), (width // 2, width - width // 2))
    frames = sliding_window_view(padded, width)[:: round(HOP_SECONDS * sample_rate)]
    return np.sqrt(np.vecdot(frames, frames) / width)


def find_speech_range(samples: np.ndarray, sample_rate: int, trim_db: float) -> slice:
    """Return the samples from the first to the last frame within `trim_db` of the loudest."""
    rms = compute_frame_rms(samples, sample_rate)
    indices = np.flatnonzero(rms >= rms.max() * 10 ** (-trim_db / 20))
    hop = round(HOP_SECONDS * sample_rate)
    return slice(int(indices[0] * hop), min(len(samples), int((indices[-1] + 1) * hop)))


def find_runs(mask: np.ndarray) -> np.ndarray:
    """Return the start and stop index of each run of True in `mask`, shape (run_count, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def remove_end_clicks(samples: np.ndarray, sample_rate: int, trim_db: float) -> np.ndarray:
    """Return `samples` with the clicks and impacts before and after the speech set to zero.

    A click would extend the trimmed range, and if loud would also raise the trimming threshold.
    Without one, the same array is returned.
    """
    click_frames = _find_end_clicks(samples, sample_rate, trim_db)
    if not len(click_frames):
        return samples
    hop = round(HOP_SECONDS * sample_rate)
    is_click = np.zeros(len(samples), bool)
    for start, stop in click_frames:
        is_click[max(0, start - 1) * hop : (stop + 1) * hop] = True
    # A one-sided click also shifts the mean that was removed as a DC offset.
    offset = np.float32(samples.mean(where=~is_click, dtype=np.float64))
    return np.where(is_click, np.float32(0), samples - offset)


def _find_end_clicks(samples: np.ndarray, sample_rate: int, trim_db: float) -> np.ndarray:
    """Return the start and stop frame of each click or impact, shape (click_count, 2)."""
    rms, no_clicks = compute_frame_rms(samples, sample_rate), np.empty((0, 2), int)
    if len(rms) < SUSTAINED_FRAMES:
        return no_clicks
    trim_ratio = 10 ** (-trim_db / 20)
    noise_level = np.quantile(rms, NOISE_QUANTILE) * 10 ** (NOISE_MARGIN_DB / 20)
    # The loudest frame may be a click, so sounds are delimited relative to a sustained level.
    sustained_levels = np.pad(
        sliding_window_view(rms, SUSTAINED_FRAMES).min(axis=1), (0, SUSTAINED_FRAMES - 1)
    )
    # That level may be an impact's, so the second pass excludes those that the first one finds.
    for _ in range(2):
        level = sustained_levels.max()
        threshold = max(level * trim_ratio, min(noise_level, level / 2))
        runs = find_runs(rms > threshold)
        peaks = np.array([rms[start:stop].max() for start, stop in runs])
        is_impact = np.array([_is_impact(samples, sample_rate, rms, *run) for run in runs], bool)
        # The tail of an impact crosses the threshold several times.
        is_tail = runs[1:, 0] - runs[:-1, 1] <= MAX_TAIL_GAP_FRAMES
        is_tail &= peaks[1:] < threshold * 10 ** (MAX_REBOUND_DB / 20)
        for index in np.flatnonzero(is_tail):
            is_impact[index + 1] |= is_impact[index]
        for start, stop in runs[is_impact]:
            sustained_levels[start:stop] = 0
        if sustained_levels.max() == level:
            break
    widths = np.array([_measure_peak_width(rms, start, stop) for start, stop in runs])
    is_brief = is_impact | (widths <= MAX_CLICK_FRAMES)
    if is_brief.all():
        return no_clicks

    speech_peak = peaks[~is_brief].max()
    is_audible = peaks >= speech_peak * trim_ratio
    is_impulse = (widths <= MAX_IMPULSE_FRAMES) & (peaks > speech_peak)
    first, last = np.flatnonzero(is_audible & ~is_brief)[[0, -1]]
    # The speech extends over brief sounds for as long as each closely follows the previous one.
    is_close = runs[1:, 0] - runs[:-1, 1] < MIN_CLICK_GAP_FRAMES
    while first > 0 and is_close[first - 1] and not is_impulse[first - 1]:
        first -= 1
    while last + 1 < len(runs) and is_close[last] and not is_impulse[last + 1]:
        last += 1
    is_audible[first : last + 1] = False
    # An impact keeps decaying under the threshold, in the gap that separates it from the speech.
    tail_lengths = np.minimum((runs[:, 1] - runs[:, 0]) // 4, MIN_CLICK_GAP_FRAMES - 3)
    runs[:, 1] += tail_lengths * (is_impact & ~is_impulse)
    return runs[is_audible]


def _is_impact(
    samples: np.ndarray, sample_rate: int, rms: np.ndarray, start: int, stop: int
) -> bool:
    """Return whether the frames from `start` to `stop` begin abruptly, decay and are unvoiced."""
    envelope = rms[start:stop]
    if len(envelope) <= MAX_CLICK_FRAMES:
        return False
    is_plateau = envelope > envelope.max() * 10 ** (-PLATEAU_DEPTH_DB / 20)
    attack_index, width = is_plateau.argmax(), _measure_peak_width(rms, start, stop)
    decay = envelope[envelope.argmax() :]
    if (
        attack_index >= MAX_ATTACK_FRAMES
        or width > MAX_IMPACT_FRAMES
        or is_plateau.sum() > max(MAX_PLATEAU_FRACTION * width, MAX_CLICK_FRAMES)
        or np.any(decay > np.minimum.accumulate(decay) * 10 ** (MAX_REBOUND_DB / 20))
    ):
        return False
    hop = round(HOP_SECONDS * sample_rate)
    onset = samples[(start + attack_index + 1) * hop :]
    return not _starts_voiced(onset, sample_rate)


def _starts_voiced(samples: np.ndarray, sample_rate: int) -> bool:
    """Return whether the first frames are periodic and, unlike a low resonance, have formants."""
    width, hop = round(VOICING_WINDOW_SECONDS * sample_rate), round(HOP_SECONDS * sample_rate)
    length = width + (VOICING_FRAME_COUNT - 1) * hop
    padded = np.pad(samples[:length], (0, max(0, length - len(samples))))
    frames = sliding_window_view(padded, width)[::hop] * np.hanning(width)
    magnitudes = np.abs(np.fft.rfft(frames, 2 * width))
    frequencies = np.fft.rfftfreq(2 * width, 1 / sample_rate)
    powers = np.sum(magnitudes**2, axis=0)
    if powers[frequencies > FORMANT_BAND_HZ].sum() <= MIN_FORMANT_BAND_FRACTION * powers.sum():
        return False
    # Unsquared magnitudes flatten the spectrum, so that one resonance does not count as a period.
    is_in_band = (frequencies > VOICING_BAND_HZ[0]) & (frequencies < VOICING_BAND_HZ[1])
    correlations = np.fft.irfft(magnitudes * is_in_band)
    lags = slice(*(round(seconds * sample_rate) for seconds in PERIOD_RANGE_SECONDS))
    peak_sum = correlations[:, lags].max(axis=1).sum()
    return bool(peak_sum > MIN_VOICED_CORRELATION * correlations[:, 0].sum())


def _measure_peak_width(rms: np.ndarray, start: int, stop: int) -> int:
    """Count the frames that are near the peak of `rms[start:stop]` in level, in it or around it."""
    peak = rms[start:stop].max()
    neighborhood = rms[max(0, start - 3) : stop + 3]
    inner_count = np.count_nonzero(rms[start:stop] > peak * 10 ** (-CLICK_DEPTH_DB / 20))
    outer_count = np.count_nonzero(neighborhood > peak * 10 ** (-MIN_CLICK_PROMINENCE_DB / 20))
    return int(max(inner_count, outer_count))
