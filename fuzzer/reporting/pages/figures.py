"""Numbers as a page shows them."""

from numbers import Integral, Real
from typing import Any

from fuzzer.options.parsing import SECONDS_IN

_UNITS = [(name, SECONDS_IN[name]) for name in ("d", "h", "min", "s")]
_PREFIXES = (("G", 1e9), ("M", 1e6), ("k", 1e3))


def number(value: Any, digits: int = 4) -> str:
    """Format a number. Anything else stays as it is."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    if isinstance(value, Integral) or 10 ** (digits - 1) <= abs(float(value)) < 1e12:
        return f"{round(value):,}"
    return f"{value:,.{digits}g}"


def short(value: float) -> str:
    """Format a number for an axis."""
    for prefix, size in _PREFIXES:
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.4g}{prefix}"
    return f"{value:.4g}"


def percent(part: float, whole: float = 1) -> str:
    """Format a share, so that only none is 0%, and only all is 100%."""
    share = part / whole if whole else 0
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def time_unit(seconds: float) -> tuple[str, float]:
    return next((unit for unit in _UNITS if seconds >= 2 * unit[1]), _UNITS[-1])


def duration(seconds: float) -> str:
    name, size = ("ms", SECONDS_IN["ms"]) if 0 < seconds < 0.1 else time_unit(seconds)
    return f"{number(seconds / size, 3)} {name}"
