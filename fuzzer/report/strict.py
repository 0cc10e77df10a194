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
