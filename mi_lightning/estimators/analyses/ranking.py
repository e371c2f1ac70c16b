"""Rank columns by their MI with a target, and select a short list of non-redundant ones."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from mi_lightning.errors import InputError, build_unknown_name_error
from mi_lightning.estimates import ALPHA, decide_verdict
from mi_lightning.estimators.analyses.column_analysis import ColumnAnalysis, group_columns
from mi_lightning.estimators.analyses.defaults import DEFAULT_SELECTED_COUNT
from mi_lightning.estimators.analyses.inputs import Frames, check_integer, convert_arguments
from mi_lightning.estimators.calibrated.estimator import CalibratedEstimator
from mi_lightning.estimators.multiple_testing import (
    DEFAULT_PERMUTATIONS,
    adjust_by_max_statistic,
    adjust_false_discovery_rate,
    compute_permutation_p_values,
    scale_permutations,
)
from mi_lightning.estimators.roles import MAX_VALUES
from mi_lightning.estimators.transforms import compute_normal_scores
from mi_lightning.estimators.variables import convert_to_floats
from mi_lightning.progress import show_progress

type Correction = Literal["max", "fdr"]

CORRECTIONS = ("max", "fdr")
RANKING_PERMUTATIONS, MAX_FDR_PERMUTATIONS = 999, 19_999
# Each step of the forward selection estimates this many columns, those with the best test scores.
SELECTION_CANDIDATES = 2
TABLE_COLUMNS = ["mi", "low", "high", "p_value", "p_adjusted", "verdict", "direction"]
TABLE_COLUMNS += ["correlation", "step", "adds", "adds_low", "adds_high", "rows", "speakers"]


def rank_features(
    x: Any,
    y: Any,
    *,
    groups: Any = None,
    given: Any = None,
    covariates: Any = None,
    items: Any = None,
    sequences: Any = None,
    seed: int = 0,
    correction: Correction = "max",
    permutations: int | None = None,
    max_selected: int = DEFAULT_SELECTED_COUNT,
) -> pd.DataFrame:
    """Estimate and test the MI of each column of `x` with the target `y`, in nats.

    Args:
        x: Numeric columns. Each keeps nearly all the rows in which it has a value.
        y: A label, or numeric columns. It and the design arguments are as in `estimate`.
        correction: `max` controls the family-wise error rate by a max-statistic permutation test,
            and `fdr` the false discovery rate.
        permutations: By default 999, and for `fdr` enough for one discovery among all the columns.
        max_selected: The maximum length of the list of non-redundant columns.

    Returns:
        A data frame indexed by column name, or by position for an array, with the largest MI first:

        - `mi`, `low`, `high`: The estimate and its 95% interval, which is not corrected.
        - `p_value`, `p_adjusted`, `verdict`: The verdict follows from the corrected p-value.
        - `direction`: `increasing`, `decreasing`, `highest in CLASS` or `nonlinear`, where
          `p_value` is below 0.05. `correlation` is the partial correlation of normal scores.
        - `step`: The position, from 1, in the list of non-redundant columns. `adds`, `adds_low` and
          `adds_high` give the column's MI conditional on those of the earlier steps.
        - `rows`, `speakers`: The sample of that column.

        Its `attrs` hold `permutations`, `covariates` and `notes`.

    Example:
        >>> x = np.random.default_rng(0).standard_normal((500, 20))
        >>> rank_features(x, x[:, 7] ** 2 + x[:, 3] / 2).index[:2].tolist()
        [7, 3]
    """
    if correction not in CORRECTIONS:
        raise build_unknown_name_error("correction", str(correction), CORRECTIONS)
    check_integer("max_selected", max_selected, 0)
    design = {"groups": groups, "given": given, "covariates": covariates, "items": items}
    frames = convert_arguments(x=x, y=y, **design, sequences=sequences)
    names = frames["x"].columns
    values = convert_to_floats(frames.pop("x"), "x")
    if values.size > MAX_VALUES:
        raise InputError(
            f"x has {values.size:,} values, and a ranking takes {MAX_VALUES:,}. Pass a random "
            f"{MAX_VALUES // len(names):,} of the rows."
        )
    if permutations is None:
        scaled = min(scale_permutations(RANKING_PERMUTATIONS, len(names)), MAX_FDR_PERMUTATIONS)
        permutations = scaled if correction == "fdr" else RANKING_PERMUTATIONS
    CalibratedEstimator(seed=seed, permutations=permutations)  # Validates both.
    rng = np.random.default_rng(seed)

    with threadpool_limits(1, "blas"), show_progress("Ranking the columns"):
        analyses, scores = _test_columns(values, frames, permutations, rng)
        p_values = compute_permutation_p_values(scores)
        is_max = correction == "max"
        p_adjusted = (
            adjust_by_max_statistic(scores) if is_max else adjust_false_discovery_rate(p_values)
        )
        tests = pd.DataFrame({"p_value": p_values, "p_adjusted": p_adjusted})
        table = tests.join(_estimate_columns(analyses, tests))
        table = table.sort_values(["mi", "p_value"], ascending=[False, True], kind="stable")
        table["verdict"] = [_decide_column_verdict(row) for row in table.itertuples()]
        steps = list(_select_columns(values, frames, table, max_selected, rng))
    selection = pd.DataFrame(
        steps, columns=["column", "adds", "adds_low", "adds_high"], dtype=float
    )
    selection["step"] = pd.array(range(1, len(steps) + 1), "Int64")
    table = table.join(selection.set_index(selection.pop("column").astype(int)))[TABLE_COLUMNS]
    table = table.fillna({"rows": 0, "speakers": 0})
    table = table.astype({"rows": int, "speakers": int, "direction": "str"})

    labels = x.columns if isinstance(x, pd.DataFrame) else pd.RangeIndex(len(names))
    table.index = (names if isinstance(x, pd.Series) else labels)[table.index].rename("column")
    table.attrs = {
        "permutations": int(permutations),
        "covariates": list(analyses[0].valid.covariates),
        "notes": _list_notes(analyses, table, len(values)),
    }
    return table


def score_features(x: Any, y: Any, **design: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's MI with `y` and its uncorrected p-value, for scikit-learn's selectors.

    Those pass no design, so bind one with `functools.partial(score_features, groups=speakers)`.
    The keyword arguments are those of `rank_features`.
    """
    columns = convert_to_floats(x, "x")
    design.setdefault("max_selected", 0)
    table = rank_features(columns, y, **design).sort_index()
    return table["mi"].fillna(0).to_numpy(), table["p_value"].to_numpy()


