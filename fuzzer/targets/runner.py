"""The calls that reach a model's own code, which a supervisor may be timing."""

from typing import Any

from fuzzer.graph import Graph
from fuzzer.processes.heartbeat import HEARTBEAT
from fuzzer.targets import Target
from fuzzer.targets.batching import FixedBatch, batched
from fuzzer.targets.pairing import Pairing, Translated
from fuzzer.targets.raising import as_model_error
from mutators.device import Batch, row_count


class Runner:
    """Runs the domain's batches, and gives tensors in the shapes that the target has.

    Whatever the model raises leaves as a `ModelError`.
    """

    def __init__(self, target: Target, pairing: Pairing | None) -> None:
        self._target, self._pairing = target, pairing

    def accepts(self, row: Batch) -> bool:
        """Whether the row is worth describing. Only a sandbox can try it without risk."""
        return True

    def describe(self, row: Batch) -> Graph:
        """Give the model's graph. Call it before any of the methods below."""
        pairing = self._pairing
        native = batched(self._target, pairing.forward(row) if pairing else row)
        self.has_fixed_batch = isinstance(native, FixedBatch)
        self._native: Any = Translated(native, pairing) if pairing else native
        with HEARTBEAT.call("describe", 1, HEARTBEAT.for_a_first_call), as_model_error():
            return self._native.describe(row)

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        with HEARTBEAT.call(names, row_count(batch)), as_model_error():
            return self._native.run(batch, names, as_written)

    def predict(self, row: Batch) -> Batch:
        with HEARTBEAT.call("predict", 1), as_model_error():
            return self._native.predict(row)

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        with HEARTBEAT.call(("pullback", *cotangents), row_count(batch)), as_model_error():
            return self._native.pullback(batch, cotangents)
