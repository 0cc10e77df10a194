"""A comparison that is not linear in the inputs, as one more tree."""

import numpy as np

from fuzzer.properties.bounds import Ends, may_hold
from fuzzer.properties.formula import Compare, Formula, Input, Variable, negated, variables
from fuzzer.properties.region import Region
from fuzzer.verification.trees.grid import Box, Grid
from fuzzer.verification.trees.leaves import Leaves

_MOST_OPEN = 1024


def table_leaves(grid: Grid, region: Region, box: Box, atom: Compare) -> Leaves:
    """Boxes of bins, with the value 0 where intervals allow the comparison and else 1.

    Those in which it may go either way are halved, while they are few.
    """
    read = sorted({each.index for each in variables(atom) if isinstance(each, Input)})
    columns = [column for column in read if box.low[column] <= box.high[column]]

    def allows(formula: Formula, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        ends: dict[Variable, Ends] = {
            Input(n): np.repeat([[region.low[n]], [region.high[n]]], len(low), axis=1) for n in read
        }
        for n, first, last in zip(columns, low.T, high.T, strict=True):
            values = np.stack([grid.least[first], grid.most[last]])
            ends[Input(n)] = values.clip(region.low[n], region.high[n])
        assert isinstance(formula, Compare)
        return may_hold(formula, ends)

    low, high = box.low[None, columns], box.high[None, columns]
    done = []
    while len(low):
        is_allowed = allows(atom, low, high)
        is_open = is_allowed & allows(negated(atom), low, high) & (low < high).any(axis=1)
        is_open &= is_open.sum() <= _MOST_OPEN
        done.append((low[~is_open], high[~is_open], ~is_allowed[~is_open]))
        low, high = _halves(low[is_open], high[is_open])
    low, high, values = map(np.concatenate, zip(*done, strict=True))
    tests = np.stack(np.broadcast_arrays(np.array(columns, int), low, high, 0), axis=2)
    starts = np.argsort(values)[:, None] * len(columns)
    return Leaves(
        np.sort(values) * 1.0,
        np.zeros(len(values), np.uint32),
        (starts + np.array([0, len(columns)])).astype(np.uint32),
        tests.reshape(-1, 4).astype(np.uint32),
        np.zeros(1, np.int64),
    )


def _halves(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not len(low):
        return low, high
    is_widest = np.arange(low.shape[1]) == (high - low).argmax(axis=1)[:, None]
    middle = (low + high) // 2
    upper_low, lower_high = np.where(is_widest, middle + 1, low), np.where(is_widest, middle, high)
    return np.vstack([low, upper_low]), np.vstack([lower_high, high])
