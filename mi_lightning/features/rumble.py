"""Remove persistent infrasound, which often accompanies hum.

A slow wave is highly correlated at short lags, so a pitch tracker takes the pauses that it fills
for a voice at the top of its range.
"""

import numpy as np

from mi_lightning.audio import resample_audio

FRAME_SECONDS = 0.01
SMOOTHING_FRAMES = 9
# Weaker rumble is under Praat's silence threshold, and is left so that values do not change.
MIN_RELATIVE_POWER = 10 ** (-30 / 10)
# Resampling to this rate keeps what lies under about 30 Hz, well below the lowest voices.
RUMBLE_SAMPLE_RATE = 64


def remove_rumble(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return `samples` without their rumble, or the same array if they have little."""
    hop = round(FRAME_SECONDS * sample_rate)
    frames = samples[: len(samples) // hop * hop].reshape(-1, hop)
    if len(frames) < 4 * SMOOTHING_FRAMES:
        return samples
    window = np.hanning(SMOOTHING_FRAMES + 2)[1:-1]
    window /= window.sum()
    baseline = np.convolve(frames.mean(axis=1), window, mode="valid")
    # The median of its changes ignores a constant offset and an isolated thump.
    lag = SMOOTHING_FRAMES // 2
    rumble_power = np.median((baseline[lag:] - baseline[:-lag]) ** 2)
    if rumble_power <= MIN_RELATIVE_POWER * np.convolve(frames.var(axis=1), window).max():
        return samples
    padded = np.pad(samples, sample_rate, mode="reflect")
    rumble = resample_audio(padded, sample_rate, RUMBLE_SAMPLE_RATE)
    rumble = resample_audio(rumble, RUMBLE_SAMPLE_RATE, sample_rate)
    return samples - rumble[sample_rate : sample_rate + len(samples)]
