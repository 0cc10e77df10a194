"""A network's neurons as the columns of a table, with a row for each input."""

from collections.abc import Iterator
from math import prod

import numpy as np

from fuzzer.criteria.layers import Layer, find_layers
from fuzzer.errors import InputError
from fuzzer.options.criteria import CoverageOptions
from fuzzer.targets.model import Model
from mutators.device import Array, Batch, flat


class Neurons:
    """Reads neurons from tensors.

    `values` has the hidden layers' outputs. `inputs` has their pre-activations, and after them
    those of the output layers.
    """

    def __init__(self, model: Model, rules: CoverageOptions) -> None:
        self.rules, self._device = rules, model.device
        self.hidden, ends = find_layers(model)
        if not self.hidden:
            why = "has no hidden activation" if model.graph.ops else "shows only its outputs"
            raise InputError(f"{model.name} {why}, so it has no neurons to cover. Use `ann`.")
        self.layers = [*self.hidden, *ends]
        widths = [prod(each.shape) if rules.per_unit else each.shape[1] for each in self.layers]
        stops = np.cumsum(widths).tolist()
        self.columns = [slice(stop - n, stop) for stop, n in zip(stops, widths, strict=True)]
        self.count = stops[len(self.hidden) - 1]
        self.hidden_columns = self.columns[: len(self.hidden)]
        self.after = [layer.after for layer in self.hidden]
        self.before = [layer.before for layer in self.layers]

    def values(self, tensors: Batch) -> np.ndarray:
        columns = []
        for layer in self.hidden:
            elements = flat(tensors[layer.after])
            values = self._means(layer, elements)
            if self.rules.scaled:
                low, span = self.scale(elements)
                values = (values - low) / span
            columns.append(values)
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def inputs(self, tensors: Batch) -> np.ndarray:
        columns = [self._means(layer, tensors[layer.before]) for layer in self.layers]
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def scale(self, elements: Array) -> tuple[np.ndarray, np.ndarray]:
        """Each row's least element, and the span up to its greatest."""
        xp, fetch = self._device.xp, self._device.fetch
        low, high = (fetch(end(elements, axis=1, keepdims=True)) for end in (xp.min, xp.max))
        return low, np.where(high > low, high - low, 1)

    def spread(self, cotangents: np.ndarray, tensors: Batch) -> Batch:
        """Turn cotangents in the columns of `inputs` into those of the tensors."""
        found = {}
        for layer, columns in self._within(cotangents.shape[1]):
            own = cotangents[:, columns].astype(np.float32)
            if not self.rules.per_unit:
                elements = layer.shape[0] * layer.shape[2]
                own = np.broadcast_to(own[:, None, :, None] / elements, (len(own), *layer.shape))
            shape = tensors[layer.before].shape
            found[layer.before] = self._device.put(np.ascontiguousarray(own).reshape(shape))
        return found

    def layer_numbers(self) -> np.ndarray:
        """The layer of each column."""
        return np.repeat(
            range(len(self.columns)), [each.stop - each.start for each in self.columns]
        )

    def _within(self, width: int) -> Iterator[tuple[Layer, slice]]:
        pairs = zip(self.layers, self.columns, strict=True)
        return ((layer, columns) for layer, columns in pairs if columns.stop <= width)

    def _means(self, layer: Layer, elements: Array) -> np.ndarray:
        outer, channels, inner = layer.shape
        if self.rules.per_unit or outer == inner == 1:
            return self._device.fetch(flat(elements))
        # A product with ones is many times faster than a mean over an inner axis.
        ones = self._device.put(np.ones(outer * inner, np.float32))
        elements = self._device.cast(elements, "float32")
        if inner == 1:
            return self._device.fetch(ones @ elements.reshape(-1, outer, channels)) / outer
        return self._device.fetch(elements.reshape(-1, channels, inner) @ ones) / inner
