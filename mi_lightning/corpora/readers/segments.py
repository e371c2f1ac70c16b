"""Resolving rows that name a file, a time span and a channel, and checking them on the audio."""

import math
import os
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from mi_lightning.audio import AudioError, read_stream_info
from mi_lightning.audio.header import StreamInfo
from mi_lightning.corpora.cells import format_cells, mask_missing_markers
from mi_lightning.corpora.corpus import Corpus, build_segment_ids, find_root
from mi_lightning.corpora.disk import check_audio_file, select_probe_sample
from mi_lightning.corpora.readers.assembly import CorpusAssembler
from mi_lightning.corpora.readers.json_lines import SKIP_REASON_COLUMN
from mi_lightning.corpora.readers.speakers import assign_speakers, find_speaker_column
from mi_lightning.corpora.readers.times import find_time_columns, parse_time_spans
from mi_lightning.errors import InputError

# A time beyond duration * factor + margin is in another unit, and not merely rounded up.
MAX_OVERRUN_FACTOR = 1.5
MAX_OVERRUN_MARGIN_SECONDS = 1.0
# A true duration needs a scan of the file, which takes about 1 s for an hour of MP3.
MAX_PROBED_STREAMS = 5
MAX_LISTED_COLUMNS = 4
_CHANNEL_BY_NAME = {"left": "0", "l": "0", "a": "0", "right": "1", "r": "1", "b": "1"}
_ALL_CHANNELS = ("mono", "stereo", "both")


def build_segment_corpus(
    rows: pd.DataFrame, assembler: CorpusAssembler, base_directories: Sequence[Path]
) -> Corpus:
    """Build a corpus from text rows that have a `path`, and optionally times and a channel.

    Args:
        rows: Indexed by their row number in `assembler.path`.
        assembler: Receives the rows that are skipped.
        base_directories: Where relative paths may start. The one that finds the most is used.
    """
    if SKIP_REASON_COLUMN in rows:
        for reason in rows[SKIP_REASON_COLUMN].dropna().unique():
            rows = assembler.skip_rows(rows, rows[SKIP_REASON_COLUMN] == reason, reason)
        rows = rows.drop(columns=SKIP_REASON_COLUMN)
    speaker_column = find_speaker_column(assembler.settings, rows, assembler.path)
    rows = assembler.skip_rows(rows, rows["path"].isna(), "no path")
    if speaker_column:
        rows = assembler.skip_rows(rows, rows[speaker_column].isna(), "no speaker")
    rows = _assign_time_spans(rows, assembler)

    typed_paths = format_cells(rows["path"])
    base_directory = _choose_base_directory(typed_paths.unique().tolist(), base_directories)
    paths = _locate_files(typed_paths, base_directory, assembler)
    assembler.lost_rows.append(rows[paths.isna()])
    names = typed_paths
    if typed_paths.str.startswith(os.sep).any():
        # Ids and speaker codes are stored, so they must not hold the user's directories.
        root = find_root(paths.dropna().tolist(), base_directory)
        names = paths.str.removeprefix(str(root).rstrip(os.sep) + os.sep)
    recordings = names.groupby(paths).transform("first")
    rows = assign_speakers(rows, speaker_column, assembler.settings, recordings)
    rows = assembler.require_rows(rows.assign(path=paths).dropna(subset="path"))
    _check_time_unit(rows, assembler.path)
    rows = rows.assign(audio_channel=_parse_channels(rows, assembler.path))
    if speaker_column is None:
        # The channels of one file hold different people.
        rows["speaker"] += (":" + format_cells(rows["audio_channel"])).fillna("")
    rows = _skip_repeated_audio(rows, assembler)

    ids = assembler.read_id_column(rows, speaker_column)
    if ids is None:
        ids = build_segment_ids(names[rows.index], rows)
    return assembler.assemble_corpus(rows.assign(id=ids), base_directory)


def list_base_directories(directory: Path) -> list[Path]:
    """Return where a toolkit may have been run: `directory`, its parents or the working one."""
    return [directory, *directory.parents, Path.cwd()]


def _assign_time_spans(rows: pd.DataFrame, assembler: CorpusAssembler) -> pd.DataFrame:
    columns, notes = find_time_columns(rows, assembler.path)
    assembler.notes += notes
    spans, is_unusable = parse_time_spans(rows, columns, assembler.path)
    consumed = [column.name for role, column in columns.items() if role != "duration"]
    rows = rows.drop(columns=consumed).assign(**spans)
    return assembler.skip_rows(rows, is_unusable, "start and end give no time span")


