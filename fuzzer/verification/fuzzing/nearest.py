"""Search for the nearest input of another class: an upper bound on a safe radius."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from fuzzer.outputs.heads import Scores
from fuzzer.properties.formula import Formula, Output, all_of, any_of, compare
from fuzzer.properties.names import Decision
from fuzzer.properties.region import Ball, Region
from fuzzer.targets.model import Model
from fuzzer.targets.outputs import output_sizes
from fuzzer.verification.deadline import Deadline
from fuzzer.verification.fuzzing.climbing import Climber, Confirm
from fuzzer.verification.fuzzing.goals import Goal
from fuzzer.verification.points import nearest_row
from fuzzer.verification.running import flat_outputs

_MOST_RIVALS = 9
_MOST_RADII, _HALVINGS = 24, 12
_FIRST_SHRINK, _LAST_SHRINK = 0.6, 0.99


@dataclass(frozen=True, eq=False)
class NearestSearch:
    model: Model
    head: Scores
    """It steers the search."""
    decision: Decision
    region: Region
    """Its limits clip the ball, and may be infinite."""
    is_fixed: np.ndarray
    norm: float
    units: np.ndarray
    """Per input: a change of 1 in the model's value is this far."""
    target: int | None

    def predict(self, row: np.ndarray, among: Sequence[int] = ()) -> int:
        """Give the class of a row that is run alone, or -1 if it has none.

        If the greatest score decides, only those `among` some classes may be compared.
        """
        decision = self.decision
        found = flat_outputs(self.model, self.region, row[None])[0, decision.columns]
        if np.isnan(found).any():
            return -1
        if decision.is_index:
            codes = np.array(decision.codes, float)
            return int(abs(codes - found[0]).argmin() if len(codes) else found[0])
        if len(found) == 1:
            return int(found[0] > np.float32(decision.cut))
        classes = np.sort(among) if among else np.arange(len(found))
        return int(classes[found[classes].argmax()])

    def distance(self, centre: np.ndarray, row: np.ndarray) -> float:
        return float(np.linalg.norm((row - centre) * self.units, self.norm))

    def nearest(self, centre: np.ndarray, label: int, deadline: Deadline) -> np.ndarray | None:
        """Search ever larger balls until the class changes, and then ever smaller ones."""
        generator, formula = np.random.default_rng(0), self._formula(centre, label)

        def is_overtaken(row: np.ndarray) -> bool:
            if self.target is None:
                return self.predict(row) not in (label, -1)
            return self.predict(row, (label, self.target)) == self.target

        size = self.distance(centre, centre * 0 + centre.mean()) or abs(centre).max() + 1
        best, radius, shrink = None, size / 64, _FIRST_SHRINK
        for _ in range(_MOST_RADII):
            goal = Goal(self.model, self._ball(centre, radius), formula)
            climber = Climber(goal, is_overtaken, generator, deadline)
            if (row := climber.sample(centre if best is None else best)) is None:
                row = climber.turn()
            if row is not None and (best is None or self._is_nearer(centre, row, best)):
                best = self._bisected(centre, row, goal.region, is_overtaken)
            elif best is not None:
                shrink **= 0.6
            if shrink > _LAST_SHRINK or not deadline.left or (best is None and radius > 1e3 * size):
                break
            radius = radius * 4 if best is None else self.distance(centre, best) * shrink
        return best

    def _is_nearer(self, centre: np.ndarray, row: np.ndarray, other: np.ndarray) -> bool:
        return self.distance(centre, row) < self.distance(centre, other)

    def _ball(self, centre: np.ndarray, radius: float) -> Region:
        reach = np.where(self.is_fixed, 0, radius / self.units)
        box = self.region.within(centre - reach, centre + reach)
        low, high = np.minimum(box.low, centre), np.maximum(box.high, centre)
        moving = np.flatnonzero(reach)
        balls = (
            [] if self.norm == inf else [Ball(moving, centre[moving], reach.max(), int(self.norm))]
        )
        return replace(box, low=low, high=high, balls=tuple(balls))

    def _bisected(
        self, centre: np.ndarray, row: np.ndarray, ball: Region, is_overtaken: Confirm
    ) -> np.ndarray:
        inside = centre
        for _ in range(_HALVINGS):
            middle = nearest_row(ball, (inside + row) / 2)
            inside, row = (inside, middle) if is_overtaken(middle) else (middle, row)
        return row

    def _formula(self, centre: np.ndarray, label: int) -> Formula:
        """Say that one of the closest rivals, or the target, is preferred to the label."""
        head, sizes = self.head, output_sizes(self.model)
        start = sum(list(sizes.values())[: list(sizes).index(head.name)])
        outputs = [Output(start + n) for n in range(head.width)]
        if self.decision.is_index and head.width == 1 and not head.pick:
            if self.target is None:
                return any_of(
                    [compare(outputs[0], "<=", label - 1), compare(outputs[0], ">=", label + 1)]
                )
            return all_of(compare(outputs[0], each, self.target) for each in ("<=", ">="))
        if head.width == 1 or head.threshold is not None:
            return compare(outputs[-1], "<=" if label else ">", head.cut)
        scores = flat_outputs(self.model, self.region, centre[None])[0, start:][: head.width]
        rivals = (
            np.argsort(-scores, kind="stable").tolist() if self.target is None else [self.target]
        )
        rivals = [each for each in rivals if each != label][:_MOST_RIVALS]
        return any_of(compare(outputs[each], ">=", outputs[label]) for each in rivals)
