"""What a proof needs from a runtime beyond the neutral graph and its forms."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fuzzer.graph import Graph, Op
from fuzzer.graph.forms import Unsupported
from fuzzer.targets.model import Model

_STABLE_VARIANCE_SEEN = 1, 32
"""The first ONNX Runtime whose layer norm is known to be free of cancellation."""
_TORCH_PARAMETERS = {
    "layernorm": "input normalized_shape weight bias eps",
    "normalize": "input p dim eps",
    "norm": "input p",
    "linalgnorm": "input ord",
    "linalgvectornorm": "input ord",
    "onehot": "input num_classes",
    "scaleddotproductattention": "query key value attn_mask dropout_p",
    "softplus": "input beta threshold",
    "elu": "input alpha scale input_scale",
}


@dataclass(frozen=True)
class Native:
    name: str
    """The runtime's own, in lower case and without underscores."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    has_stable_variance: bool = True
    """False if a layer norm may compute mean(x * x) - mean(x)**2, which can be negative."""


def written_graph(model: Model) -> Graph:
    """Before any softmax was fused, which is done by its looks, and before pruning."""
    target: Any = model.target
    graph: Graph = getattr(target, "_graph", None) or target.describe({})
    return graph


def native_of(model: Model, op: Op) -> Native:
    target: Any = model.target
    if node := getattr(target, "_nodes", {}).get(op):
        return _of_node(node, target.environment["onnxruntime"])
    if call := getattr(target, "_calls", {}).get(op):
        return _of_call(call)
    if operation := getattr(target, "_natives", {}).get(op):
        return Native(_plain(operation.type))
    if equation := getattr(target, "_equations", {}).get(op):
        return _of_equation(equation, op.kind)
    return Native(_plain(op.kind))


def _of_equation(equation: Any, kind: str) -> Native:
    if equation.primitive.name != "custom_jvp_call":
        return Native(_plain(equation.primitive.name))
    function = equation.params["call_jaxpr"].jaxpr.debug_info.func_name
    return Native(_plain(function if kind == "custom_jvp_call" else kind))


def _of_node(node: Any, runtime_version: str) -> Native:
    from onnx.helper import get_attribute_value

    settings = {each.name: get_attribute_value(each) for each in node.attribute}
    version = tuple(map(int, runtime_version.split(".")[:2]))
    return Native(_plain(node.op_type), settings, version >= _STABLE_VARIANCE_SEEN)


def _of_call(call: Any) -> Native:
    from fuzzer.targets.torch_ops import native_name, tensors_in

    # A tensor can stand for a size or the end of a slice, and is then not among the operands.
    listed = set(map(id, call.operands))
    for tensor in tensors_in(_opened([*call.args, *call.kwargs.values()])):
        if id(tensor) not in listed and tensor.numel() == 1 and not tensor.is_floating_point():
            raise Unsupported("takes a size or a position from a tensor")
    name = _plain(native_name(call.function))
    if name not in _TORCH_PARAMETERS:
        return Native(name)
    return Native(name, call.bound(_TORCH_PARAMETERS[name], num_classes=-1))


def _opened(value: Any) -> Any:
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    return list(map(_opened, value)) if isinstance(value, list | tuple) else value


def _plain(name: str) -> str:
    return name.lower().replace("_", "")
