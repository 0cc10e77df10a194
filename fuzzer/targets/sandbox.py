"""A model that runs in a process of its own, so that the input which kills it can be named."""

import math
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph import Graph
from fuzzer.processes import HANG, MEMORY, SKIPPED, ProcessFailure
from fuzzer.processes.heartbeat import Heartbeat
from fuzzer.processes.timeouts import AdaptiveTimeout
from fuzzer.targets import Isolation, Target
from fuzzer.targets.batching import joined_rows
from fuzzer.targets.pairing import Pairing
from fuzzer.targets.runner import Runner
from fuzzer.targets.sandboxed import SandboxedModel
from mutators.device import Batch, row_count, take_rows
from mutators.domain import Domain

if TYPE_CHECKING:
    from fuzzer.processes.child import Child

_MOST_HUNG_SEEDS = 2
_TRIES = 3
Work = Callable[[Batch], Batch]


class Sandbox(Runner):
    """Runs the model in a child process, which is replaced whenever the model kills it.

    The target in this process only describes the model, on a row that has survived there. A model
    is isolated only once it has killed a process, since this loads it twice, copies each batch and
    takes the step off the GPU.
    """

    def __init__(
        self,
        target: Target,
        isolation: Isolation,
        pairing: Pairing | None,
        domain: Domain,
        name: str,
    ) -> None:
        from fuzzer.processes.child import Child, packed

        super().__init__(target, pairing)
        self._name, self._limits = name, isolation.limits
        build = packed(partial(SandboxedModel, isolation.reopen, pairing, domain))
        self._new_child = partial(Child, build, self._limits)
        self._heartbeat, self._timeout = Heartbeat(limits=self._limits), AdaptiveTimeout()
        self._child: Child | None = None
        self._safe_row: Batch = {}
        self._hung_seeds = 0
        self._waits_in_full = self._has_pulled_back = False
        self.spare_seconds = math.inf
        """For running fatal batches row by row. Past that, the rest of such a batch is skipped."""
        self.failures: dict[int, ProcessFailure] = {}
        """By row, in the last batch that went through `survive`."""
        self.crashes: dict[str, ProcessFailure] = {}
        """Every kind of crash and leak so far, whether or not an input is to blame."""

    def accepts(self, row: Batch) -> bool:
        try:
            return self._call("accepts", row, seconds=self._heartbeat.for_a_first_call)
        except ProcessFailure as failure:
            self._hung_seeds += failure.cause == HANG
            if self._hung_seeds >= _MOST_HUNG_SEEDS:
                raise self._startup_error(failure) from None
        return False

    def describe(self, row: Batch) -> Graph:
        self._retry(partial(self._call, "accepts", row, seconds=self._heartbeat.for_a_first_call))
        self._safe_row = row
        return super().describe(row)

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        return self._call("run", batch, names, as_written, kind=names)

    def predict(self, row: Batch) -> Batch:
        return self.survive(partial(self._call, "predict"), row)

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        # The first one imports or compiles, which the forward calls' times do not foretell.
        seconds = 0 if self._has_pulled_back else self._heartbeat.for_a_first_call
        kind, self._has_pulled_back = ("pullback", *cotangents), True
        try:
            return self._call("pullback", batch, cotangents, kind=kind, seconds=seconds)
        except ProcessFailure:
            return {n: np.zeros_like(rows) for n, rows in batch.items() if rows.dtype.kind == "f"}

    def pullback_to(self, batch: Batch, cotangents: Batch, tensors: tuple[str, ...]) -> Batch:
        return self._call("pullback_to", batch, cotangents, tensors, kind=("pullback", *cotangents))

    def survive(self, work: Work, batch: Batch) -> Batch:
        """Do `work`.

        If that kills the child, run the rows one by one, with a safe row standing in for each that
        kills. That costs a process per fatal row; bisection costs one per halving.
        """
        self.failures, rows, start = {}, row_count(batch), time.perf_counter()
        try:
            return work(batch)
        except ProcessFailure as failure:
            first = failure
        results, failures = {}, {0: first} if rows == 1 else {}
        for row in range(rows if rows > 1 else 0):
            if failures and time.perf_counter() - start > self.spare_seconds:
                failures[row] = SKIPPED
                continue
            try:
                results[row] = work(take_rows(batch, [row]))
            except ProcessFailure as failure:
                failures[row] = failure
        if first.cause == MEMORY and not failures:
            raise MemoryError(f"it {first}")
        if first.cause == HANG and not failures:
            self._timeout.lengthen()
        stand_in = self._retry(partial(work, self._safe_row)) if failures else {}
        self.failures = failures
        self.spare_seconds -= time.perf_counter() - start
        return joined_rows([results.get(row, stand_in) for row in range(rows)])

    def failure_of(self, work: Work, row: Batch) -> ProcessFailure | None:
        """Run one input with its whole time limit, and say how it ends the process, if it does."""
        work(self._safe_row)  # What a new process must compile is not that input's fault.
        self._waits_in_full = True
        try:
            work(row)
        finally:
            self._waits_in_full = False
        return self.failures.get(0)

    def _retry(self, work: Callable[[], Any]) -> Any:
        """Run a row that is known to be safe, again if a model that fails at random dies on it."""
        waited_in_full, self._waits_in_full = self._waits_in_full, True
        try:
            for _ in range(_TRIES):
                try:
                    return work()
                except ProcessFailure as failure:
                    last = failure
            raise self._startup_error(last)
        finally:
            self._waits_in_full = waited_in_full

    def _call(
        self, method: str, batch: Batch, *rest: Any, kind: Hashable = None, seconds: float = 0
    ) -> Any:
        """Call the child.

        A search gives up on a slow row early, or a region that hangs would take all its time. Only
        the row's replay waits for the whole limit.
        """
        rows, heartbeat, timeout, was_used = (
            row_count(batch),
            self._heartbeat,
            self._timeout,
            self._child,
        )
        key = kind or method, rows
        try:
            self._child = self._child or self._started()
            whole = max(rows * heartbeat.for_one_input, timeout.to_warm_up(key))
            limit = seconds or (
                whole if self._waits_in_full else min(whole, timeout.seconds(key, rows))
            )
            with heartbeat.call(key, rows, limit), timeout.timing(key, rows):
                return self._child.call(method, batch, *rest)
        except ProcessFailure as failure:
            self._child = None
            if failure.kind == "crash":
                self.crashes[failure.cause] = failure
            if failure.cause != MEMORY or not was_used:
                raise
            leak = ProcessFailure(MEMORY, f"{failure}, which it gathers over many calls")
        result = self._call(method, batch, *rest, kind=kind, seconds=seconds)
        self.crashes[MEMORY] = leak
        return result

    def _started(self) -> "Child":
        child = self._new_child()
        self._heartbeat.shared = child.shared
        self._timeout.forget_warm_up()
        if self._safe_row:
            with self._heartbeat.call("accepts", 1, self._heartbeat.for_a_first_call):
                child.call("accepts", self._safe_row)
        return child

    def _startup_error(self, failure: ProcessFailure) -> InputError:
        remedies = {HANG: "Raise --timeout.", MEMORY: "Raise --max-memory."}
        return InputError(
            f"{self._name} cannot run its first seeds: it {failure}. "
            + remedies.get(failure.cause, "Check that it runs on them by itself.")
        )
