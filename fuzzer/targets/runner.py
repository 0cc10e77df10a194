"""The calls that reach a model's own code, which a supervisor may be timing."""

from typing import Any, Protocol, runtime_checkable

from fuzzer.graph import Graph, TensorInfo
from fuzzer.graph.summaries import EXTREMES, OUTLINE, Summary, summarised
from fuzzer.processes.heartbeat import HEARTBEAT
from fuzzer.targets import Target
from fuzzer.targets.batching import FixedBatch, batched
from fuzzer.targets.pairing import Pairing, Translated
from fuzzer.targets.raising import as_model_error
from mutators.device import Batch, row_count

_LARGE_CONSTANT = 1 << 16


@runtime_checkable
class Summarising(Protocol):
    """A target whose `run` knows the names of some summaries, and drops the tensors behind them."""

    def summarises(self, summary: Summary) -> bool: ...


@runtime_checkable
class KnowsSizes(Protocol):
    def known_size(self, tensor: str) -> int:
        """How many elements a tensor has, or 0 if only a run can tell."""


@runtime_checkable
class HoldsMemory(Protocol):
    """A target that keeps memory between calls, which it can do without."""

    def release_memory(self, activation_bytes: int) -> None:
        """Give back what the probes have taken. `activation_bytes` are those of one input."""

    def weight_span(self, tensor: str) -> tuple[float, float] | None:
        """Give a weight's least and greatest value, if reading it would take memory."""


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
        target = self._target
        large = [t for t in graph.tensors if t not in graph.varying and self._is_large(t, graph)]
        outlines = (Summary(OUTLINE, tensor) for tensor in (*graph.varying, *large))
        names = {each.tensor: each.name for each in outlines if self._summarises(each)}
        ends = {tensor: Summary(EXTREMES, tensor).name for tensor in large}
        found = self.run(row, (*(names.get(t, t) for t in graph.tensors), *ends.values()), True)
        info, fetch = {}, target.device.fetch
        for name in (name for name in found if name not in ends.values()):
            values, tensor, span = fetch(found[name]), summarised(name), None
            elements = fetch(found[ends[tensor]]) if tensor in ends else values
            if tensor not in graph.varying and elements.size and values.dtype.kind != "c":
                span = target.weight_span(tensor) if isinstance(target, HoldsMemory) else None
                span = span or (float(elements.min()), float(elements.max()))
            shape = values.shape if name == tensor else values.shape[:-1]
            info[tensor] = TensorInfo(values.dtype, shape, span)
        return info

    def _is_large(self, constant: str, graph: Graph) -> bool:
        """Whether it is as large as a weight and computed, as by a cast, so that it is a copy."""
        return (
            constant in graph.producers
            and isinstance(self._target, KnowsSizes)
            and self._target.known_size(constant) >= _LARGE_CONSTANT
            and self._summarises(Summary(EXTREMES, constant))
        )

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
