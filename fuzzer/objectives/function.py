"""The user's own objective or relation, as one function of whole batches."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.errors import InputError, as_input_error
from fuzzer.objectives import Results, Run, Verdict
from fuzzer.objectives.claims import input_tensors
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.outputs.measures import TINY, Gap
from fuzzer.targets import RAISED
from fuzzer.targets.model import Model
from fuzzer.targets.outputs import output_sizes
from fuzzer.targets.texts import decode_text
from mutators.device import Array, Batch, flat, row_count

_EXTRAS = ("seeds", "seed_outputs", "labels")


class FunctionObjective:
    """The objective that a user's function states.

    `function(inputs, outputs)` gives True, or a negative number, for each row that fails.

    It may also ask for `seeds`, `seed_outputs` and `labels` by those names.
    """

    def __init__(self, function: Callable[..., Any], name: str, context: ObjectiveContext) -> None:
        self._function, self._name, self._context = function, name, context
        self._inputs = input_tensors(context.domain)
        self._asked = [each for each in inspect.signature(function).parameters if each in _EXTRAS]
        if "labels" in self._asked and context.labels is None:
            raise InputError(f"{name} takes `labels`, and the seeds have none. Give --labels.")
        self.runs = [Run([*output_sizes(context.model), *self._inputs])]

    def anchor(self, seeds: Batch, labels: np.ndarray | None) -> Batch:
        """Labels may be text, which no device holds, so each seed carries only their place."""
        facts: Batch = {}
        if {"seeds", "seed_outputs"} & set(self._asked):
            found = self._context.results(self.runs[0], seeds)
            del found[RAISED]
            facts = self._context.model.device.fetch_batch(found)
        if "labels" in self._asked and labels is not None:
            self._labels = np.unique(np.asarray(self._context.labels))
            facts["(labels)"] = np.searchsorted(self._labels, labels)
        return facts

    def judge(self, *results: Batch) -> Verdict:
        (tensors, facts), model = results, self._context.model
        extras: dict[str, Callable[[], Any]] = {
            "seeds": lambda: self._presented(facts),
            "seed_outputs": lambda: _outputs(model, facts),
            "labels": lambda: self._labels[model.device.fetch(facts["(labels)"])],
        }
        asked = {name: extras[name]() for name in self._asked}
        with as_input_error(f"The objective {self._name} failed", "Repair the function."):
            said = self._function(self._presented(tensors), _outputs(model, tensors), **asked)
        if isinstance(said, Verdict):
            return said
        slack = _slack(said, self._name, row_count(tensors), true_is_fine=False)
        distances = np.where(slack < 0, 0, np.maximum(slack, TINY))
        return Verdict(model.device.put(slack < 0), model.device.put(distances))

    def _presented(self, tensors: Batch) -> Any:
        domain, device = self._context.domain, self._context.model.device
        pairs = zip(domain.inputs, self._inputs, strict=True)
        return domain.present({s.name: device.fetch(tensors[t]) for s, t in pairs})


@dataclass(frozen=True)
class Holds:
    """A relation's own rule for the outputs before and after its transform."""

    function: Callable[[Any, Any], Any]
    name: str
    runs: tuple[int, int]
    model: Model
    has_gradients = False

    def gap(self, results: Results) -> Gap:
        with as_input_error(f"The relation {self.name} failed", "Repair its `holds`."):
            said = self.function(*(_outputs(self.model, results[run]) for run in self.runs))
        slack = _slack(said, self.name, row_count(results[0]), true_is_fine=True)
        excess = self.model.device.put(np.where(slack < 0, -slack, -slack - TINY))
        return Gap(excess, 0 * excess)

    def cotangents(self, results: Results, chosen: Array) -> Iterator[tuple[int, Batch]]:
        return iter(())

    def details(self, results: Results) -> dict[str, Any]:
        answers = []
        for side, run in zip(("input", self.name), self.runs, strict=True):
            found = {
                n: self.model.device.fetch(results[run][n]).ravel()
                for n in output_sizes(self.model)
            }
            shown = {n: " ".join(f"{v:.6g}" for v in values[:10]) for n, values in found.items()}
            answers.append({"of": side, "outputs": shown})
        return {"effect": "difference", "answers": answers}


def _outputs(model: Model, tensors: Batch) -> Any:
    found: Batch = {name: model.device.fetch(tensors[name]) for name in output_sizes(model)}
    if not found:
        texts = model.target.traits.texts
        found = {name: list(map(decode_text, tensors[name])) for name in sorted(texts)}
    return found if len(found) != 1 else next(iter(found.values()))


def _slack(said: Any, name: str, rows: int, true_is_fine: bool) -> np.ndarray:
    """Negative for a row that fails. Of several values for one row, the worst counts."""
    values = np.asarray(said)
    if values.shape[:1] != (rows,) or values.dtype.kind not in "fiub" or not values.size:
        raise InputError(
            f"{name} gave {values.dtype}{list(values.shape)} for a batch of {rows}. "
            "It must give one boolean or one number per row."
        )
    if values.dtype.kind == "b":
        values = np.where(values == true_is_fine, np.inf, -1.0)
    return flat(values.astype(float)).min(axis=1)
