"""The rule for `where`: each branch is bounded for only the inputs that choose it."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from fuzzer.graph import Op
from fuzzer.verification.finite.bounds import Bounds, Known, Precision, Rule

_DEEPEST = 8
"""How many operations may lie between a tested tensor and a branch."""


@dataclass(frozen=True)
class Test:
    """A comparison that is true where `more` is above `less`, and either way where they tie."""

    more: str
    less: str
    precisions: tuple[Precision, Precision]
    error: float
    """How far, relatively, what a branch reads can be from what was compared."""

    def assuming(self, outcome: bool, known: Known) -> dict[str, Bounds]:
        more, less = (self.more, self.less) if outcome else (self.less, self.more)
        upper, lower = self.precisions if outcome else self.precisions[::-1]
        # A limit may be cast to the other side's dtype before it is compared.
        floor = upper.held(known[less].widened(self.error)).low
        ceiling = lower.held(known[more].widened(self.error)).high
        limits = {
            more: known[more].each(lambda end: np.maximum(end, np.nan_to_num(floor, nan=-inf))),
            less: known[less].each(lambda end: np.minimum(end, np.nan_to_num(ceiling, nan=inf))),
        }
        return {t: each for t, each in limits.items() if each.low.shape == known[t].low.shape}


class Selection:
    def __init__(
        self,
        op: Op,
        precision: Precision,
        test: Test | None,
        elementwise: Mapping[str, tuple[Op, Rule]],
    ) -> None:
        """`elementwise` holds the earlier elementwise operations by their results, in order."""
        self._op, self._precision, self._test = op, precision, test
        tested = {test.more, test.less} if test else set()
        self._paths = [_path(tested, branch, elementwise) for branch in op.inputs[1:]]

    def __call__(self, known: Known) -> list[Bounds]:
        condition = known[self._op.inputs[0]]
        yes, no = self._branch(True, known), self._branch(False, known)
        either = Bounds.hull(*yes, *no)
        ends = (
            np.where(condition.low > 0, one, np.where(condition.size == 0, other, both))
            for one, other, both in zip(yes, no, either, strict=True)
        )
        result = Bounds.of(*ends).provided(np.isfinite(condition.low))
        return [self._precision.held(result, np.isinf(result.low))]

    def _branch(self, outcome: bool, known: Known) -> Bounds:
        narrowed = self._test.assuming(outcome, known) if self._test else {}
        view = ChainMap(narrowed, known)  # type: ignore[arg-type]
        for tensor, rule in self._paths[not outcome]:
            narrowed[tensor] = rule(view)[0]
        return view[self._op.inputs[1 if outcome else 2]]


def _path(
    tested: set[str], branch: str, elementwise: Mapping[str, tuple[Op, Rule]]
) -> Sequence[tuple[str, Rule]]:
    """The elementwise operations that lead from the tested tensors to a branch, in order."""
    behind, frontier = set(), {branch}
    for _ in range(_DEEPEST):
        frontier = {tensor for tensor in frontier - tested if tensor in elementwise}
        behind |= frontier
        frontier = {operand for tensor in frontier for operand in elementwise[tensor][0].inputs}
    path, reached = [], set(tested)
    for tensor, (op, rule) in elementwise.items():
        if tensor in behind and not reached.isdisjoint(op.inputs):
            reached.add(tensor)
            path.append((tensor, rule))
    return path
