"""Trees whose splits test several columns at once, written out as splits on one column each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzer.verification.trees.ensemble import LEAF, Nodes

NO, YES = -1, -2
"""The two ends of a diagram."""


class Step(NamedTuple):
    """A split, as in `Nodes`. Each child is a later step of its diagram, or one of its ends."""

    column: int
    left: int = NO
    right: int = YES
    threshold: float = 0.0
    gap_goes_left: bool = False
    categories: np.ndarray | None = None


Diagram = Sequence[Step]
"""A decision diagram, which starts at its first step."""
AT_LEAF: Diagram = [Step(LEAF)]


@dataclass(frozen=True, eq=False)
class Listed:
    """A column, and all its values."""

    column: int
    values: np.ndarray


def diagram_of(truth: np.ndarray, axes: Sequence[Listed | Step]) -> Diagram:
    """Give the reduced diagram of a truth table. A step's axis has its left side first."""
    steps: list[Step] = []
    known: dict[tuple[int, bytes], int] = {}

    def added(step: Step) -> int:
        steps.append(step)
        return len(steps) - 1

    def decided(table: np.ndarray, depth: int) -> int:
        if (key := (depth, table.tobytes())) in known:
            return known[key]
        if table.all() or not table.any():
            return known.setdefault(key, YES if table.any() else NO)
        axis, children = axes[depth], np.array([decided(each, depth + 1) for each in table])
        rest, *others = dict.fromkeys(children[::-1].tolist())
        for child in others:
            if isinstance(axis, Step):
                rest = added(axis._replace(left=child, right=rest))
            else:
                members = axis.values[children == child]
                rest = added(Step(axis.column, child, rest, categories=members))
        return known.setdefault(key, rest)

    if (end := decided(truth, 0)) < 0:
        return [Step(axes[0].column, end, end, np.inf, True)]

    def turned(child: int) -> int:
        return child if child < 0 else len(steps) - 1 - child

    return [each._replace(left=turned(each.left), right=turned(each.right)) for each in steps[::-1]]


def expanded(
    diagrams: Sequence[Diagram], tests: np.ndarray, children: np.ndarray, values: np.ndarray
) -> tuple[Nodes, np.ndarray]:
    """Put the diagram `tests[n]` in the place of each node n, and give where each then starts.

    A node's row of `children` says where `NO` and `YES` lead.
    """
    steps = [step for diagram in diagrams for step in diagram]
    lengths = np.array(list(map(len, diagrams)))
    starts = np.cumsum(lengths[tests]) - lengths[tests]
    owners = np.repeat(np.arange(len(tests)), lengths[tests])
    picks = np.arange(len(owners)) + ((np.cumsum(lengths) - lengths)[tests] - starts)[owners]
    *numbers, sets = zip(*steps, strict=True)
    column, left, right, threshold, gap_goes_left = (np.array(each)[picks] for each in numbers)
    left, right = (
        np.where(side < 0, starts[children[owners, (side == YES) * 1]], starts[owners] + side)
        for side in (left, right)
    )
    by_set = np.flatnonzero(np.array([each is not None for each in sets])[picks])
    categories = dict(zip(by_set.tolist(), map(sets.__getitem__, picks[by_set]), strict=True))
    return Nodes(column, threshold, left, right, gap_goes_left, values[owners], categories), starts
