"""Cross-fitted scores, by which every richer model is compared with the Gaussian one.

A model's score on its training rows is too high by about as much as its score on held-out rows
is too low. Their mean therefore estimates what the model would give with unlimited data.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from mi_lightning.estimators.calibrated.design import ClusterDesign
from mi_lightning.estimators.calibrated.discriminant import (
    compute_label_terms,
    fit_inverse_temperature,
)
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.calibrated.uncertainty import UncertainEstimate

# Maps row indices and reference indices to the pointwise MI of each row, shape (rows,), and to
# that of its x with each reference row's y, shape (rows, references).
type Critic = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

MAX_REFERENCE_ROWS = 1000
MAX_CONTRASTIVE_PAIRS = 500_000
# A model must beat the Gaussian one on held-out groups by this many standard errors.
MIN_GAIN_SCORE = 2.0
MIN_GAIN_NATS = 0.005
# A model that misses less than this is adequate, since every interval is wider.
MIN_MISSED_NATS = 0.02
# A richer model can gain by overfitting less, up to half of the gap between the Gaussian model's
# training and held-out scores. The bias correction has already counted that.
REGULARIZATION_FRACTION = 0.25


@dataclass(frozen=True)
class CrossFittedScore:
    """The pointwise MI of each row, shape (row_count,), under models of the other folds.

    Attributes:
        held_out, training: From a model that was fitted without the row, and with it.
        bound: Held-out terms whose mean is a lower bound on the MI even for a wrong model.
    """

    held_out: np.ndarray
    training: np.ndarray
    bound: np.ndarray


@dataclass(frozen=True)
class Refinement:
    """What a richer model adds to the Gaussian estimate.

    Attributes:
        excess: Negative where the Gaussian model overstates, as it does for clusters.
        is_adequate: False if there is evidence that this model too misses some dependence.
        columns: For each part of `excess`, the names that carry it in x and in y, and its nats.
        directions: The projections of x and y along which the model is not Gaussian, if few.
    """

    model: str
    excess: UncertainEstimate
    is_adequate: bool
    columns: Sequence[tuple[tuple[str, ...], tuple[str, ...], float]] = ()
    directions: Sequence[tuple[np.ndarray, np.ndarray]] = ()


def score_logits(
    held_out: np.ndarray, training: np.ndarray, y: PreparedVariable
) -> tuple[np.ndarray, CrossFittedScore]:
    """Calibrate class log-likelihoods on held-out rows. Return the held-out ones and the score."""
    factor = fit_inverse_temperature(held_out, y)
    terms = compute_label_terms(factor * held_out, y)
    return factor * held_out, CrossFittedScore(
        terms, compute_label_terms(factor * training, y), terms
    )


def contrast_rows(
    critic: Critic, rows: np.ndarray, reference: np.ndarray, design: ClusterDesign
) -> np.ndarray:
    """Return the pointwise MI, the InfoNCE terms and the leave-one-out terms, shape (3, rows).

    Each row's own y is contrasted with the y of the reference rows of other groups. With the row
    itself in the denominator the mean is a lower bound, and without it an upper bound for a
    correct model (Poole et al. 2019, arXiv:1905.06922). They part only near log(len(reference)).
    """
    paired, unpaired = critic(rows, reference)
    is_other = np.all([f.unit[rows, None] != f.unit[reference] for f in design.factors], axis=0)
    unpaired = np.where(is_other, unpaired, -np.inf)
    peak = unpaired.max(axis=1, initial=-1e30)
    log_sum = peak + np.log(np.exp(unpaired - peak[:, None]).sum(axis=1) + 1e-30)
    count = is_other.sum(axis=1)
    lower = paired - np.logaddexp(paired, log_sum) + np.log(count + 1)
    return np.array([paired, lower, paired - log_sum + np.log(count.clip(min=1))])


def draw_reference_rows(design: ClusterDesign, rng: np.random.Generator) -> np.ndarray:
    count = min(MAX_REFERENCE_ROWS, max(MAX_CONTRASTIVE_PAIRS // design.row_count, 256))
    return rng.permutation(design.row_count)[:count]


def score_critics(
    critics: Sequence[Critic], design: ClusterDesign, reference: np.ndarray, *, clip: bool
) -> CrossFittedScore:
    """Score one critic for each fold.

    Args:
        clip: Keep the mean of the model's own density ratio between the two contrastive means,
            because the ratio of a misspecified model can be far from the MI.
    """
    held_out, training = np.zeros((2, 3, design.row_count))
    for critic, fold in zip(critics, design.folds, strict=True):
        held_out[:, fold.test] = contrast_rows(critic, fold.test, reference, design)
        rows = fold.resubstitution
        training[:, rows] = contrast_rows(critic, rows, reference if clip else rows[:0], design)

    def select_terms(terms: np.ndarray) -> np.ndarray:
        return terms[np.argsort(terms @ design.weights)[1] if clip else 0]

    return CrossFittedScore(select_terms(held_out), select_terms(training), held_out[1])


def compute_gain_score(
    rich: CrossFittedScore, simple: CrossFittedScore, design: ClusterDesign
) -> float:
    """Return the held-out gain of `rich` over `simple`, as a standard normal score."""
    gain = design.estimate_mean(rich.bound - simple.bound)
    overfitting = max(design.compute_mean(simple.training - simple.held_out), 0)
    margin = MIN_GAIN_NATS + REGULARIZATION_FRACTION * overfitting
    ratio = (gain.value - margin) / max(gain.standard_error, 1e-12)
    freedom = min(factor.block_count for factor in design.factors) - 1
    return float(-special.ndtri(special.stdtr(freedom, -ratio)))


def estimate_excess(
    rich: CrossFittedScore, simple: CrossFittedScore, design: ClusterDesign
) -> UncertainEstimate:
    """Estimate the difference between two models' values with unlimited data."""
    held_out, training = rich.held_out - simple.held_out, rich.training - simple.training
    # The midpoint is exact to first order only, so half of the distance to each end is allowed.
    allowance = abs(design.compute_mean(training - held_out)) / 4
    return design.estimate_mean((held_out + training) / 2).add_bias(
        lower=allowance, upper=allowance
    )
