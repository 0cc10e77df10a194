"""Embedding lookups. Token ids have no gradient, but the vectors that they pick do."""

from dataclasses import dataclass

from fuzzer.graph.records import Graph

_KEEP_IDS = ("identity", "cast", "reshape")


@dataclass(frozen=True)
class Lookup:
    table: str
    vectors: str
    """The tensor of the rows that the ids pick."""


def embedded(name: str) -> str:
    """The name under which `pullback` gives the gradient at the vectors that an input picks."""
    return f"(embedded) {name}"


def lookups(graph: Graph) -> dict[str, Lookup]:
    """Give, for each input whose values pick rows of a constant table, its first lookup."""
    sources, found = {tensor: name for name, tensor in graph.inputs.items()}, {}
    for op in graph.active_ops:
        if op.kind in _KEEP_IDS and op.inputs and op.inputs[0] in sources:
            sources[op.outputs[0]] = sources[op.inputs[0]]
        elif op.kind == "gather" and len(op.inputs) > 1:
            table, ids = op.inputs[:2]
            if ids in sources and table not in graph.varying:
                found.setdefault(sources[ids], Lookup(table, op.outputs[0]))
    return found
