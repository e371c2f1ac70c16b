"""The subcommands of mi-lightning-data."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from mi_lightning.audio import AudioError, read_header
from mi_lightning.corpora.catalogue import describe_source, find_corpus_directory, load_layouts
from mi_lightning.corpora.corpus import Corpus, SkippedEntry
from mi_lightning.corpora.download import download_archive
from mi_lightning.corpora.layout import LayoutReader
from mi_lightning.corpora.mock import write_mock_corpus
from mi_lightning.errors import InputError

MAX_HEADER_COUNT = 2_000
MAX_LISTED_CLASSES = 10


def print_corpus_status(names: Sequence[str], data_root: Path) -> None:
    for reader in _create_readers(names, data_root):
        try:
            corpus = reader.read_corpus()
        except InputError as error:
            source = describe_source(reader.name, reader.layout)
            print(f"{reader.name}: missing. {error}\n  {source}\n")
        else:
            state = "synthetic mock corpus" if corpus.synthetic else "found"
            print(f"{reader.name}: {state} in {reader.root}")
            print(*(f"  {line}" for line in _describe_corpus(corpus)), "", sep="\n")


def download_corpora(names: Sequence[str], data_root: Path) -> None:
    failures = []
    for reader in _create_readers(names, data_root):
        name, layout, directory = reader.name, reader.layout, Path(reader.root)
        try:
            if layout.archive is None:
                if names:
                    raise InputError("This command cannot download it.")
            elif (content := _classify_content(reader)) == "real":
                print(f"{name} is already in {directory}.")
            elif content != "empty":
                raise InputError(f"{directory} holds {content} files. Move them and try again.")
            else:
                print(f"Downloading {layout.credit}", flush=True)
                download_archive(*layout.archive, directory)
                print(f"{name} is now in {directory}.")
        except InputError as error:
            failures.append(
                f"{name}: {error}\n  Manually: {layout.source}, and unpack it in {directory}."
            )
    if failures:
        raise InputError("\n".join(failures))


def write_mock_corpora(data_root: Path) -> None:
    readers = [reader for reader in _create_readers((), data_root) if reader.layout.stand_in()]
    contents = {reader.name: _classify_content(reader) for reader in readers}
    if occupied := [name for name, content in contents.items() if content in ("real", "other")]:
        raise InputError(
            f"{data_root} already holds {', '.join(occupied)}, and mock corpora are never written "
            "beside real data. Name a new directory."
        )
    for reader in readers:
        if contents[reader.name] == "empty":
            write_mock_corpus(reader.name, reader.layout, Path(reader.root).resolve())
        print(f"{reader.name}: synthetic mock corpus in {reader.root}", flush=True)
    print("Results from these say that they are synthetic. Try:")
    print(f"  mi-lightning datasets=ravdess data_root={shlex.quote(str(data_root))}")


def _create_readers(names: Sequence[str], data_root: Path) -> list[LayoutReader]:
    return [
        LayoutReader(name, layout, find_corpus_directory(name, data_root))
        for name, layout in load_layouts(names).items()
    ]


def _classify_content(reader: LayoutReader) -> Literal["empty", "real", "synthetic", "other"]:
    directory = Path(reader.root)
    if not directory.exists() or not any(directory.iterdir()):
        return "empty"
    try:
        return "synthetic" if reader.read_corpus().synthetic else "real"
    except InputError:
        return "other"


def _describe_corpus(corpus: Corpus) -> Iterator[str]:
    rows, skipped, total_seconds = corpus.rows, list(corpus.skipped), 0.0
    paths = rows["path"].sample(min(len(rows), MAX_HEADER_COUNT), random_state=0).sort_index()
    for path in paths:
        try:
            total_seconds += read_header(path).duration
        except AudioError as error:
            skipped.append(SkippedEntry(path=corpus.get_relative_path(path), reason=str(error)))
    duration = f"{total_seconds / 3600 * len(rows) / len(paths):.2f} hours"
    if len(paths) < len(rows):
        duration = f"about {duration}, estimated from {len(paths):,} files"
    yield f"{rows['speaker'].nunique():,} speakers, {len(rows):,} recordings, {duration}"

    for label in corpus.labels:
        classes = [f"{value} {count:,}" for value, count in rows[label].value_counts().items()]
        if len(classes) > MAX_LISTED_CLASSES:
            classes = [f"{len(classes):,} values"]
        if missing_count := rows[label].isna().sum():
            classes.append(f"missing for {missing_count:,}")
        yield f"{label}: {', '.join(classes)}"

    first_paths = {entry["reason"]: entry["path"] for entry in reversed(skipped)}
    for reason, count in Counter(entry["reason"] for entry in skipped).items():
        suffix = f" and {count - 1:,} more" if count > 1 else ""
        yield f"skipped: {first_paths[reason]}{suffix} ({reason})"
    yield from (f"note: {note}" for note in corpus.notes)
