"""A model that runs in a process of its own, so that the input which kills it can be named."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph import Graph
from fuzzer.processes import HANG, MEMORY, Death, Limits
from fuzzer.processes.pulse import PULSE, Pulse
from fuzzer.targets import TakesObjects, Target
from fuzzer.targets.batching import joined_rows
from fuzzer.targets.exhaustion import shortage
from fuzzer.targets.pairing import Pairing
from fuzzer.targets.runner import Runner
from mutators.device import Batch, row_count, take_rows
from mutators.domain import Domain

if TYPE_CHECKING:
    from fuzzer.processes.child import Child

_LEAST_SECONDS = 0.05
_MOST_HUNG_SEEDS = 2


@dataclass(frozen=True)
class Isolation:
    """A target that is given one as its `isolation` is run in a `Sandbox`."""

    reopen: Callable[[], Target]
    limits: Limits


class Sandbox(Runner):
    """The target in this process only describes the model, on a row that has survived there."""

    def __init__(self, target: Any, pairing: Pairing | None, domain: Domain, name: str) -> None:
        from fuzzer.processes.child import Child, packed

        super().__init__(target, pairing)
        self._name, self._limits = name, target.isolation.limits
        build = packed(partial(_Guest, target.isolation.reopen, pairing, domain))
        self._new_child = partial(Child, build, self._limits)
        self._pulse = Pulse(limits=self._limits)
        self._child: Child | None = None
        self._safe_row: Batch | None = None
        self._refused: list[Death] = []
        self._is_patient, self._least_seconds = False, _LEAST_SECONDS
        self.deaths: dict[int, Death] = {}
        """By row, in the last batch that went through `survive`."""

    def accepts(self, row: Batch) -> bool:
        try:
            return self._call("accepts", 1, row, seconds=self._pulse.for_a_first_call)
        except Death as death:
            self._refused.append(death)
        if sum(death.cause == HANG for death in self._refused) >= _MOST_HUNG_SEEDS:
            raise self._hopeless()
        return False

    def error(self, row: Batch) -> Exception | None:
        """Only an exception that was raised here has its traceback."""
        with suppress(Death):
            if self._call("raises", 1, row, seconds=self._pulse.for_one_input):
                return super().error(row)
        return None

    def describe(self, row: Batch) -> Graph:
        try:
            self._call("accepts", 1, row, seconds=self._pulse.for_a_first_call)
        except Death as death:
            self._refused.append(death)
            raise self._hopeless() from None
        self._safe_row = row
        return super().describe(row)

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        return self._call("run", row_count(batch), batch, names, as_written)

    def predict(self, row: Batch) -> Batch:
        return self.survive(partial(self._call, "predict", 1), row)

    def pullback(self, batch: Batch, slopes: Batch) -> Batch:
        try:
            return self._call("pullback", row_count(batch), batch, slopes)
        except Death:
            return {n: np.zeros_like(rows) for n, rows in batch.items() if rows.dtype.kind == "f"}

    def survive(self, work: Callable[[Batch], Batch], batch: Batch) -> Batch:
        """After a death the rows run one by one, and a safe row stands in for each that kills."""
        self.deaths, rows = {}, row_count(batch)
        try:
            return work(batch)
        except Death as death:
            first = death
        results, deaths = {}, {0: first} if rows == 1 else {}
        for row in range(rows if rows > 1 else 0):
            try:
                results[row] = work(take_rows(batch, [row]))
            except Death as death:
                deaths[row] = death
        if first.cause == MEMORY and not deaths:
            raise MemoryError(f"it {first}")
        if first.cause == HANG and not deaths:
            self._least_seconds *= 2
        self.deaths = deaths
        stand_in = self._stand_in(work) if deaths else {}
        return joined_rows([results.get(row, stand_in) for row in range(rows)])

    def fate(self, work: Callable[[], Any]) -> Death | None:
        """Of one input, which is given its whole time limit."""
        self._is_patient = True
        try:
            work()
        finally:
            self._is_patient = False
        return self.deaths.get(0)

    def _stand_in(self, work: Callable[[Batch], Batch]) -> Batch:
        assert self._safe_row
        was_patient, self._is_patient = self._is_patient, True
        try:
            for _ in range(_MOST_HUNG_SEEDS + 1):
                try:
                    return work(self._safe_row)
                except Death as death:
                    self._refused.append(death)
            raise self._hopeless()
        finally:
            self._is_patient = was_patient

    def _call(self, method: str, rows: int, *arguments: Any, seconds: float = 0) -> Any:
        """A search does not wait long. A slow row that it gives up on is judged by its replay."""
        pulse = self._pulse
        try:
            if not self._child:
                self._child = self._started()
            hasty = min(max(self._least_seconds, pulse.usual(rows)), rows * pulse.for_one_input)
            with pulse.call(rows, seconds or (pulse.for_one_input if self._is_patient else hasty)):
                return self._child.call(method, *arguments)
        except Death:
            self._child = None
            raise

    def _started(self) -> "Child":
        child = self._new_child()
        self._pulse.cells = child.cells
        if self._safe_row:
            with Pulse(child.cells, self._limits).call(1):
                child.call("accepts", self._safe_row)
        return child

    def _hopeless(self) -> InputError:
        death = self._refused[-1]
        remedies = {HANG: "Raise --timeout.", MEMORY: "Raise --max-memory."}
        return InputError(
            f"{self._name} cannot run its first seeds: it {death}. "
            + remedies.get(death.cause, "Check that it runs on them by itself.")
        )


class _Guest:
    """The far side. Its calls are timed by the sandbox."""

    def __init__(
        self, reopen: Callable[[], Target], pairing: Pairing | None, domain: Domain
    ) -> None:
        PULSE.cells = Pulse().cells
        self._target = target = reopen()
        if isinstance(target, TakesObjects):
            target.use_domain(domain)
        self._runner = Runner(target, pairing)

    def accepts(self, row: Batch) -> bool:
        """If so, it is ready for any call. An error is left for the sandbox's own target to say."""
        try:
            if self._runner.accepts(row):
                self._runner.run(row, self._runner.describe(row).pruned().tensors, True)
                return True
        except Exception as error:
            _refuse_shortage(error)
        return False

    def raises(self, row: Batch) -> bool:
        return not self._runner.accepts(row)

    def __getattr__(self, method: str) -> Callable[..., Batch]:
        return partial(self._on_host, getattr(self._runner, method))

    def _on_host(self, method: Callable[..., Batch], *arguments: Any) -> Batch:
        try:
            with np.errstate(all="ignore"):
                return {n: self._target.device.fetch(v) for n, v in method(*arguments).items()}
        except Exception as error:
            _refuse_shortage(error)
            raise


def _refuse_shortage(error: Exception) -> None:
    if words := shortage(error):
        raise Death(MEMORY, f"runs out of memory: {words}") from error
