"""A lowered network as class scores, and problems that ask whether its class can change."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fuzzer.errors import InputError
from fuzzer.targets.model import Model
from fuzzer.targets.outputs import output_sizes
from fuzzer.verify.networks.lowering import Lowered, lower
from fuzzer.verify.networks.network import SIGMOID, ZERO, Network, Rows
from fuzzer.verify.networks.problem import Problem
from fuzzer.verify.networks.regions import Regions
from fuzzer.verify.networks.softmax import SOFTMAX_TIE
from mutators.device import Batch

_ROWS_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class Classifier:
    lowered: Lowered
    scores: np.ndarray
    """A cell per class. A single output is the second class's, against ZERO for the first."""
    margin: float
    """By how much one score must lead another for the model's outputs to show it."""
    threshold: float
    """Above which a single output means the second class."""

    @classmethod
    def of(cls, model: Model, samples: Batch, units: np.ndarray | float = 1.0) -> "Classifier":
        """From the widest of its outputs, preferring those that are not named as a loss."""
        sizes = output_sizes(model)
        if not sizes:
            raise InputError(f"{model.name} has no output that could hold class scores.")
        name = max(sizes, key=lambda name: ("loss" not in name.lower(), sizes[name]))
        lowered = lower(model, samples, [name], units)
        cells, network = lowered.outputs[name], lowered.network
        if len(cells) > 1:
            return cls(lowered, cells, SOFTMAX_TIE if lowered.softmaxed else 0.0, 0.0)
        if network.kinds[cells[0]] == SIGMOID:
            logit = int(network.packed.left[cells[0]])
            return cls(lowered, np.array([ZERO, logit]), SOFTMAX_TIE, 0.5)
        return cls(lowered, np.array([ZERO, cells[0]]), 0.0, 0.0)

    @property
    def network(self) -> Network:
        return self.lowered.network

    def real_scores(self, row: np.ndarray) -> np.ndarray:
        """From the real runtime, for one flat row alone."""
        (found,) = self.lowered.predict(row).values()
        return found if len(found) > 1 else np.array([self.threshold, found[0]])

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """The real runtime's class for each flat row."""
        model = self.lowered.model
        found: list[np.ndarray] = []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            batch = self.lowered.batch(rows[start : start + _ROWS_AT_ONCE])
            found += map(model.device.fetch, model.run(batch, self.lowered.outputs).values())
        scores = np.concatenate(found).reshape(len(rows), -1)
        return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > self.threshold) * 1

    def is_overtaken(self, row: np.ndarray, label: int, target: int | None) -> bool:
        """Whether the runtime prefers another class to `label`: the target, if there is one."""
        scores = self.real_scores(row)
        classes = np.sort([label, *self.rivals(label, target)])
        return bool(classes[scores[classes].argmax()] != label)

    def rivals(self, label: int, target: int | None) -> np.ndarray:
        others = np.delete(np.arange(len(self.scores)), label)
        return others if target is None else np.array([target])

    def pairs(self, label: int, target: int | None) -> np.ndarray:
        """[rival, 2]: the cells whose difference must stay above the margin."""
        rivals = self.scores[self.rivals(label, target)]
        return np.stack(np.broadcast_arrays(self.scores[label], rivals), axis=1)

    def rows(self, labels: np.ndarray, target: int | None) -> Rows:
        """For a batch of regions, one per label."""
        pairs = np.stack([self.pairs(label, target) for label in labels])
        return Rows.of(np.arange(len(labels))[:, None], pairs[..., 0], pairs[..., 1])

    def problem(
        self,
        region: Regions,
        label: int,
        target: int | None,
        confirm: Callable[[np.ndarray], np.ndarray | None],
        whole: np.ndarray | None = None,
    ) -> Problem:
        goals = list(self.pairs(label, target)[:, None])
        whole = np.zeros(self.network.inputs, bool) if whole is None else whole
        return Problem(self.network, region, goals, whole, confirm, self.margin)
