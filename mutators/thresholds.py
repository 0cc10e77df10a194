"""Land on and beside the thresholds of trees, where two models may differ over a single float."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from mutators.device import Batch, flat
from mutators.domain import Domain, InputDomain
from mutators.draws import Draws

_MOST_COLUMNS = 8
_Values = dict[tuple[str, int], np.ndarray]
"""By input and column, sorted."""


class Thresholds:
    is_aimed = True

    def __init__(self, domain: Domain, models: Sequence[Mapping[int, np.ndarray]]) -> None:
        """Each model has, by column of the flat inputs, the last value left of each split."""
        self._reaches = {s.name: np.broadcast_to(s.reaches, s.size) for s in domain.mutable}
        every: _Values = {}
        unshared: _Values = {}
        columns = [(space, n) for space in domain.inputs for n in range(space.size)]
        for column in sorted({column for model in models for column in model}):
            space, n = columns[column]
            if space.name in self._reaches and self._reaches[space.name][n]:
                own = [_beside(model.get(column, np.empty(0)), space, n) for model in models]
                every[space.name, n] = values = reduce(np.union1d, own)
                unshared[space.name, n] = np.setdiff1d(values, reduce(np.intersect1d, own))
        found = ({key: v for key, v in each.items() if len(v)} for each in (every, unshared))
        self.pools = list(filter(None, found))
        """The values at all the splits, and those at splits that some model lacks."""

    def __call__(self, parents: Batch, draws: Draws) -> Batch:
        generator, children = draws.generator, {name: flat(v) for name, v in parents.items()}
        for pool in self.pools:
            keys = list(pool)
            chosen = generator.permutation(len(keys))[:_MOST_COLUMNS]
            for name, column in (keys[n] for n in chosen):
                values, now = pool[name, column], children[name][:, column]
                reach = np.where(np.isnan(now), np.inf, self._reaches[name][column])
                first = values.searchsorted(np.nan_to_num(now) - reach)
                count = values.searchsorted(np.nan_to_num(now) + reach, "right") - first
                moves = (count > 0) & (generator.random(len(now)) < 0.5)
                now[moves] = values[first[moves] + generator.integers(count[moves])]
        return {name: rows.reshape(parents[name].shape) for name, rows in children.items()}


def _beside(thresholds: np.ndarray, space: InputDomain, column: int) -> np.ndarray:
    """Give the valid value on each side of each threshold, and the nearest float32."""
    if np.broadcast_to(space.whole, space.size)[column]:
        return np.union1d(np.floor(thresholds), np.floor(thresholds) + 1)
    with np.errstate(over="ignore"):
        sides = thresholds, np.nextafter(thresholds, np.inf), thresholds.astype(np.float32)
        return np.unique(np.concatenate(sides).astype(space.dtype))
