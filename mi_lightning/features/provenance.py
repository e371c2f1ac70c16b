"""What a result records about how its features were measured, and about the recordings."""

from importlib import import_module
from pathlib import Path

import pandas as pd

from mi_lightning.cache import compute_code_version
from mi_lightning.features.cache import DiskCache
from mi_lightning.features.settings import WIDE_BAND_HZ, FeatureSettings

# A clip is counted in a note from this fraction of samples at full scale, or this many jumps.
MIN_CLIPPED_FRACTION = 0.001
MIN_OCTAVE_JUMPS = 3


def describe_analysis(
    settings: FeatureSettings, lowest_rate: int | None, cache_dir: str | Path | None
) -> dict[str, object]:
    """Return the analysis settings of a job, for its result file."""
    analysis = settings.resolve_analysis(lowest_rate)
    return {
        "rate": analysis.sample_rate,
        "bandwidth": analysis.band_rate / 2,
        "spectrum_ceiling": analysis.spectrum_ceiling,
        "formant_ceiling": analysis.formant_ceiling,
        "formant_count": analysis.formant_count,
        "pitch_method": "Praat's raw autocorrelation, in two passes",
        "pitch_floor": analysis.pitch_floor,
        "pitch_ceiling": analysis.pitch_ceiling,
        "praat_version": _get_praat_version(cache_dir),
    }


def _get_praat_version(cache_dir: str | Path | None) -> str:
    """Return the version of Praat in Parselmouth, which a fully cached job need not import."""
    disk_cache = DiskCache(cache_dir, "versions")
    key = compute_code_version(__name__, libraries=("praat-parselmouth",))
    if (entry := disk_cache.read_entry(key)) is None:
        entry = import_module("parselmouth").PRAAT_VERSION.encode()
        disk_cache.write_entry(key, entry)
    return entry.decode()


def build_recording_notes(features: pd.DataFrame) -> list[str]:
    """Return a sentence for each caveat that the metadata from `extract_features` reveals."""
    notes, clip_count = [], len(features)
    rates = sorted(int(rate) for rate in features["native_rate"].dropna().unique())
    if len(rates) > 1:
        notes.append(
            f"The recordings have different sample rates ({', '.join(map(str, rates))} Hz). "
            "All were brought to one bandwidth, but their equipment may differ in other ways."
        )
    if rates and rates[0] < 2 * WIDE_BAND_HZ:
        notes.append(
            f"Only sound under {rates[0] // 2} Hz was measured, so formants and spectral columns "
            "cannot be compared with those of wide-band recordings."
        )
    if clipped_count := (features["clipped"] >= MIN_CLIPPED_FRACTION).sum():
        notes.append(
            f"Clipping affects {clipped_count} of {clip_count} clips. They were measured, "
            "but it alters shimmer and the spectrum."
        )
    if hum_count := (features["hum_removed"] > 0).sum():
        notes.append(f"Mains hum was subtracted from {hum_count} of {clip_count} clips.")
    if jumping_count := (features["octave_jumps"] >= MIN_OCTAVE_JUMPS).sum():
        notes.append(
            f"The pitch track jumps by octaves {MIN_OCTAVE_JUMPS} times or more in "
            f"{jumping_count} of {clip_count} clips. That may be creak, or an unsuitable pitch "
            "range."
        )
    if low_ceiling_count := sum(features.get("low_formant_ceiling", ())):
        notes.append(
            f"F0 or F3 is as high as a child's in {low_ceiling_count} of {clip_count} clips, so "
            "the formant ceiling may be too low for them, and their formants read too low. Set "
            "features.adapt_formant_ceiling=true, or raise features.formant_ceiling."
        )
    return notes
