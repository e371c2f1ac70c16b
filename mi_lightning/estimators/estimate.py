"""The calibrated estimate of mutual information, with the five published values beside it."""

from dataclasses import replace
from typing import Any

import numpy as np
from pandas.api import types

from mi_lightning.estimates import Result
from mi_lightning.estimators.base import EstimatorInput
from mi_lightning.estimators.calibrated.estimator import CalibratedEstimator, Memo
from mi_lightning.estimators.multiple_testing import DEFAULT_PERMUTATIONS
from mi_lightning.estimators.published.settings import PublishedSettings
from mi_lightning.estimators.validation import validate_input
from mi_lightning.estimators.variables import convert_to_frame


def estimate(
    x: Any,
    y: Any,
    groups: Any = None,
    given: Any = None,
    seed: int = 0,
    published: bool = True,
    *,
    covariates: Any = None,
    items: Any = None,
    sequences: Any = None,
    permutations: int = DEFAULT_PERMUTATIONS,
    device: str = "auto",
    training: PublishedSettings | None = None,
    memo: Memo | None = None,
) -> Result:
    """Estimate the mutual information of two variables, in nats, with an interval and a test.

    The estimate is the bias-corrected Gaussian MI, or that of a richer model where one does
    better on held-out speakers. docs/method.md gives the method.

    Args:
        x, y: Arrays, tensors or data frames, of shape (rows, columns) or (rows,). Text, booleans
            and categories are labels. A single numeric column with repeated values is fitted both
            as numbers and as a label. Incomplete rows are dropped.
        groups: The speaker of each row. Without it, the row order is checked for serial dependence.
        given: The stratum of each row, in one column or several. The result is the mean within
            strata. A numeric column with too many values for that becomes a covariate.
        published: Whether to train the published networks too, which needs torch.
        covariates: Numeric or categorical columns to condition on.
        items: A grouping crossed with speakers, such as the prompt. The result is then about new
            items too.
        sequences: The recording or visit of each row, for frames or repeated measurements.
        permutations: The p-value can fall to 1 / (permutations + 1). A test stops early when it
            cannot get there, so raising this costs time only where there is dependence.
        device, training: Where and how the published networks are trained.
        memo: A decorator, such as `joblib.Memory.cache`, for the function that fits a stratum.

    Example:
        >>> x, noise = np.random.default_rng(0).standard_normal((2, 1000))
        >>> estimate(x, x**2 + noise, published=False).verdict
        'dependent'
    """
    data = EstimatorInput(x, y, groups, given, covariates, items, sequences)
    result = CalibratedEstimator(seed=seed, permutations=permutations, memo=memo).estimate_mi(data)
    if not published or (selected := select_published_rows(data)) is None:
        return result

    from mi_lightning.estimators.published.fit import fit_published

    x, y, groups = selected
    values = fit_published(x, y, groups=groups, seed=seed, settings=training, device=device)
    return replace(result, **vars(values))


def select_published_rows(data: EstimatorInput) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Return x, y and the units of the complete rows, or None if a variable may be a label."""
    valid = validate_input(data)
    x, y, rows = valid.x[0], valid.y[0], valid.rows
    dtypes = (convert_to_frame(values, "x").dtypes for values in (data.x, data.y))
    if (
        x.is_label
        or y.is_label
        or any(len(d) == 1 and types.is_integer_dtype(d.iloc[0]) for d in dtypes)
    ):
        return None
    return x.values[rows], y.values[rows], rows if valid.unit is None else valid.unit[rows]
