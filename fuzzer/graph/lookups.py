"""Embedding lookups. Token ids have no gradient, but the vectors that they pick do."""

from dataclasses import dataclass

from fuzzer.graph.records import Graph

_KEEP_IDS = ("identity", "cast", "reshape", "process")


@dataclass(frozen=True)
class Lookup:
    table: str
    vectors: str
    """The tensor of the rows that the ids pick."""


def lookups(graph: Graph, name: str) -> list[Lookup]:
    """Give the places at which an input's values, or its tokens, pick from a constant."""
    ids = graph.downstream([graph.inputs[name]], lambda op: op.kind in _KEEP_IDS)
    gathers = (op for op in graph.active_ops if op.kind == "gather" and len(op.inputs) > 1)
    return [
        Lookup(op.inputs[0], op.outputs[0])
        for op in gathers
        if op.inputs[1] in ids and op.inputs[0] not in graph.varying
    ]
