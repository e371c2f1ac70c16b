"""Silent pauses within the speech, and the articulation rate that excludes them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mi_lightning.features.clip import AudioClip
from mi_lightning.features.extractors.base import BuiltInExtractor
from mi_lightning.features.extractors.praat import count_syllable_nuclei
from mi_lightning.features.trimming import (
    HOP_SECONDS,
    WINDOW_SECONDS,
    compute_frame_rms,
    find_runs,
)

# The conventional minimum, which excludes the closures of stops.
MIN_PAUSE_SECONDS = 0.25
# A pause lies this far under the loud frames, as in Praat's `To TextGrid (silences)`.
PAUSE_DEPTH_DB = 25
# In noise the threshold rises to just above the noise, but no closer than this to the speech.
NOISE_MARGIN_DB, MIN_PAUSE_DEPTH_DB = 3, 10
# A briefer sound between two silences, such as a click, does not end a pause.
MIN_SOUND_FRAMES = 6


class PauseExtractor(BuiltInExtractor):
    """Statistics of the silences of 0.25 s or more between the first sound and the last.

    References:
        Goldman-Eisler (1968), Psycholinguistics: Experiments in Spontaneous Speech.
        De Jong and Bosker (2013), Proceedings of DiSS, 17-20, for the minimum duration.
    """

    name = "pauses"
    columns = (
        *("pause_count", "pause_rate", "pause_fraction", "pause_mean", "pause_max"),
        *("run_mean", "articulation_rate"),
    )

    def extract_features(self, clip: AudioClip) -> dict[str, float]:
        if not clip.pitch.has_voice or not len(sounds := _find_sounds(clip)):
            return {}
        # A frame is loud once its window touches a sound, which widens the sound on both sides.
        overlap = WINDOW_SECONDS - HOP_SECONDS
        gaps = (sounds[1:, 0] - sounds[:-1, 1]) * HOP_SECONDS + overlap
        pauses = gaps[gaps >= MIN_PAUSE_SECONDS]
        total_seconds = (sounds[-1, 1] - sounds[0, 0]) * HOP_SECONDS - overlap
        speech_seconds = total_seconds - pauses.sum()
        return {
            "pause_count": len(pauses),
            "pause_rate": len(pauses) / total_seconds,
            "pause_fraction": pauses.sum() / total_seconds,
            "pause_mean": pauses.mean() if len(pauses) else np.nan,
            "pause_max": pauses.max(initial=0),
            "run_mean": speech_seconds / (len(pauses) + 1),
            "articulation_rate": count_syllable_nuclei(clip) / speech_seconds,
        }


def _find_sounds(clip: AudioClip) -> np.ndarray:
    """Return the start and stop frame of each sound in `clip.samples`, shape (sound_count, 2)."""
    levels = 20 * np.log10(compute_frame_rms(clip.samples, clip.sample_rate) + 1e-10)
    loud_level = np.percentile(levels, 99)
    # If the clip has a pause, its quietest stretch of that length holds only noise.
    window = min(len(levels), round((MIN_PAUSE_SECONDS - WINDOW_SECONDS) / HOP_SECONDS))
    noise_level = sliding_window_view(levels, window).max(axis=1).min()
    noise_threshold = min(noise_level + NOISE_MARGIN_DB, loud_level - MIN_PAUSE_DEPTH_DB)
    is_voiced = clip.pitch.is_voiced_at(np.arange(len(levels)) * HOP_SECONDS)
    is_sound = (levels > loud_level - PAUSE_DEPTH_DB) & (is_voiced | (levels > noise_threshold))
    runs = find_runs(is_sound)
    return runs[runs[:, 1] - runs[:, 0] >= MIN_SOUND_FRAMES]
