"""Reading the interval tiers of a Praat TextGrid, in long or short text form, through praatio."""

import re
from pathlib import Path
from typing import Any

from mi_lightning.corpora.readers.text import read_text_file
from mi_lightning.corpora.tiers import AlignmentError
from mi_lightning.errors import InputError

type Interval = tuple[float, float, str]

# In the long form, praatio refuses an exponent and drops a minus sign. Praat writes both.
_UNUSUAL_TIME = re.compile(r"^(xmin|xmax|number) ?= ?(-[\d.e+-]+|[\d.]+e[+-]?\d+)$", re.MULTILINE)
# praatio ignores the declared number of intervals, and so would accept a truncated file.
_INTERVAL_COUNT = re.compile(r'"IntervalTier"\n.*\n.*\n.*\n(?:intervals: ?size ?= ?)?(\d+)\n')


def read_textgrid(path: Path) -> list[tuple[str, list[Interval]]]:
    """Return the name and the intervals of each interval tier.

    Raises:
        AlignmentError: If the file cannot be read or parsed.
    """
    from praatio.utilities.errors import PraatioException

    try:
        return _parse_textgrid(read_text_file(path))
    except OSError as error:
        raise AlignmentError(f"has a TextGrid that cannot be read: {error.strerror}") from None
    except InputError, PraatioException, ValueError, LookupError:
        raise AlignmentError(
            "has a TextGrid that is damaged, truncated or binary. Save it from Praat as a text file"
        ) from None


def _parse_textgrid(text: str) -> list[tuple[str, list[Interval]]]:
    from praatio.utilities.textgrid_io import parseTextgridStr

    # praatio locates the header's fields by line number, and needs a final line break.
    lines = list(filter(None, map(str.strip, text.split("\n"))))
    text = "\n".join([*lines[:2], "", *lines[2:], ""])
    text = _UNUSUAL_TIME.sub(lambda match: f"{match[1]} = {max(0.0, float(match[2])):.12f}", text)
    parsed: list[dict[str, Any]] = parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]
    tiers = [
        (tier["name"], [(float(start), float(end), label) for start, end, label in tier["entries"]])
        for tier in parsed
        if tier["class"] == "IntervalTier"
    ]
    if [len(intervals) for _, intervals in tiers] != list(map(int, _INTERVAL_COUNT.findall(text))):
        raise ValueError("A tier does not have its declared number of intervals.")
    return tiers
