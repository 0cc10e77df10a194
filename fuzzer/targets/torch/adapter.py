"""PyTorch: every call of a torch function is watched as the model runs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from math import inf
from typing import Any

import numpy as np
import torch

from fuzzer.graph import Graph, Op, gradient_source
from fuzzer.graph.forms import Form, Native, Unsupported, plain_form
from fuzzer.graph.summaries import Summary
from fuzzer.processes.settings import undo_on_return
from fuzzer.targets import Options, Traceable, Traits, gpu_facts
from fuzzer.targets.torch import compat
from fuzzer.targets.torch.decomposing import Bodies
from fuzzer.targets.torch.escapes import first_escape
from fuzzer.targets.torch.forms import Call, call_form, call_native
from fuzzer.targets.torch.watching import Describer, FaultFinder, Watcher
from mutators.device import HOST, Batch, TorchDevice

_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_KEPT_BYTES = 1 << 24  # Of one input's activations, which spare a proof another run.


def find_gpu() -> Any | None:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else None


def _gpu_facts(gpu: Any) -> dict[str, str]:
    backends = torch.backends
    settings = {"matmul": backends.cuda.matmul, "conv": backends.cudnn.conv}
    allowed = [name for name, each in settings.items() if each.fp32_precision == "tf32"]
    name = torch.cuda.get_device_name(gpu) if gpu.type == "cuda" else str(gpu)
    return gpu_facts(name, " and ".join(allowed))


class TorchTarget:
    def __init__(
        self, load: Callable[[Any], Traceable], options: Options, channels_first: bool = True
    ) -> None:
        may_use_gpu = options.device != "cpu" and options.gpu.allowed
        gpu = find_gpu() if may_use_gpu else None  # Asking takes GPU memory.
        on_gpu = options.wants_gpu(gpu is not None, "PyTorch")
        if options.threads:
            undo_on_return(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(options.threads)
        self._place = gpu if gpu and on_gpu else torch.device("cpu")
        self._gpus = [self._place] if self._place.type == "cuda" else []
        self._tensors = TorchDevice(self._place)
        self.device = self._tensors if options.wants_step_on_gpu(on_gpu) else HOST
        self._model = load(self._place)
        self._is_random, self._is_recurrent = True, False
        self._opens_bodies = options.opens_bodies
        self.inputs = self._model.inputs
        self.traits = Traits(
            channels_first, layers_channels_first=channels_first, has_precisions=True, parameters=()
        )
        versions = {**self._model.environment, "backend": "torch", "torch": str(torch.__version__)}
        versions |= _gpu_facts(gpu) if on_gpu else {}
        self.environment = options.environment(on_gpu, **versions)

    @torch.no_grad()
    def describe(self, row: Batch) -> Graph:
        self._model.build(self._copies(row))
        self._bodies = Bodies() if self._opens_bodies else None
        seen = Describer(self._model, self._gpus, _KEPT_BYTES, self._bodies)
        outputs = self._call(seen, self._copies(row))
        ends = [
            Op("identity", "", (seen.name_of(tensor),), (_output(name),))
            for name, tensor in outputs.items()
        ]
        self._constants, self._shapes = seen.constants, seen.shapes
        self._kept_calls, self._row = seen.calls, row
        self._escaped = seen.escaped.union(seen.stale(op.inputs[0] for op in ends))
        self._graph = Graph(
            (*seen.ops, *ends),
            {name: _input(name) for name in row},
            {name: _output(name) for name in outputs},
        )
        if self._bodies:
            self._graph = self._bodies.added_to(self._graph)
            self._constants |= self._bodies.constants
            self._shapes |= self._bodies.shapes
        self._is_random = self._graph.is_random
        self.traits = replace(
            self.traits,
            fixes_noise=self._is_random,
        )
        self._is_recurrent = not seen.functions.isdisjoint(_RECURRENT)
        return self._graph

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        if not as_written and set(names) <= set(self._graph.outputs.values()):
            outputs = {_output(name): tensor for name, tensor in self._served(batch).items()}
            return self._handed_over(
                {n: outputs[n].clone() if n in outputs else self._stand_in(n) for n in names}
            )
        sources = {name: source for name in names if (source := gradient_source(name))}
        losses = self._graph.loss_terms if sources else []
        watcher = Watcher(
            self._model, {*names, *sources.values(), *losses}, set(sources.values()), self._bodies
        )
        with torch.set_grad_enabled(bool(sources)):
            self._call(watcher, self._copies(batch))
            found = self._constants | watcher.taps
            if sources:
                gradients = self._gradients(watcher, dict.fromkeys(losses, 1.0))
                found |= {name: gradients[tap] for name, tap in sources.items() if tap in gradients}
        return self._handed_over(
            {name: found[name] if name in found else self._stand_in(name) for name in names}
        )

    def summarises(self, summary: Summary) -> bool:
        return True

    def known_size(self, tensor: str) -> int:
        return self._shapes[tensor].numel() if tensor in self._shapes else 0

    def predict(self, row: Batch) -> Batch:
        return {name: self._tensors.fetch(tensor) for name, tensor in self._served(row).items()}

    @torch.enable_grad()
    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        inputs = set(map(_input, batch))
        watcher = Watcher(self._model, {*cotangents, *inputs}, inputs, self._bodies)
        self._call(watcher, self._copies(batch))
        gradients = self._gradients(watcher, self._copies(cotangents))
        return self._handed_over({n: gradients[_input(n)] for n in batch if _input(n) in gradients})

    @torch.enable_grad()
    def pullback_to(self, batch: Batch, cotangents: Batch, tensors: tuple[str, ...]) -> Batch:
        watcher = Watcher(self._model, {*cotangents, *tensors}, tensors)
        self._call(watcher, self._copies(batch))
        return self._handed_over(self._gradients(watcher, self._copies(cotangents)))

    @torch.no_grad()
    def fault_off_the_graph(self, row: Batch) -> tuple[Op, np.floating] | None:
        if not (self._bodies and self._graph.varying.intersection(self._bodies.branches)):
            return None
        seen = FaultFinder(self._model, self._gpus, 0, Bodies())
        self._call(seen, self._copies(row))
        is_described = tuple(seen.ops) == self._graph.ops[: -len(self._graph.outputs)]
        return None if is_described else seen.fault

    def native(self, op: Op) -> Native:
        return call_native(op, self._calls[op]) if op in self._calls else Native.of(op.kind)

    def form(self, op: Op, values: Mapping[str, np.ndarray]) -> Form:
        if escape := self._escape:
            raise Unsupported(
                f"is part of a model that {escape}, so one run does not show all that it can do"
            )
        if op not in self._calls:
            return plain_form(op)
        return call_form(op, self._calls[op], [values[name] for name in op.inputs])

    @property
    def _calls(self) -> dict[Op, Call]:
        """The call behind each operation. A large model is run again for them."""
        if not self._kept_calls:
            seen = Describer(self._model, self._gpus, inf)
            with torch.no_grad():
                self._call(seen, self._copies(self._row))
            if tuple(seen.ops) != self._graph.ops[: -len(self._graph.outputs)]:
                raise Unsupported("is part of a model that does not run the same operations twice")
            self._kept_calls = seen.calls
        return self._kept_calls

    @cached_property
    def _escape(self) -> str | None:
        """What the graph misses. It completes 'a model that ...'."""
        if changed := sorted(self._escaped & self._graph.varying):
            return f"changes {changed[0]!r} through a view"
        if self._bodies and self._bodies.has_followed_a_branch:
            return "has a conditional or a loop"
        with torch.no_grad(), self._same_noise(), compat.uncompiled():
            call = partial(self._model, scope=nullcontext)
            return first_escape(call, partial(self._copies, self._row))

    @torch.no_grad()
    def _served(self, batch: Batch) -> Batch:
        """The call that a user makes. Watching it would turn off fast paths and compilation."""
        with self._same_noise():
            return self._model(self._copies(batch), nullcontext)

    def _call(self, watcher: Watcher, inputs: Batch) -> Batch:
        for name, tensor in inputs.items():
            watcher.note(_input(name), tensor)
        # The watcher would break a compiled graph at each operation.
        with self._same_noise(), self._differentiable(), compat.uncompiled(), watcher:
            outputs = self._model(inputs, watcher.scope)
        if not isinstance(watcher, Describer):
            for name, tensor in outputs.items():
                watcher.note(_output(name), tensor)
        return outputs

    @contextmanager
    def _same_noise(self) -> Iterator[None]:
        """Make a random model draw the same numbers in every call, so that findings replay."""
        with torch.random.fork_rng(self._gpus, enabled=self._is_random):
            if self._is_random:
                torch.default_generator.manual_seed(0)
                if self._gpus:
                    torch.cuda.manual_seed(0)
            yield

    @contextmanager
    def _differentiable(self) -> Iterator[None]:
        """Turn cuDNN off for recurrent layers, where it has gradients only in training mode."""
        if not (self._is_recurrent and torch.is_grad_enabled()):
            yield
            return
        was_enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
        try:
            yield
        finally:
            torch.backends.cudnn.enabled = was_enabled

    def _gradients(self, watcher: Watcher, weights: Batch) -> Batch:
        taps = watcher.taps
        terms = [
            (taps[n] * _conjugate(w)).sum().real
            for n, w in weights.items()
            if n in taps and taps[n].requires_grad
        ]
        edges = watcher.edges
        found: Any = [None] * len(edges)
        if terms and edges:
            found = torch.autograd.grad(terms, list(edges.values()), allow_unused=True)
        return {
            n: torch.zeros_like(taps[n]) if g is None else g
            for n, g in zip(edges, found, strict=True)
        }

    def _stand_in(self, name: str) -> Any:
        """Make up a tensor of a Python branch that this batch did not take."""
        if summary := Summary.named(name):
            return summary.of(self._stand_in(summary.tensor))
        return torch.ones_like(self._shapes[gradient_source(name) or name], device=self._place)

    def _copies(self, batch: Batch) -> Batch:
        """Copy a batch to the device, as a model may change its input in place."""
        return {name: self._tensors.put(values) for name, values in batch.items()}

    def _handed_over(self, tensors: Batch) -> Batch:
        usable = {n: t.detach() for n, t in tensors.items() if not (t.is_quantized or t.is_sparse)}
        return (
            {n: self._tensors.fetch(t) for n, t in usable.items()}
            if self.device.is_host
            else usable
        )


def _conjugate(weight: Any) -> Any:
    return weight.conj() if torch.is_tensor(weight) else weight


def _input(name: str) -> str:
    return f"input {name}"


def _output(name: str) -> str:
    return f"output {name}"
