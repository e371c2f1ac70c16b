"""Surrogate data: y made independent of x, with the dependence among its own rows intact.

The effects of the units of each factor are permuted, and the residuals of each group are
multiplied by one random sign (a wild cluster bootstrap). That assumes nothing about the rows
within a group. Covariates, and substrata that cut across groups, can scale a group's effect, so
with them the effect takes the same sign as the residuals instead of being permuted.
"""

from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import Literal

import numpy as np

from mi_lightning.estimators.calibrated.design import ClusterDesign, Factor

type Level = Literal["between", "within", "both"]

MAX_SIGN_BLOCKS = 64
# Beyond this many products per permutation, the effects are sign-flipped in blocks instead.
MAX_PERMUTATION_PRODUCTS = 3_000_000
MAX_BATCH_VALUES = 4_000_000
MAX_BATCH_SIZE = 256
FIRST_BATCH_SIZE = 24
CALIBRATION_DRAWS = 6
CALIBRATION_COLUMNS = 16


def draw_permutations(block: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw permutations that keep each index inside its block, shape (count, len(block))."""
    if not block.any():
        return rng.permuted(np.tile(np.arange(len(block)), (count, 1)), axis=1)
    order = np.argsort(block + rng.random((count, len(block))), axis=1)
    return order[:, block.argsort(kind="stable").argsort()]


def draw_signs(shape: int | tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    return 2 * rng.integers(2, size=shape).astype(np.float32) - 1


class Component:
    """One additive part of y, and the way that it is randomized.

    Attributes:
        values: A row for each unit, if `is_effect`, and otherwise the residual of each row.
        sign_block: The block of each unit that shares one sign, or None to permute the units.
        scale: Restores the variance that randomizing and then residualizing would remove.
    """

    def __init__(
        self,
        values: np.ndarray,
        factor: Factor,
        design: ClusterDesign,
        rng: np.random.Generator,
        *,
        is_effect: bool,
        is_permuted: bool,
    ) -> None:
        self.values, self.factor, self.is_effect = values, factor, is_effect
        self.design, self.rng, self.scale = design, rng, 1.0
        self.sign_block = None if is_permuted else factor.rank % MAX_SIGN_BLOCKS
        if design.is_conditional or len(design.factors) > 1 or (is_effect and not is_permuted):
            columns = slice(None, None, -(-values.shape[1] // CALIBRATION_COLUMNS))
            signs = draw_signs((CALIBRATION_DRAWS, MAX_SIGN_BLOCKS), rng)
            draws = np.hstack([self._randomize_values(columns, each) for each in signs])
            total, retained = (
                design.compute_mean((each**2).sum(axis=1))
                for each in (draws, self._project_rows(draws))
            )
            self.scale = float(np.sqrt(total / retained)) if retained > 1e-3 * total else 1.0

    def draw_rows(self, block_signs: np.ndarray) -> np.ndarray:
        """Draw this part of one surrogate, for every row."""
        return self.scale * self._project_rows(self._randomize_values(slice(None), block_signs))

    def _randomize_values(self, columns: slice, block_signs: np.ndarray) -> np.ndarray:
        values, unit = self.values[:, columns], self.factor.unit
        if self.sign_block is None:
            order = draw_permutations(self.factor.exchangeability_block, 1, self.rng)[0]
            return values[order[unit]]
        signs = block_signs[self.sign_block][unit, None]
        return signs * (values[unit] if self.is_effect else values)

    def _project_rows(self, rows: np.ndarray) -> np.ndarray:
        """Impose the constraints that the observed part satisfies."""
        if not self.is_effect and len(self.design.factors) > 1:
            rows = self.design.decompose_effects(rows)[1]
        return self.design.residualize_columns(rows)


def draw_surrogates(
    y: np.ndarray, design: ClusterDesign, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield surrogates of the residualized columns `y`, without end."""
    effects, residuals = design.decompose_effects(y)
    components = [
        Component(
            effect, factor, design, rng, is_effect=True, is_permuted=design.can_permute(factor)
        )
        for factor, effect in zip(design.factors, effects, strict=True)
    ]
    if design.has_repeats:
        components.append(
            Component(residuals, design.groups, design, rng, is_effect=False, is_permuted=False)
        )
    while True:
        signs = {factor: draw_signs(MAX_SIGN_BLOCKS, rng) for factor in design.factors}
        yield reduce(add, (each.draw_rows(signs[each.factor]) for each in components))


class CovarianceNull:
    """The cross-covariance of residualized x and y, and its distribution over surrogates.

    Sums over each unit are taken once, so that a draw costs nothing per row.
    """

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        design: ClusterDesign,
        rng: np.random.Generator,
        level: Level = "both",
    ) -> None:
        x, y = x.astype(np.float32), y.astype(np.float32)
        self._rng, self._shape = rng, (x.shape[1], y.shape[1])
        self._permuted: list[tuple[np.ndarray, Component]] = []
        self._block_sums: dict[Factor, np.ndarray] = {}
        self.observed = np.zeros(self._shape, np.float32)
        (x_effects, x_residuals), (y_effects, y_residuals) = map(design.decompose_effects, (x, y))
        # The error of the covariates' fit enters the effects and the residuals alike, which makes
        # their cross-covariances correlate. Sign flips leave that out.
        within_fraction = (x_residuals**2).sum() / ((x**2).sum() + 1e-12)
        coupling = 4 * within_fraction * (1 - within_fraction) * (level == "both")
        coupling *= design.basis.shape[1] / design.row_count
        self._inflation = np.float32(np.sqrt(1 + design.leakage + max(coupling, 0)))
        if level != "within" and design.layout.exchangeable:
            for factor, x_effect, y_effect in zip(
                design.factors, x_effects, y_effects, strict=True
            ):
                is_cheap = x_effect.size * y.shape[1] <= MAX_PERMUTATION_PRODUCTS
                is_permuted = is_cheap and design.can_permute(factor)
                component = Component(
                    y_effect, factor, design, rng, is_effect=True, is_permuted=is_permuted
                )
                self._add_component(x_effect, factor.weight_totals / design.row_count, component)
        if level != "between" and design.has_repeats:
            component = Component(
                y_residuals, design.groups, design, rng, is_effect=False, is_permuted=False
            )
            self._add_component(x_residuals, design.weights / design.row_count, component)

    def draw_batches(self) -> Iterator[np.ndarray]:
        """Yield batches of growing size, of shape (batch_size, x_width, y_width), without end."""
        block_sums = np.vstack(
            [np.zeros((0, self.observed.size), np.float32), *self._block_sums.values()]
        )
        size = max([self.observed.size, *(each.values.size for _, each in self._permuted)])
        limit, count = np.clip(MAX_BATCH_VALUES // size, 1, MAX_BATCH_SIZE), FIRST_BATCH_SIZE
        while True:
            count = int(min(count, limit))
            batch = draw_signs((count, len(block_sums)), self._rng) @ block_sums
            batch = batch.reshape(count, *self._shape)
            for weighted_x, component in self._permuted:
                order = draw_permutations(component.factor.exchangeability_block, count, self._rng)
                # One matrix product serves the whole batch.
                stacked = component.values[order.T].reshape(len(weighted_x), -1)
                product = (weighted_x.T @ stacked).reshape(self._shape[0], count, -1)
                batch += product.transpose(1, 0, 2)
            yield batch * self._inflation
            count *= 2

    def _add_component(self, x: np.ndarray, weights: np.ndarray, component: Component) -> None:
        weighted_x, y = x * weights.astype(np.float32)[:, None], component.values
        self.observed += weighted_x.T @ y
        weighted_x *= component.scale
        if component.sign_block is None:
            self._permuted.append((weighted_x, component))
            return
        block = component.sign_block[slice(None) if component.is_effect else component.factor.unit]
        members = np.split(block.argsort(kind="stable"), np.bincount(block).cumsum()[:-1])
        sums = np.array([(weighted_x[rows].T @ y[rows]).ravel() for rows in members])
        self._block_sums[component.factor] = self._block_sums.get(component.factor, 0) + sums


def draw_label_permutations(
    design: ClusterDesign, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield, for each row, the row whose label it takes. A label has no sign to flip.

    Each group takes the labels of another in their order, and repeats them if they run out. With
    items, that order is by a random permutation of the items. Where groups span substrata, rows
    are permuted within substrata instead.
    """
    groups, item = design.groups, design.layout.item
    while not groups.is_nested:
        yield draw_permutations(design.layout.substratum, 1, rng)[0]
    starts = groups.sizes.cumsum() - groups.sizes
    order = np.arange(design.row_count) if item is None else item
    position = np.lexsort((order, groups.unit)).argsort() - starts[groups.unit]
    while True:
        donor = draw_permutations(groups.exchangeability_block, 1, rng)[0][groups.unit]
        donor_order = order if item is None else rng.permutation(item.max() + 1)[item]
        # A group that keeps its own labels is rotated, which breaks the pairing as well.
        offset = (donor == groups.unit) * rng.integers(groups.sizes)[groups.unit]
        rows = np.lexsort((donor_order, groups.unit))
        yield rows[starts[donor] + (position + offset) % groups.sizes[donor]]
