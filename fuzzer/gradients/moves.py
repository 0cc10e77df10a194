"""Operations that only copy elements, or mix them along one axis."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fuzzer.gradients.tape import Traced, Value, plain, record

_FIRST_TAG = 1 << 24  # Read as float32, tags are numbers near 1e-38, which no model pads with.


def moved(move: Callable[[Sequence[Any]], np.ndarray], operands: Sequence[Value]) -> Value:
    """Differentiate a function that copies elements, by watching where it puts numbered ones."""
    values = [plain(each) for each in operands]

    def edge(place: int) -> tuple[Value, Any]:
        def pullback(cotangent: np.ndarray) -> np.ndarray:
            own = values[place]
            tags = np.arange(_FIRST_TAG, _FIRST_TAG + own.size, dtype=np.int32).view(np.float32)
            tagged = tags.astype(own.dtype, copy=False).reshape(own.shape)
            found = move([*values[:place], tagged, *values[place + 1 :]])
            sources = found.astype(np.float32, copy=False).view(np.int32) - _FIRST_TAG
            is_own = (sources >= 0) & (sources < own.size)
            sums = np.bincount(sources[is_own], cotangent[is_own], own.size)
            return sums.astype(own.dtype).reshape(own.shape)

        return operands[place], pullback

    traced = (place for place, each in enumerate(operands) if isinstance(each, Traced))
    return record(move(values), *map(edge, traced))


def padded(x: Value, widths: Sequence[Sequence[int]], fill: float = 0.0) -> Value:
    """Pad each axis, before and after. Unlike `np.pad`, it keeps the order of axes in memory."""
    if not np.any(widths):
        return x
    inner = tuple(slice(before, before + n) for (before, _), n in zip(widths, x.shape, strict=True))
    result = np.full_like(plain(x), fill, shape=np.sum(widths, axis=1) + x.shape)
    result[inner] = plain(x)
    return record(result, (x, lambda g: g[inner]))


def split(x: Value, lengths: Sequence[int], axis: int) -> list[Value]:
    before = (slice(None),) * (axis % x.ndim)
    return [x[(*before, slice(*ends))] for ends in pairwise(np.cumsum([0, *lengths]))]


def resampled(x: Value, axis: int, weights: np.ndarray) -> Value:
    """Mix the places on an axis. `weights` has a row for each old one and a column for each new."""
    return (x.swapaxes(axis, -1) @ weights.astype(x.dtype, copy=False)).swapaxes(axis, -1)
