"""Samplers that read real features or published samples from ../shared."""

from functools import cache

import numpy as np
import pandas as pd
import yaml
from numpy.random import Generator
from scipy import stats
from sklearn.mixture import GaussianMixture

from benchmarks.families import Sample, Sampler, build_mixture
from benchmarks.harness import SHARED
from mi_lightning import extract
from mi_lightning.files import CONFIG_DIRECTORY


def load_published_tasks(row_count: int) -> list[Sample]:
    """Return the 40 tasks of Czyż et al. (2023)."""
    rows, tasks = (
        slice(row_count),
        sorted((SHARED / "known-truth").glob("*.npz")),
    )
    return [
        Sample(task["x"][rows], task["y"][rows], float(task["mi"])) for task in map(np.load, tasks)
    ]


@cache
def _load_ravdess() -> Sample:
    paths = sorted((SHARED / "corpora/ravdess").rglob("03-01-*"))
    x, y = (
        extract(paths, [name]).drop(columns="problem").to_numpy() for name in ("source", "filter")
    )
    is_complete = ~np.isnan(np.hstack([x, y])).any(axis=1)
    speakers = np.array([int(path.stem[-2:]) for path in paths])
    return Sample(x[is_complete], y[is_complete], 0.0, speakers[is_complete])


def build_unpaired_speech(*, by_speaker: bool) -> Sampler:
    """Real source columns, against filter columns that are permuted or are another speaker's."""

    def draw_sample(rng: Generator, row_count: int) -> Sample:
        real = _load_ravdess()
        rows = rng.permutation(len(real.x))[:row_count]
        others, order = rng.permutation(rows), rng.permutation(np.unique(real.groups))
        for speaker, other in zip(order, np.roll(order, 1), strict=True) if by_speaker else ():
            is_own, donors = real.groups[rows] == speaker, np.flatnonzero(real.groups == other)
            others[is_own] = np.resize(rng.permutation(donors), is_own.sum())
        return Sample(real.x[rows], real.y[others], 0.0, real.groups[rows])

    return draw_sample


def build_fitted_mixture(component_count: int) -> Sampler:
    """A Gaussian mixture fitted to the source and formant columns of speechocean762."""

    @cache
    def fit_sampler() -> Sampler:
        sets = yaml.safe_load((CONFIG_DIRECTORY / "features/default.yaml").read_text())["sets"]
        table = pd.read_parquet(SHARED / "corpora/speechocean762/train_features.parquet")
        values = stats.zscore(table[sets["source"] + sets["formants"]].dropna().to_numpy(float))
        fit = GaussianMixture(component_count, random_state=0).fit(values)
        return build_mixture(fit.weights_, fit.means_, fit.covariances_, len(sets["source"]))

    return lambda rng, row_count: fit_sampler()(rng, row_count)
