"""Arrays, tensors and data frames as named numeric columns, or as one categorical variable."""

import sys
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from mi_lightning.errors import InputError


@dataclass(frozen=True)
class Variable:
    """Floats of shape (row_count, width), or a label's class numbers of shape (row_count,)."""

    values: np.ndarray
    names: tuple[str, ...]

    @property
    def is_label(self) -> bool:
        return self.values.ndim == 1

    @property
    def width(self) -> int:
        """The number of columns, or of classes."""
        return int(self.values.max()) + 1 if self.is_label else self.values.shape[1]

    @property
    def is_complete(self) -> np.ndarray:
        """Whether each row has no missing or infinite value."""
        return self.values >= 0 if self.is_label else np.isfinite(self.values).all(axis=1)

    def select_rows(self, rows: np.ndarray) -> Self:
        """Keep these rows. Classes are renumbered in order of appearance."""
        values = self.values[rows]
        return replace(self, values=pd.factorize(values)[0] if self.is_label else values)

    def drop_constant_columns(self) -> Self:
        if self.is_label or (varies := (self.values != self.values[0]).any(axis=0)).all():
            return self
        return type(self)(self.values[:, varies], tuple(compress(self.names, varies)))

    def convert_to_label(self) -> Self:
        """Make a class of each distinct value of the first column."""
        return self if self.is_label else replace(self, values=pd.factorize(self.values[:, 0])[0])

    def is_constant_in(self, unit: np.ndarray) -> bool:
        """Return whether all rows with the same `unit` are equal."""
        _, first_row, inverse = np.unique(unit, return_index=True, return_inverse=True)
        return np.array_equal(self.values[first_row][inverse], self.values)


def convert_to_frame(values: Any, name: str) -> pd.DataFrame:
    """Return any argument as a data frame. Unnamed columns are called `x[0]`, `x[1]` and so on."""
    # A lookup in sys.modules avoids importing torch for a program that passes no tensor.
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = (values.double() if values.is_floating_point() else values).numpy()
    try:
        dimension_count = np.ndim(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length. Pool each to one vector.") from None
    if dimension_count not in (1, 2):
        raise InputError(
            f"{name} has {dimension_count} dimensions. Pass its values with the shape (rows,) or "
            "(rows, columns), pooling over time first."
        )
    frame = pd.DataFrame(values).infer_objects()
    if frame.empty:
        raise InputError(f"{name} is empty: it has {len(frame)} rows and {frame.shape[1]} columns.")
    names = [title if isinstance(title, str) else f"{name}[{title}]" for title in frame.columns]
    return frame.set_axis([name] if names == [f"{name}[0]"] else names, axis="columns")


def convert_to_floats(values: Any, name: str) -> np.ndarray:
    """Return float64 of shape (row_count, width), with NaN for missing values."""
    frame = convert_to_frame(values, name)
    for title, dtype in frame.dtypes.drop_duplicates().items():
        if not types.is_numeric_dtype(dtype) or types.is_complex_dtype(dtype):
            raise InputError(f"{name} must hold real numbers, but its column {title!r} is {dtype}.")
    return np.ascontiguousarray(frame.to_numpy(dtype=np.float64, na_value=np.nan))


def encode_classes(frame: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """Number each distinct row of a frame, with -1 for a missing value, and name each number."""
    if frame.shape[1] == 1:
        codes, classes = pd.factorize(frame.iloc[:, 0])
        return codes, list(map(str, classes))
    complete = frame.notna().all(axis="columns").to_numpy()
    codes = np.full(len(frame), -1)
    if not complete.any():
        return codes, []
    codes[complete], classes = pd.MultiIndex.from_frame(frame[complete]).factorize()
    return codes, [", ".join(map(str, values)) for values in classes]


def is_categorical(dtype: Any) -> bool:
    return types.is_bool_dtype(dtype) or not types.is_numeric_dtype(dtype)


def read_variable(frame: pd.DataFrame, name: str) -> Variable:
    """Read text, booleans and categories as one label, and all else as numeric columns."""
    names, dtypes = tuple(frame.columns), set(frame.dtypes)
    if not any(map(is_categorical, dtypes)):
        return Variable(convert_to_floats(frame, name), names)
    if any(map(types.is_float_dtype, dtypes)):
        labels = [str(title) for title, dtype in frame.dtypes.items() if is_categorical(dtype)]
        raise InputError(
            f"{name} mixes floats with labels: {', '.join(labels[:5])}. Drop those columns, cast "
            "them to float, or pass them as `given`, as `covariates` or as a variable of their own."
        )
    if not all(map(types.is_scalar, frame.iloc[0])):
        raise InputError(f"The cells of {name} hold arrays. Stack them with numpy.stack.")
    return Variable(encode_classes(frame)[0], names)
