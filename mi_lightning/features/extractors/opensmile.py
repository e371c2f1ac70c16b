"""Functionals of GeMAPS and eGeMAPS, from `opensmile.Smile`.

References:
    Eyben et al. (2016), IEEE Transactions on Affective Computing 7, 190-202.
"""

import math
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from mi_lightning.features.clip import AudioClip
from mi_lightning.features.extractors.base import BuiltInExtractor

if TYPE_CHECKING:
    import opensmile

# Each column, and openSMILE's name for it.
GEMAPS_COLUMNS = {
    "loudness_mean": "loudness_sma3_amean",
    "loudness_cv": "loudness_sma3_stddevNorm",
    "loudness_rise": "loudness_sma3_meanRisingSlope",
    "loudness_fall": "loudness_sma3_meanFallingSlope",
    "loudness_peaks": "loudnessPeaksPerSec",
    "alpha_ratio": "alphaRatioV_sma3nz_amean",
    "hammarberg": "hammarbergIndexV_sma3nz_amean",
    "slope_0_500": "slopeV0-500_sma3nz_amean",
    "slope_500_1500": "slopeV500-1500_sma3nz_amean",
    "h1_h2": "logRelF0-H1-H2_sma3nz_amean",
}
# openSMILE converts to 16 bits, in which a sample at full scale wraps around.
MAX_AMPLITUDE = 0.999
# GeMAPS defines loudness as power ** 0.33, so as amplitude ** 0.66.
LOUDNESS_EXPONENT = 0.66

F0_DESCRIPTOR = "F0semitoneFrom27.5Hz_sma3nz"
MOMENTS = ("amean", "stddevNorm")
CONTOUR_FUNCTIONALS = (
    *MOMENTS,
    *("percentile20.0", "percentile50.0", "percentile80.0", "pctlrange0-2"),
    *("meanRisingSlope", "stddevRisingSlope", "meanFallingSlope", "stddevFallingSlope"),
)
VOICED_DESCRIPTORS = (
    *("jitterLocal", "shimmerLocaldB", "HNRdBACF", "logRelF0-H1-H2", "logRelF0-H1-A3"),
    *(f"F{n}{name}" for n in (1, 2, 3) for name in ("frequency", "bandwidth", "amplitudeLogRelF0")),
    *("alphaRatioV", "hammarbergIndexV", "slopeV0-500", "slopeV500-1500", "spectralFluxV"),
    *(f"mfcc{n}V" for n in (1, 2, 3, 4)),
)
UNVOICED_DESCRIPTORS = (
    *("alphaRatioUV", "hammarbergIndexUV", "slopeUV0-500", "slopeUV500-1500", "spectralFluxUV"),
)
# Spelled out, so that listing the columns does not import openSMILE.
EGEMAPS_COLUMNS = (
    *(f"{F0_DESCRIPTOR}_{functional}" for functional in CONTOUR_FUNCTIONALS),
    *(f"loudness_sma3_{functional}" for functional in CONTOUR_FUNCTIONALS),
    *(f"spectralFlux_sma3_{moment}" for moment in MOMENTS),
    *(f"mfcc{n}_sma3_{moment}" for n in (1, 2, 3, 4) for moment in MOMENTS),
    *(f"{name}_sma3nz_{moment}" for name in VOICED_DESCRIPTORS for moment in MOMENTS),
    *(f"{name}_sma3nz_amean" for name in UNVOICED_DESCRIPTORS),
    *("loudnessPeaksPerSec", "VoicedSegmentsPerSec"),
    *("MeanVoicedSegmentLengthSec", "StddevVoicedSegmentLengthSec"),
    *("MeanUnvoicedSegmentLength", "StddevUnvoicedSegmentLength", "equivalentSoundLevel_dBp"),
)
# The part of a name that marks a mean over some frames or segments, and its counterpart in the
# name of their spread.
MEAN_BY_SPREAD = {"_stddevNorm": "_amean", "_stddev": "_mean", "Stddev": "Mean"}


class GemapsExtractor(BuiltInExtractor):
    """Ten functionals of GeMAPS v01b: loudness, and the spectral balance of voiced frames."""

    name = "gemaps"
    columns = tuple(GEMAPS_COLUMNS)
    libraries = ("opensmile", "praat-parselmouth")

    def extract_features(self, clip: AudioClip) -> dict[str, float]:
        functionals = _compute_functionals(clip, "GeMAPSv01b")
        return {column: functionals[name] for column, name in GEMAPS_COLUMNS.items()}


class EgemapsExtractor(BuiltInExtractor):
    """The 88 functionals of eGeMAPS v02, under openSMILE's names."""

    name = "egemaps"
    columns = EGEMAPS_COLUMNS
    libraries = ("opensmile", "praat-parselmouth")

    def extract_features(self, clip: AudioClip) -> dict[str, float]:
        functionals = _compute_functionals(clip, "eGeMAPSv02")
        # openSMILE returns 0 for the mean of no values. The spread of those is missing too.
        for name, value in functionals.items():
            if value == 0 and "mean" in name.lower():
                functionals[name] = math.nan
        for name in functionals:
            if (part := next((each for each in MEAN_BY_SPREAD if each in name), None)) and (
                math.isnan(functionals[name.replace(part, MEAN_BY_SPREAD[part])])
            ):
                functionals[name] = math.nan
        return functionals


def _compute_functionals(clip: AudioClip, feature_set: str) -> dict[str, float]:
    """Return the functionals at the clip's own level, with NaN for those that lack a voice."""
    gain = min(1.0, MAX_AMPLITUDE / float(np.abs(clip.samples).max()))
    smile = _create_smile(feature_set)
    outputs = smile(clip.samples * gain, clip.sample_rate).ravel().tolist()
    functionals = dict(zip(smile.feature_names, outputs, strict=True))
    # Without voiced frames openSMILE returns 0 or -201 dB, and in noise it may find false ones.
    has_voice = clip.pitch.has_voice and functionals[f"{F0_DESCRIPTOR}_amean"] > 0
    for name, value in functionals.items():
        if has_voice or not _needs_voice(name):
            functionals[name] = _undo_gain(name, value, gain)
        else:
            functionals[name] = math.nan
    return functionals


def _needs_voice(name: str) -> bool:
    return ("_sma3nz" in name and "UV" not in name) or "VoicedSegmentLength" in name


def _undo_gain(name: str, value: float, gain: float) -> float:
    """Return the value of a level-dependent functional for the clip before it was scaled."""
    if name.endswith("stddevNorm"):
        return value
    if name.startswith("loudness_"):
        return value / gain**LOUDNESS_EXPONENT
    if name.startswith("spectralFlux"):
        return value / gain
    return value - 20 * math.log10(gain) if name == "equivalentSoundLevel_dBp" else value


@cache
def _create_smile(feature_set: str) -> opensmile.Smile:
    import opensmile

    return opensmile.Smile(opensmile.FeatureSet[feature_set], opensmile.FeatureLevel.Functionals)
