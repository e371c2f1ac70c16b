"""The role of each column: stratum or covariate, measurement or label, unit or item."""

from itertools import product

import numpy as np
import pandas as pd
from pandas.api import types

from mi_lightning.errors import InputError
from mi_lightning.estimates import InsufficientDataError
from mi_lightning.estimators.variables import (
    Variable,
    is_categorical,
    read_variable,
)

MAX_CLASSES = 1500
MAX_VALUES = 100_000_000  # Rows times columns, or times classes, in one variable.
MIN_IDENTITIES = 5  # With fewer speakers, a class for each may well be a diagnosis.
# A numeric `given` is a covariate if it has more values, and fewer speakers for a typical one.
MAX_STRATIFIED_VALUES, MIN_SPEAKERS_PER_VALUE = 6, 8


def separate_covariates(
    frames: dict[str, pd.DataFrame], speaker: np.ndarray | None, notes: list[str]
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Return the columns of `given` that can be strata, and the covariates with all the others."""
    given = frames.get("given", frames["x"].iloc[:, :0])
    is_stratified = [_can_stratify(column, frames, speaker) for _, column in given.items()]
    moved = given.loc[:, ~np.array(is_stratified, bool)]
    notes += [
        f"{name} has too many values to stratify by, so it was treated as a covariate."
        for name in moved
    ]
    covariates = {}
    for name, column in [*moved.items(), *frames.get("covariates", pd.DataFrame()).items()]:
        variable = read_variable(column.to_frame(), "covariates")
        covariates[str(name)] = variable.values if variable.is_label else variable.values[:, 0]
    return given.loc[:, is_stratified], covariates


def _can_stratify(
    column: pd.Series, frames: dict[str, pd.DataFrame], speaker: np.ndarray | None
) -> bool:
    code, values = pd.factorize(column)
    if is_categorical(column.dtype) or len(values) <= MAX_STRATIFIED_VALUES:
        return True
    if speaker is None:
        speaker = np.arange(len(code))
    elif _is_nested(code, speaker):
        # Integers that subdivide the speakers number their sessions.
        is_subdivision = (
            types.is_integer_dtype(column) and speaker.max() + 1 < len(values) <= len(code) / 2
        )
        return is_subdivision or _holds_speaker_ids(column.to_frame(), frames)
    speaker_counts = np.bincount(pd.unique(speaker * len(values) + code) % len(values))
    return bool(np.median(speaker_counts[code]) >= MIN_SPEAKERS_PER_VALUE)


def _holds_speaker_ids(frame: pd.DataFrame, frames: dict[str, pd.DataFrame]) -> bool:
    """Tell ids from measurements that differ for every speaker, such as ages."""
    if any(
        frame.iloc[:, 0].astype(str).tolist() == ids.astype(str).tolist()
        for _, ids in frames["groups"].items()
    ):
        return True
    if is_categorical(frame.dtypes.iloc[0]):
        return False
    values = np.unique(frame.to_numpy(float))
    return any(np.array_equal(values, np.arange(len(values)) + first) for first in (0, 1))


def list_codings(
    variable: Variable,
    name: str,
    frames: dict[str, pd.DataFrame],
    speaker: np.ndarray | None,
    notes: list[str],
) -> list[Variable]:
    """List a single numeric column both as numbers and as a label, where both are possible."""
    row_count = len(variable.values)
    if not variable.is_label and variable.width == 1:
        label = variable.convert_to_label()
        if label.width <= 2:
            return [label] if label.width == 2 else [variable]
        if speaker is not None and _is_nested(label.values, speaker):
            if label.width == speaker.max() + 1 and _holds_speaker_ids(frames[name], frames):
                variable = label
            elif types.is_integer_dtype(frames[name].dtypes.iloc[0]):
                notes.append(
                    f"No two speakers share a value of {name}, which was read as a measurement. "
                    "If it holds ids, pass it as text or as a category."
                )
        elif label.width <= row_count / 2:
            return [variable, label]
    if variable.is_label and row_count < 2 * variable.width:
        raise InsufficientDataError(
            f"{name} was read as a label, but its {variable.width} classes have under two rows "
            "each. If it is a measurement, cast it to float."
        )
    return [variable]


def pair_codings(
    x: list[Variable], y: list[Variable], *, is_plain: bool
) -> list[tuple[Variable, Variable]]:
    """List the combinations of codings that are within the limits of size.

    Args:
        is_plain: Whether there are no covariates, items or pooled strata. Two labels are then
            counted in a sparse table, which has no limit.
    """
    pairs, problems = [], []
    for pair in product(x, y):
        is_table = is_plain and all(each.is_label for each in pair)
        own = (
            []
            if is_table
            else list(filter(None, map(_describe_excess_size, pair, "xy", strict=True)))
        )
        problems += own
        pairs += [] if own else [pair]
    if not pairs:
        raise InputError(problems[0])
    return pairs


def select_unit(
    codings: dict[str, list[Variable]],
    frames: dict[str, pd.DataFrame],
    speaker: np.ndarray | None,
    sequence: np.ndarray | None,
    stratum: np.ndarray,
    notes: list[str],
) -> np.ndarray | None:
    """Return the speakers, unless the question is about these very speakers or they are unknown."""
    if speaker is None:
        if sequence is not None:
            notes.append("Sequences were taken as independent. If speakers repeat, pass `groups`.")
            return sequence
        notes.append("No speakers were given. If speakers repeat, pass `groups`.")
        return _find_duplicate_rows([each[0] for each in codings.values()], notes)
    reason = None
    if _is_nested(stratum, speaker):
        reason = "Each stratum has one speaker" if stratum.any() else "There is one speaker"
    for name, (variable, *_) in codings.items():
        names_speakers = variable.is_label and _is_nested(variable.values, speaker)
        if names_speakers and (
            speaker.max() + 1 >= MIN_IDENTITIES or _holds_speaker_ids(frames[name], frames)
        ):
            reason = reason or f"{name} names the speaker"
    if reason is None:
        return speaker
    held_out = "utterances" if sequence is None else "sequences"
    notes.append(f"{reason}, so {held_out} were held out, and the result is about these people.")
    return sequence


def _find_duplicate_rows(variables: list[Variable], notes: list[str]) -> np.ndarray | None:
    """Number the rows so that copies, as from sampling with replacement, share a number.

    Equal rows are copies, and not coincidences, if some column has no other ties.
    """
    row_count = len(variables[0].values)
    columns = [column for each in variables if not each.is_label for column in each.values.T[:10]]
    distinct_count = max((len(np.unique(column)) for column in columns), default=row_count)
    if not row_count / 4 < distinct_count < row_count:
        return None
    rows = np.column_stack([each.values for each in variables])
    code = pd.factorize(np.array([row.tobytes() for row in rows], object))[0]
    if code.max() + 1 > distinct_count:
        return None
    notes.append(f"Rows that repeat another, and add no evidence: {row_count - distinct_count}.")
    return code


def select_items(
    item: np.ndarray | None,
    codings: dict[str, list[Variable]],
    unit: np.ndarray | None,
    stratum: np.ndarray,
    notes: list[str],
) -> np.ndarray | None:
    """Return the items, unless they are not crossed with the units or are conditioned on."""
    if item is None or _is_nested(item, np.arange(len(item)) if unit is None else unit):
        return None
    labels = [each[-1].values for each in codings.values() if each[-1].is_label]
    if any(_is_nested(fixed, item) for fixed in [stratum, *labels]):
        notes.append("A label or the strata name the item, so the result is about these items.")
        return None
    return item


def _describe_excess_size(variable: Variable, name: str) -> str | None:
    row_count, width = len(variable.values), variable.width
    if variable.is_label and width > MAX_CLASSES:
        return (
            f"{name} has {width} classes. Against numbers, or with covariates, items or small "
            f"strata, a label may have {MAX_CLASSES}. Keep the rows of fewer classes or, if it is "
            "a measurement, cast it to float."
        )
    if row_count * width > MAX_VALUES:
        return (
            f"{name} has {row_count:,} rows by {width:,} columns or classes, and a variable may "
            f"hold {MAX_VALUES:,} values. Pass a random {MAX_VALUES // width:,} of the rows."
        )
    return None


def _is_nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Return whether all rows with the same code in `inner` have the same code in `outer`."""
    return len(pd.unique(inner * (outer.max() + 1) + outer)) == len(pd.unique(inner))
