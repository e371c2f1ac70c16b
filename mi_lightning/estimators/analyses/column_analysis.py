"""The test and the estimate of every column, over strata and patterns of missing values."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mi_lightning.errors import InputError
from mi_lightning.estimates import ALPHA, InsufficientDataError
from mi_lightning.estimators.analyses.column_estimates import estimate_columns
from mi_lightning.estimators.analyses.column_sample import ColumnSample, prepare_sample
from mi_lightning.estimators.analyses.column_tests import compute_column_scores
from mi_lightning.estimators.analyses.directions import describe_directions
from mi_lightning.estimators.analyses.inputs import Frames, intersect_complete_rows, select_input
from mi_lightning.estimators.calibrated.aggregation import StratifiedFit
from mi_lightning.estimators.calibrated.contributions import find_copies
from mi_lightning.estimators.calibrated.stratum import StratumFit
from mi_lightning.estimators.strata import Stratum
from mi_lightning.estimators.validation import ValidatedInput, validate_input
from mi_lightning.estimators.variables import Variable

# Columns share their complete rows if none then loses more than this fraction of its own.
MAX_SHARED_LOSS = 0.05
# A numeric target with repeated values is estimated as a label if a typical value has this many
# units, and otherwise as ordered. Both codings are tested.
MIN_UNITS_PER_CLASS = 10
MIN_ROWS_PER_TARGET_COLUMN = 4
CONFIRMED_P_VALUE = ALPHA / 10


class ColumnAnalysis:
    """Columns that are analyzed on the same rows.

    Attributes:
        indices: Their positions among all the columns.
        samples: One for each stratum.
        pooled: All strata together, each centered, which tests for an effect that they share.
    """

    def __init__(
        self, values: np.ndarray, indices: np.ndarray, frames: Frames, rng: np.random.Generator
    ) -> None:
        rows = intersect_complete_rows(frames.values()) & np.isfinite(values[:, indices]).all(
            axis=1
        )
        self.indices, self.values, self.rng = indices, values[rows][:, indices], rng
        # The design is planned for one column. That with the fewest ties shows duplicate rows best.
        tie_counts = (np.diff(np.sort(self.values, axis=0), axis=0) == 0).sum(axis=0)
        representative = pd.DataFrame({"x": values[:, indices[tie_counts.argmin()]]})
        self.target = frames["y"][rows]
        if not rows.any():
            raise InsufficientDataError("No row has a value for the target and for the columns.")
        self.valid = valid = validate_input(select_input({"x": representative} | frames, rows))
        self.codings = _order_codings(valid)
        strata = valid.strata
        self.samples = [prepare_sample(self.values, self.codings, s, valid, rng) for s in strata]
        self.pooled = self.samples[0]
        if len(strata) > 1:
            self.pooled = prepare_sample(
                self.values, self.codings, _pool_strata(strata), valid, rng
            )

    def compute_scores(self, permutations: int) -> np.ndarray:
        """Return the observed test scores and then the null ones, shape (1 + draws, columns).

        Samples draw their surrogates independently, which can only raise the null maximum.
        """
        scores = np.full((permutations + 1, len(self.indices)), -np.inf, np.float32)
        compute_column_scores(self.pooled, scores, 1.0, self.rng)
        for sample in self.samples if len(self.samples) > 1 else ():
            compute_column_scores(sample, scores, 1 / len(self.samples), self.rng)
        return scores

    def estimate_columns(self, tests: pd.DataFrame) -> pd.DataFrame:
        """Return the estimate, interval and direction of the columns that index `tests`.

        Args:
            tests: `p_value` and `p_adjusted`, by position among all the columns.
        """
        valid, tests = self.valid, tests.reindex(self.indices)
        p_values, p_adjusted = tests[["p_value", "p_adjusted"]].to_numpy().T
        is_requested, is_dependent = ~np.isnan(p_values), p_values < ALPHA
        is_confirmed = (p_values <= CONFIRMED_P_VALUE) | (p_adjusted < ALPHA)
        fit = _build_empty_fit(self.samples, valid)
        positions = np.flatnonzero(is_requested)
        estimates = {
            position: [each.estimate for each in fit.fits] for position in positions.tolist()
        }
        is_lower_bound = np.zeros(len(self.indices), bool)
        for stratum, sample in enumerate(self.samples):
            kept = is_requested[sample.indices]
            sample = replace(sample, columns=sample.columns[:, kept], indices=sample.indices[kept])
            outputs = estimate_columns(sample, is_dependent, is_confirmed, self.rng)
            for position, estimate, is_bound in outputs:
                estimates[position][stratum] = estimate
                is_lower_bound[position] |= is_bound

        intervals = [fit.average_estimates(each) for each in estimates.values()]
        value, below, above = np.array([(i.value, i.below, i.above) for i in intervals]).T
        entropy = float(fit.weights @ [each.entropy for each in fit.fits])
        mi = value.clip(0, entropy)
        low = np.maximum(np.minimum(value, entropy) - below, 0) * is_dependent[positions]
        high = np.where(is_lower_bound[positions], np.inf, np.minimum(mi + above, entropy))
        table = pd.DataFrame({"mi": mi, "low": low, "high": high}, positions)
        if not fit.has_interval:
            table[["low", "high"]] = np.nan
        x = Variable(self.values[:, positions], tuple(map(str, positions)))
        for copy in find_copies(x, valid.y[0]):
            table.loc[int(copy.x[0])] = np.inf
        speakers = valid.rows if valid.speaker is None else np.unique(valid.speaker[valid.rows])
        directions = describe_directions(self.pooled, self.target.iloc[valid.rows], table["mi"])
        table = table.join(directions).assign(
            rows=len(valid.rows), speakers=len(speakers), entropy=entropy
        )
        table["direction"] = table["direction"].where(is_dependent[positions])
        return table.set_axis(self.indices[positions])


def group_columns(values: np.ndarray) -> list[np.ndarray]:
    """Divide the columns into sets that can share their complete rows at little loss."""
    is_present = np.isfinite(values)
    counts, sets = is_present.sum(axis=0), []
    for column in np.argsort(-counts, kind="stable"):
        for members, shared in sets:
            merged = shared & is_present[:, column]
            if merged.sum() >= (1 - MAX_SHARED_LOSS) * counts[members[0]]:
                members.append(column)
                shared[:] = merged
                break
        else:
            sets.append(([column], is_present[:, column].copy()))
    return [np.sort(members) for members, _ in sets]


def _order_codings(valid: ValidatedInput) -> list[Variable]:
    """Return the target's codings, with the one to estimate first."""
    first, *others = valid.y
    row_count = min(len(stratum.rows) for stratum in valid.strata)
    if not first.is_label and first.width > max(row_count // MIN_ROWS_PER_TARGET_COLUMN, 1):
        raise InputError(
            f"y has {first.width} columns, and a ranking needs {MIN_ROWS_PER_TARGET_COLUMN} rows "
            f"for each, but a stratum has {row_count}. Rank against fewer columns or components."
        )
    if not others:
        return [first]
    label = others[0].values
    unit = np.arange(len(label)) if valid.unit is None else valid.unit
    unit_counts = np.bincount(np.unique(unit * (label.max() + 1) + label) % (label.max() + 1))
    is_label = np.median(unit_counts) >= MIN_UNITS_PER_CLASS * len(valid.strata)
    return [others[0], first] if is_label else [first, others[0]]


def _pool_strata(strata: list[Stratum]) -> Stratum:
    offsets = np.cumsum([0, *(each.substratum.max() + 1 for each in strata)])
    rows = np.concatenate([each.rows for each in strata])
    substratum = np.concatenate([s.substratum + o for s, o in zip(strata, offsets, strict=False)])
    return Stratum("all", np.sort(rows), substratum[rows.argsort()])


def _build_empty_fit(samples: list[ColumnSample], valid: ValidatedInput) -> StratifiedFit:
    """Return the strata with their sizes and entropies, and an estimate of 0 in each."""
    fits = [
        StratumFit.from_design(
            sample.design, sample.targets[0].entropy if sample.targets else np.inf
        )
        for sample in samples
    ]
    return StratifiedFit.from_strata(fits, valid)
