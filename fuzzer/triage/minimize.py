"""Shrink a finding toward its seed: first the fewest changed features, then the least change."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import zip_longest

import numpy as np

from corpus.schema import ORIGINAL, Finding
from fuzzer.triage import IN_A_BATCH, changes, described
from fuzzer.triage.outputs import before_and_after
from fuzzer.triage.replay import Replayer
from mutators.device import HOST, Batch, flat, padded_length, row_count, take_rows
from mutators.domain import Domain, InputDomain, TokenDomain
from mutators.domain.edits import edit_distances
from mutators.domain.tokens import moved_to_front

SAFETY = 0.02
"""A result still fails with this share of its change undone, if the finding did. Right on the
boundary, another machine's kernels would decide."""
_MARGIN_KEPT = 0.95
_MOST_REPLAYS = 4


@dataclass(frozen=True)
class Effort:
    rounds: int
    width: int
    """How many inputs a round tries."""

    @property
    def executions(self) -> int:
        return 3 * self.width * (self.rounds + 2)


QUICK, THOROUGH = Effort(2, 8), Effort(40, 32)
LIGHTER = Effort(1, 4), Effort(1, 2)
"""For a budget that has no room for `QUICK`."""


class _OutOfTime(Exception):
    pass


class _Edits:
    """An input as its seed with edits, which are numbered. Tokens are aligned first."""

    def __init__(self, row: Batch, seed: Batch, domain: Domain) -> None:
        self._seed, self._domain = seed, domain
        aligned = [_aligned(s, seed[s.name][0], row[s.name][0]) for s in domain.mutable]
        self._ends = np.cumsum([len(before) for before, _ in aligned])[:-1]
        self._before, self._after = (np.concatenate(each) for each in zip(*aligned, strict=True))
        both_missing = np.isnan(self._before) & np.isnan(self._after)
        self._places = np.flatnonzero((self._before != self._after) & ~both_missing)
        gradual = [
            np.broadcast_to(space.reaches > 0, len(before))
            for space, (before, _) in zip(domain.mutable, aligned, strict=True)
        ]
        self._gradual = (np.concatenate(gradual) & np.isfinite(self._after - self._before))[
            self._places
        ]

    def __len__(self) -> int:
        return len(self._places)

    def eased(self, batch: Batch) -> Batch:
        """Undo a little of each row's change."""
        children = {}
        for space in self._domain.mutable:
            rows, seed = flat(batch[space.name]).astype(float), flat(self._seed[space.name])
            eased = rows - SAFETY * (rows - seed)
            children[space.name] = np.where((space.reaches > 0) & np.isfinite(eased), eased, rows)
        return self._domain.project(children, self._seed, HOST)

    def applied(self, amounts: np.ndarray) -> Batch:
        """Give one valid row for each row of `amounts`. An edit that has no size is made or not."""
        before, after = self._before[self._places], self._after[self._places]
        rows = np.tile(self._before, (len(amounts), 1))
        whole = np.where(amounts > 0, after, before)
        is_partial = self._gradual & (amounts != 0) & (amounts != 1)
        rows[:, self._places] = np.where(is_partial, before + amounts * (after - before), whole)
        parts = zip(self._domain.mutable, np.split(rows, self._ends, axis=1), strict=True)
        children = {space.name: _fitted(space, values) for space, values in parts}
        return self._domain.project(children, self._seed, HOST)


