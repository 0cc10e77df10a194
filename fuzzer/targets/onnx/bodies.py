"""The bodies of ONNX's standard functions, loops and conditionals, as nodes beside the model's own.

A file's own functions have been inlined as it was loaded.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, inliner

from fuzzer.graph import Graph, Op
from fuzzer.graph.bodies import INSIDE, can_fail, unrolled_turns, with_bodies
from fuzzer.graph.records import Conditions
from fuzzer.targets.onnx.files import captured

# Of the standard functions. The others are activations, whose kernels are stable.
_WORTH_OPENING = re.compile("Normalization|Loss|Attention")
_COUNTERS = (TensorProto.INT32, TensorProto.INT64)


@dataclass(frozen=True)
class _Place:
    """Where a node is copied to: a path in the body, a turn, and the conditions that hold."""

    path: str
    turns: str = ""
    when: Conditions = ()

    @property
    def host(self) -> str:
        return self.path.partition(INSIDE)[0]

    def within(self, part: str, turn: int | None = None, *when: tuple[str, bool]) -> "_Place":
        turns = self.turns if turn is None else f"{self.turns} turn {turn}"
        return _Place(f"{self.path}{INSIDE}{part}", turns, (*self.when, *when))

    def name(self, tensor: str) -> str:
        return f"{self.path}{self.turns}: {tensor}"


class Bodies:
    def __init__(self, model: Any, typed: Any, describe: Callable[[Any], Op]) -> None:
        """`typed` is the model's graph with inferred types, and `describe` records a node."""
        self._model, self._describe = model, describe
        self._types = {v.name: v.type for v in (*typed.input, *typed.value_info, *typed.output)}
        self._types |= {
            t.name: helper.make_tensor_type_proto(t.data_type, t.dims) for t in typed.initializer
        }
        self._nodes: list[Any] = []
        self._branches: list[str] = []
        self._steps: dict[str, list[Op]] = defaultdict(list)
        for node in model.graph.node:
            self._open(node, _Place(next(filter(None, node.output), "")))
        self.tensors = frozenset(name for node in self._nodes for name in node.output)

    def added_to(self, graph: Graph) -> Graph:
        hosts = ((graph.producers[name], steps) for name, steps in self._steps.items())
        return with_bodies(graph, dict(hosts), self._branches)

    def extend(self, model: Any, wanted: Collection[str] | None) -> Any:
        """Copy a model, with the nodes of bodies that the `wanted` tensors need, or with all."""
        needed, nodes = set(self.tensors if wanted is None else wanted), []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input, captured(node))
                nodes.append(node)
        if not nodes:
            return model
        extended = onnx.ModelProto()
        extended.CopyFrom(model)
        extended.graph.node.extend(reversed(nodes))
        return extended

    def _open(self, node: Any, place: _Place) -> None:
        if not self._may_fail(node):
            return
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "If":
            self._branches.append(node.input[0])
            for name, held in (("then_branch", True), ("else_branch", False)):
                self._copy(given[name], {}, place.within(name, None, (node.input[0], held)))
        elif node.op_type == "Loop":
            self._loop(node, given["body"], place)
        elif node.op_type == "Scan":
            self._scan(node, given, place)
        elif body := self._function(node, given):
            self._copy(body, {}, place.within(node.op_type))

    def _may_fail(self, node: Any) -> bool:
        """Whether a node is a function, or has one or a risky node at any depth."""
        inner = [each for body in _subgraphs(node) for each in body.node]
        is_function = not node.domain and _WORTH_OPENING.search(node.op_type)
        return bool(is_function) or any(
            can_fail(self._describe(n)) or self._may_fail(n) for n in inner
        )

    def _function(self, node: Any, given: Mapping[str, Any]) -> Any:
        """Give a graph that does what a function does. A positive epsilon makes one safe."""
        has_epsilon = re.search("(Layer|Group|RMS|Instance|Batch)Norm", node.op_type)
        if has_epsilon and given.get("epsilon", 1) > 0:
            return None
        inputs = [
            onnx.ValueInfoProto(name=name, type=self._types.get(name))
            for name in dict.fromkeys(filter(None, node.input))
        ]
        graph = helper.make_graph([node], "call", inputs, [])
        model = helper.make_model(graph, opset_imports=self._model.opset_import)
        try:
            chosen = [("", node.op_type)]
            body = inliner.inline_selected_functions(
                model, chosen, inline_schema_functions=True
            ).graph
        except Exception:  # A standard function needs the types of its operands.
            return None
        return None if any(each.op_type == node.op_type for each in body.node) else body

    def _loop(self, node: Any, body: Any, place: _Place) -> None:
        most, alive, *carried = node.input
        count = self._constant(most)
        for turn in range(unrolled_turns(len(body.node), count)):
            here = place.within("body", turn)
            index, when = self._index(turn, most, here)
            going = alive or self._number(True, here)
            names = dict(zip((v.name for v in body.input), (index, going, *carried), strict=True))
            tested = ((alive, True),) if alive else ()
            self._copy(body, names, replace(here, when=(*here.when, *when, *tested)))
            stays, *results = (names.get(v.name, v.name) for v in body.output)
            if alive:
                alive = self._node("And", [alive, stays], here)
            for slot, (value, result) in enumerate(zip(body.input[2:], results, strict=False)):
                if alive and value.type.tensor_type.elem_type in _COUNTERS:  # It stays in bounds.
                    result = self._node("Where", [alive, result, carried[slot]], here)
                carried[slot] = result

    def _scan(self, node: Any, given: Mapping[str, Any], place: _Place) -> None:
        body, count = given["body"], given["num_scan_inputs"]
        carried, scanned = list(node.input[:-count]), node.input[-count:]
        axes = given.get("scan_input_axes", [0] * count)
        directions = given.get("scan_input_directions", [0] * count)
        here = place.within("length")
        shape = self._node("Shape", scanned[:1], here)
        length = self._node("Gather", [shape, self._number(axes[0], here)], here)
        sizes = self._types[scanned[0]].tensor_type.shape.dim if scanned[0] in self._types else ()
        known = sizes[axes[0]].dim_value if sizes else 0
        for turn in range(unrolled_turns(len(body.node), known or None)):
            here, slices = place.within("body", turn), []
            index, when = self._index(turn, length, here)
            for tensor, axis, is_reversed in zip(scanned, axes, directions, strict=True):
                at = index
                if is_reversed:
                    at = self._node("Sub", [self._number(-1, here), at], here)
                slices.append(self._node("Gather", [tensor, at], here, axis=axis))
            names = dict(zip((v.name for v in body.input), (*carried, *slices), strict=True))
            self._copy(body, names, replace(here, when=(*here.when, *when)))
            carried = [names.get(v.name, v.name) for v in body.output[: len(carried)]]

    def _index(self, turn: int, count: str, place: _Place) -> tuple[str, Conditions]:
        """Give a turn's number, or 0 past the `count`, and the condition that it is due."""
        index = self._number(turn, place)
        if not count:
            return index, ()
        is_due = self._node("Less", [index, count], place)
        first = self._number(0, place)
        return self._node("Where", [is_due, index, first], place), ((is_due, True),)

    def _copy(self, body: Any, names: dict[str, str], place: _Place) -> None:
        """Copy a graph's nodes. `names` has its inputs, and gains what it computes."""
        constants = (helper.make_node("Constant", [], [t.name], value=t) for t in body.initializer)
        for number, original in enumerate((*constants, *body.node)):
            node = onnx.NodeProto()
            node.CopyFrom(original)
            _rename_reads([node], names)
            names |= {name: place.name(name) for name in node.output if name}
            node.output[:] = [names.get(name, "") for name in node.output]
            node.name = place.name(f"node {number}")
            self._nodes.append(node)
            step = replace(self._describe(node), layer=f"{place.path}:{number}", when=place.when)
            self._steps[place.host].append(step)
            self._open(node, place.within(str(number)))

    def _node(self, op_type: str, inputs: Iterable[str], place: _Place, **attributes: Any) -> str:
        name = place.name(f"{op_type} {len(self._nodes)}")
        self._nodes.append(helper.make_node(op_type, list(inputs), [name], name, **attributes))
        self._steps[place.host].append(self._describe(self._nodes[-1]))
        return name

    def _number(self, value: int, place: _Place) -> str:
        array = np.array(value, bool if isinstance(value, bool) else np.int64)
        return self._node("Constant", [], place, value=onnx.numpy_helper.from_array(array))

    def _constant(self, name: str) -> int | None:
        graph = self._model.graph
        held = [t for t in graph.initializer if t.name == name]
        held += [
            n.attribute[0].t for n in graph.node if n.op_type == "Constant" and name in n.output
        ]
        return (
            int(onnx.numpy_helper.to_array(held[0]).item()) if held and held[0].data_type else None
        )


def _subgraphs(node: Any) -> list[Any]:
    return [each.g for each in node.attribute if each.HasField("g")]


def _rename_reads(nodes: Sequence[Any], names: Mapping[str, str]) -> None:
    for node in nodes:
        node.input[:] = [names.get(name, name) for name in node.input]
        for body in _subgraphs(node):
            own = {v.name for v in (*body.input, *body.initializer)}
            own.update(name for inner in body.node for name in inner.output)
            _rename_reads(body.node, {old: new for old, new in names.items() if old not in own})
