"""The MI of two labels and its test, from sparse tables of counts."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np
from scipy import optimize, sparse, special

from mi_lightning.estimates import ALPHA, Evidence
from mi_lightning.estimators.calibrated.design import ClusterDesign, renumber_codes
from mi_lightning.estimators.calibrated.independence import PermutationTest
from mi_lightning.estimators.calibrated.jackknife import (
    MAX_SURROGATES,
    MIN_SURROGATES,
    compute_jackknife,
    subtract_null_bias,
)
from mi_lightning.estimators.calibrated.surrogates import (
    draw_label_permutations,
    draw_permutations,
    draw_signs,
)
from mi_lightning.estimators.calibrated.uncertainty import UncertainEstimate

MAX_SURROGATE_ROWS = 2_000_000
MAX_PERMUTED_GROUPS = 500
NEGLIGIBLE_BIAS = 0.005
# The expected counts of rare cells, and the observed counts to which their mixture is fitted.
POISSON_MEANS, MAX_FITTED_COUNT = np.geomspace(0.02, 20, 16), 8
MIXTURE_RIDGE = 5.0  # The prior gives each mean a fifth of the rare mass, as a standard deviation.
# Cells may be rarer than any sample shows, so the bias may be off by this multiple of its estimate.
UNSEEN_ALLOWANCE = 0.75
BATCH_SIZE = 50
EVIDENCE_DRAWS = 100


def compute_conditional_entropy(label: np.ndarray, substratum: np.ndarray) -> float:
    """Return the plug-in entropy of a label within substrata."""
    joint, base = (
        special.entr(np.bincount(v) / len(v)).sum()
        for v in (_cross_codes(label, substratum), substratum)
    )
    return max(float(joint - base), 0.0)


def estimate_table_mi(
    x: np.ndarray, y: np.ndarray, design: ClusterDesign, rng: np.random.Generator
) -> tuple[UncertainEstimate, np.ndarray]:
    """Estimate H(x | s) + H(y | s) - H(x, y | s), where s is the substratum.

    Returns:
        The estimate, and the values that the same procedure gives on surrogates.
    """
    substratum = design.layout.substratum
    x_cell = _cross_codes(x, substratum)
    x_entropy = _compute_entropies(x_cell, design) - _compute_entropies(substratum, design)

    def compute_mi(y: np.ndarray) -> np.ndarray:
        y_entropy = _compute_entropies(_cross_codes(y, substratum), design)
        return x_entropy + y_entropy - _compute_entropies(_cross_codes(x_cell, y), design)

    count = np.clip(MAX_SURROGATE_ROWS // len(x), MIN_SURROGATES, MAX_SURROGATES)
    permutations = islice(draw_label_permutations(design, rng), int(count))
    values = np.array([compute_mi(y), *(compute_mi(y[rows]) for rows in permutations)])
    plug_in, unseen = values[:, 0], -values[:, -1]
    corrections, influence = compute_jackknife(values[:, :-1], design)
    corrected = plug_in + corrections - unseen
    # The bias that remains on surrogates comes from rare cells, and dependence leaves fewer.
    ratio = (abs(unseen[0]) + NEGLIGIBLE_BIAS) / (abs(unseen[1:].mean()) + NEGLIGIBLE_BIAS)
    ratio = min(ratio, 1)
    value = corrected[0] - ratio * design.leakage * plug_in[1:].mean()
    allowance = UNSEEN_ALLOWANCE * abs(unseen[0])
    estimate = subtract_null_bias(value, influence, ratio * corrected[1:])
    estimate = estimate.add_bias(lower=allowance, upper=allowance)
    limit = min(x_entropy[0], compute_conditional_entropy(y, substratum))
    if np.isclose(plug_in[0], limit) and not np.allclose(plug_in[1:], limit):
        # One label is a function of the other, so the MI is its entropy.
        estimate = replace(estimate, value=float(limit))
    return estimate, corrected[1:] - corrected[1:].mean()


def run_table_tests(
    test: PermutationTest, x: np.ndarray, y: np.ndarray, design: ClusterDesign
) -> Evidence | None:
    """Test Pearson's chi-square within blocks and between groups, without dense indicators.

    Both statistics are quadratic forms in small Gram matrices, so a draw costs nothing per row.
    """
    groups, rng, fractions = design.groups, test.rng, {}
    has_between = design.has_repeats and design.layout.exchangeable
    within = _compute_within_gram(x, y, groups.block)

    def draw_within() -> Iterator[np.ndarray]:
        while True:
            signs = draw_signs((BATCH_SIZE, len(within)), rng)
            yield (signs @ within * signs).sum(axis=1)

    weight = 0.5 if has_between else 1.0
    fractions["within"] = test.run_test(weight, within.sum(), draw_within(), EVIDENCE_DRAWS)
    if not has_between:
        return None
    is_small = groups.unit_count <= MAX_PERMUTED_GROUPS
    unit = (
        groups.unit
        if is_small
        else groups.rank[groups.unit] * MAX_PERMUTED_GROUPS // groups.unit_count
    )
    block = groups.exchangeability_block if is_small else np.zeros(MAX_PERMUTED_GROUPS, int)
    sizes = np.bincount(unit)
    x_gram, y_gram = (_compute_profile_gram(each, unit) for each in (x, y))
    x_gram *= np.outer(sizes, sizes)
    # The diagonal only compares each group's own spread in x and in y, which its size determines.
    np.fill_diagonal(x_gram, 0)

    def draw_between() -> Iterator[np.ndarray]:
        while True:
            orders = draw_permutations(block, BATCH_SIZE, rng)
            yield np.array([np.vdot(x_gram, y_gram[np.ix_(each, each)]) for each in orders])

    fractions["between"] = test.run_test(
        weight, np.vdot(x_gram, y_gram), draw_between(), EVIDENCE_DRAWS
    )
    if (fractions["between"] < ALPHA) == (fractions["within"] < ALPHA):
        return "both"
    return "between" if fractions["between"] < ALPHA else "within"


def _count_by_unit(label: np.ndarray, unit: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(label)), (unit, label)))


def _compute_profile_gram(label: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Return the chi-square inner products of the units' centered class frequencies."""
    profiles = _count_by_unit(label, unit) / np.bincount(unit)[:, None]
    return ((profiles / (np.bincount(label) / len(label))) @ profiles.T).toarray() - 1


