"""The one network that every runtime's model is lowered to.

All its values are numbered neurons. Neuron 0 is always zero, the inputs follow, and each layer adds
a run of neurons that it computes from earlier ones. Layouts, padding, reshaping, concatenation and
skip connections are thus only a matter of which neurons a layer reads.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

ZERO = 0
AFFINE, MAX, PRODUCT, LOG_ADD_EXP, FIRST_CURVE = range(5)
"""The kinds of layer. `curves` numbers the rest."""


@dataclass(frozen=True, eq=False)
class Affine:
    """Kernels applied at positions. A dense layer has one position, and a sum has a width of 1."""

    reads: np.ndarray
    """[position, tap]"""
    kernels: np.ndarray
    """[group, width, tap]. The positions take the groups in turn."""
    bias: np.ndarray
    """[position, width], which is the order of the layer's neurons."""
    constants: np.ndarray
    """The magnitudes of the terms that were folded into each bias, added up."""
    roundings: int
    """How often the runtime may round a term, apart from adding up the taps."""
    is_shifted: bool = False
    """Whether the runtime adds constants to the taps first, so that a zero is still a term."""
    limits: tuple[float, float] = -inf, inf
    """What its values stay within, for a reason that its terms do not show."""

    kind = AFFINE

    @property
    def operands(self) -> tuple[np.ndarray, ...]:
        return (self.reads,)

    def renumbered(self, numbers: np.ndarray) -> "Affine":
        return replace(self, reads=numbers[self.reads])

    @property
    def size(self) -> int:
        return self.bias.size

    @cached_property
    def has_distinct_reads(self) -> bool:
        ordered = np.sort(self.reads, axis=1)
        return not ordered[:, 1:][np.diff(ordered, axis=1) == 0].any()

    @cached_property
    def dual_norms(self) -> dict[float, np.ndarray]:
        """How far each kernel can move within a unit ball of the L1 or the L2 norm."""
        return {1: np.abs(self.kernels).max(axis=2), 2: np.linalg.norm(self.kernels, axis=2)}


@dataclass(frozen=True, eq=False)
class Activation:
    """A function of `left` and `right`, or a curve of `left`. A ReLU is a MAX with ZERO."""

    kind: int
    left: np.ndarray
    right: np.ndarray
    is_pooling_for_relu: bool = False
    """Only a ReLU sees the result, so an operand that is never positive can be left out."""

    @property
    def size(self) -> int:
        return self.left.size

    @property
    def operands(self) -> tuple[np.ndarray, ...]:
        return self.left, self.right

    def renumbered(self, numbers: np.ndarray) -> "Activation":
        return replace(self, left=numbers[self.left], right=numbers[self.right])


Layer = Affine | Activation


class Packed(NamedTuple):
    """A network as flat arrays, for compiled code."""

    layers: np.ndarray
    """Rows of kind, first neuron, end neuron, width, taps, groups, first read and first weight.
    An activation's width says whether it is pooling for a ReLU."""
    reads: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    left: np.ndarray
    right: np.ndarray
    slots: np.ndarray
    """Each activation neuron's number among all the activation neurons."""


@dataclass(frozen=True, eq=False)
class Network:
    inputs: int
    layers: tuple[Layer, ...]

    @cached_property
    def starts(self) -> list[int]:
        """Each layer's first neuron, and then the number of neurons."""
        return np.cumsum([1 + self.inputs, *(layer.size for layer in self.layers)]).tolist()

    @property
    def size(self) -> int:
        return self.starts[-1]

    @property
    def input_neurons(self) -> slice:
        return slice(1, 1 + self.inputs)

    def spans(self) -> Iterator[tuple[Layer, slice]]:
        for number, layer in enumerate(self.layers):
            yield layer, slice(*self.starts[number : number + 2])

    def doubled(self, varied: tuple[int, ...]) -> tuple["Network", np.ndarray]:
        """Two copies that share all inputs but those, and each neuron's number in either copy."""
        numbers = np.tile(np.arange(self.size), (2, 1))
        numbers[:, self.starts[0] :] += len(varied)
        numbers[1, self.starts[0] :] += self.size - self.starts[0]
        numbers[1, 1 + np.array(varied)] = self.starts[0] + np.arange(len(varied))
        layers = tuple(layer.renumbered(copy) for copy in numbers for layer in self.layers)
        return Network(self.inputs + len(varied), layers), numbers

    @cached_property
    def kinds(self) -> np.ndarray:
        """Each neuron's kind. ZERO and the inputs count as affine."""
        kinds = [AFFINE, *(layer.kind for layer in self.layers)]
        return np.repeat(kinds, np.diff([0, *self.starts]))

    @cached_property
    def activations(self) -> np.ndarray:
        return np.flatnonzero(self.kinds != AFFINE)

    @cached_property
    def fan_out(self) -> int:
        """The most times that one neuron is read."""
        packed = self.packed
        reads = np.concatenate([packed.reads, packed.left, packed.right])
        return int(np.bincount(reads)[1:].max(initial=1))

    @cached_property
    def products(self) -> int:
        """The work of one pass through the network."""
        affine = (layer for layer in self.layers if isinstance(layer, Affine))
        return self.size + sum(layer.size * layer.reads.shape[1] for layer in affine)

    @cached_property
    def packed(self) -> Packed:
        bias = np.zeros(self.size, np.float32)
        left, right, slots = np.zeros((3, self.size), np.uint32)
        slots[self.activations] = np.arange(len(self.activations))
        rows, reads, weights = [], [np.zeros(0, np.uint32)], [np.zeros(0, np.float32)]
        ends = 0, 0
        for layer, neurons in self.spans():
            groups = width = taps = 0
            offsets = ends
            if isinstance(layer, Affine):
                groups, width, taps = layer.kernels.shape
                reads.append(layer.reads.astype(np.uint32).ravel())
                weights.append(layer.kernels.astype(np.float32).ravel())
                bias[neurons] = layer.bias.ravel()
                ends = ends[0] + layer.reads.size, ends[1] + layer.kernels.size
            else:
                left[neurons], right[neurons] = layer.left, layer.right
                width = layer.is_pooling_for_relu
            rows.append((layer.kind, neurons.start, neurons.stop, width, taps, groups, *offsets))
        table = np.array(rows, np.int64).reshape(-1, 8)
        return Packed(
            table, np.concatenate(reads), np.concatenate(weights), bias, left, right, slots
        )


class Rows(NamedTuple):
    """Differences of two neurons, each in one region of a batch. They are what gets bounded."""

    region: np.ndarray
    """In ascending order."""
    plus: np.ndarray
    minus: np.ndarray

    @classmethod
    def of(cls, region: object, plus: object, minus: object) -> "Rows":
        """Make rows from numbers or arrays that broadcast together."""
        columns = np.broadcast_arrays(*map(np.asarray, (region, plus, minus)))
        return cls(*(column.astype(np.int64).ravel() for column in columns))

    def take(self, chosen: np.ndarray) -> "Rows":
        return Rows(*(column[chosen] for column in self))
