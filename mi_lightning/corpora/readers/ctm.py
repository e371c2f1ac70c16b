"""Reading a CTM file, whose lines are `ID CHANNEL START DURATION LABEL [CONFIDENCE ...]`."""

import math
import re
from collections import defaultdict
from pathlib import Path

from mi_lightning.corpora.readers.text import read_text_file
from mi_lightning.corpora.readers.textgrid import Interval
from mi_lightning.errors import InputError

# Kaldi and NeMo write these for a stretch without a word.
_EMPTY_LABELS = frozenset({"<eps>", "<b>"})
_SECONDS = re.compile(r"(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
# The confidence, which is the only field that may follow the label directly.
_CONFIDENCE = re.compile(r"[-+]?[\d.,]+([eE][+-]?\d+)?|NA|<NA>|-?(nan|inf)", re.ASCII)


def read_ctm(path: Path) -> dict[str, dict[str, list[Interval]]]:
    """Return the intervals by id and then by channel, in the order of the file.

    Raises:
        InputError: If a line is neither blank, a `;;` comment nor an interval.
    """
    intervals: dict[str, dict[str, list[Interval]]] = defaultdict(lambda: defaultdict(list))
    for line_number, line in enumerate(read_text_file(path).split("\n"), 1):
        if not (fields := line.split()) or fields[0].startswith(";;"):
            continue
        if not (interval := _parse_interval(fields)):
            raise InputError(
                f"{path}, line {line_number}, is not a CTM entry. Each line needs an id, a "
                "channel, a start and a duration in seconds, and a label without spaces, "
                "separated by spaces or tabs. Start a comment with ;;."
            )
        intervals[fields[0]][fields[1]].append(interval)
    return {key: dict(by_channel) for key, by_channel in intervals.items()}


def _parse_interval(fields: list[str]) -> Interval | None:
    if len(fields) < 5 or not all(map(_SECONDS.fullmatch, fields[2:4])):
        return None
    if len(fields) > 5 and not _CONFIDENCE.fullmatch(fields[5]):
        return None
    start, duration = (float(field.replace(",", ".")) for field in fields[2:4])
    label = "" if fields[4] in _EMPTY_LABELS else fields[4]
    return (start, start + duration, label) if math.isfinite(start + duration) else None
