"""The records, and questions about how they are wired."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fuzzer.errors import unknown_name
from fuzzer.graph.source_lines import SourceLine

ADDED_LOSS = "added terms"
"""The output that sums what Keras layers pass to `add_loss`."""
CONDITIONS = ("stays_above", "stays_below")
STEP_FAULT = "(step at fault)"
"""A tensor of a graph that has `steps`. See `steps.py`."""
Conditions = tuple[tuple[str, bool], ...]
"""Tensors, each with the truth value that it must have."""
_GRADIENT = "gradient of "
_MOST_NUMBERED = 4


def gradient_name(tensor: str) -> str:
    """The name under which a target gives the loss's gradient at `tensor`."""
    return _GRADIENT + tensor


def gradient_source(name: str) -> str | None:
    return name.removeprefix(_GRADIENT) if name.startswith(_GRADIENT) else None


@dataclass(frozen=True)
class Op:
    kind: str
    """A key of `kinds.KINDS`, or the runtime's own name for an operation that has no entry."""
    layer: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    source: SourceLine | None = field(default=None, compare=False)
    """The line of the user's code that it comes from, if the runtime tells."""
    when: Conditions = field(default=(), compare=False)
    """For a step in a branch or a loop: what must hold for the real operation to run it."""

    @property
    def is_condition(self) -> bool:
        """Whether it is the step of a body that stands for a branch in the model's code."""
        return self.kind in CONDITIONS

    @property
    def title(self) -> str:
        return "".join(word[:1].upper() + word[1:] for word in self.kind.split("_"))


@dataclass(frozen=True)
class TensorInfo:
    """What one run on a single input showed about a tensor."""

    dtype: np.dtype
    shape: tuple[int, ...]
    span: tuple[float, float] | None = None
    """The least and greatest value of a constant."""

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f" or self.dtype.name == "bfloat16"

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def limits(self) -> np.finfo[np.floating]:
        if self.dtype.name != "bfloat16":
            return np.finfo(self.dtype if self.is_float else np.float32)
        import ml_dtypes  # Slow to import.

        return ml_dtypes.finfo(self.dtype)

    @property
    def scalar(self) -> float | None:
        return self.span[0] if self.span and self.span[0] == self.span[1] else None


