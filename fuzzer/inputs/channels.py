"""The channels of a tensor: which axis holds them, and whether they are in different units."""

from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import images, shape_text
from mutators.domain.tensor import FIRST

_NARROW = 0.25  # Of the span of all channels together.
_CHANCE = 1e-3
_TAILS = 3  # How much sooner a few values fall close together than uniform ones would.
_MANY = 16


def channel_axis(shape: tuple[int, ...], count: int, what: str) -> int:
    """The end of a row's shape along which `what` gives its `count` numbers."""
    axes = (0, -1) if images.layout(shape) == FIRST else (-1, 0)
    fitting = [axis for axis in axes if count == 1 or (shape and shape[axis] == count)]
    if not fitting:
        raise InputError(
            f"{what} has {count} numbers, but rows are {shape_text(shape)}. "
            "Give one, or one per channel."
        )
    return fitting[0]


def by_channel(rows: np.ndarray, axis: int) -> np.ndarray:
    """A view with the channels last. `axis` is of one row."""
    return np.moveaxis(rows, 1, -1) if axis == 0 else rows


def channel_ends(rows: np.ndarray, axis: int) -> np.ndarray:
    """[2, channel]: the least and the greatest values."""
    # Along the seeds first, which NumPy does many times faster than along a short last axis.
    ends = by_channel(np.stack([rows.min(axis=0), rows.max(axis=0)]), axis)
    ends = ends.reshape(-1, ends.shape[-1])
    return np.stack([ends.min(axis=0), ends.max(axis=0)])


def plain_numbers(values: Any) -> Any:
    """One number, or a tuple if there are several that differ: the forms that a domain holds."""
    numbers = np.ravel(values).tolist()
    return tuple(numbers) if len(set(numbers)) > 1 else numbers[0]


def axis_of_units(rows: np.ndarray) -> int | None:
    """The axis along which the seeds show channels of different units, if there is one."""
    shape = rows.shape[1:]
    if not shape or (rows.dtype.kind != "f" and rows.dtype.itemsize != 2):
        return None  # Other integers are pixels or tokens.
    is_picture = images.looks_like_picture(shape)
    axes = (
        [channel_axis(shape, 1, "")]
        if len(shape) == 1 or (is_picture and len(shape) == 3)
        else [-1, 0]
    )
    shares = {axis: _narrowest_share(rows, axis, is_picture) for axis in axes}
    axis = min(shares, key=shares.__getitem__)
    return axis if shares[axis] < 1 else None


def _narrowest_share(rows: np.ndarray, axis: int, is_picture: bool) -> float:
    """The narrowest channel's share of the whole span; or 1 if the channels may share a unit."""
    lows, highs = channel_ends(rows, axis).astype(float)
    count, varies = len(lows), highs > lows
    if not varies.any():
        return 1.0
    shares, samples = (highs - lows) / (highs.max() - lows.min()), rows.size // count
    # Pixels, counts and activations start from one floor, and a few of them stay near it.
    is_filled = (lows == lows.min()).mean() > 0.5 and (shares > 0.5).mean() > 0.1
    if is_filled and (count >= _MANY or is_picture):
        return 1.0
    least = float(shares[varies].min())
    is_narrow = least < _NARROW and count * samples * (_TAILS * least) ** (samples - 1) < _CHANCE
    are_apart = samples >= _MANY and highs[varies].min() < lows[varies].max()
    return least if is_narrow or are_apart else 1.0
