"""The coverage objective: nothing fails, and each goal is a target that is not yet covered."""

import numpy as np

from fuzzer.criteria.criteria import Criterion
from fuzzer.objectives import Results, Run, Verdict
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.traits import Traits
from fuzzer.outputs.measures import TINY
from fuzzer.targets.outputs import output_sizes
from mutators.device import Batch, flat, row_count

_SHARPNESS = 20.0


class Exploration:
    """Raise a coverage criterion. The corpus is the resulting test set."""

    traits = Traits(spans_magnitudes=True, has_findings=False)

    def __init__(self, context: ObjectiveContext) -> None:
        self.gauge = gauge = context.gauge
        self.has_gradients = bool(gauge and context.model.has_gradients)
        self.runs = [Run(list(output_sizes(context.model)))]
        self.criterion = gauge.new_map() if gauge else None
        if gauge and self.criterion:
            self.neurons = gauge.neurons
            self.runs = [Run([*self.neurons.after, *self.neurons.before])]
            sizes = f"{len(self.criterion.hit):,} targets on {self.neurons.count:,} neurons"
            self.notes = [("Raising", f"{gauge.name} coverage, of {sizes}")]

    def judge(self, *results: Batch) -> Verdict:
        rows = row_count(results[0])
        return Verdict(np.zeros(rows, bool), np.zeros((rows, 0)))

    def distances(self, results: Results, targets: np.ndarray) -> np.ndarray:
        """Give the distance of each row from its own target."""
        assert isinstance(self.criterion, Criterion)
        values = self.neurons.values(results[0])
        own = self.criterion.targets(values)[
            np.arange(len(targets)), targets // self.criterion.depth
        ]
        return np.where(own == targets, 0, abs(self._lacking(results[0], values, targets)) + TINY)

    def cotangents(self, results: Results, goals: np.ndarray) -> list[Batch]:
        """Point each row toward its target. `goals` are one target for each row, or several."""
        assert isinstance(self.criterion, Criterion)
        tensors, neurons = results[0], self.neurons
        values = neurons.values(tensors)
        rows, cotangents = np.arange(len(values)), np.zeros_like(values)
        for targets in goals.reshape(len(rows), -1).T:
            way = np.sign(self._lacking(tensors, values, targets))
            cotangents[rows, targets // self.criterion.depth] -= way
        found = neurons.spread(cotangents, tensors)
        if self.criterion.is_rivalry or neurons.rules.scaled:
            weight = 1.0 if self.criterion.is_rivalry else neurons.rules.threshold
            for layer, columns in zip(neurons.hidden, neurons.hidden_columns, strict=True):
                pull = -weight * cotangents[:, columns].sum(axis=1, keepdims=True)
                found[layer.before] = found[layer.before] + (
                    pull * _strongest(flat(tensors[layer.after]))
                ).reshape(found[layer.before].shape)
        return [found]

    def _lacking(self, tensors: Batch, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Give what each target's neuron lacks. One that is off counts by its pre-activation."""
        assert isinstance(self.criterion, Criterion)
        neurons = self.neurons
        own = np.arange(len(targets)), targets // self.criterion.depth
        below = np.minimum(neurons.inputs(tensors)[own], 0) * (values[own] == 0)
        if neurons.rules.scaled:
            spans = np.hstack([neurons.scale(flat(tensors[name]))[1] for name in neurons.after])
            below = below / spans[own[0], neurons.layer_numbers()[own[1]]]
        return self.criterion.aims(targets, values) - values[own] - below


def _strongest(values: np.ndarray) -> np.ndarray:
    """Weights on the few neurons near the layer's top, which sum to 1."""
    top = values.max(axis=1, keepdims=True)
    weights = np.exp(_SHARPNESS * (values - top) / (abs(top) + TINY))
    return weights / weights.sum(axis=1, keepdims=True)
