"""Every constant of the published estimator."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from math import isfinite

from mi_lightning.errors import InputError


@dataclass
class PublishedSettings:
    """The defaults are the published values. docs/published.md describes each field."""

    # Networks
    members: int = 3
    hidden: int = 256
    leaky_slope: float = 0.2
    average_weight: float = 0.01
    epsilon: float = 1e-8
    min_log_variance: float = -6.0
    max_log_variance: float = 2.0
    # Training
    epochs: int = 100
    batch_size: int = 256
    learning_rate: float = 1e-4
    weight_decay: float = 1e-5
    clip_norm: float = 1.0
    plateau_factor: float = 0.5
    plateau_patience: int = 10
    stop_delta: float = 0.1
    stop_patience: int = 7
    last_epochs: int = 10
    # KSG and the blend
    k: int = 5
    resamples: int = 10
    ksg_weight: float = 0.3
    ksg_weight_from: float = 1.0
    ksg_weight_slope: float = 0.1
    max_ksg_weight: float = 0.6
    # Scoring on held-out groups, which the published protocol does not do
    max_rows: int = 2000
    folds: int = 3
    level_epochs: int = 10
    level_rise: float = 0.005

    def __post_init__(self) -> None:
        for field in fields(self):
            value, is_integer = getattr(self, field.name), field.type is int
            valid_types = int if is_integer else (int, float)
            if isinstance(value, bool) or not isinstance(value, valid_types) or not isfinite(value):
                expected = "an integer" if is_integer else "a finite number"
                raise InputError(f"{field.name} must be {expected}, not {value!r}.")

        counts = "members epochs stop_patience last_epochs k resamples level_epochs"
        self._validate_fields(counts, "at least 1", lambda value: value >= 1)
        self._validate_fields("hidden batch_size folds", "at least 2", lambda value: value >= 2)
        self._validate_fields("learning_rate clip_norm epsilon", "above 0", lambda value: value > 0)
        nonnegative = "weight_decay plateau_patience stop_delta ksg_weight_from ksg_weight_slope"
        self._validate_fields(f"{nonnegative} level_rise", "at least 0", lambda value: value >= 0)
        weights = "leaky_slope ksg_weight max_ksg_weight"
        self._validate_fields(weights, "from 0 to 1", lambda value: 0 <= value <= 1)
        factors = "average_weight plateau_factor"
        self._validate_fields(factors, "above 0 and below 1", lambda value: 0 < value < 1)
        lower = self.min_log_variance
        self._validate_fields("max_log_variance", f"above {lower}", lambda value: value > lower)
        row_count = self.min_row_count
        self._validate_fields("max_rows", f"at least {row_count}", lambda value: value >= row_count)

    @property
    def min_row_count(self) -> int:
        """KSG needs k neighbors for each row, and each fold needs two rows to shuffle."""
        return max(self.k + 1, 2 * self.folds)

    def _validate_fields(
        self, names: str, expected: str, is_valid: Callable[[float], bool]
    ) -> None:
        for name in names.split():
            if not is_valid(value := getattr(self, name)):
                raise InputError(f"{name} must be {expected}, not {value!r}.")
