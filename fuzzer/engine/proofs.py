"""When the oracles have their turns, and what they have proved.

Fuzzing goes first, as it breaks most seeds sooner. The oracles then take the seeds that resist,
with more time in each round. These turns go by the clock, unlike the rest of a campaign.
"""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from corpus.entries import Corpus
from fuzzer.engine.provers import Finiteness, Prover
from fuzzer.oracles import TIMED_OUT, Answer
from fuzzer.processes.phases import phase
from fuzzer.record import Record
from fuzzer.record.settings import Budget
from fuzzer.verification.scope import Scope

_FUZZED_FIRST = 100  # Executions per seed.
_FIRST_SECONDS, _GROWTH = 2.0, 4.0  # Per seed.
_SHARE_OF_REST = 0.8
_SEEDS_AT_ONCE = 256


class Proofs:
    def __init__(self, provers: Mapping[str, Prover], corpus: Corpus, scope: Scope) -> None:
        self._provers, self._corpus, self._scope = provers, corpus, scope
        self.proved = np.zeros(corpus.seed_count, bool)
        self._declined = np.zeros((len(provers), corpus.seed_count), bool)
        """By oracle: the seeds on which more time would not help it."""
        self._round, self._next_turn = 0, 0.0
        self._reason = ""
        """Why an oracle last declined a seed."""
        self._is_refuted = False

    def meta(self) -> dict[str, Any]:
        covers = asdict(self._scope) if self.proved.any() else None
        return {"unproved": self._reason, "covers": covers, "false_proof": self._is_refuted}

    def state(self) -> dict[str, np.ndarray]:
        turn = np.array([self._round, self._next_turn])
        return {"proved": self.proved, "declined": self._declined, "oracle turn": turn}

    def restore(self, state: Mapping[str, np.ndarray], record: Record) -> None:
        """Go on from a stored state. A merged campaign has only what was proved."""
        # A proof that does not say what it covers was never attacked, so it is made again.
        self.proved[:] = state["proved"] if record.covers else False
        self._declined[:] = state.get("declined", False)
        turn = state.get("oracle turn", np.zeros(2))
        self._round, self._next_turn = int(turn[0]), float(turn[1])
        self._reason, self._is_refuted = record.unproved, record.false_proof
        self._declined |= self._is_refuted
        self._corpus.retire(np.flatnonzero(self.proved))

    def is_due(self, executions: int, seconds: float, budget: Budget, is_open: np.ndarray) -> bool:
        if len(self._corpus) < self._corpus.seed_count or not (is_open & ~self._declined).any():
            return False
        if self._round:
            return seconds >= self._next_turn
        enough = min(_FUZZED_FIRST * self._corpus.seed_count, (budget.executions or math.inf) / 2)
        is_cheap = any(isinstance(each, Finiteness) for each in self._provers.values())
        return is_cheap or executions >= enough or seconds >= (budget.seconds or math.inf) / 4

    def turn(
        self, seconds: float, budget: Budget, is_open: np.ndarray
    ) -> Iterator[tuple[int, str, Answer]]:
        """Give each seed that an oracle has answered.

        The caller clears `is_open` if it breaks one.
        """
        start, before = time.perf_counter(), int(is_open.sum())
        end = start + _SHARE_OF_REST * ((budget.seconds or math.inf) - seconds)
        for number, (name, prover) in enumerate(self._provers.items()):
            waiting = np.flatnonzero(is_open & ~self._declined[number])
            for first in range(0, len(waiting), _SEEDS_AT_ONCE):
                seeds = waiting[first : first + _SEEDS_AT_ONCE]
                left = (end - time.perf_counter()) / (len(self._provers) - number)
                if left <= 0:
                    break
                limit = min(left, len(seeds) * _FIRST_SECONDS * _GROWTH ** min(self._round, 10))
                with phase(f"Proving with {name}", len(seeds)) as proving:
                    for seed, answer in prover.decide(seeds, limit):
                        self._learn(number, prover, seed, answer, is_open)
                        proving.advance()
                        yield seed, name, answer
                        if self._is_refuted:
                            return
        spent = time.perf_counter() - start
        self._round += 1
        self._next_turn = (
            seconds + spent + max(1.0, spent * (0.25 if is_open.sum() < before else 2))
        )

    def _learn(
        self, number: int, prover: Prover, seed: int, answer: Answer, is_open: np.ndarray
    ) -> None:
        if answer.is_fault:
            self._withdraw(is_open)
            return
        if answer.verdict == "holds":
            self.proved[seed], is_open[seed] = True, False
            self._corpus.retire(np.array([seed]))
        elif answer.reason != TIMED_OUT.reason:
            self._declined[number, seed], self._reason = True, answer.reason or self._reason
        if isinstance(prover, Finiteness):
            self._corpus.open[seed, prover.safe_goals.get(seed, [])] = False

    def _withdraw(self, is_open: np.ndarray) -> None:
        """Give the search back every seed that the oracles had, as the runtime has refuted a
        proof."""
        is_open |= self.proved
        self._corpus.reopen(np.flatnonzero(is_open))
        self.proved[:], self._declined[:] = False, True
        self._reason, self._is_refuted = "a proof was false", True
