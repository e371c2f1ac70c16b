"""An estimate with its sampling error and bias bounds, closed under addition."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class UncertainEstimate:
    """An amount of information in nats, not yet clipped at 0.

    Attributes:
        block_influence: The jackknife influence of each block, shape (block_count,). Estimates
            from the same rows share their blocks, so sums and differences are paired.
        extra_variance: Sampling variance that the blocks do not show.
        lower_allowance, upper_allowance: How far bias may put the truth below or above `value`.
    """

    value: float
    block_influence: np.ndarray
    extra_variance: float = 0.0
    lower_allowance: float = 0.0
    upper_allowance: float = 0.0

    @property
    def standard_error(self) -> float:
        return float(np.sqrt(self.block_influence @ self.block_influence + self.extra_variance))

    def add_bias(self, shift: float = 0.0, *, lower: float = 0.0, upper: float = 0.0) -> Self:
        """Move the value by `shift`, and widen the allowances by `lower` and `upper`."""
        return self + type(self)(shift, 0 * self.block_influence, 0.0, lower, upper)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.value + other.value,
            self.block_influence + other.block_influence,
            self.extra_variance + other.extra_variance,
            self.lower_allowance + other.lower_allowance,
            self.upper_allowance + other.upper_allowance,
        )

    def __mul__(self, factor: float) -> Self:
        allowances = abs(factor) * self.lower_allowance, abs(factor) * self.upper_allowance
        return type(self)(
            factor * self.value,
            factor * self.block_influence,
            factor**2 * self.extra_variance,
            *(allowances if factor >= 0 else allowances[::-1]),
        )

    def __sub__(self, other: Self) -> Self:
        return self + other * -1
