"""The calibrated estimate of one stratum: a test, a Gaussian estimate, and its refinement."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Self

import numpy as np
from threadpoolctl import ThreadpoolController

from mi_lightning.estimates import ALPHA, Evidence
from mi_lightning.estimators.calibrated import independence
from mi_lightning.estimators.calibrated.baseline import Baseline, fit_baseline
from mi_lightning.estimators.calibrated.contingency import (
    compute_conditional_entropy,
    estimate_table_mi,
    run_table_tests,
)
from mi_lightning.estimators.calibrated.contributions import (
    Contribution,
    find_linear_contributions,
)
from mi_lightning.estimators.calibrated.design import (
    ClusterDesign,
    RowLayout,
    compute_intraclass_correlation,
)
from mi_lightning.estimators.calibrated.independence import PermutationTest
from mi_lightning.estimators.calibrated.models.selection import select_refinement
from mi_lightning.estimators.calibrated.prepared import prepare_variable
from mi_lightning.estimators.calibrated.probe import ProbeScores, probe_label, probe_numeric
from mi_lightning.estimators.calibrated.rare_classes import merge_rare_classes
from mi_lightning.estimators.calibrated.screening import screen_nonlinear
from mi_lightning.estimators.calibrated.serial import estimate_leakage, segment_rows
from mi_lightning.estimators.calibrated.uncertainty import UncertainEstimate
from mi_lightning.estimators.transforms import compute_normal_scores, encode_one_hot
from mi_lightning.estimators.variables import Variable

MAX_REFINED_ROWS = 15_000
MAX_SAMPLED_COLUMNS = 64
SLOPES_DRAWS = 40
PROBE_LIMIT_SCORE = 3  # Above 2, because the penalty and the temperature were chosen on these rows.
# Beyond this many rows times classes, two labels are tested from sparse tables.
MAX_INDICATOR_VALUES = 2_000_000
# Below this p-value, dependence that no model measures makes the estimate a lower bound.
MISSED_DEPENDENCE_LEVEL = ALPHA / 4


@dataclass(frozen=True)
class StratumFit:
    """What one stratum shows.

    Attributes:
        block: The jackknife block of each row. Two fits with equal blocks can be paired.
        unit_count: The number of independent units: groups or segments, or items if fewer.
        freedom: The degrees of freedom of the standard error.
        entropy: That of a label, which bounds the MI. Infinite for numeric variables.
        held_out_mi: What the model gives on held-out groups. It decides between codings.
        probe_low: A lower confidence limit for the bound that the probe gives.
        detection_limits: For each kind of nonlinear dependence, the nats that the test would
            probably have detected.
        component_counts: For each reduced variable, the number of columns that it kept.
    """

    estimate: UncertainEstimate
    block: np.ndarray
    unit_count: int
    freedom: float
    is_segmented: bool
    entropy: float = np.inf
    p_value: float = 1.0
    held_out_mi: float = 0.0
    model: str | None = None
    is_lower_bound: bool = False
    evidence: Evidence | None = None
    detection_limits: dict[str, float] = field(default_factory=dict)
    probe_low: float = 0.0
    probe: ProbeScores = field(default_factory=ProbeScores)
    null_values: np.ndarray = field(default_factory=lambda: np.zeros(0))
    component_counts: dict[str, int] = field(default_factory=dict)
    contributions: list[Contribution] = field(default_factory=list)

    @classmethod
    def from_design(cls, design: ClusterDesign, entropy: float = np.inf) -> Self:
        """Return the fit of a stratum that is not analyzed yet, with an estimate of 0."""
        return cls(
            estimate=design.estimate_mean(np.zeros(design.row_count)),
            block=design.groups.block,
            unit_count=min(factor.unit_count for factor in design.factors),
            freedom=max(min(factor.block_count for factor in design.factors) - 1, 1),
            is_segmented=design.layout.adjacent_groups is not None,
            entropy=entropy,
        )


def fit_stratum(
    x: Variable,
    y: Variable,
    layout: RowLayout,
    series: np.ndarray | None,
    seed: int,
    permutations: int,
    *,
    refine: bool,
) -> StratumFit:
    """Estimate the MI in one stratum, or within the substrata of a pool of small ones.

    Args:
        series: The time series that each row belongs to, where rows may be serially dependent.
        refine: Whether to try richer models than the Gaussian where there is dependence.
    """
    # One thread is fastest at the usual sizes, and gives the same numbers on any machine.
    with _get_thread_controller().limit(limits=1, user_api="blas"):
        x, y = x.drop_constant_columns(), y.drop_constant_columns()
        if series is not None and x.values.size and y.values.size:
            layout = segment_rows(x, y, layout, series)
        analysis = _StratumAnalysis(x, y, layout, seed, permutations)
        fit = analysis.run_analysis(refine=refine)
    if not analysis.is_swapped:
        return fit
    return replace(fit, contributions=[replace(c, x=c.y, y=c.x) for c in fit.contributions])


@cache
def _get_thread_controller() -> ThreadpoolController:
    return ThreadpoolController()


class _StratumAnalysis:
    """The steps of `fit_stratum`, with a label or else the narrower variable as y."""

    def __init__(
        self, x: Variable, y: Variable, layout: RowLayout, seed: int, permutations: int
    ) -> None:
        self.is_swapped = (x.is_label, -x.width) > (y.is_label, -y.width)
        self.x, self.y = (y, x) if self.is_swapped else (x, y)
        self.titles = ("y", "x") if self.is_swapped else ("x", "y")
        # Each step has its own stream, so that a change in one leaves the others' numbers alone.
        rng, test_rng, self.baseline_rng, self.refinement_rng = np.random.default_rng(seed).spawn(4)
        label = self.y.values if self.y.is_label else None
        self.design = ClusterDesign(layout, rng, self._estimate_correlation(layout.group), label)
        self.preparation_rng = rng
        self.test = PermutationTest(permutations, test_rng)
        self.is_segmented = layout.adjacent_groups is not None
        self.has_slopes = bool(layout.substratum.any()) and not (
            self.y.is_label or self.is_segmented
        )

    def run_analysis(self, *, refine: bool) -> StratumFit:
        design, test = self.design, self.test
        block_count = min(factor.block_count for factor in design.factors)
        fit = StratumFit.from_design(design)
        if self._is_large_table():
            return self._analyze_large_table(fit, is_testable=block_count > 1)
        merged_entropy = 0.0
        if self.y.is_label and not self.x.is_label:
            self.y, merged_entropy = merge_rare_classes(self.y, design)
        (x_scores, x_raw), (y_scores, y_raw) = (
            prepare_variable(each, design, self.preparation_rng) for each in (self.x, self.y)
        )
        self.scores, self.raw = (x_scores, y_scores), (x_raw, y_raw)
        fit = replace(fit, entropy=min(each.entropy for each in self.scores) + merged_entropy)
        if block_count < 2 or not all(each.varies for each in self.scores):
            return fit

        tested = independence.select_test_columns(*self.scores)
        design.leakage = estimate_leakage(*tested, design)
        weight = 1 - independence.SLOPES_WEIGHT * self.has_slopes
        weight -= independence.NONLINEAR_WEIGHT * (not self.x.is_label)
        independence.run_linear_tests(test, weight, self.scores, self.raw)
        if self.x.is_label and not design.basis.size:
            fit = self._add_table(fit)
        else:
            fit = self._add_models(fit, tested, refine=refine)

        # The sampling variance grows with the MI, so a low reading understates the upper limit.
        variance = design.compute_null_variance(*(v[:, :MAX_SAMPLED_COLUMNS] for v in tested))
        allowance = 4 * variance.mean() * np.exp(-2 * max(fit.estimate.value, 0))
        has_levels = refine and design.has_repeats and not self.is_segmented
        return replace(
            fit,
            estimate=fit.estimate.add_bias(upper=float(allowance) + merged_entropy),
            p_value=test.p_value,
            evidence=test.locate_evidence(*tested, design) if has_levels else None,
        )

    def _estimate_correlation(self, group: np.ndarray) -> float:
        """Return the intraclass correlation of the cross-products, where it affects the weights."""
        if self.x.is_label or not np.ptp(np.bincount(group)):
            return 0.0
        samples = (
            encode_one_hot(np.minimum(each.values, MAX_SAMPLED_COLUMNS))
            if each.is_label
            else compute_normal_scores(each.values[:, :MAX_SAMPLED_COLUMNS])
            for each in (self.x, self.y)
        )
        return float(np.prod([compute_intraclass_correlation(each, group) for each in samples]))

    def _is_large_table(self) -> bool:
        design, class_count = self.design, self.x.width + self.y.width
        is_plain = not design.is_conditional and len(design.factors) == 1
        return (
            self.x.is_label and is_plain and design.row_count * class_count > MAX_INDICATOR_VALUES
        )

    def _analyze_large_table(self, fit: StratumFit, *, is_testable: bool) -> StratumFit:
        x, y, substratum = self.x.values, self.y.values, self.design.layout.substratum
        fit = replace(fit, entropy=min(compute_conditional_entropy(v, substratum) for v in (x, y)))
        if not (is_testable and fit.entropy):
            return fit
        evidence = run_table_tests(self.test, x, y, self.design)
        return replace(
            self._add_table(fit),
            p_value=self.test.p_value,
            evidence=None if self.is_segmented else evidence,
        )

    def _add_table(self, fit: StratumFit) -> StratumFit:
        x, y = self.x, self.y
        estimate, null_values = estimate_table_mi(
            x.values, y.values, self.design, self.baseline_rng
        )
        return replace(
            fit,
            estimate=estimate,
            # A table's held-out MI is below its limit by about as much as the null spreads.
            held_out_mi=min(estimate.value, fit.entropy) - 2 * null_values.std(),
            null_values=null_values,
            model="contingency table",
            contributions=[Contribution(x.names, y.names, estimate.value, "labels")],
        )

    def _add_models(
        self, fit: StratumFit, tested: tuple[np.ndarray, np.ndarray], *, refine: bool
    ) -> StratumFit:
        x, y = self.scores
        if self.x.is_label:
            # With covariates there is no table to count, so x enters as its indicators.
            x = x.replace_columns(x.whitened, (", ".join(x.names),) * x.whitened.shape[1])
            self.scores = self.raw = x, y
        baseline = fit_baseline(self.scores, self.raw, self.titles, self.baseline_rng)
        kept = zip(self.titles, (baseline.x, baseline.y), self.scores, strict=True)
        fit = replace(
            fit,
            estimate=baseline.estimate,
            null_values=baseline.null_values,
            model=baseline.model,
            is_lower_bound=baseline.is_reduced,
            component_counts={t: a.width for t, a, b in kept if baseline.is_reduced and a is not b},
        )
        fit = self._add_probe(fit, baseline)
        if self.x.is_label:
            return fit

        test, linear_p_value = self.test, self.test.p_value
        has_slopes = self.has_slopes and not independence.run_slopes_test(
            test, *tested, self.design, SLOPES_DRAWS
        )
        rows, design = self.design.subsample_rows(MAX_REFINED_ROWS, self.refinement_rng)
        scales = [
            (u.select_rows(rows, design), v.select_rows(rows, design))
            for u, v in (self.scores, self.raw)
        ]
        candidates = screen_nonlinear(test, *scales[0])
        fit = replace(fit, detection_limits=candidates.detection_limits)
        if not refine or test.p_value >= ALPHA:
            return fit
        refinement = select_refinement(
            baseline, scales, candidates, rows, self.refinement_rng, has_slopes=has_slopes
        )
        excess, is_refined = refinement.excess, refinement.model != baseline.model
        is_nonlinear = linear_p_value >= ALPHA and test.p_value <= MISSED_DEPENDENCE_LEVEL
        is_missed = not refinement.is_adequate or (is_nonlinear and not is_refined)
        x, y = (each.select_rows(rows, design) for each in (baseline.x, baseline.y))
        linear = find_linear_contributions(x, y, baseline.estimate.value + min(excess.value, 0))
        return replace(
            fit,
            estimate=(baseline.estimate if is_refined else fit.estimate) + excess,
            held_out_mi=fit.held_out_mi + excess.value - excess.standard_error,
            model=refinement.model,
            is_lower_bound=fit.is_lower_bound or is_missed,
            contributions=linear + [Contribution(*each, "curved") for each in refinement.columns],
        )

    def _add_probe(self, fit: StratumFit, baseline: Baseline) -> StratumFit:
        # The probe takes the baseline's scale, but never its reduction.
        x, y = (
            chosen if chosen.names == whole.names else whole
            for chosen, whole in zip((baseline.x, baseline.y), self.scores, strict=True)
        )
        if y.label is None:
            r_squared = probe_numeric(*((y, x) if self.is_swapped else (x, y)))
            # Codings differ in a single column, which is then the one to predict.
            own = probe_numeric(x, y) if self.is_swapped and y.width == 1 < x.width else r_squared
            held_out_mi = -np.log1p(-np.clip(own, 0, 1 - 1e-7)) / 2
            return replace(fit, probe=ProbeScores(r_squared=r_squared), held_out_mi=held_out_mi)
        probe, bound = probe_label(x, y)
        if bound.value > max(fit.estimate.value, 2 * bound.standard_error):
            # The probe is regularized over all columns, so it can find what a reduction drops.
            fit = replace(fit, estimate=fit.estimate.add_bias(bound.value - fit.estimate.value))
        probe_low = bound.value - PROBE_LIMIT_SCORE * bound.standard_error
        return replace(fit, probe=probe, probe_low=probe_low, held_out_mi=bound.value)
