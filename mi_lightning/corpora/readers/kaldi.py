"""Reading a Kaldi data directory. No command in wav.scp is ever run."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from mi_lightning.corpora.cells import normalize_column_name
from mi_lightning.corpora.corpus import RESERVED_COLUMNS, Corpus
from mi_lightning.corpora.readers.assembly import CorpusAssembler
from mi_lightning.corpora.readers.json_lines import SKIP_REASON_COLUMN
from mi_lightning.corpora.readers.segments import build_segment_corpus, list_base_directories
from mi_lightning.corpora.readers.text import read_text_file
from mi_lightning.corpora.settings import ReaderSettings
from mi_lightning.errors import InputError

# The customary pipes that only decode one file, which is then read directly.
_DECODER_PIPE = re.compile(
    r"(?:\S*/)?(?:flac(?: -[cds]+)+|sph2pipe(?: -f (?:wav|rif)| -p| -c (?P<channel>[12]))*|cat)"
    r" (?P<path>[^\s|;&<>$`'\"]+) ?\|"
)
_ATTRIBUTE_FILE = re.compile(r"(?P<key>utt|spk)2(?P<name>\w+)")
_SEGMENT = re.compile(r"(\S+)\s+(\S+)\s+(\S+)(?:\s+([0-9]+))?")


@dataclass(frozen=True)
class KaldiReader:
    """Reads wav.scp, segments, text and every utt2* and spk2* file in `settings.path`."""

    settings: ReaderSettings

    def read_corpus(self) -> Corpus:
        directory = Path(str(self.settings.path)).expanduser().resolve()
        scp_path, segments_path = directory / "wav.scp", directory / "segments"
        if not scp_path.is_file():
            raise InputError(
                f"There is no file {scp_path}. Set path to a Kaldi data directory, such as "
                "data/train."
            )
        sources = {key: _parse_source(value) for key, value in _read_mapping(scp_path).items()}
        listing_path = segments_path if segments_path.is_file() else scp_path
        assembler = CorpusAssembler("kaldi", listing_path, self.settings)
        assembler.input_files += dict.fromkeys([scp_path, listing_path])
        if listing_path == segments_path:
            records = _read_segments(segments_path, sources)
            segmented = {record["recording_id"] for record in records}
            for row_number, key in enumerate(sources, 1):
                if key not in segmented:
                    assembler.skip_file(f"wav.scp, row {row_number}", "has no segment")
        else:
            records = [{"id": key, **source} for key, source in sources.items()]
        if not records:
            raise InputError(f"{listing_path} is empty. It needs a line for each utterance.")
        rows = pd.DataFrame(records, range(1, len(records) + 1), dtype="str")
        rows = _join_attributes(rows, directory, assembler)
        return build_segment_corpus(rows, assembler, list_base_directories(directory))


def _read_mapping(path: Path) -> dict[str, str | None]:
    """Return {first field: rest of the line} for each line that is not blank."""
    mapping = {}
    for line_number, line in enumerate(read_text_file(path).split("\n"), 1):
        if fields := line.strip().split(maxsplit=1):
            if fields[0] in mapping:
                raise InputError(
                    f"{path}, line {line_number}, repeats the key of an earlier line. Keep one."
                )
            mapping[fields[0]] = fields[1] if len(fields) > 1 else None
    return mapping


def _parse_source(source: str | None) -> dict[str, str | None]:
    """Return the `path` and any `audio_channel` of a wav.scp entry, or the reason to skip it."""
    if source is None or not ("|" in source or re.search(r"\.ark:\d+$", source)):
        return {"path": source}
    if match := _DECODER_PIPE.fullmatch(" ".join(source.split())):
        # sph2pipe counts channels from 1.
        channel = {"audio_channel": str(int(match["channel"]) - 1)} if match["channel"] else {}
        return {"path": match["path"], **channel}
    reason = "is a command or an archive offset, and commands are never run: list the audio file"
    return {"path": None, SKIP_REASON_COLUMN: reason}


def _read_segments(
    path: Path, sources: dict[str, dict[str, str | None]]
) -> list[dict[str, str | None]]:
    records = []
    for row_number, (key, value) in enumerate(_read_mapping(path).items(), 1):
        if not (match := _SEGMENT.fullmatch(value or "")):
            raise InputError(
                f"{path}, row {row_number}, is not a segment. Each line needs an utterance id, "
                "a recording id, and start and end in seconds."
            )
        recording_id, start, end, channel = match.groups()
        unlisted = {"path": None, SKIP_REASON_COLUMN: "its recording is not in wav.scp"}
        record = {"id": key, "recording_id": recording_id, **sources.get(recording_id, unlisted)}
        # An end of -1 stands for the end of the recording.
        record |= {"start": start, "end": None if re.fullmatch(r"-1(\.0*)?", end) else end}
        records.append(record | ({"audio_channel": channel} if channel else {}))
    return records


def _join_attributes(
    rows: pd.DataFrame, directory: Path, assembler: CorpusAssembler
) -> pd.DataFrame:
    """Add a column for utt2spk, for text, and for each other utt2NAME and spk2NAME file."""
    files = [("utt", "speaker", directory / "utt2spk"), ("utt", "text", directory / "text")]
    for path in sorted(directory.iterdir(), key=lambda path: (path.name[0] == "s", path.name)):
        match = _ATTRIBUTE_FILE.fullmatch(path.name)
        if match and match["name"] not in ("spk", "utt"):
            name = normalize_column_name(match["name"])
            files.append((match["key"], path.name if name in RESERVED_COLUMNS else name, path))

    for key, name, path in files:
        key_column = "id" if key == "utt" else "speaker"
        if not path.is_file() or key_column not in rows:
            continue
        assembler.input_files.append(path)
        mapping = _read_mapping(path)
        values = rows[key_column].map(mapping).astype("str")
        # An utterance's own value takes precedence over its speaker's.
        rows[name] = rows[name].fillna(values) if name in rows else values
        if name == "speaker":
            has_audio = pd.Index(list(mapping), dtype="str").isin(rows["id"])
            for index in (~has_audio).nonzero()[0]:
                reason = f"is not in {assembler.path.name}"
                assembler.skip_file(f"utt2spk, row {index + 1}", reason)
    return rows
