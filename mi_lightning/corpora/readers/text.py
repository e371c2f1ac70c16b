"""Reading a user's text file."""

import gzip
import math
from io import IncrementalNewlineDecoder
from pathlib import Path

from charset_normalizer import from_bytes

from mi_lightning.errors import InputError

MAX_FILE_MEGABYTES = 2_000
# In order of precedence. Nearly any bytes are valid Windows-1252, and the library's own ranking
# prefers it for some short UTF-8 tables.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Latin text in UTF-16 is half NUL bytes. The library can guess it without a byte-order mark, but
# then takes some short tables in other encodings for it.
NUL_SAMPLE_CHARACTERS, MAX_NUL_FRACTION = 200, 0.2


def check_file_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_FILE_MEGABYTES * 10**6:
        raise InputError(f"{path} is over the limit of {MAX_FILE_MEGABYTES:,} MB. Keep fewer rows.")


def read_text_file(path: Path) -> str:
    """Return the text of a plain or gzip file, with "\\n" for every line ending."""
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as file:
            content = file.read(MAX_FILE_MEGABYTES * 10**6 + 1)
        check_file_size(path, len(content))
    else:
        check_file_size(path, path.stat().st_size)
        content = path.read_bytes()
    matches = from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf)
    if not matches:
        raise InputError(
            f"{path} is not UTF-8, Windows-1252 or UTF-16 with a byte-order mark. "
            'Save it as "CSV UTF-8".'
        )
    text = str(min(matches, key=lambda match: ENCODINGS.index(match.encoding)))
    head = text[:NUL_SAMPLE_CHARACTERS].rstrip("\0")
    if head.count("\0") > MAX_NUL_FRACTION * len(head):
        raise InputError(
            f"{path} holds NUL characters, so it is binary, or UTF-16 without a byte-order mark. "
            "Save it as UTF-8."
        )
    return IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
