"""The nearest-neighbor estimator of Kraskov, Stögbauer and Grassberger. It needs no torch."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import digamma

from mi_lightning.errors import InputError
from mi_lightning.estimators.neighbors import count_neighbors
from mi_lightning.estimators.variables import convert_to_floats

TIE_JITTER = 1e-10  # In standard deviations.


def ksg(x: Any, y: Any, k: int = 5) -> float:
    """Estimate the mutual information of two continuous variables, in nats.

        KSG = psi(k) + psi(N) - mean(psi(n_x + 1) + psi(n_y + 1))

    n_x and n_y count the other rows strictly closer, in the maximum norm, than a row's k-th joint
    neighbor. Columns are z-scored, and constant ones are dropped. A column with tied values gets
    seeded jitter of 1e-10, so the same input always gives the same value.

    The value is not clipped, so it can be negative for independent variables. It is biased downward
    beyond a few columns, and assumes independent rows. `estimate` has neither limitation.

    Args:
        x: An array, tensor or data frame of shape (rows, columns), or (rows,) for one column.
        y: The same. Row i of x and of y must be the same observation.
        k: The number of neighbors.

    References:
        Kraskov, Stögbauer and Grassberger (2004), algorithm 1, doi:10.1103/PhysRevE.69.066138.
    """
    if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
        raise InputError(f"k must be an integer of at least 1, not {k!r}.")
    return compute_ksg(*preprocess_pair(x, y, min_row_count=k + 1), k)


def compute_ksg(x: np.ndarray, y: np.ndarray, k: int) -> float:
    """Compute KSG on rows selected from `preprocess_pair`. Duplicate rows stay exactly equal."""
    return float(compute_ksg_terms(x, y, k).mean()) if x.size and y.size else 0.0


def compute_ksg_terms(
    x: np.ndarray, y: np.ndarray, k: int = 5, groups: np.ndarray | None = None
) -> np.ndarray:
    """Return each row's term of KSG, shape (row_count,). Their mean is the estimate.

    The columns are not preprocessed: they must be finite, on comparable scales and without ties.
    With `groups`, a row's neighbors and counts come from the other groups only.
    """
    group_codes = np.arange(len(x)) if groups is None else np.unique(groups, return_inverse=True)[1]
    candidate_counts = len(x) - np.bincount(group_codes)[group_codes]
    if candidate_counts.min() < k:
        raise InputError(
            f"KSG with k={k} needs at least {k} rows outside each row's own group, "
            f"but one row has {candidate_counts.min()}."
        )
    x, y = (np.asarray(values, np.float64).reshape(len(values), -1) for values in (x, y))
    n_x, n_y = count_neighbors(x, y, group_codes, int(k))
    return digamma(k) + digamma(candidate_counts + 1) - (digamma(n_x + 1) + digamma(n_y + 1))


def preprocess_pair(x: Any, y: Any, *, min_row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Validate two numeric variables, drop constant columns, z-score the rest and break ties."""
    rng = np.random.default_rng(0)
    x, y = (
        _add_tie_jitter(compute_z_scores(values, drop_constant=True), rng)
        for values in validate_pair(x, y, min_row_count=min_row_count)
    )
    return x, y


def validate_pair(x: Any, y: Any, *, min_row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return x and y as finite float64 arrays of shape (row_count, column_count)."""
    x, y = _convert_to_matrix(x, "x"), _convert_to_matrix(y, "y")
    if len(x) != len(y):
        raise InputError(
            f"x has {len(x)} rows and y has {len(y)}. Row i of both must describe the same "
            "recording: join them by id first."
        )
    if len(x) < min_row_count:
        raise InputError(f"x and y need at least {min_row_count} rows, but have {len(x)}.")
    for name, values in ("x", x), ("y", y):
        if not (is_finite := np.isfinite(values)).all():
            raise InputError(
                f"{name} has missing or infinite values in {(~is_finite).any(axis=1).sum()} of "
                f"{len(values)} rows. Drop those rows from x and y, or call `estimate`, which "
                "drops and counts them."
            )
    return x, y


def compute_z_scores(values: np.ndarray, *, drop_constant: bool = False) -> np.ndarray:
    """Return a z-scored copy of finite `values`. A constant column is dropped or becomes 0."""
    columns = np.ascontiguousarray(values.T)
    minimum, maximum = columns.min(axis=1), columns.max(axis=1)
    is_varying = minimum < maximum
    # Scaling by a power of two is exact, and keeps the squares from overflowing in any unit.
    exponent = np.frexp(np.maximum(-minimum, maximum))[1]
    columns = np.ldexp(columns, -exponent[:, None])[is_varying]
    columns -= columns.mean(axis=1, keepdims=True)
    columns /= columns.std(axis=1, keepdims=True)
    if drop_constant:
        return columns.T
    standardized = np.zeros_like(values)
    standardized[:, is_varying] = columns.T
    return standardized


def _convert_to_matrix(values: Any, name: str) -> np.ndarray:
    # The general conversion builds a data frame, which is a third of the time on 500 rows.
    if type(values) is np.ndarray and values.dtype == float and values.ndim == 2 and values.size:
        return values
    return convert_to_floats(values, name)


def _add_tie_jitter(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    has_ties = (np.diff(np.sort(values.T)) == 0).any(axis=1)
    values[:, has_ties] += TIE_JITTER * rng.standard_normal((len(values), has_ties.sum()))
    return values
