"""Choose each speaker's formant ceiling from the audio, and detect one that is probably too low.

Burg's method places a fixed number of poles under the ceiling. If the vocal tract has fewer
resonances there, the spare poles wander, and if it has more, neighbors merge intermittently. Either
way the tracks jump, so the ceiling that suits a speaker gives the smoothest tracks.

Tracks can stay smooth far above that ceiling. So a candidate must also suit the vocal tract length
that its own F3 implies: a uniform tube has n resonances under 2 n F3 / 5.

References:
    Escudero et al. (2009), JASA 126, 1379-1393, for searching over ceilings for each speaker.
    Barreda (2021), Linguistics Vanguard 7, 20200051, for smoothness as the criterion.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from mi_lightning.features.clip import AudioClip
from mi_lightning.features.extractors.base import BuiltInExtractor
from mi_lightning.features.settings import FeatureSettings, limit_formant_search
from mi_lightning.features.tracks import track_formants

CANDIDATE_CEILINGS = tuple(range(4500, 8001, 500))
ROUGHNESS_COLUMNS = tuple(f"formant_roughness_{ceiling}" for ceiling in CANDIDATE_CEILINGS)
MISMATCH_COLUMNS = tuple(f"formant_mismatch_{ceiling}" for ceiling in CANDIDATE_CEILINGS)
STEP_COUNT_COLUMN = "formant_step_count"
# Successive 25 ms windows barely overlap at this hop.
SEARCH_HOP_SECONDS = 0.02
MAX_CLIPS_PER_SPEAKER, MAX_SECONDS_PER_CLIP = 6, 15
# Half a second of voicing. A speaker with less keeps the configured ceiling.
MIN_STEP_COUNT = 25
# Several candidates are often nearly as smooth, so they are averaged. One that is rougher than the
# best by this fraction has 1/e of its weight.
ROUGHNESS_TOLERANCE = 0.05
# The standard deviation of log F3 around the uniform tube's, in a Gaussian weight.
MISMATCH_TOLERANCE = 0.04
CEILING_RESOLUTION_HZ = 50
# Adults' habitual F0 is rarely above this, and children's formants need at least this ceiling.
CHILD_F0_HZ, MIN_CHILD_CEILING_HZ = 250, 6000
# Children and women overlap above this F0. There F3 decides: five formants need twice its value.
MIN_CHILD_F0_HZ, CHILD_F3_HZ = 200, MIN_CHILD_CEILING_HZ / 2


@dataclass(frozen=True)
class RoughnessExtractor(BuiltInExtractor):
    """Two costs for each candidate ceiling.

    The roughness is the mean absolute step of log F1 to log F3 between voiced frames. The mismatch
    is the log ratio of the ceiling to the one that the mean F3 implies.
    """

    formant_count: float
    columns: ClassVar = (*ROUGHNESS_COLUMNS, *MISMATCH_COLUMNS, STEP_COUNT_COLUMN)

    def extract_features(self, clip: AudioClip) -> dict[str, float]:
        if not clip.pitch.has_voice:
            return {}
        sound = clip.sound
        if clip.duration > MAX_SECONDS_PER_CLIP:
            sound = sound.extract_part(0, MAX_SECONDS_PER_CLIP)
        values = {}
        for index, candidate in enumerate(CANDIDATE_CEILINGS):
            ceiling, count = limit_formant_search(
                candidate, self.formant_count, clip.analysis.band_rate
            )
            formants = track_formants(sound, clip.pitch, ceiling, count, SEARCH_HOP_SECONDS)
            steps = np.abs(np.diff(np.log(formants.frequencies)))
            if np.isnan(steps).all():
                return {}
            values[ROUGHNESS_COLUMNS[index]] = np.nanmean(steps)
            f3 = formants.frequencies[2]
            tube_ceiling = ceiling if np.isnan(f3).all() else 2 * count * np.nanmean(f3) / 5
            values[MISMATCH_COLUMNS[index]] = np.log(ceiling / tube_ceiling)
            is_voiced = clip.pitch.is_voiced_at(formants.times)
            values[STEP_COUNT_COLUMN] = np.sum(is_voiced[1:] & is_voiced[:-1])
        return values


def encode_speakers(clips: pd.DataFrame) -> np.ndarray:
    """Return each clip's speaker as an integer. Without `speaker`, each clip has its own."""
    if "speaker" not in clips:
        return np.arange(len(clips))
    identifiers = clips.filter(["corpus", "speaker"]).reset_index(drop=True)
    return identifiers.groupby(list(identifiers), dropna=False).ngroup().to_numpy()


