"""Embedding lookups. Token ids have no gradient, but the vectors that they pick do."""

from collections.abc import Mapping
from dataclasses import dataclass

from fuzzer.graph.records import Graph, Op, TensorInfo


@dataclass(frozen=True)
class Lookup:
    table: str
    vectors: str
    """The tensor of the rows that the ids pick."""


def lookups(graph: Graph, info: Mapping[str, TensorInfo], name: str) -> list[Lookup]:
    """Give the places at which an input's values, or its tokens, pick rows of a float matrix."""

    def keeps_ids(op: Op) -> bool:
        are_whole = not any(info[each].is_float for each in op.outputs if each in info)
        return are_whole or op.kind in ("identity", "reshape", "process")

    def is_table(tensor: str) -> bool:
        if tensor in graph.varying or tensor not in info or not info[tensor].is_float:
            return False
        shape = info[tensor].shape
        return len(shape) > 1 and shape[:-2] in ((), (1,))  # An adapter may add a batch axis.

    ids = graph.downstream([graph.inputs[name]], keeps_ids)
    gathers = (op for op in graph.active_ops if op.kind == "gather" and len(op.inputs) > 1)
    return [
        Lookup(op.inputs[0], op.outputs[0])
        for op in gathers
        if op.inputs[1] in ids and is_table(op.inputs[0])
    ]
