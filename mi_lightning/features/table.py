"""Assemble the results of extraction tasks into a table, and explain its missing values."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
import pandas as pd

from mi_lightning.features import clip_reader
from mi_lightning.features.clip_reader import ClipMetadata
from mi_lightning.features.columns import list_feature_columns
from mi_lightning.features.extraction_task import ClipFeatures, ColumnRequest
from mi_lightning.features.extractors.praat import PITCH_DIAGNOSTICS

MAX_LISTED_COLUMNS = 3

# The requests that ran together, and each clip's result or problem.
type ExtractionPass = tuple[Sequence[ColumnRequest], Sequence[ClipFeatures | str]]


def build_feature_table(passes: Sequence[ExtractionPass], index: pd.Index) -> pd.DataFrame:
    """Return the requested columns, and each clip's first metadata and first problem."""
    blocks = []
    problems: list[str | None] = [None] * len(index)
    metadata: list[dict] = [{}] * len(index)
    for requests, results in passes:
        arrays = [np.full((len(index), len(each.columns)), np.nan, each.dtype) for each in requests]
        for row, result in enumerate(results):
            if isinstance(result, str):
                problems[row] = problems[row] or result
                continue
            problems[row] = problems[row] or result.problem
            metadata[row] = metadata[row] or vars(result.metadata)
            for array, values in zip(arrays, result.values, strict=True):
                array[row] = values
        for request, array in zip(requests, arrays, strict=True):
            blocks.append(pd.DataFrame(array, columns=request.columns, copy=False))

    names = [field.name for field in fields(ClipMetadata)]
    dtypes = dict.fromkeys(names, float) | {"digest": "str"}
    description = pd.DataFrame(metadata, columns=names).astype(dtypes)
    description = description.rename(columns={"clipped_fraction": "clipped"})
    description["problem"] = pd.array(problems, dtype="str")
    for name in PITCH_DIAGNOSTICS:
        if not any(name in block for block in blocks):
            description[name] = np.nan
    return pd.concat([*blocks, description], axis=1).set_axis(index)


def explain_missing_values(table: pd.DataFrame, columns: list[str]) -> pd.Series:
    """Return the column `problem`, with a reason added for each row that lacks a value."""
    problems = table["problem"].copy()
    is_missing = table[columns].isna().to_numpy()
    built_in_columns = set(list_feature_columns())
    for row in np.flatnonzero(is_missing.any(axis=1) & problems.isna().to_numpy()):
        missing = [columns[index] for index in np.flatnonzero(is_missing[row])]
        listed = ", ".join(missing[:MAX_LISTED_COLUMNS])
        if len(missing) > MAX_LISTED_COLUMNS:
            listed += f" and {len(missing) - MAX_LISTED_COLUMNS} more"
        if table["voiced_fraction"].iloc[row] == 0:
            problem = "has no voiced speech"
        elif missing == ["pause_mean"]:
            problem = "has no pause, so no pause_mean"
        elif all("UV" in name or "Unvoiced" in name for name in missing):
            problem = f"has no unvoiced frames to measure {listed}"
        elif not built_in_columns.issuperset(missing):
            problem = f"has no value for {listed}"
        elif table["chunk_count"].iloc[row] > 1 and all("_contour" in name for name in missing):
            max_seconds = clip_reader.MAX_UNSPLIT_SECONDS
            problem = f"lasts over {max_seconds} s, which is too long for a contour"
        else:
            problem = f"has too little steady voicing to measure {listed}"
        problems.iloc[row] = problem
    return problems


def is_rejected(table: pd.DataFrame) -> pd.Series:
    """Return which rows have a problem and no voiced speech, as opposed to a few missing values."""
    return table["problem"].notna() & ~(table["voiced_fraction"] > 0)
