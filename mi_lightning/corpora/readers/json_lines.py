"""Flattening JSON Lines manifests, as NeMo and lhotse write them, into the rows of a table.

A NeMo line is one flat object. A lhotse line is a cut, a supervision or a recording.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from mi_lightning.corpora.cells import normalize_column_name
from mi_lightning.corpora.readers.text import read_text_file
from mi_lightning.errors import InputError

# Holds the reason why a row has no usable audio. No normalized column name has a space.
SKIP_REASON_COLUMN = "skip reason"
_NEMO_COLUMNS = {"audio_filepath": "path", "channel_selector": "channel"}

type JsonObject = dict[str, Any]


def is_json_lines(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".jsonl", ".json", ".ndjson"))


def read_json_lines(path: Path) -> tuple[pd.DataFrame, list[Path]]:
    """Return one row of text cells for each utterance, and any companion file that was read."""
    objects = _parse_objects(path)
    recordings, companions = None, []
    if objects and all(map(_is_supervision, objects.values())):
        companions = [_find_recordings_file(path)]
        entries = _parse_objects(companions[0]).values()
        recordings = {str(entry.get("id")): entry for entry in entries}

    records = []
    for line_number, entry in objects.items():
        try:
            records += map(_format_record, _flatten_entry(entry, recordings))
        except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
            raise InputError(
                f"{path}, line {line_number}, is not a valid NeMo or lhotse entry "
                f"({type(error).__name__}: {error}). Write the manifest again."
            ) from None
    rows = pd.DataFrame(records, dtype="str")
    if "offset" in rows and "start" not in rows:
        rows = rows.rename(columns={"offset": "start"}).fillna({"start": "0"})
    return rows, companions


def _parse_objects(path: Path) -> dict[int, JsonObject]:
    """Return the object on each line that is not blank, by line number."""
    objects = {}
    for line_number, line in enumerate(read_text_file(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
        except ValueError, RecursionError:
            entry = None
        if not isinstance(entry, dict):
            raise InputError(
                f"{path}, line {line_number}, is not a JSON object. JSON Lines needs one whole "
                'object on each line, such as {"audio_filepath": "a.wav", "speaker": "s1"}.'
            )
        objects[line_number] = entry
    return objects


def _is_supervision(entry: JsonObject) -> bool:
    return {"recording_id", "start"} <= entry.keys() and not {"path", *_NEMO_COLUMNS} & entry.keys()


def _find_recordings_file(supervisions_path: Path) -> Path:
    path = supervisions_path.with_name(supervisions_path.name.replace("supervisions", "recordings"))
    if path == supervisions_path or not path.is_file():
        raise InputError(
            f"{supervisions_path} holds lhotse supervisions, which name no audio files. Put the "
            "recordings beside it, under the same name with 'recordings' for 'supervisions'."
        )
    return path


def _flatten_entry(
    entry: JsonObject, recordings: dict[str, JsonObject] | None
) -> Iterator[JsonObject]:
    if recordings is not None:
        recording = recordings.get(str(entry["recording_id"]))
        yield _get_attributes(entry) | _locate_source(recording, entry.get("channel"))
    elif "supervisions" in entry or str(entry.get("type")).endswith("Cut"):
        yield from _flatten_cut(entry)
    elif "sources" in entry:
        yield {"id": entry["id"]} | _locate_source(entry, None)
    else:
        yield {_NEMO_COLUMNS.get(key, key): value for key, value in entry.items()}


def _flatten_cut(cut: JsonObject) -> Iterator[JsonObject]:
    """Yield the part of each supervision that lies within the cut, or else the whole cut."""
    if "recording" not in cut:
        yield {"id": cut["id"], SKIP_REASON_COLUMN: "a mixed, padding or feature-only cut"}
        return
    supervisions = cut.get("supervisions") or [{"start": 0, "duration": cut["duration"]}]
    for index, supervision in enumerate(supervisions):
        # A supervision's times are relative to the cut, and may extend past it.
        start = max(0, supervision["start"])
        end = min(cut["duration"], supervision["start"] + supervision["duration"])
        yield {
            **cut.get("custom", {}),
            **_get_attributes(supervision),
            **_locate_source(cut["recording"], supervision.get("channel", cut.get("channel"))),
            "id": cut["id"] if len(supervisions) == 1 else f"{cut['id']}-{index}",
            "start": round(cut["start"] + start, 9),
            "duration": round(end - start, 9),
        }


def _get_attributes(supervision: JsonObject) -> JsonObject:
    attributes = (supervision.get("custom") or {}) | supervision
    return {key: value for key, value in attributes.items() if key != "channel"}


def _locate_source(recording: JsonObject | None, channel: int | list[int] | None) -> JsonObject:
    """Return the file that holds the recording's `channel`, and the channel's index in it."""
    if recording is None:
        return {SKIP_REASON_COLUMN: "its recording is not listed"}
    if any(step["name"] != "Resample" for step in recording.get("transforms") or ()):
        return {SKIP_REASON_COLUMN: "an augmented copy of a recording"}
    channels = [] if channel is None else channel if isinstance(channel, list) else [channel]
    sources = [each for each in recording["sources"] if set(channels) <= set(each["channels"])]
    if len(sources) != 1:
        return {SKIP_REASON_COLUMN: "no single file holds its channels"}
    (source,) = sources
    if source["type"] != "file":
        return {SKIP_REASON_COLUMN: "its audio is not a local file: commands and URLs are not used"}
    if len(channels) == 1 < len(source["channels"]):
        return {"path": source["source"], "audio_channel": source["channels"].index(channels[0])}
    return {"path": source["source"]}


def _format_record(record: JsonObject) -> dict[str, str | None]:
    """Convert scalars to trimmed text, and drop arrays and nested objects."""
    cells = {}
    for key, value in record.items():
        if value is not None and not isinstance(value, list | dict):
            text = str(value).lower() if isinstance(value, bool) else str(value).strip()
            name = key if key is SKIP_REASON_COLUMN else normalize_column_name(key)
            # JSON can spell an unpaired surrogate, which Arrow cannot store.
            f"{name}{text}".encode()
            cells[name] = text or None
    return cells
