"""The acoustic columns of a frame and of a segment, and their values from a recording's tracks."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from mi_lightning.features.extractors.librosa import MFCC_COUNT
from mi_lightning.features.extractors.praat import FORMANT_TRACKS, FREQUENCY_TRACKS
from mi_lightning.features.frames import Track

DURATION = "duration"
TRACK_NAMES = {
    "pitch": ("f0",),
    "energy": ("rms",),
    "formant": FORMANT_TRACKS,
    "spectral": tuple(f"mfcc{index}" for index in range(MFCC_COUNT)),
}
SEGMENT_STATISTICS = ("mean", "std", "mid")


def _get_column_name(track: str, statistic: str) -> str:
    # The mean of an MFCC has no suffix, as in an utterance.
    return track if statistic == "mean" and track.startswith("mfcc") else f"{track}_{statistic}"


def _list_family_columns(family: str, level: str) -> list[str]:
    names = TRACK_NAMES[family]
    if level == "frame":
        return list(names)
    return [_get_column_name(name, statistic) for statistic in SEGMENT_STATISTICS for name in names]


def list_track_columns(level: str) -> list[str]:
    """List the columns of `level`, which is "frame" or "segment"."""
    columns = [column for family in TRACK_NAMES for column in _list_family_columns(family, level)]
    return columns if level == "frame" else [*columns, DURATION]


def list_track_sets(level: str) -> dict[str, list[str]]:
    """Return the named lists of columns that `level` offers."""

    def list_means(family: str) -> list[str]:
        return _list_family_columns(family, level)[: len(TRACK_NAMES[family])]

    sets = {
        "pitch": _list_family_columns("pitch", level)[:2],
        "energy": _list_family_columns("energy", level)[:2],
        "formants": list_means("formant"),
        "mfcc": list_means("spectral"),
    }
    if level == "segment":
        sets["midpoint_formants"] = [_get_column_name(name, "mid") for name in FREQUENCY_TRACKS]
    return sets | {"source": sets["pitch"], "filter": sets["formants"] + sets["mfcc"]}


def list_track_families(columns: Iterable[str], level: str) -> list[str]:
    """List the families that `columns` need. Formants need pitch, for the voicing decision."""
    requested = set(columns)
    families = {f for f in TRACK_NAMES if requested.intersection(_list_family_columns(f, level))}
    return sorted(families | {"pitch"} if "formant" in families else families)


def compute_track_columns(
    tracks: Mapping[str, Track], starts: np.ndarray, ends: np.ndarray, level: str
) -> dict[str, np.ndarray]:
    """Return every column of the families in `tracks`, for the rows from `starts` to `ends`.

    Formants count only in voiced frames, except at a segment's midpoint, where the value is
    Praat's whatever the voicing decision.
    """
    midpoints, columns = (starts + ends) / 2, {DURATION: np.round(ends - starts, 9)}
    for family, track in tracks.items():
        voiced = track
        if family == "formant":
            is_unvoiced = np.isnan(tracks["pitch"].sample_nearest(track.times))
            voiced = replace(track, values=np.where(is_unvoiced, np.nan, track.values))
        if level == "frame":
            values = voiced.interpolate_values(midpoints)
        else:
            moments = voiced.summarize_intervals(starts, ends)
            values = np.hstack([*moments, track.interpolate_values(midpoints)])
        columns |= zip(_list_family_columns(family, level), values.T, strict=True)
    return columns
