"""What an objective may offer beyond `runs` and `judge`. The engine knows it by these alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from fuzzer.criteria.coverage import CoverageMap, CriterionCoverage
from fuzzer.graph.risks import Risks
from fuzzer.objectives import Cause, Results
from fuzzer.outputs.agreement import Agreement
from fuzzer.outputs.heads import Scores
from fuzzer.properties.formula import Claim
from fuzzer.targets.model import Model
from mutators.device import Array, Batch


@runtime_checkable
class Anchored(Protocol):
    """An objective that compares an input with its seed."""

    def anchor(self, seeds: Batch, labels: np.ndarray | None) -> Batch:
        """Give what it needs to know of each seed, in NumPy. `WRONG` marks a seed to leave out."""


@runtime_checkable
class Recalling(Protocol):
    """An objective that holds a replayed finding to what its seed gave when it was found."""

    def recalled(self, details: Mapping[str, Any]) -> Batch:
        """Give the facts that a finding's details keep."""


@runtime_checkable
class NamesGoals(Protocol):
    """An objective that has a name for each column of its distances."""

    goal_names: list[str]


@runtime_checkable
class HasNotes(Protocol):
    """An objective that tells the user what it will test, as a title and a line for each note."""

    notes: Sequence[tuple[str, str]]


@runtime_checkable
class Traceable(Protocol):
    """If `is_pure`, JAX compiles its `judge`, which then keeps no state and reads no values."""

    is_pure: bool


@runtime_checkable
class SuggestsCoverage(Protocol):
    """An objective that knows better outputs to measure novelty on than the logits."""

    coverage: list[str]


@runtime_checkable
class Differentiable(Protocol):
    """The models' gradients can descend its distances, if it `has_gradients`."""

    @property
    def has_gradients(self) -> bool: ...

    def cotangents(self, results: Results, goals: Array) -> Sequence[Batch]:
        """Give, for each run, the slope of each row's goal in its tensors, to a positive factor."""


@runtime_checkable
class HasShortcuts(Protocol):
    """An objective that has the distances of some goals for far less than a whole run."""

    shortcuts: Mapping[int, str]
    """By goal, the output that is its distance. Its pullback is the slope in one-hot tokens."""

    def by_shortcut(self, batch: Batch, goal: int) -> np.ndarray:
        """Give each row's distance, with 0 where only a whole run can tell."""


@runtime_checkable
class HasBoundary(Protocol):
    """An objective that compares twins, which differ in a thin sheet around the decision
    boundary."""

    plain_goals: list[str]
    """The first goals, which ask for any failure. The rest ask for a larger margin."""
    twin_dtype: np.dtype | None
    """What the twin rounds its input to, if that is half precision."""
    noise: float | None
    """How far the twins' leads usually differ; None if no output is a decision."""

    def ridge(self, results: Results, goals: Array) -> tuple[Array, Array, Batch]:
        """Give each twin's lead of one class over another, and the cotangents of the first's."""


@runtime_checkable
class SeeksCoverage(Protocol):
    """An objective whose goals are the open targets of a coverage criterion, if it has a
    `gauge`."""

    gauge: CriterionCoverage | None
    criterion: CoverageMap | None

    def distances(self, results: Results, targets: np.ndarray) -> np.ndarray:
        """Give the distance of each row from its own target."""


@runtime_checkable
class Explained(Protocol):
    """An objective that tells its failures apart."""

    def explain(self, row: Batch, results: Results) -> list[Cause]:
        """Give each way in which the batch of one `row` fails."""


@runtime_checkable
class Comparing(Protocol):
    """An objective that compares outputs, and has nothing else to say of a row whose outputs are
    not finite."""

    compared: Sequence[str]
    """The names of the quantities in a verdict's `differences`, which a campaign reports."""
    uncompared: Sequence[str]
    """The outputs that no verdict covers, each with the reason."""

    def non_finite_cause(self, run: int, row: Batch) -> Cause:
        """Name the failure of a row for which that run's outputs are not finite."""


@runtime_checkable
class WatchesRisks(Protocol):
    """An objective whose first goals are the model's risky operations.

    Triage traces its failures back through the graph, and interval bounds can prove it.
    """

    risks: Risks
    goal_names: list[str]
    outputs: list[str]
    """The float tensors that the model gives."""
    entrances: list[str]
    """The tensors whose gradients must be finite too."""


@runtime_checkable
class Quoting(Protocol):
    """An objective that reads a model's outputs as something said."""

    def saying(self, results: Results) -> Any:
        """Give what the model said for one row: a quotation, or tokens."""


@runtime_checkable
class Tabulating(Protocol):
    """An objective that can sum up a `--sweep`."""

    def tabulate(self, failing: np.ndarray) -> dict[str, Any]:
        """Count the failures. `failing` says for each seed and goal whether it fails as it is."""


@dataclass(frozen=True)
class Obligation:
    """Something that an oracle has to prove of every input around a seed."""

    claim: Claim | str
    """A formula of the condition language, parsed or as text."""
    model: Model | None = None
    """Another model than the one under test."""


@runtime_checkable
class Provable(Protocol):
    """Oracles can prove that a seed cannot fail it."""

    def obligations(self, facts: Batch | None) -> Sequence[Obligation]:
        """Give claims that together rule out any failure. `facts` are those of one seed."""


@runtime_checkable
class Agreeing(Protocol):
    """An objective that fails exactly where two models differ, which a prover can rule out."""

    def agreements(self) -> Mapping[tuple[int, int], Agreement]:
        """Give the rule for each pair of runs."""


@runtime_checkable
class KeepsClass(Protocol):
    """If it has a `classifier`, it fails exactly when that decision changes, or becomes `target`.
    That can be proved for many seeds at once."""

    classifier: Scores | None
    target: int | None
