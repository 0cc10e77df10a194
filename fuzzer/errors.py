"""The error that callers are expected to handle, and the one that a model under test raises."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from numbers import Integral
from typing import Any

_MOST_NAMES = 20
_LONGEST_REASON = 300


class InputError(ValueError):
    """Bad usage or input. The message names the file or option, the cause and the remedy."""


class ModelError(Exception):
    """What a model raised, in a form that can pass from one process to another."""

    def __init__(
        self, site: str, message: str, source: dict[str, Any] | None = None, suspects: Any = None
    ) -> None:
        super().__init__(site, message, source, suspects)
        self.site = site
        """The kind of error and where it was raised, which is the same for every input."""
        self.message = message
        self.source = source or {}
        """What a finding says of the user's line, or of the pipeline's step, that raised it."""
        self.suspects = suspects
        """A flag for each row of the batch, if the model can tell which of them led to it."""

    def __str__(self) -> str:
        return self.message


def unknown_name(what: str, name: str, known: Iterable[str]) -> InputError:
    names = list(known)
    if len(names) > _MOST_NAMES:
        names = [*get_close_matches(name, names, _MOST_NAMES, cutoff=0), "..."]
    return InputError(f"There is no {what} {name!r}. Choose from: {', '.join(names)}.")


def require_whole(option: str, value: int | None, least: int, most: float = math.inf) -> None:
    if value is not None and not (isinstance(value, Integral) and least <= value <= most):
        upper = "up" if most == math.inf else f"to {most}"
        raise InputError(
            f"{option} {value} is not valid. Give a whole number from {least} {upper}."
        )


def reason(error: BaseException) -> str:
    """Another library's error as one short line."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    text = " ".join(re.sub(r"\x1b\[\d*m", "", text).split()).rstrip(".")
    return text if len(text) <= _LONGEST_REASON else text[:_LONGEST_REASON] + "..."


@contextmanager
def as_input_error(
    problem: str, remedy: str, caught: type[Exception] = Exception
) -> Iterator[None]:
    """Around code that reads or runs what the user gave us, and so can raise anything."""
    try:
        yield
    except InputError:
        raise
    except caught as error:
        raise InputError(f"{problem}: {reason(error)}. {remedy}") from error
