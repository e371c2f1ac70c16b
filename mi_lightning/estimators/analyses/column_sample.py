"""Many columns and one target in one stratum, prepared once for all the columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mi_lightning.estimators.calibrated.design import ClusterDesign, compute_intraclass_correlation
from mi_lightning.estimators.calibrated.estimator import build_layout
from mi_lightning.estimators.calibrated.prepared import PreparedVariable, prepare_variable
from mi_lightning.estimators.calibrated.serial import estimate_leakage, segment_rows
from mi_lightning.estimators.strata import Stratum
from mi_lightning.estimators.transforms import compute_normal_scores
from mi_lightning.estimators.validation import ValidatedInput
from mi_lightning.estimators.variables import Variable
from mi_lightning.progress import show_progress

# A column with less of its variance left is a function of the covariates.
MIN_RESIDUAL_VARIANCE = 1e-6
MAX_BATCH_VALUES = 4_000_000
MAX_SAMPLED_COLUMNS = 16


@dataclass(frozen=True)
class ColumnSample:
    """The columns that vary in one stratum, as residualized normal scores of variance 1.

    Attributes:
        indices: The position of each of them among all the columns.
        targets: Each coding of the target that varies. The first is the one to estimate with.
    """

    columns: np.ndarray
    indices: np.ndarray
    targets: list[PreparedVariable]
    design: ClusterDesign

    def iterate_batches(self, values_per_cell: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield `indices` and `columns` in batches, whose size bounds the memory of their use."""
        size = max(MAX_BATCH_VALUES // (values_per_cell * self.design.row_count), 1)
        starts = range(0, len(self.indices), size)
        with show_progress("Batches of columns", len(starts)) as advance:
            for start in starts:
                yield self.indices[start : start + size], self.columns[:, start : start + size]
                advance()


def prepare_sample(
    values: np.ndarray,
    codings: Sequence[Variable],
    stratum: Stratum,
    valid: ValidatedInput,
    rng: np.random.Generator,
) -> ColumnSample:
    """Build the stratum's design, and regress its covariates out of `values` and the target."""
    values = values[stratum.rows]
    indices = np.flatnonzero((values != values[0]).any(axis=0))
    x = Variable(values[:, indices], tuple(map(str, indices)))
    codings = [each.select_rows(stratum.rows).drop_constant_columns() for each in codings]
    y, (layout, series) = codings[0], build_layout(stratum, valid)
    if not (x.values.size and y.values.size):
        return ColumnSample(values[:, :0], indices[:0], [], ClusterDesign(layout, rng))
    if series is not None:
        layout = segment_rows(x, y, layout, series)
    correlation = 1.0 if np.ptp(np.bincount(layout.group)) else 0.0
    for each in (x, y) if correlation else ():
        if each.is_label:
            sampled = (each.values[:, None] == np.arange(MAX_SAMPLED_COLUMNS)).astype(float)
        else:
            sampled = compute_normal_scores(
                each.values[:, :: -(-each.width // MAX_SAMPLED_COLUMNS)]
            )
        correlation *= compute_intraclass_correlation(sampled, layout.group)
    design = ClusterDesign(layout, rng, correlation, y.values if y.is_label else None)

    targets = [prepare_variable(each, design, rng)[0] for each in codings]
    columns = prepare_variable(x, design, rng)[0].columns
    variance = design.weights @ columns**2 / design.row_count
    is_estimable = targets[0].varies and min(f.block_count for f in design.factors) > 1
    is_kept = (variance > MIN_RESIDUAL_VARIANCE) & is_estimable
    columns = columns[:, is_kept] / np.sqrt(variance[is_kept])
    if is_kept.any():
        design.leakage = estimate_leakage(columns, targets[0].whitened, design)
    return ColumnSample(columns, indices[is_kept], targets, design)
