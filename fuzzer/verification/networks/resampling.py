"""The rule for resizing by interpolation, with the weights that the runtime itself shows."""

from typing import Any

import numpy as np

from fuzzer.graph.forms import Resample
from fuzzer.graph.rounding import UNIT
from fuzzer.verification.networks.builder import Builder, Tensor

_ERROR = 32 * UNIT
"""Of each neighbour. A kernel that computes a + w * (b - a) rounds by more than its weights."""


def resample(build: Builder, form: Resample, operands: list[Any], dtype: np.dtype) -> Tensor:
    x, shape = operands[0], operands[0].shape

    def along(axis: int, values: np.ndarray) -> np.ndarray:
        """What becomes of an operand that varies only along that axis."""
        spread = np.broadcast_to(values.reshape(-1, *[1] * (len(shape) - 1 - axis)), shape)
        found = form.apply([spread.astype(dtype), *operands[1:]])[0]
        return np.moveaxis(found, axis, -1)[(0,) * (len(shape) - 1)].astype(float)

    for axis, length in enumerate(shape):
        zigzag = np.arange(length) % 7.0
        if len(found := along(axis, zigzag)) == length and np.allclose(found, zigzag, 1e-6):
            continue
        matrix = np.stack([along(axis, one) for one in np.eye(length)], axis=1)
        taps = np.argsort(-np.abs(matrix), axis=1)[:, : np.count_nonzero(matrix, axis=1).max()]
        weights = np.c_[np.take_along_axis(matrix, taps, axis=1), np.full(taps.shape, _ERROR)]
        own, slack = (np.moveaxis(build.neurons(each), axis, -1) for each in (x, build.slack(x)))
        total = build.weighted_sum(np.concatenate([own[..., taps], slack[..., taps]], -1), weights)
        x = Tensor(np.moveaxis(total.index, -1, axis), total.held)
    return x
