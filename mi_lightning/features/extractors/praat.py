"""Pitch, voice quality, formants and speaking rate, from Praat through Parselmouth."""

import math

import numpy as np

from mi_lightning.features.clip import AudioClip
from mi_lightning.features.extractors.base import BuiltInExtractor
from mi_lightning.features.functionals import (
    compute_absolute_slopes,
    find_peaks,
    fit_contour,
    list_contour_columns,
)
from mi_lightning.features.tracks import track_formants
from mi_lightning.features.trimming import HOP_SECONDS, find_runs

PITCH_CONTOUR_ORDER = 4
# No voice moves by half an octave in 10 ms.
OCTAVE_JUMP_SEMITONES = 6
PITCH_DIAGNOSTICS = ("voiced_fraction", "octave_jumps", "pitch_floor", "pitch_ceiling")

JITTER_MEASURES = ("local", "rap", "ppq5")
SHIMMER_MEASURES = ("local", "apq3", "apq5")
# Praat's standard arguments.
MIN_PERIOD_SECONDS, MAX_PERIOD_SECONDS = 0.0001, 0.02
MAX_PERIOD_FACTOR, MAX_AMPLITUDE_FACTOR = 1.3, 1.6
HARMONICITY_FLOOR_HZ = 75.0
INTENSITY_FLOOR_HZ = 50
# Every frame above the silence threshold takes its strongest candidate.
HARMONICITY_PATH_SETTINGS = {
    "voicing_threshold": 0.0,
    "octave_cost": 0.0,
    "octave_jump_cost": 0.0,
    "voiced_unvoiced_cost": 0.0,
}
HARMONICITY_CANDIDATE_COUNT = 4
# As fractions of the peak amplitude. Frames under the first do not count, and stretches under the
# second are not analyzed. The difference allows for the local mean that Praat subtracts.
HARMONICITY_SILENCE_THRESHOLD, HARMONICITY_SKIP_THRESHOLD = 0.1, 0.08
CPPS_FLOOR_HZ, CPPS_CEILING_HZ, CPPS_MAX_FREQUENCY_HZ = 60.0, 330.0, 5000.0

FREQUENCY_TRACKS, BANDWIDTH_TRACKS = ("f1", "f2", "f3"), ("b1", "b2", "b3")
FORMANT_TRACKS = FREQUENCY_TRACKS + BANDWIDTH_TRACKS
FORMANT_CONTOUR_ORDER = 3
# In Hz/s. A steeper step means that the tracker switched to another formant.
MAX_F2_VELOCITY = 20_000
MIN_FORMANT_FRAMES = 3

NUCLEUS_DEPTH_DB = 25
NUCLEUS_DIP_DB = 2


class PitchExtractor(BuiltInExtractor):
    """The level, spread and contour of F0 over voiced frames, and diagnostics of its tracking."""

    name = "pitch"
    columns = (
        *("f0_mean", "f0_std", "f0_range", "f0_median", "f0_q1", "f0_q3"),
        *list_contour_columns("f0", PITCH_CONTOUR_ORDER),
        *PITCH_DIAGNOSTICS,
    )

    def extract_features(self, clip: AudioClip) -> dict[str, float]:
        pitch = clip.pitch
        semitones = 12 * np.log2(pitch.f0)
        diagnostics = {
            "voiced_fraction": float(pitch.is_voiced.mean()) if pitch.has_voice else 0.0,
            "octave_jumps": float(np.sum(np.abs(np.diff(semitones)) > OCTAVE_JUMP_SEMITONES)),
            "pitch_floor": pitch.floor,
            "pitch_ceiling": pitch.ceiling,
        }
        if not pitch.has_voice:
            return diagnostics
        p5, q1, median, q3, p95 = pitch.compute_percentiles(5, 25, 50, 75, 95)
        return {
            "f0_mean": np.nanmean(pitch.f0),
            "f0_std": np.nanstd(pitch.f0, ddof=1),
            "f0_range": p95 - p5,
            "f0_median": median,
            "f0_q1": q1,
            "f0_q3": q3,
            **fit_contour("f0", semitones, PITCH_CONTOUR_ORDER),
            **diagnostics,
        }


