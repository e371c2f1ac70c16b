"""Which columns carry the dependence, and how many nats each group of them carries."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from mi_lightning.estimators.calibrated.discriminant import compute_discriminant_terms
from mi_lightning.estimators.calibrated.gaussian import compute_cca
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.transforms import standardize_columns
from mi_lightning.estimators.variables import Variable

MAX_SELECTION_STEPS = 12
SELECTION_LEVEL = 0.02
MAX_NAMED_COLUMNS = 6
NAMED_VARIANCE_FRACTION = 0.85
PATTERN_ROWS = 24  # Two columns must order these rows alike before all rows are compared.
MIN_CONTINUOUS_LEVELS = 100  # A column with this many values is continuous, even if they repeat.


@dataclass(frozen=True)
class Contribution:
    x: tuple[str, ...]
    y: tuple[str, ...]
    nats: float
    kind: str


def find_linear_contributions(
    x: PreparedVariable, y: PreparedVariable, total: float
) -> list[Contribution]:
    """Select columns forward, while the strongest partial correlation stands above noise.

    Each step is credited with what it adds to the MI, scaled to sum to at most `total`.
    """
    design, is_label = x.design, y.label is not None
    x_used: list[int] = []
    y_used: list[int] = []
    contributions, reached = [], 0.0
    for _ in range(MAX_SELECTION_STEPS):
        x_rest = _partial_out(x.columns, x_used)
        y_rest = y.whitened if is_label else _partial_out(y.columns, y_used)
        scores = design.compute_covariance(x_rest, y_rest) ** 2
        scores /= design.compute_null_variance(x_rest, y_rest)
        freedom = scores.shape[1] if is_label else 1
        scores = scores.sum(axis=1, keepdims=True) if is_label else scores
        scores[np.ix_(x_used, y_used)] = 0
        if scores.max() < special.chdtri(freedom, SELECTION_LEVEL / scores.size):
            break
        i, j = map(int, np.unravel_index(scores.argmax(), scores.shape))
        x_used, y_used = list(dict.fromkeys([*x_used, i])), list(dict.fromkeys([*y_used, j]))
        y_whitened = y.whitened if is_label else design.whiten_columns(y.columns[:, y_used])
        variates = compute_cca(design.whiten_columns(x.columns[:, x_used]), y_whitened, design)
        nats = variates.nats.sum()
        if is_label:
            nats = compute_discriminant_terms(variates, y, variates.nats).mean()
        if nats > reached:
            y_names = y.names if is_label else (y.names[j],)
            contributions.append(
                Contribution((x.names[i],), y_names, float(nats - reached), "linear")
            )
            reached = nats
    scale = min(1, total / reached) if reached else 0
    return [replace(each, nats=scale * each.nats) for each in contributions if scale > 0]


def name_directions(directions: np.ndarray, variable: PreparedVariable) -> tuple[str, ...]:
    """Name the few columns that explain most of the variance of standardized directions."""
    if variable.label is not None:
        return variable.names
    used: list[int] = []
    explained, target = 0.0, NAMED_VARIANCE_FRACTION * directions.shape[1]
    while explained < target and len(used) < min(MAX_NAMED_COLUMNS, variable.width):
        correlations = _partial_out(variable.columns, used).T @ directions / len(directions)
        gains = (correlations**2).sum(axis=1)
        gains[used] = -1
        used.append(int(gains.argmax()))
        explained += gains.max()
    return tuple(variable.names[index] for index in used)


def merge_contributions(
    contributions: Iterable[Contribution], *, by_x: bool, by_y: bool
) -> list[Contribution]:
    """Merge contributions that share a column of x, if `by_x`, or of y, if `by_y`.

    The result has the largest first.
    """
    merged: list[Contribution] = []
    for contribution in contributions:
        parts = [
            other
            for other in merged
            if (by_x and set(other.x) & set(contribution.x))
            or (by_y and set(other.y) & set(contribution.y))
            or (other.x, other.y) == (contribution.x, contribution.y)
        ]
        merged = [other for other in merged if other not in parts]
        parts.append(contribution)
        x = tuple(dict.fromkeys(name for part in parts for name in part.x))
        y = tuple(dict.fromkeys(name for part in parts for name in part.y))
        kind = max(parts, key=lambda part: sum(p.nats for p in parts if p.kind == part.kind)).kind
        merged.append(Contribution(x, y, sum(part.nats for part in parts), kind))
    return sorted(merged, key=lambda each: -each.nats)


def find_copies(x: Variable, y: Variable) -> list[Contribution]:
    """List pairs of continuous columns that are monotone functions of each other."""
    if x.is_label or y.is_label:
        return []
    x, y = x.drop_constant_columns(), y.drop_constant_columns()
    rows = np.linspace(0, len(x.values) - 1, PATTERN_ROWS).astype(int)
    columns_by_pattern: dict[bytes, list[int]] = {}
    for i, pattern in enumerate(_encode_orderings(x.values[rows])):
        columns_by_pattern.setdefault(pattern, []).append(i)
    return [
        Contribution((x.names[i],), (y.names[j],), np.inf, "copy")
        for sign in (1, -1)
        for j, pattern in enumerate(_encode_orderings(sign * y.values[rows]))
        for i in columns_by_pattern.get(pattern, [])[:MAX_SELECTION_STEPS]
        if _is_increasing_function(x.values[:, i], sign * y.values[:, j])
    ]


def _encode_orderings(values: np.ndarray) -> Iterator[bytes]:
    return (order.tobytes() for order in values.T.argsort(axis=1, kind="stable"))


def _is_increasing_function(x: np.ndarray, y: np.ndarray) -> bool:
    order = np.lexsort((y, x))
    x_steps, y_steps = np.diff(x[order]), np.diff(y[order])
    level_count = np.sum((x_steps > 0) & (y_steps > 0)) + 1
    # Rounding may merge a few neighbors in one column, but a coarser copy has finite MI.
    is_one_to_one = level_count >= 0.95 * (np.sum((x_steps > 0) | (y_steps > 0)) + 1)
    is_continuous = level_count >= min(len(x) / 2, MIN_CONTINUOUS_LEVELS)
    return bool((y_steps >= 0).all() and is_one_to_one and is_continuous)


def _partial_out(columns: np.ndarray, used: list[int]) -> np.ndarray:
    """Standardize what each column adds to those in `used`, or to the earlier ones among them."""
    basis = np.linalg.qr(columns[:, used]).Q
    rest = columns - basis @ (basis.T @ columns)
    rest[:, used] = basis * np.sqrt(len(columns))
    return standardize_columns(rest)
