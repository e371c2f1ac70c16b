"""A source-filter synthesizer: glottal pulses and aspiration, through five formant resonators."""

from dataclasses import dataclass

import numba
import numpy as np

SAMPLE_RATE = 16_000
# F1-F3 of /i e a o u/.
VOWEL_FORMANTS_HZ = np.array(
    [[310, 2200, 2950], [470, 1900, 2600], [730, 1250, 2500], [500, 950, 2450], [340, 900, 2350]]
)
NEUTRAL_FORMANTS_HZ = np.array([500.0, 1500, 2550, 3500, 4500])
BANDWIDTHS_HZ = np.array([80.0, 100, 140, 200, 250])
NOISE_FLOOR_RMS = 3e-5
# Samples between updates of F0 and the formants.
HOP_SAMPLES = 16


@dataclass(frozen=True)
class Voice:
    """The parameters of one utterance. The first five are the source, and the rest the filter."""

    f0_hz: float = 130.0
    f0_std_semitones: float = 1.5
    jitter: float = 0.005  # standard deviation of a period, as a fraction of it
    shimmer: float = 0.03  # standard deviation of a pulse's amplitude, as a fraction of it
    aspiration: float = 0.08  # RMS of the noise, as a fraction of the pulses' RMS
    formant_scale: float = 1.0
    f1_scale: float = 1.0
    f2_scale: float = 1.0
    vowel_space_scale: float = 1.0  # distance of the vowels from the neutral one
    bandwidth_scale: float = 1.0
    syllable_rate_hz: float = 4.0
    level_dbfs: float = -26.0  # RMS


def synthesize_utterance(voice: Voice, seconds: float, rng: np.random.Generator) -> np.ndarray:
    """Return `seconds` of speech at SAMPLE_RATE, with 50 ms of silence added at each end."""
    sample_count = int(seconds * SAMPLE_RATE)
    syllable_count = max(2, round(voice.syllable_rate_hz * seconds))
    # Time in syllables, whose nuclei lie at 0.5, 1.5 and so on.
    position = np.linspace(0, syllable_count, sample_count)
    samples = _apply_resonators(
        _generate_source(voice, sample_count, rng),
        _generate_formant_tracks(voice, position[::HOP_SAMPLES], syllable_count, rng),
        BANDWIDTHS_HZ * voice.bandwidth_scale * rng.lognormal(0, 0.2, len(BANDWIDTHS_HZ)),
    )
    # Deeper amplitude modulation would be measured as shimmer, and tie it to the syllable rate.
    samples *= 0.55 + 0.45 * np.minimum(1, 1.6 * np.sin(np.pi * position) ** 2)
    samples *= np.minimum(1, np.minimum(position, syllable_count - position) / 0.05)
    samples *= 10 ** (voice.level_dbfs / 20) / samples.std()
    samples = np.pad(samples * min(1, 0.95 / np.abs(samples).max()), SAMPLE_RATE // 20)
    return samples + NOISE_FLOOR_RMS * rng.standard_normal(len(samples))


def _generate_source(voice: Voice, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    times = np.arange(sample_count) / SAMPLE_RATE
    cycle_count, initial_phase = rng.uniform(0.8, 1.6), rng.uniform(0, 2 * np.pi)
    contour = np.sin(initial_phase + 2 * np.pi * cycle_count * times[::HOP_SAMPLES] / times[-1])
    semitones = voice.f0_std_semitones * (contour - contour.mean()) / contour.std()
    phase = np.cumsum(voice.f0_hz * 2 ** (semitones / 12)) * HOP_SAMPLES / SAMPLE_RATE
    pulse_times = np.interp(np.arange(int(phase[-1])), phase, times[::HOP_SAMPLES])
    periods = np.diff(pulse_times) * (1 + voice.jitter * rng.standard_normal(len(pulse_times) - 1))
    amplitudes = 1 + voice.shimmer * rng.standard_normal(len(periods))
    pulses = _render_pulses(np.cumsum(periods) * SAMPLE_RATE, amplitudes, sample_count)
    # The noise gets the pulses' tilt, so that the spectral envelope depends on the filter alone.
    noise = voice.aspiration * rng.standard_normal(sample_count)
    return _apply_spectral_tilt(pulses / pulses.std() + noise)


def _generate_formant_tracks(
    voice: Voice, position: np.ndarray, syllable_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Interpolate between random vowels, each held through the middle of its syllable."""
    targets = np.tile(NEUTRAL_FORMANTS_HZ, (syllable_count, 1))
    vowels = VOWEL_FORMANTS_HZ[rng.integers(len(VOWEL_FORMANTS_HZ), size=syllable_count)]
    targets[:, :3] += voice.vowel_space_scale * (vowels - NEUTRAL_FORMANTS_HZ[:3])
    targets *= voice.formant_scale * np.array([voice.f1_scale, voice.f2_scale, 1, 1, 1])
    knots = (np.arange(syllable_count)[:, None] + [0.3, 0.7]).ravel()
    return np.column_stack([np.interp(position, knots, np.repeat(row, 2)) for row in targets.T])


@numba.njit(cache=True)
def _render_pulses(positions: np.ndarray, amplitudes: np.ndarray, sample_count: int) -> np.ndarray:
    """Return a Hann-windowed sinc pulse at each fractional sample position.

    Rounding the positions to whole samples would add more jitter than a healthy voice has.
    """
    samples = np.zeros(sample_count)
    for pulse in range(len(positions)):
        center = int(positions[pulse])
        for i in range(max(0, center - 7), min(sample_count, center + 9)):
            angle = np.pi * (i - positions[pulse]) + 1e-9
            samples[i] += amplitudes[pulse] * np.sin(angle) / angle * np.cos(angle / 16) ** 2
    return samples


@numba.njit(cache=True)
def _apply_spectral_tilt(samples: np.ndarray) -> np.ndarray:
    """Filter in place by -6 dB per octave, the net slope of glottal flow and lip radiation."""
    previous = integrated = dc_blocked = 0.0
    for i in range(len(samples)):
        integrated = samples[i] + 0.9 * integrated
        dc_blocked = integrated - previous + 0.99 * dc_blocked
        previous, samples[i] = integrated, dc_blocked
    return samples


@numba.njit(cache=True)
def _apply_resonators(
    samples: np.ndarray, formants: np.ndarray, bandwidths: np.ndarray
) -> np.ndarray:
    """Filter in place through a cascade of two-pole resonators, each of unit gain at 0 Hz."""
    for formant in range(len(bandwidths)):
        radius = np.exp(-np.pi * bandwidths[formant] / SAMPLE_RATE)
        delayed_1 = delayed_2 = 0.0
        for frame in range(len(formants)):
            b = 2 * radius * np.cos(2 * np.pi * formants[frame, formant] / SAMPLE_RATE)
            c = -radius * radius
            for i in range(frame * HOP_SAMPLES, min(len(samples), (frame + 1) * HOP_SAMPLES)):
                samples[i] = (1 - b - c) * samples[i] + c * delayed_2 + b * delayed_1
                delayed_2, delayed_1 = delayed_1, samples[i]
    return samples
