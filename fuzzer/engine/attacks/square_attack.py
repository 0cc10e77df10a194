"""Greedy search among the corners of the box: flip one tile at a time, from coarse to fine.

It needs no gradient, and copes with the steps of trees and of quantized networks. Taking the
tiles in turn needs less than half the queries of the Square Attack's random ones.
"""

from math import ceil

import numpy as np

from fuzzer.engine.attacks import Attack
from mutators.device import Array
from mutators.domain import InputDomain
from mutators.domain.tensor import planes

_FULL_CALL = 32  # Rows; with fewer parents, each tries several tiles at once.
_FIRST_TILES = 49
_STRIDE = 1_000_003  # A prime, which visits every tile in a scattered order.


class SquareAttack(Attack):
    MOST = 98

    def search(self) -> None:
        assert self.task.turns is not None
        xp, generator = self.xp, self.draws.generator
        is_seed = self.device.fetch(xp.all(self.point == self.centre, axis=1))
        # The first try starts from the lowest corner, and a later one from any.
        ways = np.where(
            generator.random(self.point.shape) < 0.5 * (self.task.turns > 0)[:, None], 1, -1
        )
        start = self.point + self.device.put((ways * is_seed[:, None]).astype("f")) * self.reach
        self.move_to_best(*self.attempt(start[:, None]))
        # Going on to finer tiles suits many features; a few are soon all tried.
        most = min(self.MOST, self.domain.size)
        is_fresh = is_seed | (self.task.stalled if most < self.MOST else False)
        first, tried = self.task.turns * most * ~is_fresh, 0
        while tried < most and not (done := self.device.fetch(self.distance == 0)).all():
            self.drop(done)
            width = min(_FULL_CALL // len(self.point), self.domain.size)
            width = width if width > 2 else 1
            if not self.can_afford(width + 1):
                return
            numbers = first[self.evaluator.active, None] + tried + np.arange(width)
            self._take_improvements(*self.attempt(self.changed(numbers.ravel())))
            tried += width

    def changed(self, numbers: np.ndarray) -> Array:
        """Give each parent's point, with the tile of each number moved to the other side of the
        seed."""
        above = self.device.fetch(self.point > self.centre).repeat(
            len(numbers) // len(self.point), 0
        )
        sides, generator = self.domain.split(above), self.draws.generator
        ways = [_ways(each, sides[each.name], numbers, generator) for each in self.domain.mutable]
        way = self.device.put(np.concatenate(ways, axis=1)).reshape(
            len(self.point), -1, above.shape[1]
        )
        return self.xp.where(way == 0, self.point[:, None], self.centre[:, None] + way * self.reach)

    def _take_improvements(self, points: Array, distances: Array) -> None:
        xp, before = self.xp, self.point
        helps = (distances < self.distance[:, None])[..., None] & (
            abs(points - before[:, None]) > 0
        )
        self.move_to_best(points, distances)
        if points.shape[1] > 1 and bool(xp.any(helps)):
            together = xp.sum(xp.where(helps, points - before[:, None], 0.0), axis=1)
            self.move_to_best(*self.attempt((before + together)[:, None]))


def _ways(
    space: InputDomain, above: np.ndarray, numbers: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Give 1 for each element to move up, -1 for down, and 0 to leave it."""
    if space.image:
        pixels = planes(above, space)
        inside = _tiles(pixels.shape[1:], numbers, generator).reshape(above.shape)
    else:
        movable = np.broadcast_to(space.reaches, space.size) > 0
        inside = np.zeros_like(above)
        if movable.any():
            inside[:, movable] = _tiles((1, 1, int(movable.sum()), 1), numbers, generator)[
                :, 0, 0, :, 0
            ]
    is_up = 2 * (above & inside).sum(axis=1, keepdims=True) > inside.sum(axis=1, keepdims=True)
    return inside * np.where(is_up, np.float32(-1), np.float32(1))


def _tiles(
    shape: tuple[int, ...], numbers: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Masks of (channel, height, width, channel). Past the finest grid, tiles are random."""
    before, height, width, after = shape
    side = ceil(width / _FIRST_TILES if height == 1 else (height * width / _FIRST_TILES) ** 0.5)
    sides = np.array([ceil(side / 2**level) for level in range(side.bit_length() + 1)])
    sides = np.unique(sides)[::-1]
    counts = -(-height // sides) * -(-width // sides) * before * after
    level = np.searchsorted(np.cumsum(counts), numbers, side="right")
    is_random, level = level == len(sides), level.clip(max=len(sides) - 1)
    tile = np.where(is_random, generator.integers(1 << 30, size=len(numbers)), numbers * _STRIDE)
    tile, channel = np.divmod(tile % counts[level], before * after)
    top, left = (sides[level] * each for each in np.divmod(tile, -(-width // sides[level])))
    sizes = np.where(is_random, generator.integers(1, max(side, 3) + 1, len(numbers)), sides[level])
    down, across = np.arange(height) - top[:, None], np.arange(width) - left[:, None]
    rows, columns = ((each >= 0) & (each < sizes[:, None]) for each in (down, across))
    channels = (np.arange(before * after) == channel[:, None]).reshape(-1, before, 1, 1, after)
    return channels & rows[:, None, :, None, None] & columns[:, None, None, :, None]
