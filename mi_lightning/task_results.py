"""What each task adds to result.json. Every amount is in nats.

A task adds a subclass of `TaskResult` and an entry in `TASK_RESULT_TYPES`.
"""

import math
from collections.abc import Sequence
from dataclasses import field, fields
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, computed_field
from pydantic.dataclasses import dataclass

from mi_lightning.estimates import POWER_TASK_ADVICE, Result, Verdict

type JsonObject = dict[str, Any]
type AttributionVerdict = Literal[
    "source", "filter", "undecided", "none_found", "too_few", "infinite", "uncalibrated"
]
type ComparisonVerdict = Literal[
    "first", "second", "undecided", "none_found", "too_few", "infinite", "uncalibrated"
]

DEPENDENT_VERDICTS = ("dependent", "infinite")
TARGET_POWER = 0.8


class StoredModel(BaseModel):
    """An immutable part of a stored result, which refuses unknown fields."""

    # Validators are built on first use, which keeps the import of this module fast.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


@dataclass(frozen=True, kw_only=True, config=ConfigDict(defer_build=True))
class PairEstimate(Result):
    """The `Result` for two named variables.

    Attributes:
        x, y: Keys of `JobResult.variables`.
        p_adjusted: The p-value corrected for the job's number of tests, by Holm's method.
        joined_by_position: Whether the paper protocol paired the rows of two different corpora.
    """

    POWER_ADVICE: ClassVar[str] = POWER_TASK_ADVICE

    x: str
    y: str
    p_adjusted: float | None = None
    joined_by_position: bool = False
    history: Annotated[Any, Field(exclude=True)] = field(default=None, repr=False, compare=False)
    uncertainty: Annotated[Any, Field(exclude=True)] = field(
        default=None, repr=False, compare=False
    )

    @classmethod
    def from_result(cls, result: Result, *, x: str, y: str, **overrides: Any) -> Self:
        values = {each.name: getattr(result, each.name) for each in fields(Result)}
        return cls(x=x, y=y, **values | overrides)


class TaskResult(StoredModel):
    """What one task found. Its fields are top-level keys of result.json.

    Attributes:
        estimates: Every pair of variables that the task estimated.
        notes: What qualifies the result, the most important first. The job merges them into
            `JobResult.notes`, which is what is stored.
        covariates, permutations: What a task without `estimates` conditioned on and tested with.
            They too are stored as fields of `JobResult`.
    """

    estimates: list[PairEstimate] = []
    notes: list[str] = Field(default=[], exclude=True)
    covariates: list[str] = Field(default=[], exclude=True)
    permutations: int | None = Field(default=None, exclude=True)

    def list_verdicts(self) -> list[str]:
        """List the verdicts that the task's conclusions rest on."""
        return [estimate.verdict for estimate in self.estimates]

    def build_metrics(self) -> dict[str, float | str | None]:
        """Return what the task adds to the headline keys in an experiment logger's summary."""
        return {f"mi/{each.x}/{each.y}": each.mi for each in self.estimates}


class ReferenceEstimate(StoredModel):
    """The job's estimate, repeated on synthetic voices with independent source and filter."""

    mi: float | None
    low: float | None
    high: float | None
    rows: int
    speakers: int


class ColumnCorrelation(StoredModel):
    """Spearman's correlation `r` between a column of x and a column of y."""

    x: str
    y: str
    r: float


class EstimateResult(TaskResult):
    """task=estimate. The fields of its one estimate are top-level keys of result.json.

    Attributes:
        pair: The name of the pair, such as `source_filter`.
        shared: The columns that both column selections requested.
    """

    estimates: list[PairEstimate] = Field(min_length=1, max_length=1)
    pair: str
    shared: list[str] = []
    correlated: list[ColumnCorrelation] = []
    reference: ReferenceEstimate | None = None

    @property
    def estimate(self) -> PairEstimate:
        return self.estimates[0]

    def build_metrics(self) -> dict[str, float | str | None]:
        return {}


class TargetAttribution(StoredModel):
    """The MI of source and filter with one target. Under protocol=paper these are KSG values.

    Attributes:
        difference, low, high: `source - filter`, and its paired 95% interval.
        share, share_low, share_high: `source / (source + filter)`, and its 95% interval.
        source_given_filter, filter_given_source: `joint` less the other one's MI.
        interaction: `joint - source - filter`. It and those two have paired intervals.
    """

    target: str
    source: float | None
    filter: float | None
    source_p: float | None = None
    filter_p: float | None = None
    joint: float | None = None
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    source_given_filter: float | None = None
    source_given_filter_low: float | None = None
    source_given_filter_high: float | None = None
    filter_given_source: float | None = None
    filter_given_source_low: float | None = None
    filter_given_source_high: float | None = None
    interaction: float | None = None
    interaction_low: float | None = None
    interaction_high: float | None = None
    share: float | None = None
    share_low: float | None = None
    share_high: float | None = None
    verdict: AttributionVerdict
    rows: int
    speakers: int | None = None


class AttributionResult(TaskResult):
    """task=attribution. In `estimates`, x is `source`, `filter` or their union."""

    attribution: list[TargetAttribution]

    def list_verdicts(self) -> list[str]:
        return [each.verdict for each in self.attribution]

    def build_metrics(self) -> dict[str, float | str | None]:
        return super().build_metrics() | {
            f"{name}/{each.target}": getattr(each, name)
            for each in self.attribution
            for name in ("share", "source_given_filter", "filter_given_source", "interaction")
        }


