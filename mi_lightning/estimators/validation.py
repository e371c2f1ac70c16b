"""The checks on an estimate's arguments, and the complete rows and design that they yield."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields

import numpy as np
import pandas as pd

from mi_lightning.errors import InputError
from mi_lightning.estimates import InsufficientDataError
from mi_lightning.estimators.base import EstimatorInput
from mi_lightning.estimators.missingness import describe_selective_loss
from mi_lightning.estimators.roles import (
    list_codings,
    pair_codings,
    select_items,
    select_unit,
    separate_covariates,
)
from mi_lightning.estimators.strata import MIN_ROWS, POOL_NAME, Stratum, plan_strata
from mi_lightning.estimators.variables import (
    Variable,
    convert_to_frame,
    encode_classes,
    read_variable,
)

MAX_LISTED_NAMES = 10


@dataclass(frozen=True)
class ValidatedInput:
    """The complete rows of an `EstimatorInput`, with every grouping numbered from 0.

    Attributes:
        x, y: The codings to try. A numeric column with repeated values is listed as numbers and
            as a label.
        coding_pairs: Their combinations that are within the limits of size.
        speaker: None if the speakers are unknown.
        unit: The independent unit of each row: its speaker, or else its sequence. None if there
            is neither, so that the row order must be examined.
        covariates: Floats, or a label's class numbers, by name.
        unused: The rows of each stratum that is too small to use.
    """

    x: list[Variable]
    y: list[Variable]
    coding_pairs: list[tuple[Variable, Variable]]
    speaker: np.ndarray | None
    unit: np.ndarray | None
    item: np.ndarray | None
    covariates: dict[str, np.ndarray]
    strata: list[Stratum]
    unused: dict[str, np.ndarray]
    dropped: int
    dropped_by_class: dict[str, int] = field(default_factory=dict)
    population: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def rows(self) -> np.ndarray:
        """The rows that lie in some stratum."""
        return np.sort(np.concatenate([stratum.rows for stratum in self.strata]))


def validate_input(data: EstimatorInput) -> ValidatedInput:
    """Check the arguments of an estimate, and keep the rows that are complete in all of them."""
    arguments = {each.name: getattr(data, each.name) for each in fields(data)}
    frames = {
        name: convert_to_frame(values, name)
        for name, values in arguments.items()
        if values is not None or name in "xy"
    }
    notes = check_pairing(frames)
    variables = {name: read_variable(frames[name], name) for name in "xy"}
    is_complete = np.all(
        [each.is_complete for each in variables.values()]
        + [find_complete_rows(frame) for name, frame in frames.items() if name not in variables],
        axis=0,
    )
    row_count, dropped = int(is_complete.sum()), int((~is_complete).sum())
    if row_count < MIN_ROWS:
        raise InsufficientDataError(_describe_shortage(row_count, dropped, frames))
    dropped_by_class, population = _count_losses(frames, variables, is_complete)
    if dropped:
        by_class = f" By class: {format_names([f'{k} {n}' for k, n in dropped_by_class.items()])}."
        notes.append(
            f"Rows dropped for a missing or infinite value: {dropped}."
            + by_class * bool(dropped_by_class)
        )
        frames = {name: frame[is_complete] for name, frame in frames.items()}
    variables = {name: each.select_rows(is_complete) for name, each in variables.items()}
    speaker, item, sequence = (
        encode_classes(frames[name])[0] if name in frames else None
        for name in ("groups", "items", "sequences")
    )
    if speaker is not None and sequence is not None:
        sequence = pd.factorize(speaker * (sequence.max() + 1) + sequence)[0]

    given, covariates = separate_covariates(frames, speaker, notes)
    stratum, stratum_names = (
        encode_classes(given) if given.shape[1] else (np.zeros(row_count, int), ["all"])
    )
    codings = {}
    for name, variable in variables.items():
        notes += _describe_constants(variable, name)
        codings[name] = list_codings(variable, name, frames, speaker, notes)
    unit = select_unit(codings, frames, speaker, sequence, stratum, notes)
    item = select_items(item, codings, unit, stratum, notes)

    column_count = sum(each[0].width for each in codings.values())
    strata = plan_strata(stratum, stratum_names, column_count)
    if not strata:
        raise InputError(
            f"given has {len(stratum_names)} distinct values in {row_count} rows, which leaves "
            "nothing to compare within them. Pass a measurement as numbers, or merge some classes."
        )
    if strata[-1].name == POOL_NAME:
        pooled_count = strata[-1].substratum.max() + 1
        notes.append(f"Strata too small to stand alone, so centered and pooled: {pooled_count}.")
    used = set(np.concatenate([stratum[each.rows] for each in strata]))
    unused = {
        name: np.flatnonzero(stratum == code)
        for code, name in enumerate(stratum_names)
        if code not in used
    }
    if unused:
        notes.append(
            f"Strata with too few rows for these columns, left out: {format_names(unused)}."
        )
    is_plain = item is None and not covariates and strata[-1].name != POOL_NAME
    pairs = pair_codings(codings["x"], codings["y"], is_plain=is_plain)
    return ValidatedInput(
        [each for each in codings["x"] if any(each is x for x, _ in pairs)],
        [each for each in codings["y"] if any(each is y for _, y in pairs)],
        pairs,
        speaker,
        unit,
        item,
        covariates,
        strata,
        unused,
        dropped,
        dropped_by_class,
        population,
        notes,
    )


def format_names(names: Collection[str]) -> str:
    """Join the first few names, and count the rest."""
    remaining = len(names) - MAX_LISTED_NAMES
    return ", ".join(list(names)[:MAX_LISTED_NAMES]) + f" and {remaining} more" * (remaining > 0)


def find_complete_rows(frame: pd.DataFrame) -> np.ndarray:
    floats = frame.select_dtypes("floating").to_numpy(float, na_value=np.nan)
    return frame.notna().all(axis="columns").to_numpy() & np.isfinite(floats).all(axis=1)


def check_pairing(frames: dict[str, pd.DataFrame]) -> list[str]:
    (first_name, first), *others = frames.items()
    for name, frame in others:
        if len(frame) != len(first):
            raise InputError(
                f"{first_name} has {len(first)} rows and {name} has {len(frame)}. Row i of both "
                "must describe the same recording: join them by id first."
            )
    return [
        f"{first_name} and {name} have one index in two orders. Rows were paired by position."
        for name, frame in others
        if not frame.index.equals(first.index)
        and not isinstance(frame.index, pd.RangeIndex)
        and set(frame.index) == set(first.index)
    ]


def _describe_shortage(row_count: int, dropped: int, frames: dict[str, pd.DataFrame]) -> str:
    message = f"An estimate needs at least {MIN_ROWS} complete rows, but there are {row_count}."
    if dropped:
        missing = pd.concat([frame.isna().sum() for frame in frames.values()])
        message += f" Another {dropped} have missing or infinite values"
        message += f", most often in {missing.idxmax()}." if missing.any() else "."
    return message


def _count_losses(
    frames: dict[str, pd.DataFrame], variables: dict[str, Variable], is_complete: np.ndarray
) -> tuple[dict[str, int], str | None]:
    """Count the dropped rows of each class, and name the population if the loss is uneven."""
    if is_complete.all():
        return {}, None
    for name in "yx":
        if not variables[name].is_label and frames[name].shape[1] > 1:
            continue
        codes, classes = encode_classes(frames[name])
        if variables[name].is_label or len(classes) <= MAX_LISTED_NAMES:
            counts = (
                np.bincount(codes[rows & (codes >= 0)], minlength=len(classes)).tolist()
                for rows in (is_complete, ~is_complete)
            )
            kept, dropped = (dict(zip(classes, each, strict=True)) for each in counts)
            return {k: n for k, n in dropped.items() if n}, describe_selective_loss(kept, dropped)
    return {}, None


def _describe_constants(variable: Variable, name: str) -> list[str]:
    if variable.is_label:
        return [f"{name} has one class, so it holds no information."] * (variable.width == 1)
    varying = set(variable.drop_constant_columns().names)
    constant = [title for title in variable.names if title not in varying]
    if not varying:
        return [f"{name} is constant, so it holds no information."]
    return [f"Constant columns dropped from {name}: {format_names(constant)}."] * bool(constant)
