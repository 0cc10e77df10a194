"""CROWN back-substitution without tuning, in the array API, for a GPU.

It takes the planes that the host has made, and holds every row's coefficients densely, which a GPU
prefers to the sparse sweeps of `substitution`. It works in float64, because a GPU may multiply
float32 matrices with fewer bits than the allowance for rounding assumes.
"""

from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from math import ceil, inf
from typing import Any

import numpy as np

from fuzzer.graph.rounding import UNIT
from fuzzer.targets import Options
from fuzzer.verification.networks.network import Affine, Network, Rows
from fuzzer.verification.networks.planes import starting_planes
from fuzzer.verification.networks.regions import Regions
from fuzzer.verification.networks.relaxations import Relaxation
from fuzzer.verification.networks.sweeps import LEFT, RIGHT, UNSTABLE, tiles_of
from mutators.device import HOST, Array, Device, JaxDevice, TorchDevice, padded_length

_MOST_NUMBERS = 2**27  # In one array.
_BYTES_PER_NUMBER = 128  # Several float64 arrays are alive at once, in half of the memory.
_TILE = 32  # Rows of one region.


def bounding_device(options: Options) -> Device:
    """Choose a GPU only on request, since its dense rows are far more work."""
    for name, kind in ("torch", TorchDevice), ("jax", JaxDevice):
        is_wanted = options.device == "gpu" and find_spec(name)
        if is_wanted and (gpu := import_module(f"fuzzer.targets.{name}.adapter").find_gpu()):
            return kind(gpu)
    options.wants_gpu(False, "PyTorch or JAX")
    return HOST


class Accelerated:
    """Bounds rows in tiles of one region each, so that all regions share a few large operations."""

    def __init__(self, network: Network, device: Device) -> None:
        self._network, self._device = network, device
        affine = [layer for layer in network.layers if isinstance(layer, Affine)]
        widest = max([network.size, *(layer.reads.size for layer in affine)])
        most = min(_MOST_NUMBERS, (device.memory or 2**62) // _BYTES_PER_NUMBER)
        self._tiles_at_once = padded_length(max(most // (widest * _TILE) // 2, 1))
        self._ends = [span.stop for _, span in network.spans()]
        tables = (
            (each.reads.ravel(), each.kernels)
            if isinstance(each, Affine)
            else (each.left, each.right)
            for each in network.layers
        )
        with self._in_float64():
            self._tables = [list(map(device.put, pair)) for pair in tables]

    def substitute(self, regions: Regions, known: Relaxation, rows: Rows) -> np.ndarray:
        """A lower bound on each row. A ball's box counts only where it alone gives more."""
        device, last = self._device, max(rows.plus.max(), rows.minus.max())
        depth = (
            int(np.searchsorted(self._ends, last, side="right")) + 1
        )  # Later layers are unknown.
        starts = tiles_of(rows, _TILE)
        # A short tile repeats its last row.
        members = np.minimum(starts[:-1, None] + np.arange(_TILE), starts[1:, None] - 1)
        used, owners = np.unique(rows.region[starts[:-1]], return_inverse=True)
        used = np.resize(used, self._padded(len(used)))
        facts = self._lines(known, used, self._ends[depth - 1]), *regions.take(used)[:4]
        with self._in_float64():
            bound = device.compiled(self._bound, depth, regions.norm)
            on_device, found = list(map(device.put, facts)), []
            for first in range(0, len(members), self._tiles_at_once):
                tiles = np.arange(first, min(first + self._tiles_at_once, len(members)))
                tiles = np.resize(tiles, min(self._padded(len(tiles)), self._tiles_at_once))
                chosen = owners[tiles], rows.plus[members[tiles]], rows.minus[members[tiles]]
                found.append(bound(self._tables, on_device, *map(device.put, chosen)))
            tiled = np.concatenate(device.fetch_all(found))
        bounds = np.empty(len(rows.plus))
        bounds[members] = tiled[: len(members)]
        return np.where(np.isfinite(bounds), bounds, -inf)

    def _padded(self, count: int) -> int:
        """Round a length up to a power of four if each shape is compiled; idle rows cost less."""
        return padded_length(ceil(count**0.5)) ** 2 if self._device.compiles else count

    def _lines(self, known: Relaxation, regions: np.ndarray, end: int) -> np.ndarray:
        """Give the planes around a layer's activations.

        [region, below or above, left slope or right slope or intercept, neuron], with noise.
        """
        packed, state = self._network.packed, known.state[regions, :end]
        lines = np.empty((len(regions), 2, 3, end))
        for part, values in enumerate((state == LEFT, state == RIGHT, packed.bias[None, :end])):
            lines[:, :, part] = values[:, None]
        places, neurons = np.nonzero(state == UNSTABLE)
        planes = known.planes[regions[places], packed.slots[neurons]]
        lines[places, :, :, neurons] = starting_planes(planes)
        lines[:, :, 2] += np.array([[-1.0], [1.0]]) * known.noise[regions, None, :end]
        return lines

    def _bound(
        self,
        depth: int,
        norm: float,
        tables: list[list[Array]],
        facts: list[Array],
        owners: Array,
        plus: Array,
        minus: Array,
    ) -> Array:
        """Bound the rows of each tile.

        [tile, row], through the first `depth` layers. Coefficients are [neuron, tile, row].
        """
        xp = self._device.xp
        lines, low, high, centre, radius = (each[owners] for each in facts)

        def weighted(per_neuron: Array, values: Array) -> Array:
            return xp.sum(per_neuron.T[..., None] * values, axis=0)

        neurons = self._device.put(np.arange(self._ends[depth - 1])[:, None, None])
        coefficients = xp.astype(neurons == plus, xp.float64) - xp.astype(
            neurons == minus, xp.float64
        )
        total = 0.0
        for (layer, span), table in reversed(
            list(zip(self._network.spans(), tables, strict=True))[:depth]
        ):
            own, coefficients = coefficients[span], coefficients[: span.start]
            rising, falling = xp.clip(own, min=0.0), xp.clip(own, max=0.0)
            below, above = lines[:, 0, :, span], lines[:, 1, :, span]
            total = total + weighted(below[:, 2], rising) + weighted(above[:, 2], falling)
            if isinstance(layer, Affine):
                reads, kernels = table
                grouped = xp.reshape(own, (-1, *kernels.shape[:2], plus.shape[0] * _TILE))
                passed = xp.reshape(kernels.mT @ grouped, (-1, *plus.shape))
                coefficients = self._add_rows(coefficients, reads, passed)
                continue
            for part, reads in enumerate(table):
                passed = (
                    below[:, part].T[..., None] * rising + above[:, part].T[..., None] * falling
                )
                coefficients = self._add_rows(coefficients, reads, passed)
        slopes = coefficients[1:]
        least = weighted(low, xp.clip(slopes, min=0.0)) + weighted(high, xp.clip(slopes, max=0.0))
        if norm != inf:
            dual = xp.linalg.vector_norm(slopes, axis=0, ord=2 if norm == 2 else inf)
            least = xp.maximum(
                least, weighted(centre, slopes) - radius[:, None] * (1 + UNIT) * dual
            )
        return total + least

    def _add_rows(self, array: Array, rows: Array, values: Array) -> Array:
        if isinstance(self._device, TorchDevice):
            return array.index_add_(0, rows, values)
        return array.at[rows].add(values)

    def _in_float64(self) -> Any:
        if isinstance(self._device, TorchDevice):
            return nullcontext()
        import jax

        return jax.enable_x64(True)
