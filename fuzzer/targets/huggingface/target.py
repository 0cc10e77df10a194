"""A network between its processor and its finish, as one target."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph import Graph, Op, gradient_source
from fuzzer.graph.summaries import OUTLINE, Summary, summarised
from fuzzer.targets import Conversion, Differentiable, Quantizable, Target, TracesServedCall, Traits
from fuzzer.targets.batching import batched
from fuzzer.targets.huggingface.processor import Processor
from fuzzer.targets.huggingface.roles import Role
from fuzzer.targets.huggingface.sizes import Shape, resized, shrunk
from fuzzer.targets.runner import HoldsMemory, KnowsSizes, Summarising
from mutators.device import HOST, Batch, row_count, take_rows
from mutators.domain import Domain


@dataclass
class _Call:
    """What a pullback needs of the run on the same rows, which usually comes just before it."""

    rows: np.ndarray
    feed: Batch
    read: Batch = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)


class Processed:
    """Its graph is the network's, with an operation before it and the finish's after it."""

    device = HOST

    def __init__(
        self,
        inner: Target,
        processor: Processor,
        role: Role | Callable[[Batch], Role],
        traits: Traits,
        network: Any = None,
    ) -> None:
        """The `role` may depend on the outputs for one row.

        `network` is the `Network` that `inner` runs, if the model is one of transformers.
        """
        self.inner, self.processor, self.network = inner, processor, network
        self.inputs, self.environment, self.traits = [processor.spec], inner.environment, traits
        self._role, self._given = role, f"given {processor.spec.name}"
        self._sizes: dict[str, Shape] = {}
        self._last: _Call | None = None

    @property
    def tokenizer(self) -> Any:
        return self.processor.tokenizer

    def use_domain(self, domain: Domain) -> None:
        if len(domain.inputs) > 1:
            raise InputError(
                f"A model with a processor takes {self.processor.spec.name}, and the seeds hold "
                f"{', '.join(each.name for each in domain.inputs)}. Use the same kind for both."
            )
        self.processor.use_space(domain.inputs[0])

    def describe(self, row: Batch) -> Graph:
        ((name, self._row),) = row.items()
        feed = self.processor.widest(self._row)
        self._native = batched(self.inner, feed)
        role = self._role
        graph = self._native.describe(feed if callable(role) else role.finish.example(feed))
        role = role(self._native.predict(feed)) if callable(role) else role
        self._finish = role.finish
        ops, outputs = self._finish.describe(graph.outputs, self._given)
        self._own = {tensor for op in ops for tensor in op.outputs}
        self._outputs = outputs
        first = Op("process", "processor", (self._given,), tuple(graph.inputs.values()))
        seen = self.inner.traits
        self.traits = replace(
            self.traits,
            task=role.task,
            classes=role.classes,
            fixes_noise=seen.fixes_noise,
            has_fast_path=seen.has_fast_path,
            derives_gradients=seen.derives_gradients,
        )
        return Graph((first, *graph.ops, *ops), {name: self._given}, outputs)

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        (rows,) = batch.values()
        if self.processor.runs_alone and len(rows) > 1:
            return _row_by_row(lambda row, _: self.run(row, names, as_written), batch, {})
        if unsized := [name for name in names if _tensor(name) not in self._sizes]:
            is_survey = as_written and np.array_equal(rows, self._row)
            asked = names if is_survey else tuple(map(_tensor, unsized))
            found = self._run(self._row, asked, as_written, is_widest=True)
            self._sizes |= dict.fromkeys(map(_tensor, unsized), ())
            for name, values in found.items():
                if not (summary := Summary.named(name)) or summary.kind == OUTLINE:
                    self._sizes[_tensor(name)] = values.shape[:-1] if summary else values.shape
            if is_survey:
                return found
        return self._resized(self._run(rows, names, as_written), len(rows))

    def summarises(self, summary: Summary) -> bool:
        is_inner = summary.tensor not in self._own and summary.tensor != self._given
        return is_inner and isinstance(self.inner, Summarising) and self.inner.summarises(summary)

    def known_size(self, tensor: str) -> int:
        return self.inner.known_size(tensor) if isinstance(self.inner, KnowsSizes) else 0

    def weight_span(self, tensor: str) -> tuple[float, float] | None:
        return self.inner.weight_span(tensor) if isinstance(self.inner, HoldsMemory) else None

    def release_memory(self, activation_bytes: int) -> None:
        if isinstance(self.inner, HoldsMemory):
            self.inner.release_memory(activation_bytes)

    def predict(self, row: Batch) -> Batch:
        found = self.run(row, tuple(self._outputs.values()), False)
        return {name: found[tensor] for name, tensor in self._outputs.items()}

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        if not isinstance(self.inner, Differentiable):
            raise NotImplementedError
        ((name, rows),) = batch.items()
        if self.processor.runs_alone and len(rows) > 1:
            return _row_by_row(self.pullback, batch, cotangents)
        gradients = self._fetched(self._native.pullback(*self.lowered(batch, cotangents)))
        found = self.processor.back(rows, gradients)
        return {} if found is None else {name: found}

    def pullback_to(self, batch: Batch, cotangents: Batch, tensors: tuple[str, ...]) -> Batch:
        found = self._fetched(self._native.pullback_to(*self.lowered(batch, cotangents), tensors))
        if unsized := tuple(name for name in tensors if name not in self._sizes):
            self.run(dict.fromkeys(batch, self._row), unsized, False)
        rows = row_count(batch)
        return {name: resized(each, self._sizes[name], rows) for name, each in found.items()}

    def lowered(self, batch: Batch, cotangents: Batch) -> tuple[Batch, Batch]:
        """Give the network's inputs for a batch, and the cotangents on the network's tensors."""
        (rows,), last = batch.values(), self._last
        if not (last and np.array_equal(last.rows, rows) and last.shapes.keys() >= set(cotangents)):
            self._run(rows, tuple(cotangents), False)
        call = self._last
        assert call
        lowered = {
            name: shrunk(cotangent, call.shapes[name], len(rows))
            for name, cotangent in cotangents.items()
            if name != self._given
        }
        if own := {name: lowered.pop(name) for name in self._own & lowered.keys()}:
            for name, cotangent in self._finish.back(own, call.read, call.feed).items():
                lowered[name] = lowered.get(name, 0) + cotangent
        return call.feed, lowered

    def network_inputs(self, batch: Batch) -> Batch:
        (rows,) = batch.values()
        return self._finish.example(self.processor.encode(rows))

    def network_of(self, original: Any) -> Any:
        return self.network.model if self.network else original

    def to_int8(self, original: Any, sample: Batch, folder: Path) -> Conversion:
        if not isinstance(self.inner, Quantizable):
            raise ValueError("its runtime has no converter")
        if self.network:
            original = self.network.with_linear_layers()
        return self.inner.to_int8(original, self.network_inputs(sample), folder)

    def first_non_finite_layer(self, row: Batch) -> tuple[str, str] | None:
        if not isinstance(self.inner, TracesServedCall):
            return None
        (rows,), self._last = row.values(), None
        feed = self._finish.prepared(self._native, self.processor.encode(rows), rows)
        return self.inner.first_non_finite_layer(feed)

    def _run(
        self, rows: np.ndarray, names: Collection[str], as_written: bool, is_widest: bool = False
    ) -> Batch:
        """Compute tensors at the sizes that these rows give them."""
        own, finish = self._own.intersection(names), self._finish
        inner = [name for name in names if name not in own and name != self._given]
        is_watched = as_written or not set(inner) <= set(self._outputs.values())
        feed = self.processor.widest(rows) if is_widest else self.processor.encode(rows, is_watched)
        self._last = call = _Call(rows.copy(), finish.prepared(self._native, feed, rows))
        wanted = tuple(dict.fromkeys([*inner, *(finish.reads if own else ())]))
        found = self._fetched(self._native.run(call.feed, wanted, as_written)) if wanted else {}
        if own:
            call.read = {name: found[name] for name in finish.reads}
            found |= finish.outputs(call.read, call.feed)
        found[self._given] = rows
        call.shapes = {name: values.shape for name, values in found.items()}
        return {name: found[name] for name in names if name in found}

    def _resized(self, tensors: Batch, rows: int) -> Batch:
        def size(name: str) -> Shape:
            whole, summary = self._sizes[_tensor(name)], Summary.named(name)
            return summary.shape(whole) if summary else whole

        return {name: resized(values, size(name), rows) for name, values in tensors.items()}

    def _fetched(self, tensors: Batch) -> Batch:
        return {name: self.inner.device.fetch(values) for name, values in tensors.items()}


def _row_by_row(call: Callable[[Batch, Batch], Batch], batch: Batch, cotangents: Batch) -> Batch:
    count = row_count(batch)
    parts = {name: np.split(values, count) for name, values in cotangents.items()}
    found = [
        call(take_rows(batch, [row]), {name: each[row] for name, each in parts.items()})
        for row in range(count)
    ]
    return {
        name: np.concatenate([each[name] for each in found]) if first.ndim else first
        for name, first in found[0].items()
    }


def _tensor(name: str) -> str:
    return gradient_source(name) or summarised(name)
