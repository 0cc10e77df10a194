"""What counts as breaking a model, and how close an input comes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from fuzzer.targets.model import Model
from mutators.device import Array, Batch


@dataclass(frozen=True)
class Run:
    """One pass that an objective needs for each input."""

    tensors: Sequence[str]
    transform: Callable[[Batch], Batch] | None = None
    model: Model | None = None
    """Another model than the one under test."""
    as_written: bool = False
    """Whether to keep the runtime from rewriting the graph, which is slower but hides nothing."""


@dataclass(frozen=True)
class Verdict:
    failed: Array
    """One boolean per row."""
    distances: Array
    """Per row, or per row and goal: positive while there is a way to go. Only ratios matter."""
    signatures: Array | None = None
    """One integer per row; failures that differ in it may differ in their cause."""


class Objective(Protocol):
    @property
    def runs(self) -> Sequence[Run]: ...

    def judge(self, *tensors: Batch) -> Verdict:
        """Takes one batch of tensors per run."""


@runtime_checkable
class Sloped(Protocol):
    """An objective with one plain run, whose distances the model's gradient can descend."""

    def slopes(self, tensors: Batch, goals: Array) -> Batch:
        """For each row, the slope of its goal's distance in the tensors, to a positive factor."""


def execute(
    objective: Objective, model: Model, batch: Batch, extra: Sequence[str] = ()
) -> list[Batch]:
    """The tensors of each run. The first run also reads `extra`."""
    results = []
    for run in objective.runs:
        inputs = run.transform(batch) if run.transform else batch
        results.append((run.model or model).run(inputs, (*run.tensors, *extra), run.as_written))
        extra = ()
    return results


def executions_per_input(objective: Objective) -> int:
    return max(1, sum(run.model is None for run in objective.runs))
