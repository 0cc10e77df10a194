"""What `verify` asks of the oracles, for any kind of model."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fuzzer.oracles import HOLDS, Answer, Minimum
from fuzzer.oracles.audit import audited
from fuzzer.oracles.choice import InTurn
from fuzzer.properties.cases import Case
from fuzzer.properties.evaluation import evaluate, value
from fuzzer.properties.formula import FALSE, TRUE, Claim, Formula, Sum, compare, reads_outputs
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.verification.deadline import Deadline, Undecided
from fuzzer.verification.extents import Extent, Steps
from fuzzer.verification.points import find_row, random_rows
from fuzzer.verification.running import flat_outputs

_MOST_SAMPLES, _FEWEST_SAMPLES, _SAMPLED_VALUES = 20_000, 1000, 60_000
_FIRST_SAMPLES, _GROWTH = 16, 64
_SAMPLING_SHARE, _LEAST_SAMPLING = 0.1, 0.05  # The latter in seconds.
_LEAST_SHARE, _FIRST_LOOK = 0.1, 1.0
"""Of very many cases most are quick, so each may take that share, or those seconds if less."""
_RESOLUTION = 1e-6
"""Of a bisection, as a share of the output's size."""
_ROUNDING, _LARGEST = 1e-4, 1e39
_DIRECT_SHARE = 0.7
"""Of the time for an extreme. If it is not found by then, the rest goes to a better bound."""


