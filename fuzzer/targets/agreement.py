"""Whether two runs of one model gave the same tensors, but for rounding."""

import numpy as np

from mutators.device import HOST, Array, Batch, Device, flat


def has_floats(values: Array) -> bool:
    return "float" in str(values.dtype)


def are_close(left: Batch, right: Batch, share: float, device: Device = HOST) -> bool:
    """Whether the tensors that both have agree to a `share` of their largest values."""
    for name in left.keys() & right.keys():
        one, other = (device.fetch(each[name]) for each in (left, right))
        room = share * abs(one[np.isfinite(one)]).max(initial=0) if has_floats(one) else 0
        if one.shape != other.shape or not np.allclose(one, other, 0, room, equal_nan=True):
            return False
    return True


def are_close_by_column(
    left: Batch, right: Batch, usual: Batch, share: float, device: Device = HOST
) -> bool:
    """`are_close`, but a column in a smaller unit is held to the size that it has in `usual`."""
    for name in left.keys() & right.keys() & usual.keys():
        one, other, rows = (flat(device.fetch(each[name])) for each in (left, right, usual))
        room = np.zeros(())
        if has_floats(one) and one.size and one.shape[1] == rows.shape[1]:
            sizes = np.nan_to_num(abs(np.vstack([one, rows])), posinf=0).max(axis=0)
            room = share * _by_unit(sizes)
        if one.shape != other.shape or not np.isclose(one, other, 0, room, equal_nan=True).all():
            return False
    return True


def _by_unit(sizes: np.ndarray) -> np.ndarray:
    """Find the size against which each column's rounding is judged. One unit shares it."""
    return np.where(is_in_a_smaller_unit(sizes), sizes, sizes.max())


def is_in_a_smaller_unit(sizes: np.ndarray) -> np.ndarray:
    """Mark the columns far smaller than the largest. Among very many, one is so by chance."""
    return (sizes <= sizes.max() / 100) & (len(sizes) <= 1000)
