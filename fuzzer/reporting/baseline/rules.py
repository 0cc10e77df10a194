"""Whether a campaign did worse than its baseline, by more than the luck of the search."""

import math
from collections.abc import Collection, Iterator
from statistics import median

from fuzzer.reporting.baseline import MARGIN, NEW_CAUSE, SHARE, Difference
from fuzzer.reporting.baseline.standing import Standing

_LEVEL = 0.002
"""Of one test, or shared among the causes."""
_LEVEL_UNCHANGED = 0.01
"""The unchanged seeds involve no search, so one model never differs from itself on them."""
_ODDS, _HEAD_START = 2, 2
"""Seeds share their luck through the corpus and the bandit, and fall in bursts that come earlier
or later. So chance may make a seed worse at these odds, or else a run this many times faster."""
_WIDER = 1.25


def shares(before: Standing, now: Standing, cut: int, seeds: int) -> Iterator[Difference]:
    """Compare the failing share at `cut` executions, and yield any other that is worse too."""

    def share(cause: str | None, at: int, level: float, odds: int = 1, lead: int = 1) -> Difference:
        """Apply McNemar's exact test, which counts only the seeds that fail in one of the two."""
        was, own = before.failing(at * lead, cause), now.failing(at, cause)
        p = _tail(len(own - was), len(own ^ was), odds / (1 + odds))
        failed = p < level or (at == 0 and _is_most(len(own) - len(was), seeds))
        return Difference(SHARE, cause, at, len(before.failing(at, cause)), len(own), p, failed)

    yield (whole := share(None, cut, _LEVEL, _ODDS))
    others = [share(None, 0, _LEVEL_UNCHANGED)]
    known = [cause for cause in now.firsts if cause in before.firsts]
    if len({*before.firsts, *now.firsts}) > 1:
        others += [share(cause, cut, _LEVEL / len(known), _ODDS) for cause in known]
    if not (whole.failed or any(each.failed for each in others)):
        # In the end both may break every seed; a worse model gets there sooner.
        cuts = (cut // _HEAD_START >> halvings for halvings in range(cut.bit_length()))
        sooner = [share(None, at, _LEVEL, lead=_HEAD_START) for at in cuts if at > seeds]
        others += sorted(sooner, key=lambda each: each.p or 0)[:1]
    yield from (each for each in others if each.failed)


def new_causes(
    before: Standing, now: Standing, cut: int, seeds: int, faults: Collection[str]
) -> Iterator[Difference]:
    """Yield the new causes. One finding among `faults` fails; others come and go with luck."""
    causes = [cause for cause in now.firsts if cause not in before.firsts]
    for cause in causes:
        everyone, in_time = now.failing(math.inf, cause), now.failing(cut, cause)
        if cause in faults or now.failing(0, cause) or everyone.intersection(before.proved):
            yield Difference(NEW_CAUSE, cause, now.executions, 0, len(everyone), None, True)
            continue
        p = 0.5 ** len(in_time)
        failed = p < _LEVEL / len(causes) or _is_most(len(in_time), seeds)
        yield Difference(NEW_CAUSE, cause, cut, 0, len(in_time), p, failed)


def margins(before: Standing, now: Standing, cut: int) -> Iterator[Difference]:
    """Compare the margins of the seeds that have one in both campaigns."""
    causes = [cause for cause in now.margins if cause in before.margins]
    for cause in causes:
        earlier = dict(before.margins[cause])
        if pairs := [(earlier[seed], own) for seed, own in now.margins[cause] if seed in earlier]:
            wider = sum(own > _WIDER * was for was, own in pairs)
            p = _tail(wider, len(pairs), 0.5)
            was, own = (median(column) for column in zip(*pairs, strict=True))
            yield Difference(MARGIN, cause, cut, was, own, p, p < _LEVEL / len(causes))


def _is_most(count: int, seeds: int) -> bool:
    """Whether most seeds differ, for when they are too few for any count to be significant."""
    return count > max(seeds / 2, 1)


def _tail(hits: int, tries: int, chance: float) -> float:
    """Return the chance of `hits` or more, without SciPy, which would slow `status` twofold."""

    def log_term(k: int) -> float:
        ways = math.lgamma(tries + 1) - math.lgamma(k + 1) - math.lgamma(tries - k + 1)
        return ways + k * math.log(chance) + (tries - k) * math.log(1 - chance)

    return min(1.0, sum(math.exp(log_term(k)) for k in range(hits, tries + 1)))
