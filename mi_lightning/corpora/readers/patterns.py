"""Compiling shell-style patterns with `@name@` captures into regular expressions."""

import re
import unicodedata
from typing import NamedTuple

from mi_lightning.corpora.cells import normalize_column_name
from mi_lightning.corpora.corpus import RESERVED_COLUMNS
from mi_lightning.errors import InputError

_TOKEN = re.compile(r"@([^\W\d]\w*)@|\*\*/|\*+|\[([!^]?)([^]]+)\](\+?)|.")
_WILDCARDS = {"**/": "(?:.*/)?", "?": "[^/]"}


class PathPattern(NamedTuple):
    """The expression for a whole path, and the one for its top directories alone."""

    path: re.Pattern[str]
    directories: re.Pattern[str]

    @property
    def capture_names(self) -> list[str]:
        return list(self.path.groupindex)

    def match_path(self, path: str) -> re.Match[str] | None:
        """Match a path with "/" separators, first without its extension and then with it."""
        return self.path.fullmatch(remove_extension(path)) or self.path.fullmatch(path)


def remove_extension(path: str) -> str:
    stem, dot, extension = path.rpartition(".")
    return stem if dot and "/" not in extension else path


def compile_pattern(pattern: str) -> PathPattern:
    """Compile a pattern whose last part matches a file name, and the rest the top directories.

    `@name@` captures as few characters as possible. `*`, `?`, `[_-]` and `**/` work as in a
    shell, and `[0-9]+` matches one or more characters of a set.
    """
    captured = set()

    def translate_token(token: re.Match[str]) -> str:
        text, (capture, negation, members, repetition) = token[0], token.groups()
        if capture:
            name = normalize_column_name(capture)
            if name in RESERVED_COLUMNS and name != "speaker":
                raise InputError(f"The name in {text} is taken. Choose another, such as @speaker@.")
            expression = f"(?P={name})" if name in captured else f"(?P<{name}>[^/]+?)"
            captured.add(name)
            return expression
        if members:
            members = re.sub(r"(\\-)+", "-", re.escape(members))
            return f"(?:(?!/)[{'^' if negation else ''}{members}]){repetition}"
        if text in "@{":
            raise InputError(f"The pattern {pattern!r} has a stray {text}. Write labels as @name@.")
        return _WILDCARDS.get(text) or ("[^/]*" if text[0] == "*" else re.escape(text))

    normalized = unicodedata.normalize("NFC", pattern).replace("\\", "/").removeprefix("./")
    parent, slash, name = normalized.rpartition("/")
    directories = _TOKEN.sub(translate_token, parent + slash)
    path = f"{directories}(?:.*/)?{_TOKEN.sub(translate_token, name)}"
    try:
        return PathPattern(re.compile(path, re.IGNORECASE), re.compile(directories, re.IGNORECASE))
    except re.PatternError as error:
        raise InputError(f"The pattern {pattern!r} cannot be used: {error.msg}.") from None
