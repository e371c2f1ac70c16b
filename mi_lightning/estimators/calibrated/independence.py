"""Randomization tests of independence, combined into one p-value by weighted Bonferroni."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from scipy import sparse

from mi_lightning.estimates import ALPHA, Evidence
from mi_lightning.estimators.calibrated.design import ClusterDesign
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.calibrated.surrogates import CovarianceNull, Level, draw_surrogates
from mi_lightning.estimators.transforms import standardize_columns, whiten_columns

# Maps cross-covariances of shape (batch_size, x_width, y_width) to one value each.
type Statistic = Callable[[np.ndarray], np.ndarray]

MIN_PERMUTATIONS = 39  # Enough for a p-value below ALPHA.
STOPPING_EXCEEDANCES = 10
SINGLE_TEST_EXCEEDANCES = 3
# How the tests divide the error rate. The linear tests share what the others leave.
PAIRWISE_WEIGHT, QUADRATIC_WEIGHT, SLOPES_WEIGHT = 0.12, 0.14, 0.08
# The pairwise test counts twice: it takes a maximum of skewed terms, whose far tail sign flips
# understate by up to a half.
NONLINEAR_WEIGHT = 2 * PAIRWISE_WEIGHT + QUADRATIC_WEIGHT
WITHIN_WEIGHT, RAW_WEIGHT, COMPONENTS_WEIGHT = 0.16, 0.04, 0.2
MAX_TEST_ENTRIES = 700_000
MAX_COLUMN_FRACTION = 0.85
MAX_FOURTH_POWER_WIDTH = 32
COMPONENT_COUNTS = (8, 32, 128)


@dataclass(frozen=True)
class CovarianceTest:
    """A statistic of the cross-covariance of residualized columns."""

    x: np.ndarray
    y: np.ndarray
    design: ClusterDesign
    statistic: Statistic
    level: Level = "both"

    def draw_statistics(self, rng: np.random.Generator) -> tuple[float, Iterator[np.ndarray]]:
        """Return the observed value, and batches of values under the null without end."""
        null = CovarianceNull(self.x, self.y, self.design, rng, self.level)
        return self.statistic(null.observed[None])[0], map(self.statistic, null.draw_batches())

    def rejects_null(self, alpha: float, rng: np.random.Generator) -> bool:
        """Return whether this test alone gives a p-value of at most `alpha`."""
        observed, batches = self.draw_statistics(rng)
        reached = np.zeros(0, bool)
        while (
            len(reached) < SINGLE_TEST_EXCEEDANCES / alpha
            and reached.sum() < SINGLE_TEST_EXCEEDANCES
        ):
            reached = np.r_[reached, _reaches_observed(next(batches), observed)]
        return bool((reached.sum() + 1) / (len(reached) + 1) <= alpha)


class PermutationTest:
    """Sequential Monte Carlo tests (Besag and Clifford 1991, doi:10.1093/biomet/78.2.301).

    A test draws surrogates only while they could still lower `p_value`, which is the least of
    the tests' p-values divided by their weights, and at least 1 / (permutations + 1).
    """

    def __init__(self, permutations: int, rng: np.random.Generator) -> None:
        self.floor, self.p_value, self.rng = 1 / (permutations + 1), 1.0, rng
        self._strongest: CovarianceTest | None = None

    def run_covariance_test(self, weight: float, test: CovarianceTest, min_draws: int = 0) -> float:
        """Take `test` into `p_value`. Return the fraction of null draws that reach its value."""
        if self.p_value <= self.floor and not min_draws:
            return 1.0
        previous = self.p_value
        fraction = self.run_test(weight, *test.draw_statistics(self.rng), min_draws)
        if self.p_value < previous:
            self._strongest = test
        return fraction

    def run_test(
        self, weight: float, observed: float, batches: Iterator[np.ndarray], min_draws: int = 0
    ) -> float:
        """Take one test into `p_value`. Return the fraction of null draws that reach `observed`."""
        max_draws = ceil(1 / (self.floor * weight)) - 1
        reached = np.zeros(0, bool)
        while len(reached) < max_draws and reached.sum() < STOPPING_EXCEEDANCES:
            best_case = max((reached.sum() + 1) / (max_draws + 1) / weight, self.floor)
            if len(reached) >= min_draws and best_case >= self.p_value:
                return float(reached.mean()) if len(reached) else 1.0
            reached = np.r_[reached, _reaches_observed(next(batches), observed)][:max_draws]
        if reached.sum() >= STOPPING_EXCEEDANCES:
            p_value = STOPPING_EXCEEDANCES / (np.flatnonzero(reached)[STOPPING_EXCEEDANCES - 1] + 1)
        else:
            p_value = (reached.sum() + 1) / (max_draws + 1)
        self.p_value = float(max(min(self.p_value, p_value / weight), self.floor))
        return float(reached.mean())

    def locate_evidence(
        self, x: np.ndarray, y: np.ndarray, design: ClusterDesign
    ) -> Evidence | None:
        """Repeat the linear test of whitened x and y, and the strongest test, at each level."""
        if self.p_value >= ALPHA:
            return None
        strongest = [self._strongest] if self._strongest and self._strongest.x is not x else []
        columns: dict[Level, list[np.ndarray]] = {
            "between": [x, y],
            "within": _whiten_residuals(x, y, design),
        }
        found: list[Evidence] = []
        for level, (u, v) in columns.items():
            tests = [CovarianceTest(u, v, design, sum_correlation_powers), *strongest]
            alpha = ALPHA / len(tests)
            if (
                u.size
                and v.size
                and any(replace(t, level=level).rejects_null(alpha, self.rng) for t in tests)
            ):
                found.append(level)
        return found[0] if len(found) == 1 else "both"


def sum_correlation_powers(cross: np.ndarray) -> np.ndarray:
    """Sum the fourth powers of the singular values, or their squares if there are many."""
    if min(cross.shape[1:]) <= MAX_FOURTH_POWER_WIDTH:
        cross = cross.mT @ cross if cross.shape[1] > cross.shape[2] else cross @ cross.mT
    return np.einsum("bij,bij->b", cross, cross)


def select_test_columns(x: PreparedVariable, y: PreparedVariable) -> tuple[np.ndarray, np.ndarray]:
    """Return both variables whitened, cut to their leading components where the rows demand."""
    limit = max(int(MAX_COLUMN_FRACTION * x.design.residual_row_count), 1)
    y_count = min(y.width, limit // 2 + 1, int(MAX_TEST_ENTRIES**0.5))
    x_count = min(x.width, max(limit - y_count, y_count), MAX_TEST_ENTRIES // y_count)
    return _select_components(x, x_count), _select_components(y, y_count)


def run_linear_tests(
    test: PermutationTest,
    weight: float,
    scores: tuple[PreparedVariable, PreparedVariable],
    raw: tuple[PreparedVariable, PreparedVariable],
) -> None:
    """Test the canonical correlations: of leading components, of all columns, within groups."""
    design, (x, y) = scores[0].design, select_test_columns(*scores)
    counts = [count for count in COMPONENT_COUNTS if x.shape[1] > max(count, COMPONENT_COUNTS[1])]
    residuals = []
    if design.has_repeats:
        residuals = _whiten_residuals(x, y, design)
    has_within = bool(residuals) and all(each.size for each in residuals)
    has_raw = scores[0].label is None and scores[0].width == x.shape[1]
    weight -= WITHIN_WEIGHT * has_within + COMPONENTS_WEIGHT * bool(counts) + RAW_WEIGHT * has_raw

    def run_test(weight: float, u: np.ndarray, v: np.ndarray, level: Level = "both") -> None:
        test.run_covariance_test(
            weight, CovarianceTest(u, v, design, sum_correlation_powers, level)
        )

    for count in counts:
        u, v = (_select_components(each, count) for each in scores)
        run_test(COMPONENTS_WEIGHT / (len(counts) + 1), u, v)
    if counts and scores[0].width * scores[1].width <= MAX_TEST_ENTRIES:
        # One informative column among many is lost in any sum over components.
        u, v = (standardize_columns(each.columns) for each in scores)
        largest = CovarianceTest(u, v, design, lambda cross: np.abs(cross).max(axis=(1, 2)))
        test.run_covariance_test(COMPONENTS_WEIGHT / (len(counts) + 1), largest)
    run_test(weight, x, y)
    if has_within:
        run_test(WITHIN_WEIGHT, residuals[0], residuals[1], "within")
    if has_raw and test.p_value > test.floor:
        run_test(RAW_WEIGHT, *select_test_columns(*raw))


def run_slopes_test(
    test: PermutationTest, x: np.ndarray, y: np.ndarray, design: ClusterDesign, min_draws: int
) -> float:
    """Test the sum of squared cross-covariances of each substratum, whose signs may differ."""
    substratum = design.layout.substratum
    order, sizes = substratum.argsort(kind="stable"), np.bincount(substratum)
    grams = [
        sparse.coo_array(part @ part.T / len(part))
        for part in np.split(x[order], sizes.cumsum()[:-1])
    ]
    kernel = sparse.block_diag(grams, format="csr")

    def compute_statistic(values: np.ndarray) -> np.ndarray:
        return np.array([np.vdot(values[order], kernel @ values[order])])

    null = map(compute_statistic, draw_surrogates(y, design, test.rng))
    return test.run_test(SLOPES_WEIGHT, compute_statistic(y)[0], null, min_draws)


def _whiten_residuals(x: np.ndarray, y: np.ndarray, design: ClusterDesign) -> list[np.ndarray]:
    return [whiten_columns(design.decompose_effects(each)[1], design.weights) for each in (x, y)]


def _select_components(variable: PreparedVariable, count: int) -> np.ndarray:
    if count >= variable.width:
        return variable.whitened
    return standardize_columns(variable.principal_components[:, :count])


def _reaches_observed(values: np.ndarray, observed: float) -> np.ndarray:
    """Compare with a tolerance, since single-precision rounding must not break a tie."""
    return values >= observed - 1e-4 * abs(observed) - 1e-12
