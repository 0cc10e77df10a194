"""Facts as strict JSON holds them."""

import math
from typing import Any


def strict(value: Any) -> Any:
    """With each non-finite number as a string."""
    if isinstance(value, dict):
        return {key: strict(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(strict, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def json_number(value: Any) -> float | str:
    """A NumPy scalar, with the digits of its own dtype. A complex one gives its magnitude."""
    value = abs(value) if value.dtype.kind == "c" else value
    return strict(float(str(value) if value.dtype.kind == "f" else value))
