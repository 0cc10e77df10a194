"""Changes to pictures by given amounts. Each takes flat rows, and may overwrite them."""

from collections.abc import Callable
from itertools import product

import numpy as np

from mutators.device import Array, Device, namespace
from mutators.domain import InputDomain
from mutators.domain.tensor import planes

Placement = Callable[[Array, Array, Array, Array], tuple[Array, Array]]
"""Where each pixel comes from, given its place from the centre and two amounts."""


def brightness(rows: Array, space: InputDomain, device: Device, added: Array) -> Array:
    rows += added
    return rows


def contrast(rows: Array, space: InputDomain, device: Device, factor: Array) -> Array:
    mean = device.xp.mean(rows, axis=1, keepdims=True)
    rows *= factor
    rows += mean * (1 - factor)
    return rows


def gamma(rows: Array, space: InputDomain, device: Device, power: Array) -> Array:
    xp, (low, high) = device.xp, space.span
    rows -= low
    rows *= 1 / (high - low)
    rows = xp.log(device.clip(rows, 1e-12, 1.0))
    rows *= power
    rows = xp.exp(rows)  # Several times faster than `pow`.
    rows *= high - low
    rows += low
    return rows


def blur(rows: Array, space: InputDomain, device: Device, strength: Array) -> Array:
    """Mix each pixel with its neighbours, down and then across; at 1, in equal shares."""
    xp, pictures = device.xp, planes(rows, space)
    weight = strength / 3 if isinstance(strength, float) else strength.reshape(-1, 1, 1, 1, 1) / 3
    for axis in (2, 3):
        places = np.arange(pictures.shape[axis])
        before, after = (device.put((places + step).clip(0, places[-1])) for step in (-1, 1))
        neighbours = xp.take(pictures, before, axis=axis)
        neighbours += xp.take(pictures, after, axis=axis)
        neighbours *= weight
        pictures *= 1 - 2 * weight
        pictures += neighbours
    return pictures


def rotation(y: Array, x: Array, degrees: Array, _: Array) -> tuple[Array, Array]:
    """Rotate anticlockwise."""
    xp = namespace(degrees)
    cos, sin = xp.cos(xp.deg2rad(degrees)), xp.sin(xp.deg2rad(degrees))
    return cos * y + sin * x, cos * x - sin * y


def shifting(y: Array, x: Array, down: Array, across: Array) -> tuple[Array, Array]:
    """Shift by shares of the picture's sides."""
    return y - down * len(y), x - across * len(x)


def scaling(y: Array, x: Array, factor: Array, _: Array) -> tuple[Array, Array]:
    return y / factor, x / factor


def shearing(y: Array, x: Array, down: Array, across: Array) -> tuple[Array, Array]:
    return y + down * x, x + across * y


def flipping(y: Array, x: Array, way: Array, _: Array) -> tuple[Array, Array]:
    """Flip upside down if `way` is negative, or else left to right."""
    xp = namespace(way)
    return xp.where(way < 0, -y, y), xp.where(way < 0, x, -x)


def warp(
    rows: Array,
    space: InputDomain,
    device: Device,
    place: Placement,
    amounts: Array,
    smooth: bool,
) -> Array:
    """Warp pictures, with the edge repeated.

    `amounts` is (2, warps) in float32, and the rows take the warps in turn, since building one per
    row costs more than applying it.

    A `smooth` warp blends four pixels; the other takes the nearest, at a fifth of the cost.
    """
    _, stack, height, width, channels = planes(rows, space).shape
    xp, count = device.xp, amounts.shape[1]
    y, x = (device.put(np.arange(n, dtype="f") - (n - 1) / 2) for n in (height, width))
    from_y, from_x = place(y[:, None], x, *amounts[..., None, None])
    from_y, from_x = from_y + (height - 1) / 2, from_x + (width - 1) / 2
    starts = device.put(np.arange(count * stack).reshape(count, stack, 1) * (height * width))
    groups = rows.reshape(len(rows) // count, -1, channels)

    def spread(per_pixel: Array) -> Array:
        return xp.broadcast_to(per_pixel, (count, height, width)).reshape(count, 1, -1)

    def pixels_at(row: Array, column: Array) -> Array:
        row, column = map(device.as_index, (row.clip(0, height - 1), column.clip(0, width - 1)))
        return xp.take(groups, (starts + spread(row * width + column)).ravel(), axis=1)

    if not smooth:
        return pixels_at(xp.round(from_y), xp.round(from_x))
    blended: Array = 0
    for row, column in product(*((xp.floor(at), xp.floor(at) + 1) for at in (from_y, from_x))):
        weights = spread((1 - abs(from_y - row)) * (1 - abs(from_x - column)))
        weights = xp.broadcast_to(weights, (count, stack, height * width))
        blended += pixels_at(row, column) * weights.reshape(-1, 1)
    return blended
