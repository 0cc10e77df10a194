"""Softmax written out as primitive operations, by hand or by a framework."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod

import numpy as np

from fuzzer.graph.records import Graph, Op, TensorInfo

_TRANSPARENT = {"identity", "reshape", "cast", "to_float16"}


def fuse_stable_softmax(graph: Graph, info: Mapping[str, TensorInfo]) -> Graph:
    """Make each max-shifted softmax one record, since its exp, division and log cannot fail."""

    def fused(op: Op) -> Op:
        kind, shifted = _written_softmax(graph, op)
        shift = shifted and _max_shift(graph, shifted)
        # A maximum over more elements than the sum leaves rows that can underflow to 0 / 0.
        if not shift or _size(graph, info, shift.inputs[1]) != _size(graph, info, op.inputs[1]):
            return op
        shapes = info[shift.inputs[1]].shape, info[op.inputs[1]].shape
        if prod(np.broadcast_shapes(*shapes)) > max(map(prod, shapes)):  # So does another axis.
            return op
        return replace(op, kind=kind, inputs=shift.inputs[:1])

    return replace(graph, ops=tuple(map(fused, graph.ops))).pruned()


def logits(graph: Graph) -> list[str]:
    """What each output is computed from before a final softmax or sigmoid, or else the output.

    An output that follows from another's logits, such as a loss, adds nothing and is left out.
    """
    stripped = {output: _before_squashing(graph, output) for output in graph.outputs.values()}
    found = [tensor for tensor in stripped.values() if tensor]
    derived = graph.downstream(found)
    return list(dict.fromkeys([*found, *(output for output in stripped if output not in derived)]))


def _before_squashing(graph: Graph, tensor: str) -> str | None:
    op = graph.producers.get(source(graph, tensor))
    if op is None:
        return None
    if op.kind in ("softmax", "log_softmax", "sigmoid"):
        return op.inputs[0]
    if op.kind == "log":
        return _before_squashing(graph, op.inputs[0])
    return _written_softmax(graph, op)[1]


def _written_softmax(graph: Graph, op: Op) -> tuple[str, str | None]:
    """If `op` ends exp(x) / sum(exp(x)) or x - log(sum(exp(x))): which of the two, and x."""
    if op.kind == "div":
        kind, top = "softmax", _operand(graph, op.inputs[0], "exp")
        bottom = _operand(graph, op.inputs[1], "sum", "exp")
    elif op.kind == "sub":
        kind, top = "log_softmax", op.inputs[0]
        bottom = _operand(graph, op.inputs[1], "log", "sum", "exp")
    else:
        return "", None
    matches = top and bottom and source(graph, top) == source(graph, bottom)
    return kind, top if matches else None


def _size(graph: Graph, info: Mapping[str, TensorInfo], tensor: str) -> int:
    return prod(info[source(graph, tensor)].shape)


def _max_shift(graph: Graph, tensor: str) -> Op | None:
    """The subtraction, if `tensor` is x - max(x)."""
    op = graph.producers.get(source(graph, tensor))
    if op is None or op.kind != "sub":
        return None
    values, shift = op.inputs
    # JAX starts its maximum from minus infinity, as one more operation.
    start = graph.producers.get(source(graph, shift))
    for candidate in start.inputs if start and start.kind == "max" else [shift]:
        reduced = _operand(graph, candidate, "reduce_max")
        if reduced and source(graph, reduced) == source(graph, values):
            return op
    return None


def _operand(graph: Graph, tensor: str, *kinds: str) -> str | None:
    """Walk back from `tensor` through one operation of each kind in turn."""
    for kind in kinds:
        op = graph.producers.get(source(graph, tensor))
        if op is None or op.kind != kind:
            return None
        tensor = op.inputs[0]
    return tensor


def source(graph: Graph, tensor: str) -> str:
    """The tensor whose values these are, before any reshaping or casting."""
    while (op := graph.producers.get(tensor)) and op.kind in _TRANSPARENT:
        tensor = op.inputs[0]
    return tensor
