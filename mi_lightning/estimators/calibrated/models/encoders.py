"""The refinement by kernel encoders, for smooth dependence that involves many columns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import linalg

from mi_lightning.estimators.calibrated.crossfit import (
    MIN_GAIN_NATS,
    CrossFittedScore,
    Refinement,
    draw_reference_rows,
    estimate_excess,
    score_critics,
    score_logits,
)
from mi_lightning.estimators.calibrated.design import ClusterDesign, Fold
from mi_lightning.estimators.calibrated.discriminant import restore_class_effects
from mi_lightning.estimators.calibrated.gaussian import CanonicalVariates
from mi_lightning.estimators.calibrated.models.kernels import (
    build_kernel_features,
    compute_class_residuals,
    predicts_residuals,
)
from mi_lightning.estimators.calibrated.models.mixture import (
    FREEDOM_GRID,
    GAUSSIAN_FREEDOM,
    StudentMixture,
)
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.calibrated.probe import PENALTIES, cross_fit_discriminant
from mi_lightning.estimators.calibrated.screening import Projection
from mi_lightning.estimators.covariates import fit_logistic_regression
from mi_lightning.estimators.transforms import compute_normal_scores, standardize_columns

MODEL = "kernel encoders"
MAX_CCA_FEATURES = 400  # Of both variables together.
LOGISTIC_PENALTIES = (0.1, 0.35, 1.2)
LINEAR_PRIOR_SCALE = 1.5
# The gain with unlimited data exceeds the held-out gain by at most these nats and, for numbers,
# this fraction of it. With many classes the penalty that helps a few lets the others overfit.
MAX_EXTRAPOLATION_NATS, MAX_EXTRAPOLATION_FRACTION = 0.15, 0.5
MAX_ENCODER_WIDTH = 128
MAX_CODE_WIDTH, SPARE_CODES = 8, 2
MIN_TRAINING_ROWS = 60
# Ridge penalties on kernel features of total variance 1, times the number of training rows.
KERNEL_PENALTIES = (0.15, 0.8, 4.0)
SELECTION_FOLDS = 2


def refine_with_encoders(
    x: PreparedVariable,
    y: PreparedVariable,
    inputs: tuple[np.ndarray, np.ndarray],
    strong: CanonicalVariates,
    explained: Sequence[Projection],
    rng: np.random.Generator,
) -> Refinement | None:
    """Add Gaussian kernel features of `inputs` to the columns, and fit with a ridge penalty.

    Returns:
        None unless a test finds that the features add to the linear part. Otherwise their fit,
        whose excess is 0 if it does not hold out. `is_adequate` then tells whether the `explained`
        projections account for what the test found.
    """
    design, is_label = x.design, y.label is not None
    row_count = min(len(fold.training) for fold in design.folds)
    is_too_wide = max(x.width, y.width) > MAX_ENCODER_WIDTH
    if is_too_wide or row_count < max(MIN_TRAINING_ROWS, 2 * (x.width + y.width)):
        return None
    x_kernel = build_kernel_features(inputs[0], x, rng)
    if is_label:
        regressions = [(x_kernel, compute_class_residuals(x, y), x)]
    else:
        y_kernel = build_kernel_features(inputs[1], y, rng)
        # Without linear dependence there are no canonical pairs to focus the test on.
        u, v = (strong.x, strong.y) if strong.x.size else (x.whitened, y.whitened)
        regressions = [(x_kernel, v, x), (y_kernel, u, y)]

    def finds_dependence(projections: Sequence[Projection]) -> bool:
        return any(
            predicts_residuals(*regression, [each[index] for each in projections], rng, y.label)
            for index, regression in enumerate(regressions)
        )

    is_missed = finds_dependence(explained)
    if not (is_missed or (explained and finds_dependence(()))):
        return None
    if is_label:
        simple, rich = _score_classifiers(x, x_kernel, y, rng)
    else:
        kernels = _limit_features(x_kernel, y_kernel), _limit_features(y_kernel, x_kernel)
        code_width = int(np.clip(strong.x.shape[1], 1, MAX_CODE_WIDTH))
        simple, rich = _score_encoders((x.whitened, y.whitened), kernels, code_width, design, rng)
    excess = estimate_excess(rich, simple, design)
    gain = design.compute_mean(rich.held_out - simple.held_out)
    limit = (
        gain + MAX_EXTRAPOLATION_NATS + MAX_EXTRAPOLATION_FRACTION * max(gain, 0) * (not is_label)
    )
    # The midpoint of a penalized fit is only as good as its prior, unlike the held-out score.
    value = min(excess.value, limit)
    excess = replace(excess, value=value, lower_allowance=abs(value - gain))
    holds_out = design.compute_mean(rich.bound - simple.bound) > 0 and excess.value > 0
    return Refinement(MODEL, excess * float(holds_out), is_adequate=not is_missed)


def _limit_features(kernel: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Keep the strongest features: half of `MAX_CCA_FEATURES`, and what `other` leaves unused."""
    return kernel[:, min(other.shape[1], MAX_CCA_FEATURES // 2) - MAX_CCA_FEATURES :]


def _select_training_rows(
    residuals: np.ndarray, fold: Fold, design: ClusterDesign, rng: np.random.Generator
) -> np.ndarray:
    """Residualize the training rows among themselves, or their sums would reveal the others'."""
    if not design.is_conditional:
        return residuals[fold.training]
    training_design = ClusterDesign(design.layout.select_rows(fold.training), rng)
    return training_design.residualize_columns(residuals[fold.training])


def _score_classifiers(
    x: PreparedVariable, kernel: np.ndarray, y: PreparedVariable, rng: np.random.Generator
) -> tuple[CrossFittedScore, CrossFittedScore]:
    """Score the best linear discriminant, and the best kernel logistic regression."""
    label, probabilities = y.classes
    linear, offset = standardize_columns(x.columns), np.log(probabilities + 1e-300)
    scaled = linear / np.sqrt(x.width) * LINEAR_PRIOR_SCALE
    residuals = np.hstack([np.zeros((len(label), 1)), scaled, kernel])
    features = restore_class_effects(residuals, y) + np.eye(residuals.shape[1])[0]  # The intercept.
    held_out, training = np.zeros((2, len(LOGISTIC_PENALTIES), *offset.shape))
    for fold in y.design.folds:
        rows = fold.training
        inputs = features[rows] - residuals[rows]
        inputs += _select_training_rows(residuals, fold, y.design, rng)
        for index, penalty in enumerate(LOGISTIC_PENALTIES):
            weights = fit_logistic_regression(inputs, label[rows], offset[rows], penalty)
            for logits, scored in (held_out, fold.test), (training, fold.resubstitution):
                logits[index, scored] = features[scored] @ weights
    scores = [score_logits(*logits, y)[1] for logits in zip(held_out, training, strict=True)]
    discriminants = (score for _, score in cross_fit_discriminant(linear, y, PENALTIES))
    simple, rich = (max(each, key=lambda s: s.bound.mean()) for each in (discriminants, scores))
    return simple, rich


def _score_encoders(
    linear: tuple[np.ndarray, np.ndarray],
    kernels: tuple[np.ndarray, np.ndarray],
    code_width: int,
    design: ClusterDesign,
    rng: np.random.Generator,
) -> tuple[CrossFittedScore, CrossFittedScore]:
    """Score linear canonical variates, and kernel ones at the penalty that holds out best."""
    features = np.hstack([linear[0], kernels[0], linear[1], kernels[1]])
    widths = [each.shape[1] for pair in zip(linear, kernels, strict=True) for each in pair]
    is_kernel, is_x = np.repeat([0, 1, 0, 1], widths) > 0, np.repeat([1, 1, 0, 0], widths) > 0
    folds = design.folds

    @cache
    def compute_covariance(index: int) -> np.ndarray:
        return np.cov(_select_training_rows(features, folds[index], design, rng).T)

    @cache
    def encode_rows(index: int, penalty: float) -> np.ndarray:
        """Return the codes of x and then of y, for all rows, under one fold's encoders."""
        used = ~is_kernel if np.isinf(penalty) else np.ones_like(is_kernel)
        ridge = np.where(is_kernel, penalty / len(folds[index].training), 1e-6)[used]
        covariance = compute_covariance(index)[np.ix_(used, used)] + np.diag(ridge)
        a, b = _solve_cca(covariance, int(np.sum(used & is_x)), code_width + SPARE_CODES)
        return np.hstack([features[:, used & is_x] @ a, features[:, used & ~is_x] @ b])

    def select_codes(index: int, penalty: float, count: int) -> np.ndarray:
        return np.hstack([each[:, :count] for each in np.hsplit(encode_rows(index, penalty), 2)])

    def compute_held_out_mi(penalty: float) -> float:
        codes = [
            select_codes(i, penalty, code_width)[folds[i].test] for i in range(SELECTION_FOLDS)
        ]
        return -np.log1p(-(_correlate_codes(np.vstack(codes)) ** 2)).sum() / 2

    penalty = max(KERNEL_PENALTIES, key=compute_held_out_mi)
    reference = draw_reference_rows(design, rng)

    def score_codes(penalty: float, count: int) -> CrossFittedScore:
        codes = [select_codes(index, penalty, count) for index in range(len(folds))]
        return _score_codes(codes, design, reference, is_rich=bool(np.isfinite(penalty)))

    # A further pair of codes may hold dependence with no linear trace, or repeat an earlier pair.
    rich = score_codes(penalty, code_width)
    for count in range(code_width + 1, code_width + SPARE_CODES + 1):
        wider = score_codes(penalty, count)
        if design.compute_mean(wider.bound - rich.bound) < MIN_GAIN_NATS:
            break
        rich = wider
    return score_codes(np.inf, code_width), rich


def _correlate_codes(codes: np.ndarray) -> np.ndarray:
    u, v = np.hsplit(standardize_columns(codes), 2)
    return (u * v).mean(axis=0).clip(0, 1 - 1e-7)


def _score_codes(
    codes: list[np.ndarray], design: ClusterDesign, reference: np.ndarray, *, is_rich: bool
) -> CrossFittedScore:
    """Score each fold's codes under a Student density, on held-out rows and on training rows."""
    codes = [
        compute_normal_scores(each) if is_rich else standardize_columns(each) for each in codes
    ]
    scores = []
    for rows in zip(*((fold.test, fold.resubstitution) for fold in design.folds), strict=True):
        pooled = np.vstack([each[indices] for each, indices in zip(codes, rows, strict=True)])
        model, split = _fit_code_density(pooled, is_rich=is_rich), pooled.shape[1] // 2
        critics = [partial(model.compute_pointwise_mi, each, split) for each in codes]
        scores.append(score_critics(critics, design, reference, clip=is_rich))
    return replace(scores[0], training=scores[1].training)


def _fit_code_density(codes: np.ndarray, *, is_rich: bool) -> StudentMixture:
    """Fit the correlation of each pair of standardized codes and, if `is_rich`, their tails."""
    width = codes.shape[1]
    correlation = np.eye(width) + np.kron([[0, 1], [1, 0]], np.diag(_correlate_codes(codes)))
    models = [
        StudentMixture(
            np.zeros(1),
            np.zeros((1, width)),
            (1 - 2 / freedom) * correlation[None],
            freedom,
            np.zeros(1, int),
        )
        for freedom in (FREEDOM_GRID[FREEDOM_GRID > 4] if is_rich else [GAUSSIAN_FREEDOM])
    ]
    return max(models, key=lambda each: each.compute_log_density(codes).mean())


def _solve_cca(covariance: np.ndarray, split: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of the leading canonical pairs of a partitioned covariance matrix."""
    x_root, y_root = (np.linalg.cholesky(covariance[part, part]) for part in np.s_[:split, split:])
    cross = linalg.solve_triangular(x_root, covariance[:split, split:], lower=True)
    cross = linalg.solve_triangular(y_root, cross.T, lower=True).T
    size = cross.shape[1]
    count = min(count, *cross.shape)
    right = linalg.eigh(cross.T @ cross, subset_by_index=[size - count, size - 1])[1][:, ::-1]
    left = cross @ right
    return (
        linalg.solve_triangular(x_root.T, left / (np.linalg.norm(left, axis=0) + 1e-12)),
        linalg.solve_triangular(y_root.T, right),
    )
