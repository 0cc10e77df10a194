"""Rewrite trees that split on a pipeline's features as trees that split on its columns."""

from dataclasses import replace
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.verification.pipelines.features import Features, Table
from fuzzer.verification.trees.ensemble import LEAF, Ensemble, Nodes

_FIELDS = "column", "threshold", "left", "right", "gap_goes_left"
_AROUND_ZERO = [np.nextafter(0, -1), 0]
"""A sparse matrix leaves out each 0, so a feature may have a gap there."""


def on_columns(ensemble: Ensemble, features: Features) -> Ensemble:
    """Give an ensemble that is the same as the pipeline on all valid inputs."""
    nodes = ensemble.nodes
    splits = np.flatnonzero(nodes.column != LEAF)
    splits = splits[nodes.column[splits].argsort(kind="stable")]
    starts = nodes.column[splits].searchsorted(np.arange(1, len(features.sources)))
    by_feature = np.split(splits, starts)
    limits = {n: np.union1d(nodes.threshold[own], _AROUND_ZERO) for n, own in enumerate(by_feature)}
    writer, points = _Writer(nodes), {}
    for column, table in features.tables(limits).items():
        own = features.of(column).tolist()
        is_listed = not features.has_between(column, table.points).any()
        if not is_listed:
            table = _without_repeats(table, [limits[feature] for feature in own])
        points[column] = table.points
        for feature, values in zip(own, table.values.T, strict=True):
            splits = by_feature[feature]
            sides = _sides(nodes, splits, values, is_listed)
            writer.write(splits, column, table.points, sides, column in features.region.choices)
    return replace(ensemble, nodes=writer.finished(), telling_rows=[features.rows(points)])


def _without_repeats(table: Table, limits: list[np.ndarray]) -> Table:
    """Keep the ends of each run of points that no limit or break tells apart."""
    ranks = [
        np.append(own, np.inf).searchsorted(values)
        for own, values in zip(limits, table.values.T, strict=True)
    ]
    marks = np.column_stack([*ranks, table.pieces, np.isnan(table.points)])
    changes = (marks[1:] != marks[:-1]).any(axis=1)
    return table.at(np.append(True, changes) | np.append(changes, True))


def _sides(nodes: Nodes, splits: np.ndarray, values: np.ndarray, is_listed: bool) -> np.ndarray:
    """For each split and each of its feature's values: whether it goes left."""
    sides = values <= nodes.threshold[splits, None]
    for row in np.flatnonzero(np.isin(splits, list(nodes.categories))):
        if not is_listed or (values % 1 > 0).any():
            raise InputError(
                "No proof covers a pipeline whose last step takes a continuous column as a "
                'category. In the spec, list that column\'s "values".'
            )
        sides[row] = (values[:, None] == nodes.categories[splits[row]]).any(axis=1)
    return np.where(np.isnan(values), nodes.gap_goes_left[splits, None], sides)


class _Writer:
    """Replaces splits, one feature's at a time."""

    def __init__(self, nodes: Nodes) -> None:
        copies = {name: getattr(nodes, name).copy() for name in _FIELDS}
        self._nodes = replace(nodes, categories={}, **copies)
        self._added: list[tuple[int, float, int, int, bool]] = []

    def write(
        self, splits: np.ndarray, column: int, points: np.ndarray, sides: np.ndarray, by_set: bool
    ) -> None:
        """Make these splits send the column's `points` to those `sides`."""
        nodes, is_swapped = self._nodes, ~sides[:, 0]
        swapped, sides = splits[is_swapped], sides ^ is_swapped[:, None]
        nodes.left[swapped], nodes.right[swapped] = nodes.right[swapped], nodes.left[swapped]
        nodes.column[splits], nodes.gap_goes_left[splits] = column, True
        if np.isnan(points[-1]):
            nodes.gap_goes_left[splits], points, sides = sides[:, -1], points[:-1], sides[:, :-1]
        turns = np.diff(sides, axis=1, append=False)
        ends = np.append(points[:-1], np.inf)
        nodes.threshold[splits] = ends[turns.argmax(axis=1)]
        for row in np.flatnonzero(turns.sum(axis=1) > 1).tolist():
            if by_set:
                nodes.categories[int(splits[row])] = points[sides[row]]
            else:
                self._chain(splits[row], points[:-1][turns[row, :-1]])

    def _chain(self, node: int, ends: np.ndarray) -> None:
        """Test for each interval in turn. They go left and right by turns, and share subtrees."""
        nodes = self._nodes
        children = nodes.left[node], nodes.right[node]
        rest = children[len(ends) % 2]
        for n in range(len(ends) - 1, 0, -1):
            # A gap that comes here went right, so it leaves by the first such interval.
            self._added.append((nodes.column[node], ends[n], children[n % 2], rest, True))
            rest = len(nodes.column) + len(self._added) - 1
        nodes.right[node] = rest

    def finished(self) -> Nodes:
        nodes = self._nodes
        grown: dict[str, Any] = {
            name: np.append(getattr(nodes, name), added)
            for name, added in zip(_FIELDS, zip(*self._added, strict=True), strict=False)
        }
        values = np.pad(nodes.values, ((0, len(self._added)), (0, 0)))
        return replace(nodes, values=values, **grown)
