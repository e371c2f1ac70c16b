"""The direction of each column's effect, after the strata and the covariates."""

import numpy as np
import pandas as pd

from mi_lightning.estimators.analyses.column_sample import ColumnSample
from mi_lightning.estimators.variables import is_categorical

# A trend is named if the linear model explains at least this fraction of the MI.
MIN_LINEAR_FRACTION = 0.25


def describe_directions(sample: ColumnSample, target: pd.DataFrame, mi: pd.Series) -> pd.DataFrame:
    """Return `correlation` and `direction` for the columns that index `mi`.

    The correlation is that of normal scores: with a numeric target, with the second of two classes
    in sorted order, or with the class of several in which the column is highest. A target of
    several columns has neither value.
    """
    if not len(sample.indices) or target.shape[1] > 1:
        return pd.DataFrame({"correlation": np.nan, "direction": None}, mi.index)
    design, values = sample.design, target.iloc[:, 0]
    ordered = [each.columns for each in sample.targets if each.label is None]
    codes, classes = pd.factorize(
        values.astype(str) if is_categorical(values.dtype) else values, True
    )
    y = ordered[0] if ordered else design.residualize_columns(np.eye(len(classes))[codes])
    deviations = np.sqrt(design.weights @ y**2 / design.row_count) + 1e-12
    correlations = design.compute_covariance(sample.columns, y) / deviations
    if ordered:
        correlation, squares = correlations[:, 0], correlations[:, 0] ** 2
        direction = np.where(correlation > 0, "increasing", "decreasing")
    else:
        highest = (correlations / deviations).argmax(axis=1)
        direction = np.array([f"highest in {name}" for name in classes])[highest]
        correlation = correlations[np.arange(len(highest)), 1 if len(classes) == 2 else highest]
        cross = design.compute_covariance(sample.columns, sample.targets[0].whitened)
        squares = (cross**2).sum(axis=1)
    linear_mi = -np.log1p(-np.minimum(squares, 1 - 1e-9)) / 2
    total_mi = mi.reindex(sample.indices).replace(np.inf, 0).to_numpy()
    direction = np.where(linear_mi < MIN_LINEAR_FRACTION * total_mi, "nonlinear", direction)
    table = pd.DataFrame({"correlation": correlation, "direction": direction}, sample.indices)
    return table.reindex(mi.index)
