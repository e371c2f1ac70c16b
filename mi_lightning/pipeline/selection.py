"""Resolve the names in a config to columns. Every setting that names a column comes here."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from itertools import product

from mi_lightning.corpora.cells import normalize_column_name
from mi_lightning.errors import InputError, build_unknown_name_error
from mi_lightning.features.columns import list_column_variants
from mi_lightning.pipeline.config import Config, as_list

# The prefixes are command-line syntax. They are parsed here, and nowhere after.
LABEL_PREFIX = "label:"
LAYER_PREFIX = "layer:"
EXCLUSION_PREFIX = "-"
_LAYER_NAME = re.compile(rf"{LAYER_PREFIX}(0|[1-9]\d*)")


class ColumnType(StrEnum):
    NUMERIC = "numeric"
    CATEGORICAL = "categorical"


class ColumnRole(StrEnum):
    """IDENTIFIER locates a row, METADATA describes it, and a FEATURE is measured from it."""

    IDENTIFIER = "identifier"
    METADATA = "metadata"
    FEATURE = "feature"


@dataclass(frozen=True)
class Column:
    """One column of a dataset.

    Attributes:
        vector: The embedding or layer that the column is a component of, if any.
        is_extracted: Whether a feature extractor computes it from audio.
    """

    name: str
    type: ColumnType
    role: ColumnRole
    vector: str | None = None
    is_extracted: bool = False

    @property
    def source(self) -> str:
        """The name of its vector, or else its own."""
        return self.vector or self.name


# The corpus's row that a segment or a frame is part of.
RECORDING = Column("recording", ColumnType.CATEGORICAL, ColumnRole.IDENTIFIER)


@dataclass(frozen=True)
class ColumnSelection:
    """The columns of one variable.

    Attributes:
        layer: The index of the model layer, if the selection is exactly one.
        corpus: The one corpus to take it from. None means every corpus.
        is_default: Whether a task chose it, and not the user.
    """

    name: str
    columns: tuple[Column, ...]
    layer: int | None = None
    corpus: str | None = None
    is_default: bool = False

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def is_categorical(self) -> bool:
        return all(column.type == ColumnType.CATEGORICAL for column in self.columns)


@dataclass(frozen=True)
class StudyDesign:
    """The columns behind the settings `given`, `covariates`, `item` and `sequence`."""

    given: tuple[Column, ...] = ()
    covariates: tuple[Column, ...] = ()
    item: Column | None = None
    sequence: Column | None = None

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self.given, *self.covariates, *filter(None, [self.item, self.sequence]))


@dataclass(frozen=True)
class ColumnResolver:
    """All the columns that one job can name.

    Attributes:
        columns: The columns of the corpora and of the feature extractors, by name.
        sets: Named lists of column names.
        embeddings: The columns of each embedding.
        get_layer_columns: Returns the column names of a model layer. None without audio.
        design_names: Columns that describe the design, which no glob matches.
    """

    columns: Mapping[str, Column]
    sets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    embeddings: Mapping[str, Sequence[Column]] = field(default_factory=dict)
    get_layer_columns: Callable[[int], Sequence[str]] | None = None
    design_names: Collection[str] = ()

    def select_variable(self, items: str | Sequence[str]) -> ColumnSelection:
        """Resolve a set, column, glob, label, embedding or layer, or a list of them.

        An item that starts with a minus removes its columns from those of the other items.
        """
        names = [items] if isinstance(items, str) else items
        exclusions = [n for n in names if n.startswith(EXCLUSION_PREFIX) and n not in self.columns]
        selection = merge_selections([self._select_item(n) for n in names if n not in exclusions])
        for exclusion in exclusions:
            selection = self._apply_exclusion(selection, exclusion)
        if not selection.columns:
            raise InputError(f"The selection {items} is empty. Name a set, a column or label:NAME.")
        if len({column.type for column in selection.columns}) > 1:
            raise InputError(
                f"{selection.name} mixes labels with features. Give a variable one type only."
            )
        return selection

    def select_default(self, column: Column) -> ColumnSelection:
        """Select a column on a task's own initiative."""
        prefix = LABEL_PREFIX if column.type == ColumnType.CATEGORICAL else ""
        return ColumnSelection(prefix + column.name, (column,), is_default=True)

    def find_column(self, name: str, kind: str = "column") -> Column:
        """Return a column of the corpora in its own type, or as a label after `label:`."""
        if name.startswith(LABEL_PREFIX):
            return self.find_label(name)
        names = [each.name for each in self.columns.values() if not each.is_extracted]
        return self.columns[match_name(kind, name, names)]

    def find_label(self, name: str) -> Column:
        """Return the categorical reading of a column of the corpora."""
        column = self.find_column(name.removeprefix(LABEL_PREFIX), "label")
        return replace(_as_metadata(column), type=ColumnType.CATEGORICAL)

    def find_metadata(self, name: str) -> Column:
        """Return a column of the corpora that describes the rows, in its own type."""
        return _as_metadata(self.find_column(name, "label"))

    def list_metadata(self) -> list[Column]:
        return [column for column in self.columns.values() if column.role == ColumnRole.METADATA]

    def resolve_design(self, config: Config) -> StudyDesign:
        covariates = [
            column for name in as_list(config.covariates) for column in self._find_covariates(name)
        ]
        given = [self.find_metadata(name) for name in config.given_names]
        default_sequence = None if config.level == "utterance" else RECORDING
        return StudyDesign(
            given=tuple(dict.fromkeys(given)),
            covariates=tuple(dict.fromkeys(covariates)),
            item=self.find_label(config.item) if config.item else None,
            sequence=self.find_label(config.sequence) if config.sequence else default_sequence,
        )

    def _apply_exclusion(self, selection: ColumnSelection, exclusion: str) -> ColumnSelection:
        item, columns = exclusion.removeprefix(EXCLUSION_PREFIX), selection.columns
        selected = {column.name: column for column in columns}
        # The columns of an embedding or a layer are known only to the selection.
        matches = (
            [] if item in self.sets else self._match_columns(normalize_column_name(item), selected)
        )
        excluded = {column.name for column in matches or self._select_item(item).columns}
        remaining = tuple(column for column in columns if column.name not in excluded)
        return ColumnSelection(selection.name + exclusion, remaining)

    def _find_covariates(self, name: str) -> Sequence[Column]:
        column = self.columns.get(normalize_column_name(name))
        if column and not column.is_extracted and name not in self.sets:
            return [_as_metadata(column)]
        return self._select_item(name).columns

    def _select_item(self, item: str) -> ColumnSelection:
        if item.startswith(LABEL_PREFIX):
            column = self.find_label(item)
            return ColumnSelection(LABEL_PREFIX + column.name, (column,))
        if item in self.embeddings:
            return ColumnSelection(item, tuple(self.embeddings[item]))
        if match := _LAYER_NAME.fullmatch(item):
            return self.select_layer(int(match[1]))

        numeric = {
            name: column
            for name, column in self.columns.items()
            if column.type == ColumnType.NUMERIC and column.role != ColumnRole.IDENTIFIER
        }
        if item in numeric and numeric[item].role == ColumnRole.FEATURE:
            return ColumnSelection(item, (numeric[item],))
        if item in self.sets:
            kind = f"column, for the set {item},"
            names = [match_name(kind, name, numeric) for name in self.sets[item]]
            return ColumnSelection(item, tuple(numeric[name] for name in names))
        pattern = normalize_column_name(item)
        if matches := self._match_columns(pattern, numeric):
            return ColumnSelection(item, tuple(matches))

        labels = [each.name for each in self.list_metadata() if each.name not in numeric]
        if pattern in labels:
            raise InputError(f"{item} holds text, so it is a label. Write {LABEL_PREFIX}{item}.")
        choices = [
            *self.sets,
            *self.embeddings,
            *(LABEL_PREFIX + each for each in labels),
            *numeric,
        ]
        raise build_unknown_name_error("set or column", item, choices)

    def select_layer(self, layer: int) -> ColumnSelection:
        if self.get_layer_columns is None:
            raise InputError("A model's layers need audio. Use datasets=folder or manifest.")
        name = f"{LAYER_PREFIX}{layer}"
        columns = tuple(
            Column(each, ColumnType.NUMERIC, ColumnRole.FEATURE, vector=name, is_extracted=True)
            for each in self.get_layer_columns(layer)
        )
        return ColumnSelection(name, columns, layer=layer)

    def _match_columns(self, pattern: str, numeric: Mapping[str, Column]) -> list[Column]:
        """Match a name, or else a glob.

        Brackets are literal if that matches, as in `mfcc_sma[1]_*`, and otherwise a character
        class. A glob matches metadata only if it matches no feature.
        """
        normalized = {normalize_column_name(name): column for name, column in numeric.items()}
        if pattern in normalized:
            return [normalized[pattern]]
        for role, glob in product(
            (ColumnRole.FEATURE, ColumnRole.METADATA), (pattern.replace("[", "[[]"), pattern)
        ):
            if matches := [
                column
                for name, column in normalized.items()
                if column.role == role and name not in self.design_names and fnmatchcase(name, glob)
            ]:
                return matches
        return []