class PerturbationExtractor(BuiltInExtractor):
    """Jitter and shimmer, from Praat's glottal pulses."""

    name = "voice"
    columns = (
        *(f"jitter_{measure}" for measure in JITTER_MEASURES),
        *(f"shimmer_{measure}" for measure in SHIMMER_MEASURES),
    )

    def extract_features(self, clip: AudioClip) -> dict[str, float]:
        from parselmouth.praat import call  # ty: ignore[import-not-found]

        if not clip.pitch.has_voice:
            return {}
        pulses = call([clip.sound, clip.pitch.praat_pitch], "To PointProcess (cc)")
        # The standard limit would exclude the periods of a very low voice.
        max_period = max(MAX_PERIOD_SECONDS, 1.1 / clip.pitch.compute_percentiles(25)[0])
        arguments = (0, 0, MIN_PERIOD_SECONDS, max_period, MAX_PERIOD_FACTOR)
        values = {}
        for measure in JITTER_MEASURES:
            values[f"jitter_{measure}"] = call(pulses, f"Get jitter ({measure})", *arguments)
        for measure in SHIMMER_MEASURES:
            values[f"shimmer_{measure}"] = call(
                [clip.sound, pulses], f"Get shimmer ({measure})", *arguments, MAX_AMPLITUDE_FACTOR
            )
        return values


class HarmonicityExtractor(BuiltInExtractor):
    """The mean harmonics-to-noise ratio, 10 log10(r / (1 - r)) dB for a cross-correlation r.

    `To Harmonicity (cc)` is a pitch analysis that refines up to 100 candidates in each frame, and
    keeps the strongest. This runs the same analysis with four, and without the silent stretches,
    whose frames would be discarded.
    """

    name = "voice"
    columns = ("hnr",)

    def extract_features(self, clip: AudioClip) -> dict[str, float]:
        import parselmouth  # ty: ignore[import-not-found]

        if not clip.pitch.has_voice:
            return {}
        # A voice under the standard floor would be measured as noise.
        floor = min(HARMONICITY_FLOOR_HZ, 0.9 * clip.pitch.compute_percentiles(25)[0])
        samples = clip.samples.astype(np.float64)
        peak = np.abs(samples - samples.mean()).max()
        samples = _shorten_silences(
            samples, HARMONICITY_SKIP_THRESHOLD * peak, clip.sample_rate, floor
        )
        # Praat's threshold is relative to the peak about the mean, which shortening has moved.
        threshold = HARMONICITY_SILENCE_THRESHOLD * peak / np.abs(samples - samples.mean()).max()
        settings = HARMONICITY_PATH_SETTINGS | {"silence_threshold": threshold}
        # Praat keeps at least pitch_ceiling / pitch_floor candidates, whatever their frequency.
        analysis = parselmouth.Sound(samples, clip.sample_rate).to_pitch_cc(
            HOP_SECONDS,
            floor,
            max_number_of_candidates=HARMONICITY_CANDIDATE_COUNT,
            very_accurate=True,
            pitch_ceiling=2 * floor,
            **settings,
        )
        analysis.path_finder(ceiling=clip.sample_rate / 2, **settings)
        frames = analysis.selected_array
        correlations = frames["strength"][frames["frequency"] > 0].clip(1e-15, 1 - 1e-15)
        if not len(correlations):
            return {}
        return {"hnr": np.mean(10 * np.log10(correlations / (1 - correlations)))}


class CppsExtractor(BuiltInExtractor):
    """The smoothed cepstral peak prominence over all frames, in dB, with the clinical settings.

    It needs no pitch track, so it is also measured in an aphonic voice.

    References:
        Watts, Awan and Maryn (2017), Journal of Voice 31, 387.e1-387.e10.
    """

    name = "cpps"
    columns = ("cpps",)

    def extract_features(self, clip: AudioClip) -> dict[str, float]:
        from parselmouth.praat import call  # ty: ignore[import-not-found]

        floor, ceiling = CPPS_FLOOR_HZ, CPPS_CEILING_HZ
        if clip.pitch.has_voice:
            # Outside the standard range, the search would miss the peak of the voice.
            q1, q3 = clip.pitch.compute_percentiles(25, 75)
            floor, ceiling = min(floor, 0.9 * q1), max(ceiling, 1.1 * q3)
        max_frequency = min(CPPS_MAX_FREQUENCY_HZ, clip.analysis.band_rate / 2)
        cepstrogram = call(
            clip.sound, "To PowerCepstrogram", CPPS_FLOOR_HZ, 0.002, max_frequency, 50
        )
        smoothing, trend = (False, 0.01, 0.001), (0.001, 0, "Straight", "Robust")
        peak_search = (floor, ceiling, 0.05, "Parabolic")
        return {"cpps": call(cepstrogram, "Get CPPS", *smoothing, *peak_search, *trend)}