def _compute_within_gram(x: np.ndarray, y: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Return the chi-square inner products of the blocks' tables, centered on their own margins.

    The diagonal is 0, since no change of sign alters it.
    """
    x_totals, y_totals, sizes = np.bincount(x), np.bincount(y), np.bincount(block)
    cell = _cross_codes(x, y)
    cell_x, cell_y = np.zeros((2, cell.max() + 1), int)
    cell_x[cell], cell_y[cell] = x, y
    tables = _count_by_unit(cell, block)
    weighted = (tables / (x_totals[cell_x] * y_totals[cell_y])).tocsr()
    x_counts, y_counts = (_count_by_unit(each, block).toarray() for each in (x, y))
    mixed = np.array(
        [weighted @ (u[cell_x] * v[cell_y]) for u, v in zip(x_counts, y_counts, strict=True)]
    )
    mixed /= sizes[:, None]
    margins = (
        (x_counts / x_totals @ x_counts.T)
        * (y_counts / y_totals @ y_counts.T)
        / np.outer(sizes, sizes)
    )
    gram = (weighted @ tables.T).toarray() - mixed - mixed.T + margins
    np.fill_diagonal(gram, 0)
    return gram


def _cross_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return renumber_codes(first * (second.max() + 1) + second) if second.any() else first


def _compute_entropies(code: np.ndarray, design: ClusterDesign) -> np.ndarray:
    """Return the plug-in entropy of all rows, then of all but each block of each factor.

    The last value is the entropy that the jackknife still misses, as `_estimate_unseen` gives it.
    """
    totals = np.bincount(code)
    total_sum = special.xlogy(totals, totals).sum()
    sums, sizes, unseen = [np.array([total_sum])], [np.array([len(code)])], []
    for factor in design.factors:
        keys, counts = np.unique_counts(code * factor.block_count + factor.block)
        codes, blocks = np.divmod(keys, factor.block_count)
        whole = totals[codes]
        changes = special.xlogy(whole - counts, whole - counts) - whole * np.log(whole)
        sums.append(total_sum + np.bincount(blocks, changes, factor.block_count))
        sizes.append(len(code) - np.bincount(blocks, counts, factor.block_count))
        unseen.append(_estimate_unseen(np.bincount(codes), totals / len(code)))
    size = np.concatenate(sizes)
    return np.r_[np.log(size) - np.concatenate(sums) / size, max(unseen)]


def _estimate_unseen(block_counts: np.ndarray, masses: np.ndarray) -> float:
    """Return the entropy that the jackknife misses, from the mass of the rarely seen cells.

    The number of other blocks in which a row's cell occurs is Poisson, with a mean that differs
    between cells. As in Good-Turing estimation, the mass at each count shows how those means are
    distributed. That is fitted by nonnegative ridge regression, and each mean has a known bias.
    """
    counts = np.minimum(block_counts, MAX_FITTED_COUNT + 1)
    observed, variance = (
        np.bincount(counts, each, MAX_FITTED_COUNT + 2)[1:-1] for each in (masses, masses**2)
    )
    if not observed[0]:
        return 0.0
    probabilities, biases = _tabulate_poisson_cells()
    errors = np.sqrt(variance + variance[0] / np.sum(counts == 1))
    prior = MIXTURE_RIDGE / observed.sum() * np.eye(len(biases))
    matrix = np.vstack([probabilities / errors[:, None], prior])
    return float(biases @ optimize.nnls(matrix, np.r_[observed / errors, 0 * biases])[0])


@cache
def _tabulate_poisson_cells() -> tuple[np.ndarray, np.ndarray]:
    """Return each count's probability, and the jackknife's bias, at each of `POISSON_MEANS`."""
    counts, log_means = np.arange(80), np.log(POISSON_MEANS)
    log_probabilities = np.outer(counts, log_means) - POISSON_MEANS
    probabilities = np.exp(log_probabilities - special.gammaln(counts + 1)[:, None])
    jackknifed = 1 + special.xlogy(counts, counts) - special.xlogy(counts + 1, counts + 1)
    return probabilities[:MAX_FITTED_COUNT], -log_means - jackknifed @ probabilities
