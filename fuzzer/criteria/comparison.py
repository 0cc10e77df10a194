"""How differently the neurons of two models of one architecture respond to the same inputs."""

import numpy as np

from fuzzer.criteria.neurons import Neurons
from fuzzer.errors import InputError

_WIDEST = 2048  # Of a layer whose covariances are kept.


class Comparison:
    def __init__(self, first: Neurons, second: Neurons, names: tuple[str, str]) -> None:
        self._columns, self._threshold = first.hidden_columns, first.rules.threshold
        if self._columns != second.hidden_columns:
            widths = ([c.stop - c.start for c in each.hidden_columns] for each in (first, second))
            raise InputError(
                f"{' and '.join(names)} are not of one architecture: their layers have "
                f"{' and '.join(map(str, widths))} neurons. Measure each alone, or compare their "
                "answers with `fuzz run --objective differential`."
            )
        self._rows = 0
        self._flips, self._squares = np.zeros((2, first.count))
        self._sums, self._powers = np.zeros((2, 2, first.count))
        self._products: list[np.ndarray | float] = [0.0] * len(self._columns)
        self._by_input: list[np.ndarray] = []

    def add(self, first: np.ndarray, second: np.ndarray) -> None:
        both = np.nan_to_num(np.stack([first, second]), posinf=0, neginf=0).astype(float)
        self._rows += len(first)
        self._flips += ((first > self._threshold) != (second > self._threshold)).sum(axis=0)
        self._sums += both.sum(axis=1)
        self._powers += (both**2).sum(axis=1)
        squares, sizes = (both[0] - both[1]) ** 2, (both**2).sum(axis=0)
        self._squares += squares.sum(axis=0)
        self._by_input.append(
            np.mean([_relative(squares[:, c].sum(1), sizes[:, c].sum(1)) for c in self._columns], 0)
        )
        for number, columns in enumerate(self._columns):
            joined = np.hstack(list(both[:, :, columns][:, :, :_WIDEST]))
            self._products[number] += joined.T @ joined

    @property
    def by_neuron(self) -> tuple[np.ndarray, np.ndarray]:
        """The relative difference, and the share of inputs that turn on only one of the two."""
        return _relative(self._squares, self._powers.sum(axis=0)), self._flips / self._rows

    @property
    def weights(self) -> np.ndarray:
        """Each neuron's difference on its layer's scale, so that no nearly dead one leads."""
        scales = [np.full(c.stop - c.start, self._powers[:, c].mean()) for c in self._columns]
        return _relative(self._squares, np.concatenate(scales))

    @property
    def by_input(self) -> np.ndarray:
        return np.concatenate(self._by_input)

    def by_layer(self, number: int) -> tuple[float, float, float]:
        """As `by_neuron`, and the linear CKA, which is 1 even if the neurons are only reordered."""
        columns = self._columns[number]
        means = self._sums[:, columns][:, :_WIDEST].ravel() / self._rows
        covariance = self._products[number] / self._rows - np.outer(means, means)
        (own, shared), (_, other) = (np.hsplit(half, 2) for half in np.vsplit(covariance, 2))
        scale = np.linalg.norm(own) * np.linalg.norm(other)
        return (
            float(_relative(self._squares[columns].sum(), self._powers[:, columns].sum())),
            float(self._flips[columns].mean() / self._rows),
            float(np.linalg.norm(shared) ** 2 / scale) if scale else 1.0,
        )


def _relative(squares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The relative difference: 0 for equal responses, 1 if one is silent or they never coincide."""
    return np.sqrt(squares / np.maximum(sizes, 1e-300))
