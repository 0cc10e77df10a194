"""Linear bounds on a perceptron's margins, over a batch of boxes, as in CROWN."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fuzzer.verification.perceptrons.bins import Bins
from fuzzer.verification.perceptrons.reading import Perceptron

_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Form:
    """A lower bound in each box: a constant, plus the value of one bin in each column."""

    constant: np.ndarray
    values: np.ndarray
    most: np.ndarray
    """Per bin: the most that its term may be, as `values` are the least."""
    gaps: np.ndarray | float = 0.0
    """Per box and column: how much of the bound's looseness comes from that column's width."""

    def __add__(self, other: "Form") -> "Form":
        return Form(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True, eq=False)
class Neurons:
    """One hidden layer, whose inputs lie from `low` to `high`, as [box, neuron]."""

    model: Perceptron
    low: np.ndarray
    high: np.ndarray

    @cached_property
    def outputs(self) -> np.ndarray:
        ends = self.model.activate(np.stack([self.low, self.high]))
        return ends + self.model.rounding * abs(ends) * np.array([-1, 1])[:, None, None]

    @cached_property
    def size(self) -> np.ndarray:
        return abs(self.outputs).max(axis=0)

    @cached_property
    def slopes(self) -> np.ndarray:
        """The least and the greatest derivative."""
        kind, low, high = self.model.activation, self.low, self.high
        if kind in ("identity", "relu"):
            return (
                np.stack([low >= 0, high > 0]) * 1.0 if kind == "relu" else np.ones((2, *low.shape))
            )
        distances = np.stack([np.maximum(-low, high), abs(np.clip(0, low, high))])
        tails = np.exp(-distances * (2 if kind == "tanh" else 1))
        return tails / (1 + tails) ** 2 * (4 if kind == "tanh" else 1)

    @cached_property
    def lines(self) -> tuple[np.ndarray, np.ndarray]:
        """The slopes and the intercepts of a line below the activation, and of one above it."""
        low, high = self.low, self.high
        if self.model.activation == "relu":
            chord = np.where(low >= 0, 1, high.clip(0, None) / (high - low + _TINY))
            slopes = np.stack([high > -low, chord])
            intercepts = np.stack([0 * low, chord * -low.clip(None, 0)])
        else:
            slopes = self.slopes[[0, 0]]
            intercepts = self.outputs - slopes * np.stack([low, high])
        room = self.model.rounding * (self.size + slopes.max(axis=0) * np.maximum(-low, high))
        return slopes, intercepts + np.stack([-room, room])


class Bounds:
    """Of one copy of the model."""

    def __init__(self, bins: Bins, boxes: np.ndarray, copy: int) -> None:
        self._bins, self._boxes, self._model = bins, boxes, bins.model
        self._is_own = np.isin(np.arange(len(bins.sources)), bins.copies[copy])

    @cached_property
    def terms(self) -> np.ndarray:
        """Enclose what each column adds to the first layer, as [end, box, column, neuron]."""
        terms = self._bins.ends(self._boxes, *self._bins.terms)
        terms[:, :, ~self._is_own] = 0
        return terms

    @cached_property
    def first(self) -> np.ndarray:
        """Enclose the first layer's sums."""
        bias = self._model.layers[0][1]
        room = self._model.rounding * abs(bias)
        return self.terms.sum(axis=2) + np.stack([bias - room, bias + room])[:, None]

    @cached_property
    def hidden(self) -> list[Neurons]:
        return hidden_layers(self._model, self.first) if self._model.layers[1:] else []

    def below(self, direction: np.ndarray) -> Form:
        """Bound a weighted sum of the margins from below."""
        model, bins = self._model, self._bins
        factors, constant, looseness = direction[None], np.zeros(len(self._boxes)), np.zeros((1, 1))
        for neurons, (weights, bias) in zip(self.hidden[::-1], model.layers[::-1], strict=False):
            sizes = neurons.size @ abs(weights) + abs(bias)
            constant += factors @ bias - model.rounding * (abs(factors) * sizes).sum(axis=1)
            factors, (slopes, intercepts) = factors @ weights.T, neurons.lines
            constant += (factors * np.where(factors > 0, *intercepts)).sum(axis=1)
            gap = (
                abs(factors)
                * (intercepts[1] - intercepts[0])
                / (neurons.high - neurons.low + _TINY)
            )
            passed = np.broadcast_to(looseness, sizes.shape) @ abs(weights.T) * neurons.slopes[1]
            factors, looseness = factors * np.where(factors > 0, *slopes), gap + passed
        weights, bias = model.layers[0]
        constant += factors @ bias - model.rounding * (abs(factors) @ abs(bias))
        is_own, on_features = self._is_own[bins.column], factors @ weights.T
        # The features' own weights may cancel, but the roundings of their products do not.
        sizes = abs(bins.middle) @ (abs(weights) @ abs(factors.T))
        middle, radius = bins.middle @ on_features.T, bins.radius @ abs(on_features.T)
        room = radius + 2 * model.rounding * (sizes + bins.radius @ (abs(weights) @ abs(factors.T)))
        gaps = self.blame(looseness) if self.hidden else 0.0
        return Form(constant, (middle - room).T * is_own, (middle + room).T * is_own, gaps)

    def blame(self, weights: np.ndarray) -> np.ndarray:
        """Weigh the widths that each column gives to the first layer's neurons."""
        return np.einsum("bcn,bn->bc", self.terms[1] - self.terms[0], weights)


def hidden_layers(model: Perceptron, first: np.ndarray) -> list[Neurons]:
    """Enclose each hidden layer by intervals, from those of the first."""
    layers = [Neurons(model, *first)]
    for weights, bias in model.layers[1:-1]:
        (low, high), size = layers[-1].outputs, layers[-1].size
        middle = (low / 2 + high / 2) @ weights + bias
        radius = ((high - low) / 2 + model.rounding * size) @ abs(weights)
        radius += model.rounding * abs(bias)
        layers.append(Neurons(model, middle - radius, middle + radius))
    return layers
