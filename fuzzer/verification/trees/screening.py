"""One cheap bound on all margins, to spare most of a formula's cases a search of their own."""

import numpy as np

from fuzzer.properties.formula import (
    AnyOf,
    Compare,
    Formula,
    all_of,
    any_of,
    conjuncts,
    reads_outputs,
)
from fuzzer.properties.region import Region
from fuzzer.verification.trees.grid import Grid
from fuzzer.verification.trees.leaves import FIRST, tree_leaves
from fuzzer.verification.trees.needs import Limit, Need, Needs


def screened(grid: Grid, region: Region, formula: Formula) -> Formula:
    """Drop the alternatives that the bound rules out, and put the likeliest one first."""
    ensemble, parts = grid.ensemble, conjuncts(formula)
    has_choice = any(isinstance(part, AnyOf) and reads_outputs(part) for part in parts)
    if not has_choice or region.varied or ensemble.nodes.values.shape[1] > 1:
        return formula
    needs, (least, most) = Needs(ensemble, region), _spans(grid, region)

    def slack(need: Need) -> float:
        if not isinstance(need, Limit) or need.inputs:
            return np.inf
        return need.limit - np.minimum(need.margins[0] * least, need.margins[0] * most).sum()

    def room(part: Formula) -> float:
        options = needs.of(part) if isinstance(part, Compare) and reads_outputs(part) else [[]]
        return max((min(map(slack, each), default=np.inf) for each in options), default=-1)

    def sifted(choice: AnyOf) -> Formula:
        rooms = sorted(((room(part), part) for part in choice.parts), key=lambda each: -each[0])
        return any_of(part for left, part in rooms if left >= 0)

    return all_of(sifted(part) if isinstance(part, AnyOf) else part for part in parts)


def _spans(grid: Grid, region: Region) -> list[np.ndarray]:
    ensemble, box = grid.ensemble, grid.box(grid.bins(region))
    trees = np.arange(len(ensemble.roots))
    leaves = tree_leaves(grid, box, trees, np.ones((len(trees), 1)), FIRST, -1)
    ends = np.searchsorted(leaves.tree, trees), np.searchsorted(leaves.tree, trees, "right") - 1
    return [ensemble.base + np.bincount(ensemble.feeds, leaves.value[each]) for each in ends]
