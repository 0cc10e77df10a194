"""Describe an ONNX graph to the differentiator.

A node that the gradient passes through is computed by its rule. ONNX Runtime runs each of the
others alone, so arithmetic on shapes, masks and tokens needs no rules.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from fuzzer.gradients.program import Program, Step
from fuzzer.gradients.tape import Traced, Value, plain
from fuzzer.graph import Op
from fuzzer.graph.forms import Unsupported
from fuzzer.targets.onnx.files import captured
from fuzzer.targets.onnx.gradients import control, fused, quantized, recurrent, standard
from fuzzer.targets.onnx.gradients.calls import Call, Site, Source

RULES = standard.RULES | control.RULES | fused.RULES | quantized.RULES | recurrent.RULES
_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
_ALWAYS_BY_RULE = {*control.RULES, *standard.ON_WEIGHTS, "DequantizeLinear"}


def onnx_program(
    model: Any,
    weight: Callable[[Any], np.ndarray],
    describe: Callable[[Any], Op],
    threads: int | None,
) -> Program:
    """`weight` gives a view of one of the model's tensors, and `describe` gives a node's record."""
    return _program(Source(model, weight, describe, _program), model.graph, threads)


def _program(source: Source, graph: Any, threads: int | None = None) -> Program:
    steps = [
        Step(
            f"{node.op_type} in {node.name or node.output[0]}",
            (*node.input, *captured(node)),
            tuple(node.output),
            partial(_apply, Site(node, source)),
        )
        for node in graph.node
    ]
    weights = {tensor.name: tensor for tensor in graph.initializer}
    return Program(steps, cache(lambda name: source.weight(weights[name])), threads)


def _apply(site: Site, *operands: Value) -> Any:
    node = site.node
    is_traced = any(isinstance(each, Traced) for each in operands)
    rule = RULES.get(node.op_type) if node.domain in _DOMAINS else None
    if rule and (is_traced or node.op_type in _ALWAYS_BY_RULE):
        call = Call(site)
        results = rule(call, *operands)
        call.require_all_read()
        return results
    if is_traced and node.op_type in standard.FORMS and node.domain in _DOMAINS[:2]:
        return site.by_form(*operands)
    try:
        results = site.run(*map(plain, operands))
    except Exception as error:
        raise Unsupported("has no rule") from error
    has_floats = any(np.asarray(each).dtype.kind == "f" for each in results)
    if is_traced and has_floats and node.op_type not in standard.FLAT:
        raise Unsupported("has no rule")
    return results
