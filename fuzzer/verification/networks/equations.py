"""A network in one region as linear equations over its inputs and its unstable neurons alone.

The stable neurons are substituted away. LP, MILP and SMT all start from here.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fuzzer.verification.deadline import Deadline
from fuzzer.verification.networks.network import MAX, Affine, Network
from fuzzer.verification.networks.planes import RISE, starting_planes
from fuzzer.verification.networks.relaxations import Relaxation
from fuzzer.verification.networks.sweeps import LEFT, RIGHT, UNSTABLE


@dataclass(frozen=True)
class Linear:
    """Per row: a value that lies within `slack` of `matrix @ variables + constant`."""

    matrix: Any
    constant: np.ndarray
    slack: np.ndarray

    def __add__(self, other: "Linear") -> "Linear":
        sums = (mine + theirs for mine, theirs in zip(self._parts, other._parts, strict=True))
        return Linear(*sums)

    def __sub__(self, other: "Linear") -> "Linear":
        return self + other.times(-1.0)

    def __getitem__(self, rows: np.ndarray) -> "Linear":
        return Linear(*(part[rows] for part in self._parts))

    def times(self, scale: np.ndarray | float) -> "Linear":
        scale = np.broadcast_to(scale, self.constant.shape).astype(np.float64)
        matrix = sparse.diags_array(scale) @ self.matrix
        return Linear(matrix.tocsr(), self.constant * scale, self.slack * np.abs(scale))

    def plus(self, constant: np.ndarray | float, slack: np.ndarray | float = 0.0) -> "Linear":
        return Linear(self.matrix, self.constant + constant, self.slack + slack)

    def shortened(self, sizes: np.ndarray) -> "Linear":
        """Round to numbers of few digits, for exact arithmetic. `sizes` bound the variables."""
        matrix, constant = self.matrix.copy(), _short(self.constant)
        matrix.data = _short(matrix.data)
        error = abs(matrix - self.matrix) @ sizes + np.abs(constant - self.constant)
        return Linear(matrix, constant, _short((self.slack + error) * 1.3, 3))

    @property
    def _parts(self) -> tuple[Any, np.ndarray, np.ndarray]:
        return self.matrix, self.constant, self.slack


class Equations:
    """Linear equations whose variables are the inputs, and then the unstable neurons."""

    def __init__(self, network: Network, known: Relaxation, deadline: Deadline) -> None:
        self._deadline = deadline
        self._network, self._state, self._noise = network, known.state[0], known.noise[0]
        self.inputs, net = network.inputs, network.packed
        self.neurons = np.flatnonzero(self._state == UNSTABLE)
        self._variables = np.concatenate([1 + np.arange(network.inputs), self.neurons])
        self.low, self.high = known.low[0, self._variables], known.high[0, self._variables]
        self.is_max = network.kinds[self.neurons] == MAX
        slots = net.slots[self.neurons]
        self.gap_low, self.gap_high = known.gap_low[0, slots], known.gap_high[0, slots]
        self._planes = known.planes[0, slots].astype(np.float64)
        self.own, self.left, self.right = (
            self.express(neurons)
            for neurons in (self.neurons, net.left[self.neurons], net.right[self.neurons])
        )

    def express(self, neurons: np.ndarray) -> Linear:
        network, net = self._network, self._network.packed
        count = len(neurons)
        rows = sparse.csr_array(
            (np.ones(count), (np.arange(count), neurons)), (count, network.size)
        )
        for layer, span in reversed(list(network.spans())):
            self._deadline.check()
            if isinstance(layer, Affine):
                (positions, taps), (groups, width, _) = layer.reads.shape, layer.kernels.shape
                weights = np.tile(layer.kernels, (positions // groups, 1, 1)).ravel()
                reads = np.repeat(layer.reads, width, axis=0).ravel()
            else:
                state, taps = self._state[span], 1
                weights = np.isin(state, (LEFT, RIGHT)) * 1.0
                reads = np.where(state == LEFT, layer.left, layer.right)
            starts = np.arange(layer.size + 1) * taps
            step = sparse.csr_array((weights, reads, starts), (layer.size, network.size))
            rows = rows + rows[:, span] @ step
        noise = np.where(network.kinds == MAX, 0, self._noise) * (self._state != UNSTABLE)
        return Linear(rows[:, self._variables], rows @ net.bias.astype(float), abs(rows) @ noise)

    @cached_property
    def envelope(self) -> list[Linear]:
        return self.planes(np.arange(len(self.neurons)))

    def planes(self, chosen: np.ndarray) -> list[Linear]:
        """Rows that are at most zero: each chosen unstable neuron lies between its planes."""
        rows, is_chosen = [], np.zeros(len(self.neurons), bool)
        is_chosen[chosen] = True
        for side, sign in enumerate((1.0, -1.0)):
            first = self._planes[:, side, :3]
            has_third = self._planes[:, side, RISE, None] > 0
            third = np.where(has_third, starting_planes(self._planes)[:, side], first)
            for plane in (first, first + self._planes[:, side, 3:6], third):
                height = self.left.times(plane[:, 0]) + self.right.times(plane[:, 1])
                excess = (height - self.own).plus(plane[:, 2], self._noise[self.neurons])
                is_new = (plane != first).any(axis=1) | (plane is first)
                rows.append(excess.times(sign)[np.flatnonzero(is_new & is_chosen)])
        return rows


def _short(values: np.ndarray, bits: int = 20) -> np.ndarray:
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.rint(fractions * 2**bits), exponents - bits)
