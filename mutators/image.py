"""Changes to pictures that a camera could make."""

from collections.abc import Callable
from math import gcd, radians

import numpy as np

from mutators.device import Array
from mutators.domain import InputDomain
from mutators.domain.tensor import FIRST
from mutators.draws import Draws

MAX_ROTATION = radians(15)
MAX_SHIFT = 0.1
MAX_ZOOM = 1.15
MAX_SHEAR = 0.2
_WARPS = 32


def _signed(rows: Array, draws: Draws) -> Array:
    return 2 * draws.uniform(len(rows), 1) - 1


def brightness(rows: Array, space: InputDomain, draws: Draws) -> Array:
    rows += _signed(rows, draws) * (0.3 * space.reach)
    return rows


def contrast(rows: Array, space: InputDomain, draws: Draws) -> Array:
    factor = draws.scales(0.5, 2.0, len(rows), 1)
    mean = draws.device.xp.mean(rows, axis=1, keepdims=True)
    rows *= factor
    rows += mean * (1 - factor)
    return rows


def gamma(rows: Array, space: InputDomain, draws: Draws) -> Array:
    xp, (low, high) = draws.device.xp, space.span
    rows -= low
    rows *= 1 / (high - low)
    rows = xp.log(draws.device.clip(rows, 1e-12, 1.0))
    rows *= draws.scales(0.5, 2.0, len(rows), 1)
    rows = xp.exp(rows)  # Several times faster than `pow`.
    rows *= high - low
    rows += low
    return rows


def blur(rows: Array, space: InputDomain, draws: Draws) -> Array:
    """Mix each pixel with its neighbours, down and then across."""
    xp, pictures = draws.device.xp, _planes(rows, space)
    weight = draws.uniform(len(rows), 1, 1, 1, 1) / 3
    for axis in (2, 3):
        places = np.arange(pictures.shape[axis])
        before, after = (draws.device.put((places + step).clip(0, places[-1])) for step in (-1, 1))
        neighbours = xp.take(pictures, before, axis=axis)
        neighbours += xp.take(pictures, after, axis=axis)
        neighbours *= weight
        pictures *= 1 - 2 * weight
        pictures += neighbours
    return pictures


def _planes(rows: Array, space: InputDomain) -> Array:
    """As (row, channel, height, width, channel), with one of the two channel axes of length 1."""
    if space.image == FIRST:
        return rows.reshape(len(rows), -1, *space.shape[-2:], 1)
    return rows.reshape(len(rows), 1, *space.shape[:2], -1)


def _warp(
    place: Callable[..., tuple[np.ndarray, np.ndarray]],
) -> Callable[[Array, InputDomain, Draws], Array]:
    """`place` says where each pixel comes from, given two amounts from -1 to 1.

    Coordinates run from the centre. The nearest pixel is taken, and the edge is repeated.
    """

    def change(rows: Array, space: InputDomain, draws: Draws) -> Array:
        _, planes, height, width, channels = _planes(rows, space).shape
        count = gcd(len(rows), _WARPS)
        y, x = (np.arange(length, dtype="f") - (length - 1) / 2 for length in (height, width))
        first, second = draws.generator.uniform(-1, 1, (2, count, 1, 1)).astype("f")
        from_y, from_x = place(y[:, None], x, first, second)
        from_y = np.rint(from_y + (height - 1) / 2).clip(0, height - 1).astype(int)
        from_x = np.rint(from_x + (width - 1) / 2).clip(0, width - 1).astype(int)
        pixels = np.broadcast_to(from_y * width + from_x, (count, height, width))
        starts = np.arange(count * planes).reshape(count, planes, 1) * (height * width)
        sources = draws.device.put((starts + pixels.reshape(count, 1, -1)).ravel())
        groups = rows.reshape(len(rows) // count, len(sources), channels)
        return draws.device.xp.take(groups, sources, axis=1)

    return change


@_warp
def rotate(y: Array, x: Array, amount: Array, _: Array) -> tuple[Array, Array]:
    cos, sin = np.cos(amount * MAX_ROTATION), np.sin(amount * MAX_ROTATION)
    return cos * y - sin * x, sin * y + cos * x


@_warp
def shift(y: Array, x: Array, down: Array, across: Array) -> tuple[Array, Array]:
    return y + down * MAX_SHIFT * len(y), x + across * MAX_SHIFT * len(x)


@_warp
def scale(y: Array, x: Array, amount: Array, _: Array) -> tuple[Array, Array]:
    return y * MAX_ZOOM**amount, x * MAX_ZOOM**amount


@_warp
def shear(y: Array, x: Array, down: Array, across: Array) -> tuple[Array, Array]:
    return y + down * MAX_SHEAR * x, x + across * MAX_SHEAR * y


@_warp
def flip(y: Array, x: Array, way: Array, _: Array) -> tuple[Array, Array]:
    return np.where(way < 0, -y, y), np.where(way < 0, x, -x)
