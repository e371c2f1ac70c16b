"""The interface of built-in extractors, pretrained models and users' plug-ins."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from mi_lightning.cache import compute_code_version
from mi_lightning.features.clip import AudioClip


@runtime_checkable
class FeatureExtractor(Protocol):
    """Computes named values from one clip.

    Values are cached by the class's name, `columns`, `version` and the instance's public
    attributes. An instance is pickled to the worker processes, so it should import slow libraries
    and load models on first use, into attributes whose names start with an underscore.

    Two further attributes are optional. `runs_in_main_process = True` keeps an extractor out of
    the workers, as a large model needs. `dtype` sets the type of its columns, float64 by default.
    """

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the values, which no other extractor may use."""

    @property
    def version(self) -> str:
        """Part of the cache key. Change it whenever the values change."""

    def extract_features(self, clip: AudioClip) -> Mapping[str, float]:
        """Return values by column, omitting any that cannot be measured in `clip`."""


class BuiltInExtractor:
    """The version of the package's own extractors.

    Attributes:
        name: The family of columns, as result files record it.
        libraries: The distributions whose versions the values depend on.
        needs_pitch: Whether `extract_features` reads `clip.pitch`.
    """

    name: str
    libraries: tuple[str, ...] = ("praat-parselmouth",)
    needs_pitch: bool = True

    @property
    def version(self) -> str:
        return compute_code_version("mi_lightning.features", libraries=self.libraries)
