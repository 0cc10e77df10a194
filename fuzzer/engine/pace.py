"""Fit work to a time limit, by what an input has lately cost.

This is the only place where a clock sizes anything. It holds a step back only when the model is
slow for the time given, and a campaign without a time limit never asks it.
"""

import math
import time
from collections import deque
from collections.abc import Sequence

import numpy as np

from fuzzer.objectives.context import ObjectiveContext
from fuzzer.record.settings import Budget
from fuzzer.targets.model import Model
from mutators.device import take_rows

# Shares of the time that a search is given.
_CALL = 0.05
_GRACE = 0.03  # For the last step, so that a fast model's batches keep their shape.
_REPLAY = 0.05  # That step's suspects are replayed up to here,
_MINIMISING = 0.09  # and findings are minimised up to here.
_CALIBRATION = 0.03  # For each of its few passes over the seeds.

_LEAST_LEEWAY = 0.2  # In seconds.
_FASTEST_STEPS = 3  # A call may last this many, as a remote model is no faster on fewer rows.
_STEPS_REMEMBERED = 16
_FEWEST_SAMPLED = 8
_FEWEST_SAMPLED_BY_COUNT = 32
_UNLIMITED = 2**62


class Pace:
    """One search's clock, and how much work the rest of its time has room for."""

    def __init__(self, budget: Budget, spent: float, context: ObjectiveContext) -> None:
        """`spent` is the time of the campaign's earlier searches."""
        self._started = time.perf_counter() - spent
        self._end = budget.seconds or math.inf
        self._length = max(self._end - spent, 0)
        self._is_counted = budget.executions is not None
        is_timed = 0 < self._length < math.inf
        cost = _seconds_per_input([context.model, *context.others], 1) if is_timed else 0.0
        self._costs = deque([cost], _STEPS_REMEMBERED)
        self._first_cost, self._fastest_step = cost, math.inf

    def clock(self) -> float:
        """Give the campaign's search time."""
        return time.perf_counter() - self._started

    def learn(self, inputs: int, seconds: float) -> None:
        self._costs.append(seconds / max(inputs, 1))
        self._fastest_step = min(self._fastest_step, seconds)

    @property
    def seconds_for_a_step(self) -> float:
        return self._left(_GRACE)

    @property
    def seconds_for_replay(self) -> float:
        return self._left(_REPLAY, _LEAST_LEEWAY)

    @property
    def seconds_for_minimising(self) -> float:
        return self._left(_MINIMISING, 2 * _LEAST_LEEWAY)

    @property
    def allowance(self) -> int:
        """How many more inputs can be tried. A count of executions overrules it, to repeat."""
        return _UNLIMITED if self._is_counted else self.inputs_in(self.seconds_for_a_step)

    @property
    def rows(self) -> int:
        """The largest batch that is not a long wait, as a power of two."""
        seconds = self.seconds_for_a_step
        if not self._is_counted:
            fastest = self._first_cost if self._fastest_step == math.inf else self._fastest_step
            seconds = min(seconds, max(_CALL * self._length, _FASTEST_STEPS * fastest))
        return 1 << self.inputs_in(seconds).bit_length() - 1

    def inputs_in(self, seconds: float) -> int:
        # The least cost, since a step that compiles or has few rows says little of the next.
        cost = min(self._costs)
        return max(1, int(min(seconds / cost, _UNLIMITED))) if cost else _UNLIMITED

    def _left(self, share: float, least: float = 0.0) -> float:
        return self._end + max(share * self._length, least) - self.clock()


def seeds_to_sample(budget: Budget, context: ObjectiveContext) -> int | None:
    """Give the most seeds that start-up may run in proportion to the budget, if that is not all."""
    wanted, models = len(context.sample), [context.model, *context.others]
    most = wanted
    if budget.executions:
        most = max(budget.executions // (2 * len(models)), _FEWEST_SAMPLED_BY_COUNT)
    elif budget.seconds and wanted > _FEWEST_SAMPLED:
        seconds, most = max(_CALIBRATION * budget.seconds, _LEAST_LEEWAY), 0
        for rows in (1, 4, 16, 64, 256):  # A larger batch may be far cheaper by the row.
            cost = _seconds_per_input(models, min(rows, context.batch_size))
            most = max(most, _FEWEST_SAMPLED, int(seconds / max(cost, 1e-9)))
            if most >= wanted or rows * cost > seconds / 16:
                break
    # A power of two, so that campaigns with like budgets calibrate alike and can be merged.
    return 1 << most.bit_length() - 1 if most < wanted else None


def _seconds_per_input(models: Sequence[Model], rows: int) -> float:
    start = time.perf_counter()
    for model in models:
        model.attempt(take_rows(model.row, np.zeros(rows, int)), model.outputs)
    return (time.perf_counter() - start) / rows
