"""Build and run one cached task for each row of a table of clips."""

import math
import os
from collections.abc import Callable
from functools import cache, partial

import pandas as pd

from mi_lightning.audio import AudioError
from mi_lightning.cache import compute_cache_key, compute_code_version
from mi_lightning.errors import InputError
from mi_lightning.features.cache import DiskCache
from mi_lightning.features.clip import ClipSource
from mi_lightning.features.parallel import CachedTask, run_cached_tasks
from mi_lightning.features.settings import AnalysisSettings, FeatureSettings


def list_clip_sources(
    clips: pd.DataFrame, settings: FeatureSettings, lowest_rate: int | None
) -> list[ClipSource]:
    """Return the source of each row.

    Args:
        clips: `path`, and optionally `start`, `end`, `channel`, `corpus`, `speaker`, and
            `adapted_ceiling` from `adapt_formant_ceilings`.
    """
    resolve_analysis = cache(partial(settings.resolve_analysis, lowest_rate))
    analyses = map(
        resolve_analysis,
        *(map(str, clips.get(name, [""] * len(clips))) for name in ("corpus", "speaker")),
        map(_parse_channel, _get_numbers(clips, "channel")),
        clips.get("adapted_ceiling", [0.0] * len(clips)),
        strict=True,
    )
    # Workers outlive a call, and do not follow a change of the working directory.
    paths = map(os.path.abspath, clips["path"].tolist())
    starts, ends = (_get_numbers(clips, name) for name in ("start", "end"))
    return [ClipSource(*row) for row in zip(paths, starts, ends, analyses, strict=True)]


def compute_clip_key(source: ClipSource, file_hash: str) -> str:
    """Hash the file's content, the time range, the settings, and the decoding and analysis code."""
    return compute_cache_key(file_hash, source.start, source.end, _hash_analysis(source.analysis))


def run_clip_tasks[T](
    clips: pd.DataFrame,
    create_task: Callable[[str, ClipSource], CachedTask[T]],
    *,
    settings: FeatureSettings,
    lowest_rate: int | None,
    disk_cache: DiskCache,
    workers: int | None,
    description: str,
    run_tasks: Callable[..., list[T | str]] | None = None,
) -> list[T | str]:
    """Return the result of each clip's task, or the problem that prevents it.

    Args:
        clips: As for `list_clip_sources`.
        create_task: Builds a task from its `compute_clip_key` and its source.
        run_tasks: Replaces `run_cached_tasks`, and receives the tasks, the cache and `workers`.
    """
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}. Set it to 1 or more, or leave it out.")
    hash_file = cache(disk_cache.hash_file)
    results: dict[int, T | str] = {}
    tasks = {}
    for index, source in enumerate(list_clip_sources(clips, settings, lowest_rate)):
        try:
            key = compute_clip_key(source, hash_file(source.path))
        except AudioError as error:
            results[index] = str(error)
        else:
            tasks[index] = create_task(key, source)
    run_tasks = run_tasks or partial(run_cached_tasks, description=description)
    results.update(zip(tasks, run_tasks(list(tasks.values()), disk_cache, workers), strict=True))
    return [results[index] for index in range(len(clips))]


@cache
def _hash_analysis(analysis: AnalysisSettings) -> str:
    code_version = compute_code_version(
        "mi_lightning.audio", "mi_lightning.features", libraries=("av", "soxr")
    )
    return compute_cache_key(analysis, code_version)


def _get_numbers(clips: pd.DataFrame, column: str) -> list[float]:
    if column not in clips:
        return [math.nan] * len(clips)
    return pd.to_numeric(clips[column]).to_numpy(float, na_value=math.nan).tolist()


def _parse_channel(channel: float) -> int | None:
    if math.isnan(channel):
        return None
    if channel < 0 or not channel.is_integer():
        raise InputError(f"channel is {channel:g}. Use a whole number, counted from 0.")
    return int(channel)
