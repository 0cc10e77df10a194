"""Records each call of a torch function as a model runs, through `TorchFunctionMode`."""

import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from inspect import currentframe
from traceback import walk_stack
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode

from fuzzer.graph import Op
from fuzzer.graph.source_lines import Frame, SourceLine, calling_line
from fuzzer.graph.summaries import Summary, summarised
from fuzzer.targets import Traceable
from fuzzer.targets.torch import compat
from fuzzer.targets.torch.control import IN_PYTHON
from fuzzer.targets.torch.decomposing import Bodies, by_host
from fuzzer.targets.torch.forms import Call
from fuzzer.targets.torch.ops import native_name, neutral_call, tensors_in
from mutators.device import Batch


@runtime_checkable
class KeepsLines(Protocol):
    """A model that runs generated code, and knows the lines that this was made from."""

    def line_of(self, stack: list[Frame]) -> SourceLine | None: ...


class Watcher(TorchFunctionMode):
    """Names each result by its layer, its function and how often that has been called there."""

    def __init__(
        self,
        model: Traceable,
        wanted: Collection[str],
        graded: Collection[str] = (),
        bodies: Bodies | None = None,
    ) -> None:
        super().__init__()
        self._model, self._graded = model, graded
        self._wanted: dict[str, list[str]] = {}
        """For each tensor, the names under which it or a summary of it is wanted."""
        for name in wanted:
            self._wanted.setdefault(summarised(name), []).append(name)
        self._bodies, self._wanted_inside = bodies, by_host(self._wanted)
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
        if self._bodies and compat.is_higher_order(func) and func.__name__ in IN_PYTHON:
            self._bodies.has_followed_a_branch = True
            with self:
                return IN_PYTHON[func.__name__](*args)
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
            if self._bodies and (wanted := self._wanted_inside.get(name)):
                call = Call(self.function, args, kwargs, [])
                for inner, values in self._bodies.taps(name, call, wanted).items():
                    self.note(inner, values)

    def note(self, name: str, tensor: Any) -> None:
        if name in self._graded and (tensor.is_floating_point() or tensor.is_complex()):
            if not tensor.requires_grad:  # A leaf could not be changed in place later.
                tensor.add_(
                    torch.zeros((), dtype=tensor.dtype, device=tensor.device, requires_grad=True)
                )
            self.edges[name] = get_gradient_edge(tensor)
        for tap in self._wanted.get(name, ()):
            is_dense = not (tensor.is_quantized or tensor.is_sparse)
            summary = is_dense and tap != name and Summary.named(tap)
            self.taps[tap] = summary.of(tensor.detach()) if summary else tensor.clone()


class Describer(Watcher):
    def __init__(
        self, model: Traceable, gpus: list[Any], kept_bytes: float, bodies: Bodies | None = None
    ) -> None:
        """`calls` hold their operands, so they are dropped once results pass `kept_bytes`."""
        super().__init__(model, (), bodies=bodies)
        self._gpus, self._bytes_left = gpus, kept_bytes
        self._line_of = model.line_of if isinstance(model, KeepsLines) else calling_line
        self.ops: list[Op] = []
        self.constants: Batch = {}
        self.shapes: dict[str, Any] = {}
        self.calls: dict[Op, Call] = {}
        self.functions: set[str] = set()
        self.escaped: set[str] = set()
        """Tensors that were read after they had changed through another view."""
        self._known: dict[int, tuple[str, Any]] = {}
        """By its id, each tensor's name and a weak reference, as an id may be used again."""
        self._overwritten: dict[str, str] = {}
        """For each tensor that changed through another view, the result that changed it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        read = [each for each in tensors_in([*args, *(kwargs or {}).values()]) if self._knows(each)]
        names = list(map(self.name_of, read))
        stale = self.stale(names)  # Before this call writes.
        self._state_before = _random_state(self._gpus)
        result = super().__torch_function__(func, types, args, kwargs)
        if tensors_in(result):
            self.escaped.update(stale)
        elif self._bodies and names and isinstance(result, bool):
            self._bodies.note_condition(native_name(func), names[0])
        return result

    def stale(self, names: Iterable[str]) -> list[str]:
        """List the tensors that the graph has wrong, and their writers, as constants can vary."""
        return [each for n in names if n in self._overwritten for each in (n, self._overwritten[n])]

    def _source_line(self) -> SourceLine | None:
        stack = [(frame.f_code.co_filename, line) for frame, line in walk_stack(currentframe())]
        return self._line_of(stack)

    def _knows(self, tensor: Any) -> bool:
        return id(tensor) in self._known and self._known[id(tensor)][1]() is tensor

    def called(self, native: str, args: Any, kwargs: Any, results: Batch) -> None:
        kind, operands = neutral_call(native, args, kwargs, next(iter(results.values())))
        if not torch.equal(self._state_before, _random_state(self._gpus)):  # Whatever it is called.
            kind = "random"
        inputs = tuple(map(self.name_of, operands))
        self.ops.append(Op(kind, self._scopes[-1], inputs, tuple(results), self._source_line()))
        self.functions.add(native)
        self.calls[self.ops[-1]] = Call(self.function, args, kwargs, operands)
        if self._bodies:
            self._bodies.note(self.ops[-1], self.calls[self.ops[-1]], self.name_of)
        self._bytes_left -= sum(each.numel() * each.element_size() for each in results.values())
        if self._bytes_left < 0:
            self.calls.clear()
        for name, tensor in results.items():
            # In place. A tensor's own count of writes misses `.data` and inference mode.
            if self._knows(tensor) and kind not in ("identity", "cast", "reshape"):
                alive = ((n, t) for n, ref in self._known.values() if (t := ref()) is not None)
                views = (n for n, t in alive if compat.share_storage(t, tensor))
                self._overwritten |= dict.fromkeys(views, name)
        super().called(native, args, kwargs, results)

    def note(self, name: str, tensor: Any) -> None:
        self._known[id(tensor)] = name, weakref.ref(tensor)
        self.shapes[name] = torch.empty(
            tensor.shape,
            dtype=torch.float32 if tensor.is_quantized else tensor.dtype,
            device="meta",
        )

    def name_of(self, tensor: Any) -> str:
        if not self._knows(tensor):
            self.constants[name := f"constant {len(self.constants)}"] = tensor
            self.note(name, tensor)
        return self._known[id(tensor)][0]


class FaultFinder(Describer):
    """Finds the first operation that makes a NaN, or an infinity from finite operands."""

    fault: tuple[Op, np.floating] | None = None
    """The operation, and one such value."""

    def called(self, native: str, args: Any, kwargs: Any, results: Batch) -> None:
        super().called(native, args, kwargs, results)
        first = next(iter(results.values()))
        if self.fault or not first.is_floating_point() or first.isfinite().all():
            return
        operands = [t for t in neutral_call(native, args, kwargs, first)[1] if t is not first]
        if first.isnan().any():
            is_own, value = not any(each.isnan().any() for each in operands), np.nan
        else:
            is_own, value = all(each.isfinite().all() for each in operands), first[first.isinf()][0]
        self.fault = (self.ops[-1], np.float32(float(value))) if is_own and operands else None


def _random_state(gpus: list[Any]) -> Any:
    return torch.cat([torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)])