def _test_columns(
    values: np.ndarray, frames: Frames, permutations: int, rng: np.random.Generator
) -> tuple[list[ColumnAnalysis], np.ndarray]:
    """Return the analyses and all test scores. A column with too few values has no analysis."""
    analyses, scores = [], np.full((permutations + 1, values.shape[1]), -np.inf, np.float32)
    for indices in group_columns(values):
        try:
            analysis = ColumnAnalysis(values, indices, frames, rng)
        except InputError:
            # The first set has the most rows, so its error is not a matter of sparse columns.
            if not analyses:
                raise
            continue
        analyses.append(analysis)
        scores[:, indices] = analysis.compute_scores(permutations)
    return analyses, scores


def _estimate_columns(analyses: list[ColumnAnalysis], tests: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(
        each.estimate_columns(tests) for each in analyses if tests.index.isin(each.indices).any()
    )


def _decide_column_verdict(row: Any) -> str:
    return decide_verdict(
        mi=row.mi,
        high=None if np.isnan(row.high) else row.high,
        p_value=row.p_adjusted,
        entropy=row.entropy if np.isfinite(row.entropy) else None,
    )


def _select_columns(
    values: np.ndarray, frames: Frames, table: pd.DataFrame, count: int, rng: np.random.Generator
) -> Iterator[tuple[int, float, float, float]]:
    """Select forward among the dependent columns, while one passes the max-statistic test.

    The selected columns join the covariates. Yield each one's index, and its MI conditional on
    the earlier ones, with its interval.
    """
    candidates = table[table["verdict"].isin(["dependent", "infinite"])]
    remaining, covariates = candidates.index.to_numpy(), frames.get("covariates", pd.DataFrame())
    for step in range(1, count + 1):
        if candidates.empty:
            return
        index = int(candidates["mi"].idxmax())
        mi, low, high = candidates.loc[index, ["mi", "low", "high"]]
        yield index, mi, low, high
        remaining = remaining[remaining != index]
        if step == count or mi == np.inf or not len(remaining):
            return
        covariates = covariates.assign(**{f"selected {step}": _score_column(values[:, index])})
        try:
            analyses, scores = _test_columns(
                values[:, remaining], frames | {"covariates": covariates}, DEFAULT_PERMUTATIONS, rng
            )
        except InputError:
            return  # The rows cannot support another covariate.
        p_values = adjust_by_max_statistic(scores)
        best = np.argsort(-scores[0], kind="stable")[:SELECTION_CANDIDATES]
        if not len(best := best[p_values[best] < ALPHA]):
            return
        tests = pd.DataFrame({"p_value": p_values[best], "p_adjusted": p_values[best]}, best)
        candidates = _estimate_columns(analyses, tests)
        candidates = candidates.set_axis(remaining[candidates.index])
        candidates = candidates[candidates["mi"] > 0]


def _score_column(column: np.ndarray) -> np.ndarray:
    """Return normal scores, which makes every monotone function of the column redundant."""
    scores, is_present = np.full(len(column), np.nan), np.isfinite(column)
    scores[is_present] = compute_normal_scores(column[is_present, None])[:, 0]
    return scores


def _list_notes(analyses: list[ColumnAnalysis], table: pd.DataFrame, row_count: int) -> list[str]:
    notes = list(dict.fromkeys(note for each in analyses for note in each.valid.notes))
    # The validation saw a single column of x, so its remarks on x do not hold for the others.
    notes = [note for note in notes if not note.startswith("x ")]
    if (fewest := table["rows"].min()) < row_count:
        notes.append(f"Some values are missing, so a column has as few as {fewest} of the rows.")
    if table["low"].isna().all():
        notes.append("There are too few independent units for intervals, so mi is rough.")
    return notes
