"""The Gaussian estimate that every richer model must beat: its scale, its columns, its value."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from mi_lightning.estimators.calibrated.crossfit import contrast_rows, draw_reference_rows
from mi_lightning.estimators.calibrated.discriminant import (
    compute_discriminant_terms,
    convert_to_label_mi,
)
from mi_lightning.estimators.calibrated.gaussian import (
    CanonicalVariates,
    compute_cca,
    estimate_gaussian_mi,
)
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.calibrated.reduction import compute_reduction_weight, reduce_variables
from mi_lightning.estimators.calibrated.uncertainty import UncertainEstimate

type VariablePair = tuple[PreparedVariable, PreparedVariable]

MIN_STRONG_NATS = 0.08  # A canonical pair with less is too weak to refine.
MIN_RAW_GAIN_SCORE = 0.4  # In standard errors of the estimate.
MAX_KURTOSIS_RATIO = 2.5
MAX_CONTRASTED_ROWS = 1000


@dataclass(frozen=True)
class Baseline:
    """A Gaussian model of `x` and `y`, which are on the chosen scale and may be reduced.

    Attributes:
        pair_nats: The part of the Gaussian MI that each canonical pair carries.
        null_values: The estimate on surrogates.
        is_reduced: Whether the estimate rests on some principal components only.
    """

    x: PreparedVariable
    y: PreparedVariable
    estimate: UncertainEstimate
    variates: CanonicalVariates
    pair_nats: np.ndarray
    null_values: np.ndarray
    model: str
    is_reduced: bool = False

    @property
    def strong_count(self) -> int:
        return int(np.sum(self.pair_nats > MIN_STRONG_NATS))


def fit_baseline(
    scores: VariablePair, raw: VariablePair, titles: tuple[str, str], rng: np.random.Generator
) -> Baseline:
    """Estimate the Gaussian MI, or that of a linear discriminant if y is a label."""
    weight = compute_reduction_weight(*scores)
    reduced = reduce_variables(*scores, titles, rng) if weight else scores
    if all(a is b for a, b in zip(reduced, scores, strict=True)):
        return _fit_gaussian(_select_scales(scores, raw, rng), scores, rng)
    partial = _fit_gaussian(reduced, reduced, rng)
    if weight == 1:
        return replace(partial, is_reduced=True)
    full = _fit_gaussian(_select_scales(scores, raw, rng), scores, rng)
    blend = partial.estimate * weight + full.estimate * (1 - weight)
    # Only the estimate from all columns limits the MI from above.
    shortfall = full.estimate.value - blend.value + full.estimate.upper_allowance
    shortfall += 2 * (full.estimate.standard_error - blend.standard_error)
    chosen = partial if weight > 0.5 else full
    return replace(chosen, estimate=blend.add_bias(upper=max(shortfall, 0)))


def _fit_gaussian(
    variables: VariablePair, scores: VariablePair, rng: np.random.Generator
) -> Baseline:
    x, y = variables
    estimate, null_values = estimate_gaussian_mi(x.whitened, y.whitened, x.design, rng)
    variates = compute_cca(x.whitened, y.whitened, x.design)
    pair_nats = variates.shrink_nats(estimate.value)
    model = "Gaussian copula" if x is scores[0] and y is scores[1] else "Gaussian"
    if y.label is not None:
        estimate, model = convert_to_label_mi(estimate, variates, y), "linear discriminant"
    return Baseline(x, y, estimate, variates, pair_nats, null_values, model)


def _select_scales(
    scores: VariablePair, raw: VariablePair, rng: np.random.Generator
) -> VariablePair:
    """Take raw values in place of normal scores where they show clearly more linear dependence.

    Ranking blurs a tight relation along a combination of columns. Outliers inflate the Gaussian
    MI of raw values, so a score that they cannot inflate must agree.
    """
    design = scores[0].design
    options = [
        [a] if a is b or _has_heavy_tails(b) else [a, b] for a, b in zip(scores, raw, strict=True)
    ]
    pairs = [(x, y) for x, y in product(*options) if x.whitened.size and y.whitened.size]
    fits = [compute_cca(x.whitened, y.whitened, design) for x, y in pairs]
    error = design.estimate_mean(fits[0].compute_pointwise_mi()).standard_error
    threshold = fits[0].nats.sum() + MIN_RAW_GAIN_SCORE * error
    rows = rng.permutation(design.row_count)[:MAX_CONTRASTED_ROWS]
    reference = draw_reference_rows(design, rng)

    def compute_bound(index: int) -> float:
        variates, y = fits[index], pairs[index][1]
        if y.label is not None:
            return compute_discriminant_terms(variates, y, variates.nats).mean()
        return contrast_rows(variates.compute_critic, rows, reference, design)[1].mean()

    better = [index for index, fit in enumerate(fits) if fit.nats.sum() > threshold]
    best = max([*better, 0], key=lambda index: round(compute_bound(index), 3)) if better else 0
    return pairs[best]


def _has_heavy_tails(variable: PreparedVariable) -> bool:
    """Compare Mardia's multivariate kurtosis with its value for a Gaussian, d (d + 2)."""
    width = variable.whitened.shape[1]
    kurtosis = np.mean((variable.whitened**2).sum(axis=1) ** 2)
    return bool(kurtosis > MAX_KURTOSIS_RATIO * width * (width + 2))
