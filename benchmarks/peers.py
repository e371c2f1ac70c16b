"""The estimators that benchmarks/accuracy.py compares with. None of them can use speakers."""

import io
import warnings
from contextlib import redirect_stderr, redirect_stdout
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from scipy import special, stats


def estimate_gaussian_copula(x: np.ndarray, y: np.ndarray) -> float:
    """Return the Gaussian copula estimate, with the bias correction for independent rows."""
    row_count = len(x)
    if x.shape[1] + y.shape[1] >= row_count:
        return np.nan

    def estimate_entropy(values: np.ndarray) -> float:
        scores = special.ndtri(stats.rankdata(values, axis=0) / (row_count + 1))
        bias = special.digamma((row_count - 1 - np.arange(values.shape[1])) / 2).sum()
        return (np.linalg.slogdet(np.atleast_2d(np.cov(scores.T)))[1] - bias) / 2

    return estimate_entropy(x) + estimate_entropy(y) - estimate_entropy(np.hstack([x, y]))


def estimate_blend(x: np.ndarray, y: np.ndarray) -> float:
    """Return the paper's `final`."""
    from mi_lightning.estimators.published.fit import fit_published

    return fit_published(x, y, held_out=False).final


def estimate_smile(x: np.ndarray, y: np.ndarray) -> float:
    """Return SMILE from torch-mist, with its defaults."""
    import torch
    from torch_mist import estimate_mi

    torch.manual_seed(0)
    data = tuple(stats.zscore(values).astype(np.float32) for values in (x, y))
    with (
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
        # torch-mist names its checkpoints alike in every process.
        TemporaryDirectory() as directory,
        patch("tempfile.tempdir", directory),
    ):
        return estimate_mi(data=data, estimator="smile", verbose=False)[0]
