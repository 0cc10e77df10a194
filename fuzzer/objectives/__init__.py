"""What counts as breaking a model, and how close an input comes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from fuzzer.targets import as_given
from fuzzer.targets.batching import joined_rows
from fuzzer.targets.model import Model
from mutators.device import Array, Batch, Device, flat, row_count, take_rows

Results = Sequence[Batch]
"""The tensors of each run. For an `Anchored` objective, the facts of each row's seed follow."""

NON_FINITE = "non-finite output"
WRONG = "(wrong)"
"""The fact that marks a seed which the model gets wrong as it is."""
UNANSWERED = "(unanswered)"
"""The fact that marks a seed which raises or gives NaN, so that nothing can be compared with it."""
RESTART_NOISE = "(restart noise)"
"""A number from 0 to 1 for each row, which an attack may add to the first run's tensors. Any but 0
asks for the distance along another way than the nearest, such as to another class."""
UNCHANGED = "(unchanged)"
"""Among the first run's tensors if every row is a seed as it was given."""
READING = "(reading) "
"""It starts the name of what a check has computed from a run's tensors, and keeps beside them."""


@dataclass(frozen=True)
class Run:
    """One pass that an objective needs for each input."""

    tensors: Sequence[str]
    transform: Callable[[Batch], Batch] | None = None
    model: Model | None = None
    """Another model than the one under test."""
    as_written: bool = False
    """Whether to keep the runtime from rewriting the graph, which is slower but hides nothing."""
    back: Callable[[Batch], Batch] | None = None
    """Carries gradients back through `transform`. Without it, they pass unchanged."""
    among: Batch | None = None
    """The other rows of the batch, if each input is to be run in a call of its own."""

    def inputs(self, batch: Batch) -> Batch:
        return self.transform(batch) if self.transform else batch

    def on(self, model: Model, batch: Batch, names: Sequence[str]) -> Batch:
        """Give the named tensors, and `RAISED` if any row fails to run."""
        model, batch = self.model or model, self.inputs(batch)
        given = {as_given(name): rows for name, rows in batch.items() if as_given(name) in names}
        names = [name for name in names if name not in given]
        if self.among is not None:
            return model.attempt_among(batch, self.among, names) | given
        return model.attempt(batch, names, self.as_written) | given

    def completed(self, cause: "Cause", row: Batch, device: Device) -> "Cause":
        """Add to a cause what this run gave its model beyond the batch of one `row`."""
        partner = device.fetch_batch(self.inputs(row)) if self.transform else None
        company = Company(device.fetch_batch(self.among), 0) if self.among else None
        return replace(cause, partner=partner, company=company)


@dataclass(frozen=True)
class Verdict:
    failed: Array
    """One boolean per row."""
    distances: Array
    """Per row, or per row and goal: positive while there is a way to go. Only ratios matter."""
    signatures: Array | None = None
    """One integer per row; failures that differ in it may differ in their cause."""
    margins: Array | None = None
    """Per row: how badly it fails. An objective that `is_ranked` keeps the worst finding."""
    differences: Array | None = None
    """For each of a `Comparing` objective's quantities, and each row. Negative where unknown."""

    def mapped(self, move: Callable[[Array], Array]) -> "Verdict":
        """Give the same verdict with each of its arrays moved."""
        optional = self.signatures, self.margins, self.differences
        moved = (None if each is None else move(each) for each in optional)
        return Verdict(move(self.failed), move(self.distances), *moved)


@dataclass(frozen=True)
class Company:
    """The other rows of a batch, and the place that an input has among them."""

    others: Batch
    place: int

    def around(self, row: Batch) -> Batch:
        before, after = slice(self.place), slice(self.place, None)
        return joined_rows([take_rows(self.others, before), row, take_rows(self.others, after)])


@dataclass(frozen=True)
class Cause:
    name: str
    """The same for every input that fails in this way, in every run."""
    details: dict[str, Any] = field(default_factory=dict)
    goals: tuple[int, ...] = ()
    """The objective's goals that this failure reaches."""
    partner: Batch | None = None
    """The other input, if the failure is a pair's."""
    company: Company | None = None
    """The rest of the batch, if the failure needs one."""


class Objective(Protocol):
    """The least that an objective is. `traits.py` and `protocols.py` have all that it may add."""

    @property
    def runs(self) -> Sequence[Run]: ...

    def judge(self, *results: Batch) -> Verdict: ...


def pull_back(
    objective: Objective, model: Model, batch: Batch, cotangents: Sequence[Batch]
) -> Batch:
    """Give the gradient at each float input, summed over the runs that have slopes."""
    total: Batch = {}
    for run, weights in zip(objective.runs, cotangents, strict=False):
        if weights:
            found = _pulled(run.model or model, run.inputs(batch), weights)
            for name, gradient in (run.back(found) if run.back else found).items():
                total[name] = total[name] + gradient if name in total else gradient
    return total


def _pulled(model: Model, batch: Batch, weights: Batch) -> Batch:
    """Pull back only the rows that have cotangents.

    With several models, each is the nearest to failing for only some rows.
    """
    if not model.device.is_host:
        return model.pullback(batch, weights)
    rows = np.flatnonzero(np.any([flat(each).any(axis=1) for each in weights.values()], axis=0))
    if len(rows) in (0, row_count(batch)):
        return model.pullback(batch, weights)
    found = model.pullback(take_rows(batch, rows), take_rows(weights, rows))
    gradients = {name: np.zeros_like(batch[name], each.dtype) for name, each in found.items()}
    for name, each in found.items():
        gradients[name][rows] = each
    return gradients


def executions_per_input(objective: Objective) -> int:
    own = (run for run in objective.runs if run.model is None)
    return max(1, sum(1 + (row_count(run.among) if run.among else 0) for run in own))
