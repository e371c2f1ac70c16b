"""Audio files to a table of named columns."""

import os
import warnings
from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from mi_lightning.errors import InputError, build_unknown_name_error
from mi_lightning.features.cache import DiskCache
from mi_lightning.features.clip_tasks import run_clip_tasks
from mi_lightning.features.columns import (
    METADATA_COLUMNS,
    group_columns,
    has_formant_columns,
    list_feature_columns,
)
from mi_lightning.features.extraction_task import (
    ColumnRequest,
    ExtractionTask,
    build_column_request,
)
from mi_lightning.features.extractors.base import BuiltInExtractor, FeatureExtractor
from mi_lightning.features.extractors.praat import PITCH_DIAGNOSTICS
from mi_lightning.features.extractors.pretrained import LayerExtractor
from mi_lightning.features.formant_ceiling import (
    RoughnessExtractor,
    choose_ceilings,
    detect_low_ceilings,
    encode_speakers,
    select_search_clips,
)
from mi_lightning.features.layers import run_layer_tasks
from mi_lightning.features.provenance import build_recording_notes
from mi_lightning.features.sample_rates import read_sample_rates
from mi_lightning.features.settings import FIVE_SETS, MIN_SAMPLE_RATE, FeatureSettings
from mi_lightning.features.table import build_feature_table, explain_missing_values, is_rejected
from mi_lightning.files import CONFIG_DIRECTORY

SHARED_CACHE = "features"


def extract(
    paths: Iterable[str | Path] | str | Path,
    sets: Iterable[str] | str | None = None,
    cache_dir: str | Path | None = None,
    *,
    workers: int | None = None,
    settings: FeatureSettings | None = None,
    extractors: Sequence[FeatureExtractor] = (),
    speakers: Iterable[object] | None = None,
) -> pd.DataFrame:
    """Measure each audio file as one utterance.

    All files get one bandwidth, that of the lowest sample rate among those that can be measured.

    Args:
        paths: Audio or video files in any format that FFmpeg decodes.
        sets: Names of sets or of single columns. By default, the paper's five sets and all the
            columns of `extractors`.
        cache_dir: Where results are cached. By default, the user's cache directory.
        workers: The maximum number of processes. By default, one per core.
        settings: The pitch range, the formant ceiling and so on.
        extractors: Further extractors, whose columns `sets` may then name.
        speakers: The speaker of each path, for `settings.speakers` and for
            `settings.adapt_formant_ceiling`. By default, each file has its own.

    Returns:
        A row for every path, indexed by it, with the columns and `problem`. What could not be
        measured is NaN, and `problem` says why. `attrs["remarks"]` lists notes on the recordings.
        With adapted ceilings, `attrs["formant_ceilings"]` has the one used for each path.

    Example:
        >>> extract(Path("speech").glob("*.wav"), ["source", "f1_mean"])  # doctest: +SKIP
    """
    settings = settings or FeatureSettings()
    path_list = [paths] if isinstance(paths, str | os.PathLike) else paths
    # Unlike Arrow's strings, Python's can hold a file name that is not valid Unicode.
    index = pd.Index(list(map(str, path_list)), pd.StringDtype("python", np.nan), name="path")
    clips = pd.DataFrame({"path": index})
    if speakers is not None:
        speaker_names = [speakers] if isinstance(speakers, str) else list(map(str, speakers))
        if len(speaker_names) != len(index):
            raise InputError(
                f"speakers has {len(speaker_names)} values for {len(index)} paths. "
                "Give one for each path."
            )
        clips["speaker"] = speaker_names
    columns = _resolve_set_names([sets] if isinstance(sets, str) else sets, settings, extractors)
    lowest_rate = find_lowest_rate(
        clips,
        columns,
        settings=settings,
        extractors=extractors,
        cache_dir=cache_dir,
        workers=workers,
    )
    features = extract_features(
        clips,
        columns,
        settings=settings,
        extractors=extractors,
        lowest_rate=lowest_rate,
        cache_dir=cache_dir,
        workers=workers,
    )
    measured = features[features[columns].notna().any(axis=1)]
    if lowest_rate and lowest_rate < settings.rate and measured["native_rate"].nunique() > 1:
        warnings.warn(
            f"Some files are sampled at {lowest_rate} Hz, so all are measured up to "
            f"{lowest_rate // 2} Hz. Extract those files separately to use the others' full band.",
            stacklevel=2,
        )
    table = features[[*columns, "problem"]].set_axis(index)
    table.attrs["remarks"] = build_recording_notes(measured)
    if settings.adapt_formant_ceiling and has_formant_columns(columns):
        ceilings = features["formant_ceiling"].set_axis(index).dropna()
        table.attrs["formant_ceilings"] = ceilings.to_dict()
    return table


