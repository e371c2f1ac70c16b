"""The columns that can be extracted from audio, and the extractor of each."""

from collections.abc import Iterable, Sequence

from mi_lightning.errors import InputError, build_unknown_name_error
from mi_lightning.features.extractors import praat
from mi_lightning.features.extractors.base import BuiltInExtractor, FeatureExtractor
from mi_lightning.features.extractors.energy import EnergyExtractor
from mi_lightning.features.extractors.librosa import SpectralExtractor
from mi_lightning.features.extractors.opensmile import EgemapsExtractor, GemapsExtractor
from mi_lightning.features.extractors.pauses import PauseExtractor

BUILT_IN_EXTRACTORS: tuple[FeatureExtractor, ...] = (
    EnergyExtractor(),
    praat.SpeakingRateExtractor(),
    praat.FormantExtractor(),
    GemapsExtractor(),
    praat.PitchExtractor(),
    SpectralExtractor(),
    praat.PerturbationExtractor(),
    praat.HarmonicityExtractor(),
    praat.CppsExtractor(),
    PauseExtractor(),
    EgemapsExtractor(),
)
# The columns that describe a row of a feature table rather than its speech.
METADATA_COLUMNS = (
    *("problem", "digest", "native_rate", "clipped", "hum_removed", "formant_ceiling"),
    "low_formant_ceiling",
    *praat.PITCH_DIAGNOSTICS,
)
CLIP_COLUMNS = ("id", "path", "start", "end", "channel", "corpus", "speaker")


def list_feature_columns(extractors: Sequence[FeatureExtractor] = ()) -> list[str]:
    """List the built-in columns, followed by those of `extractors`.

    Raises:
        InputError: If one of `extractors` breaks the protocol, or repeats a column's name.
    """
    return [column for column in _index_columns(extractors) if column not in METADATA_COLUMNS]


def group_columns(
    columns: Iterable[str], extractors: Sequence[FeatureExtractor]
) -> list[tuple[FeatureExtractor, list[str]]]:
    """Return each extractor, built in or among `extractors`, with those of `columns` it owns."""
    extractor_by_column = _index_columns(extractors)
    groups: dict[int, tuple[FeatureExtractor, list[str]]] = {}
    for column in columns:
        if (extractor := extractor_by_column.get(column)) is None:
            raise build_unknown_name_error("column", column, list_feature_columns(extractors))
        groups.setdefault(id(extractor), (extractor, []))[1].append(column)
    return list(groups.values())


def list_extractor_names(
    columns: Iterable[str], extractors: Sequence[FeatureExtractor] = ()
) -> list[str]:
    """List the families of the built-in `columns` and the class names of the others' extractors."""
    names = {
        extractor.name if isinstance(extractor, BuiltInExtractor) else type(extractor).__name__
        for extractor, _ in group_columns(columns, extractors)
    }
    return sorted(names)


def has_formant_columns(columns: Iterable[str]) -> bool:
    """Return whether the formant ceiling affects any of `columns`."""
    return not set(praat.FormantExtractor.columns).isdisjoint(columns)


def list_column_variants(column: str) -> list[str]:
    """List the columns that measure the same quantity: all jitters, all shimmers, or `column`."""
    variants = praat.PerturbationExtractor.columns
    if column not in variants:
        return [column]
    return [other for other in variants if other.startswith(column.partition("_")[0])]


def _index_columns(extractors: Sequence[FeatureExtractor]) -> dict[str, FeatureExtractor]:
    extractor_by_column = {
        column: extractor for extractor in BUILT_IN_EXTRACTORS for column in extractor.columns
    }
    for extractor in extractors:
        _check_extractor(extractor)
        for column in extractor.columns:
            if column in extractor_by_column or column in METADATA_COLUMNS + CLIP_COLUMNS:
                raise InputError(
                    f"{type(extractor).__name__}.columns has {column!r}, a name that is already "
                    "in use. Rename the column."
                )
            extractor_by_column[column] = extractor
    return extractor_by_column


def _check_extractor(extractor: object) -> None:
    if isinstance(extractor, type):
        name = extractor.__name__
        raise InputError(f"The extractor {name} is a class. Pass an instance: {name}().")
    name = type(extractor).__name__
    if not isinstance(extractor, FeatureExtractor):
        raise InputError(
            f"{name} is not a feature extractor. It needs the attributes `columns` and `version`, "
            "and the method `extract_features(clip)`."
        )
    columns = extractor.columns
    if not isinstance(columns, tuple | list) or not all(isinstance(each, str) for each in columns):
        raise InputError(f"{name}.columns is {columns!r}. Make it a tuple of strings: ('crest',).")
