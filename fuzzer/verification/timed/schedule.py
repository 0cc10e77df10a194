"""Concrete times for a path through zones.

A clock's value is the time since its last reset, so each bound in a zone bounds the difference of
two times. The earliest solution is a longest path.
"""

from collections import deque
from fractions import Fraction
from itertools import chain, count
from math import isqrt
from typing import NamedTuple

from fuzzer.verification.timed.answers import Time
from fuzzer.verification.timed.kernel.layout import UNBOUNDED
from fuzzer.verification.timed.language.network import Edge

Zone = list[int]
"""Encoded as in the kernel. The empty list constrains nothing."""
Action = tuple[tuple[Edge, int], ...]
"""The edges that fire together, the sender first, each with its choice of selected values."""
_Gaps = list[dict[int, tuple[int, bool]]]
"""For each time: the others that lie at least, or strictly more than, so much after it."""


class Leg(NamedTuple):
    fired_from: Zone
    action: Action
    """Empty where only time passes."""
    resets: dict[int, int]
    entered: Zone
    may_delay: bool
    """Afterwards."""


def schedule(legs: list[Leg], last_zone: Zone, clocks: int) -> list[Time] | None:
    """A time for each leg and one for the end; None if there are none."""
    gaps: _Gaps = [{} for _ in range(len(legs) + 1)]
    resets = [(0, 0)] * clocks

    def require(earlier: int, later: int, gap: int, strict: bool = False) -> None:
        gaps[earlier][later] = max((gap, strict), gaps[earlier].get(later, (gap, strict)))

    def lie_in(zone: Zone, now: int) -> None:
        resets[0], n = (now, 0), isqrt(len(zone))
        for entry, bound in enumerate(zone):
            if bound != UNBOUNDED:
                (later, first), (earlier, second) = resets[entry // n], resets[entry % n]
                require(earlier, later, first - second - (bound >> 1), not bound & 1)

    for now, leg in enumerate(legs):
        lie_in(leg.fired_from, now)
        for clock, value in leg.resets.items():
            resets[clock] = now, value
        lie_in(leg.entered, now)
        require(now, now + 1, 0)
        if not leg.may_delay:
            require(now + 1, now, 0)
    lie_in(last_zone, len(legs))
    earliest = _earliest(gaps)
    return _rounded(earliest, gaps) if earliest else None


def _earliest(gaps: _Gaps) -> list[tuple[int, int]] | None:
    """Each time as a whole number and a count of infinitesimals."""
    times, hops = [(0, 0)] * len(gaps), [0] * len(gaps)
    pending = deque(range(len(gaps)))
    queued = set(pending)
    while pending:
        queued.remove(earlier := pending.popleft())
        for later, (gap, strict) in gaps[earlier].items():
            time = times[earlier][0] + gap, times[earlier][1] + strict
            if time > times[later]:
                times[later], hops[later] = time, hops[earlier] + 1
                if later in (0, earlier) or hops[later] > len(gaps):
                    return None
                if later not in queued:
                    queued.add(later)
                    pending.append(later)
    return times


def _rounded(earliest: list[tuple[int, int]], gaps: _Gaps) -> list[Time]:
    """Make times concrete, with the largest of 1, 0.5, 0.1, 0.01 and so on as the infinitesimal."""

    def fits(scale: int) -> bool:
        times = [whole * scale + small for whole, small in earliest]
        return all(
            times[later] - times[earlier] >= gap * scale + strict
            for earlier, after in enumerate(gaps)
            for later, (gap, strict) in after.items()
        )

    scale = next(filter(fits, chain([1, 2], (10**digits for digits in count(1)))))
    return [
        whole + (Fraction(small, scale) if small % scale else small // scale)
        for whole, small in earliest
    ]