def extract_features(
    clips: pd.DataFrame,
    columns: Sequence[str],
    *,
    settings: FeatureSettings,
    extractors: Sequence[FeatureExtractor] = (),
    lowest_rate: int | None,
    cache_dir: str | Path | None,
    workers: int | None,
) -> pd.DataFrame:
    """Measure `columns` in each clip, running only the extractors that own one and lack a cache.

    Args:
        clips: `path`, and optionally `start` and `end` (seconds, NaN for that end of the file),
            `channel`, and `corpus` and `speaker`, which select overrides in `settings`.
        extractors: Plug-ins and pretrained models, in addition to the built-in extractors.
        lowest_rate: The result of `find_lowest_rate`, which sets the bandwidth of every clip.

    Returns:
        `columns` and `METADATA_COLUMNS`, with the index of `clips`. `problem` is missing for a
        complete row and is otherwise a predicate of the path. `digest` is equal for equal audio.
    """
    columns = list(dict.fromkeys(columns))
    groups = group_columns(columns, extractors)
    has_formants = has_formant_columns(columns)
    if any(isinstance(each, BuiltInExtractor) and each.needs_pitch for each, _ in groups):
        diagnostics = [*PITCH_DIAGNOSTICS, "f0_median", *(["f3_mean"] if has_formants else [])]
        groups = group_columns(dict.fromkeys([*columns, *diagnostics]), extractors)
    # The workers make one pass over the clips. A model makes its own, with its own cache entries.
    requests_by_cache: dict[str, list[ColumnRequest]] = {} if groups else {SHARED_CACHE: []}
    for extractor, extractor_columns in groups:
        request = build_column_request(extractor, extractor_columns)
        is_separate = getattr(extractor, "runs_in_main_process", False)
        cache_name = f"embeddings/{request.key}" if is_separate else SHARED_CACHE
        requests_by_cache.setdefault(cache_name, []).append(request)

    adapted_clips = clips
    if has_formants:
        adapted_clips = adapt_formant_ceilings(
            clips, settings=settings, lowest_rate=lowest_rate, cache_dir=cache_dir, workers=workers
        )
    passes = []
    # The first pass supplies the metadata, and the shared one has the ceiling that was used.
    for cache_name in sorted(requests_by_cache, key=lambda name: name != SHARED_CACHE):
        requests = requests_by_cache[cache_name]
        model = next(
            (r.extractor for r in requests if isinstance(r.extractor, LayerExtractor)), None
        )
        results = run_clip_tasks(
            adapted_clips if cache_name == SHARED_CACHE else clips,
            partial(ExtractionTask, requests=requests),
            settings=settings,
            lowest_rate=lowest_rate,
            disk_cache=DiskCache(cache_dir, cache_name),
            workers=workers if cache_name == SHARED_CACHE or model else 1,
            description="Extracting features",
            run_tasks=partial(run_layer_tasks, model) if model else None,
        )
        passes.append((requests, results))
    table = build_feature_table(passes, clips.index)
    table["problem"] = explain_missing_values(table, columns)
    table["low_formant_ceiling"] = has_formants and detect_low_ceilings(
        clips, table["f0_median"], settings, table["f3_mean"]
    )
    # A rejected clip did not set the bandwidth, so the values that it has are not comparable.
    band_rate = settings.resolve_analysis(lowest_rate).band_rate
    if (is_narrow := is_rejected(table) & (table["native_rate"] < band_rate)).any():
        table.loc[is_narrow.to_numpy(), columns] = np.nan
    return table[list(dict.fromkeys([*columns, *METADATA_COLUMNS]))]


def adapt_formant_ceilings(
    clips: pd.DataFrame,
    *,
    settings: FeatureSettings,
    lowest_rate: int | None,
    cache_dir: str | Path | None,
    workers: int | None,
) -> pd.DataFrame:
    """Return `clips`, with the column `adapted_ceiling` if `settings.adapt_formant_ceiling`."""
    if not settings.adapt_formant_ceiling or clips.empty:
        return clips
    speakers = encode_speakers(clips)
    positions = select_search_clips(clips, speakers)
    extractor = RoughnessExtractor(settings.formant_count)
    roughness = extract_features(
        clips.iloc[positions],
        extractor.columns,
        settings=settings,
        extractors=[extractor],
        lowest_rate=lowest_rate,
        cache_dir=cache_dir,
        workers=workers,
    )
    ceilings = choose_ceilings(roughness, speakers[positions])
    return clips.assign(adapted_ceiling=ceilings.reindex(speakers, fill_value=0.0).to_numpy())


def find_lowest_rate(
    clips: pd.DataFrame,
    columns: Sequence[str],
    *,
    settings: FeatureSettings,
    extractors: Sequence[FeatureExtractor] = (),
    cache_dir: str | Path | None,
    workers: int | None,
) -> int | None:
    """Return the lowest native sample rate of `clips`, or None if none is readable.

    Clips that are damaged, silent, too short or without the voice that `columns` need do not
    count. To identify them, the clips of a rate that would narrow the band are measured until one
    is accepted. The arguments are those of `extract_features`, which reuses that work.
    """
    rate_by_path = read_sample_rates(
        clips["path"].unique(), DiskCache(cache_dir, SHARED_CACHE), workers
    )
    rates = sorted({rate for rate in rate_by_path.values() if rate >= MIN_SAMPLE_RATE})
    for rate in rates:
        if rate >= settings.rate or len(rates) == 1:
            return rate
        candidates, batch_size = clips[clips["path"].map(rate_by_path) == rate], 1
        while len(candidates):
            features = extract_features(
                candidates.iloc[:batch_size],
                columns,
                settings=settings,
                extractors=extractors,
                lowest_rate=rate,
                cache_dir=cache_dir,
                workers=workers,
            )
            if not is_rejected(features).all():
                return rate
            candidates, batch_size = candidates.iloc[batch_size:], 4 * batch_size
    return min(rates, default=None)


@cache
def _load_built_in_sets() -> dict[str, list[str]]:
    return yaml.safe_load((CONFIG_DIRECTORY / "features/default.yaml").read_text())["sets"]


def _resolve_set_names(
    names: Iterable[str] | None, settings: FeatureSettings, extractors: Sequence[FeatureExtractor]
) -> list[str]:
    """Return the columns of the sets and single columns in `names`, each once."""
    named_sets = _load_built_in_sets() | settings.sets
    sets = {column: [column] for column in list_feature_columns(extractors)} | named_sets
    if names is None:
        names = [*FIVE_SETS, *(column for each in extractors for column in each.columns)]
    columns = []
    for name in names:
        if name not in sets:
            raise build_unknown_name_error("set or column", name, [*named_sets, *sets])
        columns += sets[name]
    return list(dict.fromkeys(columns))
