"""Validate the arguments of an analysis, and convert them to data frames to select rows from."""

import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mi_lightning.errors import InputError
from mi_lightning.estimators.base import EstimatorInput
from mi_lightning.estimators.validation import check_pairing, find_complete_rows
from mi_lightning.estimators.variables import convert_to_frame

type Frames = dict[str, pd.DataFrame]


def convert_arguments(**arguments: Any) -> Frames:
    """Convert each argument that is not None, and check that all have the same number of rows."""
    frames = {
        name: convert_to_frame(values, name)
        for name, values in arguments.items()
        if values is not None or name in ("x", "y", "a", "b", "target", "by")
    }
    for note in check_pairing(frames):
        warnings.warn(note, stacklevel=3)
    return {name: frame.reset_index(drop=True) for name, frame in frames.items()}


def check_integer(name: str, value: Any, minimum: int) -> None:
    if not isinstance(value, Integral) or value < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def intersect_complete_rows(frames: Iterable[pd.DataFrame]) -> np.ndarray:
    """Return a mask of the rows that have no missing or infinite value in any frame."""
    return np.all([find_complete_rows(frame) for frame in frames], axis=0)


def select_input(frames: Frames, rows: np.ndarray | slice = slice(None)) -> EstimatorInput:
    """Keep the rows in the mask `rows`. A grouping of one column becomes a series."""
    selected = {name: frame[rows].reset_index(drop=True) for name, frame in frames.items()}
    groupings = selected.keys() & {"groups", "items", "sequences"}
    return EstimatorInput(**selected | {n: selected[n].squeeze("columns") for n in groupings})
