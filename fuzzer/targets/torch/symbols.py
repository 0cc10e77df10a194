"""The lengths that an exported program leaves open."""

from typing import Any

from fuzzer.inputs import FreeAxis

_SPECIALISED = 2  # An export assumes at least this, and its checks still let less through.


def free_axis(length: Any, program: Any) -> FreeAxis:
    """Read the limits of a symbolic length, which may be a multiple of another."""
    expression = length.node.expr
    limits = program.range_constraints.get(expression)
    low = int(limits.lower) if limits and limits.lower > _SPECIALISED else 1
    high = int(limits.upper) if limits and limits.upper.is_Integer else None
    step = max((int(expression.coeff(each)) for each in expression.free_symbols), default=1)
    return FreeAxis(str(expression), low, high, max(step, 1), is_shown=False)