def select_search_clips(clips: pd.DataFrame, speakers: np.ndarray) -> np.ndarray:
    """Return the positions of a few clips of each speaker, whatever the order of the rows."""
    keys = clips.filter(["path", "start"]).reset_index(drop=True).astype({"path": str})
    ordered = keys.sort_values(list(keys)).index.to_numpy()
    groups = pd.Series(ordered).groupby(speakers[ordered])
    strides = np.ceil(groups.transform("size") / MAX_CLIPS_PER_SPEAKER)
    return ordered[groups.cumcount() % strides == 0]


def choose_ceilings(roughness: pd.DataFrame, speakers: np.ndarray) -> pd.Series:
    """Return the ceiling by speaker, from `RoughnessExtractor`'s values for clips of `speakers`."""
    step_counts = roughness[STEP_COUNT_COLUMN]
    totals = roughness[[*ROUGHNESS_COLUMNS, *MISMATCH_COLUMNS]].mul(step_counts, axis=0)
    speaker_counts = step_counts.groupby(speakers).sum()
    means = totals.groupby(speakers).sum().div(speaker_counts, axis=0)
    means = means[speaker_counts >= MIN_STEP_COUNT]
    costs = np.log(means[list(ROUGHNESS_COLUMNS)] + np.finfo(float).tiny) / ROUGHNESS_TOLERANCE
    costs += (means[list(MISMATCH_COLUMNS)].to_numpy() / MISMATCH_TOLERANCE) ** 2 / 2
    weights = np.exp(costs.rsub(costs.min(axis=1), axis=0))
    ceilings = weights.dot(np.array(CANDIDATE_CEILINGS)) / weights.sum(axis=1)
    return (ceilings / CEILING_RESOLUTION_HZ).round() * CEILING_RESOLUTION_HZ


def detect_low_ceilings(
    clips: pd.DataFrame,
    f0: np.ndarray | pd.Series,
    settings: FeatureSettings,
    f3: pd.Series | None = None,
) -> np.ndarray:
    """Return which clips have an adult's fixed ceiling and a speaker with a child's F0 or F3.

    The habitual F0 is the first quartile over the speaker's clips, which ignores raised voices.

    Args:
        f0: The typical F0 of each clip in Hz, NaN if it has no voice.
        f3: The mean F3 of each clip in Hz, if it was measured.
    """
    if settings.adapt_formant_ceiling:
        return np.zeros(len(clips), bool)
    speakers = encode_speakers(clips)
    habitual_f0 = pd.Series(f0).groupby(speakers).transform("quantile", 0.25).to_numpy()
    is_low = habitual_f0 > CHILD_F0_HZ
    if f3 is not None:
        mean_f3 = f3.groupby(speakers).transform("mean").to_numpy()
        is_low |= (habitual_f0 > MIN_CHILD_F0_HZ) & (mean_f3 > CHILD_F3_HZ)
    identifiers = clips.reindex(columns=["corpus", "speaker"], fill_value="")[is_low]
    is_low[is_low] = [
        settings.get_formant_ceiling(str(corpus), str(speaker)) < MIN_CHILD_CEILING_HZ
        for corpus, speaker in identifiers.itertuples(index=False)
    ]
    return is_low
