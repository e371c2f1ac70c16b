"""The one definition of result.json and sweep.json, for their writers and their readers.

`task_results` has the keys that each task adds. Every amount is in nats. JSON has no infinity, so
an infinite value is written as null and restored on reading.
"""

# ruff: noqa: RUF012  # Pydantic copies mutable defaults, but ruff cannot see the imported base.

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationError

from mi_lightning.errors import InputError
from mi_lightning.estimates import PUBLISHED_TITLES
from mi_lightning.files import write_file_atomically
from mi_lightning.migrations import migrate_format_1
from mi_lightning.task_results import (
    TASK_RESULT_TYPES,
    EstimateResult,
    JsonObject,
    StoredModel,
    TaskResult,
)

FORMAT = 2
RESULT_FILE = "result.json"
SWEEP_FILE = "sweep.json"
# Top-level settings that change no value in result.json but `settings` and `command`.
RESULT_NEUTRAL_SETTINGS = frozenset(
    {"logger", "workers", "cache_dir", "resume", "keep", "keep_columns"}
)
# The keys that result.json has for every task. Only task=estimate gives them values.
HEADLINE_KEYS = ("mi", "low", "high", "p_value", "verdict", *PUBLISHED_TITLES)
# Values of `JobResult.estimator`, beside `migrations.FORMAT_1_ESTIMATOR`.
CALIBRATED_ESTIMATOR = "calibrated"
PAPER_ESTIMATOR = "paper"


class VariableSummary(StoredModel):
    """One resolved column selection.

    Attributes:
        columns: Its columns in features.parquet.
        categorical: Whether it is a label.
        layer: Its index, if it is a layer of `JobResult.model`.
        tokens: Whether it is a user's tokens, with one column for each codebook.
    """

    columns: list[str]
    categorical: bool = False
    layer: int | None = None
    tokens: bool = False


class CorpusSummary(StoredModel):
    """The rows of one corpus.

    Attributes:
        available: The rows that passed `where`, before sampling and segmentation, skipped ones
            included. None in format 1.
        rows, speakers: The size of the sample that was analyzed.
        skipped: The rows and files that could not be used. None in format 1.
        subsampled: Whether `samples` left out usable rows.
        segmented: Whether a recording was cut into several utterances.
        recordings: The recordings that the sampled segments or frames came from. At those levels
            `available` and `skipped` count recordings too. None at level=utterance.
    """

    name: str
    available: int | None = None
    rows: int
    skipped: int | None = None
    speakers: int
    subsampled: bool = False
    segmented: bool = False
    recordings: int | None = None
    synthetic: bool = False
    credit: str = ""


class SkippedItem(StoredModel):
    """A file or row that could not be used. `path` is relative to the data."""

    path: str
    reason: str


