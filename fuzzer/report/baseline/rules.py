"""Whether a campaign did worse than its baseline, by more than the luck of the search."""

import math
from collections.abc import Collection, Iterator
from statistics import median

from fuzzer.report.baseline import MARGIN, NEW_CAUSE, SHARE, Difference
from fuzzer.report.baseline.standing import Standing

LEVEL = 0.002
"""Of one test, or shared among the causes."""
_ODDS = 1.5
"""Seeds share their luck through the corpus and the bandit, so chance is allowed to make one
seed worse this many times as often as it makes one better."""
_HEAD_START = 4
_WIDER = 1.25


def differences(before: Standing, now: Standing, cut: int, seeds: int) -> Iterator[Difference]:
    """The failing shares up to `cut` executions, in all and for each known cause."""
    known = [cause for cause in now.firsts if cause in before.firsts]
    yield _share(before, now, None, cut, LEVEL)
    tests = [_share(before, now, None, 0, LEVEL)]
    if len({*before.firsts, *now.firsts}) > 1:
        tests += [_share(before, now, cause, cut, LEVEL / len(known)) for cause in known]
    # In the end both may break every seed; a worse model gets there sooner. The search finds in
    # bursts, which come earlier or later by chance, so the baseline is given a head start.
    early = cut // _HEAD_START
    sooner = []
    while early > seeds:
        sooner.append(_share(before, now, None, early, LEVEL / 2, _HEAD_START))
        early //= 2
    tests += sorted(sooner, key=lambda each: each.p or 0)[:1]
    yield from (each for each in tests if each.failed)


def new_causes(
    before: Standing, now: Standing, cut: int, seeds: int, faults: Collection[str]
) -> Iterator[Difference]:
    """One finding of a cause among `faults` fails. Other causes come and go with luck."""
    causes = [cause for cause in now.firsts if cause not in before.firsts]
    for cause in causes:
        everyone, in_time = now.failing(math.inf, cause), now.failing(cut, cause)
        if cause in faults or now.failing(0, cause) or everyone.intersection(before.proved):
            yield Difference(NEW_CAUSE, cause, now.executions, 0, len(everyone), None, True)
            continue
        p = 0.5 ** len(in_time)
        failed = p < LEVEL / len(causes) or len(in_time) > max(seeds / 2, 1)
        yield Difference(NEW_CAUSE, cause, cut, 0, len(in_time), p, failed)


def margins(before: Standing, now: Standing, cut: int) -> Iterator[Difference]:
    """Over the seeds that have a margin in both."""
    causes = [cause for cause in now.margins if cause in before.margins]
    for cause in causes:
        earlier = dict(before.margins[cause])
        if pairs := [(earlier[seed], own) for seed, own in now.margins[cause] if seed in earlier]:
            wider = sum(own > _WIDER * was for was, own in pairs)
            p = _tail(wider, len(pairs), 0.5)
            was, own = (median(column) for column in zip(*pairs, strict=True))
            yield Difference(MARGIN, cause, cut, was, own, p, p < LEVEL / len(causes))


def _share(
    before: Standing, now: Standing, cause: str | None, cut: int, level: float, lead: int = 1
) -> Difference:
    """McNemar's exact test, which counts only the seeds that fail in one of the two."""
    was, own = before.failing(cut * lead, cause), now.failing(cut, cause)
    p = _tail(len(own - was), len(own ^ was), _ODDS / (1 + _ODDS) if cut else 0.5)
    return Difference(SHARE, cause, cut, len(before.failing(cut, cause)), len(own), p, p < level)


def _tail(hits: int, tries: int, chance: float) -> float:
    """The probability of `hits` or more. Importing SciPy would double the time of `status`."""

    def log_term(k: int) -> float:
        ways = math.lgamma(tries + 1) - math.lgamma(k + 1) - math.lgamma(tries - k + 1)
        return ways + k * math.log(chance) + (tries - k) * math.log(1 - chance)

    return min(1.0, sum(math.exp(log_term(k)) for k in range(hits, tries + 1)))
