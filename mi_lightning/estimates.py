"""The result of one estimate, its verdict, and its wording. Estimators and reports share these."""

import math
from copy import deepcopy
from dataclasses import dataclass, field, fields
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypedDict

from mi_lightning.errors import InputError, build_unknown_name_error

if TYPE_CHECKING:
    import pandas as pd

type Verdict = Literal["dependent", "none_found", "too_few", "infinite", "uncalibrated"]
type Evidence = Literal["between", "within", "both"]

ALPHA = 0.05
NATS_PER_UNIT = {"nats": 1.0, "bits": math.log(2)}
PUBLISHED_TITLES = {
    "mine": "MINE",
    "club": "CLUB",
    "delta": "delta",
    "ksg": "KSG",
    "final": "final",
}
# `none_found` needs `high` below this many nats, or below this fraction of a label's entropy.
MAX_UNDETECTED_NATS = 0.5
MAX_UNDETECTED_ENTROPY_FRACTION = 0.1
POWER_TASK_ADVICE = "To find how many speakers are needed, use task=power."
_EVIDENCE_PHRASES = {
    "between": "between speakers",
    "within": "within speakers",
    "both": "both between and within speakers",
}


class InsufficientDataError(InputError):
    """Valid input with too few rows for an estimate."""


class StratumEstimate(TypedDict):
    """One stratum's own estimate. The first four values are None if it was too small to use."""

    mi: float | None
    low: float | None
    high: float | None
    p_value: float | None
    verdict: Verdict
    rows: int
    speakers: int


class FeatureContribution(TypedDict):
    """Columns that carry part of the dependence. `kind` is linear, curved, labels or copy."""

    x: list[str]
    y: list[str]
    nats: float
    kind: str


def decide_verdict(
    *, mi: float | None, high: float | None, p_value: float | None, entropy: float | None = None
) -> Verdict:
    """Decide what may be concluded. Every verdict in the package comes from this function.

    Args:
        high: The upper confidence limit. None or infinite if there is none.
        p_value: The p-value, corrected for multiple tests where there are several.
        entropy: The entropy of the label, if a variable is categorical.
    """
    if mi == math.inf:
        return "infinite"
    if p_value is None:
        return "uncalibrated"
    if p_value < ALPHA:
        return "dependent"
    limit = MAX_UNDETECTED_NATS if entropy is None else MAX_UNDETECTED_ENTROPY_FRACTION * entropy
    return "none_found" if high is not None and high < limit else "too_few"


def format_p_value(p_value: float, floor: float | None = None) -> str:
    """Return "p = 0.03", or "p <= 0.005" for a p-value at the smallest that its test can give."""
    at_floor = floor is not None and p_value <= floor * (1 + 1e-9)
    # A significant p-value is never rounded up to the level.
    shown = min(p_value, ALPHA - 0.001) if p_value < ALPHA else p_value
    return f"p {'<=' if at_floor else '='} {shown:.2g}"


def get_nats_per_unit(units: str) -> float:
    if units not in NATS_PER_UNIT:
        raise build_unknown_name_error("unit", units, NATS_PER_UNIT)
    return NATS_PER_UNIT[units]


