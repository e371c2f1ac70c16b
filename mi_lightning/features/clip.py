"""The audio that every extractor receives: one channel, one sample rate and one bandwidth."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mi_lightning import audio
from mi_lightning.audio import AudioError
from mi_lightning.features.channels import mix_channels, select_channels
from mi_lightning.features.hum import remove_hum
from mi_lightning.features.rumble import remove_rumble
from mi_lightning.features.settings import MIN_SAMPLE_RATE, AnalysisSettings
from mi_lightning.features.tracks import PitchTrack, track_pitch
from mi_lightning.features.trimming import find_speech_range, remove_end_clicks

if TYPE_CHECKING:
    import parselmouth  # ty: ignore[import-not-found]

# Three quantization steps of a 16-bit recording. Under this, a file holds at most dither.
SILENCE_AMPLITUDE = 1e-4
FULL_SCALE = 0.999
# Hum is best estimated in pauses, and those of a segment lie just outside it.
HUM_CONTEXT_SECONDS = 1.0


class NoSpeechError(AudioError):
    """A clip that decodes correctly, but holds too little sound to measure."""


@dataclass(frozen=True)
class ClipSource:
    """A time range of a file and the settings to analyze it with. NaN means that end of it."""

    path: str
    start: float
    end: float
    analysis: AnalysisSettings


@dataclass(frozen=True)
class AudioClip:
    """Preprocessed audio. An analysis that extractors share is computed once, on first use.

    Attributes:
        untrimmed_samples: The whole time range as read-only float32, with full scale at 1, and
            without DC offset, mains hum, rumble or clicks at its ends.
        analysis: The settings in effect for this clip.
        start: The time of `untrimmed_samples[0]` in the file, in seconds.
        clipped_fraction: The fraction of the decoded samples that were at full scale.
        hum_removed: Whether mains hum was detected and subtracted.
    """

    untrimmed_samples: np.ndarray
    analysis: AnalysisSettings
    start: float = 0.0
    clipped_fraction: float = 0.0
    hum_removed: bool = False

    @property
    def sample_rate(self) -> int:
        return self.analysis.sample_rate

    @cached_property
    def speech_range(self) -> slice:
        """The part of `untrimmed_samples` that remains once the quiet ends are trimmed."""
        return find_speech_range(self.untrimmed_samples, self.sample_rate, self.analysis.trim_db)

    @property
    def duration(self) -> float:
        """The length after trimming, in seconds."""
        return (self.speech_range.stop - self.speech_range.start) / self.sample_rate

    @property
    def samples(self) -> np.ndarray:
        """The trimmed speech. Raises NoSpeechError if it is too short to analyze."""
        if self.duration < self.analysis.min_duration:
            raise NoSpeechError(
                f"is too short: it holds {self.duration:.2f} s of sound, "
                f"and {self.analysis.min_duration:.2f} s are needed"
            )
        return self.untrimmed_samples[self.speech_range]

    @cached_property
    def sound(self) -> parselmouth.Sound:
        """`samples` as a Praat object. Copy it before calling a method that modifies it."""
        import parselmouth  # ty: ignore[import-not-found]

        return parselmouth.Sound(self.samples.astype(np.float64), self.sample_rate)

    @cached_property
    def pitch(self) -> PitchTrack:
        """F0 by frame of `samples`."""
        return track_pitch(self.sound, self.analysis.pitch_floor, self.analysis.pitch_ceiling)


def load_clip(source: ClipSource, channels: list[int] | None = None) -> AudioClip:
    """Decode and preprocess `source`, from `channels` if they are already selected.

    Raises:
        AudioError: If it is unreadable or silent, or its channels hold different sources.
    """
    analysis = source.analysis
    native_rate, file_duration = audio.read_header(source.path)
    if native_rate < MIN_SAMPLE_RATE:
        raise AudioError(f"is sampled at {native_rate} Hz, and speech needs {MIN_SAMPLE_RATE} Hz")
    start, end = audio.resolve_time_range(source.start, source.end, file_duration)
    context_start = max(0.0, start - HUM_CONTEXT_SECONDS)
    decoded = audio.read_audio(
        source.path, context_start, min(file_duration, end + HUM_CONTEXT_SECONDS)
    )
    offset = round(context_start * native_rate)
    clip_range = slice(
        round(start * native_rate) - offset,
        None if end == file_duration else round(end * native_rate) - offset,
    )
    if not (clip_channels := decoded[:, clip_range]).size:
        raise NoSpeechError("is too short: it holds no samples")

    channels = channels or select_channels(
        lambda: [clip_channels], native_rate, len(decoded), analysis.channel
    )
    mixed = mix_channels(decoded, channels)
    cleaned = remove_hum(mixed, native_rate)
    samples = cleaned[clip_range]
    samples = samples - np.float32(samples.mean(dtype=np.float64))
    if np.abs(samples).max() < SILENCE_AMPLITUDE:
        raise NoSpeechError("is silent")
    # Resampling through the job's lowest rate gives every clip the same bandwidth.
    band_rate = min(native_rate, analysis.band_rate)
    samples = audio.resample_audio(samples, native_rate, band_rate)
    samples = audio.resample_audio(samples, band_rate, analysis.sample_rate)
    samples = remove_rumble(samples, analysis.sample_rate)
    samples = remove_end_clicks(samples, analysis.sample_rate, analysis.trim_db)
    samples.flags.writeable = False
    clipped_fraction = float(np.mean(np.abs(clip_channels[channels]) >= FULL_SCALE))
    return AudioClip(samples, analysis, start, clipped_fraction, hum_removed=cleaned is not mixed)
