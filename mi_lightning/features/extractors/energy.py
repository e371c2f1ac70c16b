"""Frame energy, its contour, and the duration of the speech."""

import numpy as np

from mi_lightning.features.clip import AudioClip
from mi_lightning.features.extractors.base import BuiltInExtractor
from mi_lightning.features.functionals import fit_contour, list_contour_columns
from mi_lightning.features.trimming import compute_frame_rms

CONTOUR_ORDER = 4
# The contour has a floor this far under the peak, so that it does not depend on the room's noise.
CONTOUR_FLOOR_DB = 40


class EnergyExtractor(BuiltInExtractor):
    """Statistics of the root mean square of 25 ms frames."""

    name = "energy"
    columns = (
        *("rms_mean", "rms_std", "rms_max", "duration"),
        *list_contour_columns("rms", CONTOUR_ORDER),
    )
    libraries = ()
    needs_pitch = False

    def extract_features(self, clip: AudioClip) -> dict[str, float]:
        rms = compute_frame_rms(clip.samples, clip.sample_rate)
        levels = 20 * np.log10(np.maximum(rms / rms.max(), 10 ** (-CONTOUR_FLOOR_DB / 20)))
        return {
            "rms_mean": rms.mean(),
            "rms_std": rms.std(),
            "rms_max": rms.max(),
            "duration": clip.duration,
            **fit_contour("rms", levels, CONTOUR_ORDER),
        }
