"""The smallest change that keeps one operation's operand where its result is finite."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzer.repairs.nans.editing import Editor, Node, attribute

_EXP_ROOM = 0.9  # Of the largest exponent, so that a sum of such results is finite too.
_EPSILON, _HALF_EPSILON = 1e-12, 1e-4
_NEVER_NEGATIVE = ("Sqrt", "Abs", "Exp", "Relu", "ReduceL1", "ReduceL2", "ReduceSumSquare")
_NORMS = ("LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization")
_LOSSES = ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")
_RANGES: dict[str, Callable[[Any], tuple[float | None, float | None]]] = {
    "Log": lambda limits: (limits.tiny, None),
    "Sqrt": lambda _: (0, None),
    "Acos": lambda _: (-1, 1),
    "Asin": lambda _: (-1, 1),
    "Atanh": lambda limits: (limits.epsneg - 1, 1 - limits.epsneg),
    "Acosh": lambda _: (1, None),
    "Exp": lambda limits: (None, _largest_exponent(limits)),
    "Sinh": lambda limits: (-_largest_exponent(limits), _largest_exponent(limits)),
    "Cosh": lambda limits: (-_largest_exponent(limits), _largest_exponent(limits)),
    # A row that is all minus infinity becomes uniform.
    "Softmax": lambda limits: (limits.min / 2, None),
    "LogSoftmax": lambda limits: (limits.min / 2, None),
}


def guard(graph: Editor, node: Node, in_float16: bool) -> str | None:
    """Guard a node, and say how. If `in_float16`, the guard holds at that precision too."""
    dtype = graph.dtype(node.output[0])
    if dtype.kind != "f" or node.domain:
        return None
    limits = np.finfo(np.float16 if in_float16 else dtype)
    epsilon = _HALF_EPSILON if limits.bits == 16 else _EPSILON
    if node.op_type in _RANGES:
        low, high = _RANGES[node.op_type](limits)
        return f"its operand is kept {_clip(graph, node, 0, low, high)}"
    if node.op_type in ("Div", "Reciprocal"):
        return _guard_denominator(graph, node, epsilon)
    if node.op_type == "Pow" and (exponent := graph.constant(node.input[1])) is not None:
        is_pole = (exponent < 0).any()
        return f"its base is kept {_clip(graph, node, 0, epsilon if is_pole else 0, None)}"
    if node.op_type in _NORMS and attribute(node, "epsilon", 1) < epsilon:
        next(each for each in node.attribute if each.name == "epsilon").f = epsilon
        return f"its epsilon is now {epsilon:g}"
    if node.op_type in _LOSSES and attribute(node, "reduction", b"mean") == b"mean":
        return _guard_empty_mean(graph, node)
    return None


def _largest_exponent(limits: Any) -> float:
    return float(round(_EXP_ROOM * math.log(limits.max)))


def _clip(graph: Editor, node: Node, slot: int, low: float | None, high: float | None) -> str:
    dtype, words = graph.dtype(node.output[0]), []
    for op_type, limit, word in (("Max", low, "at least"), ("Min", high, "at most")):
        if limit is not None:
            bound = graph.add_constant(limit, dtype)
            node.input[slot] = graph.add(op_type, node.input[slot], bound)
            words.append(f"{word} {limit:.7g}")
    return " and ".join(words)


def _guard_denominator(graph: Editor, node: Node, epsilon: float) -> str:
    slot, dtype = len(node.input) - 1, graph.dtype(node.output[0])
    denominator = node.input[slot]
    if (cast := graph.made_by(denominator, "Cast")) and graph.dtype(cast.input[0]).kind in "iub":
        epsilon = 1  # Of whole numbers, only 0 is changed.
    if graph.made_by(denominator, *_NEVER_NEGATIVE):
        return f"its denominator is kept {_clip(graph, node, slot, epsilon, None)}"
    # The sign goes on afterwards, so that bounds can see that the size is not 0.
    zero, minus, plus = (graph.add_constant(each, dtype) for each in (0, -1, 1))
    sign = graph.add("Where", graph.add("Less", denominator, zero), minus, plus)
    node.input[slot] = graph.add("Abs", denominator)
    words = _clip(graph, node, slot, epsilon, None)
    graph.replace(node, graph.add("Mul", graph.detach(node), sign))
    return f"the size of its denominator is kept {words}"


def _guard_empty_mean(graph: Editor, node: Node) -> str | None:
    if (ignored := attribute(node, "ignore_index", None)) is None or len(node.output) > 1:
        return None
    labels, dtype = node.input[1], graph.dtype(node.output[0])
    is_ignored = graph.add("Equal", labels, graph.add_constant(ignored, np.int64))
    counts = graph.add("Cast", graph.add("Not", is_ignored), to=1)
    total = graph.add_reduction("ReduceSum", counts, [], keepdims=0)
    has_any = graph.add("Greater", total, graph.add_constant(0, np.float32))
    loss = graph.detach(node)
    graph.replace(node, graph.add("Where", has_any, loss, graph.add_constant(0, dtype)))
    return "it gives 0 when every label is ignored"
