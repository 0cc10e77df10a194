"""PyTorch: every call of a torch function is watched as the model runs."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode

from fuzzer.graph import Graph, Op, gradient_source
from fuzzer.graph.forms import Form, Native, Unsupported, plain_form
from fuzzer.targets import Options, Traceable, Traits, gpu_facts
from fuzzer.targets.torch.escapes import first_escape
from fuzzer.targets.torch.forms import Call, call_form, call_native
from fuzzer.targets.torch.ops import native_name, neutral_call, tensors_in
from mutators.device import HOST, Batch, TorchDevice

_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def find_gpu() -> Any | None:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else None


def _gpu_facts(gpu: Any) -> dict[str, str]:
    backends = torch.backends
    settings = {"matmul": backends.cuda.matmul, "conv": backends.cudnn.conv}
    allowed = [name for name, each in settings.items() if each.fp32_precision == "tf32"]
    name = torch.cuda.get_device_name(gpu) if gpu.type == "cuda" else str(gpu)
    return gpu_facts(name, " and ".join(allowed))


class _Watcher(TorchFunctionMode):
    """Names each result by its layer, its function and how often that has been called there."""

    def __init__(
        self, model: Traceable, wanted: Collection[str], graded: Collection[str] = ()
    ) -> None:
        super().__init__()
        self._model, self._wanted, self._graded = model, wanted, graded
        self._scopes = [""]
        self._calls: Counter[str] = Counter()
        self.taps: Batch = {}
        self.edges: dict[str, Any] = {}
        """Where to ask autograd for a tensor's gradient, even after it is changed in place."""

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        self._scopes.append(self._model.layer_of(name))
        try:
            yield
        finally:
            self._scopes.pop()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.function, native = func, native_name(func)
        if results := tensors_in(args[0] if native == "setitem" else result):
            call = f"{self._scopes[-1]}:{native}"
            self._calls[call] += 1
            names = [f"{call}:{self._calls[call]}:{place}" for place in range(len(results))]
            self.called(native, args, kwargs or {}, dict(zip(names, results, strict=True)))
        return result

    def called(self, native: str, args: Any, kwargs: Any, results: Batch) -> None:
        for name, tensor in results.items():
            self.note(name, tensor)

    def note(self, name: str, tensor: Any) -> None:
        if name in self._graded and tensor.is_floating_point():
            if not tensor.requires_grad:  # A leaf could not be changed in place later.
                tensor.add_(
                    torch.zeros((), dtype=tensor.dtype, device=tensor.device, requires_grad=True)
                )
            self.edges[name] = get_gradient_edge(tensor)
        if name in self._wanted:
            self.taps[name] = tensor.clone()


