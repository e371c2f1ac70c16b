"""Stacks of token ids, one column for each codebook, which are estimated a codebook at a time."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from pandas.api import types

from mi_lightning.estimates import ALPHA, Result
from mi_lightning.estimators.base import EstimatorInput
from mi_lightning.estimators.calibrated.result_builder import summarize_result
from mi_lightning.estimators.variables import convert_to_frame

MAX_CODEBOOKS = 32
MIN_CODEBOOK_SIZE = 11  # Integer columns with fewer values are more likely ratings or counts.


def split_codebooks(
    data: EstimatorInput, estimate: Callable[[EstimatorInput], Result]
) -> dict[str, EstimatorInput]:
    """Return an input for each codebook, or none if neither variable is a stack.

    Several categorical columns of integer ids are a stack. Plain integer columns are one if
    `estimate` finds that the first of them fits better unordered than ordered.
    """
    frames = {name: convert_to_frame(getattr(data, name), name) for name in "xy"}
    stacks = {name: frame for name, frame in frames.items() if _may_be_stack(frame)}
    if plain := [
        name for name, frame in stacks.items() if types.is_integer_dtype(frame.dtypes.iloc[0])
    ]:
        first = estimate(
            replace(data, **{name: frame.iloc[:, :1] for name, frame in stacks.items()})
        )
        names = [*plain, *(stacks[name].columns[0] for name in plain)]
        if first.verdict != "dependent" or "unordered" not in map(first.codings.get, names):
            stacks = {name: frame for name, frame in stacks.items() if name not in plain}
    columns = [
        [(name, each.astype("category")) for _, each in frame.items()]
        for name, frame in stacks.items()
    ]
    # Two stacks of equal depth are compared level by level.
    is_parallel = len(columns) == 2 and len(columns[0]) == len(columns[1])
    return {
        ", ".join(str(column.name) for _, column in parts): replace(data, **dict(parts))
        for parts in (zip(*columns, strict=True) if is_parallel else product(*columns))
        if parts
    }


def combine_codebooks(results: dict[str, Result], floor: float) -> Result:
    """Report the codebook with the most MI, which is a lower bound for the stack."""
    name, best = max(results.items(), key=lambda item: item[1].mi or 0.0)
    p_value = len(results) * min(each.p_value or 1.0 for each in results.values())
    is_dependent, low, high = p_value < ALPHA, best.low, best.high
    if low is not None:
        low = low if is_dependent else 0.0
        high = np.inf if is_dependent else max(each.high or 0.0 for each in results.values())
    note = (
        f"The columns were read as {len(results)} codebooks of token ids, and mi is that of "
        f"{name}. If they are measurements, cast them to float."
    )
    return replace(
        best,
        low=low,
        high=high,
        p_value=float(np.clip(p_value, floor, 1)),
        p_floor=floor,
        verdict="uncalibrated",
        lower_bound=is_dependent,
        tested=["single-codebook"],
        codebooks={name: summarize_result(each) for name, each in results.items()},
        notes=[*best.notes, note],
    )


def _may_be_stack(frame: pd.DataFrame) -> bool:
    dtypes = [d.categories.dtype if isinstance(d, pd.CategoricalDtype) else d for d in frame.dtypes]
    is_integer = 1 < len(dtypes) <= MAX_CODEBOOKS and all(map(types.is_integer_dtype, dtypes))
    return is_integer and frame.nunique().min() >= MIN_CODEBOOK_SIZE
