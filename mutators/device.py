"""Where arrays live, and the few operations that differ between array libraries."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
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
_HOST_NOISE = 1 << 22  # More would keep an accelerator waiting.
_CHEAP_BYTES = 1 << 18  # To fetch, however few rows are wanted.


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
    compiles = False
    memory: int | None = None
    """In bytes, if the device has its own."""

    def __init__(self) -> None:
        self.banks: dict[Hashable, Array] = {}
        """The random numbers that `Draws` keeps here."""

    def put(self, array: np.ndarray) -> Array:
        return array

    def fetch(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def put_batch(self, batch: Batch) -> Batch:
        return {name: self.put(rows) for name, rows in batch.items()}

    def fetch_batch(self, batch: Batch) -> Batch:
        return {name: self.fetch(rows) for name, rows in batch.items()}

    def cast(self, array: Array, dtype: str) -> Array:
        return self.xp.astype(array, getattr(self.xp, dtype, dtype), copy=False)

    def as_index(self, array: Array) -> Array:
        return self.cast(array, "int64")

    def compiled(self, function: Callable[..., Any], *fixed: Hashable) -> Callable[..., Any]:
        """`function` with its first arguments fixed. It must depend on nothing but its arguments,
        and must not read their values in Python. A dict that it gives may lose its order."""
        return partial(function, *fixed)

    def dry_run(self, function: Callable[..., Any], *arrays: Any) -> None:
        function(*arrays)

    def fetch_all(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        """Copy arrays to the host in one transfer."""
        return list(map(np.asarray, arrays))

    def fetch_rows(self, arrays: Sequence[Array], rows: np.ndarray) -> list[np.ndarray]:
        """Copy some rows to the host in one transfer, or in none if there are no `rows`."""
        if not (len(rows) or self.is_host):
            return [np.empty((0, *each.shape[1:]), self._host_type(each)) for each in arrays]
        taken = self.compiled(_take_each)(arrays, self.put(self._padded(rows, arrays)))
        return [each[: len(rows)] for each in self.fetch_all(taken)]

    def shortlist(self, scores: Array, wanted: Array, most: int) -> Array:
        """The `wanted` rows. To keep its shapes fixed, an accelerator gives no more than the
        `most` with the highest positive scores, and fills up with rows that are not wanted."""
        return np.flatnonzero(wanted)

    def normal(self, seeds: Sequence[int], size: int) -> Array:
        noise = np.random.default_rng(seeds).standard_normal(size, dtype=np.float32)
        noise.flags.writeable = False
        return self.put(noise)

    def uniform(self, seeds: Sequence[int], size: int) -> Array:
        return self.put(np.random.default_rng(seeds).random(size, dtype=np.float32))

    def repeat(self, array: Array, times: int) -> Array:
        """Each row `times` over, in a new array."""
        copies = _aligned(array.size * times, array.dtype)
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
            is_aligned = array.ctypes.data % ALIGNMENT == 0  # If not, this saves a copy later.
            out = array if is_aligned else _aligned(array.size, array.dtype).reshape(array.shape)
            return array.clip(low, high, out=out)
        # With arrays for bounds, NumPy's clip is several times slower than this.
        return np.minimum(np.maximum(array, low, out=array), high, out=array)

    def row_min(self, rows: Array) -> Array:
        """Each row's minimum: infinity if it has no elements, and NaN if it holds one."""
        if rows.shape[1] <= _SHORT_ROW:  # NumPy pays a call per row, unless rows are columns.
            return np.ascontiguousarray(rows.T).min(axis=0, initial=np.inf)
        return rows.min(axis=1)

    def row_any(self, rows: Array) -> Array:
        return rows.any(axis=1) if rows.any() else np.zeros(len(rows), bool)

    def _host_type(self, array: Array) -> np.dtype:
        return array.dtype

    def _padded(self, rows: np.ndarray, arrays: Sequence[Array]) -> np.ndarray:
        return rows


def _aligned(size: int, dtype: np.dtype) -> np.ndarray:
    space = np.empty(size * dtype.itemsize + ALIGNMENT, np.uint8)
    start = -space.ctypes.data % ALIGNMENT
    return space[start : start + size * dtype.itemsize].view(dtype)


def _take_each(arrays: Sequence[Array], rows: Array) -> list[Array]:
    return [each[rows] for each in arrays]


class _Accelerator(Device):
    is_host = False

    def shortlist(self, scores: Array, wanted: Array, most: int) -> Array:
        if len(scores) <= most:
            return self.put(np.arange(len(scores)))
        return self.xp.argsort(self.xp.where(wanted, -scores, 0.0))[:most]

    def normal(self, seeds: Sequence[int], size: int) -> Array:
        if size <= _HOST_NOISE:
            return super().normal(seeds, size)
        return self._own_normal(int(np.random.default_rng(seeds).integers(2**31)), size)

    def repeat(self, array: Array, times: int) -> Array:
        return self.xp.repeat(array, times, axis=0)

    def overwrite(self, array: Array, mask: Array, values: Array) -> Array:
        return self.xp.where(mask, values, array)

    def clip(self, array: Array, low: Array, high: Array) -> Array:
        return array.clip(low, high)

    def row_min(self, rows: Array) -> Array:
        if not rows.shape[1]:
            return self.put(np.full(len(rows), np.inf, np.float32))
        return self.xp.min(rows, axis=1)

    def row_any(self, rows: Array) -> Array:
        return self.xp.any(rows, axis=1)

    def _own_normal(self, seed: int, size: int) -> Array:
        raise NotImplementedError


