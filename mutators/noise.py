"""Additive changes, each child at its own scale."""

from math import log10

from mutators.device import Array
from mutators.domain import InputDomain
from mutators.draws import Draws
from mutators.regions import blocks, elements

_SMALLEST = 1e-37
_NEAR_ORDERS = -5.0
_PAST_RANGE = 10.0  # So that smaller features reach the ends of the range too.


def _scales(rows: int, space: InputDomain, draws: Draws, least: float, most: float) -> Array:
    """Sizes between two shares of the input's reach. Less than half a unit moves no integer."""
    floor = 0.5 if space.whole else 0.0
    return draws.scales(max(least * space.reach, floor), max(most * space.reach, floor), rows, 1)


def _in_own_units(steps: Array, space: InputDomain, draws: Draws) -> Array:
    return steps if space.step_shares is None else steps * draws.device.put(space.step_shares)


def noise(rows: Array, space: InputDomain, draws: Draws) -> Array:
    steps = draws.normal(*rows.shape) * _scales(len(rows), space, draws, 1e-3, 0.5)
    rows += _in_own_units(steps, space, draws)
    return rows


def jitter(rows: Array, space: InputDomain, draws: Draws) -> Array:
    """Noise near the last digits, for faults that hang on a rounding error."""
    steps = draws.normal(*rows.shape) * _scales(len(rows), space, draws, 1e-7, 1e-3)
    rows += _in_own_units(steps, space, draws)
    return rows


def magnitude(rows: Array, space: InputDomain, draws: Draws) -> Array:
    """Multiply each row by a factor, from one that nearly erases it to one that fills its range.

    Half of the factors lie within a few orders of magnitude of 1, where float16 has its limits.
    """
    xp, count = draws.device.xp, len(rows)
    largest = xp.max(xp.where(xp.isnan(rows), 0.0, xp.abs(rows)), axis=1, keepdims=True)
    room = log10(_PAST_RANGE * max(*map(abs, space.span), _SMALLEST)) - xp.log10(
        largest + _SMALLEST
    )
    least = xp.where(draws.uniform(count, 1) < 0.5, _NEAR_ORDERS, log10(_SMALLEST))
    orders = draws.uniform(count, 1) * xp.where(draws.uniform(count, 1) < 0.5, least, room)
    rows *= 10.0 ** xp.clip(orders, None, -log10(_SMALLEST))
    return rows


def sparse(rows: Array, space: InputDomain, draws: Draws) -> Array:
    columns = elements(len(rows), space, draws)
    least = 0.0 if space.whole else 1e-4
    steps = draws.normal(*columns.shape) * _scales(len(rows), space, draws, least, 1.0)
    if space.step_shares is not None:
        steps = steps * draws.device.put(space.step_shares)[columns]
    values = draws.device.xp.take_along_axis(rows, columns, axis=1) + steps
    return draws.device.scatter(rows, columns, values)


def block(rows: Array, space: InputDomain, draws: Draws) -> Array:
    """Raise or lower one box of features together."""
    groups, masks = blocks(rows, space, draws)
    steps = draws.normal(len(masks), 1) * _scales(len(masks), space, draws, 1e-2, 1.0)
    groups += masks * _in_own_units(steps, space, draws)
    return groups
