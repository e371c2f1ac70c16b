"""Listing and classifying the files of a corpus, and writing a directory atomically."""

import os
import shutil
from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from mi_lightning.audio import guess_media_type, is_audio_file
from mi_lightning.corpora.corpus import SkippedEntry

ARCHIVE_EXTENSIONS = ("zip", "tar", "tgz", "gz", "bz2", "xz", "7z", "rar")
WAV_HEADER_BYTES = 44
# Opening a file costs about 1 ms, so checks that need the content use a sample of this size.
MAX_PROBED_FILES = 20
MAX_LISTED_ARCHIVES = 5


class File(NamedTuple):
    """A listed file.

    Attributes:
        path: The absolute path.
        directories: The names of the directories between the root and the file.
        stem: The name without its extension.
        extension: In lower case, without the dot.
        is_audio: Whether it is audio, or a container such as a video that may hold audio.
    """

    path: str
    directories: tuple[str, ...]
    stem: str
    extension: str
    is_audio: bool

    @property
    def name(self) -> str:
        return self.path.rpartition(os.sep)[2]

    def read_text(self) -> str:
        return Path(self.path).read_text(encoding="utf-8-sig", errors="replace")


def list_files(root: Path) -> tuple[list[File], list[SkippedEntry]]:
    """List the files under `root` in a stable order, and those that had to be skipped.

    Hidden directories, `__MACOSX` and the metadata files of macOS are ignored. Symbolic links
    to directories are followed, each target once.
    """
    entries, skipped, visited = [], [], set()

    def record_error(error: OSError) -> None:
        reason = f"cannot be listed: {error.strerror}"
        skipped.append(SkippedEntry(path=str(error.filename), reason=reason))

    for directory, subdirectories, names in os.walk(root, onerror=record_error, followlinks=True):
        target = os.path.realpath(directory)
        if target in visited:
            subdirectories.clear()
            if not Path(directory).is_relative_to(target):
                skipped.append(
                    SkippedEntry(path=directory, reason="already listed by another path")
                )
            continue
        visited.add(target)
        subdirectories[:] = sorted(n for n in subdirectories if n[0] != "." and n != "__MACOSX")
        directories = Path(directory).relative_to(root).parts
        for name in sorted(names):
            path = f"{directory}{os.sep}{name}"
            stem, _, extension = name.rpartition(".") if "." in name else (name, "", "")
            if name[0] != ".":
                entries.append((path, directories, stem, extension.lower()))
            elif stem and not name.startswith("._"):
                skipped.append(SkippedEntry(path=path, reason="hidden file"))

    paths_by_extension = defaultdict(list)
    for path, _, _, extension in entries:
        paths_by_extension[extension].append(path)
    audio_paths = set().union(*map(_select_audio_paths, paths_by_extension.values()))
    return [File(*entry, entry[0] in audio_paths) for entry in entries], skipped


def _select_audio_paths(paths: list[str]) -> list[str]:
    """Return the audio among files of one extension, probing each only if a sample disagrees."""
    outcomes = set(map(is_audio_file, select_probe_sample(paths)))
    if len(outcomes) > 1:
        return list(filter(is_audio_file, paths))
    return paths if True in outcomes else []


def select_probe_sample[T](items: Sequence[T], max_count: int = MAX_PROBED_FILES) -> Sequence[T]:
    """Return at most `max_count` evenly spaced items."""
    return items[:: max(1, -(-len(items) // max_count))]


def recordings(files: Iterable[File]) -> list[File]:
    """Return the files that hold audio."""
    return [file for file in files if file.is_audio]


def rank_audio_format(file: File) -> tuple[int, int]:
    """Return a sort key that puts the best copy of a recording first.

    WAV comes before FLAC. Other audio follows, largest first, and then video.
    """
    if file.extension in ("wav", "flac"):
        return file.extension == "flac", 0
    byte_count = 0 if check_audio_file(file.path) else Path(file.path).stat().st_size
    return 3 if guess_media_type(file.name).startswith("video/") else 2, -byte_count


def resolve_parent(path: str | Path) -> Path:
    """Make `path` absolute without following a final symbolic link, as git-annex creates."""
    path = Path(path).expanduser()
    return path.parent.resolve() / path.name


def check_audio_file(path: str) -> str | None:
    """Return the reason why `path` cannot hold audio, if one shows without opening it."""
    try:
        path.encode()
        byte_count = os.stat(path).st_size  # noqa: PTH116 (a Path costs more than the call)
    except FileNotFoundError:
        return "no such file"
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    except ValueError:
        return "the name is not valid text: rename the file"
    return "empty file" if byte_count <= WAV_HEADER_BYTES else None


def describe_archives(files: Iterable[File]) -> str:
    """Return a sentence that names the archives among `files`, or "" if there are none."""
    names = [file.name for file in files if file.extension in ARCHIVE_EXTENSIONS]
    unlisted_count = len(names) - MAX_LISTED_ARCHIVES
    suffix = f" and {unlisted_count} more" if unlisted_count > 0 else ""
    return f" Still to unpack: {', '.join(names[:MAX_LISTED_ARCHIVES])}{suffix}." if names else ""


@contextmanager
def write_directory_atomically(path: Path) -> Generator[Path]:
    """Yield a temporary directory, which is renamed to `path` only if the block succeeds.

    A `path` that is not empty is never replaced: the rename raises OSError.
    """
    temporary_path = path.with_name(f".{path.name}-{uuid4().hex}")
    temporary_path.mkdir(parents=True)
    try:
        yield temporary_path
        temporary_path.rename(path)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)
