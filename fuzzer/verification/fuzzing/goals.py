"""How close rows come to meeting a formula on the real runtime, and which way is closer."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from fuzzer.graph.softmax import logits
from fuzzer.properties.evaluation import evaluate
from fuzzer.properties.formula import (
    Atom,
    Compare,
    Formula,
    Input,
    Output,
    atoms,
    reads_outputs,
    variables,
)
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.targets.outputs import output_sizes
from fuzzer.verification.running import flat_outputs

_NUDGE = 1e-6
_MOST_NUDGED_VALUES = 1 << 21


class Scored(NamedTuple):
    rows: np.ndarray
    outputs: np.ndarray
    scores: np.ndarray
    """At least 0 where the formula may be true, and lower the further it is from that."""


@dataclass(frozen=True, eq=False)
class Goal:
    model: Model
    region: Region
    formula: Formula

    def score(self, rows: np.ndarray) -> Scored:
        outputs = flat_outputs(self.model, self.region, rows, list(self._tensors))
        return Scored(rows, outputs, self._scores(rows, outputs))

    def slopes(self, scored: Scored, generator: np.random.Generator) -> np.ndarray:
        """Give each score's gradient in its row, by finite differences in the formula alone."""
        inputs, values = scored.rows.shape[1], np.hstack(scored[:2])
        most = max(_MOST_NUDGED_VALUES // values.size, 1)
        read = self._read if len(self._read) <= most else generator.choice(self._read, most, False)
        steps = _NUDGE * (abs(values[:, read]).max(axis=1, initial=0, keepdims=True) + _NUDGE)
        nudged = np.repeat(values[:, None], len(read), axis=1)
        nudged[:, np.arange(len(read)), read] += steps
        after = self._scores(*np.split(nudged.reshape(-1, values.shape[1]), [inputs], axis=1))
        slopes = np.zeros_like(values)
        slopes[:, read] = (after.reshape(len(values), -1) - scored.scores[:, None]) / steps
        slopes = np.nan_to_num(slopes).clip(-1 / _NUDGE, 1 / _NUDGE)
        return slopes[:, :inputs] + self._pulled_back(scored.rows, slopes[:, inputs:])

    def _pulled_back(self, rows: np.ndarray, cotangents: np.ndarray) -> np.ndarray:
        model, region, found = self.model, self.region, []
        copies, ends = region.copies(rows), np.cumsum(list(self._tensors.values()))[:-1]
        for copy, own in zip(copies, np.split(cotangents, len(copies), axis=1), strict=True):
            floats = {
                name: part.astype(np.float32).reshape(len(rows), *model.row_shape(name))
                for name, part in zip(self._tensors, np.split(own, ends, axis=1), strict=True)
                if model.info[model.graph.resolve(name)].is_float
            }
            batch = region.batch(copy)
            gradients = model.device.fetch_batch(model.pullback(batch, floats))
            found.append(region.rows({n: gradients.get(n, v * 0) for n, v in batch.items()}))
        if not region.varied:
            return found[0]
        is_shared = ~np.isin(np.arange(found[0].shape[1]), region.varied)
        return np.hstack([found[0] + found[1] * is_shared, found[1][:, list(region.varied)]])

    def _scores(self, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        outputs = np.log(np.maximum(outputs, 1e-300)) if self._takes_logs else outputs
        return evaluate(self.formula, rows, outputs).distance

    @cached_property
    def _read(self) -> np.ndarray:
        """The columns that the formula reads, of the inputs and then the outputs."""
        inputs, read = len(self.region.low), variables(self.formula)
        return np.unique([v.index + inputs * (not isinstance(v, Input)) for v in read]).astype(int)

    @cached_property
    def _is_about_order(self) -> bool:
        on_outputs = filter(reads_outputs, atoms(self.formula))
        return not self.region.varied and all(map(_compares_two_outputs, on_outputs))

    @cached_property
    def _tensors(self) -> dict[str, int]:
        """What stands for the outputs, with sizes. Logits keep the order, and do not saturate."""
        sizes, info = output_sizes(self.model, with_decisions=True), self.model.info
        before = {t: prod(info[t].shape) for t in logits(self.model.graph) if t in info}
        is_like = len(sizes) == 1 and list(before.values()) == list(sizes.values())
        return before if is_like and self._is_about_order and self.model.graph.ops else sizes

    @cached_property
    def _takes_logs(self) -> bool:
        """Whether the outputs are probabilities whose logits are out of sight."""
        usual = self.model.device.fetch_batch(self.model.usual_outputs).values()
        is_hidden = self._is_about_order and not self.model.graph.ops
        return is_hidden and all(((each >= 0) & (each <= 1)).all() for each in usual)


def _compares_two_outputs(atom: Atom) -> bool:
    if not isinstance(atom, Compare) or atom.sum.constant:
        return False
    weights = [weight for factor, weight in atom.sum.terms if isinstance(factor, Output)]
    return len(atom.sum.terms) == 2 and sorted(weights) == [-1, 1]
