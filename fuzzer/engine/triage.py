"""From a step's suspects to findings: which to replay, and what to keep of them."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from corpus.entries import Corpus
from corpus.schema import Finding
from fuzzer.engine.backlog import Deferred, backlog_state, stored_backlog
from fuzzer.engine.components import Components
from fuzzer.engine.finding_index import FindingIndex, rank
from fuzzer.engine.tasks import SEED_STAGE, Suspects, Task
from fuzzer.inputs.sizes import Size
from fuzzer.objectives import Cause, Company
from fuzzer.processes import SKIPPED, is_process_failure, is_slow_failure
from fuzzer.triage import IN_A_BATCH, changes, described, is_fatal
from fuzzer.triage.batches import causes_in_company, has_batches
from mutators.device import Batch, row_count, take_rows

_WAITING_SHARE = 0.5
_ANY_SEED = -1
_NAMED = {"message", "operation"}
_SIZE_STRIDE = 1 << 40  # Each size has signatures of its own.


class Triage:
    def __init__(
        self,
        components: Components,
        corpus: Corpus,
        known: Iterable[Finding],
        clock: Callable[[], float],
        has_time: Callable[[], bool],
    ) -> None:
        """`clock` gives the search time, and `has_time` says whether any is left to replay in."""
        self._has_time = has_time
        self.backlog: list[Deferred] = []
        self._components, self._corpus, self._clock = components, corpus, clock
        self.index = FindingIndex(known, components.is_ranked)
        self.is_open = np.ones(corpus.seed_count, bool)
        self._is_broken = ~self.is_open
        self.unsaved: dict[str, Finding] = {}
        self.unannounced: list[str] = []
        self.has_fatal = False
        """Whether a finding kills the process that runs it."""
        self._waited = 0.0
        for finding in self.index.findings.values():
            self._close(finding)

    def __len__(self) -> int:
        return len(self.index.findings)

    @property
    def broken(self) -> int:
        return int(self._is_broken.sum())

    def state(self) -> dict[str, np.ndarray]:
        no_rows = take_rows(self._components.context.seeds, slice(0))
        return self.index.state() | backlog_state(self.backlog, no_rows)

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.index.restore(state)
        self.backlog = stored_backlog(state, list(self._components.context.seeds))

    def catch_up(self) -> Iterator[None]:
        """Replay what an earlier search had no time for, and pause after each suspect."""
        while self.backlog and self._has_time():
            first = self.backlog.pop(0)
            self.enter(first.row, first.seed, first.signature, **first.origin)
            yield

    def triage(
        self, task: Task, parents: np.ndarray, suspects: Suspects, executions: int, most: float
    ) -> None:
        """Replay the suspects that are worth it.

        `executions` came before this step. It stops at `most` findings. Once the time is up
        and a finding has settled the verdict, the rest go to the backlog.
        """
        are_seeds = task.stage == SEED_STAGE
        centres = take_rows(task.centres, suspects.origins)
        if task.size:
            centres = self._components.sizes.resizer(task.size)(centres)
        seeds, signatures = task.seeds[suspects.origins].tolist(), suspects.signatures.tolist()
        for row, change in enumerate(changes(suspects.inputs, centres).tolist()):
            if len(self) >= most and not are_seeds:
                return
            seed, signature = seeds[row], signatures[row]
            is_slow = is_slow_failure(signature)
            if -signature == SKIPPED.number:
                continue
            if is_slow and not (are_seeds or self._can_wait_for(seed, signature)):
                continue
            signature += _SIZE_STRIDE * self._components.context.sizes.number(task.size)
            if not self.index.sight(seed, signature, rank(change, float(suspects.margins[row]))):
                continue
            inputs, parent = take_rows(suspects.inputs, [row]), parents[suspects.origins[row]]
            origin: dict[str, Any] = {
                "parent": None if are_seeds else int(self._corpus.ids[parent]),
                "stage": task.stage,
                "executions": executions + suspects.executions,
            }
            if len(self) and not self._has_time():
                if not task.size:  # The backlog has the seeds' shapes.
                    self.backlog.append(Deferred(inputs, seed, signature, origin))
                continue
            start = time.perf_counter()
            companies = () if task.size else self._companies(suspects, row)
            self.enter(inputs, seed, signature, companies, task.size, **origin)
            self._waited += (time.perf_counter() - start) * is_slow

    def enter(
        self,
        row: Batch,
        seed: int,
        signature: int | None,
        companies: Iterable[Company] = (),
        size: Size | None = None,
        **origin: Any,
    ) -> None:
        """Replay a suspect, alone or else in the `companies`, and keep whatever it fails for."""
        components = self._components
        centre, place, replayer, domain = components.sizes.site(size, seed)
        for cause in replayer.causes(row, place) or self._in_batches(row, seed, companies):
            self._corpus.open[seed, list(cause.goals)] = False
            failure = Finding(
                id="",
                seed=seed,
                cause=cause.name,
                seconds=self._clock(),
                environment=components.model.target.environment,
                **origin,
                **described(cause, row, centre, domain),
            )
            self._close(failure)
            is_new = (seed, cause.name) not in self.index.findings
            as_given = take_rows(components.context.seeds, [seed])
            if finding := self.index.record(signature, failure, as_given):
                self.unsaved[finding.id] = finding
                if is_new:
                    self.unannounced.append(finding.id)

    def _in_batches(self, row: Batch, seed: int, companies: Iterable[Company]) -> list[Cause]:
        """Give the causes for which a row fails only in a batch.

        An error or a NaN that other inputs give alone needs a batch here only by its rounding.
        """
        causes = causes_in_company(self._components.replayer, row, seed, companies)
        known = {cause + IN_A_BATCH for _, cause in self.index.findings} if causes else ()
        return [c for c in causes if not (c.name in known and c.details.keys() & _NAMED)]

    def _companies(self, suspects: Suspects, row: int) -> Iterator[Company]:
        """Give the batches to try a suspect in: with one other row, and then one like that in which
        it failed.

        That takes as long as a step, so it is tried ever more rarely while it shows nothing.
        """
        size, place = suspects.batch_size, int(suspects.places[row])
        signature = int(suspects.signatures[row])
        if size == 1 or is_process_failure(signature) or not has_batches(self._components.replayer):
            return
        model = self._components.model
        yield Company(model.row, min(place, 1))
        if self.index.sight(_ANY_SEED, signature, math.inf):
            known = suspects.neighbours or model.samples
            others = np.delete(np.arange(size), place) % row_count(known)
            yield Company(model.without_raising(take_rows(known, others)), place)

    def _can_wait_for(self, seed: int, signature: int) -> bool:
        """To confirm a hang takes its whole time limit, which must leave time for the search."""
        has_time = self._waited <= _WAITING_SHARE * self._clock()
        return has_time and not self.index.has_replayed(seed, signature)

    def _close(self, finding: Finding) -> None:
        self._is_broken[finding.seed] = True
        self.is_open[finding.seed] &= bool(finding.size)  # A proof is about the seeds' size.
        if is_fatal(finding):
            self.has_fatal = True
            if finding.parent is None:  # It has no answer of its own to compare a mutant with.
                self._corpus.retire(np.array([finding.seed]))
