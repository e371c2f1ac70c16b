"""The description of a corpus's files, and the reader that applies it to a directory."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from mi_lightning.corpora.corpus import Corpus, SkippedEntry, build_corpus
from mi_lightning.corpora.disk import (
    File,
    check_audio_file,
    describe_archives,
    list_files,
    rank_audio_format,
    recordings,
)
from mi_lightning.errors import InputError

SEX_BY_CODE = {"F": "female", "M": "male"}

# The columns of one row: `id`, `speaker`, labels, numbers and, optionally, `start` and `end`.
type Utterance = Mapping[str, str | float | None]
# Maps a relative path to the text of a label file, or to the seconds of speech to synthesize.
type MockFiles = dict[str, str | float]


@dataclass(frozen=True)
class Exclusion:
    """Marks a file that a recipe recognizes and leaves out."""

    reason: str


type ParsedFile = tuple[File, Utterance | Exclusion]


@dataclass(frozen=True)
class Layout:
    """How one corpus is stored.

    Attributes:
        credit: The authors and the license.
        source: Instructions for obtaining the corpus.
        conditions: The columns that sampling balances over.
        read: Receives every file under the corpus's directory, and yields each one that it
            recognizes with an `Utterance` or an `Exclusion`. Copies of one recording share an
            `id`, and the copy with the lowest optional `rank` is kept.
        stand_in: Returns the files of a small mock corpus, for `mi-lightning-data demo`.
        long: Whether the recordings should be segmented at pauses.
        archive: The URL and the checksum of a zip file that anyone may download.
        notes: Known limitations of the corpus, which every result from it states.
    """

    credit: str
    source: str
    conditions: tuple[str, ...]
    read: Callable[[list[File]], Iterable[ParsedFile]]
    stand_in: Callable[[], MockFiles] = dict
    long: bool = False
    archive: tuple[str, str] | None = None
    notes: tuple[str, ...] = ()


class _Candidate(NamedTuple):
    sort_key: tuple[object, ...]
    file: File
    utterance: Utterance


@dataclass(frozen=True)
class LayoutReader:
    """Reads the corpus that `layout` describes from the directory `root`."""

    name: str
    layout: Layout
    root: str | Path

    def read_corpus(self) -> Corpus:
        """List the corpus, with one row for each distinct recording."""
        root = Path(self.root).expanduser().resolve()
        if not root.is_dir():
            raise InputError(f"There is no directory {root}.")
        files, skipped = list_files(root)
        unrecognized = {file.path for file in recordings(files)}
        exclusion_counts: Counter[str] = Counter()
        candidates = []
        for file, parsed in self.layout.read(files):
            unrecognized.discard(file.path)
            if isinstance(parsed, Exclusion):
                exclusion_counts[parsed.reason] += 1
            else:
                utterance = {"id": file.path.removeprefix(f"{root}/"), **parsed, "path": file.path}
                sort_key = (utterance.pop("rank", 0), rank_audio_format(file))
                candidates.append(_Candidate(sort_key, file, utterance))

        utterances = {}
        for _, file, utterance in sorted(candidates, key=lambda candidate: candidate.sort_key):
            if utterance["id"] in utterances:
                exclusion_counts["the same speech as another file"] += 1
            elif reason := check_audio_file(file.path):
                skipped.append(SkippedEntry(path=file.path, reason=reason))
            else:
                utterances[utterance["id"]] = utterance
        if not utterances:
            example = f" It has other audio, such as {min(unrecognized)}." if unrecognized else ""
            raise InputError(
                f"{root} holds no recording of {self.name}.{describe_archives(files)}{example}"
            )

        reason = f"not named like a file of {self.name}"
        skipped += [SkippedEntry(path=path, reason=reason) for path in sorted(unrecognized)]
        # One entry per reason: UA-Speech alone can hold 400,000 redundant copies.
        skipped += [
            SkippedEntry(path=self.name, reason=f"{count:,} left out: {reason}")
            for reason, count in exclusion_counts.items()
        ]
        corpus = build_corpus(
            pd.DataFrame([utterances[key] for key in sorted(utterances, key=str)]),
            name=self.name,
            root=root,
            conditions=self.layout.conditions,
            long=self.layout.long,
            credit=self.layout.credit,
            skipped=skipped,
        )
        label_files = [Path(file.path) for file in files if not file.is_audio]
        return replace(corpus, notes=list(self.layout.notes), input_files=label_files)
