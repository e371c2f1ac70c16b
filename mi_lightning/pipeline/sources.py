"""Read the corpora that a config names, join its embeddings, and apply its `where`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import pandas as pd

from mi_lightning.corpora.catalogue import create_reader, load_layouts, read_corpora
from mi_lightning.corpora.corpus import Corpus, CorpusReader
from mi_lightning.corpora.readers.embeddings import read_embedding
from mi_lightning.corpora.synthetic import read_synthetic
from mi_lightning.errors import InputError, build_unknown_name_error
from mi_lightning.features.extractors.pretrained import POOLINGS
from mi_lightning.features.frames import pool_frames
from mi_lightning.pipeline import levels
from mi_lightning.pipeline.config import Config, as_list
from mi_lightning.pipeline.filtering import filter_rows
from mi_lightning.pipeline.loading import FeatureLoader
from mi_lightning.pipeline.plugins import create_component
from mi_lightning.pipeline.selection import (
    RECORDING,
    Column,
    ColumnResolver,
    ColumnRole,
    ColumnType,
    list_design_names,
)
from mi_lightning.pipeline.sweep import Memo

IDENTIFIERS = (
    Column("id", ColumnType.CATEGORICAL, ColumnRole.IDENTIFIER),
    Column("path", ColumnType.CATEGORICAL, ColumnRole.IDENTIFIER),
    Column("start", ColumnType.NUMERIC, ColumnRole.IDENTIFIER),
    Column("end", ColumnType.NUMERIC, ColumnRole.IDENTIFIER),
)
SPEAKER = Column("speaker", ColumnType.CATEGORICAL, ColumnRole.METADATA)
CORPUS = Column("corpus", ColumnType.CATEGORICAL, ColumnRole.METADATA)


@dataclass(frozen=True)
class Sources:
    """A job's corpora after `where`, and the names that they offer.

    Attributes:
        where: The values and ranges that were kept, by resolved column name.
    """

    corpora: list[Corpus]
    resolver: ColumnResolver
    where: dict[str, list[str]]
    timed: levels.TimedSources = field(default_factory=levels.TimedSources)


def read_sources(config: Config, loader: FeatureLoader, memo: Memo | None = None) -> Sources:
    if not config.reads_data:
        return Sources([], ColumnResolver({}), {})
    corpora = _read_corpora(config, memo or (lambda function: function))
    has_audio = all(corpus.has_audio for corpus in corpora)
    extracted = loader.list_columns() if has_audio else []
    identifiers = [] if config.level == "utterance" else [RECORDING]
    reserved = [*extracted, *(column.name for column in identifiers)]
    corpora = [_prepare_corpus(corpus, reserved) for corpus in corpora]
    _check_speakers(corpora, config)
    _check_feature_overrides(corpora, config)

    corpora, timed = levels.read_tiers(config, corpora, _describe_columns(corpora, reserved))
    embeddings = {}
    for name in config.embeddings:
        if config.level != "utterance" and (joined := levels.open_sequences(config, corpora, name)):
            timed = replace(timed, embeddings={**timed.embeddings, name: joined})
            first = joined[corpora[0].name]
            embeddings[name] = levels.list_sequence_columns(name, first, config.pooling)
        else:
            corpora, embeddings[name] = _join_embedding(corpora, name, config)
    added = {column.name: column for column in (*timed.list_label_columns(), *identifiers)}
    resolver = ColumnResolver(
        columns=_describe_columns(corpora, extracted) | added,
        sets=loader.list_sets(),
        embeddings=embeddings,
        get_layer_columns=loader.get_layer_columns if has_audio else None,
        design_names=list_design_names(config),
    )
    where = {}
    for key, values in config.where.items():
        name = resolver.find_label(key).name
        if name in timed.labels:
            corpora, timed = levels.filter_intervals(corpora, timed, name, as_list(values))
            where[name] = timed.where[name]
        else:
            corpora, where[name] = filter_rows(corpora, name, as_list(values))
    return Sources(corpora, resolver, where, timed)


def _read_corpora(config: Config, memo: Memo) -> list[Corpus]:
    if config.datasets.reader:
        reader = create_component(
            "datasets.reader", config.datasets.reader, config.plugins, "read_corpus"
        )
        if not isinstance(corpus := reader.read_corpus(), Corpus):
            raise InputError(
                f"{config.datasets_name}.read_corpus returned {type(corpus).__name__}. Return "
                "mi_lightning.corpora.corpus.build_corpus(frame)."
            )
        return [corpus]
    if kind := config.user_data_kind:
        reader = create_reader(kind, config, labels=list_design_names(config))
        # The memo is stored in the sweep's directory, where private columns must not be.
        return [reader.read_corpus() if config.has_private_metadata else memo(_read_corpus)(reader)]
    if config.datasets.corpora == ["synthetic"]:
        return [read_synthetic(config.synthetic, config.cache_dir)]
    data_root = Path(config.data_root).expanduser().absolute()
    return memo(read_corpora)(config.datasets.corpora, data_root)


def _read_corpus(reader: CorpusReader) -> Corpus:
    return reader.read_corpus()


def _prepare_corpus(corpus: Corpus, extracted: Collection[str]) -> Corpus:
    """Add the `corpus` column, and rename metadata that is named like an extracted feature."""
    metadata = [*corpus.labels, *corpus.numeric_columns]
    corpus = corpus.rename_columns(
        {name: f"{name}_label" for name in metadata if name in extracted}
    )
    if CORPUS.name in metadata:
        return corpus.convert_to_labels([CORPUS.name])
    return replace(corpus, rows=corpus.rows.assign(corpus=corpus.name))


def _describe_columns(corpora: Sequence[Corpus], extracted: Sequence[str]) -> dict[str, Column]:
    columns = [
        Column(name, ColumnType.NUMERIC, ColumnRole.FEATURE, is_extracted=True)
        for name in extracted
    ]
    for corpus in corpora:
        columns += [Column(n, ColumnType.CATEGORICAL, ColumnRole.METADATA) for n in corpus.labels]
        role = ColumnRole.METADATA if corpus.has_audio else ColumnRole.FEATURE
        columns += [Column(name, ColumnType.NUMERIC, role) for name in corpus.numeric_columns]
    return {column.name: column for column in (*columns, SPEAKER, CORPUS, *IDENTIFIERS)}


def _join_embedding(
    corpora: Sequence[Corpus], name: str, config: Config
) -> tuple[list[Corpus], list[Column]]:
    joined, names = [], []
    for corpus in corpora:
        pool = partial(pool_frames, pooling=config.pooling)
        vectors = read_embedding(config.embeddings[name], corpus.rows, pool)
        pooling = config.pooling if vectors.attrs.pop("is_pooled", False) else "mean"
        names = levels.list_vector_names(name, vectors.shape[1] // len(POOLINGS[pooling]), pooling)
        # The features.parquet of an earlier job may hold the same embedding.
        rows = corpus.rows.drop(columns=names, errors="ignore")
        rows = pd.concat([rows, vectors.set_axis(names, axis=1)], axis=1)
        joined.append(replace(corpus, rows=rows))
    return joined, [Column(n, ColumnType.NUMERIC, ColumnRole.FEATURE, vector=name) for n in names]


def _check_speakers(corpora: Sequence[Corpus], config: Config) -> None:
    speakers = corpora[0].rows["speaker"]
    if config.has_user_data and speakers.nunique() == 1 and "speaker" not in config.given_names:
        raise InputError(
            f"Every row has the speaker {speakers.iloc[0]!r}, so the pattern or the speaker column "
            "is probably wrong. If each row is a different person, set speaker=unique. If all "
            "are really one person, set given=speaker."
        )


def _check_feature_overrides(corpora: Sequence[Corpus], config: Config) -> None:
    def list_values(column: str) -> set[str]:
        return {value for corpus in corpora for value in corpus.rows[column].dropna().unique()}

    for name in config.features.speakers:
        if name not in (speakers := list_values("speaker")):
            raise build_unknown_name_error(
                "speaker, for features.speakers,", name, sorted(speakers)
            )
    for name in config.features.corpora:
        # A sweep may name every corpus once, though each of its jobs has only some.
        if name not in (names := {*load_layouts(), *list_values("corpus")}):
            raise build_unknown_name_error("corpus, for features.corpora,", name, sorted(names))
