"""Arithmetic on tensors of neurons, which writes the layers of a network as it goes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import inf
from typing import NamedTuple

import numpy as np

from fuzzer.graph.forms import Unsupported
from fuzzer.verification.networks.curves import ARCTAN, SIGMOID, SLACK, TANH
from fuzzer.verification.networks.network import (
    MAX,
    PRODUCT,
    ZERO,
    Activation,
    Affine,
    Layer,
    Network,
)

MOST_NEURONS = 2**24
"""Beyond it, float32 could not carry a neuron's number through a runtime's own reshaping."""
Numbers = np.ndarray | float


@dataclass(frozen=True, eq=False)
class Tensor:
    index: np.ndarray
    """Neuron numbers; or, while the layer is held back, places in that layer."""
    held: Layer | None = None
    """A layer that is not yet in the network, so that what follows can be folded into it."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape


class Scaled(NamedTuple):
    """A tensor as scale * source + shift, with the same two numbers for all its elements."""

    layer: Layer | None
    places: np.ndarray
    """The source's places in that layer. Without one layer, they are neurons."""
    scale: float = 1.0
    shift: float = 0.0
    constants: float = 0.0
    roundings: int = 0


class Builder:
    def __init__(self, network: Network) -> None:
        self._inputs, self._size = network.inputs, network.size
        self._starts = dict(zip(network.layers, network.starts, strict=False))

    def network(self) -> Network:
        return Network(self._inputs, tuple(self._starts))

    def neurons(self, tensor: Tensor) -> np.ndarray:
        if tensor.held is None:
            return tensor.index
        if tensor.held not in self._starts:
            self._starts[tensor.held] = self._size
            self._size += tensor.held.size
            if self._size > MOST_NEURONS:
                raise Unsupported(f"takes the network past {MOST_NEURONS:,} values for one input")
        return np.asarray(tensor.index + self._starts[tensor.held])

    def tensor(self, operand: Tensor | np.ndarray) -> Tensor:
        return operand if isinstance(operand, Tensor) else self.constant(np.asarray(operand, float))

    def unscaled(self, tensor: Tensor) -> Scaled:
        """Look through the layers that only scale and shift a tensor."""
        layer, places = self._source(tensor)
        if isinstance(layer, Affine) and layer.kernels.shape == (layer.size, 1, 1):
            parts = (each.ravel()[places] for each in (layer.kernels, layer.bias, layer.constants))
            scale, shift, constants = map(np.unique, parts)
            if len(scale) == len(shift) == len(constants) == 1:
                below = self.unscaled(Tensor(layer.reads[places, 0]))
                return below._replace(
                    scale=below.scale * scale[0],
                    shift=below.shift * scale[0] + shift[0],
                    constants=below.constants * abs(scale[0]) + constants[0],
                    roundings=below.roundings + layer.roundings,
                )
        return Scaled(layer, places)

    def linear(self, reads: np.ndarray, kernels: np.ndarray, roundings: int = 1) -> Tensor:
        """Add an `Affine` layer, whose result is shaped [position, width]."""
        zeros = np.zeros((len(reads), kernels.shape[1]))
        layer = Affine(reads, kernels.astype(np.float64), zeros, zeros, roundings)
        return Tensor(np.arange(layer.size).reshape(zeros.shape), layer)

    def dense(self, operand: Tensor, kernels: np.ndarray) -> Tensor:
        """`linear` on a tensor shaped [position, tap]. A held rescaling joins the kernels."""
        held = operand.held
        is_rescaling = isinstance(held, Affine) and held.kernels.shape == (held.size, 1, 1)
        if not is_rescaling or len(operand.index) != len(kernels):
            return self.linear(self.neurons(operand), kernels, 2)
        assert isinstance(held, Affine)
        reads, scale, shift, constants = (
            each.ravel()[operand.index]
            for each in (held.reads, held.kernels, held.bias, held.constants)
        )
        bias = np.einsum("pwt,pt->pw", kernels, shift)
        sizes = np.einsum("pwt,pt->pw", np.abs(kernels), constants)
        layer = Affine(reads, kernels * scale[:, None], bias, sizes, held.roundings + 3, True)
        return Tensor(np.arange(layer.size).reshape(bias.shape), layer)

    def weighted_sum(self, neurons: np.ndarray, weights: Numbers) -> Tensor:
        """Sum along the last axis, with weights."""
        reads = neurons.reshape(-1, neurons.shape[-1])
        order, index = _by_locality(reads.max(axis=1), neurons.shape[:-1])
        kernels = np.broadcast_to(weights, neurons.shape).reshape(len(reads), 1, -1)[order]
        return Tensor(index, self.linear(reads[order], kernels).held)

    def constant(self, values: Numbers) -> Tensor:
        zeros = Tensor(np.full(np.shape(values), ZERO))
        return self.rescale(zeros, 1.0, values, roundings=0) if np.any(values) else zeros

    def rescale(
        self,
        tensor: Tensor,
        scale: Numbers = 1.0,
        shift: Numbers = 0.0,
        constants: Numbers | None = None,
        roundings: int = 2,
    ) -> Tensor:
        """tensor * scale + shift. `constants` is the size of the terms that make up `shift`."""
        terms = scale, shift, np.abs(shift) if constants is None else constants
        if not all(np.isfinite(term).all() for term in terms):
            raise Unsupported("has a constant that is not finite")
        index, *parts = np.broadcast_arrays(tensor.index, *terms)
        tensor = Tensor(index, tensor.held)
        if np.all(scale == 1) and not np.any(terms[2]):
            return tensor
        if folded := self._folded(tensor, parts, roundings):
            return folded
        copies = self.weighted_sum(self.neurons(tensor)[..., None], 1.0)
        folded = self._folded(copies, parts, roundings - 1)
        assert folded
        return folded

    def add(self, *tensors: Tensor) -> Tensor:
        return self.combine(tensors, 1.0)

    def combine(self, tensors: Sequence[Tensor], weights: Numbers | list[float]) -> Tensor:
        """Add up tensors that broadcast together. The weights' last axis has one for each."""
        stacked = np.stack(np.broadcast_arrays(*map(self.neurons, tensors)), -1)
        return self.weighted_sum(stacked, np.asarray(weights))

    def multiply(self, left: Tensor, right: Tensor) -> Tensor:
        return self.activate(PRODUCT, left, right)

    def dot(self, left: np.ndarray, right: np.ndarray, scale: float = 1.0) -> Tensor:
        """Multiply neurons that broadcast together, and sum along the last axis."""
        left, right = np.broadcast_arrays(left, right)
        if left.size > MOST_NEURONS:
            raise Unsupported(f"takes over {MOST_NEURONS:,} products for one input")
        terms, is_term = np.full(left.shape, ZERO), (left != ZERO) & (right != ZERO)
        if is_term.any():  # In this order, each sum reads a run of neurons.
            layer = Activation(PRODUCT, left[is_term], right[is_term])
            terms[is_term] = self.neurons(Tensor(np.arange(layer.size), layer))
        return self.weighted_sum(terms, scale)

    def rounded(self, tensor: Tensor, roundings: int) -> Tensor:
        """Allow for so many more roundings of each of a tensor's terms."""
        if not isinstance(tensor.held, Affine) or tensor.held in self._starts:
            tensor = self.add(tensor)
        layer = tensor.held
        assert isinstance(layer, Affine)
        return Tensor(tensor.index, replace(layer, roundings=layer.roundings + roundings))

    def slack(self, tensor: Tensor) -> Tensor:
        """Stand for any values that are no larger than the tensor's, such as an error."""
        return self.activate(SLACK, tensor)

    def activate(self, kind: int, left: Tensor, right: Tensor | None = None) -> Tensor:
        other = np.asarray(ZERO) if right is None else self.neurons(right)
        first, second = np.broadcast_arrays(self.neurons(left), other)
        first, second = np.where(first == ZERO, [second, first], [first, second])
        order, index = _by_locality(first.ravel(), first.shape)
        return Tensor(index, Activation(kind, first.ravel()[order], second.ravel()[order]))

    def maximum(self, *tensors: Tensor) -> Tensor:
        return reduce(lambda left, right: self.activate(MAX, left, right), tensors)

    def minimum(self, *tensors: Tensor) -> Tensor:
        flipped = self.maximum(*(self.rescale(each, -1.0, roundings=0) for each in tensors))
        return self.rescale(flipped, -1.0, roundings=0)

    def largest(self, tensor: Tensor, is_for_relu: bool = False) -> Tensor:
        """Take the maximum along the last axis, as a tree of two-way maxima.

        That is tighter than one bound per window, and can be split like a ReLU. A monotone
        activation before it is moved after it.
        """
        held = tensor.held
        is_held = held not in self._starts
        if (
            isinstance(held, Activation)
            and is_held
            and held.kind in (MAX, SIGMOID, TANH, ARCTAN)
            and not held.right.any()
        ):
            pooled = self.largest(Tensor(held.left[tensor.index]), held.kind == MAX)
            return self.activate(held.kind, pooled)
        neurons = self.neurons(tensor)
        while (count := neurons.shape[-1]) > 1:
            left, right = Tensor(neurons[..., : count - 1 : 2]), Tensor(neurons[..., 1::2])
            pairs = self.maximum(left, right)
            assert isinstance(pairs.held, Activation)
            layer = replace(pairs.held, is_pooling_for_relu=is_for_relu)
            paired = self.neurons(Tensor(pairs.index, layer))
            neurons = np.concatenate([paired, neurons[..., count - count % 2 :]], axis=-1)
        return Tensor(neurons[..., 0])

    def _source(self, tensor: Tensor) -> tuple[Layer | None, np.ndarray]:
        if tensor.held is not None:
            return tensor.held, tensor.index
        first, last = tensor.index.min(), tensor.index.max()
        for layer, start in reversed(self._starts.items()):
            if start <= first and last < start + layer.size:
                return layer, tensor.index - start
        return None, tensor.index

    def _folded(self, tensor: Tensor, parts: list[np.ndarray], roundings: int) -> Tensor | None:
        """Fold a scale into a held affine layer, if each neuron appears once and it can take it."""
        layer, order = tensor.held, np.argsort(tensor.index, axis=None)
        if not isinstance(layer, Affine) or layer in self._starts or layer.limits != (-inf, inf):
            return None
        if not np.array_equal(tensor.index.ravel()[order], np.arange(layer.size)):
            return None
        scale, shift, constants = (part.ravel()[order].reshape(layer.bias.shape) for part in parts)
        by_kernel = scale.reshape(-1, *layer.kernels.shape[:2])
        if (by_kernel != by_kernel[0]).any():
            return None
        folded = replace(
            layer,
            kernels=layer.kernels * by_kernel[0, :, :, None],
            bias=layer.bias * scale + shift,
            constants=layer.constants * np.abs(scale) + constants,
            roundings=layer.roundings + roundings,
        )
        return Tensor(tensor.index, folded)


def _by_locality(reads: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """An order for new neurons that follows the neurons they read, and each one's place in it."""
    order = np.argsort(reads, kind="stable")
    return order, np.argsort(order).reshape(shape)
