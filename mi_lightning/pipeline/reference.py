"""The reference beside a source-filter estimate: the same estimate on uncoupled synthetic voices.

Pitch leaks into MFCCs and formant estimates, so its MI is well above 0. The reference does not
depend on the job's rows, so it is cached.
"""

import json
from dataclasses import replace

from mi_lightning.cache import compute_cache_key
from mi_lightning.corpora.settings import SyntheticSettings
from mi_lightning.estimators.base import Estimator
from mi_lightning.estimators.calibrated.estimator import CalibratedEstimator
from mi_lightning.features.cache import DiskCache
from mi_lightning.pipeline.builder import DatasetBuilder
from mi_lightning.pipeline.config import Config, DatasetsConfig
from mi_lightning.pipeline.dataset import Dataset
from mi_lightning.pipeline.loading import FeatureLoader
from mi_lightning.pipeline.selection import ColumnSelection, StudyDesign
from mi_lightning.pipeline.sources import CORPUS, SPEAKER, read_sources
from mi_lightning.pipeline.storage import compute_fingerprint
from mi_lightning.pipeline.tasks.base import estimate_pair
from mi_lightning.progress import show_progress
from mi_lightning.task_results import ReferenceEstimate

REFERENCE_PAIRS = ({"source", "filter"}, {"source", "formants"})


def estimate_reference(
    config: Config,
    loader: FeatureLoader,
    dataset: Dataset,
    estimator: Estimator,
    pair: tuple[ColumnSelection, ColumnSelection],
) -> ReferenceEstimate | None:
    """Repeat the estimate of `pair` at the bandwidth of `dataset`. None if no reference applies."""
    is_acoustic = all(column.is_extracted for variable in pair for column in variable.columns)
    if not (config.reference and is_acoustic and {each.name for each in pair} in REFERENCE_PAIRS):
        return None
    synthetic_config = Config(
        datasets=DatasetsConfig(["synthetic"]),
        synthetic=SyntheticSettings(coupling=0.0),
        seed=config.seed,
        cache_dir=config.cache_dir,
    )
    given = SPEAKER if SPEAKER in dataset.design.given else CORPUS
    voices = DatasetBuilder(
        synthetic_config,
        read_sources(synthetic_config, loader),
        loader,
        required_variables=[pair],
        design=StudyDesign(given=(given,)),
        lowest_rate=dataset.provenance.extraction.lowest_rate,
    ).build_dataset()

    def estimate_voices() -> ReferenceEstimate:
        with show_progress("Estimating the reference"):
            result = estimate_pair(voices, estimator, *pair)
        return ReferenceEstimate.model_validate(result, from_attributes=True)

    if type(estimator) is not CalibratedEstimator:
        # A plug-in estimator has no state that a cache key could be computed from.
        return estimate_voices()
    disk_cache = DiskCache(config.cache_dir, "references")
    fingerprint = compute_fingerprint(synthetic_config, voices)
    key = compute_cache_key(fingerprint, pair, given, replace(estimator, memo=None))
    if cached := disk_cache.read_entry(key):
        return ReferenceEstimate.model_validate(json.loads(cached))
    reference = estimate_voices()
    disk_cache.write_entry(key, json.dumps(dict(reference)).encode())
    return reference
