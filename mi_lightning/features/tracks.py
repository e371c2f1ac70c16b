"""Frame-by-frame analyses by Praat, through Parselmouth. Each track carries its frame times."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mi_lightning.features.trimming import HOP_SECONDS

if TYPE_CHECKING:
    import parselmouth  # ty: ignore[import-not-found]

# Noise yields an occasional voiced frame.
MIN_VOICED_FRAMES = 5
FORMANT_NUMBERS = (1, 2, 3)


@dataclass(frozen=True)
class PitchTrack:
    """F0 by frame.

    Attributes:
        times: Frame centers, in seconds from the first sample of the analyzed sound.
        f0: In Hz, NaN where unvoiced.
        floor: The lower end of the search range, in Hz.
        ceiling: The upper end.
        praat_pitch: The same track as Praat's own object.
    """

    times: np.ndarray
    f0: np.ndarray
    floor: float
    ceiling: float
    praat_pitch: parselmouth.Pitch

    @property
    def is_voiced(self) -> np.ndarray:
        return ~np.isnan(self.f0)

    @property
    def has_voice(self) -> bool:
        return bool(self.is_voiced.sum() >= MIN_VOICED_FRAMES)

    def compute_percentiles(self, *percentages: float) -> np.ndarray:
        """Return percentiles of F0 over the voiced frames."""
        return np.percentile(self.f0[self.is_voiced], percentages)

    def is_voiced_at(self, times: np.ndarray) -> np.ndarray:
        """Return which `times` are voiced. Midway between two frames, both must be."""
        return np.interp(times, self.times, self.is_voiced) > 0.75


@dataclass(frozen=True)
class FormantTracks:
    """F1 to F3 in Hz, shape (3, frame_count), NaN for an unvoiced frame or an absent formant."""

    times: np.ndarray
    frequencies: np.ndarray
    bandwidths: np.ndarray


def track_pitch(sound: parselmouth.Sound, floor: float, ceiling: float) -> PitchTrack:
    """Track F0 from `floor` to `ceiling`, then from 0.75 of its first quartile to 1.5 of its third.

    References:
        Boersma (1993), IFA Proceedings 17, 97-110, for the autocorrelation method.
        De Looze and Hirst (2008), Speech Prosody, 135-138, for the second pass.
    """
    first_pass = _track_pitch_once(sound, floor, ceiling)
    if not first_pass.has_voice:
        return first_pass
    q1, q3 = first_pass.compute_percentiles(25, 75)
    return _track_pitch_once(sound, float(0.75 * q1), float(1.5 * q3))


def track_formants(
    sound: parselmouth.Sound,
    pitch: PitchTrack | None,
    ceiling: float,
    formant_count: float,
    hop_seconds: float = HOP_SECONDS,
) -> FormantTracks:
    """Track `formant_count` formants under `ceiling` Hz by Burg's method, and keep three.

    Without `pitch`, unvoiced frames keep their values too.
    """
    formant = sound.to_formant_burg(hop_seconds, formant_count, ceiling)
    times = formant.xs()
    is_voiced = pitch.is_voiced_at(times) if pitch else np.ones(len(times), bool)
    voiced_times = times[is_voiced].tolist()
    values = np.full((2, len(FORMANT_NUMBERS), len(times)), np.nan)
    values[:, :, is_voiced] = [
        [[get_value(number, time) for time in voiced_times] for number in FORMANT_NUMBERS]
        for get_value in (formant.get_value_at_time, formant.get_bandwidth_at_time)
    ]
    return FormantTracks(times, *values)


def _track_pitch_once(sound: parselmouth.Sound, floor: float, ceiling: float) -> PitchTrack:
    pitch = sound.to_pitch_ac(HOP_SECONDS, floor, pitch_ceiling=ceiling)
    f0 = pitch.selected_array["frequency"]
    return PitchTrack(pitch.xs(), np.where(f0 > 0, f0, np.nan), floor, ceiling, pitch)
