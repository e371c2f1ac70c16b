"""The inputs of level=segment and level=frame: alignments, and frame-level embeddings or tokens."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mi_lightning.corpora.corpus import Corpus
from mi_lightning.corpora.disk import resolve_parent
from mi_lightning.corpora.readers.alignments import Alignments, read_alignments
from mi_lightning.corpora.readers.embeddings import open_embedding, translate_read_errors
from mi_lightning.corpora.readers.sequences import SequenceEmbedding, join_sequences
from mi_lightning.corpora.tiers import PHONE, WORD, get_label_name
from mi_lightning.errors import InputError, build_unknown_name_error
from mi_lightning.features.extractors.pretrained import POOLINGS
from mi_lightning.pipeline.config import Config, as_list
from mi_lightning.pipeline.selection import (
    RECORDING,
    Column,
    ColumnRole,
    ColumnType,
    list_design_names,
)


@dataclass(frozen=True)
class TimedSources:
    """What varies within a job's recordings, other than the audio.

    Attributes:
        label: The label of the tier whose intervals are the rows, or hold the frames.
        labels: That label, followed by those of the other tiers that were read.
        alignments: By corpus name.
        embeddings: By embedding name, and then by corpus name.
        where: The values to keep, for those of `labels` that `where` names.
    """

    label: str | None = None
    labels: Sequence[str] = ()
    alignments: Mapping[str, Alignments] = field(default_factory=dict)
    embeddings: Mapping[str, Mapping[str, SequenceEmbedding]] = field(default_factory=dict)
    where: Mapping[str, list[str]] = field(default_factory=dict)

    def is_time_varying(self, column: Column) -> bool:
        """Return whether `column` belongs to a segment or a frame, and not to the corpus's row."""
        is_listed = column.source in self.labels or column.source in self.embeddings
        return is_listed or column.is_extracted or column.name == RECORDING.name

    def list_label_columns(self) -> list[Column]:
        return [Column(name, ColumnType.CATEGORICAL, ColumnRole.METADATA) for name in self.labels]


def read_tiers(
    config: Config, corpora: Sequence[Corpus], column_names: Collection[str]
) -> tuple[list[Corpus], TimedSources]:
    """Read `config.tier`, the words that hold its phones, and any other tier that the job names.

    A column of the corpora is renamed to NAME_label if a tier has its name.
    """
    if config.tier is None:
        for name in {PHONE, WORD}.intersection(list_design_names(config)).difference(column_names):
            level = " level=segment or level=frame, and" * (config.level == "utterance")
            raise InputError(f"The label {name} comes from an alignment. Add{level} tier={name}s.")
        return list(corpora), TimedSources()
    label = get_label_name(config.tier)
    others = [WORD] if label == PHONE else []
    others += [name for name in list_design_names(config) if name in (PHONE, WORD)]
    others += [
        name
        for name in (*list_design_names(config), *map(get_label_name, config.keep_columns))
        if name not in column_names
    ]
    paths = [resolve_parent(path) for path in as_list(config.alignments)]
    alignments = {
        corpus.name: read_alignments(corpus.rows, config.tier, others, paths, _find_root(config))
        for corpus in corpora
    }
    found = {name for each in alignments.values() for row in each.tiers.values() for name in row}
    if label not in found:
        row_id, problem = next(iter(alignments[corpora[0].name].problems.items()))
        example = corpora[0].get_relative_path(row_id)
        raise InputError(f"No recording has a usable {config.tier} tier. {example} {problem}.")
    labels = [name for name in dict.fromkeys([label, *others]) if name in found]
    renamed = [
        replace(
            corpus.rename_columns({name: f"{name}_label" for name in labels}),
            input_files=[*corpus.input_files, *alignments[corpus.name].input_files],
        )
        for corpus in corpora
    ]
    return renamed, TimedSources(label, labels, alignments)


def filter_intervals(
    corpora: Sequence[Corpus], timed: TimedSources, name: str, requested: Sequence[str]
) -> tuple[list[Corpus], TimedSources]:
    """Restrict the label `name` to `requested`, with case kept, and drop recordings with none."""
    if not requested:
        raise InputError(f"where.{name} is an empty list. Give the values to keep.")
    kept = list(dict.fromkeys(unicodedata.normalize("NFC", value) for value in requested))
    values: set[str] = set()
    filtered = []
    for corpus in corpora:
        tiers_by_id, is_kept = timed.alignments[corpus.name].tiers, []
        for row_id, start, end in corpus.rows[["id", "start", "end"]].itertuples(index=False):
            tier = tiers_by_id.get(row_id, {}).get(name)
            labels = set() if tier is None else set(tier.select_range(start, end).labels)
            values |= labels
            # A recording without an alignment stays, so that it is reported as skipped.
            is_kept.append(row_id not in tiers_by_id or not labels.isdisjoint(kept))
        filtered.append(replace(corpus, rows=corpus.rows[np.array(is_kept, bool)]))
    for value in kept:
        if value not in values:
            error = build_unknown_name_error(f"interval whose {name} is", value, sorted(values))
            raise InputError(f"{error} Letter case counts.")
    return filtered, replace(timed, where={**timed.where, name: kept})


def open_sequences(
    config: Config, corpora: Sequence[Corpus], name: str
) -> dict[str, SequenceEmbedding] | None:
    """Join the embedding `name` to each corpus by frame. None if it has no frame rate."""
    path = resolve_parent(config.embeddings[name])
    with translate_read_errors(path):
        source = open_embedding(path)
        rates = config.frame_rates.get(name), source.frame_rate, config.frame_rate
        if (frame_rate := next((rate for rate in rates if rate is not None), None)) is not None:
            return {
                corpus.name: join_sequences(path, source, frame_rate, corpus.rows)
                for corpus in corpora
            }
        first = np.squeeze(source.load_array(0)) if len(source.ids) else np.zeros(1)
    if first.ndim > 1 or first.dtype.kind in "iu":
        raise InputError(
            f"{path} holds arrays of shape {first.shape}, and their times are unknown. Give the "
            f"frames per second, as in frame_rate=50 or frame_rates.{name}=50."
        )
    return None


def list_sequence_columns(name: str, embedding: SequenceEmbedding, pooling: str) -> list[Column]:
    """Return a categorical column for each codebook, or numeric ones for each statistic."""
    column_type = ColumnType.CATEGORICAL if embedding.is_tokens else ColumnType.NUMERIC
    names = list_vector_names(name, embedding.width, "mean" if embedding.is_tokens else pooling)
    return [Column(each, column_type, ColumnRole.FEATURE, vector=name) for each in names]


def list_vector_names(name: str, width: int, pooling: str) -> list[str]:
    """Return `name[0]` and so on, followed for "mean_std" by `name_std[0]` and so on."""
    return [f"{name}{infix}[{index}]" for infix in POOLINGS[pooling] for index in range(width)]


def _find_root(config: Config) -> Path | None:
    """Return the directory of the user's data, where CTM files are looked for."""
    if config.path is None:
        return None
    path = Path(config.path).expanduser().resolve()
    return path if path.is_dir() else resolve_parent(config.path).parent
