"""The calls that reach a model's own code, which a supervisor may be timing."""

from typing import Any, Protocol, runtime_checkable

from fuzzer.graph import Graph, TensorInfo
from fuzzer.graph.summaries import OUTLINE, Summary, summarised
from fuzzer.processes.heartbeat import HEARTBEAT
from fuzzer.targets import Target
from fuzzer.targets.batching import FixedBatch, batched
from fuzzer.targets.pairing import Pairing, Translated
from fuzzer.targets.raising import as_model_error
from mutators.device import Batch, row_count


@runtime_checkable
class Summarising(Protocol):
    """A target whose `run` knows the names of some summaries, and drops the tensors behind them."""

    def summarises(self, summary: Summary) -> bool: ...


@runtime_checkable
class MapsWeights(Protocol):
    """A target whose weights take memory only once they are read."""

    def release_weights(self) -> None:
        """Give that memory back, until they are read again."""


class Runner:
    """Runs the domain's batches, and gives tensors in the shapes that the target has.

    Whatever the model raises leaves as a `ModelError`.
    """

    def __init__(self, target: Target, pairing: Pairing | None) -> None:
        self._target, self._pairing = target, pairing
        self._summarises = target.summarises if isinstance(target, Summarising) else lambda _: False
        self._left_to_summarise: dict[tuple[str, ...], dict[str, Summary]] = {}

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

    def survey(self, row: Batch, graph: Graph) -> dict[str, TensorInfo]:
        """Run a row as written, and describe each of the graph's tensors that can be read."""
        outlines = (Summary(OUTLINE, tensor) for tensor in graph.varying)
        names = {each.tensor: each.name for each in outlines if self._summarises(each)}
        found, info = self.run(row, tuple(names.get(t, t) for t in graph.tensors), True), {}
        for name in found:
            values, tensor, span = self._target.device.fetch(found[name]), summarised(name), None
            if tensor not in graph.varying and values.size and values.dtype.kind != "c":
                span = float(values.min()), float(values.max())
            shape = values.shape if name == tensor else values.shape[:-1]
            info[tensor] = TensorInfo(values.dtype, shape, span)
        return info

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        if names not in self._left_to_summarise:
            summaries = filter(None, map(Summary.named, names))
            self._left_to_summarise[names] = {
                s.name: s for s in summaries if not self._summarises(s)
            }
        left = self._left_to_summarise[names]
        asked = tuple(dict.fromkeys(left[n].tensor if n in left else n for n in names))
        with HEARTBEAT.call(names, row_count(batch)), as_model_error():
            found = self._native.run(batch, asked, as_written)
        if not left:
            return found
        return {n: left[n].of(found[left[n].tensor]) if n in left else found[n] for n in names}

    def predict(self, row: Batch) -> Batch:
        with HEARTBEAT.call("predict", 1), as_model_error():
            return self._native.predict(row)

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        with HEARTBEAT.call(("pullback", *cotangents), row_count(batch)), as_model_error():
            return self._native.pullback(batch, cotangents)

    def pullback_to(self, batch: Batch, cotangents: Batch, tensors: tuple[str, ...]) -> Batch:
        with HEARTBEAT.call(("pullback", *cotangents), row_count(batch)), as_model_error():
            return self._native.pullback_to(batch, cotangents, tensors)
