"""The findings so far, and which suspects are worth a replay."""

import hashlib
import math
from collections.abc import Container, Iterable
from dataclasses import replace
from itertools import count

import numpy as np

from corpus.schema import Finding
from mutators.device import Batch

_SMALLER = 0.7
_LARGER = 1.05
_EAGER_TRIES = 8


def rank(change: float, margin: float | None) -> float:
    """Rank a failure by its margin if it has one, or else by its change. Lower is better."""
    return -margin if margin else change


def rank_of(finding: Finding, by_margin: bool) -> float:
    """Rank a finding as it was found, so that minimising does not steer the search."""
    found = finding.details.get("minimized") or {"change": finding.change, "margin": finding.margin}
    return rank(found["change"], found["margin"] if by_margin else None)


def precedence(finding: Finding, by_margin: bool) -> tuple[bool, float]:
    """Order the findings of one seed and cause. One at the seeds' size says more than any other."""
    return bool(finding.size), rank_of(finding, by_margin)


def unused_id(stem: str, taken: Container[str]) -> str:
    """Number an id until it is free, since identical seeds still need a finding each."""
    names = (f"{stem}-{copy}" if copy > 1 else stem for copy in count(1))
    return next(name for name in names if name not in taken)


class FindingIndex:
    def __init__(self, findings: Iterable[Finding], by_margin: bool) -> None:
        self._by_margin = by_margin
        self.findings = {(finding.seed, finding.cause): finding for finding in findings}
        self._ids = {finding.id for finding in self.findings.values()}
        self._sightings: dict[tuple[int, int], tuple[int, float]] = {}
        """By seed and signature: how often it was seen, and the best rank that replayed."""

    def state(self) -> dict[str, np.ndarray]:
        rows = [(*key, *value) for key, value in self._sightings.items()]
        return {"sightings": np.array(rows, np.float64)}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        rows = state["sightings"].tolist() if "sightings" in state else ()
        self._sightings = {
            (int(seed), int(signature)): (int(times), least)
            for seed, signature, times, least in rows
        }

    def has_replayed(self, seed: int, signature: int) -> bool:
        return self._sightings.get((seed, signature), (0, math.inf))[1] < math.inf

    def sight(self, seed: int, signature: int, ranked: float) -> bool:
        """Count a suspect, and say whether to replay it.

        A failure that is known, or that keeps not replaying, is tried ever more rarely; never
        again would be wrong, since two causes can share a signature.
        """
        times, least = self._sightings.get((seed, signature), (0, math.inf))
        times += 1
        self._sightings[seed, signature] = times, least
        if least == math.inf:
            return times <= _EAGER_TRIES or times.bit_count() == 1
        is_better = ranked < least * (_SMALLER if least > 0 else _LARGER)
        return is_better or (times.bit_count() == 1 and times.bit_length() % 4 == 1)

    def record(self, signature: int | None, finding: Finding, seed_row: Batch) -> Finding | None:
        """Enter a failure that replayed, and return the finding if it is new or better."""
        ranked = rank_of(finding, self._by_margin)
        if signature is not None:
            times, least = self._sightings[finding.seed, signature]
            self._sightings[finding.seed, signature] = times, min(least, ranked)
        known = self.findings.get((finding.seed, finding.cause))
        if known is None:
            finding = replace(finding, id=self._new_id(seed_row, finding.cause))
        elif precedence(finding, self._by_margin) < precedence(known, self._by_margin):
            finding = replace(
                finding, id=known.id, executions=known.executions, seconds=known.seconds
            )
        else:
            return None
        self.findings[finding.seed, finding.cause] = finding
        return finding

    def _new_id(self, seed_row: Batch, cause: str) -> str:
        digest = hashlib.sha256(cause.encode())
        for values in seed_row.values():
            digest.update(values.tobytes())
        self._ids.add(name := unused_id(digest.hexdigest()[:12], self._ids))
        return name
