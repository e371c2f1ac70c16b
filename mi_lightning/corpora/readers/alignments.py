"""Finding the TextGrids and CTM files of a corpus, and joining their tiers to its rows."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from mi_lightning.corpora.cells import normalize_column_name
from mi_lightning.corpora.disk import list_files
from mi_lightning.corpora.readers.ctm import read_ctm
from mi_lightning.corpora.readers.ids import match_ids
from mi_lightning.corpora.readers.textgrid import Interval, read_textgrid
from mi_lightning.corpora.tiers import PHONE, WORD, AlignmentError, Tier, build_tier, get_label_name
from mi_lightning.errors import InputError

# Kaldi names its output `ctm`, with no extension.
_CTM_NAME = re.compile(r"(.*\.)?ctm(\.gz)?", re.IGNORECASE)
_TEXTGRID_NAME = re.compile(r"(.*)\.textgrid", re.IGNORECASE)
# The Montreal Forced Aligner and FAVE name the tiers of a conversation "SPEAKER - phones".
SPEAKER_SEPARATOR = " - "


@dataclass
class Alignments:
    """The tiers of a corpus's rows, with times in seconds from the start of each file.

    Attributes:
        tiers: By row id, and then by label name.
        problems: Why a row has no usable alignment, by row id.
        input_files: The files that were read.
    """

    tiers: dict[str, dict[str, Tier]] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    input_files: list[Path] = field(default_factory=list)


def read_alignments(
    rows: pd.DataFrame,
    tier: str,
    other_labels: Collection[str] = (),
    paths: Sequence[Path] = (),
    data_directory: Path | None = None,
) -> Alignments:
    """Read the tier `tier` of each row, and those of `other_labels` that it has.

    Args:
        rows: The rows of a `Corpus`.
        paths: CTM files, or directories of TextGrids and CTM files. By default, those beside the
            audio are read, and the CTM files in `data_directory`.
    """
    label = get_label_name(tier)
    joiner = _AlignmentJoiner(rows, label, {label, *other_labels})
    for path in paths:
        joiner.join_path(path)
    if not paths:
        joiner.join_neighbors(data_directory)
    alignments = joiner.alignments
    for row_id in rows["id"].tolist():
        if label not in alignments.tiers.get(row_id, {}):
            alignments.problems.setdefault(row_id, joiner.describe_absence(row_id, tier))
    for row_id in alignments.problems:
        alignments.tiers.pop(row_id, None)
    return alignments


class _AlignmentJoiner:
    def __init__(self, rows: pd.DataFrame, default_label: str, labels: Collection[str]) -> None:
        self.rows = rows.reset_index(drop=True)
        self.default_label, self.labels = default_label, labels
        self.alignments = Alignments()
        self._records = self.rows[["id", "speaker", "start", "audio_channel"]].to_dict("records")
        self._tier_names: dict[str, list[str]] = defaultdict(list)

    def join_path(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"There is no file or directory {path}, for alignments.")
        if not path.is_dir():
            if _TEXTGRID_NAME.fullmatch(path.name):
                raise InputError(f"alignments takes the directory of {path.name}, not the file.")
            self._join_ctm(path, self.rows, is_required=True)
            return
        files = list_files(path)[0]
        textgrids = [file for file in files if file.extension == "textgrid"]
        ids = ["/".join([*file.directories, file.stem]) for file in textgrids]
        indices = match_ids(ids, self.rows, path, is_per_file=True).indices if ids else []
        self._join_textgrids(
            (row, Path(textgrids[index].path)) for row, index in enumerate(indices) if index >= 0
        )
        for file in files:
            if _CTM_NAME.fullmatch(file.name):
                self._join_ctm(Path(file.path), self.rows, is_required=False)

    def join_neighbors(self, data_directory: Path | None) -> None:
        """Join each row's TextGrid. A row without one takes the CTM files that mention it."""
        paths = self.rows["path"].dropna()
        ctm_files = dict.fromkeys(_list_ctm_files(data_directory), self.rows.index)
        pairs = []
        for directory, members in paths.groupby(paths.map(os.path.dirname)):
            textgrids = {
                unicodedata.normalize("NFC", match[1]): Path(str(directory), match[0])
                for match in map(_TEXTGRID_NAME.fullmatch, _list_names(str(directory)))
                if match
            }
            for row, path in members.items():
                if textgrid := textgrids.get(unicodedata.normalize("NFC", Path(path).stem)):
                    pairs.append((row, textgrid))
            for path in _list_ctm_files(Path(str(directory))):
                ctm_files.setdefault(path, members.index)
        self._join_textgrids(pairs)
        has_textgrid = self.rows.index.isin([row for row, _ in pairs])
        for path, members in ctm_files.items():
            if len(members := members[~has_textgrid[members]]):
                self._join_ctm(path, self.rows.loc[members], is_required=False)

    def describe_absence(self, row_id: str, tier: str) -> str:
        if names := self._tier_names.get(row_id):
            return f"has no interval tier {tier!r}. Set tier to one of: {', '.join(names)}"
        return (
            "has no alignment. Put a TextGrid of the same name beside it, or set alignments to "
            "a CTM file or a directory of TextGrids"
        )

    def _join_textgrids(self, pairs: Iterable[tuple[int, Path]]) -> None:
        rows_by_path = defaultdict(list)
        for row, path in pairs:
            rows_by_path[path].append(row)
        for path, rows in rows_by_path.items():
            self.alignments.input_files.append(path)
            try:
                tiers = read_textgrid(path)
            except AlignmentError as error:
                self.alignments.problems |= {self._records[row]["id"]: str(error) for row in rows}
                continue
            built: dict[int, Tier] = {}
            for row in rows:
                speaker = normalize_column_name(self._records[row]["speaker"])
                for name, intervals in tiers:
                    owner, _, tier_name = name.rpartition(SPEAKER_SEPARATOR)
                    if normalize_column_name(owner) not in ("", speaker):
                        tier_name = name
                    self._add_tier(row, tier_name, intervals, built)

    def _join_ctm(self, path: Path, rows: pd.DataFrame, *, is_required: bool) -> None:
        entries = read_ctm(path)
        if not entries and not is_required:
            return
        keys, built = list(entries), {}
        match = match_ids(keys, rows, path, is_per_file=True, is_required=is_required)
        self.alignments.input_files.append(path)
        names = [name for name in (PHONE, WORD) if name in path.name.casefold()]
        names = names or [name for name in (PHONE, WORD) if path.parent.name == f"{name}s"]
        tier_name = names[0] if len(names) == 1 else self.default_label
        for row, index in zip(rows.index, match.indices.tolist(), strict=True):
            if index < 0:
                continue
            record = self._records[row]
            intervals = _select_channel(entries[keys[index]], record["audio_channel"])
            if intervals is None:
                self.alignments.problems[record["id"]] = (
                    f"has several channels in {path.name}. Choose one with a `channel` column"
                )
                continue
            # Under an utterance's own id, times count from the start of that utterance.
            offset = np.nan_to_num(record["start"]) if match.is_by_row_id else 0.0
            self._add_tier(row, tier_name, intervals, built, offset)

    def _add_tier(
        self,
        row: int,
        name: str,
        intervals: list[Interval],
        built: dict[int, Tier],
        offset: float = 0.0,
    ) -> None:
        """Give `row` a tier. `built` shares it between the rows of one long recording."""
        row_id, label = self._records[row]["id"], get_label_name(name)
        self._tier_names[row_id].append(name)
        if label not in self.labels:
            return
        tiers = self.alignments.tiers.setdefault(row_id, {})
        try:
            if label in tiers:
                raise AlignmentError(
                    f"has two tiers for the label {label}. Rename one, or set alignments"
                )
            if id(intervals) not in built:
                columns = zip(*intervals, strict=True) if intervals else ((), (), ())
                built[id(intervals)] = build_tier(*columns)
        except AlignmentError as error:
            self.alignments.problems[row_id] = str(error)
        else:
            tier = built[id(intervals)]
            tiers[label] = tier.shift_times(offset) if offset else tier


def _select_channel(
    by_channel: Mapping[str, list[Interval]], channel: int | None
) -> list[Interval] | None:
    """Return the intervals of `channel`, which counts from 0. CTM counts from A, or from 1."""
    if pd.isna(channel) or channel is None:
        return next(iter(by_channel.values())) if len(by_channel) == 1 else None
    names = [chr(ord("A") + channel), str(channel + ("0" not in by_channel))]
    if len(by_channel) == 1:
        # Kaldi writes channel 1 for every utterance, whichever channel its audio came from.
        names.append("1")
    return next((by_channel[name] for name in names if name in by_channel), [])


def _list_names(directory: str | Path) -> list[str]:
    with suppress(OSError):
        return sorted(name for name in os.listdir(directory) if name[0] != ".")  # noqa: PTH208
    return []


def _list_ctm_files(directory: Path | None) -> Iterator[Path]:
    for name in _list_names(directory) if directory else []:
        if directory and _CTM_NAME.fullmatch(name) and (directory / name).is_file():
            yield directory / name
