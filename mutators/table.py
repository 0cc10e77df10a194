"""Changes to rows of named features. Each child has one or a few features changed."""

from typing import Any

import numpy as np

from mutators.domain import TableDomain
from mutators.draws import Draws

_MOST_COLUMNS = 4


def _columns(rows: np.ndarray, allowed: np.ndarray, draws: Draws) -> np.ndarray:
    count = int(draws.generator.integers(min(_MOST_COLUMNS, allowed.sum()))) + 1
    return draws.choice(np.flatnonzero(allowed), len(rows), count)


def _current(rows: np.ndarray, columns: np.ndarray, space: TableDomain) -> np.ndarray:
    values = np.take_along_axis(rows, columns, axis=1)
    return np.where(np.isnan(values), space.bounds[0][columns], values)


def step(rows: np.ndarray, space: TableDomain, draws: Draws) -> np.ndarray:
    """A step in the feature's own units, and of at least 1 for an integer."""
    columns = _columns(rows, space.reaches > 0, draws)
    sizes = draws.scales(1e-6, 1.0, *columns.shape) * space.reaches[columns]
    sizes = np.maximum(sizes, space.least_steps[columns]) * np.sign(draws.normal(*columns.shape))
    return draws.device.scatter(rows, columns, _current(rows, columns, space) + sizes)


def boundary(rows: np.ndarray, space: TableDomain, draws: Draws) -> np.ndarray:
    """A feature's limit, its neighbour, zero, one, or the value of another feature."""
    columns = _columns(rows, space.reaches > 0, draws)
    low, high = (end[columns] for end in space.bounds)
    inward = np.where(space.least_steps, space.least_steps, 1e-6 * space.reaches)[columns]
    other = _current(rows, draws.choice(np.flatnonzero(space.is_number), *columns.shape), space)
    options: list[Any] = [low, high, low + inward, high - inward, 0, 1, other, other]
    values = np.choose(draws.integers(len(options), *columns.shape), options)
    return draws.device.scatter(rows, columns, values)


def category(rows: np.ndarray, space: TableDomain, draws: Draws) -> np.ndarray:
    picks = draws.integers(len(space.categories) + len(space.groups), len(rows))
    for pick, (column, choices) in enumerate(space.categories.items()):
        chosen = np.flatnonzero(picks == pick)
        rows[chosen, column] = draws.choice(choices, len(chosen))
    for pick, columns in enumerate(space.groups, len(space.categories)):
        chosen = np.flatnonzero(picks == pick)
        rows[chosen[:, None], columns] = draws.choice(columns, len(chosen), 1) == columns
    return rows


def unseen(rows: np.ndarray, space: TableDomain, draws: Draws) -> np.ndarray:
    """A category that the model has never seen, in one column."""
    cells = np.array([(n, value) for n, values in space.unseen.items() for value in values])
    columns, values = cells[draws.integers(len(cells), len(rows))].T
    rows[np.arange(len(rows)), columns.astype(int)] = values
    return rows


def mixed(rows: np.ndarray, space: TableDomain, draws: Draws) -> np.ndarray:
    """Several categories, and numbers too: a change that alone does nothing is never kept."""
    for _ in range(int(draws.generator.integers(_MOST_COLUMNS)) + 1):
        rows = category(rows, space, draws)
    change = (step, boundary)[int(draws.generator.integers(2))]
    return change(rows, space, draws) if space.reach else rows


def missing(rows: np.ndarray, space: TableDomain, draws: Draws) -> np.ndarray:
    """Open a gap, or fill one."""
    columns = _columns(rows, space.may_miss, draws)
    low, high = (end[columns] for end in space.bounds)
    filling = low + (high - low) * draws.uniform(*columns.shape)
    is_gap = np.isnan(np.take_along_axis(rows, columns, axis=1))
    return draws.device.scatter(rows, columns, np.where(is_gap, filling, np.nan))
