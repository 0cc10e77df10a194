"""What the searches are asked, and what they answer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fuzzer.verify.networks.builder import Builder, Tensor
from fuzzer.verify.networks.network import ZERO, Network, Rows
from fuzzer.verify.networks.regions import Regions

_MOST_REPLAYS = 4


class Violated(Exception):
    """Ends a search, with a counterexample that has replayed."""

    def __init__(self, row: np.ndarray) -> None:
        self.row = row


@dataclass(frozen=True, eq=False)
class Problem:
    """Is there an input in the region at which every part of some goal is at most `margin`?"""

    network: Network
    region: Regions
    goals: list[np.ndarray]
    """Each is [part, 2]: a cell, and the cell to subtract from it."""
    whole: np.ndarray
    """Per input: whether it holds only whole numbers."""
    confirm: Callable[[np.ndarray], np.ndarray | None]
    """The valid row next to a point, if it is a counterexample on the real runtime."""
    margin: float = 0.0
    constraints: frozenset[int] = field(default_factory=frozenset)
    """The parts' cells that read only inputs. A counterexample may lie right on these."""

    @cached_property
    def joined(self) -> tuple[Network, np.ndarray]:
        """The network with each goal as one pair of cells: the greatest of its parts."""
        if all(len(goal) == 1 for goal in self.goals):
            return self.network, np.concatenate(self.goals)
        build, pairs = Builder(self.network), []
        for goal in self.goals:
            assert not goal[:, 1].any(), "Only a goal of one part may subtract."
            pairs.append((int(build.cells(build.largest(Tensor(goal[:, 0])))), ZERO))
        return build.network(), np.array(pairs)

    def rows(self) -> Rows:
        return Rows.of(0, *self.joined[1].T)

    def try_points(self, points: np.ndarray, margins: np.ndarray) -> None:
        """Replay the most promising of the points at which a goal seems to be met."""
        for best in np.argsort(margins)[:_MOST_REPLAYS]:
            if margins[best] <= self.margin and (row := self.confirm(points[best])) is not None:
                raise Violated(row)
