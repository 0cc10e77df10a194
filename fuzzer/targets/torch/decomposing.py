"""The bodies of library operations, from PyTorch's own decompositions.

A body is recorded below autograd, where composite functions have fallen apart into ATen operators,
and replayed above it, so that its tensors have gradients.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from fuzzer.graph import Graph, Op
from fuzzer.graph.bodies import INSIDE, can_fail, with_bodies
from fuzzer.graph.kinds import KINDS
from fuzzer.targets.torch import compat
from fuzzer.targets.torch.forms import Call
from fuzzer.targets.torch.ops import kind_named, native_name, neutral_call, tensors_in
from mutators.device import Batch

# Their decompositions are long, and show no way to fail that the kernel has.
_LEFT_WHOLE = ("lstm", "gru", "rnn_", "conv", "pool", "interpolate", "upsample", "fft", "vals")
_ALSO_WHOLE = (
    "safe_softmax",
    "setitem",
    "stft",
    "istft",
    "grid_sample",
    "log_sigmoid_forward",
    "pad",
)


def is_library_call(function: Any) -> bool:
    """Whether a function has no kind of its own, and may be worth a look inside."""
    native = native_name(function)
    is_whole = native in _ALSO_WHOLE or any(part in native for part in _LEFT_WHOLE)
    is_in_place = getattr(function, "__name__", "").split(".")[0].endswith("_")
    return not (is_whole or is_in_place or kind_named(native) in KINDS or _is_activation(native))


def _is_activation(native: str) -> bool:
    operator = getattr(getattr(torch.ops.aten, native, None), "default", None)
    return torch.Tag.pointwise in getattr(operator, "tags", ()) and "div" not in native


@dataclass(frozen=True)
class _Named:
    name: str


@dataclass(frozen=True)
class _Step:
    op: Op
    operator: Callable[..., Any]
    arguments: Any
    """Its `args` and `kwargs`, with a `_Named` for each tensor."""

    def run(self, values: Batch) -> Iterator[tuple[str, Any]]:
        args, kwargs = compat.map_leaves(
            lambda v: values[v.name] if isinstance(v, _Named) else v, self.arguments
        )
        if compat.writes(self.operator):
            args, kwargs = compat.map_leaves(_copied, (args, kwargs))
        return zip(self.op.outputs, tensors_in(self.operator(*args, **kwargs)), strict=True)


class Body(compat.OperatorMode):
    """The ATen operators that one call comes to, for operands of one shape."""

    def __init__(self, call: str, function: Any, args: Any, kwargs: Any) -> None:
        super().__init__()
        self._call = call
        self.steps: list[_Step] = []
        self.constants: Batch = {}
        self.shapes: Batch = {}
        self._known: dict[int, tuple[str, Any]] = {}  # Holding a tensor keeps its id unique.
        self._counts: Counter[str] = Counter()
        with torch.no_grad():
            args, kwargs = compat.map_leaves(_copied, (args, kwargs))
            for name, tensor in self.operands(args, kwargs).items():
                self._known[id(tensor)] = name, tensor
            try:
                with sdpa_kernel(SDPBackend.MATH), self:
                    function(*args, **kwargs)
            except Exception:  # It stays one operation, whose result is still watched.
                self.steps.clear()
        self._known.clear()

    def operands(self, args: Any, kwargs: Any) -> Batch:
        tensors = tensors_in([*args, *kwargs.values()])
        return {f"{self._call}{INSIDE}argument {n}": tensor for n, tensor in enumerate(tensors)}

    def ops(self, outer_names: Mapping[str, str]) -> list[Op]:
        return [
            replace(step.op, inputs=tuple(outer_names.get(t, t) for t in step.op.inputs))
            for step in self.steps
        ]

    def replay(self, args: Any, kwargs: Any, wanted: Collection[str]) -> Batch:
        """Compute those of the `wanted` tensors that are in this body, and no more."""
        needed, steps = set(wanted), []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.op.outputs):
                needed.update(
                    v.name for v in compat.leaves(step.arguments) if isinstance(v, _Named)
                )
                steps.append(step)
        values = self.constants | self.operands(args, kwargs)
        for step in reversed(steps):
            values.update(step.run(values))
        return {name: values[name] for name in wanted if name in values}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_library_call(func) and (decomposition := compat.decomposition(func)):
            start = len(self.steps)
            with self:
                result = decomposition(*args, **kwargs)
            # The primitives of the compiler have neither kinds nor gradients.
            is_plain = not any(compat.is_primitive(step.operator) for step in self.steps[start:])
            if is_plain and result is not NotImplemented:
                return result
            del self.steps[start:]
        result = func(*args, **kwargs)
        if results := tensors_in(result):
            self._record(func, args, kwargs, results)
        return result

    def _record(self, operator: Any, args: Any, kwargs: Any, results: list[Any]) -> None:
        kind, operands = neutral_call(native_name(operator), args, kwargs, results[0])
        step = Op(kind, self._next(kind), tuple(map(self._name_of, operands)), ())
        arguments = compat.map_leaves(
            lambda v: _Named(self._name_of(v)) if torch.is_tensor(v) else v, (args, kwargs)
        )
        if can_fail(step):  # The steps before it may differ with the size of the batch.
            step = replace(step, inputs=tuple(self._anchors(step, operands)))
        outputs = tuple(f"{step.layer}:{place}" for place in range(len(results)))
        self.steps.append(_Step(replace(step, outputs=outputs), operator, arguments))
        for name, tensor in zip(outputs, results, strict=True):
            self._known[id(tensor)], self.shapes[name] = (name, tensor), _shape_of(tensor)

    def _anchors(self, step: Op, operands: list[Any]) -> Iterator[str]:
        """Name each computed operand after the step that reads it."""
        for slot, (name, tensor) in enumerate(zip(step.inputs, operands, strict=True)):
            if name in self.constants:
                yield name
                continue
            anchor = Op("identity", step.layer, (name,), (f"{step.layer} operand {slot}",))
            self.steps.append(_Step(anchor, torch.ops.aten.alias.default, ((_Named(name),), {})))
            self.shapes[anchor.outputs[0]] = _shape_of(tensor)
            yield anchor.outputs[0]

    def _name_of(self, tensor: Any) -> str:
        if id(tensor) not in self._known:
            self.constants[name := self._next("number")] = tensor
            self._known[id(tensor)] = name, tensor
        return self._known[id(tensor)][0]

    def _next(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{self._call}{INSIDE}{kind}:{self._counts[kind]}"


class Bodies:
    """The bodies of a model's calls. Each is recorded once for each shape of its operands."""

    def __init__(self) -> None:
        self._recorded: dict[Hashable, Body] = {}
        self._steps: dict[Op, list[Op]] = {}
        self.branches: list[str] = []
        """The tensors that Python code has branched on, as a distribution's checks do."""
        self.has_followed_a_branch = False
        """Whether the graph shows only one way through a `torch.cond` or a `while_loop`."""
        self.constants: Batch = {}
        self.shapes: Batch = {}

    def note(self, op: Op, call: Call, name_of: Callable[[Any], str]) -> None:
        """Look into a call as the model is described."""
        if op.kind in KINDS or not is_library_call(call.function):
            return
        body = self._body(op.outputs[0], call)
        operands = body.operands(call.args, call.kwargs)
        if any(can_fail(step.op) for step in body.steps):
            self._steps[op] = body.ops({name: name_of(each) for name, each in operands.items()})
            self.constants |= body.constants
            self.shapes |= body.shapes

    def note_condition(self, native: str, tensor: str) -> None:
        self.branches += [tensor] if native in ("bool", "item") else []

    def added_to(self, graph: Graph) -> Graph:
        return with_bodies(graph, self._steps, self.branches)

    def taps(self, result: str, call: Call, wanted: Collection[str]) -> Batch:
        """Compute tensors inside the call whose first result has that name."""
        return self._body(result, call).replay(call.args, call.kwargs, wanted)

    def _body(self, result: str, call: Call) -> Body:
        operands = tensors_in([*call.args, *call.kwargs.values()])
        if (key := (result, *(each.shape for each in operands))) not in self._recorded:
            self._recorded[key] = Body(result, call.function, call.args, call.kwargs)
        return self._recorded[key]


def by_host(names: Iterable[str]) -> dict[str, list[str]]:
    """Group the names of tensors in bodies by the first result of their call."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if INSIDE in name:
            groups.setdefault(name.partition(INSIDE)[0], []).append(name)
    return groups


def _copied(value: Any) -> Any:
    return value.clone() if torch.is_tensor(value) else value


def _shape_of(tensor: Any) -> Any:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
