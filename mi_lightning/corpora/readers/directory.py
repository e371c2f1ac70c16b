"""Reading a directory of audio, with the speaker and the labels captured from each path."""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from mi_lightning.audio import guess_media_type
from mi_lightning.corpora.cells import normalize_label_key
from mi_lightning.corpora.corpus import Corpus
from mi_lightning.corpora.disk import (
    File,
    check_audio_file,
    describe_archives,
    list_files,
    rank_audio_format,
    recordings,
)
from mi_lightning.corpora.readers.assembly import CorpusAssembler
from mi_lightning.corpora.readers.patterns import PathPattern, compile_pattern, remove_extension
from mi_lightning.corpora.readers.speakers import assign_speakers, find_speaker_column
from mi_lightning.corpora.settings import ReaderSettings
from mi_lightning.errors import InputError

# A pattern may miss stray files, but not a whole class that holds this fraction of the audio.
MAX_UNMATCHED_CLASS_FRACTION = 0.2
_ALIGNMENT_EXTENSIONS = ("ctm", "textgrid")
_DOCUMENT_MEDIA_TYPES = ("text/", "image/", "application/pdf", "application/json")


@dataclass(frozen=True)
class DirectoryReader:
    """Lists the audio at any depth under `settings.path` that matches `settings.pattern`."""

    settings: ReaderSettings

    def read_corpus(self) -> Corpus:
        root = Path(str(self.settings.path)).expanduser().resolve()
        if not root.is_dir():
            raise InputError(f"There is no directory {root}. Set path to the one with the audio.")
        pattern_text = self.settings.pattern or "*"
        pattern = compile_pattern(pattern_text)
        files, skipped = list_files(root)
        assembler = CorpusAssembler("folder", root, self.settings, skipped=skipped)
        for file in _select_undecodable_files(files):
            assembler.skip_file(file.path, "not audio that can be decoded")
        if not (audio_files := recordings(files)):
            example = f" {skipped[0]['path']}: {skipped[0]['reason']}." if skipped else ""
            raise InputError(f"{root} holds no audio.{describe_archives(files) or example}")
        advice = (
            "Capture them in the pattern, as in 'pattern=@speaker@/*'. "
            f"One file is {_get_relative_path(audio_files[0])}."
        )
        speaker_column = find_speaker_column(
            self.settings, pattern.capture_names, "The pattern", advice
        )

        records, lost_records, unmatched = {}, [], []
        for file in sorted(audio_files, key=rank_audio_format):
            relative_path = _get_relative_path(file)
            key = remove_extension(relative_path)
            if not (match := pattern.match_path(relative_path)):
                unmatched.append(relative_path)
                assembler.skip_file(file.path, "does not match the pattern")
            elif reason := check_audio_file(file.path):
                assembler.skip_file(file.path, reason)
                lost_records.append(match.groupdict())
            elif key in records:
                assembler.skip_file(file.path, f"another format of {records[key]['id']}")
            else:
                records[key] = {"id": relative_path, "path": file.path, **match.groupdict()}
        if len(unmatched) == len(audio_files):
            raise InputError(
                f"No file matches the pattern {pattern_text!r}. One of them is {unmatched[0]}."
            )

        assembler.lost_rows.append(pd.DataFrame(lost_records, dtype="str"))
        columns = ["id", "path", *pattern.capture_names]
        rows = pd.DataFrame([records[key] for key in sorted(records)], columns=columns, dtype="str")
        for label in pattern.directories.groupindex.keys() - {speaker_column}:
            _reject_unmatched_classes(pattern, label, rows[label], unmatched, len(audio_files))
        rows = assembler.require_rows(rows)
        rows = assign_speakers(rows, speaker_column, self.settings, rows["id"])
        return assembler.assemble_corpus(rows, root)


def _get_relative_path(file: File) -> str:
    return unicodedata.normalize("NFC", "/".join([*file.directories, file.name]))


def _select_undecodable_files(files: list[File]) -> list[File]:
    """Return the files that are not audio, documents, alignments or sidecars of an audio file."""
    others = [file for file in files if not file.is_audio]
    audio_stems = {(f.directories, f.stem) for f in files if f.is_audio} if others else set()
    return [
        file
        for file in others
        if (file.directories, file.stem) not in audio_stems
        and file.extension not in _ALIGNMENT_EXTENSIONS
        and not guess_media_type(file.name).startswith(_DOCUMENT_MEDIA_TYPES)
    ]


def _reject_unmatched_classes(
    pattern: PathPattern, label: str, values: pd.Series, unmatched: list[str], file_count: int
) -> None:
    """Raise InputError for a pattern that matches, say, the controls and none of the patients."""
    matched_keys = set(map(normalize_label_key, values.unique()))
    matches_by_key = defaultdict(list)
    for match in filter(None, map(pattern.directories.match, unmatched)):
        matches_by_key[normalize_label_key(match[label])].append(match)
    for key, matches in matches_by_key.items():
        if key not in matched_keys and len(matches) >= MAX_UNMATCHED_CLASS_FRACTION * file_count:
            raise InputError(
                f"The pattern matches none of the {len(matches):,} files whose {label} is "
                f"{matches[0][label]!r}, such as {matches[0].string}. Widen it: [_-], for "
                "example, matches either character."
            )
