"""Search a region for a counterexample on the real runtime, where no bound can be computed."""

from collections.abc import Sequence

import numpy as np

from fuzzer.properties.cases import Case, by_box
from fuzzer.properties.formula import any_of
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.verification.deadline import Deadline
from fuzzer.verification.fuzzing.climbing import Climber
from fuzzer.verification.fuzzing.goals import Goal
from fuzzer.verification.running import violates

_MOST_JOINED = 100
"""Up to so many ways to fail in one box are also searched together."""


def find_counterexample(
    model: Model, region: Region, cases: Sequence[Case], deadline: Deadline
) -> tuple[Case, np.ndarray] | None:
    """Search until a row breaks a case when it is run alone, or until the time is up.

    Each way to fail is first sampled. Then the closest ones get the most turns.
    """
    generator, climbers = np.random.default_rng(0), {}
    for case in cases:
        whole = case.part_of(region)

        def confirm(row: np.ndarray, whole: Region = whole, case: Case = case) -> bool:
            return violates(model, whole, case.claim, row)

        for box, ways in by_box(whole, case.claim.violation):
            joined = [any_of(ways)] if 1 < len(ways) <= _MOST_JOINED else []
            for way in (*joined, *ways):
                if not deadline.left:
                    return None
                climber = Climber(Goal(model, box, way), confirm, generator, deadline)
                climbers[climber] = case
                if (row := climber.sample()) is not None:
                    return case, row
    while climbers and deadline.left:
        ranked = sorted(climbers, key=lambda each: -each.record)
        rank = int((len(ranked) + 1) ** generator.random() ** 2) - 1
        if (row := ranked[rank].turn()) is not None:
            return climbers[ranked[rank]], row
    return None
