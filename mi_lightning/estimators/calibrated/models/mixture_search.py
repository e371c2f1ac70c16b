"""The refinement by Student mixtures, for regimes, clusters, outliers and class covariances.

The scale, the prior and the number of components are chosen on the first fold. The other folds
are fitted only if that choice improves on the Gaussian model there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise

import numpy as np
from scipy import special

from mi_lightning.estimators.calibrated.crossfit import (
    MIN_GAIN_SCORE,
    MIN_MISSED_NATS,
    CrossFittedScore,
    Refinement,
    compute_gain_score,
    contrast_rows,
    draw_reference_rows,
    estimate_excess,
    score_critics,
    score_logits,
)
from mi_lightning.estimators.calibrated.design import Fold
from mi_lightning.estimators.calibrated.discriminant import restore_class_effects
from mi_lightning.estimators.calibrated.models.mixture import (
    MixtureFitter,
    StudentMixture,
    log_sum_exp,
)
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.calibrated.probe import PENALTIES, cross_fit_discriminant
from mi_lightning.estimators.transforms import standardize_columns

# The columns of x and of y on one scale, or along some directions. y is empty for a label.
type ColumnPair = tuple[np.ndarray, np.ndarray]

MODEL = "Student mixture"
COMPONENT_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 36)
MAX_MIXTURE_WIDTH = 100
MAX_MIXTURE_CLASSES = 32
MIN_ROWS_PER_COLUMN, MIN_COMPONENT_ROWS_PER_COLUMN = 4, 2
# With so few columns a mixture is cheap, so the search looks further and is not screened.
MAX_NARROW_WIDTH = 8
MIN_REFUTATION_SCORE = 3
# The prior of each scale matrix, in rows per column. The last makes the classes share theirs.
NUMERIC_PRIOR, CLASS_PRIOR, POOLING_PRIOR = 1.0, 1.5, 1e9
MIN_SCREENING_SCORE = 0.5
COPULA_FREEDOM, MAX_COPULA_FREEDOM = 2.0, 12
# More components are needed if their log-likelihood with unlimited data would be higher by
# `MIN_MISSED_NATS`, plus this fraction of their added overfitting.
MIN_MISSED_FRACTION = 0.25
MAX_SIMPLE_STEP, MIN_ELBOW_FRACTION = 2, 0.75


@dataclass(frozen=True)
class _MixtureFamily:
    """Mixtures of fixed columns: of x and y jointly, or of x within each class of y."""

    values: np.ndarray
    split: int
    y: PreparedVariable
    reference: np.ndarray

    @property
    def is_narrow(self) -> bool:
        return self.y.label is None and self.values.shape[1] <= MAX_NARROW_WIDTH

    def build_fitter(self, fold: Fold, prior: float | None = None) -> MixtureFitter:
        is_label = self.y.label is not None
        label = self.y.classes[0] if is_label else np.zeros(len(self.values), int)
        prior = (CLASS_PRIOR if is_label else NUMERIC_PRIOR) if prior is None else prior
        rows = fold.training
        return MixtureFitter(self.values[rows], label[rows], prior * self.values.shape[1])

    def compute_likelihood(self, mixture: StudentMixture, rows: np.ndarray) -> float:
        if self.y.label is None:
            return float(mixture.compute_log_density(self.values[rows]).mean())
        logits = mixture.compute_class_logits(self.values[rows], self.y.width)
        return float(logits[np.arange(len(rows)), self.y.label[rows]].mean())

    def compute_bound_terms(self, mixture: StudentMixture, rows: np.ndarray) -> np.ndarray:
        if self.y.label is None:
            critic = partial(mixture.compute_pointwise_mi, self.values, self.split)
            return contrast_rows(critic, rows, self.reference, self.y.design)[1]
        logits = mixture.compute_class_logits(self.values[rows], self.y.width)
        evidence = log_sum_exp(logits.T + np.log(self.y.classes[1][rows].T + 1e-300))
        # No temperature is fitted here, so one confident error is kept from dominating.
        return (logits[np.arange(len(rows)), self.y.label[rows]] - evidence).clip(min=-3)

    def score_mixtures(self, mixtures: Sequence[StudentMixture], *, clip: bool) -> CrossFittedScore:
        design = self.y.design
        if self.y.label is None:
            critics = [partial(m.compute_pointwise_mi, self.values, self.split) for m in mixtures]
            return score_critics(critics, design, self.reference, clip=clip)
        held_out, training = np.zeros((2, design.row_count, self.y.width))
        for mixture, fold in zip(mixtures, design.folds, strict=True):
            for logits, rows in (held_out, fold.test), (training, fold.resubstitution):
                logits[rows] = mixture.compute_class_logits(self.values[rows], self.y.width)
        return score_logits(held_out, training, self.y)[1]


def refine_with_mixture(
    baseline: ColumnPair,
    scales: Sequence[ColumnPair],
    y: PreparedVariable,
    rng: np.random.Generator,
) -> Refinement | None:
    """Compare mixtures on each of `scales` with the Gaussian model of the `baseline` columns."""
    design, split, is_label = y.design, baseline[0].shape[1], y.label is not None
    width, class_count = split + baseline[1].shape[1], y.width if is_label else 1
    row_count = min(len(fold.training) for fold in design.folds)
    is_too_large = width > MAX_MIXTURE_WIDTH or class_count > MAX_MIXTURE_CLASSES
    if is_too_large or row_count < MIN_ROWS_PER_COLUMN * (width + class_count):
        return None
    reference = draw_reference_rows(design, rng)
    gaussian, *families = (
        _MixtureFamily(
            restore_class_effects(u, y) if is_label else np.hstack([u, v]), split, y, reference
        )
        for u, v in (baseline, *scales)
    )
    first = max(design.folds, key=lambda fold: min(len(fold.test), len(fold.resubstitution)))
    pooled = gaussian.build_fitter(first, POOLING_PRIOR).fit_gaussian()
    gaussian_terms = gaussian.compute_bound_terms(pooled, first.test)
    options = []
    for family in families:
        step, mixture, is_adequate = _select_step(family, first, rng)
        is_narrow_mixture = step > 1 and family.is_narrow
        if family is families[0] and (mixture.freedom <= MAX_COPULA_FREEDOM or is_narrow_mixture):
            # Normal scores hide heavy tails that the columns share. Student scores restore them.
            quantiles = special.stdtrit(
                COPULA_FREEDOM, special.ndtr(standardize_columns(family.values).clip(-6, 6))
            )
            families.append(replace(family, values=quantiles))
        gain = family.compute_bound_terms(mixture, first.test) - gaussian_terms
        is_promising = gain.mean() > MIN_SCREENING_SCORE * gain.std() / len(gain) ** 0.5
        if (is_promising and (step or is_label)) or is_narrow_mixture:
            options.append((gain.mean(), family, step, mixture, is_adequate))
    if not options:
        return None
    _, family, step, mixture, is_adequate = max(options, key=lambda option: option[0])
    mixtures = [
        mixture if fold is first else _fit_step(family.build_fitter(fold), step, rng)
        for fold in design.folds
    ]
    rich = family.score_mixtures(mixtures, clip=True)
    if is_label:
        discriminants = cross_fit_discriminant(baseline[0], y, PENALTIES)
        simple = max((score for _, score in discriminants), key=lambda each: each.bound.mean())
    else:
        gaussians = [gaussian.build_fitter(fold).fit_gaussian() for fold in design.folds]
        simple = gaussian.score_mixtures(gaussians, clip=False)

    excess, gain_score = (
        estimate_excess(rich, simple, design),
        compute_gain_score(rich, simple, design),
    )
    # A mixture that discriminates as well as the Gaussian, with a far lower MI, refutes its value.
    refutes = (
        gain_score > -1
        and excess.value < -MIN_REFUTATION_SCORE * excess.standard_error - MIN_MISSED_NATS
    )
    return (
        Refinement(MODEL, excess, is_adequate) if refutes or gain_score >= MIN_GAIN_SCORE else None
    )


def _grow_mixture(fitter: MixtureFitter, rng: np.random.Generator) -> Iterator[StudentMixture]:
    """Yield a Gaussian, and then Student mixtures with more and more components for each class."""
    yield fitter.fit_gaussian()
    yield (mixture := fitter.fit_student())
    class_size = len(fitter.label) / len(mixture.means)
    for count, next_count in pairwise(COMPONENT_COUNTS):
        if class_size / next_count < MIN_COMPONENT_ROWS_PER_COLUMN * fitter.values.shape[1]:
            return
        yield (mixture := fitter.split_components(mixture, next_count - count, rng))


def _fit_step(fitter: MixtureFitter, step: int, rng: np.random.Generator) -> StudentMixture:
    return list(islice(_grow_mixture(fitter, rng), step + 1))[-1]


def _select_step(
    family: _MixtureFamily, fold: Fold, rng: np.random.Generator
) -> tuple[int, StudentMixture, bool]:
    """Grow a mixture while its held-out likelihood rises.

    Returns:
        The best step, its mixture, and whether later steps would add next to nothing even with
        unlimited data.
    """
    lookahead = 1 + family.is_narrow
    mixtures, held_out, training, best = [], [], [], 0
    for step, mixture in enumerate(_grow_mixture(family.build_fitter(fold), rng)):
        mixtures.append(mixture)
        held_out.append(family.compute_likelihood(mixture, fold.test))
        training.append(family.compute_likelihood(mixture, fold.training))
        best = step if held_out[step] > held_out[best] + MIN_MISSED_NATS / 2 else best
        if step >= max(best + lookahead, 2):
            break
    test_gains, training_gains = (np.array(v[best + 1 :]) - v[best] for v in (held_out, training))
    limits = MIN_MISSED_NATS + MIN_MISSED_FRACTION * (training_gains - test_gains) / 2
    is_missed = (test_gains + training_gains) / 2 >= limits
    if best <= MAX_SIMPLE_STEP:
        return best, mixtures[best], not is_missed.any()
    if is_missed[:1].any():
        # Too few components bias the mean of the two scores far more than too many do.
        return best + 1, mixtures[best + 1], False
    # Where the last components barely paid for their parameters, others went undetected.
    test_gain, training_gain = (v[best] - v[best - 1] for v in (held_out, training))
    has_elbow = len(limits) > 0 and test_gain > MIN_ELBOW_FRACTION * training_gain
    return best, mixtures[best], has_elbow and not is_missed.any()
