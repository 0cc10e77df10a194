"""Exact values that noise never hits: zeros, bounds, constants and equal features."""

import numpy as np

from mutators.device import Array, Batch
from mutators.domain import Domain, InputDomain
from mutators.draws import Draws
from mutators.regions import blocks, elements


def _special_values(space: InputDomain, draws: Draws, *shape: int) -> Array:
    low, high = space.span
    options = np.array([0, 0, low, low, high, high, 1, -1, low / 2 + high / 2])
    valid = options[(low <= options) & (options <= high)]
    return draws.choice(valid.astype(space.working_dtype), *shape)


def special_elements(rows: Array, space: InputDomain, draws: Draws) -> Array:
    columns = elements(len(rows), space, draws)
    return draws.device.scatter(rows, columns, _special_values(space, draws, *columns.shape))


def special_block(rows: Array, space: InputDomain, draws: Draws) -> Array:
    groups, masks = blocks(rows, space, draws)
    return draws.device.overwrite(groups, masks, _special_values(space, draws, len(masks), 1))


def constant(rows: Array, space: InputDomain, draws: Draws) -> Array:
    """Flatten each row, fully or nearly, to a special value or to one of its own."""
    xp, count = draws.device.xp, len(rows)
    own = xp.take_along_axis(rows, draws.integers(space.size, count, 1), axis=1)
    level = xp.where(draws.uniform(count, 1) < 0.5, own, _special_values(space, draws, count, 1))
    kept = draws.scales(1e-6, 1.0, count, 1) * (draws.uniform(count, 1) < 0.5)
    rows *= kept
    rows += level * (1 - kept)
    return rows


def copy_feature(rows: Array, space: InputDomain, draws: Draws) -> Array:
    columns = elements(len(rows), space, draws)
    sources = draws.integers(space.size, *columns.shape)
    values = draws.device.xp.take_along_axis(rows, sources, axis=1)
    return draws.device.scatter(rows, columns, values)


class CopyInput:
    """Make two inputs of one shape equal, as a distance between them needs to reach zero."""

    def __init__(self, domain: Domain) -> None:
        self.pairs = [
            (source.name, target.name)
            for source in domain.mutable
            for target in domain.mutable
            if source is not target and (source.shape, type(source)) == (target.shape, type(target))
        ]

    def __call__(self, parents: Batch, draws: Draws) -> Batch:
        source, target = self.pairs[draws.generator.integers(len(self.pairs))]
        return {**parents, target: draws.device.xp.asarray(parents[source], copy=True)}
