"""Keep each tensor at one size, although batches of tokens differ in length.

A batch runs at its own length, which is faster and is what users do. A tensor is then stretched to
the size at which it was described by repeating its last position, so that no new value appears. A
longer one keeps its start and its last position, into which any NaN or overflow between is moved.
"""

import numpy as np

Shape = tuple[int, ...]


def resized(values: np.ndarray, alone: Shape, rows: int) -> np.ndarray:
    """Give a tensor of `rows` inputs the size that `alone` has for one."""
    if values.ndim != len(alone) or not values.size or 0 in alone or values.shape == alone:
        return values
    batch_axes = (n for n, each in enumerate(alone) if each == 1 and values.shape[n] == rows)
    if rows > 1 and (axis := next(batch_axes, None)) is not None:
        return stretched(values, (*alone[:axis], rows, *alone[axis + 1 :]))
    if len(values) % rows:
        return stretched(values, alone)
    merged = values.reshape(rows, -1, *values.shape[1:])  # As in [rows * tokens, width].
    return stretched(merged, (rows, *alone)).reshape(-1, *alone[1:])


def stretched(values: np.ndarray, shape: Shape) -> np.ndarray:
    for axis, (have, want) in enumerate(zip(values.shape, shape, strict=True)):
        if have != want:
            whole, values = values, values.take(_places(have, want), axis)
            if have > want and values.dtype.kind not in "biu":
                _keep_faults(np.moveaxis(whole, axis, 0)[want - 1 :], np.moveaxis(values, axis, 0))
    return values


def _keep_faults(dropped: np.ndarray, kept: np.ndarray) -> None:
    """Minus infinity is left out, as it is most often a mask."""
    with np.errstate(invalid="ignore"):
        worst = dropped.max(axis=0)
    kept[-1] = np.where(worst < np.inf, kept[-1], worst)


def shrunk(cotangent: np.ndarray, shape: Shape, rows: int) -> np.ndarray:
    """Carry a cotangent of a `resized` tensor back to the `shape` that its batch gave."""
    if cotangent.shape == shape:
        return cotangent
    if len(cotangent) != shape[0] and not (shape[0] % rows or len(cotangent) % rows):
        merged = cotangent.reshape(rows, -1, *cotangent.shape[1:])
        return shrunk(merged, (rows, shape[0] // rows, *shape[1:]), rows).reshape(shape)
    found = np.zeros(shape, cotangent.dtype)
    shared = tuple(map(slice, np.minimum(shape, cotangent.shape)))
    found[shared] = cotangent[shared]
    return found


def _places(have: int, want: int) -> np.ndarray:
    return np.append(np.arange(want - 1).clip(max=have - 1), have - 1)