class _Describer(_Watcher):
    def __init__(self, model: Traceable) -> None:
        super().__init__(model, ())
        self.ops: list[Op] = []
        self.constants: Batch = {}
        self.shapes: dict[str, Any] = {}
        self.calls: dict[Op, Call] = {}
        self.escaped: set[str] = set()
        """Tensors that were read after they had changed through another view."""
        self._known: dict[int, tuple[str, Any]] = {}  # Holding a tensor keeps its id unique.
        self._overwritten: dict[str, str] = {}
        """For each tensor that changed through another view, the result that changed it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        read = [each for each in tensors_in([*args, *(kwargs or {}).values()]) if self._knows(each)]
        names = list(map(self.name_of, read))
        stale = self.stale(names)  # Before this call writes.
        self._state_before = _random_state()
        result = super().__torch_function__(func, types, args, kwargs)
        if tensors_in(result):
            self.escaped.update(stale)
        return result

    def stale(self, names: Iterable[str]) -> list[str]:
        """Those that the graph has wrong. With their writers, as a constant can come to vary."""
        return [each for n in names if n in self._overwritten for each in (n, self._overwritten[n])]

    def _knows(self, tensor: Any) -> bool:
        return id(tensor) in self._known

    def called(self, native: str, args: Any, kwargs: Any, results: Batch) -> None:
        kind, operands = neutral_call(native, args, kwargs, next(iter(results.values())))
        if not torch.equal(self._state_before, _random_state()):  # Whatever it is called.
            kind = "random"
        inputs = tuple(map(self.name_of, operands))
        self.ops.append(Op(kind, self._scopes[-1], inputs, tuple(results)))
        self.calls[self.ops[-1]] = Call(self.function, args, kwargs, operands)
        for name, tensor in results.items():
            # In place. A tensor's own count of writes misses `.data` and inference mode.
            if self._knows(tensor) and kind not in ("identity", "cast", "reshape"):
                views = (n for n, t in self._known.values() if torch._C._is_alias_of(t, tensor))
                self._overwritten |= dict.fromkeys(views, name)
        super().called(native, args, kwargs, results)

    def note(self, name: str, tensor: Any) -> None:
        self._known[id(tensor)] = name, tensor
        self.shapes[name] = torch.empty(
            tensor.shape,
            dtype=torch.float32 if tensor.is_quantized else tensor.dtype,
            device="meta",
        )

    def name_of(self, tensor: Any) -> str:
        if id(tensor) not in self._known:
            self.constants[name := f"constant {len(self.constants)}"] = tensor
            self.note(name, tensor)
        return self._known[id(tensor)][0]


class TorchTarget:
    def __init__(
        self, load: Callable[[Any], Traceable], options: Options, channels_first: bool = True
    ) -> None:
        gpu = None if options.device == "cpu" else find_gpu()  # Asking takes GPU memory.
        on_gpu = options.wants_gpu(gpu is not None, "PyTorch")
        if options.threads:
            torch.set_num_threads(options.threads)
        self._place = gpu if on_gpu else torch.device("cpu")
        self._tensors = TorchDevice(self._place)
        self.device = self._tensors if on_gpu else HOST
        self._model = load(self._place)
        self._is_random, self._is_recurrent = True, False
        self.inputs = self._model.inputs
        self.traits = Traits(channels_first, parameters=getattr(self._model, "parameters", ()))
        versions = {**self._model.environment, "backend": "torch", "torch": str(torch.__version__)}
        versions |= _gpu_facts(gpu) if on_gpu else {}
        self.environment = options.environment(on_gpu, **versions)

    @torch.no_grad()
    def describe(self, row: Batch) -> Graph:
        self._model.build(self._copies(row))
        seen = _Describer(self._model)
        outputs = self._call(seen, self._copies(row))
        ends = [
            Op("identity", "", (seen.name_of(tensor),), (_output(name),))
            for name, tensor in outputs.items()
        ]
        self._constants, self._shapes = seen.constants, seen.shapes
        self._calls, self._row = seen.calls, row
        self._escaped = seen.escaped.union(seen.stale(op.inputs[0] for op in ends))
        self._graph = Graph(
            (*seen.ops, *ends),
            {name: _input(name) for name in row},
            {name: _output(name) for name in outputs},
        )
        self._is_random = self._graph.is_random
        self.traits = replace(
            self.traits,
            unread=getattr(self._model, "unread", ()),
            fixes_noise=self._is_random,
            has_fast_path=getattr(self._model, "has_fast_path", False),
        )
        self._is_recurrent = any(
            native_name(call.function) in _RECURRENT for call in seen.calls.values()
        )
        return self._graph

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        if not as_written and set(names) <= set(self._graph.outputs.values()):
            outputs = {_output(name): tensor for name, tensor in self._served(batch).items()}
            return self._handed_over(
                {n: outputs[n].clone() if n in outputs else self._stand_in(n) for n in names}
            )
        sources = {name: source for name in names if (source := gradient_source(name))}
        losses = self._graph.loss_terms if sources else []
        watcher = _Watcher(self._model, {*names, *sources.values(), *losses}, set(sources.values()))
        with torch.set_grad_enabled(bool(sources)):
            self._call(watcher, self._copies(batch))
            found = self._constants | watcher.taps
            if sources:
                gradients = self._gradients(watcher, dict.fromkeys(losses, 1.0))
                found |= {name: gradients[tap] for name, tap in sources.items() if tap in gradients}
        return self._handed_over(
            {name: found[name] if name in found else self._stand_in(name) for name in names}
        )

    def predict(self, row: Batch) -> Batch:
        return {name: self._tensors.fetch(tensor) for name, tensor in self._served(row).items()}

    def first_non_finite_layer(self, row: Batch) -> tuple[str, str] | None:
        """Its name and class, in the served call. Only a global hook leaves the fast paths on."""
        names = {id(layer): name for name, layer in getattr(self._model, "layers", {}).items()}
        found = []

        def note(layer: Any, _: Any, result: Any) -> None:
            dense = (each for each in tensors_in(result) if not each.is_nested)
            if id(layer) in names and not all(each.isfinite().all() for each in dense):
                found.append((names[id(layer)], type(layer).__name__))

        with torch.nn.modules.module.register_module_forward_hook(note):
            self._served(row)
        return next(iter(found), None)

    @torch.enable_grad()
    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        inputs = set(map(_input, batch))
        watcher = _Watcher(self._model, {*cotangents, *inputs}, inputs)
        self._call(watcher, self._copies(batch))
        gradients = self._gradients(watcher, self._copies(cotangents))
        return self._handed_over({n: gradients[_input(n)] for n in batch if _input(n) in gradients})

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

    @cached_property
    def _escape(self) -> str | None:
        """What the graph misses. It completes 'a model that ...'."""
        if changed := sorted(self._escaped & self._graph.varying):
            return f"changes {changed[0]!r} through a view"
        with torch.no_grad(), self._same_noise(), _uncompiled():
            call = partial(self._model, scope=nullcontext)
            return first_escape(call, partial(self._copies, self._row))

    @torch.no_grad()
    def _served(self, batch: Batch) -> Batch:
        """The call that a user makes. Watching it would turn off fast paths and compilation."""
        with self._same_noise():
            return self._model(self._copies(batch), nullcontext)

    def _call(self, watcher: _Watcher, inputs: Batch) -> Batch:
        for name, tensor in inputs.items():
            watcher.note(_input(name), tensor)
        with self._same_noise(), self._differentiable(), _uncompiled(), watcher:
            outputs = self._model(inputs, watcher.scope)
        if not isinstance(watcher, _Describer):
            for name, tensor in outputs.items():
                watcher.note(_output(name), tensor)
        return outputs

    @contextmanager
    def _same_noise(self) -> Iterator[None]:
        """A model that samples draws the same numbers in every call, so that findings replay."""
        with torch.random.fork_rng(enabled=self._is_random):
            if self._is_random:
                torch.manual_seed(0)
            yield

    @contextmanager
    def _differentiable(self) -> Iterator[None]:
        """cuDNN's recurrent layers have gradients only in training mode."""
        if not (self._is_recurrent and torch.is_grad_enabled()):
            yield
            return
        was_enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
        try:
            yield
        finally:
            torch.backends.cudnn.enabled = was_enabled

    def _gradients(self, watcher: _Watcher, weights: Batch) -> Batch:
        taps = watcher.taps
        terms = [
            (taps[n] * w).sum() for n, w in weights.items() if n in taps and taps[n].requires_grad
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
        """For a tensor of a Python branch that this batch did not take."""
        return torch.ones_like(self._shapes[gradient_source(name) or name], device=self._place)

    def _copies(self, batch: Batch) -> Batch:
        """A model may change its input in place."""
        return {name: self._tensors.put(values) for name, values in batch.items()}

    def _handed_over(self, tensors: Batch) -> Batch:
        usable = {n: t.detach() for n, t in tensors.items() if not (t.is_quantized or t.is_sparse)}
        return (
            {n: self._tensors.fetch(t) for n, t in usable.items()}
            if self.device.is_host
            else usable
        )


def _random_state() -> Any:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return torch.cat([torch.get_rng_state(), *on_gpus])


def _uncompiled() -> Any:
    """The watcher would break a compiled graph at each operation. The compiler is slow to load."""
    is_in_use = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_in_use else nullcontext()


def _input(name: str) -> str:
    return f"input {name}"


def _output(name: str) -> str:
    return f"output {name}"
