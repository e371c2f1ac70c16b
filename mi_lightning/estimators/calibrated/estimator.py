"""The default estimator: fit each stratum, choose the coding, and build the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import NamedTuple

import numpy as np
from scipy import special

from mi_lightning.errors import InputError
from mi_lightning.estimates import ALPHA, Result
from mi_lightning.estimators.base import EstimatorInput
from mi_lightning.estimators.calibrated.aggregation import StratifiedFit
from mi_lightning.estimators.calibrated.codebooks import combine_codebooks, split_codebooks
from mi_lightning.estimators.calibrated.design import RowLayout, renumber_codes
from mi_lightning.estimators.calibrated.independence import MIN_PERMUTATIONS
from mi_lightning.estimators.calibrated.result_builder import build_result
from mi_lightning.estimators.calibrated.stratum import StratumFit, fit_stratum
from mi_lightning.estimators.covariates import build_covariate_basis
from mi_lightning.estimators.multiple_testing import DEFAULT_PERMUTATIONS
from mi_lightning.estimators.strata import MIN_ROWS, Stratum
from mi_lightning.estimators.validation import ValidatedInput, validate_input
from mi_lightning.estimators.variables import Variable
from mi_lightning.progress import show_progress

type Memo = Callable[[Callable[..., StratumFit]], Callable[..., StratumFit]]

# The richer models are fitted for each coding whose linear held-out MI is this close to the best.
CLOSE_CODING_FRACTION, CLOSE_CODING_NATS = 0.1, 0.03
MAX_ORDERED_ENTROPY_FRACTION = 0.8
MAX_CODING_ROWS, SCREENING_ROWS = 20_000, 4000


class _Coding(NamedTuple):
    x: Variable
    y: Variable
    fit: StratifiedFit


@dataclass(frozen=True, kw_only=True)
class CalibratedEstimator:
    """The calibrated estimate, with an interval and a test. docs/method.md describes it.

    Attributes:
        permutations: The p-value can fall to 1 / (permutations + 1).
        memo: A decorator, such as `joblib.Memory.cache`, for the function that fits a stratum.
    """

    seed: int = 0
    permutations: int = DEFAULT_PERMUTATIONS
    memo: Memo | None = None

    def __post_init__(self) -> None:
        for name, minimum in ("seed", 0), ("permutations", MIN_PERMUTATIONS):
            if not isinstance(value := getattr(self, name), Integral) or value < minimum:
                raise InputError(
                    f"{name} must be a whole number of at least {minimum}, not {value!r}."
                )

    def estimate_mi(self, data: EstimatorInput) -> Result:
        if not (codebooks := split_codebooks(data, self._estimate_pair)):
            return self._estimate_pair(data)
        finer = replace(self, permutations=(self.permutations + 1) * len(codebooks) - 1)
        results = {name: finer._estimate_pair(each) for name, each in codebooks.items()}
        result = combine_codebooks(results, 1 / (self.permutations + 1))
        return replace(result, permutations=int(self.permutations))

    def _estimate_pair(self, data: EstimatorInput) -> Result:
        valid = validate_input(data)
        pairs, floor = valid.coding_pairs, 1 / (self.permutations + 1)
        if len(pairs) > 1 and len(valid.rows) > MAX_CODING_ROWS:
            pairs = self._screen_codings(valid)
        codings = [self._fit_coding(x, y, valid, refine=len(pairs) == 1) for x, y in pairs]
        # Bonferroni's correction allows for the choice of coding.
        p_value = len(valid.coding_pairs) * min(each.fit.combine_p_values() for each in codings)
        p_value = float(np.clip(p_value, floor, 1))
        if len(pairs) > 1 and p_value < ALPHA:
            close = _select_close_codings(codings)
            refined = [self._fit_coding(x, y, valid, refine=True) for x, y, _ in close]
            codings = [max(refined, key=_compute_held_out_mi)]
        results = [build_result(x, y, valid, fit, p_value, floor) for x, y, fit in codings]
        # Without dependence there is no fit to choose by. The unordered coding comes last and
        # bounds every other, so it is reported unless it leaves the question open.
        index = max(range(len(results)), key=lambda i: (results[i].verdict != "too_few", i))
        chosen = {
            variable.names[0]: "unordered" if variable.is_label else "ordered"
            for variable, options in ((codings[index].x, valid.x), (codings[index].y, valid.y))
            if len(options) > 1
        }
        notes = [
            f"{name} was fitted as ordered and as unordered, and is reported as {coding}."
            for name, coding in chosen.items()
        ]
        result = results[index]
        return replace(
            result, permutations=int(self.permutations), codings=chosen, notes=result.notes + notes
        )

    def _screen_codings(self, valid: ValidatedInput) -> list[tuple[Variable, Variable]]:
        """Drop the ordered codings that lose on a subsample. A table is cheap at any size."""
        step = -(-len(valid.rows) // SCREENING_ROWS)
        strata = [
            replace(s, rows=s.rows[::step], substratum=renumber_codes(s.substratum[::step]))
            if len(s.rows) > step * MIN_ROWS
            else s
            for s in valid.strata
        ]
        sample = replace(valid, strata=strata)
        codings = [
            self._fit_coding(x, y, valid if x.is_label and y.is_label else sample, refine=False)
            for x, y in valid.coding_pairs
        ]
        close = _select_close_codings(codings)
        tables = [each for each in close if each.x.is_label and each.y.is_label]
        # With this many rows, a table that holds out as well as an ordered coding loses nothing.
        return [(x, y) for x, y, _ in tables or close]

    def _fit_coding(
        self, x: Variable, y: Variable, valid: ValidatedInput, *, refine: bool
    ) -> _Coding:
        """Fit each stratum from its own rows alone, so that `memo` can share it between jobs."""
        fit = self.memo(fit_stratum) if self.memo else fit_stratum
        # One stratum or coding must be able to reach the floor after the correction for all.
        test_count = len(valid.coding_pairs) * (
            1 if len(valid.strata) == 1 else 2 * len(valid.strata)
        )
        permutations = int(self.permutations + 1) * 2 ** (test_count - 1).bit_length() - 1
        fits = []
        with show_progress("Fitting", len(valid.strata)) as advance:
            for stratum in valid.strata:
                variables = x.select_rows(stratum.rows), y.select_rows(stratum.rows)
                layout = build_layout(stratum, valid)
                fits.append(fit(*variables, *layout, int(self.seed), permutations, refine=refine))
                advance()
        return _Coding(x, y, StratifiedFit.from_strata(fits, valid))


def build_layout(stratum: Stratum, valid: ValidatedInput) -> tuple[RowLayout, np.ndarray | None]:
    """Return the stratum's layout and, if it has no known units, the series of each row."""
    rows, series = stratum.rows, None
    group = np.zeros(len(rows), int) if valid.unit is None else renumber_codes(valid.unit[rows])
    item = None if valid.item is None else renumber_codes(valid.item[rows])
    if not group.any():
        series = group if valid.speaker is None else renumber_codes(valid.speaker[rows])
        group = np.arange(len(rows))
    basis = np.zeros((len(rows), 0))
    if valid.covariates:
        basis = build_covariate_basis([each[rows] for each in valid.covariates.values()], group)
    item = item if item is not None and 0 < item.max() < len(rows) - 1 else None
    return RowLayout(group, stratum.substratum, basis, item), series


def _select_close_codings(codings: list[_Coding]) -> list[_Coding]:
    best = max(map(_compute_held_out_mi, codings))
    threshold = best - CLOSE_CODING_FRACTION * abs(best) - CLOSE_CODING_NATS
    return [each for each in codings if _compute_held_out_mi(each) >= threshold]


def _compute_held_out_mi(coding: _Coding) -> float:
    """Cap an ordered coding, whose Gaussian MI overshoots as it nears the entropy of the values."""
    limits = [
        special.entr(np.bincount(label.values) / len(label.values)).sum()
        * MAX_ORDERED_ENTROPY_FRACTION
        for label in (
            each.convert_to_label()
            for each in (coding.x, coding.y)
            if not each.is_label and each.width == 1
        )
    ]
    return min(
        [float(coding.fit.weights @ [each.held_out_mi for each in coding.fit.fits]), *limits]
    )
