"""Compute a job's extracted columns: acoustic features, plug-in features and model layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from mi_lightning.errors import build_unknown_name_error
from mi_lightning.features.columns import (
    has_formant_columns,
    list_extractor_names,
    list_feature_columns,
)
from mi_lightning.features.extract import extract_features, find_lowest_rate
from mi_lightning.features.extractors.base import FeatureExtractor
from mi_lightning.features.extractors.pretrained import LayerExtractor
from mi_lightning.features.provenance import describe_analysis
from mi_lightning.features.segmentation import segment_recordings
from mi_lightning.pipeline.config import Config
from mi_lightning.pipeline.plugins import create_component
from mi_lightning.pipeline.selection import Column


@dataclass(frozen=True)
class ExtractedFeatures:
    """The output of `extract_features` for some rows, and the rate that set its bandwidth."""

    table: pd.DataFrame
    lowest_rate: int | None


@dataclass(frozen=True)
class ExtractionSummary:
    """How the extracted columns were computed. `JobResult` describes the fields."""

    lowest_rate: int | None = None
    extractors: tuple[str, ...] = ()
    analysis: dict[str, Any] | None = None
    model: str | None = None
    model_revision: str | None = None


class FeatureLoader:
    """The feature extractors of one job, with its settings for them."""

    def __init__(self, config: Config) -> None:
        self.config = config
        # The adapted ceilings that were used, by corpus and speaker.
        self.formant_ceilings: dict[tuple[str, str], float] = {}
        self.plugin_extractors: list[FeatureExtractor] = [
            create_component(f"extractors.{name}", component, config.plugins, "extract_features")
            for name, component in config.extractors.items()
            if component
        ]
        for name in config.keep:
            if name not in config.features.sets:
                raise build_unknown_name_error("set to keep", name, config.features.sets)

    @cached_property
    def layer_extractor(self) -> LayerExtractor:
        """The extractor of `model`, which is downloaded only if a job uses a layer."""
        config = self.config
        return LayerExtractor(config.model, config.device, config.cache_dir, config.pooling)

    def list_columns(self) -> list[str]:
        return list_feature_columns(self.plugin_extractors)

    def list_sets(self) -> Mapping[str, Sequence[str]]:
        return self.config.features.sets

    def list_extractor_names(self, columns: Sequence[str]) -> list[str]:
        return list_extractor_names(columns, self.plugin_extractors)

    def get_layer_columns(self, layer: int) -> Sequence[str]:
        return self.layer_extractor.get_layer_columns(layer)

    def count_layers(self) -> int:
        return self.layer_extractor.layer_count

    def find_utterances(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `start` and `end` of each utterance of the long recordings, by row index."""
        config = self.config
        utterances = segment_recordings(
            select_clips(rows),
            settings=config.features,
            cache_dir=config.cache_dir,
            workers=config.workers,
        )
        return utterances[["start", "end"]].dropna()

    def load_features(
        self, rows: pd.DataFrame, columns: Sequence[Column], lowest_rate: int | None = None
    ) -> ExtractedFeatures:
        """Extract `columns`, at the bandwidth of `lowest_rate` or else of the usable rows."""
        config, clips = self.config, select_clips(rows)
        names = [column.name for column in columns]
        kept = [name for set_name in config.keep for name in config.features.sets[set_name]]
        uses_layers = any(column.vector for column in columns)
        options: dict[str, Any] = {
            "settings": config.features,
            "extractors": self.plugin_extractors + ([self.layer_extractor] if uses_layers else []),
            "cache_dir": config.cache_dir,
            "workers": config.workers,
        }
        lowest_rate = lowest_rate or find_lowest_rate(clips, names, **options)
        table = extract_features(
            clips, list(dict.fromkeys(names + kept)), lowest_rate=lowest_rate, **options
        )
        if config.features.adapt_formant_ceiling and has_formant_columns(table.columns):
            ceilings = table["formant_ceiling"].groupby([clips["corpus"], clips["speaker"]])
            self.formant_ceilings = ceilings.first().dropna().to_dict()
        return ExtractedFeatures(table, lowest_rate)

    def summarize_extraction(
        self, columns: Sequence[Column], lowest_rate: int | None
    ) -> ExtractionSummary:
        acoustic = [column.name for column in columns if not column.vector]
        model = self.layer_extractor.describe_model() if len(acoustic) < len(columns) else {}
        return ExtractionSummary(
            lowest_rate=lowest_rate,
            extractors=tuple(self.list_extractor_names(acoustic)),
            analysis=describe_analysis(self.config.features, lowest_rate, self.config.cache_dir)
            if acoustic
            else None,
            model=self.config.model if model else None,
            model_revision=model.get("revision"),
        )


def select_clips(rows: pd.DataFrame) -> pd.DataFrame:
    clips = rows[["path", "start", "end", "speaker", "corpus"]]
    return clips.assign(channel=rows["audio_channel"])
