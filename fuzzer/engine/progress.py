"""What a campaign tells of itself: now, over time, and by stage."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from corpus.history import History
from corpus.schema import Finding
from corpus.store import Store
from fuzzer.processes import ProcessFailure
from fuzzer.record import Record

_LATER, _LEAST_GAP = 1.15, 0.02  # Points are dense at first, when most happens.


@dataclass(frozen=True)
class Progress:
    executions: int
    seconds: float
    corpus_size: int
    findings: int
    broken: int
    closest: tuple[str, float] | None
    """The open goal that is nearest to failing, and its distance."""
    coverage: dict[str, Any] | None


class Observer(Protocol):
    """Hears only of what is already on disk."""

    def found(self, finding: Finding) -> None: ...

    def advanced(self, progress: Progress) -> None: ...


def largest_of(records: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Give the largest difference that any of the records has for each output."""
    largest: dict[str, float] = {}
    for record in records:
        largest |= {name: max(size, largest.get(name, 0.0)) for name, size in record.items()}
    return largest


class Stats:
    def __init__(self, store: Store, record: Record) -> None:
        self._history = History.of(store.array("history"))
        self._payoff = record.payoff
        self._accidents = record.accidents
        self._largest = record.largest_differences
        self._on_seeds = {name: Counter(each) for name, each in record.seed_differences.items()}
        self._next = 0.0

    def meta(self) -> dict[str, Any]:
        return {
            "payoff": self._payoff,
            "accidents": self._accidents,
            "largest_differences": self._largest,
            "seed_differences": {name: dict(each) for name, each in self._on_seeds.items()},
        }

    def state(self) -> dict[str, np.ndarray]:
        return {"history": self._history.table}

    def credit(self, stage: str, executions: int, admitted: int, findings: int) -> None:
        totals = self._payoff.setdefault(stage, {"executions": 0, "admitted": 0, "findings": 0})
        totals["executions"] += executions
        totals["admitted"] += admitted
        totals["findings"] += findings

    def record_crashes(self, deaths: Iterable[ProcessFailure]) -> None:
        """Keep the ways in which a model's process has failed.

        A death that no finding explains must not pass for a clean campaign.
        """
        self._accidents |= {death.cause: death.message for death in deaths}

    def note_differences(self, names: Iterable[str], sizes: np.ndarray, are_seeds: bool) -> None:
        """Take in a row of `sizes` for each named quantity."""
        for name, row in zip(names, sizes.tolist(), strict=True):
            if known := [size for size in row if 0 <= size < math.inf]:
                self._largest = largest_of([self._largest, {name: max(known)}])
            if known and are_seeds:
                self._on_seeds.setdefault(name, Counter()).update(f"{size:.2g}" for size in known)

    def is_due(self, seconds: float) -> bool:
        return seconds >= self._next

    def note(self, progress: Progress) -> None:
        self._next = progress.seconds * _LATER + _LEAST_GAP
        if progress.seconds not in self._history.seconds[-1:]:
            self._history = self._history.extended(
                **vars(progress)
                | {
                    "covered": progress.coverage["covered"] if progress.coverage else math.nan,
                    "closest": progress.closest[1] if progress.closest else math.nan,
                }
            )
