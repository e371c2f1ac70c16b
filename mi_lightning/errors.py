"""The error for input that a user can correct, and how commands report it."""

import sys
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from difflib import get_close_matches

MAX_LISTED_CHOICES = 12


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy, and is printed with no traceback."""


def build_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """Build the error for a name that is not among `choices`, offering the nearest ones."""
    known = {choice.casefold(): choice for choice in map(str, choices)}
    # A choice such as label:sex is also matched without its prefix.
    spellings = {key.rpartition(":")[2]: choice for key, choice in known.items()} | known
    nearest = dict.fromkeys(spellings[key] for key in get_close_matches(name.casefold(), spellings))
    message = f"There is no {kind} {name!r}."
    if nearest:
        message += f" Did you mean {' or '.join(nearest)}?"
    if known and (len(known) <= MAX_LISTED_CHOICES or not nearest):
        listed = ", ".join(list(known.values())[:MAX_LISTED_CHOICES])
        more = len(known) - MAX_LISTED_CHOICES
        message += f" Choose from: {listed}" + (f" and {more} more." if more > 0 else ".")
    return InputError(message)


def format_error(error: BaseException) -> str:
    """Return the message for `error`, in a line or two."""
    match error:
        case InputError():
            return str(error)
        case OSError():
            return (
                f"{error}. Check that the path exists, can be written and has free space, "
                "then run again. Finished work is kept."
            )
        case _:
            return f"{type(error).__name__}: {error}"


@contextmanager
def exit_on_input_error() -> Generator[None]:
    """End a command with no traceback when the user stops it, or can correct the cause."""
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"Error: {format_error(error)}")
    except KeyboardInterrupt:
        print("Stopped. Finished work is kept: run the same command to resume.", file=sys.stderr)
        sys.exit(130)