class Leak(StoredModel):
    """An estimate of an audit that shows unintended dependence."""

    x: str
    y: str
    mi: float | None
    low: float | None
    high: float | None
    p_adjusted: float | None
    verdict: Verdict

    @classmethod
    def from_estimate(cls, estimate: PairEstimate) -> Self:
        return cls(**{name: getattr(estimate, name) for name in cls.model_fields})


class InformationGap(StoredModel):
    """The mutual information gap: (MI of `best` - MI of `second`) / the label's entropy."""

    label: str
    best: str
    second: str
    mig: float | None


class AuditResult(TaskResult):
    """task=audit.

    Attributes:
        codes: The audited variables. The others are targets.
        intended: The targets that each code is meant to encode.
    """

    codes: list[str]
    leaks: list[Leak]
    gaps: list[InformationGap]
    intended: dict[str, list[str]] = {}


class LayersResult(TaskResult):
    """task=layers. In `estimates`, x is a variable with a `layer`."""


class RankedColumn(StoredModel):
    """One row of the table of `rank_features`, which describes the fields."""

    column: str
    mi: float | None
    low: float | None
    high: float | None
    p_value: float
    p_adjusted: float
    verdict: Verdict
    direction: str | None = None
    correlation: float | None = None
    step: int | None = None
    adds: float | None = None
    adds_low: float | None = None
    adds_high: float | None = None
    rows: int
    speakers: int


class RankResult(TaskResult):
    """task=rank. `ranking` has each column of x, with the largest MI first."""

    x: str
    y: str
    correction: Literal["max", "fdr"]
    ranking: list[RankedColumn]
    population: str | None = None

    @property
    def selection(self) -> list[RankedColumn]:
        """The non-redundant columns, in the order of their selection."""
        return sorted((each for each in self.ranking if each.step), key=lambda c: c.step or 0)

    def list_verdicts(self) -> list[str]:
        return [each.verdict for each in self.ranking]

    def build_metrics(self) -> dict[str, float | str | None]:
        return {
            "dependent_columns": sum(v in DEPENDENT_VERDICTS for v in self.list_verdicts()),
            "selected_columns": ", ".join(each.column for each in self.selection),
            **{f"mi/{each.column}/{self.y}": each.mi for each in self.ranking},
        }


class SubgroupDifference(StoredModel):
    """The MI in the first subgroup minus that in the second, with its 95% interval and its test."""

    difference: float | None
    low: float | None
    high: float | None
    p_value: float | None
    verdict: ComparisonVerdict
    shared_speakers: int


class CompareResult(TaskResult):
    """task=compare. `estimates` has one for each of the two `levels` of the column `by`."""

    estimates: list[PairEstimate] = Field(min_length=2, max_length=2)
    by: str
    levels: list[str]
    comparison: SubgroupDifference

    def list_verdicts(self) -> list[str]:
        return [*super().list_verdicts(), self.comparison.verdict]

    def build_metrics(self) -> dict[str, float | str | None]:
        estimates = zip(self.levels, self.estimates, strict=True)
        comparison = {f"comparison/{name}": value for name, value in self.comparison}
        return {f"mi/{level}": each.mi for level, each in estimates} | comparison


class PowerPoint(StoredModel):
    """One row of the table of `simulate_power`, which describes the fields."""

    speakers: int
    power: float
    power_low: float
    power_high: float
    interval_width: float | None
    runs: int


def find_required_speakers(curve: Sequence[PowerPoint]) -> int | None:
    """Interpolate, on a log scale, the count from which the power stays at `TARGET_POWER`."""
    index = max((i for i, point in enumerate(curve) if point.power < TARGET_POWER), default=-1)
    if index in (-1, len(curve) - 1):
        return curve[0].speakers if index == -1 else None
    below, above = curve[index : index + 2]
    fraction = (TARGET_POWER - below.power) / (above.power - below.power)
    return math.ceil(below.speakers * (above.speakers / below.speakers) ** fraction)


class PowerResult(TaskResult):
    """task=power. `estimates` has the pilot's estimate, if the job made one.

    Attributes:
        study: The attributes of the `SimulatedStudy`, with its true `mi`.
        is_effect_stated: Whether `mi` came from the settings, and not from a pilot.
        is_design_measured: Whether the other attributes came from a pilot's rows.
    """

    study: JsonObject
    is_effect_stated: bool
    is_design_measured: bool
    curve: list[PowerPoint] = Field(min_length=1)

    @computed_field
    def required_speakers(self) -> int | None:
        return find_required_speakers(self.curve)

    def list_verdicts(self) -> list[str]:
        return []

    def build_metrics(self) -> dict[str, float | str | None]:
        return {"required_speakers": find_required_speakers(self.curve)} | {
            f"{name}/{point.speakers}": getattr(point, name)
            for point in self.curve
            for name in ("power", "interval_width")
        }


class ExtractResult(TaskResult):
    """task=extract. Its one variable has the features.

    Attributes:
        metadata_columns: The other columns of features.csv.
        missing_counts: The number of rows without a value, for each feature that has any.
    """

    metadata_columns: list[str]
    missing_counts: dict[str, int] = {}

    def build_metrics(self) -> dict[str, float | str | None]:
        return {"missing_values": sum(self.missing_counts.values())}


TASK_RESULT_TYPES: dict[str, type[TaskResult]] = {
    "estimate": EstimateResult,
    "attribution": AttributionResult,
    "audit": AuditResult,
    "layers": LayersResult,
    "rank": RankResult,
    "compare": CompareResult,
    "power": PowerResult,
    "extract": ExtractResult,
}
