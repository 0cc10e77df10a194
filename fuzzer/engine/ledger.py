"""The findings so far, and which suspects are worth a replay."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import count

import numpy as np

from corpus.schema import Finding
from mutators.device import Batch, flat

_SMALLER = 0.7
_EAGER_TRIES = 8


def changes(inputs: Batch, seeds: Batch) -> np.ndarray:
    """The Euclidean distance of each row from its seed, over the values that both have."""
    moves = (flat(inputs[name]).astype(np.float64) - flat(seeds[name]) for name in inputs)
    moves = (np.where(np.isnan(move), 0, move) for move in moves)
    return np.sqrt(sum(np.einsum("ij,ij->i", move, move) for move in moves))


class Ledger:
    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = {(finding.seed, finding.cause): finding for finding in findings}
        self._ids = {finding.id for finding in self.findings.values()}
        self._sightings: dict[tuple[int, int], tuple[int, float]] = {}
        """By seed and signature: how often it was seen, and the least change that replayed."""

    def state(self) -> dict[str, np.ndarray]:
        rows = [(*key, *value) for key, value in self._sightings.items()]
        return {"sightings": np.array(rows, np.float64)}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self._sightings = {
            (int(seed), int(signature)): (int(times), least)
            for seed, signature, times, least in state["sightings"].tolist()
        }

    def sight(self, seed: int, signature: int, change: float) -> bool:
        """Count a suspect, and say whether to replay it.

        A failure that is known, or that keeps not replaying, is tried ever more rarely; never
        again would be wrong, since two causes can share a signature.
        """
        times, least = self._sightings.get((seed, signature), (0, math.inf))
        times += 1
        self._sightings[seed, signature] = times, least
        if least == math.inf:
            return times <= _EAGER_TRIES or times.bit_count() == 1
        return change < least * _SMALLER or (times.bit_count() == 1 and times.bit_length() % 4 == 1)

    def record(self, signature: int, finding: Finding, seed_row: Batch) -> Finding | None:
        """Enter a failure that replayed, and return the finding if it is new or better."""
        times, least = self._sightings[finding.seed, signature]
        self._sightings[finding.seed, signature] = times, min(least, finding.change)
        known = self.findings.get((finding.seed, finding.cause))
        if known is None:
            finding = replace(finding, id=self._new_id(seed_row, finding.cause))
        elif finding.change < known.change:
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
        # Identical seeds still need a finding each.
        stem = digest.hexdigest()[:12]
        names = (f"{stem}-{copy}" if copy > 1 else stem for copy in count(1))
        name = next(name for name in names if name not in self._ids)
        self._ids.add(name)
        return name