def match_name(kind: str, name: str, choices: Collection[str]) -> str:
    """Match `name` exactly, or else without regard to letter case and spacing."""
    if name in choices:
        return name
    for choice in choices:
        if normalize_column_name(choice) == normalize_column_name(name):
            return choice
    raise build_unknown_name_error(kind, name, choices)


def list_design_names(config: Config) -> list[str]:
    """List, before any data is read, the columns that the job uses as labels or for its design."""
    variables = [*as_list(config.pair.x), *as_list(config.pair.y), *config.targets]
    names = [name for name in variables if name.startswith(LABEL_PREFIX)]
    names += [*config.where, *config.given_names, *as_list(config.covariates)]
    names += filter(None, [config.item, config.sequence, config.by])
    return [normalize_column_name(name.removeprefix(LABEL_PREFIX)) for name in names]


def merge_selections(parts: Sequence[ColumnSelection]) -> ColumnSelection:
    if len(parts) == 1:
        return parts[0]
    columns = dict.fromkeys(column for part in parts for column in part.columns)
    return ColumnSelection("+".join(part.name for part in parts), tuple(columns))


def list_shared_columns(x: ColumnSelection, y: ColumnSelection) -> list[str]:
    """List the numeric columns that are in both selections."""
    y_columns = set(y.columns)
    return [c.name for c in x.columns if c.type == ColumnType.NUMERIC and c in y_columns]


def exclude_columns(selection: ColumnSelection, names: Iterable[str]) -> ColumnSelection:
    """Remove these columns, with all their variants if they are jitters or shimmers."""
    excluded = {variant for name in names for variant in list_column_variants(name)}
    remaining = tuple(column for column in selection.columns if column.name not in excluded)
    if not remaining:
        raise InputError(
            f"Nothing is left of {selection.name} without the columns that the other variable has "
            "too. Choose variables that differ."
        )
    return replace(selection, columns=remaining)


def remove_shared_columns(
    x: ColumnSelection, y: ColumnSelection
) -> tuple[ColumnSelection, ColumnSelection]:
    """Leave each shared column in the narrower selection. In both, it makes the MI infinite."""
    if not (shared := list_shared_columns(x, y)):
        return x, y
    # Names break a tie, so that swapping x and y changes nothing.
    if (len(x.columns), x.name) <= (len(y.columns), y.name):
        return x, exclude_columns(y, shared)
    return exclude_columns(x, shared), y


def _as_metadata(column: Column) -> Column:
    """A table's numeric column is a feature, until the job uses it to describe the rows."""
    is_feature = column.role == ColumnRole.FEATURE
    return replace(column, role=ColumnRole.METADATA) if is_feature else column
