"""Build a job's `Dataset`: draw rows, extract their features, and replace the unusable ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from mi_lightning.corpora.corpus import Corpus
from mi_lightning.errors import InputError
from mi_lightning.features.provenance import build_recording_notes
from mi_lightning.pipeline.config import Config, as_list
from mi_lightning.pipeline.dataset import Dataset, Provenance
from mi_lightning.pipeline.loading import ExtractedFeatures, ExtractionSummary, FeatureLoader
from mi_lightning.pipeline.sampling import CorpusSampler
from mi_lightning.pipeline.selection import (
    RECORDING,
    Column,
    ColumnRole,
    ColumnSelection,
    ColumnType,
    StudyDesign,
)
from mi_lightning.pipeline.sources import CORPUS, IDENTIFIERS, SPEAKER, Sources

# Each round replaces every rejected row, so a corpus that needs more is mostly unusable.
MAX_SAMPLING_ROUNDS = 25

type Requirement = Sequence[Column]


class SampledRows(NamedTuple):
    """The rows, with the corpus's name as their first index level, and their clips' metadata."""

    table: pd.DataFrame
    features: ExtractedFeatures | None
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class DatasetBuilder:
    """Samples the rows that have every value of at least one entry of `required_variables`.

    Attributes:
        lowest_rate: Fixes the bandwidth. By default it follows the rows that are accepted.
    """

    config: Config
    sources: Sources
    loader: FeatureLoader
    required_variables: Sequence[Sequence[ColumnSelection]]
    design: StudyDesign
    lowest_rate: int | None = None

    def build_dataset(self) -> Dataset:
        if not self.sources.corpora:
            return Dataset(pd.DataFrame(), {}, self.design, pd.DataFrame(), Provenance([]))
        samplers, notes = self._create_samplers()
        table, features, sampling_notes = self._sample_rows(samplers)
        notes += sampling_notes
        samples = {}
        for name, sampler in samplers.items():
            if name not in table.index.get_level_values("origin"):
                example = sampler.list_skipped_items()[-1]
                raise InputError(
                    f"No row of {name} can be used. For example, {example.path}: {example.reason}."
                )
            samples[name] = self._select_columns(table.xs(name), list(self._columns), sampler)
            notes += sampler.corpus.notes
            notes += [n for key, n in sampler.corpus.column_notes.items() if key in self._columns]

        extraction = ExtractionSummary()
        if features:
            notes += build_recording_notes(features.table)
            extraction = self.loader.summarize_extraction(self._extracted, features.lowest_rate)
        if extraction.analysis and self.loader.formant_ceilings:
            extraction.analysis["formant_ceilings"] = {
                name: self._list_formant_ceilings(table.xs(name), sampler)
                for name, sampler in samplers.items()
            }
        # The copy consolidates the columns into blocks, which wide tables need for speed.
        table = pd.concat(samples.values(), ignore_index=True).copy()
        labels = [
            column.name
            for column in self._columns.values()
            if (column.type, column.role) == (ColumnType.CATEGORICAL, ColumnRole.METADATA)
        ]
        losses = {
            name: self._select_columns(pd.concat(sampler.list_lost_rows()), labels, sampler)
            for name, sampler in samplers.items()
            if sampler.list_lost_rows()
        }
        lost_rows = pd.concat([table[labels][:0], *losses.values()], ignore_index=True)
        for name in self._private_names.intersection(labels):
            _replace_class_names([table, lost_rows], name)
        provenance = Provenance(
            corpora=[samplers[name].summarize_sample(rows) for name, rows in samples.items()],
            skipped=[item for each in samplers.values() for item in each.list_skipped_items()],
            losses=self._count_losses(losses, has_several_corpora=len(samplers) > 1),
            notes=notes,
            extraction=extraction,
            samples=self._row_limit,
        )
        return Dataset(
            table, self._columns, self.design, lost_rows, provenance, self._private_names
        )

    @property
    def _row_limit(self) -> int | None:
        return self.config.rows_per_corpus

    @cached_property
    def _named_columns(self) -> list[Column]:
        """The columns that are stored: identifiers, public metadata and what the job names."""
        resolver = self.sources.resolver
        columns = [IDENTIFIERS[0], CORPUS, SPEAKER, *IDENTIFIERS[1:]]
        if not self.config.has_private_metadata:
            columns += resolver.list_metadata()
        names = [*self.sources.where, *self.config.keep_columns]
        names += [name for names in self.config.intended.values() for name in as_list(names)]
        columns += [resolver.find_column(name) for name in names]
        columns += self.design.columns
        if self.config.level != "utterance":
            columns += [RECORDING, *self.sources.timed.list_label_columns()[:1]]
        return columns + _list_columns(each for each in self._variables if not each.is_default)

    @cached_property
    def _variables(self) -> list[ColumnSelection]:
        variables = (each for variables in self.required_variables for each in variables)
        return list({id(variable): variable for variable in variables}.values())

    @cached_property
    def _columns(self) -> dict[str, Column]:
        """Every column of the dataset. One that is used as a label anywhere is a label."""
        columns = [*self._named_columns, *_list_columns(self._variables)]
        labels = [column for column in columns if column.type == ColumnType.CATEGORICAL]
        return {column.name: column for column in (*columns, *labels)}

    @cached_property
    def _private_names(self) -> frozenset[str]:
        return frozenset(self._columns.keys() - {column.name for column in self._named_columns})

    @cached_property
    def _extracted(self) -> list[Column]:
        return [column for column in self._columns.values() if column.is_extracted]

    def _list_requirements(self, corpus_name: str) -> list[Requirement]:
        return [
            [*_list_columns(variables), *self.design.columns]
            for variables in self.required_variables
            if all(variable.corpus in (None, corpus_name) for variable in variables)
        ]

    def _list_row_requirements(self, corpus_name: str) -> list[Requirement]:
        """A pair of labels must not keep a row that has no features."""
        requirements = self._list_requirements(corpus_name)
        with_features = [r for r in requirements if any(c.role == ColumnRole.FEATURE for c in r)]
        return with_features or requirements

    def _create_samplers(self) -> tuple[dict[str, CorpusSampler], list[str]]:
        """Create a sampler for each corpus that has rows with the required metadata."""
        samplers, notes = {}, []
        labels = [c.name for c in self._columns.values() if c.type == ColumnType.CATEGORICAL]
        for corpus in self.sources.corpora:
            if not (requirements := self._list_requirements(corpus.name)):
                continue
            corpus = corpus.convert_to_labels(labels)
            ineligible = self._find_ineligible_rows(corpus, requirements)
            if len(ineligible) == len(corpus.rows):
                notes.append(f"{corpus.name} is left out: it has no row with the labels asked for.")
                continue
            if not ineligible.empty:
                notes.append(
                    f"{len(ineligible):,} rows of {corpus.name} lack a label that was asked for."
                )
            samplers[corpus.name] = self._create_sampler(corpus, ineligible)
        if not samplers:
            raise InputError(
                "No row has all the labels asked for. Check the variables, given, covariates and "
                "where."
            )
        return samplers, notes

    def _find_ineligible_rows(
        self, corpus: Corpus, requirements: Sequence[Requirement]
    ) -> pd.Series:
        metadata = [[c for c in each if c.role != ColumnRole.FEATURE] for each in requirements]
        return _explain_missing_values(corpus.rows, metadata)

    def _create_sampler(self, corpus: Corpus, ineligible: pd.Series) -> CorpusSampler:
        find_utterances = self.loader.find_utterances if self._should_segment(corpus) else None
        return CorpusSampler(corpus, ineligible, self._row_limit, self.config.seed, find_utterances)

    def _should_segment(self, corpus: Corpus) -> bool:
        # An embedding describes a whole row, so the utterances of one row would be duplicates.
        may_be_long = corpus.long or self.config.has_user_data
        return bool(self._extracted) and may_be_long and not self.config.embeddings

    def _sample_rows(self, samplers: dict[str, CorpusSampler]) -> SampledRows:
        """Draw until no row is rejected."""
        for rounds_left in reversed(range(MAX_SAMPLING_ROUNDS)):
            drawn = {
                name: each.draw_rows().reset_index(drop=True) for name, each in samplers.items()
            }
            rows = pd.concat(drawn, names=["origin", "position"])
            table, features = rows, None
            if self._extracted and not rows.empty:
                features = self.loader.load_features(rows, self._extracted, self.lowest_rate)
                values = features.table[[column.name for column in self._extracted]]
                table = pd.concat([rows, values], axis=1)
            reasons = self._explain_rejections(table, features, samplers)
            if features and rounds_left:
                reasons = _defer_until_bandwidth_is_final(reasons, features)
            for name, rejected in reasons.groupby(level="origin"):
                samplers[str(name)].reject_rows(rows.loc[rejected.index], rejected)
            table = table.drop(reasons.index)
            if reasons.empty or table.empty:
                break
        if features:
            features = replace(features, table=features.table.loc[table.index])
        return SampledRows(table, features)

    def _explain_rejections(
        self,
        table: pd.DataFrame,
        features: ExtractedFeatures | None,
        samplers: dict[str, CorpusSampler],
    ) -> pd.Series:
        """Return the reason for each row of `table` that must leave the sample."""
        reasons = pd.Series(None, index=table.index, dtype=object)
        paths = table["path"].copy()
        for name, rows in table.groupby(level="origin"):
            reasons.update(_explain_missing_values(rows, self._list_row_requirements(str(name))))
            paths.update(samplers[str(name)].relativize_paths(rows["path"]))
        if features:
            problems, digests = features.table["problem"], features.table["digest"]
            reasons = reasons.mask(reasons.notna() & problems.notna(), problems)
            digests = digests[reasons.isna()].dropna()
            originals = paths[digests.index].groupby(digests).transform("first")
            reasons.update("is the same audio as " + originals[digests.duplicated()])
        return reasons.dropna()

    def _select_columns(
        self, rows: pd.DataFrame, names: list[str], sampler: CorpusSampler
    ) -> pd.DataFrame:
        """Keep only the columns `names`, with no absolute path in any."""
        absent_labels = [
            name
            for name, column in self._columns.items()
            if column.type == ColumnType.CATEGORICAL and name not in rows
        ]
        rows = rows.reindex(columns=names).reset_index(drop=True)
        for name in rows.columns.intersection(absent_labels):
            rows[name] = rows[name].astype("str")
        for name in rows.columns.intersection(["id", "path", "speaker"]):
            rows[name] = sampler.relativize_paths(rows[name])
        return rows

    def _list_formant_ceilings(
        self, rows: pd.DataFrame, sampler: CorpusSampler
    ) -> dict[str, float]:
        """Return the adapted ceiling of each speaker in `rows`, under the name that is stored."""
        speakers = rows[["corpus", "speaker"]].drop_duplicates().reset_index(drop=True)
        ceilings = map(self.loader.formant_ceilings.get, speakers.itertuples(index=False))
        named = zip(sampler.relativize_paths(speakers["speaker"]), ceilings, strict=True)
        return {str(name): ceiling for name, ceiling in named if ceiling}

    def _count_losses(
        self, losses: dict[str, pd.DataFrame], *, has_several_corpora: bool
    ) -> dict[str, dict[str, int]]:
        """Count the rejected rows by speaker and by label, since uneven loss can bias a result."""
        return {
            f"{corpus_name}/{name}" if has_several_corpora else name: counts
            for corpus_name, rows in losses.items()
            for name in rows.columns.drop([CORPUS.name, *self._private_names], errors="ignore")
            if (counts := rows[name].value_counts().to_dict())
        }


def _list_columns(variables: Iterable[ColumnSelection]) -> list[Column]:
    return [column for variable in variables for column in variable.columns]


def _explain_missing_values(rows: pd.DataFrame, requirements: Sequence[Requirement]) -> pd.Series:
    """Name a missing column for each row that meets none of `requirements`."""
    names = pd.Index({column.name: None for each in requirements for column in each})
    is_missing = rows.reindex(columns=names).isna().to_numpy()
    masks = [is_missing[:, names.get_indexer([c.name for c in each])] for each in requirements]
    is_unusable = np.all([mask.any(axis=1) for mask in masks], axis=0)
    columns = [requirements[0][mask.argmax()] for mask in masks[0][is_unusable]]
    reasons = [f"has no {column.vector or column.name}" for column in columns]
    return pd.Series(reasons, index=rows.index[is_unusable], dtype=object)


def _defer_until_bandwidth_is_final(reasons: pd.Series, features: ExtractedFeatures) -> pd.Series:
    """If every row that set the bandwidth is rejected, judge the others again without them."""
    rates = features.table["native_rate"]
    narrowest = rates.index[rates == features.lowest_rate]
    if len(narrowest) and narrowest.isin(reasons.index).all():
        return reasons[narrowest]
    return reasons


def _replace_class_names(tables: Sequence[pd.DataFrame], name: str) -> None:
    """Rename the classes of column `name` in place, so that no result can quote them."""
    classes = pd.concat([table[name] for table in tables]).dropna().unique()
    placeholders = {value: f"class {number}" for number, value in enumerate(classes, start=1)}
    for table in tables:
        table[name] = table[name].map(placeholders).astype("str")
