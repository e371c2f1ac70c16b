"""Ridge-regularized linear probes on all columns, scored on held-out groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from mi_lightning.estimators.calibrated.crossfit import CrossFittedScore, score_logits
from mi_lightning.estimators.calibrated.discriminant import restore_class_effects
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.calibrated.uncertainty import UncertainEstimate
from mi_lightning.estimators.transforms import standardize_columns

# Added to the covariance of standardized columns.
PENALTIES = (1e-6, 0.01, 0.1, 1.0, 10.0)
MAX_REGRESSION_ROWS = 10_000
MAX_CROSS_VALIDATED_WIDTH = 128


@dataclass(frozen=True)
class ProbeScores:
    """The attributes of `Result` with the same names."""

    accuracy: float | None = None
    chance: float | None = None
    auc: float | None = None
    r_squared: float | None = None
    probe_bound: float | None = None


def cross_fit_discriminant(
    features: np.ndarray, y: PreparedVariable, penalties: Sequence[float | np.ndarray]
) -> Iterator[tuple[np.ndarray, CrossFittedScore]]:
    """Fit a regularized linear discriminant in each fold, for each of `penalties`.

    Yields:
        The calibrated held-out logits of each penalty, with their score.
    """
    label, probabilities = y.classes
    features, folds = restore_class_effects(features, y), y.design.folds
    moments = []
    for fold in folds:
        rows, classes = features[fold.training], label[fold.training]
        counts = np.bincount(classes, minlength=probabilities.shape[1])
        entries = 1 / counts[classes], (classes, np.arange(len(rows)))
        means = sparse.csr_array(entries, shape=(len(counts), len(rows))) @ rows
        scatter = rows - means[classes]
        moments.append((means, scatter.T @ scatter / max(len(rows), 1)))
    for penalty in penalties:
        held_out, training = np.zeros((2, *probabilities.shape))
        for fold, (means, covariance) in zip(folds, moments, strict=True):
            weights = _solve_ridge(covariance, penalty, means.T)
            offsets = (means * weights.T).sum(axis=1) / 2
            for logits, rows in (held_out, fold.test), (training, fold.resubstitution):
                logits[rows] = features[rows] @ weights - offsets
        yield score_logits(held_out, training, y)


def probe_label(x: PreparedVariable, y: PreparedVariable) -> tuple[ProbeScores, UncertainEstimate]:
    """Classify the label from x, with the penalty that gives the best held-out likelihood.

    Returns:
        The scores, and the lower bound on the MI with its error.
    """
    label, probabilities = y.classes
    fits = cross_fit_discriminant(_select_features(x), y, PENALTIES)
    logits, score = max(fits, key=lambda fit: fit[1].held_out.mean())
    logits = logits + np.log(probabilities + 1e-300)
    posterior = np.exp(logits - logits.max(axis=1, keepdims=True))
    # Relative to the prior, so that the substrata and covariates add nothing to the AUC.
    lift = posterior / posterior.sum(axis=1, keepdims=True) / (probabilities + 1e-300)
    return ProbeScores(
        accuracy=float(np.mean(logits.argmax(axis=1) == label)),
        chance=float(np.mean(probabilities.argmax(axis=1) == label)),
        auc=float(np.mean([_compute_auc(lift[:, c], label == c) for c in np.unique(label)])),
        probe_bound=max(float(score.held_out.mean()), 0.0),
    ), y.design.estimate_mean(score.held_out)


def probe_numeric(x: PreparedVariable, y: PreparedVariable) -> float:
    """Return the held-out R^2 of the standardized columns of y, at the best penalty."""
    features, targets = _select_features(x), standardize_columns(y.columns)
    errors, total = np.zeros(len(PENALTIES)), 0.0
    # A wide y averages over enough values in one fold.
    for fold in y.design.folds[: 1 if y.width > MAX_CROSS_VALIDATED_WIDTH else None]:
        training = fold.training[:: 1 + len(fold.training) // MAX_REGRESSION_ROWS]
        rows = features[training] / max(len(training), 1)
        variances, axes = linalg.eigh(rows.T @ features[training], driver="evd")
        cross, test = axes.T @ (rows.T @ targets[training]), features[fold.test] @ axes
        total += (targets[fold.test] ** 2).sum()
        for index, penalty in enumerate(PENALTIES):
            errors[index] += (
                (test / (variances + penalty) @ cross - targets[fold.test]) ** 2
            ).sum()
    return float(1 - errors.min() / total) if total else 0.0


def _solve_ridge(covariance: np.ndarray, penalty: float | np.ndarray, b: np.ndarray) -> np.ndarray:
    regularized = covariance + np.diag(np.broadcast_to(penalty, len(covariance)))
    root = linalg.cho_factor(regularized, check_finite=False)
    return linalg.cho_solve(root, b, check_finite=False)


def _select_features(x: PreparedVariable) -> np.ndarray:
    """Return standardized columns, rotated onto their span if they outnumber the rows."""
    return standardize_columns(x.columns) if x.width <= len(x.columns) else x.principal_components


def _compute_auc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Return the probability that a positive row outscores a negative one, with ties as half."""
    negatives = np.sort(scores[~is_positive])
    counts = [np.searchsorted(negatives, scores[is_positive], side) for side in ("left", "right")]
    return float(np.mean(counts) / len(negatives))
