"""What a rule is told of its node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx

from fuzzer.gradients.forms import computed
from fuzzer.gradients.program import Program, widened
from fuzzer.gradients.tape import Value, plain
from fuzzer.graph import Op
from fuzzer.graph.forms import Attributes, Lengths, Reduce
from fuzzer.targets.onnx.forms import node_form
from fuzzer.targets.onnx.kernels import NodeKernel

Rule = Callable[..., Any]
"""It takes a `Call` and the node's operands, and gives a result or a tuple of them."""


@dataclass(frozen=True)
class Source:
    """The model that nodes come from."""

    model: Any
    weight: Callable[[Any], np.ndarray]
    describe: Callable[[Any], Op]
    program: Callable[["Source", Any], Program]


class Site:
    """A node, with all that is worked out about it only once."""

    def __init__(self, node: Any, source: Source) -> None:
        self.node, self.source = node, source
        self._kernel = NodeKernel(node, source.model, ["CPUExecutionProvider"])
        self._known: dict[Any, Any] = {}

    @cached_property
    def attributes(self) -> dict[str, Any]:
        values = ((a.name, onnx.helper.get_attribute_value(a)) for a in self.node.attribute)
        return {name: v.decode() if isinstance(v, bytes) else v for name, v in values}

    @cached_property
    def opset(self) -> int:
        imports = self.source.model.opset_import
        return next(each.version for each in imports if each.domain in ("", "ai.onnx"))

    def once(self, key: Any, work: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = work()
        return self._known[key]

    def run(self, *operands: np.ndarray | None) -> tuple[Any, ...]:
        """Run the node in ONNX Runtime."""
        results = iter(self._kernel([each for each in operands if each is not None]))
        found = (next(results) if name else None for name in self.node.output)
        return tuple(widened(each) if isinstance(each, np.ndarray) else each for each in found)

    def lengths(self, x: Value, *weights: Value) -> Lengths:
        """Ask ONNX Runtime for the lengths over which a window slides, as it has its own ways."""

        def measure() -> Lengths:
            return self.run(np.zeros((1, *x.shape[1:]), x.dtype), *map(plain, weights))[0].shape[2:]

        return self.once(x.shape[1:], measure)

    def by_form(self, *operands: Value) -> Value:
        given = [each for each in operands if each is not None]
        op = self.once("op", partial(self.source.describe, self.node))
        form = node_form(op, self.node, given, self._kernel)
        result = computed(form, given, partial(self.lengths, *operands))
        drops_axes = isinstance(form, Reduce) and not self.attributes.get("keepdims", 1)
        return result.squeeze(form.axes) if isinstance(form, Reduce) and drops_axes else result


class Call(Attributes):
    """One use of a node's attributes. Any that its rule leaves unread mean that it has no rule."""

    def __init__(self, site: Site) -> None:
        super().__init__(site.attributes)
        self.site = site

    def like(self, op_type: str, operands: Sequence[Value], names: Sequence[str] = ()) -> Site:
        """Give a standard node for these operands, with the named attributes of this one."""
        self.dismiss(*names)
        inputs = ["" if each is None else f"operand {n}" for n, each in enumerate(operands)]

        def made() -> Site:
            node = onnx.helper.make_node(op_type, inputs, ["result"])
            node.attribute.extend(a for a in self.site.node.attribute if a.name in names)
            return Site(node, self.site.source)

        return self.site.once((op_type, *inputs), made)

    def as_standard(self, op_type: str, *operands: Value) -> Value:
        """Compute the standard operation that lies inside a fused or quantized one."""
        return self.like(op_type, operands, _ATTRIBUTES[op_type]).by_form(*operands)

    def listed(self, name: str, operand: np.ndarray | None) -> tuple[int, ...] | None:
        """Read numbers that were an attribute in older opsets, and are an operand in newer ones."""
        numbers = self.get(name, operand)
        return None if numbers is None else tuple(np.ravel(numbers).tolist())


_WINDOW = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")
_ATTRIBUTES = {
    "Conv": (*_WINDOW, "group"),
    "AveragePool": (*_WINDOW, "ceil_mode", "count_include_pad"),
    "Gemm": ("alpha", "beta", "transA", "transB"),
}


def without_attributes(function: Callable[..., Value]) -> Rule:
    return lambda call, *operands: function(*operands)


def first(count: int, operands: Sequence[Value]) -> list[Value]:
    """Give that many operands, with None for those that a node leaves out at its end."""
    return [*operands, *[None] * count][:count]
