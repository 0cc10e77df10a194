"""The coverage objective: nothing fails, and each goal is a cell that is not yet covered."""

import numpy as np

from fuzzer.criteria.criteria import Criterion
from fuzzer.objectives import Results, Run, Verdict
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.outputs.measures import TINY
from fuzzer.targets.outputs import output_sizes
from mutators.device import Batch, flat, row_count

_SHARPNESS = 20.0


class Exploration:
    def __init__(self, context: ObjectiveContext) -> None:
        self.gauge = gauge = context.gauge
        self.has_gradients = bool(gauge and context.model.has_gradients)
        self.runs = [Run(list(output_sizes(context.model)))]
        if gauge:
            self.neurons, self.cells = gauge.neurons, gauge.new_cells()
            self.runs = [Run([*self.neurons.after, *self.neurons.before])]
            sizes = f"{len(self.cells.hit):,} cells of {self.neurons.count:,} neurons"
            self.notes = [("Raising", f"{gauge.name} coverage, of {sizes}")]

    def judge(self, *results: Batch) -> Verdict:
        rows = row_count(results[0])
        return Verdict(np.zeros(rows, bool), np.zeros((rows, 0)))

    def distances(self, results: Results, cells: np.ndarray) -> np.ndarray:
        """Of each row from its own cell."""
        assert isinstance(self.cells, Criterion)
        values = self.neurons.values(results[0])
        own = self.cells.cells(values)[np.arange(len(cells)), cells // self.cells.depth]
        return np.where(own == cells, 0, abs(self._lacking(results[0], values, cells)) + TINY)

    def cotangents(self, results: Results, goals: np.ndarray) -> list[Batch]:
        """`goals` are one cell for each row, or several."""
        assert isinstance(self.cells, Criterion)
        tensors, neurons = results[0], self.neurons
        values = neurons.values(tensors)
        rows, cotangents = np.arange(len(values)), np.zeros_like(values)
        for cells in goals.reshape(len(rows), -1).T:
            way = np.sign(self._lacking(tensors, values, cells))
            cotangents[rows, cells // self.cells.depth] -= way
        found = neurons.spread(cotangents, tensors)
        if self.cells.is_rivalry or neurons.rules.scaled:
            weight = 1.0 if self.cells.is_rivalry else neurons.rules.threshold
            for layer, columns in zip(neurons.hidden, neurons.hidden_columns, strict=True):
                pull = -weight * cotangents[:, columns].sum(axis=1, keepdims=True)
                found[layer.before] = found[layer.before] + (
                    pull * _strongest(flat(tensors[layer.after]))
                ).reshape(found[layer.before].shape)
        return [found]

    def _lacking(self, tensors: Batch, values: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """What each cell's neuron has to gain. One that is off counts by its pre-activation."""
        assert isinstance(self.cells, Criterion)
        neurons = self.neurons
        own = np.arange(len(cells)), cells // self.cells.depth
        below = np.minimum(neurons.inputs(tensors)[own], 0) * (values[own] == 0)
        if neurons.rules.scaled:
            spans = np.hstack([neurons.scale(flat(tensors[name]))[1] for name in neurons.after])
            below = below / spans[own[0], neurons.layer_numbers()[own[1]]]
        return self.cells.aims(cells, values) - values[own] - below


def _strongest(cells: np.ndarray) -> np.ndarray:
    """Weights on the few cells near the layer's top, which sum to 1."""
    top = cells.max(axis=1, keepdims=True)
    weights = np.exp(_SHARPNESS * (cells - top) / (abs(top) + TINY))
    return weights / weights.sum(axis=1, keepdims=True)