class JaxDevice(_Accelerator):
    compiles = True

    def __init__(self, device: Any) -> None:
        import jax

        super().__init__()
        self._jax, self._device, self.xp = jax, device, jax.numpy
        self._programs: dict[Hashable, Any] = {}
        self.memory = (device.memory_stats() or {}).get("bytes_limit")

    def put(self, array: np.ndarray) -> Array:
        if not isinstance(array, np.ndarray):
            return self._jax.device_put(array, self._device)
        with self._jax.ensure_compile_time_eval():  # A caller may keep it beyond a trace.
            return self._jax.device_put(array, self._device)

    def cast(self, array: Array, dtype: str) -> Array:
        cast = super().cast(array, dtype)
        # XLA may drop a cast down that is followed by one back up, and with it the rounding.
        return self._jax.lax.optimization_barrier(cast) if dtype.endswith("float16") else cast

    def as_index(self, array: Array) -> Array:
        return self.cast(array, "int32")

    def compiled(self, function: Callable[..., Any], *fixed: Hashable) -> Callable[..., Any]:
        def in_float32(*arrays: Any) -> Any:
            with self._jax.default_matmul_precision("highest"):  # Not in TF32.
                return function(*fixed, *arrays)

        if (function, fixed) not in self._programs:
            self._programs[function, fixed] = self._jax.jit(in_float32)
        return self._programs[function, fixed]

    def dry_run(self, function: Callable[..., Any], *arrays: Any) -> None:
        self._jax.eval_shape(function, *arrays)

    def fetch(self, array: Array) -> np.ndarray:
        return self.fetch_all([array])[0]

    def fetch_all(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        # Reading an array whose allocation is about to fail aborts the process; waiting raises.
        return self._jax.device_get(self._jax.block_until_ready(list(arrays)))

    def window(self, bank: Array, start: int, size: int) -> Array:
        return self._jax.lax.dynamic_slice_in_dim(bank, start, size)

    def scatter(self, rows: Array, columns: Array, values: Array) -> Array:
        return self.xp.put_along_axis(rows, columns, values, axis=1, inplace=False)

    def _own_normal(self, seed: int, size: int) -> Array:
        random = self._jax.random
        with self._jax.ensure_compile_time_eval():
            return random.normal(self.put(random.key(seed)), (size,), np.float32)

    def _padded(self, rows: np.ndarray, arrays: Sequence[Array]) -> np.ndarray:
        row_bytes = sum(each.nbytes // len(each) for each in arrays)
        return np.resize(rows, padded_length(max(len(rows), min(_CHEAP_BYTES // row_bytes, 64))))


class TorchDevice(_Accelerator):
    def __init__(self, device: Any) -> None:
        import array_api_compat.torch
        import torch

        super().__init__()
        self._torch, self._device, self.xp = torch, device, array_api_compat.torch
        if device.type == "cuda":
            self.memory = torch.cuda.get_device_properties(device).total_memory

    def put(self, array: np.ndarray) -> Array:
        if not isinstance(array, np.ndarray):
            return self.xp.asarray(array, device=self._device, copy=True)
        # A blocking copy would wait for all the kernels that are queued.
        on_host = self._torch.from_numpy(np.require(array, requirements="W"))
        return on_host.to(self._device, non_blocking=True, copy=True)

    def fetch(self, array: Array) -> np.ndarray:
        if isinstance(array, np.ndarray):
            return array
        array = array.detach().cpu()
        if array.dtype == self.xp.bfloat16:
            return array.view(self.xp.int16).numpy().view(self._host_type(array))
        return array.numpy()

    def fetch_all(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        flattened = (each.detach().reshape(-1) for each in arrays)
        # Only a stride of 1 can be seen as bytes, and `contiguous` leaves that of a lone element.
        dense = (
            each if each.stride(0) == 1 else each.new_empty(len(each)).copy_(each)
            for each in flattened
        )
        packed = self.fetch(self._torch.cat([each.view(self.xp.uint8) for each in dense]))
        pieces = np.split(packed, np.cumsum([each.nbytes for each in arrays])[:-1])
        return [
            piece.copy().view(self._host_type(each)).reshape(each.shape)
            for piece, each in zip(pieces, arrays, strict=True)
        ]

    def scatter(self, rows: Array, columns: Array, values: Array) -> Array:
        return rows.scatter_(1, columns, values)

    def _host_type(self, array: Array) -> np.dtype:
        if array.dtype == self.xp.bfloat16:  # NumPy has no such type of its own.
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(str(array.dtype).removeprefix("torch."))

    def _own_normal(self, seed: int, size: int) -> Array:
        generator = self._torch.Generator(self._device).manual_seed(seed)
        return self._torch.randn(
            size, generator=generator, device=self._device, dtype=self.xp.float32
        )


HOST = Device()