@dataclass(frozen=True, kw_only=True)
class Result:
    """The mutual information (MI) between two variables. Every amount is in nats.

    Attributes:
        mi: The estimate, for new speakers like these. It is at least 0.
        low, high: Its 95% confidence interval. None with too few speakers. `high` is infinite
            for a lower bound.
        p_value: From a randomization test of independence that respects the sampling design.
        verdict: What may be concluded. By default it follows from the other values.
        standard_error: Of `mi`, also when that is a lower bound.
        p_floor: The smallest p-value that the test could give.
        permutations: The requested number of permutations.
        evidence: Whether the dependence was found `between` speakers, `within` them, or `both`.
        dependence_model: The fitted model that gave `mi`.
        tested: The kinds of dependence that the test looked for.
        lower_bound: Whether there is evidence that the fitted model misses some dependence.
        mine, club, delta, ksg, final: The five published estimates. None with a label.
        items: The number of items, if they were given.
        covariates: The names of the columns that were conditioned on as covariates.
        codings: How each integer variable was read: `ordered` or `unordered`.
        dropped, dropped_by_class: The rows left out for a missing value, in all and by class.
        population: What the result is about, when the loss of rows depends on the label.
        entropy, explained: The label's conditional entropy, and `mi` as a fraction of it.
        normalized_mi: For two labels, `mi` over the entropy of y. With phones as y it is the
            phone-normalized MI (PNMI).
        accuracy, chance: The accuracy of a linear probe on held-out speakers, and that of
            predicting the most frequent class.
        auc, r_squared: The probe's area under the ROC curve (the mean over classes) for a label,
            or the fraction of variance that it predicts for a numeric y.
        null_distribution: Estimates from the linear model on permuted samples.
        probe_bound: The lower bound on the MI that the probe's held-out likelihood gives.
        clamped: The fraction of CLUB's variances that lay at a limit.
        strata: Each stratum's own estimate.
        codebooks: Each codebook's own estimate, for a stack of token ids.
        carriers: The feature contributions, the largest first.
        history: MINE and CLUB by epoch and member.
        uncertainty: The estimator's own record of the error of `mi`, for paired comparisons.
    """

    POWER_ADVICE: ClassVar[str] = "To find how many speakers are needed, use simulate_power."

    mi: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    verdict: Verdict = "uncalibrated"
    standard_error: float | None = None
    p_floor: float | None = None
    permutations: int | None = None
    evidence: Evidence | None = None
    dependence_model: str | None = None
    tested: list[str] = field(default_factory=list)
    lower_bound: bool = False
    mine: float | None = None
    club: float | None = None
    delta: float | None = None
    ksg: float | None = None
    final: float | None = None
    rows: int
    speakers: int
    items: int | None = None
    covariates: list[str] = field(default_factory=list)
    codings: dict[str, str] = field(default_factory=dict)
    dropped: int = 0
    dropped_by_class: dict[str, int] = field(default_factory=dict)
    population: str | None = None
    entropy: float | None = None
    explained: float | None = None
    normalized_mi: float | None = None
    accuracy: float | None = None
    chance: float | None = None
    auc: float | None = None
    r_squared: float | None = None
    probe_bound: float | None = None
    null_distribution: list[float] = field(default_factory=list)
    clamped: float | None = None
    strata: dict[str, StratumEstimate] = field(default_factory=dict)
    codebooks: dict[str, StratumEstimate] = field(default_factory=dict)
    carriers: list[FeatureContribution] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    history: "pd.DataFrame | None" = field(default=None, repr=False, compare=False)  # noqa: UP037
    uncertainty: Any = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.verdict == "uncalibrated":
            verdict = decide_verdict(
                mi=self.mi, high=self.high, p_value=self.p_value, entropy=self.entropy
            )
            object.__setattr__(self, "verdict", verdict)

    def __float__(self) -> float:
        return math.nan if self.mi is None else float(self.mi)

    def __str__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        """Show the summary in a notebook, with tables of the strata and the contributions."""
        import pandas as pd

        sentence, *details = map(escape, self.summary().splitlines())
        items = "".join(f"<li>{detail}</li>" for detail in details)
        tables = {"Each stratum, in nats": pd.DataFrame.from_dict(self.strata, orient="index")}
        tables = tables if len(self.strata) > 1 else {}
        if self.carriers:
            tables["Which columns carry the dependence"] = pd.DataFrame(
                each | {axis: ", ".join(each[axis]) for axis in ("x", "y")}
                for each in self.carriers
            ).set_index("x")
        return f"<p><strong>{sentence}</strong></p><ul>{items}</ul>" + "".join(
            f"<p>{title}</p>{table.to_html(float_format='{:.3f}'.format, na_rep='', max_rows=20)}"
            for title, table in tables.items()
        )

    def to_dict(self) -> dict[str, Any]:
        """Return every attribute but `history` and `uncertainty`, as plain Python values."""
        return {each.name: deepcopy(getattr(self, each.name)) for each in fields(self) if each.repr}

    def sentence(self, units: str = "nats") -> str:
        """State what may be concluded, in nats or bits."""
        conclusion = self._format_conclusion(units)
        if self.covariates:
            conclusion += f" Controlled for {', '.join(self.covariates)}."
        if self.population:
            conclusion += f" The result is about {self.population}."
        if self.verdict == "too_few" and self.entropy != 0:
            conclusion += f" {self.POWER_ADVICE}"
        return conclusion

    def summary(self, units: str = "nats") -> str:
        """Return the sentence, the sample size, the other figures and the notes, a line each."""
        unit_size = get_nats_per_unit(units)
        speakers = f" from {self.speakers} speakers" if self.speakers < self.rows else ""
        items = f" and {self.items} items" if self.items else ""
        lines = [self.sentence(units), f"{self.rows} rows{speakers}{items}."]
        if self.evidence:
            lines.append(f"The evidence lies {_EVIDENCE_PHRASES[self.evidence]}.")
        if self.explained is not None and self.entropy is not None:
            entropy = f"{self.entropy / unit_size:.2f} {units}"
            lines.append(
                f"The estimate is {self.explained:.0%} of the label's entropy of {entropy}."
            )
        if self.normalized_mi is not None:
            lines.append(f"Normalized by the entropy of y, it is {self.normalized_mi:.3f}.")
        if self.accuracy is not None:
            baseline = "the covariates alone give" if self.covariates else "chance is"
            lines.append(
                f"A held-out probe is right {self.accuracy:.0%} of the time, "
                f"where {baseline} {self.chance:.0%}."
                + ("" if self.auc is None else f" Its AUC is {self.auc:.2f}.")
            )
        if self.r_squared is not None:
            lines.append(f"A held-out linear probe predicts y with R² = {self.r_squared:z.2f}.")
        if self.final is not None:
            published = ", ".join(
                f"{title} {getattr(self, key) / unit_size:.2f}"
                for key, title in PUBLISHED_TITLES.items()
            )
            lines.append(f"The paper's values, in {units}: {published}.")
        return "\n".join(lines + self.notes)

    def _format_conclusion(self, units: str) -> str:
        unit_size = get_nats_per_unit(units)
        if self.verdict == "infinite":
            if not self.carriers:
                return "Infinite: one variable is a function of the other."
            copy = self.carriers[0]
            return f"Infinite: {copy['y'][0]} is a copy of {copy['x'][0]}, so remove one of them."
        if self.mi is None:
            return "Uncalibrated: the paper's values have no interval or test, so conclude nothing."
        mi = f"{self.mi / unit_size:.2f} {units}"
        if self.p_value is None:
            return f"Uncalibrated: {mi}, from an estimator that has no test."
        p_value = format_p_value(self.p_value, self.p_floor)
        high = None
        if self.high is not None and math.isfinite(self.high):
            high = f"{max(self.high / unit_size, 0.01):.2f}" if self.high else "0"
        unit, count = "speakers", self.speakers
        if self.items and self.items < self.speakers:
            unit, count = "items", self.items
        elif self.rows == self.speakers and self.entropy is None:
            unit = "rows"
        if self.verdict == "dependent":
            if self.low is None:
                return f"Dependent ({p_value}): roughly {mi}, from too few {unit} for an interval."
            low = f"{self.low / unit_size:.2f}"
            if high is None:
                return (
                    f"Dependent ({p_value}): at least {low} {units}, with 95% confidence. "
                    f"The estimate, {mi}, is a lower bound."
                )
            return f"Dependent ({p_value}): {mi}, with a 95% interval of {low} to {high}."
        if self.verdict == "too_few":
            if self.entropy == 0:
                return "Too few classes to tell: the label never varies within a stratum."
            hidden = "dependence" if high is None else f"as much as {high} {units}"
            return f"Too few {unit} to tell ({p_value}): these {count} could hide {hidden}."
        kinds = f"the kinds tested ({', '.join(self.tested)})" if self.tested else "the kind tested"
        return f"No dependence found ({p_value}). Of {kinds}, there is at most {high} {units}."
