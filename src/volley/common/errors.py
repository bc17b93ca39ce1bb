"""The two kinds of failure that reach a user as a message, with no traceback."""

import contextlib
import difflib
import traceback
from collections.abc import Iterable, Iterator


class InputError(ValueError):
    """The user asked for something impossible, and nothing was written."""

    status = 2  # of the command


class RunError(RuntimeError):
    """A run failed in a way that no restart would mend."""

    status = 1


@contextlib.contextmanager
def trying(what: str) -> Iterator[None]:
    """Counts a failure of the user's code, before anything is written, as bad input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what} failed:\n{traceback.format_exc()}") from error


@contextlib.contextmanager
def parsing(what: object) -> Iterator[None]:
    """Counts a stored document that has not the expected shape as damaged."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{what} is damaged ({type(error).__name__}: {error})") from error


def check_format(what: object, version: object, newest: int) -> None:
    if str(version) not in map(str, range(1, newest + 1)):  # a YAML file gives text
        raise InputError(f"{what} has format {version}, and this Volley reads {newest}")


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Makes the error for a name that is not among `known`, with the nearest match."""
    choices = sorted(known)
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name[:200].lower(), by_lower_case, n=1, cutoff=0.4)
    message = f"unknown {kind} {name[:200]!r}."
    if nearest:
        message += f" Did you mean {by_lower_case[nearest[0]]!r}?"
    if len(choices) <= 12:
        message += f" Choices: {', '.join(choices)}."
    return InputError(message)
