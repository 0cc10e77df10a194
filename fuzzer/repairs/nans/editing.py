"""Match patterns in an ONNX graph, and put other nodes in their place."""

import copy
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fuzzer.targets.onnx.files import captured, normalised

Node = Any


class Editor:
    """Edits a copy of the model. New nodes take their names from the one that is repaired."""

    def __init__(self, model: Any, blamed: str) -> None:
        self._model = copy.deepcopy(model)
        self._graph, self._stem = self._model.graph, f"{blamed}/repair"
        self.nodes: list[Node] = list(self._graph.node)
        self.blamed = next((node for node in self.nodes if name_of(node) == blamed), None)
        self.opset = next(e.version for e in model.opset_import if e.domain in ("", "ai.onnx"))
        self._producers = {name: node for node in self.nodes for name in node.output}
        self._weights = {each.name: each for each in self._graph.initializer}
        typed = onnx.shape_inference.infer_shapes(model).graph
        values = (*typed.input, *typed.value_info, *typed.output)
        self._types = {each.name: each.type.tensor_type for each in values}

    def made_by(self, tensor: str, *op_types: str) -> Node | None:
        """Give the node that computes a tensor, if it has one of these types."""
        node = self._producers.get(tensor)
        if node is not None and node.op_type == "Identity":
            return self.made_by(node.input[0], *op_types)
        return node if node is not None and node.op_type in op_types and not node.domain else None

    def readers(self, tensor: str) -> list[Node]:
        return [node for node in self.nodes if tensor in node.input]

    def constant(self, tensor: str) -> np.ndarray | None:
        if node := self.made_by(tensor, "Constant"):
            value = helper.get_attribute_value(node.attribute[0])
            is_tensor = isinstance(value, onnx.TensorProto)
            return numpy_helper.to_array(value) if is_tensor else np.asarray(value)
        return numpy_helper.to_array(self._weights[tensor]) if tensor in self._weights else None

    def is_number(self, tensor: str, number: float) -> bool:
        values = self.constant(tensor)
        return values is not None and values.size == 1 and values.item() == number

    def beside(self, node: Node, number: float) -> str | None:
        """Give the other operand of a node that has `number` as one of its two."""
        pairs = (node.input, node.input[::-1]) if len(node.input) == 2 else ()
        return next((other for one, other in pairs if self.is_number(one, number)), None)

    def dtype(self, tensor: str) -> np.dtype[Any]:
        code = tensor in self._types and self._types[tensor].elem_type
        return np.dtype(helper.tensor_dtype_to_np_dtype(code or onnx.TensorProto.FLOAT))

    def axes(self, reduction: Node) -> list[int] | None:
        """Give the axes of a reduction: none for all of them, and None if they are computed."""
        if not any(reduction.input[1:]):
            return list(attribute(reduction, "axes", []))
        values = self.constant(reduction.input[1])
        return None if values is None else values.ravel().tolist()

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and give the name of its result."""
        name = self._new_name(op_type)
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        self._producers[name] = self.nodes[-1]
        return name

    def add_constant(self, values: Any, dtype: Any) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(values, dtype)))

    def add_reduction(self, op_type: str, tensor: str, axes: list[int], keepdims: int = 1) -> str:
        if not axes:
            return self.add(op_type, tensor, keepdims=keepdims)
        if self.opset < (13 if op_type == "ReduceSum" else 18):
            return self.add(op_type, tensor, axes=axes, keepdims=keepdims)
        return self.add(op_type, tensor, self.add_constant(axes, np.int64), keepdims=keepdims)

    def detach(self, node: Node) -> str:
        """Add a copy of a node, so that the node itself can be replaced by something made of it."""
        twin = self._producers[name := self.add(node.op_type, *node.input)]
        twin.attribute.extend(node.attribute)
        return name

    def replace(self, node: Node, tensor: str) -> None:
        """Make the node that was added for `tensor` take the place and the name of `node`."""
        new = self._producers[tensor]
        new.name, new.output[0], node.output[0] = node.name, node.output[0], tensor
        node.name = tensor

    def finished(self) -> Any:
        """Give the edited model, without what no output needs any more."""
        producers = {name: node for node in self.nodes for name in node.output}
        needed, waiting = set(), [each.name for each in self._graph.output]
        while waiting:
            if (tensor := waiting.pop()) not in needed:
                needed.add(tensor)
                if node := producers.get(tensor):
                    waiting += [*node.input, *captured(node)]
        needed = needed - {""} | {each.name for each in self._graph.input}
        graph = self._graph
        _set(graph.node, [node for node in self.nodes if needed.intersection(node.output)])
        _set(graph.value_info, [each for each in graph.value_info if each.name in needed])
        for unused in [each for each in graph.initializer if each.name not in needed]:
            graph.initializer.remove(unused)
        return normalised(self._model)

    def _new_name(self, op_type: str) -> str:
        names: Iterator[str] = (f"{self._stem}/{op_type}_{number}" for number in count())
        return next(name for name in names if name not in self._producers)


def name_of(node: Node) -> str:
    return node.name or node.output[0]


def attribute(node: Node, name: str, default: Any) -> Any:
    given = (helper.get_attribute_value(each) for each in node.attribute if each.name == name)
    return next(given, default)


def _set(field: Any, items: list[Any]) -> None:
    copies = copy.deepcopy(items)
    del field[:]
    field.extend(copies)
