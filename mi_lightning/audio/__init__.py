"""Audio files, read through PyAV. No other module decodes or resamples audio."""

from mi_lightning.audio.container import (
    AudioError,
    guess_media_type,
    is_audio_file,
    stat_regular_file,
    translate_audio_errors,
)
from mi_lightning.audio.decoding import read_audio, resample_audio, resolve_time_range, stream_audio
from mi_lightning.audio.header import AudioHeader, read_header, read_sample_rate, read_stream_info

__all__ = [
    "AudioError",
    "AudioHeader",
    "guess_media_type",
    "is_audio_file",
    "read_audio",
    "read_header",
    "read_sample_rate",
    "read_stream_info",
    "resample_audio",
    "resolve_time_range",
    "stat_regular_file",
    "stream_audio",
    "translate_audio_errors",
]
