"""The sampling design of one stratum, with the weights, blocks and folds that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from mi_lightning.estimators.calibrated.uncertainty import UncertainEstimate
from mi_lightning.estimators.transforms import whiten_columns

MAX_BLOCKS = 30
FOLD_COUNT = 5
CROSSED_FOLD_COUNT = 3
MIN_EXCHANGEABLE_UNITS = 6
MAX_EXCHANGEABLE_SIZE_RATIO = 1.5
BACKFITTING_STEPS = 10


@dataclass(frozen=True)
class RowLayout:
    """How the rows of a stratum were sampled. Every index counts from 0 without gaps.

    Attributes:
        group: The independent unit of each row.
        substratum: The small stratum of each row, where several are pooled.
        covariate_basis: Regression columns for the covariates, shape (row_count, column_count).
        item: A factor that is crossed with `group`.
        adjacent_groups: Where groups are consecutive segments of a series, the index of each
            segment that the next one continues.
        exchangeable: False if such segments are too short for their means to be independent.
    """

    group: np.ndarray
    substratum: np.ndarray
    covariate_basis: np.ndarray
    item: np.ndarray | None = None
    adjacent_groups: np.ndarray | None = None
    exchangeable: bool = True

    def select_rows(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            group=renumber_codes(self.group[rows]),
            substratum=renumber_codes(self.substratum[rows]),
            covariate_basis=self.covariate_basis[rows],
            item=None if self.item is None else renumber_codes(self.item[rows]),
            adjacent_groups=None,
        )


class Fold(NamedTuple):
    """Row indices. `test` shares no unit with `training`, and `resubstitution` lies within it."""

    training: np.ndarray
    test: np.ndarray
    resubstitution: np.ndarray


class Factor:
    """A random factor, groups or items, whose levels are called units.

    Attributes:
        unit, block: The unit of each row, and its jackknife block of whole units.
        exchangeability_block: For each unit, the set of units that a permutation may swap it
            with: those of the same substratum that have a similar number of rows.
    """

    def __init__(
        self,
        unit: np.ndarray,
        substratum: np.ndarray,
        weights: np.ndarray,
        balance: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.unit, self.sizes = unit, np.bincount(unit)
        self.unit_count, self.block_count = len(self.sizes), min(len(self.sizes), MAX_BLOCKS)
        self.weight_totals = np.bincount(unit, weights)
        self.averaging_matrix = build_averaging_matrix(unit, weights)
        first_row = np.unique(unit, return_index=True)[1]
        self.is_nested = np.array_equal(substratum[first_row][unit], substratum)
        unit_substratum = substratum[first_row] * self.is_nested
        self.exchangeability_block = _find_exchangeability_blocks(self.sizes, unit_substratum)
        # Round-robin assignment of sorted units balances the blocks by class and by size.
        self.rank = np.lexsort((rng.random(self.unit_count), self.sizes, balance[first_row]))
        self.rank = self.rank.argsort()
        self.block = (self.rank % self.block_count)[unit]


class ClusterDesign:
    """Weighted statistics of rows that come in groups.

    Attributes:
        weights: Of mean 1. A row of a group of m rows has a weight proportional to
            1 / (1 + (m - 1) r), where r is the intraclass correlation of the cross-products.
        factors: The groups, and then the items if there are any.
        leakage: The variance of a cross-covariance that lies between adjacent segments of a
            series, as a fraction of that within them.
    """

    def __init__(
        self,
        layout: RowLayout,
        rng: np.random.Generator,
        intraclass_correlation: float = 0.0,
        label: np.ndarray | None = None,
    ) -> None:
        self.layout, self.intraclass_correlation = layout, intraclass_correlation
        self.row_count, self.leakage = len(layout.group), 0.0
        weights = 1 / (1 + (np.bincount(layout.group)[layout.group] - 1) * intraclass_correlation)
        self.weights = weights / weights.mean()
        self.factors = [
            Factor(unit, layout.substratum, self.weights, _select_balance(label, unit), rng)
            for unit in (layout.group, layout.item)
            if unit is not None
        ]
        self.groups = self.factors[0]
        self._substratum_means = build_averaging_matrix(layout.substratum, self.weights)
        self.basis = whiten_columns(self._center_columns(layout.covariate_basis), self.weights)

    @property
    def has_repeats(self) -> bool:
        return self.groups.unit_count < self.row_count

    @property
    def is_conditional(self) -> bool:
        return bool(self.basis.size or self.layout.substratum.any())

    @property
    def residual_row_count(self) -> int:
        """The degrees of freedom that remain after the substrata and the covariates."""
        return self.row_count - int(self.layout.substratum.max()) - 1 - self.basis.shape[1]

    @cached_property
    def folds(self) -> list[Fold]:
        """Cross-validation folds that hold out whole units of every factor at once."""
        limit = FOLD_COUNT if len(self.factors) == 1 else CROSSED_FOLD_COUNT
        counts = np.array([min(limit, factor.block_count) for factor in self.factors])
        fold = np.column_stack([factor.block for factor in self.factors]) % counts
        folds = [
            Fold(
                np.flatnonzero((fold != index).all(axis=1)),
                np.flatnonzero((fold == index).all(axis=1)),
                np.flatnonzero((fold == np.add(index, 1) % counts).all(axis=1)),
            )
            for index in product(*map(range, counts))
        ]
        return [each for each in folds if len(each.test) or len(each.resubstitution)]

    def can_permute(self, factor: Factor) -> bool:
        """Return whether the effects of a factor's units are exchangeable under the null."""
        return factor.is_nested and not self.basis.size

    def subsample_rows(self, max_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, Self]:
        """Draw at most `max_rows` rows, and return them with a design that keeps their blocks."""
        if self.row_count <= max_rows:
            return np.arange(self.row_count), self
        rows = np.sort(rng.choice(self.row_count, max_rows, replace=False))
        design = type(self)(self.layout.select_rows(rows), rng, self.intraclass_correlation)
        for factor, whole in zip(design.factors, self.factors, strict=True):
            factor.block, factor.block_count = whole.block[rows], whole.block_count
        design.leakage = self.leakage
        return rows, design

    def residualize_columns(self, values: np.ndarray) -> np.ndarray:
        """Subtract the weighted regression on the substrata and the covariates."""
        centered = self._center_columns(values)
        if not self.basis.size:
            return centered
        basis = self.basis.astype(values.dtype)
        return centered - basis @ self.compute_covariance(basis, centered)

    def whiten_columns(self, values: np.ndarray) -> np.ndarray:
        """Residualize, and whiten under the row weights."""
        return whiten_columns(self.residualize_columns(values), self.weights)

    def compute_covariance(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the weighted cross-moments of centered columns."""
        return x.T @ (y * (self.weights / self.row_count).astype(y.dtype)[:, None])

    def decompose_effects(self, values: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the additive effect of each unit of each factor, and the rows' residuals."""
        effects = [np.zeros((f.unit_count, values.shape[1]), values.dtype) for f in self.factors]
        residuals = values.copy()
        for _ in range(BACKFITTING_STEPS if len(effects) > 1 else 1):
            for factor, effect in zip(self.factors, effects, strict=True):
                step = (factor.averaging_matrix @ residuals).astype(values.dtype)
                effect += step
                residuals -= step[factor.unit]
        return effects, residuals

    def compute_null_variance(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Approximate the variance of each cross-covariance of independent, centered x and y."""
        (x_effects, x_residuals), (y_effects, y_residuals) = (
            self.decompose_effects(x),
            self.decompose_effects(y),
        )
        freedom = max(self.row_count - self.groups.unit_count, 1)
        variance = np.outer(
            self.weights**2 @ x_residuals**2, (y_residuals**2).sum(axis=0) / freedom
        )
        for factor, x_effect, y_effect in zip(self.factors, x_effects, y_effects, strict=True):
            variance += np.outer(factor.weight_totals**2 @ x_effect**2, (y_effect**2).mean(axis=0))
        return variance / self.row_count**2 + 1e-12

    def compute_mean(self, terms: np.ndarray) -> float:
        return float(self.weights @ terms / self.row_count)

    def estimate_mean(self, terms: np.ndarray) -> UncertainEstimate:
        """Return the weighted mean of `terms`, with its cluster-robust error."""
        mean = self.compute_mean(terms)
        deviations = self.weights * (terms - mean) / self.row_count
        influences = [
            np.bincount(factor.block, deviations, factor.block_count)
            * np.sqrt(factor.block_count / max(factor.block_count - 1, 1))
            for factor in self.factors
        ]
        return UncertainEstimate(mean, np.concatenate(influences))

    def _center_columns(self, values: np.ndarray) -> np.ndarray:
        means = (self._substratum_means @ values).astype(values.dtype)
        return values - (means[self.layout.substratum] if len(means) > 1 else means)


def renumber_codes(codes: np.ndarray) -> np.ndarray:
    """Number the distinct values from 0, in order of appearance."""
    return pd.factorize(codes)[0]


def build_averaging_matrix(unit: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    """Return the matrix that maps rows to the weighted mean of each unit."""
    fractions = weights / np.bincount(unit, weights)[unit]
    return sparse.csr_array((fractions, (unit, np.arange(len(unit)))))


def compute_intraclass_correlation(values: np.ndarray, group: np.ndarray) -> float:
    """Return the fraction of a variable's total variance that lies between groups."""
    freedom = len(group) - group.max() - 1
    if not (freedom and values.var(axis=0).any()):
        return 0.0
    residuals = values - (build_averaging_matrix(group, np.ones(len(group))) @ values)[group]
    return max(0.0, 1 - (residuals**2).sum() / freedom / values.var(axis=0).sum())


def _select_balance(label: np.ndarray | None, unit: np.ndarray) -> np.ndarray:
    """Return the label if each unit has one class, and otherwise a constant."""
    if label is None or len(np.unique(unit * (label.max() + 1) + label)) > unit.max() + 1:
        return np.zeros(len(unit), int)
    return label


def _find_exchangeability_blocks(sizes: np.ndarray, unit_substratum: np.ndarray) -> np.ndarray:
    if sizes.min() == sizes.max():
        return unit_substratum
    block, block_count = np.empty_like(sizes), 0
    for substratum in np.unique(unit_substratum):
        units = np.flatnonzero(unit_substratum == substratum)
        units = units[sizes[units].argsort(kind="stable")]
        while len(units):
            similar = np.sum(sizes[units] <= MAX_EXCHANGEABLE_SIZE_RATIO * sizes[units[0]])
            end = max(MIN_EXCHANGEABLE_UNITS, similar)
            end = end if len(units) - end >= MIN_EXCHANGEABLE_UNITS // 2 else len(units)
            block[units[:end]] = block_count
            units, block_count = units[end:], block_count + 1
    return block
