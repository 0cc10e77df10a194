"""A lowered network as class scores, and problems that ask whether its class can change."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fuzzer.errors import InputError
from fuzzer.outputs.decision import main_scores
from fuzzer.outputs.heads import Scores
from fuzzer.targets.model import Model
from fuzzer.verification.networks.curves import SIGMOID
from fuzzer.verification.networks.lowering import Lowered, lower
from fuzzer.verification.networks.network import ZERO, Affine, Network, Rows
from fuzzer.verification.networks.problem import Problem
from fuzzer.verification.networks.regions import Regions
from fuzzer.verification.networks.softmax import SOFTMAX_TIE
from mutators.device import Batch

_ROWS_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class Classifier:
    lowered: Lowered
    scores: np.ndarray
    """A neuron per class. A lone score is the second class's, against its cut for the first."""
    margin: float
    """By how much one score must lead another for the model's outputs to show it."""
    cut: float | None
    """Above which the last output means the second class; None if the greatest one decides."""

    @classmethod
    def of(
        cls,
        model: Model,
        samples: Batch,
        head: Scores | None = None,
        units: np.ndarray | float = 1.0,
    ) -> "Classifier":
        """Lower a model. `head` is the output that decides, by default its main one."""
        head = head or main_scores(model)
        if head.shape[0] > 1:
            raise InputError(
                f"{head.name} of {model.name} decides {head.width} labels at once, so it has no "
                "one class. If only its greatest score counts, give --labels with one class each."
            )
        lowered = lower(model, samples, [head.name], units)
        neurons, network = lowered.outputs[head.name], lowered.network
        if len(neurons) > 1 and head.threshold is None:
            return cls(lowered, neurons, SOFTMAX_TIE if lowered.softmaxed else 0.0, None)
        base, score, cut, margin = ZERO, int(neurons[-1]), head.cut, 0.0
        if head.are_probabilities and (lowered.softmaxed or network.kinds[score] == SIGMOID):
            cut, margin = head.cut_in_logits, SOFTMAX_TIE / max(4 * cut * (1 - cut), 1e-9)
            if lowered.softmaxed:
                base = int(neurons[0])
            else:
                score = int(network.packed.left[score])
        if cut:
            bias = np.full((1, 1), cut)
            shifted = Affine(np.array([[base]]), np.ones((1, 1, 1)), bias, abs(bias), 2)
            base = network.size
            lowered = replace(lowered, network=Network(network.inputs, (*network.layers, shifted)))
        return cls(lowered, np.array([base, score]), margin, head.cut)

    @property
    def network(self) -> Network:
        return self.lowered.network

    def real_scores(self, row: np.ndarray) -> np.ndarray:
        """The real runtime's scores for one flat row, run alone."""
        (found,) = self.lowered.predict(row).values()
        return found if self.cut is None else np.array([np.float32(self.cut), found[-1]])

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """The real runtime's class for each flat row."""
        model = self.lowered.model
        found: list[np.ndarray] = []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            batch = self.lowered.batch(rows[start : start + _ROWS_AT_ONCE])
            found += map(model.device.fetch, model.run(batch, self.lowered.outputs).values())
        scores = np.concatenate(found).reshape(len(rows), -1)
        return scores.argmax(axis=1) if self.cut is None else (scores[:, -1] > self.cut) * 1

    def is_overtaken(self, row: np.ndarray, label: int, target: int | None) -> bool:
        """Whether the runtime prefers another class to `label`: the target, if there is one."""
        scores = self.real_scores(row)
        classes = np.sort([label, *self.rivals(label, target)])
        return bool(classes[scores[classes].argmax()] != label)

    def rivals(self, label: int, target: int | None) -> np.ndarray:
        others = np.delete(np.arange(len(self.scores)), label)
        return others if target is None else np.array([target])

    def pairs(self, label: int, target: int | None) -> np.ndarray:
        """[rival, 2]: the neurons whose difference must stay above the margin."""
        rivals = self.scores[self.rivals(label, target)]
        return np.stack(np.broadcast_arrays(self.scores[label], rivals), axis=1)

    def rows(self, labels: np.ndarray, target: int | None) -> Rows:
        """The margins to bound for a batch of regions, one region per label."""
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
