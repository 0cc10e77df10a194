"""Split a claim or a formula into cases, each about one box of inputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

import numpy as np

from fuzzer.properties.formula import (
    FALSE,
    TRUE,
    AllOf,
    AnyOf,
    Claim,
    Formula,
    Input,
    all_of,
    compare,
    conjuncts,
    disjuncts,
    reads_outputs,
)
from fuzzer.properties.region import Region, as_interval

_MOST_CASES = 256


class Box(NamedTuple):
    """Limits on some inputs, as arrays. Millions of them would be slow and large as formulas."""

    columns: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def around(cls, formula: Formula) -> "Box":
        """Give the limits that a formula implies."""
        if isinstance(formula, AllOf | AnyOf):
            join = cls.intersection if isinstance(formula, AllOf) else cls.hull
            return join(list(map(cls.around, formula.parts)))
        bound = as_interval(formula)
        return cls(*(np.array([each]) for each in bound)) if bound else EVERYWHERE

    @classmethod
    def intersection(cls, boxes: Iterable["Box"]) -> "Box":
        """Intersect boxes, whose columns may be in any order and repeated. Its own are sorted."""
        if not (limiting := [box for box in boxes if len(box.columns)]):
            return EVERYWHERE
        columns, lows, highs = map(np.concatenate, zip(*limiting, strict=True))
        columns, places = np.unique(columns, return_inverse=True)
        return cls(columns, *cls(places, lows, highs).ends(len(columns)))

    @classmethod
    def hull(cls, boxes: Sequence["Box"]) -> "Box":
        if not boxes or not all(len(box.columns) for box in boxes):
            return EVERYWHERE
        shared = min((box.columns for box in boxes), key=len)
        low, high = np.full(len(shared), inf), np.full(len(shared), -inf)
        for box in boxes:
            places = np.searchsorted(box.columns, shared) % len(box.columns)
            is_limited = box.columns[places] == shared
            low = np.minimum(low, np.where(is_limited, box.low[places], -inf))
            high = np.maximum(high, np.where(is_limited, box.high[places], inf))
        return cls(shared, low, high)

    def ends(self, inputs: int) -> tuple[np.ndarray, np.ndarray]:
        """Give the lower and the upper limit of every input."""
        low, high = np.full(inputs, -inf), np.full(inputs, inf)
        np.maximum.at(low, self.columns, self.low)
        np.minimum.at(high, self.columns, self.high)
        return low, high

    @property
    def is_empty(self) -> bool:
        return bool((self.low > self.high).any())

    @property
    def formula(self) -> Formula:
        return all_of(
            compare(Input(column), relation, end)
            for column, *ends in zip(*(each.tolist() for each in self), strict=True)
            for relation, end in zip((">=", "<="), ends, strict=True)
            if abs(end) < inf
        )


EVERYWHERE = Box(np.zeros(0, int), np.zeros(0), np.zeros(0))


@dataclass(frozen=True, eq=False)
class Case:
    """A claim about the inputs in a box."""

    claim: Claim
    box: Box = EVERYWHERE

    def part_of(self, region: Region) -> Region:
        region = region.doubled(self.claim.varied)
        if not len(self.box.columns):
            return region
        missing = region.missing.copy()
        missing[self.box.columns] = False
        return replace(region.within(*self.box.ends(len(missing))), missing=missing)


def by_box(region: Region, violation: Formula) -> list[tuple[Region, list[Formula]]]:
    """Multiply out the disjunctions while the cases stay few, and group the cases by box."""
    region, rest = region.narrowed(violation)
    cases: list[Formula] = [TRUE]
    for part in sorted(conjuncts(rest), key=lambda part: not reads_outputs(part)):
        options = disjuncts(part)
        is_few = len(cases) == 1 or len(cases) * len(options) <= _MOST_CASES
        cases = [all_of([case, each]) for case in cases for each in (options if is_few else [part])]
    boxes: dict[bytes, tuple[Region, list[Formula]]] = {}
    for box, case in map(region.narrowed, cases):
        if case != FALSE:
            key = b"".join(each.tobytes() for each in (box.low, box.high, box.missing))
            boxes.setdefault(key, (box, []))[1].append(case)
    return list(boxes.values())
