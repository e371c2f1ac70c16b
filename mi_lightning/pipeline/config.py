"""Every setting of a job, with its default. Hydra validates keys and values against this schema.

This module imports no numerical library, so that a wrong key is refused before any is loaded.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mi_lightning.corpora.settings import (
    DATA_ROOT,
    USER_DATA_KINDS,
    ReaderSettings,
    SyntheticSettings,
)
from mi_lightning.devices import check_device
from mi_lightning.errors import InputError, build_unknown_name_error
from mi_lightning.estimators.analyses.defaults import DEFAULT_POWER_RUNS, DEFAULT_SELECTED_COUNT
from mi_lightning.estimators.published.settings import PublishedSettings
from mi_lightning.features.settings import FeatureSettings
from mi_lightning.pipeline.plugins import (
    TARGET_KEY,
    ComponentConfig,
    validate_component,
    validate_plugin_names,
    validate_trainer_arguments,
)

DEFAULT_ROWS_PER_CORPUS = 500
# The last three are W&B's own spellings, which WANDB_MODE may hold.
LOGGER_MODES = ("offline", "online", "none", "disabled", "dryrun", "shared")
MIN_SETTING_VALUES = {"samples": 1, "workers": 1, "permutations": 1, "seed": 0, "recordings": 1}


@dataclass
class PairConfig:
    x: str | list[str] = "source"
    y: str | list[str] = "filter"


@dataclass
class DatasetsConfig:
    """The names of the corpora, or a plug-in `CorpusReader`, which replaces them."""

    corpora: list[str] = field(default_factory=list)
    reader: dict[str, Any] = field(default_factory=dict)


@dataclass
class ProtocolConfig:
    name: Literal["calibrated", "paper"] = "calibrated"


@dataclass
class RankConfig:
    """The arguments of `rank_features` that only task=rank has."""

    correction: Literal["max", "fdr"] = "max"
    max_selected: int = DEFAULT_SELECTED_COUNT


@dataclass
class PowerConfig:
    """The arguments of `simulate_power`. None takes the pilot's value, or else the default.

    Attributes:
        pilot: The output directory of an earlier job. Without it, the job's own data are the pilot.
        group_counts: By default, doubling until the power is high.
    """

    mi: float | None = None
    pilot: str | None = None
    group_counts: list[int] = field(default_factory=list)
    rows_per_group: int | None = None
    x_dim: int | None = None
    y_dim: int | None = None
    intraclass_correlation: float | None = None
    class_count: int | None = None
    y_varies: bool | None = None
    stratum_count: int | None = None
    covariate_count: int | None = None
    item_count: int | None = None
    item_correlation: float | None = None
    runs: int = DEFAULT_POWER_RUNS


@dataclass
class Config(ReaderSettings):
    """The settings of one job. docs/settings.md describes each, and those of `ReaderSettings`."""

    # Variables
    task: Literal[
        "estimate", "attribution", "audit", "layers", "rank", "compare", "power", "extract"
    ] = "estimate"
    pair: PairConfig = field(default_factory=PairConfig)
    codes: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    intended: dict[str, str | list[str]] = field(default_factory=dict)
    by: str | None = None
    by_threshold: float | None = None
    sets: str | list[str] = field(default_factory=list)
    rank: RankConfig = field(default_factory=RankConfig)
    power: PowerConfig = field(default_factory=PowerConfig)

    # Study design
    given: str | list[str] = "corpus"
    covariates: str | list[str] = field(default_factory=list)
    item: str | None = None
    sequence: str | None = None

    # Rows
    datasets: DatasetsConfig = field(default_factory=DatasetsConfig)
    data_root: str = DATA_ROOT
    where: dict[str, str | list[str]] = field(default_factory=dict)
    samples: int | None = None
    level: Literal["utterance", "segment", "frame"] = "utterance"
    tier: str | None = None
    alignments: str | list[str] = field(default_factory=list)
    recordings: int | None = None
    synthetic: SyntheticSettings = field(default_factory=SyntheticSettings)

    # Columns
    features: FeatureSettings = field(default_factory=FeatureSettings)
    keep: list[str] = field(default_factory=list)
    keep_columns: list[str] = field(default_factory=list)
    model: str = "facebook/wav2vec2-base-960h"
    embeddings: dict[str, str] = field(default_factory=dict)
    frame_rate: float | None = None
    frame_rates: dict[str, float] = field(default_factory=dict)
    pooling: Literal["mean", "mean_std"] = "mean"

    # Estimation
    protocol: ProtocolConfig = field(default_factory=ProtocolConfig)
    permutations: int | None = None
    published: bool = True
    training: PublishedSettings = field(default_factory=PublishedSettings)
    reference: bool = True
    seed: int = 0

    # Components, each a `_target_` with its arguments. conf/ holds their defaults.
    plugins: list[str] = field(default_factory=list)
    estimator: dict[str, Any] = field(default_factory=dict)
    critic: dict[str, Any] = field(default_factory=dict)
    trainer: dict[str, Any] = field(default_factory=dict)
    logger: dict[str, Any] = field(default_factory=dict)
    callbacks: dict[str, Any] = field(default_factory=dict)
    extractors: dict[str, Any] = field(default_factory=dict)

    # Execution
    units: Literal["nats", "bits"] = "nats"
    cache_dir: str | None = None
    resume: bool = True
    workers: int | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        for key, minimum in MIN_SETTING_VALUES.items():
            if (value := getattr(self, key)) is not None and value < minimum:
                raise InputError(f"{key} is {value}. Give an integer of {minimum} or more.")
        check_device(self.device)
        self.validate_for(self.user_data_kind)
        if (mode := self.logger.get("mode", "none")) not in LOGGER_MODES:
            raise build_unknown_name_error("logger.mode or WANDB_MODE", str(mode), LOGGER_MODES)
        validate_plugin_names(self.plugins)
        for key, component in self.list_components().items():
            validate_component(key, component, self.plugins)
        validate_trainer_arguments(self.trainer)
        if self.task not in ("estimate", "attribution"):
            # The paper has no other task, and a sweep under its protocol should still run them.
            self.protocol = ProtocolConfig("calibrated")
        self._validate_level()

    def _validate_level(self) -> None:
        for name in self.frame_rates:
            if name not in self.embeddings:
                raise build_unknown_name_error("embedding, for frame_rates,", name, self.embeddings)
        if self.level == "utterance":
            if keys := [key for key in ("tier", "alignments", "recordings") if getattr(self, key)]:
                raise InputError(f"{keys[0]} needs level=segment or level=frame. Add one.")
        elif self.protocol.name == "paper":
            raise InputError(f"The paper has no level={self.level}. Use protocol=calibrated.")
        elif self.alignments and not self.tier:
            raise InputError("alignments needs a tier. Add tier=phones or tier=words.")
        elif self.level == "frame" and self.pooling != "mean":
            raise InputError("A single frame cannot be pooled. Leave out pooling at level=frame.")

    @property
    def has_listed_segments(self) -> bool:
        """Whether the segments are the corpus's own rows, and not the intervals of a tier."""
        return self.level == "segment" and self.tier is None

    @property
    def user_data_kind(self) -> str | None:
        """The entry of `USER_DATA_KINDS` that `datasets` names, if any."""
        names = [] if self.datasets.reader else self.datasets.corpora
        return next((name for name in names if name in USER_DATA_KINDS), None)

    @property
    def has_user_data(self) -> bool:
        """Whether the rows come from outside the built-in corpora."""
        return bool(self.user_data_kind or self.datasets.reader)

    @property
    def reads_data(self) -> bool:
        """False for the power of a stored pilot, or of a stated effect with no `datasets`."""
        is_stated = self.power.mi is not None and self.datasets == DatasetsConfig(["synthetic"])
        return not (self.task == "power" and (self.power.pilot or is_stated))

    @property
    def has_private_metadata(self) -> bool:
        """Whether the data may have columns that the command does not name.

        The labels of a built-in corpus are public, and `pattern` names those of a directory.
        """
        return self.has_user_data and (self.user_data_kind != "folder" or bool(self.speaker_table))

    @property
    def datasets_name(self) -> str:
        if not self.reads_data:
            return ""
        return self.datasets.reader.get(TARGET_KEY) or "_".join(self.datasets.corpora)

    @property
    def given_names(self) -> list[str]:
        return [name for name in as_list(self.given) if name != "none"]

    @property
    def rows_per_corpus(self) -> int | None:
        """`samples`, or its default. None means every row."""
        is_used_whole = self.has_user_data and self.user_data_kind != "folder"
        is_used_whole |= self.task == "extract"
        return self.samples or (None if is_used_whole else DEFAULT_ROWS_PER_CORPUS)

    def list_input_paths(self) -> list[Path]:
        names = [
            self.path,
            self.speaker_table,
            *self.embeddings.values(),
            *as_list(self.alignments),
        ]
        names += [f"{self.power.pilot}/result.json"] if self.power.pilot else []
        return [Path(name).expanduser() for name in names if name]

    def list_components(self) -> dict[str, ComponentConfig]:
        """Return every configured component by its dotted key. An empty or null one is absent."""
        components = {
            "estimator": self.estimator,
            "critic": self.critic,
            "trainer": self.trainer,
            "logger": self.logger,
            "datasets.reader": self.datasets.reader,
            **{f"callbacks.{name}": each for name, each in self.callbacks.items()},
            **{f"extractors.{name}": each for name, each in self.extractors.items()},
        }
        return {key: component for key, component in components.items() if component}


def as_list(value: str | list[str]) -> list[str]:
    """Normalize a setting that takes one name or a list of names."""
    return [value] if isinstance(value, str) else value