@dataclass
class Inquiry:
    model: Model
    region: Region
    oracles: InTurn
    generator: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    deadline: Deadline = field(default_factory=lambda: Deadline(np.inf))
    """Of all the work, of which sampling takes only a part."""

    def decide(self, cases: Sequence[Case], deadline: Deadline) -> tuple[Claim, str, Answer]:
        """The first claim that is violated, or else undecided, with its oracle and the answer."""
        # A hard proof must not keep an easy counterexample waiting, so each first gets a share.
        share = max(deadline.left / len(cases), min(deadline.left * _LEAST_SHARE, _FIRST_LOOK))
        for seconds in (share, np.inf)[len(cases) == 1 :]:
            results = []
            for case in cases:
                claim, region = case.claim, case.part_of(self.region)
                name, answer = self.oracles.named_answer(
                    self.model, region, claim, min(seconds, deadline.left)
                )
                found = name, audited(self.model, region, claim, answer)
                if found[1].verdict == "violated":
                    return claim, *found
                results.append((claim, *found))
                if found[1].verdict == "unknown" and not deadline.left:
                    break
            cases = [
                c for c, each in zip(cases, results, strict=False) if each[2].verdict != "holds"
            ]
            if not cases or not deadline.left:
                break
        return next((each for each in results if each[2].verdict == "unknown"), results[-1])

    def refutes(self, claim: Claim, near: Sequence[np.ndarray] = ()) -> bool:
        """Whether a short attack breaks a claim that follows from several proofs."""
        region, proved = self.region.doubled(claim.varied), Answer("holds", tightest=near)
        return audited(self.model, region, claim, proved).is_fault

    def is_vacuous(self, claim: Claim, deadline: Deadline) -> bool:
        """Whether no row meets the claim's condition. It may be `Undecided`."""
        region = self.region.doubled(claim.varied)
        if not reads_outputs(claim.condition):
            return find_row(region, claim.condition, deadline) is None
        empty = Claim(FALSE, claim.condition, claim.varied)
        return _found(self.oracles.decide(self.model, region, empty, deadline.left)) is None

    def minimum(self, condition: Formula, term: Sum, deadline: Deadline) -> Minimum:
        seconds = deadline.left * _DIRECT_SHARE
        found = self.oracles.minimise(self.model, self.region, condition, term, seconds)
        return found if found and found.exact else self._bisected(condition, term, found, deadline)

    def probe(
        self, claims: Sequence[Claim], steps: Steps, extent: Extent, seconds: float
    ) -> np.ndarray | None:
        """A row in the box that violates some claim. It may be `Undecided`."""
        answer, deadline = HOLDS, Deadline(seconds)
        for claim in claims:
            region = steps.narrow(self.region.doubled(claim.varied), extent)
            if answer.verdict == "holds" and not region.is_empty:
                answer = self.oracles.probe(self.model, region, claim, deadline.left)
        row = _found(answer)
        return None if row is None else row[: len(self.region.low)]

    def sample(
        self,
        claims: Sequence[Claim],
        region: Region,
        condition: Formula,
        near: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Random rows that meet the condition, and whether each violates some claim. For a
        two-copy claim, each row gets one random partner. Each differs from `near`, if that is
        given, in one column."""
        rows, outputs = self._rows(region, condition, near)
        violates = np.zeros(len(rows), bool)
        for claim in claims if len(rows) else ():
            pairs, both = rows, outputs
            if claim.varied:
                partners = random_rows(self.region, TRUE, len(rows), self.generator)
                pairs = np.hstack([rows, np.resize(partners, rows.shape)[:, claim.varied]])
                both = flat_outputs(self.model, self.region.doubled(claim.varied), pairs)
            violates |= evaluate(claim.violation, pairs, both).holds
        return rows, violates

    def _rows(
        self, region: Region, condition: Formula, near: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        count = np.clip(_SAMPLED_VALUES // len(region.low), _FEWEST_SAMPLES, _MOST_SAMPLES)
        rows = random_rows(region.narrowed(condition)[0], condition, count, self.generator)
        if near is not None:
            rows = rows[:_FEWEST_SAMPLES]
            is_varied = np.arange(len(rows))[:, None] % len(near) == np.arange(len(near))
            rows = np.where(is_varied, rows, near)
            rows = rows[region.contains(rows)]
        if not len(rows):
            return rows, rows
        outputs = self._outputs_in_time(region, rows)
        rows = rows[: len(outputs)]
        applies = evaluate(condition, rows, outputs).holds
        return rows[applies], outputs[applies]

    def _outputs_in_time(self, region: Region, rows: np.ndarray) -> np.ndarray:
        """Run the first rows in growing batches, as far as a share of the time left allows."""
        end = time.monotonic() + max(self.deadline.left * _SAMPLING_SHARE, _LEAST_SAMPLING)
        parts, done, size = [], 0, _FIRST_SAMPLES
        while size > 0 and done < len(rows):
            start = time.monotonic()
            parts.append(flat_outputs(self.model, region, rows[done : done + size]))
            done, now = done + size, time.monotonic()
            size = int(size * min(_GROWTH, (end - now) / max(now - start, 1e-9)))
        return np.concatenate(parts)

    def _bisected(
        self, condition: Formula, term: Sum, known: Minimum | None, deadline: Deadline
    ) -> Minimum:
        """Step down from the best row in growing steps until a proof comes, then halve the gap."""

        def decided(formula: Formula) -> Answer:
            claim = Claim(formula, condition)
            return self.oracles.decide(self.model, self.region, claim, deadline.left / 3)

        def values(rows: np.ndarray) -> np.ndarray:
            found = value(term, rows, flat_outputs(self.model, self.region, rows))
            return np.where(np.isfinite(found), found, np.inf)

        bound, rows = known.bound if known else -np.inf, self._rows(self.region, condition)[0]
        if known and known.input is not None:
            rows = known.input[None]
        elif not len(rows):
            if (answer := decided(FALSE)).input is None:
                return Minimum(np.inf, None, True) if answer.verdict == "holds" else Minimum(bound)
            rows = answer.input[None]
        seen = values(rows)
        best, least = rows[seen.argmin()], float(seen.min())
        size = float(abs(seen[np.isfinite(seen)]).max(initial=0)) or 1.0
        ceiling, step = least, np.inf if bound > -np.inf else 0.01 * size
        while ceiling < np.inf and ceiling - bound > _RESOLUTION * size and deadline.left > 1e-3:
            target, step = max(ceiling - step, (ceiling + bound) / 2), 2 * step
            if abs(target) > _LARGEST:
                break
            answer = decided(compare(term, ">=", target))
            if answer.verdict == "holds":
                bound = target
            elif answer.input is None:
                ceiling = target  # A limit further from the truth is easier to prove.
            else:
                best, least = answer.input, float(values(answer.input[None])[0])
                ceiling, size = min(least, target), max(size, abs(min(least, target)))
        return Minimum(bound, best, least - bound <= _ROUNDING * size)


def _found(answer: Answer) -> np.ndarray | None:
    if answer.verdict == "unknown":
        raise Undecided(answer.reason)
    return answer.input
