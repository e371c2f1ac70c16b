"""Run a pretrained model over a table of clips, for frame-level states or for pooled columns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from mi_lightning.cache import compute_cache_key
from mi_lightning.features.cache import DiskCache
from mi_lightning.features.clip_reader import ClipMetadata
from mi_lightning.features.clip_tasks import list_clip_sources
from mi_lightning.features.extraction_task import ClipFeatures, ExtractionTask
from mi_lightning.features.extractors.pretrained import LayerExtractor, LayerFrames, LayerMoments
from mi_lightning.features.settings import FeatureSettings
from mi_lightning.progress import show_progress

PROGRESS_LABEL = "Running the model"


def stream_layer_frames(
    clips: pd.DataFrame,
    extractor: LayerExtractor,
    layers: Sequence[int],
    *,
    settings: FeatureSettings,
    lowest_rate: int | None,
    workers: int | None,
) -> Iterator[tuple[int, LayerFrames | ClipMetadata | str]]:
    """Yield the hidden states of `layers` by frame, with the position of their row in `clips`.

    A row yields `LayerFrames` for each chunk of up to 30 s. Its last item is its metadata, or a
    problem, which invalidates any earlier frames. Rows and chunks arrive in no particular order.
    Nothing is cached. The other arguments are those of `extract_features`.
    """
    sources = list_clip_sources(clips, settings, lowest_rate)
    with show_progress(PROGRESS_LABEL, len(sources)) as advance:
        for index, item in extractor.stream_frames(sources, layers, workers):
            if not isinstance(item, LayerFrames):
                advance()
            yield index, item


def run_layer_tasks(
    extractor: LayerExtractor,
    tasks: Sequence[ExtractionTask],
    disk_cache: DiskCache,
    workers: int | None,
) -> list[ClipFeatures | str]:
    """Do the work of `run_cached_tasks` in batches, for tasks that request only `extractor`."""
    results: dict[str, ClipFeatures | str] = {}

    def load_cached(candidates: Sequence[ExtractionTask]) -> list[ExtractionTask]:
        for task in candidates:
            if (cached := task.load_cached(disk_cache)) is not None:
                results[task.key] = cached
        return [task for task in candidates if task.key not in results]

    if pending := load_cached(list({task.key: task for task in tasks}.values())):
        # Parallel jobs on the same clips wait for the first. The prefix separates this lock from
        # those of single clips, whose keys are hexadecimal.
        lock_key = "m" + compute_cache_key(extractor.version, sorted(task.key for task in tasks))
        with disk_cache.acquire_lock(lock_key, blocking=True):
            results |= _compute_results(extractor, load_cached(pending), disk_cache, workers)
    return [results[task.key] for task in tasks]


def _compute_results(
    extractor: LayerExtractor,
    tasks: Sequence[ExtractionTask],
    disk_cache: DiskCache,
    workers: int | None,
) -> dict[str, ClipFeatures | str]:
    results: dict[str, ClipFeatures | str] = {}
    moments: defaultdict[int, list[LayerMoments]] = defaultdict(list)
    with show_progress(PROGRESS_LABEL, len(tasks)) as advance:
        for index, item in extractor.stream_moments([task.source for task in tasks], workers):
            if isinstance(item, LayerMoments):
                moments[index].append(item)
                continue
            task, clip_moments = tasks[index], moments.pop(index, [])
            if isinstance(item, str):
                results[task.key] = item
            else:
                outcomes = {task.requests[0].key: extractor.pool_moments(clip_moments)}
                results[task.key] = task.store_result(disk_cache, item, outcomes, buffers={})
            advance()
    return results
