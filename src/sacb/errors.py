"""The errors that a caller can correct, and how their messages name an argument."""

from collections.abc import Callable
from contextvars import ContextVar


class InputError(ValueError):
    """An argument or a file was refused, and nothing was changed."""


def _as_keyword(name: str, value: object) -> str:
    return f"{name}=..." if value is ... else f"{name}={value!r}"


# A front end, such as the command line, sets this so that messages name its own options.
ARGUMENT_SPELLING: ContextVar[Callable[[str, object], str]] = ContextVar("spelling", default=_as_keyword)


def argument(name: str, value: object = ...) -> str:
    """How the caller would pass an argument, for a message: `exclude=['age']`, or `exclude=...`."""
    return ARGUMENT_SPELLING.get()(name, value)
