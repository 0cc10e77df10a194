"""Convolution and pooling, of arrays of (row, channel, *position).

Results hold their rows last in memory. The copies that unfold a window then run over long
stretches even in a small picture, and a kernel is multiplied as it is stored.
"""

from collections.abc import Iterator
from functools import reduce
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fuzzer.gradients.moves import padded
from fuzzer.gradients.tape import Value, plain, record
from fuzzer.graph.forms import Lengths, Pool, Window

_UNFOLDED = 1 << 18  # Elements at a time, so that they stay in the cache.
_FEWEST_COLUMNS = 512  # Fewer would not repay reading the kernel again.


def convolved(x: Value, kernel: np.ndarray, window: Window, lengths: Lengths) -> Value:
    """`kernel` is (output channel, input channel of its group, *window)."""
    convolution = _Convolution(kernel, window, x.shape[1:], lengths)
    return record(convolution.forward(plain(x)), (x, convolution.transposed))


def deconvolved(
    x: Value, kernel: np.ndarray, groups: int, window: Window, lengths: Lengths
) -> Value:
    """The transposed convolution. `kernel` is (input channel, output channel of its group, ...)."""
    convolution = _Convolution(kernel, window, (kernel.shape[1] * groups, *lengths), x.shape[2:])
    return record(convolution.transposed(plain(x)), (x, convolution.forward))


def pooled(x: Value, pool: Pool, lengths: Lengths) -> Value:
    widths = [(0, 0), (0, 0), *_padding(pool.window, x.shape[2:], lengths)]
    x = padded(x, np.clip(widths, 0, None).tolist(), -np.inf if pool.how == "max" else 0.0)
    skipped = [max(-before, 0) for before in pool.window.before]
    taps = (x[(..., *key)] for _, key in _taps(pool.window, lengths, skipped))
    return reduce(np.maximum if pool.how == "max" else np.add, taps)


def _padding(window: Window, before: Lengths, after: Lengths) -> list[tuple[int, int]]:
    """What each axis needs at its ends to go from one length to the other. The first may be less
    than 0, if the windows start inside it."""
    each = zip(window.size, window.strides, window.dilations, window.before, strict=True)
    return [
        (start, max((new - 1) * stride + (size - 1) * dilation + 1 - start - old, 0))
        for (size, stride, dilation, start), old, new in zip(each, before, after, strict=True)
    ]


def _taps(
    window: Window, lengths: Lengths, starts: list[int]
) -> Iterator[tuple[Lengths, list[slice]]]:
    """Give each place in a window, with the elements that it meets as the window slides."""
    axes = list(zip(starts, window.dilations, window.strides, lengths, strict=True))
    for tap in np.ndindex(*window.size):
        yield (
            tap,
            [
                slice(first := start + place * dilation, first + (length - 1) * stride + 1, stride)
                for place, (start, dilation, stride, length) in zip(tap, axes, strict=True)
            ],
        )


class _Convolution:
    """A convolution as a product with the unfolded input, a strip of the result at a time."""

    def __init__(self, kernel: np.ndarray, window: Window, shape: Lengths, lengths: Lengths):
        """`shape` is that of a row of the input, and `lengths` are the result's."""
        self._window, self._shape, self._lengths = window, shape, lengths
        self._groups = groups = shape[0] // kernel.shape[1]
        self._matrix = np.asarray(kernel).reshape(groups, len(kernel) // groups, -1)
        widths = _padding(window, shape[1:], lengths)
        self._skipped = [max(-before, 0) for before, _ in widths]
        self._widths = [(0, 0), *((max(before, 0), after) for before, after in widths), (0, 0)]
        self._is_pointwise = {*window.size, *window.strides} == {1} and lengths == shape[1:]

    def forward(self, x: np.ndarray) -> np.ndarray:
        rows, window = len(x), self._window
        x = padded(np.ascontiguousarray(np.moveaxis(x, 0, -1)), self._widths)
        x = x[:, *(slice(each, None) for each in self._skipped)]
        channel, *steps, row = x.strides
        unfolded = as_strided(
            x,
            (len(x), *window.size, *self._lengths, rows),
            (
                channel,
                *np.multiply(steps, window.dilations),
                *np.multiply(steps, window.strides),
                row,
            ),
        )
        result = np.empty((*self._matrix.shape[:2], prod(self._lengths) * rows), x.dtype)
        for strip, columns in self._strips(rows):
            piece = unfolded[(slice(None),) * (1 + len(steps)) + (strip,)]
            piece = piece.reshape(self._groups, self._matrix.shape[2], -1)
            np.matmul(self._matrix, piece, out=result[..., columns])
        return np.moveaxis(result.reshape(-1, *self._lengths, rows), -1, 0)

    def transposed(self, y: np.ndarray) -> np.ndarray:
        rows, window, channels = len(y), self._window, self._shape[0]
        y = np.ascontiguousarray(np.moveaxis(y, 0, -1)).reshape(*self._matrix.shape[:2], -1)
        if self._is_pointwise:
            return np.moveaxis((self._matrix.mT @ y).reshape(*self._shape, rows), -1, 0)
        result = np.zeros(np.add((*self._shape, rows), np.sum(self._widths, axis=1)), y.dtype)
        # With one output for each group, as in a depthwise kernel, there is nothing to sum.
        product = np.multiply if y.shape[1] == 1 else np.matmul
        for strip, columns in self._strips(rows):
            lengths = (strip.stop - strip.start, *self._lengths[1:])
            unfolded = product(self._matrix.mT, y[..., columns])
            unfolded = unfolded.reshape(channels, *window.size, *lengths, rows)
            starts = [self._skipped[0] + strip.start * window.strides[0], *self._skipped[1:]]
            for tap, key in _taps(window, lengths, starts):
                result[:, *key] += unfolded[:, *tap]
        ends = zip(self._widths, self._shape, strict=False)
        inner = (slice(before, before + length) for (before, _), length in ends)
        return np.moveaxis(result[*inner], -1, 0)

    def _strips(self, rows: int) -> Iterator[tuple[slice, slice]]:
        """Give stretches of the result's first axis, each with its columns in the product."""
        height, width = self._lengths[0], prod(self._lengths[1:]) * rows
        columns = max(_UNFOLDED // (self._groups * self._matrix.shape[2]), _FEWEST_COLUMNS)
        step = height if self._is_pointwise else -(-columns // width)
        for start in range(0, height, step):
            stop = min(start + step, height)
            yield slice(start, stop), slice(start * width, stop * width)
