"""The combination of the strata's fits into one estimate, interval and p-value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse, special

from mi_lightning.estimates import ALPHA, MAX_UNDETECTED_NATS
from mi_lightning.estimators.calibrated.stratum import StratumFit
from mi_lightning.estimators.calibrated.uncertainty import UncertainEstimate
from mi_lightning.estimators.validation import ValidatedInput

MIN_INTERVAL_UNITS = 8


@dataclass(frozen=True)
class Interval:
    """An unclipped value, its standard error, and how far its 95% interval reaches each way."""

    value: float
    standard_error: float
    below: float
    above: float


@dataclass(frozen=True)
class StratifiedFit:
    """The fits of some strata.

    Attributes:
        rows: The row indices of each stratum.
        units: For each factor that strata may share, groups or items, the distinct units in each
            stratum.
    """

    fits: Sequence[StratumFit]
    rows: Sequence[np.ndarray]
    units: Sequence[Sequence[np.ndarray]] = ()

    @classmethod
    def from_strata(cls, fits: Sequence[StratumFit], valid: ValidatedInput) -> Self:
        """Combine one fit for each of `valid.strata`."""
        rows = [each.rows for each in valid.strata]
        factors = [each for each in (valid.unit, valid.item) if each is not None and len(rows) > 1]
        return cls(fits, rows, [[np.unique(factor[each]) for each in rows] for factor in factors])

    @cached_property
    def weights(self) -> np.ndarray:
        sizes = np.array([len(each) for each in self.rows])
        return sizes / sizes.sum()

    @cached_property
    def overlap(self) -> np.ndarray:
        """The fraction of their units that each two strata have in common, for the worse factor."""
        overlap = np.eye(len(self.fits))
        for units in self.units:
            counts = np.array([len(each) for each in units])
            indices = np.repeat(np.arange(len(counts)), counts), np.concatenate(units)
            incidence = sparse.csr_array((np.repeat(counts**-0.5, counts), indices))
            overlap = np.maximum(overlap, (incidence @ incidence.T).toarray())
        return overlap

    @property
    def unit_count(self) -> int:
        distinct_counts = (len(np.unique(np.concatenate(each))) for each in self.units)
        return min([sum(fit.unit_count for fit in self.fits), *distinct_counts])

    @property
    def has_interval(self) -> bool:
        return self.unit_count >= MIN_INTERVAL_UNITS

    def average_estimates(self, estimates: Sequence[UncertainEstimate]) -> Interval:
        """Average one estimate for each stratum by rows. Strata err together as they overlap."""
        errors = self.weights * [each.standard_error for each in estimates]
        variance = errors @ self.overlap @ errors
        # Satterthwaite's degrees of freedom.
        spread = errors**2 / [fit.freedom for fit in self.fits] @ self.overlap**2 @ errors**2
        freedom = min(variance**2 / spread, max(self.unit_count - 1, 1)) if spread else 1
        half_width = special.stdtrit(freedom, 1 - ALPHA / 2) * np.sqrt(variance)
        values, lower, upper = np.array(
            [(each.value, each.lower_allowance, each.upper_allowance) for each in estimates]
        ).T
        # A stratum with too few units for an interval of its own may be wrong by its whole value.
        shortage = np.clip([1 - fit.unit_count / MIN_INTERVAL_UNITS for fit in self.fits], 0, 1)
        bias_bound = shortage * np.maximum(np.abs(values), MAX_UNDETECTED_NATS * (errors > 0))
        below, above = (float(half_width + self.weights @ (a + bias_bound)) for a in (lower, upper))
        return Interval(float(self.weights @ values), float(np.sqrt(variance)), below, above)

    def combine_p_values(self) -> float:
        """Combine by the rule of Simes (1986), which holds when strata share speakers.

        Independent strata are also combined by Fisher's rule, which gains from weak evidence in
        many of them, and the smaller p-value is doubled.
        """
        p_values, count = np.sort([fit.p_value for fit in self.fits]), len(self.fits)
        simes = (p_values * count / np.arange(1, count + 1)).min()
        if count == 1 or np.count_nonzero(self.overlap) > count:
            return float(simes)
        return float(min(1, 2 * simes, 2 * special.chdtrc(2 * count, -2 * np.log(p_values).sum())))
