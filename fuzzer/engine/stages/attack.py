"""The attack stage: bring each seed closer to each of the objective's goals."""

from collections.abc import Mapping

import numpy as np

from fuzzer.engine.attacks.selection import AttackSpec
from fuzzer.engine.components import Components
from fuzzer.engine.corpus_manager import CorpusManager
from fuzzer.engine.stages import Plan, Stage, State, Turn
from fuzzer.engine.tasks import Result, Task

_HEADWAY = 0.9  # A turn stalls unless it takes the distance below this share.
_FIRST_TURNS = 0.5  # The share of a tight budget that is divided among the seeds' first turns.
_FAVOURED = 16  # The seed of this rank by closeness gets half as many turns as the closest.
_FEWEST_PARENTS = 32  # With fewer, a call of a small model would be mostly overhead.
_CLOSEST_SHARE = 8  # One in so many of the seeds is in a turn that favours the closest.


class AttackStage(Stage):
    """Plan the steps of the attacks.

    Its strategies are the attacks. They share one count of turns and stalls for each seed and goal,
    and each starts from the entry that holds the goal's record.
    """

    def __init__(
        self, components: Components, manager: CorpusManager, attacks: Mapping[str, AttackSpec]
    ) -> None:
        super().__init__(components, manager, list(attacks))
        self._attacks = attacks
        self._opener = next((name for name, spec in attacks.items() if spec.opens), None)
        self._counts = np.zeros((2, *self.corpus.records.shape), np.int32)
        self._turns, self._stalls = self._counts
        self._opened = 0

    def delays(self) -> dict[str, tuple[int, float]]:
        """Put off the attacks that are less likely to succeed than the one that opens."""
        delays = {}
        for name, spec in self._attacks.items() if self._opener else ():
            parents = self._parents(spec, self.components.batch_size, self.corpus.seed_count)
            delays[name] = 0 if spec.opens else parents * spec.most, spec.prior
        return delays

    def opening(self, turn: Turn) -> Plan | None:
        """Give every seed a turn with the attack that is most likely to break it."""
        corpus, first = self.corpus, max([self._opened, *(task.opening for task in turn.running)])
        if self._opener is None or first == corpus.seed_count:
            return None
        spec = self._attacks[self._opener]
        waiting = corpus.seed_count - first
        length = _first_length(spec, turn, waiting)
        if turn.allowance < length * waiting:
            return None  # Too small a budget to reach them all in this way.
        last = min(corpus.seed_count, first + spec.parents_in(turn.batch_size))
        records = corpus.records[first:last, : spec.goals]
        records = np.where(corpus.open[first:last, : spec.goals] & (records > 0), records, np.inf)
        seeds = np.flatnonzero(np.isfinite(records).any(axis=1))
        seeds = seeds if len(seeds) else np.zeros(1, int)
        return self.task(
            turn,
            self._opener,
            len(seeds) * length,
            seeds + first,
            goals=records[seeds].argmin(axis=1),
            stalled=np.zeros(len(seeds), bool),
            turns=np.zeros(len(seeds), int),
            opening=last,
        )

    def plan(self, strategy: str, turn: Turn) -> Plan | None:
        """Take the seeds and goals that have had the least effort, and first the closest."""
        corpus, spec, records = self.corpus, self._attacks[strategy], self.corpus.records
        if not corpus.has_records:
            return None
        pending, length = self._breadth_first(self._pending(strategy, turn), spec, turn)
        count = self._parents(spec, turn.batch_size, int(pending.sum()))
        count = min(count, turn.allowance // spec.least)
        if count < 1:
            return None
        count = 1 << int(count).bit_length() - 1
        chosen = np.sort(np.argpartition(self._order(spec, pending).ravel(), count - 1)[:count])
        if self._stalls.ravel()[chosen].all():  # A call on a few rows costs as much as a full one.
            room = min(spec.restarts, turn.batch_size // spec.width, turn.allowance // spec.most)
            chosen = np.tile(chosen, max(1, room // count))
        is_restart, count = np.arange(len(chosen)) >= count, len(chosen)
        seeds, goals = np.unravel_index(chosen, records.shape)
        stalled = self._stalls[seeds, goals] > 0
        afresh = stalled & (turn.generator.random(count) < 0.3)
        parents = np.where(afresh, seeds, corpus.champions[seeds, goals])
        stalled &= afresh | is_restart | (turn.generator.random(count) < 0.5)
        inputs, turns = min(turn.allowance, count * length), self._turns[seeds, goals]
        return self.task(turn, strategy, inputs, parents, goals=goals, stalled=stalled, turns=turns)

    def learn(self, task: Task, parents: np.ndarray, result: Result) -> float:
        assert task.goals is not None
        before, pairs = task.records[np.arange(len(parents)), task.goals], (task.seeds, task.goals)
        self._turns[pairs] += 1
        self._stalls[pairs] += ~(self.corpus.records[pairs] < before * _HEADWAY)
        self._opened = max(self._opened, task.opening)
        return self.prior(task)

    def prior(self, task: Task) -> float:
        """Give the attack's prior, less for each stall.

        An attack pays all at once, when it arrives, so it is trusted until it keeps stalling. But
        where some seeds have failed, others lie just short of it, and those take many restarts.
        """
        assert task.goals is not None
        spec, stalls = self._attacks[task.stage], self._stalls[task.seeds, task.goals]
        has_failed = spec.persists and (self.corpus.records[:, np.unique(task.goals)] == 0).any()
        lasting = spec.persists * (stalls > 0).mean() if has_failed else 0.0
        return max(spec.prior / (1 + stalls.mean()), lasting)

    def state(self) -> State:
        return {"descents": self._counts, "opened": np.array(self._opened)}

    def restore(self, state: State) -> None:
        self._counts[:], self._opened = state.get("descents", 0), int(state.get("opened", 0))

    def _breadth_first(
        self, pending: np.ndarray, spec: AttackSpec, turn: Turn
    ) -> tuple[np.ndarray, int]:
        """Give the seeds and goals that may have a turn, and its length.

        While the budget has no room for a long turn with each seed that has had none, only those
        get one: a short one, toward the closest goal.
        """
        if turn.allowance >= spec.most * self.corpus.seed_count:
            return pending, spec.most
        is_waiting = np.asarray(pending.any(axis=1) & ~self._turns.any(axis=1))
        for task in turn.running:
            is_waiting[task.seeds] &= task.stage not in self.strategies
        waiting = np.flatnonzero(is_waiting)
        if turn.allowance >= spec.most * len(waiting):
            return pending, spec.most
        closest = np.where(pending[waiting], self.corpus.records[waiting], np.inf).argmin(axis=1)
        firsts = np.zeros_like(pending)
        firsts[waiting, closest] = True
        return firsts, _first_length(spec, turn, len(waiting))

    def _parents(self, spec: AttackSpec, batch_size: int, pending: int) -> int:
        """Give how many share a turn. On a GPU, rows beyond the closest cost next to nothing."""
        count = min(pending, spec.parents_in(batch_size))
        if spec.persists and self.components.model.device.is_host:
            return min(count, max(_FEWEST_PARENTS, pending // _CLOSEST_SHARE))
        return count

    def _order(self, spec: AttackSpec, pending: np.ndarray) -> np.ndarray:
        """Give each seed and goal a number. The least go first."""
        records = np.where(pending, self.corpus.records, np.inf)
        if spec.persists:
            ranks = records.argsort(axis=0, stable=True).argsort(axis=0)
            order = (self._turns + 1 / len(records)) * (ranks + _FAVOURED)
        else:
            with np.errstate(all="ignore"):
                order = self._turns / 2 + self._stalls - records.min(axis=0) / records
        return np.where(pending, order, np.inf)

    def _pending(self, strategy: str, turn: Turn) -> np.ndarray:
        """Mark the seeds and goals that this attack can still bring closer."""
        records, served = self.corpus.records, self._attacks[strategy].goals
        pending = self.corpus.open & (records > 0) & np.isfinite(records)
        pending[:, served or pending.shape[1] :] = False
        for task in turn.running:
            if task.stage == strategy:
                pending[task.seeds, task.goals] = False
        return pending


def _first_length(spec: AttackSpec, turn: Turn, waiting: int) -> int:
    """Give the inputs for each first turn, so that all the `waiting` seeds can have theirs."""
    if turn.allowance >= spec.most * waiting:
        return spec.most
    return max(spec.least, int(turn.allowance * _FIRST_TURNS) // waiting)
