"""What the searches are asked, and what they answer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fuzzer.verification.networks.builder import Builder, Tensor
from fuzzer.verification.networks.network import ZERO, Network, Rows
from fuzzer.verification.networks.regions import Regions

_MOST_REPLAYS = 4


class Violated(Exception):
    """Ends a search, with a counterexample that has replayed."""

    def __init__(self, row: np.ndarray) -> None:
        self.row = row


@dataclass(eq=False)
class NearMiss:
    """Of all the points that were tried, the one that came closest to meeting a goal."""

    margin: float = np.inf
    point: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    """Is there an input in the region at which every part of some goal is at most `margin`?"""

    network: Network
    region: Regions
    goals: list[np.ndarray]
    """Each is [part, 2]: a neuron, and the neuron to subtract from it."""
    whole: np.ndarray
    """Per input: whether it holds only whole numbers."""
    confirm: Callable[[np.ndarray], np.ndarray | None]
    """The valid row next to a point, if it is a counterexample on the real runtime."""
    margin: float = 0.0
    constraints: frozenset[int] = field(default_factory=frozenset)
    """The parts' neurons that read only inputs. A counterexample may lie right on these."""
    rules: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    """Planes over the inputs, with the constant last, that every goal needs to be at most zero."""
    closest: NearMiss = field(default_factory=NearMiss)

    @cached_property
    def joined(self) -> tuple[Network, np.ndarray]:
        """The network with each goal as one pair of neurons: the greatest of its parts."""
        if all(len(goal) == 1 for goal in self.goals):
            return self.network, np.concatenate(self.goals)
        build, pairs = Builder(self.network), []
        for goal in self.goals:
            assert not goal[:, 1].any(), "Only a goal of one part may subtract."
            pairs.append((int(build.neurons(build.largest(Tensor(goal[:, 0])))), ZERO))
        return build.network(), np.array(pairs)

    def rows(self) -> Rows:
        return Rows.of(0, *self.joined[1].T)

    def repaired(self, points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Make points whole where they must be, and move them within their boxes to meet the rules.

        The inputs of a rule share a grid on which float32 is exact, so that equations can hold.
        """
        points = np.where(self.whole, np.rint(points), points)
        sizes = np.maximum(-self.region.low[0], self.region.high[0])
        for *weights, constant in self.rules:
            axes = np.flatnonzero(weights)
            steps = np.maximum(
                np.spacing(np.float32(sizes[axes].max())), self.whole[axes], dtype=float
            )
            least, most = np.ceil(low[:, axes] / steps), np.floor(high[:, axes] / steps)
            counts, slopes = (
                np.rint(points[:, axes] / steps).clip(least, most),
                np.take(weights, axes) * steps,
            )
            for k in np.argsort(-np.abs(slopes) * (most - least).mean(axis=0)):
                moves = np.ceil(np.maximum(counts @ slopes + constant, 0) / abs(slopes[k]))
                counts[:, k] = (counts[:, k] - np.sign(slopes[k]) * moves).clip(
                    least[:, k], most[:, k]
                )
            points[:, axes] = counts * steps
        return points

    def try_points(self, points: np.ndarray, margins: np.ndarray) -> None:
        """Replay the most promising of the points at which a goal seems to be met."""
        for best in np.argsort(margins)[:_MOST_REPLAYS]:
            if margins[best] < self.closest.margin:
                self.closest.margin, self.closest.point = margins[best], points[best]
            if margins[best] <= self.margin and (row := self.confirm(points[best])) is not None:
                raise Violated(row)
