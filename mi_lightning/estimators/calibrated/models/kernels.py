"""Gaussian kernel features, and the test of whether they find what a simpler model misses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg, special

from mi_lightning.estimators.calibrated.crossfit import MIN_MISSED_NATS
from mi_lightning.estimators.calibrated.design import ClusterDesign, renumber_codes
from mi_lightning.estimators.calibrated.discriminant import restore_class_effects
from mi_lightning.estimators.calibrated.independence import CovarianceTest
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.covariates import fit_logistic_regression
from mi_lightning.estimators.transforms import encode_one_hot, standardize_columns

MAX_LANDMARKS, LANDMARKS_PER_COLUMN = 400, 40
MAX_DEVIATIONS = 5
# Of the Gaussian kernel, per standardized column. A wider kernel reads warps lower.
KERNEL_VARIANCE = 0.75
RESIDUAL_TEST_LEVEL = 0.005
MIN_WITHIN_FRACTION = 0.1
MAX_EXPLAINED_FEATURES = 24


def build_kernel_features(
    values: np.ndarray, variable: PreparedVariable, rng: np.random.Generator
) -> np.ndarray:
    """Return Nystrom features of a Gaussian kernel, less their linear part."""
    bandwidth = np.sqrt(KERNEL_VARIANCE * values.shape[1])
    values = standardize_columns(values.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)) / bandwidth
    landmarks = values[
        rng.permutation(len(values))[: min(MAX_LANDMARKS, LANDMARKS_PER_COLUMN * values.shape[1])]
    ]

    def compute_kernel(rows: np.ndarray) -> np.ndarray:
        squares = (rows**2).sum(axis=1)[:, None] + (landmarks**2).sum(axis=1)
        return np.exp(rows @ landmarks.T - squares / 2)

    variances, axes = linalg.eigh(compute_kernel(landmarks), driver="evd")
    kept = np.flatnonzero(variances > 1e-7 * variances[-1])
    design, linear = variable.design, variable.whitened
    features = design.residualize_columns(
        compute_kernel(values) @ (axes[:, kept] / np.sqrt(variances[kept]))
    )
    features -= linear @ design.compute_covariance(linear, features)
    return features / np.sqrt(features.var(axis=0).sum() + 1e-9)


def predicts_residuals(
    kernel: np.ndarray,
    targets: np.ndarray,
    linear: PreparedVariable,
    explained: Sequence[np.ndarray],
    rng: np.random.Generator,
    label: np.ndarray | None = None,
) -> bool:
    """Test whether `kernel` covaries with `targets` beyond what a simpler model uses.

    That is the `linear` columns, and any smooth function of each projection in `explained`. With
    many rows the test detects even the curvature that ranking a few groups' values introduces, so
    the effect must also reach `MIN_MISSED_NATS`.

    Args:
        label: The classes whose residuals `targets` holds, if any. Where a group has one class,
            only the predicted probability varies within it, and that is nonlinear in any model.
    """
    layout, whole = linear.design.layout, linear.design
    curves = [build_kernel_features(v, linear, rng)[:, -MAX_EXPLAINED_FEATURES:] for v in explained]
    basis = np.hstack([layout.covariate_basis, linear.columns, *map(standardize_columns, curves)])
    layout = replace(layout, covariate_basis=basis)
    correlation = whole.intraclass_correlation
    if all(
        whole.decompose_effects(v)[1].var() > MIN_WITHIN_FRACTION * v.var(axis=0).mean()
        for v in (kernel, targets if label is None else encode_one_hot(label))
    ):
        # A few group effects always look nonlinear, so the test is made within groups if it can be.
        # The rows then have equal weights.
        correlation = 0.0
        layout = replace(
            layout, substratum=renumber_codes(layout.group * len(kernel) + layout.substratum)
        )
    design = ClusterDesign(layout, rng, correlation)
    if design.residual_row_count < basis.shape[1]:
        return False
    fitted = linear.whitened @ whole.compute_covariance(linear.whitened, targets)
    residual_variance = (targets - fitted).var(axis=0).mean()
    kernel, targets = design.residualize_columns(kernel), design.residualize_columns(targets)
    test = CovarianceTest(kernel, targets, design, lambda cross: (cross**2).sum(axis=(1, 2)))
    observed, null_batches = test.draw_statistics(rng)
    # A feature of variance v that explains the variance e of a target adds v e to the statistic.
    variances = kernel.var(axis=0)
    explained_variance = (observed - next(null_batches).mean()) * variances.sum()
    min_variance = 2 * MIN_MISSED_NATS * residual_variance * (variances @ variances)
    return explained_variance > min_variance and test.rejects_null(RESIDUAL_TEST_LEVEL, rng)


def compute_class_residuals(x: PreparedVariable, y: PreparedVariable) -> np.ndarray:
    label, probabilities = y.classes
    features = np.hstack([np.ones((len(label), 1)), restore_class_effects(x.whitened, y)])
    offset = np.log(probabilities + 1e-300)
    weights = fit_logistic_regression(features, label, offset, 1.0)
    return encode_one_hot(label) - special.softmax(offset + features @ weights, axis=1)
