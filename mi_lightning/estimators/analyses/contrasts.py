"""Sums and differences of estimates, with an interval and a test."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import special

from mi_lightning.estimates import ALPHA, Result
from mi_lightning.estimators.calibrated.aggregation import Interval, StratifiedFit

# Coefficients, each with the estimate that it multiplies.
type Terms = Sequence[tuple[int, Result]]

LOWER_BOUND_NOTE = "An estimate is a lower bound, so the comparison is one of the fitted models."


class Contrast(float):
    """A linear combination of estimates, in nats. It is a float, with its uncertainty attached.

    Attributes:
        low, high: The 95% interval. None if an estimate has no interval.
        p_value: For the hypothesis that the contrast is 0. It is below 0.05 exactly when the
            interval excludes 0.
    """

    low: float | None = None
    high: float | None = None
    standard_error: float | None = None
    p_value: float | None = None

    @classmethod
    def from_interval(
        cls, value: float, interval: Interval, freedom: float, minimum: float = -np.inf
    ) -> Self:
        """Attach `interval`, widened to contain `value`, which may come from clipped estimates."""
        contrast = cls(value)
        low = min(interval.value - interval.below, value)
        high = max(interval.value + interval.above, value)
        contrast.low, contrast.high = float(max(low, minimum)), float(high)
        contrast.standard_error = interval.standard_error
        # The arm that points to 0 includes the allowance for bias, so the test does too.
        arm = interval.value - low if interval.value > 0 else high - interval.value
        score = special.stdtrit(freedom, 1 - ALPHA / 2) * abs(interval.value) / max(arm, 1e-12)
        is_possible = interval.value > minimum
        contrast.p_value = float(2 * special.stdtr(freedom, -score)) if is_possible else 1.0
        return contrast

    def __repr__(self) -> str:
        interval = "" if self.low is None else f", 95% interval {self.low:z.3f} to {self.high:z.3f}"
        return f"<{self:z.3f} nats{interval}>"

    def __str__(self) -> str:
        return str(float(self))


class Comparison(ABC):
    """Estimates with a `difference`, whose interval and test are also attributes of the whole."""

    if TYPE_CHECKING:

        @property
        def difference(self) -> Contrast | None: ...

    @abstractmethod
    def list_values(self) -> list[tuple[Any, Result | Contrast | None]]:
        """List each estimate and contrast with its name."""

    @property
    def low(self) -> float | None:
        return None if self.difference is None else self.difference.low

    @property
    def high(self) -> float | None:
        return None if self.difference is None else self.difference.high

    @property
    def p_value(self) -> float | None:
        return None if self.difference is None else self.difference.p_value

    @property
    def lower_bound(self) -> bool:
        """Whether an estimate is a lower bound, so that the contrasts compare fitted models."""
        return any(isinstance(each, Result) and each.lower_bound for _, each in self.list_values())

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each estimate and contrast, with its interval and p-value."""
        rows = {
            name: (float(value), value.low, value.high, value.p_value)
            for name, value in self.list_values()
            if value is not None
        }
        columns = ["nats", "low", "high", "p_value"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns, dtype=float)

    def __repr__(self) -> str:
        table = self.to_frame().to_string(float_format="{:z.3f}".format)
        results = (each for _, each in self.list_values() if isinstance(each, Result))
        notes = dict.fromkeys(note for result in results for note in result.notes)
        return "\n".join([table, *notes, *[LOWER_BOUND_NOTE] * self.lower_bound])


def has_uncertainty(results: Sequence[Result]) -> bool:
    """Return whether all are finite results of the calibrated estimator, with intervals."""
    return all(
        isinstance(each.uncertainty, StratifiedFit) and each.low is not None and each.mi != np.inf
        for each in results
    )


def count_freedom(fit: StratifiedFit) -> float:
    return max(min(sum(each.freedom for each in fit.fits), fit.unit_count - 1), 1)


def compute_interval(fit: StratifiedFit) -> Interval:
    return fit.average_estimates([each.estimate for each in fit.fits])


def combine_estimates(terms: Terms) -> Interval:
    """Combine estimates from the same rows. They are paired where their jackknife blocks agree.

    Otherwise the arms of their intervals add, which holds for any correlation between them.
    """
    signs, fits = [sign for sign, _ in terms], [result.uncertainty for _, result in terms]
    if all(_share_blocks(fits[0], other) for other in fits[1:]):
        strata = zip(*(fit.fits for fit in fits), strict=True)
        return fits[0].average_estimates(
            [
                reduce(add, (each.estimate * sign for sign, each in zip(signs, parts, strict=True)))
                for parts in strata
            ]
        )
    intervals = list(zip(signs, map(compute_interval, fits), strict=True))
    return Interval(
        sum(sign * each.value for sign, each in intervals),
        sum(each.standard_error for _, each in intervals),
        sum(each.below if sign > 0 else each.above for sign, each in intervals),
        sum(each.above if sign > 0 else each.below for sign, each in intervals),
    )


def _share_blocks(first: StratifiedFit, second: StratifiedFit) -> bool:
    return len(first.fits) == len(second.fits) and all(
        np.array_equal(a.block, b.block)
        and a.estimate.block_influence.shape == b.estimate.block_influence.shape
        for a, b in zip(first.fits, second.fits, strict=True)
    )
