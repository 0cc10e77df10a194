"""Limits on features, written in the condition language."""

import re
from collections.abc import Sequence
from typing import Any

_RESERVED = ("and", "or", "not", "in")


def name_text(name: str) -> str:
    is_plain = re.fullmatch(r"[^\W\d][\w.]*(\[\d+\])?", name) and name.lower() not in _RESERVED
    return name if is_plain else f"`{name}`"


def number(value: float) -> int | float:
    return int(value) if value % 1 == 0 and abs(value) <= 2**53 else float(value)


def interval_text(name: str, low: float | None, high: float | None) -> str:
    """Write an interval as a condition. None stands for no limit."""
    name = name_text(name)
    if low is not None and high is not None:
        return (
            f"{name} == {number(low)}"
            if low == high
            else f"{number(low)} <= {name} <= {number(high)}"
        )
    if high is not None:
        return f"{name} <= {number(high)}"
    return f"!missing({name})" if low is None else f"{name} >= {number(low)}"


def categories_text(name: str, labels: Sequence[Any]) -> str:
    texts = [f"'{each}'" if '"' in str(each) else f'"{each}"' for each in labels]
    return name_text(name) + (f" in ({', '.join(texts)})" if texts[1:] else f" == {texts[0]}")
