"""Calibrated mutual information between two variables of speech."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mi_lightning.estimates import Result
    from mi_lightning.estimators.analyses.power import simulate_power
    from mi_lightning.estimators.analyses.predictors import compare_predictors
    from mi_lightning.estimators.analyses.ranking import rank_features, score_features
    from mi_lightning.estimators.analyses.subgroups import compare_subgroups
    from mi_lightning.estimators.estimate import estimate
    from mi_lightning.estimators.ksg import ksg
    from mi_lightning.estimators.published.callbacks import DeltaEarlyStopping, LastEpochsAveraging
    from mi_lightning.estimators.published.datamodule import PairedDataModule
    from mi_lightning.estimators.published.modules import CLUB, MINE
    from mi_lightning.features.extract import extract

    __version__: str

__all__ = [
    "CLUB",
    "MINE",
    "DeltaEarlyStopping",
    "LastEpochsAveraging",
    "PairedDataModule",
    "Result",
    "__version__",
    "compare_predictors",
    "compare_subgroups",
    "estimate",
    "extract",
    "ksg",
    "rank_features",
    "score_features",
    "simulate_power",
]

# Each name is imported on first use, so that `ksg` never loads Praat, nor `extract` torch.
_MODULE_BY_NAME = {
    "CLUB": "mi_lightning.estimators.published.modules",
    "MINE": "mi_lightning.estimators.published.modules",
    "DeltaEarlyStopping": "mi_lightning.estimators.published.callbacks",
    "LastEpochsAveraging": "mi_lightning.estimators.published.callbacks",
    "PairedDataModule": "mi_lightning.estimators.published.datamodule",
    "Result": "mi_lightning.estimates",
    "compare_predictors": "mi_lightning.estimators.analyses.predictors",
    "compare_subgroups": "mi_lightning.estimators.analyses.subgroups",
    "estimate": "mi_lightning.estimators.estimate",
    "extract": "mi_lightning.features.extract",
    "ksg": "mi_lightning.estimators.ksg",
    "rank_features": "mi_lightning.estimators.analyses.ranking",
    "score_features": "mi_lightning.estimators.analyses.ranking",
    "simulate_power": "mi_lightning.estimators.analyses.power",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("mi-lightning")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return __all__
