"""`torch.cond` and `while_loop`, run as Python code so that their bodies are watched."""

from collections.abc import Callable, Sequence
from typing import Any


def _cond(test: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> Any:
    return (if_true if test else if_false)(*operands)


def _while_loop(test: Any, body: Any, carried: Sequence[Any], fixed: Sequence[Any]) -> Any:
    while test(*carried, *fixed):
        carried = body(*carried, *fixed)
    return tuple(carried)


IN_PYTHON: dict[str, Callable[..., Any]] = {"cond": _cond, "while_loop": _while_loop}
"""By the name of the higher-order operator."""