class JobResult(StoredModel):
    """The content of result.json. docs/files.md describes each key.

    Attributes:
        task_result: An instance of `TASK_RESULT_TYPES[task]`.
        estimator: One of the `*_ESTIMATOR` constants, or the class path of a plug-in.
        source_format: The format that the result was first written in.
        own_data: Whether any row came from outside the built-in corpora.
        variables: Each `x`, `y` and `target` of `task_result`, by name.
        where, given, covariates, item, sequence: The design, as resolved column names.
        permutations: The requested number of permutations.
        level, tier, frame_rate: What a row is, its alignment tier, and the frames per second.
        pooling: How frame-level layers and embeddings were summarized over a row.
        merged_classes: The rare classes of a tier's label that were estimated as one, by label.
        class_counts: The sampled rows of each class, by label column.
        losses: The skipped rows of each class, by `speaker` and by each label that the job names.
        extractors: The names of the feature extractors that produced the columns of `variables`.
        analysis: Their resolved parameters. None if no acoustic feature was extracted.
        model, model_revision: The pretrained model, if a variable is one of its layers.
    """

    task: str
    protocol: Literal["calibrated", "paper"]
    estimator: str
    datasets: str
    own_data: bool
    source_format: int = Field(default=FORMAT, exclude=True)
    task_result: SerializeAsAny[TaskResult]
    notes: list[str] = []
    variables: dict[str, VariableSummary]
    where: dict[str, list[str]] = {}
    given: list[str] = []
    covariates: list[str] = []
    item: str | None = None
    sequence: str | None = None
    permutations: int | None = None
    samples: int | None = None
    level: Literal["utterance", "segment", "frame"] = "utterance"
    tier: str | None = None
    frame_rate: float | None = None
    pooling: Literal["mean", "mean_std"] = "mean"
    merged_classes: dict[str, list[str]] = {}
    seed: int
    units: Literal["nats", "bits"] = "nats"
    corpora: list[CorpusSummary]
    class_counts: dict[str, dict[str, int]] = {}
    skipped: list[SkippedItem] = []
    losses: dict[str, dict[str, int]] = {}
    extractors: list[str] = []
    analysis: JsonObject | None = None
    model: str | None = None
    model_revision: str | None = None
    versions: dict[str, str] = {}
    settings: JsonObject = {}
    command: str
    fingerprint: str = ""

    @property
    def synthetic(self) -> bool:
        return any(corpus.synthetic for corpus in self.corpora)

    def get_task_result[T: TaskResult](self, task_type: type[T]) -> T:
        """Return `task_result`, typed for a caller that knows the task."""
        assert isinstance(self.task_result, task_type)
        return self.task_result

    def to_dict(self) -> JsonObject:
        """Return the flat mapping that result.json holds, with infinite values still infinite."""
        job = self.model_dump()
        task = job.pop("task_result")
        derived = {
            "synthetic": self.synthetic,
            "rows": sum(corpus.rows for corpus in self.corpora),
            "speakers": sum(corpus.speakers for corpus in self.corpora),
            "columns": {name: variable.columns for name, variable in self.variables.items()},
            "shared": [],
        }
        if isinstance(self.task_result, EstimateResult):
            estimate = self.task_result.estimate
            derived["columns"] = {
                "x": self.variables[estimate.x].columns,
                "y": self.variables[estimate.y].columns,
            }
            task |= task.pop("estimates")[0]
            task |= {"sentence": estimate.sentence(self.units), "notes": self.notes}
        leading = {"format": FORMAT, "task": self.task, "pair": None} | dict.fromkeys(HEADLINE_KEYS)
        return leading | derived | job | task

    @classmethod
    def from_dict(cls, stored: JsonObject) -> Self:
        """Invert `to_dict`, for a mapping in the current format."""
        task_type = TASK_RESULT_TYPES[stored["task"]]
        estimates = [stored] if task_type is EstimateResult else stored["estimates"]
        task = stored | {"estimates": [_restore_infinities(estimate) for estimate in estimates]}
        task["ranking"] = [_restore_infinities(column) for column in stored.get("ranking", ())]
        task_result = task_type.model_validate(task, extra="ignore")
        return cls.model_validate(stored | {"task_result": task_result}, extra="ignore")


class SweepJob(StoredModel):
    """One job of a sweep. `name` is its directory, relative to the sweep's."""

    name: str
    command: str
    error: str | None = None


class SweepResult(StoredModel):
    """The content of sweep.json."""

    command: str
    jobs: list[SweepJob]


def write_job_result(path: Path, result: JobResult) -> None:
    _write_json(path, result.to_dict())


def write_sweep_result(path: Path, result: SweepResult) -> None:
    _write_json(path, {"format": FORMAT} | result.model_dump())


def read_job_result(path: Path) -> JobResult:
    """Read a result.json of any format. Raise `InputError` if it is damaged or too new."""
    return _read_json(path, _parse_job_result)


def read_sweep_result(path: Path) -> SweepResult:
    """Read a sweep.json of any format. Raise `InputError` if it is damaged or too new."""
    return _read_json(path, lambda stored: SweepResult.model_validate(stored, extra="ignore"))


def _parse_job_result(stored: JsonObject) -> JobResult:
    return JobResult.from_dict(migrate_format_1(stored) if stored["format"] == 1 else stored)


def _write_json(path: Path, content: JsonObject) -> None:
    # The first pass writes Infinity and NaN, and the parser turns them into null.
    finite = json.loads(json.dumps(content), parse_constant=lambda _: None)
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(finite, indent=1) + "\n", encoding="utf-8")


def _read_json[T](path: Path, parse: Callable[[JsonObject], T]) -> T:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] in range(1, FORMAT + 1):
            return parse(stored)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}"
    else:
        raise InputError(
            f"{path} has format {stored['format']!r}, and this release of mi-lightning reads "
            f"formats 1 to {FORMAT}. If a later release wrote it, upgrade."
        )
    raise InputError(f"{path} is damaged ({cause}). Run its command again.")


def _restore_infinities(estimate: Mapping[str, Any]) -> JsonObject:
    """Replace each null that stands for infinity, in an estimate or in one of its parts."""
    restored = dict(estimate)
    if restored.get("verdict") == "infinite":
        restored["mi"] = math.inf
    if restored.get("low") is not None and restored.get("high") is None:
        restored["high"] = math.inf
    if restored.get("step") and restored.get("adds") is None:
        restored["adds"] = math.inf
    for key in ("strata", "codebooks"):
        if parts := restored.get(key):
            restored[key] = {name: _restore_infinities(each) for name, each in parts.items()}
    if carriers := restored.get("carriers"):
        restored["carriers"] = [
            each | {"nats": math.inf} if each["nats"] is None else each for each in carriers
        ]
    return restored