def _aligned(
    space: InputDomain, seed: np.ndarray, row: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(space, TokenDomain):
        return seed.ravel().astype(float), row.ravel().astype(float)
    old, new = (space.reading_order(each[each != space.pad]).tolist() for each in (seed, row))
    pairs = [
        pair
        for _, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        for pair in zip_longest(old[a:b], new[c:d], fillvalue=space.pad)
    ]
    before, after = np.array([*pairs, *[(space.pad, space.pad)] * space.size], float).T
    return before, after


def _fitted(space: InputDomain, values: np.ndarray) -> np.ndarray:
    if isinstance(space, TokenDomain):
        tokens = moved_to_front(values, values != space.pad, space.pad)[:, : space.size]
        return space.reading_order(tokens)
    return values


def changed_features(row: Batch, seed: Batch, domain: Domain) -> int:
    edits = len(_Edits(row, seed, domain))
    space, *others = domain.mutable
    if others or not isinstance(space, TokenDomain):
        return edits
    # As --epsilon counts them, for which a swap is one.
    now, was = (space.reading_order(each[space.name]) for each in (row, seed))
    return int(edit_distances(now, was, space.pad, edits)[0])


class Shrinker:
    """The minimiser of one finding. Given time, its result depends on nothing else."""

    def __init__(
        self,
        finding: Finding,
        seed: Batch,
        place: int,
        replayer: Replayer,
        domain: Domain,
        has_time: Callable[[int], bool] = lambda _: True,
    ) -> None:
        """`place` is that of its seed, for the replayer. `has_time` takes a count of inputs."""
        self._has_time = has_time
        self._finding, self._seed, self._place = finding, seed, place
        self._replayer, self._domain = replayer, domain
        self._row = {name: values[None] for name, values in finding.inputs.items()}
        self._history: list[Batch] = []

    def minimized(self, effort: Effort) -> Finding:
        """Give the finding with its smallest input.

        It also gains the outputs before and after, which would slow a search down.
        """
        if self._finding.cause.endswith(IN_A_BATCH):  # Alone, it has nothing to show.
            return self._finding
        finding = self._smallest(effort)
        if "message" in finding.details:  # It raised, crashed or hung.
            return finding
        row = {name: values[None] for name, values in finding.inputs.items()}
        outputs = before_and_after(self._replayer, self._seed, row)
        return replace(finding, details=finding.details | outputs)

    def _smallest(self, effort: Effort) -> Finding:
        finding, domain = self._finding, self._domain
        found = finding.details.get("minimized") or {
            "features": changed_features(self._row, self._seed, domain),
            "change": finding.change,
            "margin": finding.margin,
        }
        self._least_margin = _MARGIN_KEPT * (found["margin"] or 0) * self._replayer.is_ranked
        if found["features"] and not domain.is_natural:
            with suppress(_OutOfTime):
                self._shrink(effort)
        start = self._size(self._row)
        smaller = [row for row in self._history if self._size(row) < start]
        for row in sorted(smaller, key=self._size)[:_MOST_REPLAYS]:
            for cause in self._replayer.causes(row, self._place):
                if (
                    cause.name == finding.cause
                    and cause.details.get("margin", 0) >= self._least_margin
                ):
                    fields = described(cause, row, self._seed, domain)
                    fields["details"] |= {"features": self._size(row)[0], "minimized": found}
                    fields["related"][ORIGINAL] = finding.related.get(ORIGINAL, finding.inputs)
                    return replace(finding, **fields)
        return replace(
            finding, details=finding.details | {"features": start[0], "minimized": found}
        )

    def _size(self, row: Batch) -> tuple[int, float]:
        return changed_features(row, self._seed, self._domain), changes(row, self._seed)[0]

    def _shrink(self, effort: Effort) -> None:
        self._edits = _Edits(self._row, self._seed, self._domain)
        self._amounts, self._is_robust = np.ones(len(self._edits)), True
        self._signature = self._replayer.verdict(self._row, self._place).signatures
        self._is_robust = self._take_first(np.outer([1, 1.05, 1.5], self._amounts))
        pieces, generator = effort.width, np.random.default_rng(0)
        # Larger edits leave room to do without some of them.
        if effort is THOROUGH:
            self._take_first(np.outer([16, 4, 1.5], self._amounts))
        for lap in range(effort.rounds):
            left = np.flatnonzero(self._amounts)
            groups = np.array_split(left, max(1, min(pieces, len(left))))
            tried = [groups[n] for n in generator.permutation(len(groups))[: effort.width]]
            if not self._drop(tried) and len(groups) == len(left) <= effort.width:
                break
            pieces *= 2 if lap % 2 or effort is not THOROUGH else 1
        for low in (0.02, 0.7)[: 1 + (effort is THOROUGH)]:
            self._take_first(np.outer(np.geomspace(low, 0.98, effort.width), self._amounts))
        left = np.flatnonzero(self._amounts)
        for edit in left if effort is THOROUGH and len(left) <= effort.width else ():
            amounts = np.tile(self._amounts, (16, 1))
            amounts[:, edit] *= np.linspace(0.05, 0.95, 16)
            self._take_first(amounts)

    def _drop(self, groups: list[np.ndarray]) -> bool:
        """Undo each group alone, and then together as many as can go, the least needed first."""
        alone = np.tile(self._amounts, (len(groups), 1))
        for row, group in zip(alone, groups, strict=True):
            row[group] = 0
        fails, margins = self._fail(self._edits.applied(alone))
        spare = [number for number in np.argsort(-margins, kind="stable") if fails[number]]
        return bool(spare) and self._take_first(np.minimum.accumulate(alone[spare])[::-1])

    def _take_first(self, amounts: np.ndarray) -> bool:
        batch = self._edits.applied(amounts)
        fails = self._fail(batch)[0]
        if self._is_robust and fails.any():
            fails &= self._fail(self._edits.eased(batch))[0]
        if not fails.any():
            return False
        row = take_rows(batch, [fails.argmax()])
        self._history.append(row)
        self._edits = _Edits(row, self._seed, self._domain)
        self._amounts = np.ones(len(self._edits))
        return True

    def _fail(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Say whether each row seems to fail for the finding's cause, and how much it has to
        spare."""
        count = row_count(batch)
        if not self._has_time(padded_length(count)):
            raise _OutOfTime
        batch = take_rows(batch, np.arange(padded_length(count)) % count)
        verdict = self._replayer.verdict(batch, self._place)
        fails, margins = verdict.failed.copy(), np.zeros(row_count(batch))
        if verdict.signatures is not None:
            fails &= verdict.signatures == self._signature
        if verdict.margins is not None:
            margins = verdict.margins
            fails &= margins >= self._least_margin
        return fails[:count], margins[:count]
