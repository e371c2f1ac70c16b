"""The division of rows into strata."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

MIN_ROWS = 12
POOL_NAME = "small strata, pooled"
# To stand alone a stratum needs two rows per column, but a number between these two.
MIN_STANDALONE_ROWS, MAX_STANDALONE_ROWS = 20, 100


@dataclass(frozen=True)
class Stratum:
    """Rows that are estimated together. `substratum` numbers the small strata of a pool."""

    name: str
    rows: np.ndarray
    substratum: np.ndarray


def plan_strata(stratum: np.ndarray, names: list[str], column_count: int) -> list[Stratum]:
    """Let each stratum stand alone if it has the rows for `column_count`, and pool the rest."""
    sizes = np.bincount(stratum)
    required = np.clip(2 * column_count, MIN_STANDALONE_ROWS, MAX_STANDALONE_ROWS)
    is_alone = (sizes >= required) | (len(sizes) == 1)
    parts = [(names[code], np.flatnonzero(stratum == code)) for code in np.flatnonzero(is_alone)]
    # A substratum spends one row on its mean, so one of a single row carries no information.
    is_pooled = ~is_alone & (sizes > 1)
    if (sizes[is_pooled] - 1).sum() >= (required if parts else MIN_ROWS):
        parts.append((POOL_NAME, np.flatnonzero(is_pooled[stratum])))
    return [Stratum(name, rows, pd.factorize(stratum[rows])[0]) for name, rows in parts]
