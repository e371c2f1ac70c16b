"""One variable of a stratum, transformed and with the covariates regressed out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mi_lightning.estimators.calibrated.design import ClusterDesign
from mi_lightning.estimators.covariates import fit_class_probabilities
from mi_lightning.estimators.transforms import (
    MIN_VARIANCE,
    compute_normal_scores,
    compute_principal_components,
    compute_whitening_matrix,
    draw_tie_jitter,
    encode_one_hot,
    scale_robustly,
    standardize_columns,
)
from mi_lightning.estimators.variables import Variable

# A column keeps its normal scores even among raw values if its ties hide this much variance.
MAX_RAW_JITTER_VARIANCE = 0.01
# Raw values are clipped at this many robust deviations, to keep covariances well conditioned.
MAX_RAW_DEVIATIONS = 1e4
LOG_OFFSET = 0.01  # Keeps the log of a square near 0 from dominating a regression.


@dataclass(frozen=True)
class PreparedVariable:
    """Residualized columns.

    Attributes:
        columns: Normal scores, raw values, principal components, or a label's indicators.
        tie_jitter: Noise that breaks the ties in `columns`. Without it, a linear combination of a
            few tied columns would reveal the exact value of each.
        label: The class numbers, for a label.
        class_probabilities: P(class | substratum, covariates) for each row, for a label.
    """

    columns: np.ndarray
    names: tuple[str, ...]
    design: ClusterDesign
    tie_jitter: np.ndarray
    label: np.ndarray | None = None
    class_probabilities: np.ndarray | None = None

    @property
    def width(self) -> int:
        return self.columns.shape[1]

    @property
    def varies(self) -> bool:
        return bool((self.columns.var(axis=0) > MIN_VARIANCE).any())

    @cached_property
    def whitening_matrix(self) -> np.ndarray:
        return compute_whitening_matrix(self.columns, self.design.weights)

    @cached_property
    def whitened(self) -> np.ndarray:
        return self.columns @ self.whitening_matrix

    @cached_property
    def principal_components(self) -> np.ndarray:
        return compute_principal_components(self.columns)

    @property
    def classes(self) -> tuple[np.ndarray, np.ndarray]:
        """`label` and `class_probabilities` of a variable that is known to be a label."""
        assert self.label is not None and self.class_probabilities is not None
        return self.label, self.class_probabilities

    @property
    def entropy(self) -> float:
        """The conditional entropy of a label, which bounds the MI. Infinite for numbers."""
        if self.label is None:
            return np.inf
        label, probabilities = self.classes
        return float(-np.log(probabilities[np.arange(len(label)), label]).mean()) + 0.0

    def select_rows(self, rows: np.ndarray, design: ClusterDesign) -> PreparedVariable:
        if design is self.design:
            return self
        selected = replace(
            self,
            columns=design.residualize_columns(self.columns[rows]),
            design=design,
            tie_jitter=self.tie_jitter[rows],
        )
        if self.label is None:
            return selected
        return replace(selected, label=self.label[rows], class_probabilities=self.classes[1][rows])

    def replace_columns(self, columns: np.ndarray, names: tuple[str, ...]) -> PreparedVariable:
        """Return a numeric variable with these residualized, tie-free columns."""
        return PreparedVariable(columns, names, self.design, np.zeros(columns.shape))


def prepare_variable(
    variable: Variable, design: ClusterDesign, rng: np.random.Generator
) -> tuple[PreparedVariable, PreparedVariable]:
    """Return the variable as normal scores and as raw values. A label is the same in both."""
    if variable.is_label:
        label = variable.values
        is_group_level = variable.is_constant_in(design.groups.unit)
        unit_count = design.groups.unit_count if is_group_level else design.row_count
        prepared = PreparedVariable(
            design.residualize_columns(encode_one_hot(label)),
            variable.names,
            design,
            np.zeros((design.row_count, 0)),
            label,
            fit_class_probabilities(label, design.layout.substratum, design.basis, unit_count),
        )
        return prepared, prepared

    scores = compute_normal_scores(variable.values)
    jitter = draw_tie_jitter(scores, rng)
    is_tied = jitter.var(axis=0) > MAX_RAW_JITTER_VARIANCE
    raw = scale_robustly(variable.values).clip(-MAX_RAW_DEVIATIONS, MAX_RAW_DEVIATIONS)
    raw = np.where(is_tied, scores, raw)
    score_residuals, raw_residuals = (
        design.residualize_columns(scores),
        design.residualize_columns(raw),
    )
    if design.is_conditional:
        # Effects that add on the raw scale do not add after ranking, and the reverse holds for
        # skewed columns. Each column is regressed on the scale where that explains more.
        unexplained = [
            residuals.var(axis=0) / values.var(axis=0)
            for residuals, values in ((raw_residuals, raw), (score_residuals, scores))
        ]
        residuals = np.where(unexplained[0] < unexplained[1], raw_residuals, score_residuals)
        raw_residuals = design.residualize_columns(_equalize_scale(residuals, design))
        is_ranked = ~is_tied & (raw_residuals.var(axis=0) > MIN_VARIANCE)
        score_residuals = raw_residuals.copy()
        score_residuals[:, is_ranked] = design.residualize_columns(
            compute_normal_scores(raw_residuals[:, is_ranked])
        )
    return (
        PreparedVariable(score_residuals, variable.names, design, jitter),
        PreparedVariable(raw_residuals, variable.names, design, jitter * is_tied),
    )


def _equalize_scale(residuals: np.ndarray, design: ClusterDesign) -> np.ndarray:
    """Divide by the scale that the substrata and covariates predict: of all columns, then of each.

    A scale that both variables follow would otherwise count as dependence. The regression of the
    log squares is shrunk by the James-Stein factor, so equal scales are left nearly alone.
    """
    fitted_count = design.row_count - design.residual_row_count - 1
    for axis in (1,), ():
        logs = np.log(
            (standardize_columns(residuals) ** 2).mean(axis=axis, keepdims=True) + LOG_OFFSET
        )
        unexplained = design.residualize_columns(logs)
        fitted = logs - unexplained - logs.mean(axis=0)
        noise = fitted_count * (unexplained**2).sum(axis=0) / max(design.residual_row_count, 1)
        shrinkage = (1 - noise / ((fitted**2).sum(axis=0) + 1e-12)).clip(min=0)
        residuals = residuals * np.exp(-shrinkage * fitted / 2)
    return residuals
