"""Let users type paths, labels, column names and new keys without knowing Hydra's grammar."""

import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import OverrideParseException

from mi_lightning.errors import InputError

# Mappings whose keys are not in the schema. Hydra needs a plus before a key that it has not seen.
_OPEN_KEY = re.compile(
    r"\+{0,2}((where|embeddings|frame_rates|intended|features\.(sets|speakers|corpora)"
    r"|trainer|callbacks|extractors|datasets\.reader)\..*)"
)
# The part of a key that is the user's own name for a column, a speaker, a set or an embedding.
_NAME_IN_KEY = re.compile(
    r"(?:where|embeddings|frame_rates|intended|features\.sets)\.(.+)"
    r"|features\.(?:speakers|corpora)\.(.+)\.\w+"
)
# Hydra's keys have only ASCII words, so any other character travels as $HEX$.
_INVALID_KEY_CHARACTER = re.compile(r"^[\d-]|[^\w$-]", re.ASCII)
_ESCAPED_CHARACTER = re.compile(r"\$([0-9a-f]{2,5})\$")
# Keys whose values are text even when they look like 1.50 or true.
_TEXT_KEY = re.compile(r"\+*((where|intended)\..*|pair\.[xy]|given|covariates|by|sets|sheet|tier)")
_QUOTED = re.compile(r"""'(\\.|[^'\\])*'|"(\\.|[^"\\])*\"""")


def normalize_override(argument: str) -> str:
    """Rewrite one command-line argument so that Hydra parses it as the user meant it.

    Commas outside brackets still separate the values of a sweep, and brackets around a whole value
    still make a list. Any other bracket is part of a name, as in `mfcc_sma[1]_amean`.
    """
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-"):
        return argument
    if key == "datasets" and value.startswith("["):
        # Hydra would merge the options, so that only the last one counted.
        raise InputError(
            "datasets takes one name, such as ravdess or ravdess_accent_mdvr. To run a job on each "
            "of several, write -m datasets=ravdess,accent."
        )
    if match := _OPEN_KEY.fullmatch(key):
        key = f"++{_escape_key(match[1])}"
    if _TEXT_KEY.fullmatch(key) or not _is_valid_override(f"{key}={value}"):
        value = ",".join(map(_quote_value, _split_values(value)))
    return f"{key}={value}"


def unescape_keys(node: Any) -> Any:
    """Return a plain config with the names that `normalize_override` escaped in its keys."""
    if not isinstance(node, dict):
        return node
    return {
        _unescape_key(key) if isinstance(key, str) else key: unescape_keys(value)
        for key, value in node.items()
    }


def format_command(context: Any, arguments: Iterable[str]) -> str:
    """Return the command that repeats a run, with the user's own config directory and name.

    Args:
        context: The `hydra` node of the composed config.
    """
    options = [
        word
        for source in context.runtime.config_sources
        if source.provider == "command-line"
        for word in ("-cd", source.path)
    ]
    if context.job.config_name != "config":
        options += ["-cn", context.job.config_name]
    parts = (argument.partition("=") for argument in arguments)
    settings = [_unescape_key(key) + equals + value for key, equals, value in parts]
    return shlex.join(["mi-lightning", *options, *settings])


def _escape_key(key: str) -> str:
    if not (match := _NAME_IN_KEY.fullmatch(key)):
        return key
    start, end = match.span(1 if match[1] else 2)
    name = _INVALID_KEY_CHARACTER.sub(lambda each: f"${ord(each[0]):02x}$", key[start:end])
    return key[:start] + name + key[end:]


def _unescape_key(key: str) -> str:
    return _ESCAPED_CHARACTER.sub(lambda each: chr(int(each[1], 16)), key)


def _split_values(text: str) -> Iterator[str]:
    """Split `text` at each comma that is outside brackets and outside a quoted value."""
    start = index = depth = 0
    while index < len(text):
        starts_value = text[:index].rstrip()[-1:] in ("", ",", "[")
        if starts_value and (quoted := _QUOTED.match(text, index)):
            index = quoted.end()
            continue
        depth = max(0, depth + (text[index] == "[") - (text[index] == "]"))
        if text[index] == "," and depth == 0:
            yield text[start:index]
            start = index + 1
        index += 1
    yield text[start:]


def _quote_value(text: str) -> str:
    text = text.strip()
    if _is_list(text):
        return f"[{','.join(map(_quote_name, _split_values(text[1:-1])))}]"
    return _quote_name(text)


def _quote_name(text: str) -> str:
    text = text.strip()
    if not text or _QUOTED.fullmatch(text):
        return text
    return QuotedString(text, Quote.single).with_quotes()


def _is_list(text: str) -> bool:
    """Whether the first character of `text` is a bracket that its last character closes."""
    if not (text.startswith("[") and text.endswith("]")):
        return False
    unquoted = _QUOTED.sub("", text[:-1])
    return all(accumulate((each == "[") - (each == "]") for each in unquoted))


def _is_valid_override(override: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([override])
    except OverrideParseException:
        return False
    return True
