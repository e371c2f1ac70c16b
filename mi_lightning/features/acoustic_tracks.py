"""Pitch, energy, formant and MFCC tracks of whole recordings, computed once and cached."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from mi_lightning.audio import AudioError
from mi_lightning.cache import compute_cache_key, get_library_versions
from mi_lightning.features.cache import DiskCache
from mi_lightning.features.cache_entries import decode_entry, encode_entry
from mi_lightning.features.clip import AudioClip, ClipSource
from mi_lightning.features.clip_reader import ClipMetadata, read_clip
from mi_lightning.features.clip_tasks import run_clip_tasks
from mi_lightning.features.extractors.librosa import compute_magnitudes, compute_mfccs
from mi_lightning.features.frames import Track
from mi_lightning.features.settings import FeatureSettings
from mi_lightning.features.tracks import track_formants
from mi_lightning.features.trimming import HOP_SECONDS, compute_frame_rms


@dataclass(frozen=True)
class RecordingTracks:
    """The tracks of one recording, by family. Formants are not masked by voicing."""

    metadata: ClipMetadata
    tracks: dict[str, Track]

    @property
    def median_f0(self) -> float:
        """The median F0 of the voiced frames in Hz, or NaN without a pitch track or a voice."""
        f0 = self.tracks["pitch"].values if "pitch" in self.tracks else np.empty(0)
        return math.nan if np.isnan(f0).all() else float(np.nanmedian(f0))


def extract_tracks(
    clips: pd.DataFrame,
    families: Collection[str],
    *,
    settings: FeatureSettings,
    lowest_rate: int | None,
    cache_dir: str | Path | None,
    workers: int | None,
) -> list[RecordingTracks | str]:
    """Return each clip's tracks, or its problem. The arguments are those of `extract_features`.

    Args:
        families: Keys of `TRACKERS`.
    """
    versions = get_library_versions("praat-parselmouth", "librosa")
    return run_clip_tasks(
        clips,
        partial(TrackTask, families=tuple(families), library_key=compute_cache_key(versions)),
        settings=settings,
        lowest_rate=lowest_rate,
        disk_cache=DiskCache(cache_dir, "tracks"),
        workers=workers,
        description="Tracking frames",
    )


@dataclass(frozen=True)
class TrackTask:
    """A `CachedTask` with one cache entry for each family."""

    key: str
    source: ClipSource
    families: tuple[str, ...]
    library_key: str

    def load_cached(self, disk_cache: DiskCache) -> RecordingTracks | None:
        metadata, tracks = self._read_entries(disk_cache)
        is_complete = len(tracks) == len(self.families)
        return RecordingTracks(metadata, tracks) if metadata and is_complete else None

    def compute_result(self, disk_cache: DiskCache) -> RecordingTracks | str:
        _, tracks = self._read_entries(disk_cache)
        chunks = defaultdict(list)
        for item in read_clip(self.source):
            if not isinstance(item, AudioClip):
                break
            # Alignments cover the quiet ends too.
            clip = replace(item, analysis=replace(item.analysis, trim_db=math.inf))
            try:
                for family in (family for family in self.families if family not in tracks):
                    times, values = TRACKERS[family](clip)
                    track = Track(clip.start + times, values.astype(np.float32), HOP_SECONDS)
                    chunks[family].append(track)
            except AudioError as error:
                return str(error)
        if not isinstance(item, ClipMetadata):
            return str(item)
        for family, parts in chunks.items():
            tracks[family] = track = Track.concatenate_tracks(parts)
            buffers = {"times": track.times.tobytes(), "values": track.values.tobytes()}
            disk_cache.write_entry(self._get_key(family), encode_entry(item, buffers))
        return RecordingTracks(item, tracks)

    def _get_key(self, family: str) -> str:
        return compute_cache_key(self.key, family, self.library_key)

    def _read_entries(self, disk_cache: DiskCache) -> tuple[ClipMetadata | None, dict[str, Track]]:
        metadata, tracks = None, {}
        for family in self.families:
            if entry := disk_cache.read_entry(self._get_key(family)):
                metadata, buffers = decode_entry(entry)
                times = np.frombuffer(buffers["times"], np.float64)
                values = np.frombuffer(buffers["values"], np.float32).reshape(len(times), -1)
                tracks[family] = Track(times, values, HOP_SECONDS)
        return metadata, tracks


def _list_frame_times(clip: AudioClip, frame_count: int) -> np.ndarray:
    """Return the times of frames that are centered a whole number of samples apart."""
    return np.arange(frame_count) * round(HOP_SECONDS * clip.sample_rate) / clip.sample_rate


def _track_pitch(clip: AudioClip) -> tuple[np.ndarray, np.ndarray]:
    pitch = clip.pitch
    return pitch.times, np.where(pitch.has_voice, pitch.f0, np.nan)[:, None]


def _track_energy(clip: AudioClip) -> tuple[np.ndarray, np.ndarray]:
    rms = compute_frame_rms(clip.untrimmed_samples, clip.sample_rate)
    return _list_frame_times(clip, len(rms)), rms[:, None]


def _track_formants(clip: AudioClip) -> tuple[np.ndarray, np.ndarray]:
    analysis = clip.analysis
    formants = track_formants(clip.sound, None, analysis.formant_ceiling, analysis.formant_count)
    return formants.times, np.vstack([formants.frequencies, formants.bandwidths]).T


def _track_mfccs(clip: AudioClip) -> tuple[np.ndarray, np.ndarray]:
    mfccs = compute_mfccs(compute_magnitudes(clip), clip).T
    return _list_frame_times(clip, len(mfccs)), mfccs


# By family, as result files name it. Each returns times, and values of shape (frame_count, width).
TRACKERS: dict[str, Callable[[AudioClip], tuple[np.ndarray, np.ndarray]]] = {
    "pitch": _track_pitch,
    "energy": _track_energy,
    "formant": _track_formants,
    "spectral": _track_mfccs,
}
