"""Where arrays live, and the few operations that differ between array libraries."""

from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace

Array: TypeAlias = Any
"""A NumPy, JAX or PyTorch array."""
Batch: TypeAlias = dict[str, Array]
"""Named arrays with one row per input."""

ALIGNMENT = 64
"""TensorFlow can use an array at such an address without copying it."""
_SHORT_ROW = 32


def namespace(array: Array) -> Any:
    # NumPy 2 follows the standard itself, and the wrapper would only add time to each call.
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def flat(array: Array) -> Array:
    return array.reshape(array.shape[0], -1)


def row_count(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def take_rows(batch: Batch, rows: Any) -> Batch:
    return {name: values[rows] for name, values in batch.items()}


def spread_rows(count: int, most: int) -> np.ndarray:
    """The numbers of all `count` rows, or of an even sample."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def padded_length(rows: int) -> int:
    """JAX compiles once per shape, so it gets only powers of two."""
    return 1 << max(rows - 1, 0).bit_length()


class Device:
    """NumPy on the host. `scatter`, `overwrite` and `clip` may reuse their first argument."""

    xp: Any = np
    is_host = True

    def put(self, array: np.ndarray) -> Array:
        return array

    def fetch(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def cast(self, array: Array, dtype: str) -> Array:
        return self.xp.astype(array, getattr(self.xp, dtype), copy=False)

    def gather(self, array: Array, rows: np.ndarray) -> Array:
        """The given rows, perhaps followed by padding."""
        return array[self.put(rows)]

    def fetch_rows(self, array: Array, rows: np.ndarray) -> np.ndarray:
        return self.fetch(self.gather(array, rows))[: len(rows)]

    def repeat(self, array: Array, times: int) -> Array:
        """Each row `times` over, in a new array."""
        space = np.empty(array.nbytes * times + ALIGNMENT, np.uint8)
        start = -space.ctypes.data % ALIGNMENT
        copies = space[start : start + array.nbytes * times].view(array.dtype)
        copies.reshape(len(array), times, -1)[:] = flat(array)[:, None]
        return copies.reshape(len(array) * times, *array.shape[1:])

    def window(self, bank: Array, start: int, size: int) -> Array:
        return bank[start : start + size]

    def scatter(self, rows: Array, columns: Array, values: Array) -> Array:
        np.put_along_axis(rows, columns, values, axis=1)
        return rows

    def overwrite(self, array: Array, mask: Array, values: Array) -> Array:
        np.copyto(array, values, where=mask)
        return array

    def clip(self, array: Array, low: Array, high: Array) -> Array:
        if np.ndim(low) == 0:
            return array.clip(low, high, out=array)
        # With arrays for bounds, NumPy's clip is several times slower than this.
        return np.minimum(np.maximum(array, low, out=array), high, out=array)

    def row_min(self, rows: Array) -> Array:
        """Infinity for a row with no cells, NaN for one that holds a NaN."""
        if rows.shape[1] <= _SHORT_ROW:  # NumPy pays a call per row, unless rows are columns.
            return np.ascontiguousarray(rows.T).min(axis=0, initial=np.inf)
        return rows.min(axis=1)

    def row_any(self, rows: Array) -> Array:
        return rows.any(axis=1) if rows.any() else np.zeros(len(rows), bool)


class _Accelerator(Device):
    is_host = False

    def repeat(self, array: Array, times: int) -> Array:
        return self.xp.repeat(array, times, axis=0)

    def overwrite(self, array: Array, mask: Array, values: Array) -> Array:
        return self.xp.where(mask, values, array)

    def clip(self, array: Array, low: Array, high: Array) -> Array:
        return array.clip(low, high)

    def row_min(self, rows: Array) -> Array:
        return self.xp.min(rows, axis=1)

    def row_any(self, rows: Array) -> Array:
        return self.xp.any(rows, axis=1)


class JaxDevice(_Accelerator):
    def __init__(self, device: Any) -> None:
        import jax

        self._jax, self._device, self.xp = jax, device, jax.numpy

    def put(self, array: np.ndarray) -> Array:
        return self._jax.device_put(array, self._device)

    def gather(self, array: Array, rows: np.ndarray) -> Array:
        return super().gather(array, np.resize(rows, padded_length(max(len(rows), 64))))

    def window(self, bank: Array, start: int, size: int) -> Array:
        return self._jax.lax.dynamic_slice_in_dim(bank, start, size)

    def scatter(self, rows: Array, columns: Array, values: Array) -> Array:
        return self.xp.put_along_axis(rows, columns, values, axis=1, inplace=False)


class TorchDevice(_Accelerator):
    def __init__(self, device: Any) -> None:
        import array_api_compat.torch

        self._device, self.xp = device, array_api_compat.torch

    def put(self, array: np.ndarray) -> Array:
        return self.xp.asarray(array, device=self._device, copy=True)

    def fetch(self, array: Array) -> np.ndarray:
        if isinstance(array, np.ndarray):
            return array
        array = array.detach().cpu()
        if array.dtype == self.xp.bfloat16:  # NumPy has no such type of its own.
            import ml_dtypes

            return array.view(self.xp.int16).numpy().view(ml_dtypes.bfloat16)
        return array.numpy()

    def scatter(self, rows: Array, columns: Array, values: Array) -> Array:
        return rows.scatter_(1, columns, values)


HOST = Device()
