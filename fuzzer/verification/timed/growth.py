"""Proof that a clock has no upper bound."""

from itertools import pairwise

from fuzzer.verification.timed.answers import Time
from fuzzer.verification.timed.bounds import Diagonal
from fuzzer.verification.timed.simulator import State


def can_be_stretched(
    states: list[State], clock: int, ceilings: list[int], diagonals: frozenset[Diagonal]
) -> bool:
    """Whether a run has a part that can be repeated at will, each time adding to the clock.

    That is a delay which outlasts every constant, or a return to the same region. Regions here
    include the clock's fraction, so a return takes a whole unit of time and cannot be Zeno.
    """
    first_visits: dict[object, Time] = {}
    last_reset = states[-1].origins[clock]
    for state, following in pairwise(states):
        if state.origins[clock] != last_reset:
            continue
        if following.now - state.now > max(ceilings) + 1:
            return True
        if (value := state.clock(clock)) > ceilings[clock]:
            first = first_visits.setdefault(_region(state, clock, ceilings, diagonals), value)
            if value // 1 > first // 1:
                return True
    return False


def _region(
    state: State, clock: int, ceilings: list[int], diagonals: frozenset[Diagonal]
) -> object:
    values = {other: state.clock(other) for other in range(1, len(ceilings))}
    low = {other: value for other, value in values.items() if value <= ceilings[other]}
    low[clock] = values[clock] % 1
    fractions = sorted({0, *(value % 1 for value in low.values())})
    differences = ((values[i] - values[j], bound >> 1) for i, j, bound in diagonals)
    return (
        tuple(state.values),
        tuple((other, value // 1, fractions.index(value % 1)) for other, value in low.items()),
        tuple((difference < limit, difference <= limit) for difference, limit in differences),
    )
