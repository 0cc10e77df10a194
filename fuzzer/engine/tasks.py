"""The plain data that passes between the coordinator and a worker."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.inputs.sizes import Size
from fuzzer.processes import ProcessFailure
from mutators.device import Batch, take_rows

SEED_STAGE = "seed"
INHERITED = "inherited"
"""The stage that runs an earlier campaign's inputs as they are."""


@dataclass(frozen=True)
class Task:
    """One step. Its arrays have one row per parent."""

    step: int
    stage: str
    """The strategy: a mutator, an attack, `SEED_STAGE` or `INHERITED`."""
    inputs: int
    """How many inputs the step may try."""
    parents: Batch
    seeds: np.ndarray
    centres: Batch
    """The parents' original seeds."""
    vectors: np.ndarray
    records: np.ndarray
    """The least distances so far for the parents' seeds."""
    facts: Batch | None
    """What the objective knows of those seeds."""
    threshold: float = 0.0
    quota: int = 0
    """How many novel mutants to bring back."""
    goals: np.ndarray | None = None
    """For an attack: the goal that each parent descends."""
    stalled: np.ndarray | None = None
    """For an attack: whether the last descent got stuck, so that this one starts elsewhere."""
    turns: np.ndarray | None = None
    """For an attack: how many descents each goal has had."""
    opening: int = 0
    """If it is the seeds' first turn: how many have had theirs after it."""
    seconds: float = math.inf
    """The time after which an attack must end its turn."""
    size: Size | None = None
    """To which the parents are resized, if it is a step of the size stage."""


@dataclass(frozen=True)
class Candidates:
    """Inputs that are new, or closer to failing than any before."""

    inputs: Batch
    origins: np.ndarray
    """The row of each one's parent in the task."""
    vectors: np.ndarray
    distances: np.ndarray
    gaps: np.ndarray
    """The distance to the nearest entry; 0 for a candidate that is not new."""

    def only(self, rows: np.ndarray) -> "Candidates":
        columns = self.origins, self.vectors, self.distances, self.gaps
        return Candidates(take_rows(self.inputs, rows), *(column[rows] for column in columns))


@dataclass(frozen=True)
class Suspects:
    """Inputs that failed in their batch, at most one per parent and signature: the first, or
    the one with the largest margin."""

    inputs: Batch
    origins: np.ndarray
    signatures: np.ndarray
    margins: np.ndarray
    """Zero where the objective gives none."""
    executions: int
    """How far into the step they failed."""
    places: np.ndarray
    """The row that each one had in its batch."""
    batch_size: int
    neighbours: Batch
    """The first rows of that batch, if they are small."""


@dataclass(frozen=True)
class Result:
    executions: int
    candidates: Candidates
    suspects: list[Suspects]
    accidents: Sequence[ProcessFailure] = ()
    """The ways in which an isolated model has died."""
    differences: np.ndarray | None = None
    seconds: float = 0.0
    outcome: str = ""
    """What became of the task's size."""
    raising_calls: int = 0
    """How many calls raised, or 0 if they were not counted."""