@dataclass(frozen=True, eq=False)
class Graph:
    ops: tuple[Op, ...]
    """In an order in which they can run. An opaque model lists none."""
    inputs: Mapping[str, str]
    """The tensor behind each named input."""
    outputs: Mapping[str, str]
    bodies: Mapping[str, tuple[Op, ...]] = field(default_factory=dict)
    """What happens inside some operations, by their first results. See `bodies.py`."""
    steps: tuple[Op, ...] = ()
    """Those of a pipeline, which lists no operations."""

    @cached_property
    def opened(self) -> "Graph":
        """The same graph, with each body's steps after its operation."""
        if not self.bodies:
            return self
        steps = (step for op in self.ops for step in (op, *self.body_of(op)))
        return Graph(tuple(steps), self.inputs, self.outputs)

    def body_of(self, op: Op) -> tuple[Op, ...]:
        return self.bodies.get(op.outputs[0], ()) if op.outputs else ()

    def host_of(self, tensor: str) -> Op:
        """The operation that computes a tensor, or in whose body it is computed."""
        return self.producers.get(tensor) or self._hosts[tensor]

    @cached_property
    def _hosts(self) -> dict[str, Op]:
        return {t: op for op in self.ops for step in self.body_of(op) for t in step.outputs}

    @cached_property
    def producers(self) -> dict[str, Op]:
        return {tensor: op for op in self.ops for tensor in op.outputs}

    @cached_property
    def consumers(self) -> Mapping[str, list[Op]]:
        consumers = defaultdict(list)
        for op in self.ops:
            for tensor in dict.fromkeys(op.inputs):
                consumers[tensor].append(op)
        return consumers

    @cached_property
    def varying(self) -> set[str]:
        """The tensors whose values can differ from one input to the next."""
        if self.bodies:
            return self.opened.varying
        random = [tensor for op in self.ops if op.kind == "random" for tensor in op.outputs]
        sources = [*self.inputs.values(), *random, *(() if self.ops else self.outputs.values())]
        sources += [STEP_FAULT] if self.steps else []
        return self.downstream(sources, lambda op: op.kind != "shape")

    @cached_property
    def active_ops(self) -> list[Op]:
        return [op for op in self.ops if not self.varying.isdisjoint(op.outputs)]

    @cached_property
    def tensors(self) -> tuple[str, ...]:
        """Every varying tensor, and the constants that they are computed from."""
        if self.bodies:
            return self.opened.tensors
        inner = (t for op in self.active_ops for t in (*op.inputs, *op.outputs, *dict(op.when)))
        names = dict.fromkeys([*self.inputs.values(), *inner, *self.outputs.values()])
        return (*filter(None, names), *([STEP_FAULT] if self.steps else []))

    @cached_property
    def layers(self) -> dict[str, str]:
        """The last tensor that each layer computes. A nested layer is `outer/inner`."""
        layers = {}
        for op in self.active_ops:
            parts = op.layer.split("/")
            for depth in range(1, len(parts) + 1):
                layers["/".join(parts[:depth])] = op.outputs[0]
        layers.pop("", None)
        return layers

    @cached_property
    def labels(self) -> dict[Op, str]:
        """A name for each operation, such as `Log in loss`, that is the same in every run.

        A few of one kind in a layer are numbered. Many are the turns of a loop, and share a name.
        """
        totals = Counter((op.kind, op.layer) for op in self.active_ops)
        seen: Counter[tuple[str, str]] = Counter()
        labels = {}
        for op in self.active_ops:
            seen[op.kind, op.layer] += 1
            number = seen[op.kind, op.layer] if totals[op.kind, op.layer] <= _MOST_NUMBERED else 1
            title = f"{op.title} #{number}" if number > 1 else op.title
            labels[op] = f"{title} in {op.layer or 'the model'}"
        return labels

    @cached_property
    def loss_terms(self) -> list[str]:
        """The outputs whose sum is the loss: those named so, or else all of them."""
        named = [tensor for name, tensor in self.outputs.items() if "loss" in name.lower()]
        added = [tensor for name, tensor in self.outputs.items() if name == ADDED_LOSS]
        return named + added if named else list(self.outputs.values())

    @property
    def is_random(self) -> bool:
        return any(op.kind == "random" for op in self.ops)

    def resolve(self, name: str) -> str:
        """The tensor that a user means by the name of an output, a layer, an input or a tensor."""
        if source := gradient_source(name):
            return gradient_name(self.resolve(source))
        for names in (self.outputs, self.layers, self.inputs):
            if name in names:
                return names[name]
        if name in self.tensors:
            return name
        raise unknown_name("layer or output", name, {**self.layers, **self.outputs})

    def downstream(
        self, sources: Iterable[str], through: Callable[[Op], bool] = lambda op: True
    ) -> set[str]:
        reached = set(sources)
        for op in self.ops:
            if not reached.isdisjoint(op.inputs) and through(op):
                reached.update(op.outputs)
        return reached

    def leading_to(
        self, ends: Iterable[str], stops: Container[str] = (), with_constants: bool = False
    ) -> tuple[Op, ...]:
        """The operations that compute some tensors from the inputs or from `stops`, in order."""
        found, waiting = set(), list(ends)
        while waiting:
            op = self.producers.get(tensor := waiting.pop())
            if op and op not in found and (with_constants or tensor in self.varying):
                found.add(op)
                waiting += [name for name in op.inputs if name not in stops]
        return tuple(sorted(found, key=self._places.__getitem__))

    @cached_property
    def _places(self) -> dict[Op, int]:
        return {op: place for place, op in enumerate(self.ops)}

    def pruned(self) -> "Graph":
        """Drop the operations that neither an output nor a branch depends on."""
        needed, kept = set(self.outputs.values()), []
        for op in reversed(self.ops):
            is_tested = any(step.is_condition for step in self.body_of(op))
            if is_tested or not needed.isdisjoint(op.outputs):
                needed.update(t for step in (op, *self.body_of(op)) for t in step.inputs)
                kept.append(op)
        return replace(self, ops=tuple(reversed(kept)))