def _skip_repeated_audio(rows: pd.DataFrame, assembler: CorpusAssembler) -> pd.DataFrame:
    """Keep the first row of each file, span and channel. Note if the others differ from it."""
    keys = rows[["path", "start", "end", "audio_channel"]].fillna({"start": 0})
    if not (is_repeated := keys.duplicated()).any():
        return rows
    attributes = rows.drop(columns=[*keys, "id"], errors="ignore")[keys.duplicated(keep=False)]
    value_counts = attributes.groupby([keys[name] for name in keys], dropna=False).nunique().max()
    if differing := value_counts.index[value_counts > 1][:MAX_LISTED_COLUMNS].tolist():
        assembler.notes.append(
            f"Some rows name the same audio but differ in {', '.join(differing)}, and only the "
            "first was used. If columns select part of a file, name them start, end or channel."
        )
    reason = "the same audio as an earlier row"
    return assembler.skip_rows(rows, is_repeated, reason, is_lost=False)


def _choose_base_directory(typed_paths: list[str], candidates: Sequence[Path]) -> Path:
    def count_located_files(directory: Path) -> int:
        sample = select_probe_sample(typed_paths)
        return sum(_locate_file(path, str(directory))[1] is None for path in sample)

    return max(candidates, key=count_located_files)


def _locate_files(typed_paths: pd.Series, directory: Path, assembler: CorpusAssembler) -> pd.Series:
    """Return each row's absolute path, or a missing value if its file is skipped."""
    codes, distinct = typed_paths.factorize()
    base = str(directory)
    located = [_locate_file(typed_path, base) for typed_path in distinct.tolist()]
    usable = pd.array([None if reason else path for path, reason in located], dtype="str")
    paths = pd.Series(usable[codes], typed_paths.index)
    # One entry per row, so that rows read and rows skipped add up to the manifest's rows.
    for code in codes[paths.isna()]:
        path, reason = located[code]
        assembler.skip_file(path, str(reason))
    return paths


def _locate_file(typed_path: str, directory: str) -> tuple[str, str | None]:
    """Return the absolute path, as any operating system spells it, and why it is unusable."""

    def join_path(name: str) -> str:
        # Strings are several times faster than Path, which counts in a large manifest.
        return os.path.normpath(os.path.join(directory, os.path.expanduser(name)))  # noqa: PTH111, PTH118

    typed_path = typed_path.replace("\0", "\ufffd")
    if reason := check_audio_file(path := join_path(typed_path)):
        for form in ("NFC", "NFD"):
            respelled = join_path(unicodedata.normalize(form, typed_path).replace("\\", "/"))
            if respelled != path and not check_audio_file(respelled):
                return respelled, None
    return path, reason


def _probe_streams(paths: pd.Series) -> dict[str, StreamInfo]:
    """Read the headers of a sample of `paths`. Unreadable files are skipped later, on decoding."""
    streams = {}
    for path in select_probe_sample(paths.unique().tolist(), MAX_PROBED_STREAMS):
        with suppress(AudioError):
            streams[path] = read_stream_info(path)
    return streams


def _check_time_unit(rows: pd.DataFrame, manifest_path: Path) -> None:
    """Raise InputError if the times lie far past the end of at least half the probed files."""
    times = rows["end"].fillna(rows["start"]).dropna()
    paths = rows["path"][times.index]
    durations = {path: stream.duration for path, stream in _probe_streams(paths).items()}
    limits = paths.map(durations).astype(float) * MAX_OVERRUN_FACTOR + MAX_OVERRUN_MARGIN_SECONDS
    overrunning = paths[times > limits]
    if len(overrunning) and 2 * overrunning.nunique() >= len(durations):
        row_number, path = next(overrunning.items())
        column = "start" if pd.isna(rows["end"][row_number]) else "end"
        raise InputError(
            f"{manifest_path}, row {row_number}: {column} is {times[row_number]:g} s, far past the "
            f"duration of {Path(path).name}, {durations[path]:.2f} s. Give times in seconds, not "
            "samples. For milliseconds, name the columns start_ms and end_ms."
        )


def _parse_channels(rows: pd.DataFrame, manifest_path: Path) -> pd.Series:
    """Return the channel that each row selects.

    A `channel` column is only a label if it holds other text, such as "telephone", or if the
    files have a single channel.
    """
    unselected = pd.Series(pd.NA, rows.index, "Int64")
    name = "audio_channel" if "audio_channel" in rows else "channel"
    if name not in rows:
        return unselected
    text = mask_missing_markers(rows[name]).str.lower().replace(_CHANNEL_BY_NAME)
    text = text.mask(text.isin(_ALL_CHANNELS)).str.replace(
        r"^(?:ch|channel) ?|\.0$", "", regex=True
    )
    if not text.count() or not text.dropna().str.fullmatch("[0-9]{1,4}").all():
        return unselected
    channels = text.astype("Int64")
    highest = int(channels.max())
    streams = _probe_streams(rows["path"][channels.isin([highest])])
    channel_count = max((stream.channel_count for stream in streams.values()), default=math.inf)
    if highest < channel_count:
        return channels
    if channel_count == 1:
        return unselected
    raise InputError(
        f"{manifest_path} selects channel {highest} of files with {channel_count} channels. "
        f"Channels count from 0. If {name} does not select a channel, rename the column."
    )
