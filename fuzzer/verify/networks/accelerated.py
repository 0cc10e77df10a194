"""Untuned back-substitution in the array API, for a GPU.

It takes the planes that the host has made, and holds every row's coefficients densely, which a
GPU prefers to the sparse sweeps of `substitution`. It works in float64, because a GPU may
multiply float32 matrices with fewer bits than the allowance for rounding assumes.
"""

import sys
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from math import inf
from typing import Any

import numpy as np

from fuzzer.targets import Options
from fuzzer.verify.networks.network import Affine, Network, Rows
from fuzzer.verify.networks.regions import Regions
from fuzzer.verify.networks.relaxations import UNIT, Relaxation
from fuzzer.verify.networks.sweeps import LEFT, OPEN, RIGHT
from mutators.device import HOST, Array, Device, JaxDevice, TorchDevice, padded_length

_MOST_NUMBERS = 2**27
_LEAST_PRODUCTS = 2**21


def bounding_device(network: Network, options: Options) -> Device:
    """Left to choose, it takes a GPU only for a large network, and only through a library that is
    already loaded."""
    is_large = network.products >= _LEAST_PRODUCTS
    for name, kind in ("torch", TorchDevice), ("jax", JaxDevice):
        is_at_hand = (
            find_spec(name) if options.device == "gpu" else is_large and name in sys.modules
        )
        is_wanted = is_at_hand and options.device != "cpu"
        if is_wanted and (gpu := import_module(f"fuzzer.targets.{name}").find_gpu()):
            return kind(gpu)
    options.wants_gpu(False, "PyTorch or JAX")
    return HOST


class Accelerated:
    def __init__(self, network: Network, device: Device) -> None:
        self._network, self._device = network, device
        affine = [layer for layer in network.layers if isinstance(layer, Affine)]
        widest = max([network.size, *(layer.reads.size for layer in affine)])
        self._at_once = padded_length(max(_MOST_NUMBERS // widest // 2, 1))
        with self._in_float64():
            self._weights = {
                layer: [device.put(each) for each in (layer.reads.ravel(), layer.kernels)]
                for layer in affine
            }

    def substitute(self, regions: Regions, known: Relaxation, rows: Rows) -> np.ndarray:
        """A lower bound on each row. A ball's box counts only where it alone gives more."""
        bounds = []
        with self._in_float64():
            for region in np.unique(rows.region):
                lines = self._device.put(self._lines(known, region))
                own = np.flatnonzero(rows.region == region)
                for start in range(0, len(own), self._at_once):
                    chosen = own[start : start + self._at_once]
                    padded = rows.take(np.resize(chosen, padded_length(len(chosen))))
                    found = self._bound(regions.take([region]), lines, padded)
                    bounds.append(self._device.fetch(found)[: len(chosen)])
        joined = np.concatenate(bounds)
        return np.where(np.isfinite(joined), joined, -inf)

    def _lines(self, known: Relaxation, region: int) -> np.ndarray:
        """[below or above, left slope or right slope or intercept, cell], with the noise."""
        network, state = self._network, known.state[region]
        lines = np.zeros((2, 3, network.size))
        lines[:] = state == LEFT, state == RIGHT, network.packed.bias
        cells = np.flatnonzero(state == OPEN)
        planes = known.planes[region, network.packed.slots[cells]].transpose(1, 2, 0)
        lines[:, :, cells] = planes[:, :3] + planes[:, 6:] * planes[:, 3:6]
        lines[:, 2] += np.outer([-1, 1], known.noise[region])
        return lines

    def _bound(self, region: Regions, lines: Array, rows: Rows) -> Array:
        xp, put, network = self._device.xp, self._device.put, self._network
        cells = put(np.arange(network.size)[:, None])
        signs = [xp.astype(cells == put(each), xp.float64) for each in (rows.plus, rows.minus)]
        coefficients, total = signs[0] - signs[1], 0.0
        last = max(rows.plus.max(), rows.minus.max())
        for layer, span in reversed(list(network.spans())):
            own, coefficients = coefficients[span], coefficients[: span.start]
            if span.start > last:  # Nothing is known of this layer yet.
                continue
            rising, falling = xp.clip(own, min=0.0), xp.clip(own, max=0.0)
            total = total + lines[0, 2, span] @ rising + lines[1, 2, span] @ falling
            if isinstance(layer, Affine):
                reads, kernels = self._weights[layer]
                grouped = xp.reshape(own, (-1, *kernels.shape[:2], own.shape[1]))
                passed = xp.reshape(kernels.mT @ grouped, (-1, own.shape[1]))
                coefficients = self._add_rows(coefficients, reads, passed)
                continue
            for part, reads in enumerate((layer.left, layer.right)):
                passed = lines[0, part, span, None] * rising + lines[1, part, span, None] * falling
                coefficients = self._add_rows(coefficients, put(reads), passed)
        slopes, (low, high, centre) = coefficients[1:], (put(each[0]) for each in region[:3])
        least = low @ xp.clip(slopes, min=0.0) + high @ xp.clip(slopes, max=0.0)
        if region.norm != inf:
            dual = xp.linalg.vector_norm(slopes, axis=0, ord=2 if region.norm == 2 else inf)
            least = xp.maximum(least, centre @ slopes - float(region.radius[0]) * (1 + UNIT) * dual)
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
