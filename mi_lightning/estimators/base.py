"""The interface between an estimator and its callers."""

from dataclasses import dataclass
from typing import Any, Protocol

from mi_lightning.estimates import Result


@dataclass(frozen=True)
class EstimatorInput:
    """Two variables and the sampling design. Row i of every field is the same observation.

    A job passes data frames. `estimate` also accepts arrays, tensors and lists.

    Attributes:
        x, y: The variables, of shape (row_count, column_count).
        groups: The independent unit of each row, usually the speaker.
        given: The stratum of each row. The MI is estimated within strata.
        covariates: Numeric or categorical columns to condition on.
        items: A grouping that is crossed with `groups`, such as the prompt.
        sequences: The recording or visit of each row, for frames or repeated measurements.
    """

    x: Any
    y: Any
    groups: Any = None
    given: Any = None
    covariates: Any = None
    items: Any = None
    sequences: Any = None


class Estimator(Protocol):
    """An estimator of mutual information. Its constructor takes its settings and `seed`."""

    def estimate_mi(self, data: EstimatorInput) -> Result: ...
