"""Build a `Dataset` of segments or frames, sampled evenly over speakers in bounded memory.

The first pass over the drawn recordings only counts their usable rows. The second computes the
values again, from the cache, and keeps each recording's allocation. A model runs last, and only on
the recordings that have a sampled row.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import override

import numpy as np
import pandas as pd
import pyarrow as pa

from mi_lightning.corpora.corpus import Corpus
from mi_lightning.corpora.sampling import allocate_rows
from mi_lightning.errors import InputError
from mi_lightning.features.formant_ceiling import detect_low_ceilings
from mi_lightning.features.trimming import HOP_SECONDS, WINDOW_SECONDS
from mi_lightning.pipeline.builder import (
    MAX_SAMPLING_ROUNDS,
    DatasetBuilder,
    Requirement,
    SampledRows,
)
from mi_lightning.pipeline.dataset import Dataset
from mi_lightning.pipeline.loading import ExtractedFeatures
from mi_lightning.pipeline.rare_classes import find_rare_classes
from mi_lightning.pipeline.recording_rows import RecordingRows, RowFactory
from mi_lightning.pipeline.recording_scanner import RecordingScanner, RowCounts
from mi_lightning.pipeline.sampling import CorpusSampler
from mi_lightning.pipeline.selection import RECORDING, Column, ColumnType
from mi_lightning.pipeline.track_loading import TrackLoader
from mi_lightning.progress import show_progress
from mi_lightning.results import CorpusSummary

# wav2vec 2.0, HuBERT, WavLM and Whisper all have this rate.
MODEL_FRAME_RATE = 50.0
# The default of `recordings` where audio is analyzed, unless that is under two for each speaker.
DEFAULT_RECORDINGS = 500
# The defaults of `samples`, which keep one estimate to seconds. Counting labels is the cheapest.
DEFAULT_LABEL_ROWS, DEFAULT_NUMERIC_ROWS, DEFAULT_WIDE_ROWS = 1_000_000, 20_000, 5_000
MAX_NARROW_COLUMNS = 100
# Rows times columns: 4 GB as float64.
MAX_SAMPLED_VALUES = 500_000_000


@dataclass
class RecordingSampler(CorpusSampler):
    """Draws recordings. The builder records what it then draws from them."""

    usable_row_count: int = 0
    incomplete_rows: list[pd.DataFrame] = field(default_factory=list)

    @override
    def list_lost_rows(self) -> list[pd.DataFrame]:
        return [*super().list_lost_rows(), *self.incomplete_rows]

    @override
    def summarize_sample(self, rows: pd.DataFrame) -> CorpusSummary:
        summary = super().summarize_sample(rows)
        is_subsampled = summary.subsampled or len(rows) < self.usable_row_count
        update = {"subsampled": is_subsampled, "recordings": rows[RECORDING.name].nunique()}
        return summary.model_copy(update=update)


@dataclass(frozen=True)
class SequenceBuilder(DatasetBuilder):
    """A `DatasetBuilder` whose rows are parts of recordings, in time order within each."""

    loader: TrackLoader

    @override
    def build_dataset(self) -> Dataset:
        dataset = super().build_dataset()
        merged = {
            name: classes
            for name in self._list_mergeable_labels()
            if (classes := find_rare_classes(dataset.table, name))
        }
        notes = [
            f"{len(classes):,} of {dataset.table[name].nunique():,} classes of {name}, with "
            f"{dataset.table[name].dropna().isin(classes).mean():.0%} of its rows, have too few "
            f"speakers to estimate, and count as one. The full label's MI is at least as high."
            for name, classes in merged.items()
        ]
        provenance = replace(
            dataset.provenance,
            frame_rate=self._factory.frame_rate,
            notes=notes + dataset.provenance.notes,
        )
        tokens = {
            name: _convert_to_categories(dataset.table[name])
            for name, column in dataset.columns.items()
            if column.vector and column.type == ColumnType.CATEGORICAL
        }
        table = dataset.table.assign(**tokens)
        return replace(dataset, table=table, provenance=provenance, merged_classes=merged)

    def _list_mergeable_labels(self) -> list[str]:
        """List the tiers' labels that are variables, unless the job chose or conditions on them."""
        timed = self.sources.timed
        used = {name for variable in self._variables for name in variable.column_names}
        used -= {*timed.where, *(column.name for column in self.design.columns)}
        return [name for name in timed.labels if name in used and self.config.task != "extract"]

    @property
    @override
    def _row_limit(self) -> int | None:
        if self.config.samples or self.config.task == "extract":
            return self.config.samples
        widths = [len(each.columns) for each in self._variables if not each.is_categorical]
        if not widths:
            return DEFAULT_LABEL_ROWS
        return DEFAULT_WIDE_ROWS if max(widths) > MAX_NARROW_COLUMNS else DEFAULT_NUMERIC_ROWS

    @cached_property
    def _layer_columns(self) -> list[Column]:
        return [column for column in self._extracted if column.vector]

    @cached_property
    def _factory(self) -> RowFactory:
        timed, names = self.sources.timed, {column.source for column in self._columns.values()}
        # At the lowest rate among the variables, no two rows repeat one frame.
        rates = [
            embedding.frame_rate
            for name in names.intersection(timed.embeddings)
            for embedding in timed.embeddings[name].values()
        ]
        rates += [MODEL_FRAME_RATE if c.vector else 1 / HOP_SECONDS for c in self._extracted]
        frame_rate = min(rates, default=1 / HOP_SECONDS) if self.config.level == "frame" else None
        margin = WINDOW_SECONDS if self._layer_columns else 0.0
        return RowFactory(timed, frame_rate, self.config.pooling, names, margin)

    @override
    def _find_ineligible_rows(
        self, corpus: Corpus, requirements: Sequence[Requirement]
    ) -> pd.Series:
        constant = [
            [c for c in each if not self.sources.timed.is_time_varying(c)] for each in requirements
        ]
        return super()._find_ineligible_rows(corpus, constant)

    @override
    def _create_sampler(self, corpus: Corpus, ineligible: pd.Series) -> CorpusSampler:
        config, count = self.config, self.config.recordings
        if config.has_listed_segments:
            if corpus.rows["end"].isna().any():
                raise InputError(
                    "level=segment needs intervals. Set tier=phones or tier=words, or give every "
                    "row of a manifest a start and an end."
                )
            count = self._row_limit
        elif count is None and self._extracted and config.task != "extract":
            count = max(DEFAULT_RECORDINGS, 2 * corpus.rows["speaker"].nunique())
        if alignments := self.sources.timed.alignments.get(corpus.name):
            problems = corpus.rows["id"].map(alignments.problems).dropna()
            ineligible = problems.astype(object).combine_first(ineligible)
        return RecordingSampler(corpus, ineligible, count, config.seed)

    @override
    def _sample_rows(self, samplers: dict[str, CorpusSampler]) -> SampledRows:
        drawn, counts, lowest_rate = self._sample_recordings(samplers)
        rng = np.random.default_rng(self.config.seed)
        allocations = {
            name: allocate_rows(
                np.array([each.usable for each in counts[name]], int),
                rows["speaker"].to_numpy(),
                self._row_limit,
                rng,
            )
            for name, rows in drawn.items()
        }
        row_count = sum(each.sum() for each in allocations.values())
        if row_count * len(self._columns) > MAX_SAMPLED_VALUES:
            raise InputError(
                f"The sample would have {row_count:,} rows of {len(self._columns):,} columns, and "
                f"may hold {MAX_SAMPLED_VALUES:,} values. Set samples to at most "
                f"{MAX_SAMPLED_VALUES // len(self._columns) // len(drawn)}."
            )
        tables = {}
        for name, sampler in samplers.items():
            if isinstance(sampler, RecordingSampler) and allocations[name].any():
                sampler.usable_row_count = sum(each.usable for each in counts[name])
                with show_progress(f"Sampling {self.config.level}s"):
                    tables[name] = self._collect_rows(
                        sampler, drawn[name], counts[name], allocations[name], lowest_rate, rng
                    )
        table = pd.concat(tables or {"": pd.DataFrame()}, names=["origin", "position"])

        all_counts = [each for name in drawn for each in counts[name]]
        features = None
        if self._extracted and all_counts:
            described = self._describe_audio(pd.concat(drawn.values()), all_counts)
            features = ExtractedFeatures(described, lowest_rate)
        return SampledRows(table, features, self._describe_missing_rows(all_counts))

    def _describe_audio(self, rows: pd.DataFrame, counts: Sequence[RowCounts]) -> pd.DataFrame:
        """Return the columns that `build_recording_notes` reads, for each distinct recording."""
        described = pd.DataFrame([vars(each.metadata) for each in counts])
        described = described.assign(clipped=described["clipped_fraction"], octave_jumps=0)
        if "formant" in self.loader.list_extractor_names([each.name for each in self._extracted]):
            f0 = np.array([each.median_f0 for each in counts], float)
            described["low_formant_ceiling"] = detect_low_ceilings(rows, f0, self.config.features)
        return described.drop_duplicates("digest")

    def _sample_recordings(
        self, samplers: dict[str, CorpusSampler]
    ) -> tuple[dict[str, pd.DataFrame], dict[str, list[RowCounts]], int | None]:
        """Draw until no recording is rejected. Return them, their counts and the lowest rate."""
        known: dict[tuple[str, int | None], dict[str, RowCounts | str]] = {}
        for _ in range(MAX_SAMPLING_ROUNDS):
            drawn = {
                name: each.draw_rows().reset_index(drop=True) for name, each in samplers.items()
            }
            lowest_rate, counts, has_rejections = None, {}, False
            if self._extracted:
                lowest_rate = self.loader.find_lowest_rate(pd.concat(drawn.values()))
            for name, rows in drawn.items():
                by_id = known.setdefault((name, lowest_rate), {})
                new_rows = rows[~rows["id"].isin(by_id)]
                scanned = self._create_scanner(name, lowest_rate).scan_recordings(new_rows)
                with show_progress(f"Counting {self.config.level}s", len(new_rows)) as advance:
                    for row_id, each in zip(new_rows["id"].tolist(), scanned, strict=True):
                        by_id[row_id] = each if isinstance(each, str) else each.counts
                        advance()
                outcomes = [by_id[row_id] for row_id in rows["id"].tolist()]
                reasons = self._explain_unusable_recordings(samplers[name], rows, outcomes)
                if not reasons.empty:
                    samplers[name].reject_rows(rows.loc[reasons.index], reasons)
                    has_rejections = True
                drawn[name] = rows.drop(reasons.index)
                counts[name] = [outcomes[index] for index in drawn[name].index]
            if not has_rejections or not any(counts.values()):
                break
        return drawn, counts, lowest_rate

    def _explain_unusable_recordings(
        self, sampler: CorpusSampler, rows: pd.DataFrame, outcomes: Sequence[RowCounts | str]
    ) -> pd.Series:
        reasons, originals = {}, {}
        for index, outcome in enumerate(outcomes):
            if isinstance(outcome, str):
                reasons[index] = outcome
            elif not outcome.usable:
                causes = [f" with {name}" for name, _ in outcome.missing.most_common(1)]
                reasons[index] = f"has no {self.config.level}{''.join(causes) or ' to select'}"
            elif outcome.metadata:
                is_listed = self.config.has_listed_segments
                span = (rows["start"][index], rows["end"][index]) if is_listed else None
                first = originals.setdefault((outcome.metadata.digest, span), index)
                if first != index:
                    path = sampler.corpus.get_relative_path(rows["path"][first])
                    reasons[index] = f"is the same audio as {path}"
        return pd.Series(reasons, dtype=object)

    def _create_scanner(self, corpus_name: str, lowest_rate: int | None) -> RecordingScanner:
        requirements = self._list_row_requirements(corpus_name)
        return RecordingScanner(
            corpus_name, requirements, self._factory, self.loader, self._extracted, lowest_rate
        )

    def _collect_rows(
        self,
        sampler: RecordingSampler,
        recordings: pd.DataFrame,
        counts: Sequence[RowCounts],
        allocation: np.ndarray,
        lowest_rate: int | None,
        rng: np.random.Generator,
    ) -> pd.DataFrame:
        """Draw `allocation` usable rows of each recording, and the same fraction of its others."""
        sampled, lost = [], []
        indices = np.flatnonzero(allocation).tolist()
        recordings = recordings.iloc[indices].reset_index(drop=True)
        outcomes = self._create_scanner(sampler.corpus.name, lowest_rate).scan_recordings(
            recordings
        )
        for index, row_id, outcome in zip(indices, recordings["id"], outcomes, strict=True):
            if isinstance(outcome, str) or outcome.counts != counts[index]:
                name = sampler.corpus.get_relative_path(row_id)
                raise InputError(f"{name} changed while it was being read. Run the job again.")
            built, is_usable, _ = outcome
            rows = rng.choice(np.flatnonzero(is_usable), allocation[index], replace=False)
            sampled.append(built.select_rows(np.sort(rows)))
            is_lost = ~is_usable & (rng.random(len(is_usable)) < len(rows) / is_usable.sum())
            labels = {name: each for name, each in built.values.items() if each.dtype == object}
            lost.append(replace(built, values=labels).select_rows(is_lost))

        names = recordings["path" if self.config.has_listed_segments else "id"]
        described = recordings.filter(list(self._columns)).assign(
            **{RECORDING.name: sampler.relativize_paths(names)},
            id=sampler.relativize_paths(recordings["id"]),
        )
        if any(len(each.starts) for each in lost):
            labels = described.select_dtypes(exclude="number")
            sampler.incomplete_rows.append(self._build_table(labels, lost))
        table = self._build_table(described, sampled)
        if not self._layer_columns:
            return table
        owners = np.repeat(np.arange(len(sampled)), allocation[indices])
        intervals = table["start"].to_numpy(), table["end"].to_numpy()
        layers = self.loader.load_layers(
            recordings, owners, intervals, self._layer_columns, lowest_rate
        )
        return pd.concat([table, layers], axis=1)

    def _build_table(self, recordings: pd.DataFrame, parts: list[RecordingRows]) -> pd.DataFrame:
        """Repeat each row of `recordings` for the rows of its entry in `parts`."""
        owners = np.repeat(np.arange(len(parts)), [len(each.starts) for each in parts])
        table = recordings.iloc[owners].reset_index(drop=True)
        table["start"] = np.concatenate([each.starts for each in parts]).round(9)
        table["end"] = np.concatenate([each.ends for each in parts]).round(9)
        if not self.config.has_listed_segments:
            times = pa.array(table["start"]).cast(pa.large_string())
            table["id"] += "@" + pd.Series(times, dtype="str")
        blocks = [table]
        for name in parts[0].values:
            values = np.concatenate([each.values[name] for each in parts])
            if values.ndim == 1:
                dtype = "str" if values.dtype == object else float
                blocks.append(pd.Series(values, dtype=dtype, name=name).to_frame())
                continue
            columns = [column.name for column in self.sources.resolver.embeddings[name]]
            blocks.append(pd.DataFrame(values, columns=columns, copy=False))
        return pd.concat(blocks, axis=1)

    def _describe_missing_rows(self, counts: Sequence[RowCounts]) -> list[str]:
        missing = sum((each.missing for each in counts), Counter())
        if not missing:
            return []
        total = missing.total() + sum(each.usable for each in counts)
        name = missing.most_common(1)[0][0]
        needs_voicing = "pitch" in self.loader.list_extractor_names([name])
        note = (
            f"{missing.total():,} of {total:,} {self.config.level}s were left out for a missing "
            f"value, most often {name}{', which needs voicing' * needs_voicing}."
        )
        return [note]


def _convert_to_categories(tokens: pd.Series) -> pd.Series:
    codes, values = pd.factorize(tokens, sort=True)
    return pd.Series(pd.Categorical.from_codes(codes, values.astype("int64")), tokens.index)