class FormantExtractor(BuiltInExtractor):
    """The mean, variation and contour of F1 to F3 over voiced frames, and the velocity of F2."""

    name = "formant"
    columns = (
        *(f"{track}_{statistic}" for statistic in ("mean", "cv") for track in FORMANT_TRACKS),
        *("f2_velocity_mean", "f2_velocity_std", "f2_velocity_p95"),
        *(
            column
            for track in FREQUENCY_TRACKS
            for column in list_contour_columns(track, FORMANT_CONTOUR_ORDER)
        ),
    )

    def extract_features(self, clip: AudioClip) -> dict[str, float]:
        if not clip.pitch.has_voice:
            return {}
        formants = track_formants(
            clip.sound, clip.pitch, clip.analysis.formant_ceiling, clip.analysis.formant_count
        )
        tracks = dict(
            zip(FORMANT_TRACKS, [*formants.frequencies, *formants.bandwidths], strict=True)
        )
        values = {}
        for name, track in tracks.items():
            if len(measured := track[~np.isnan(track)]) >= MIN_FORMANT_FRAMES:
                values[f"{name}_mean"] = measured.mean()
                values[f"{name}_cv"] = measured.std(ddof=1) / measured.mean()
        for name in FREQUENCY_TRACKS:
            values |= fit_contour(name, tracks[name], FORMANT_CONTOUR_ORDER)
        velocities = compute_absolute_slopes(tracks["f2"], MAX_F2_VELOCITY)
        if len(velocities) >= MIN_FORMANT_FRAMES:
            values["f2_velocity_mean"] = velocities.mean()
            values["f2_velocity_std"] = velocities.std(ddof=1)
            values["f2_velocity_p95"] = np.percentile(velocities, 95)
        return values


class SpeakingRateExtractor(BuiltInExtractor):
    """Syllable nuclei per second."""

    name = "energy"
    columns = ("speaking_rate",)

    def extract_features(self, clip: AudioClip) -> dict[str, float]:
        if not clip.pitch.has_voice:
            return {}
        return {"speaking_rate": count_syllable_nuclei(clip) / clip.duration}


def _shorten_silences(
    samples: np.ndarray, max_amplitude: float, sample_rate: int, pitch_floor: float
) -> np.ndarray:
    """Remove the middle of each quiet stretch, leaving every other frame's samples as they are."""
    # A frame spans two of the longest periods. Removing whole hops keeps the grid of frames.
    margin = math.ceil(2 * sample_rate / pitch_floor)
    unit = sample_rate // math.gcd(sample_rate, round(1 / HOP_SECONDS))
    runs = find_runs(np.abs(samples - samples.mean()) < max_amplitude)
    lengths = (runs[:, 1] - runs[:, 0] - 2 * margin) // unit * unit
    is_kept = np.ones(len(samples), bool)
    for start, length in zip(runs[lengths > 0, 0] + margin, lengths[lengths > 0], strict=True):
        is_kept[start : start + length] = False
    return samples[is_kept]


def count_syllable_nuclei(clip: AudioClip) -> int:
    """Count the voiced peaks of intensity within 25 dB of the loudest, with a 2 dB dip each side.

    References:
        De Jong and Wempe (2009), Behavior Research Methods 41, 385-390.
    """
    intensity = clip.sound.to_intensity(INTENSITY_FLOOR_HZ, HOP_SECONDS)
    levels = intensity.values[0]
    peaks = find_peaks(levels, NUCLEUS_DIP_DB)
    is_loud = levels[peaks] > np.percentile(levels, 99) - NUCLEUS_DEPTH_DB
    return int(np.sum(is_loud & clip.pitch.is_voiced_at(intensity.xs()[peaks])))
