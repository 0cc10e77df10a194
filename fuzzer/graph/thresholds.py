"""The comparisons that decide a mask, a count or a selection.

These have no slope, but the numbers that are compared do.
"""

from collections.abc import Mapping

from fuzzer.graph.records import Graph, Op, TensorInfo

_CARRYING = frozenset(
    """identity cast to_float16 reshape slice gather concat where compare logic logical_and
    logical_or add sub mul neg sum mean""".split()  # noqa: SIM905
)
_MOST = 2


def thresholds_behind(graph: Graph, info: Mapping[str, TensorInfo]) -> dict[str, list[Op]]:
    """For each tensor that is made of masks: the last comparisons of floats with a constant."""
    found: dict[str, list[Op]] = {}
    for op in (op for op in graph.active_ops if op.kind in _CARRYING):
        tests = [test for tensor in op.inputs for test in found.get(tensor, ())]
        if _is_threshold(op, info):
            found[op.outputs[0]] = [op]
        # A choice between two computed values, such as a leaky ReLU, is no mask.
        elif tests and not (op.kind == "where" and graph.varying.issuperset(op.inputs[1:])):
            found |= dict.fromkeys(op.outputs, list(dict.fromkeys(tests))[-_MOST:])
    return found


def _is_threshold(op: Op, info: Mapping[str, TensorInfo]) -> bool:
    if op.kind != "compare" or len(op.inputs) != 2 or not all(t in info for t in op.inputs):
        return False
    values, bound = (info[tensor] for tensor in op.inputs)
    return values.is_float and bound.scalar is not None
