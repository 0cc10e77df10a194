"""Describe a TFLite file to the differentiator, with real numbers in place of quantized ones."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from fuzzer.gradients.layers import dequantized, per_channel, quantized
from fuzzer.gradients.program import Program, Step
from fuzzer.gradients.tape import Value
from fuzzer.graph.forms import Unsupported
from fuzzer.targets.tflite.forms import FOR_INTEGERS
from fuzzer.targets.tflite.gradients import moves, networks, numbers
from fuzzer.targets.tflite.gradients.calls import Call, activation

RULES = moves.RULES | networks.RULES | numbers.RULES
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


def tflite_program(model: Any, content: bytes, operators: Sequence[str], threads: int) -> Program:
    """`model` is the unpacked `content`, and `operators` are the names of its operator codes."""

    @cache
    def program(index: int) -> Program:
        tensors = model.subgraphs[index].tensors

        def step(operator: Any) -> Step:
            name, outputs = operators[operator.opcodeIndex], _names(operator.outputs)
            results = [tensors[int(each)] for each in outputs]
            layer = (results[0].name or b"").decode().split(";")[0] if results else ""
            rule = partial(_apply, name, operator, results, subgraph)
            title = f"{name.title()} in {layer or 'the model'}"
            return Step(title, _names(operator.inputs), outputs, rule)

        steps = list(map(step, model.subgraphs[index].operators or ()))
        return Program(steps, lambda name: _constant(tensors[int(name)], model, content), threads)

    def subgraph(index: int, *operands: Value) -> tuple[Value, ...]:
        ends = model.subgraphs[index]
        given = dict(zip(_names(ends.inputs), operands, strict=True))
        return tuple(program(index).run(given, _names(ends.outputs)))

    return program(0)


def _names(indexes: Any) -> tuple[str, ...]:
    return tuple(str(each) if each >= 0 else "" for each in (() if indexes is None else indexes))


def _apply(
    name: str, operator: Any, tensors: list[Any], subgraph: Callable[..., Any], *operands: Value
) -> tuple[Value, ...]:
    if name not in RULES:
        raise Unsupported("has no rule")
    options = operator.builtinOptions or operator.builtinOptions2
    call = Call(vars(options) if options else {}, list(map(_dtype, tensors)), subgraph)
    results = RULES[name](call, *operands)
    if name not in networks.RECURRENT and "fusedActivationFunction" in call:
        results = activation(call)(results)
    call.dismiss(*FOR_INTEGERS)
    call.require_all_read()
    return tuple(map(_rounded, results if isinstance(results, tuple) else [results], tensors))


def _dtype(tensor: Any) -> np.dtype:
    name = _TYPES[tensor.type]
    return np.dtype("int8" if name == "int4" else name)


def _scaling(tensor: Any, rank: int) -> tuple[np.ndarray, np.ndarray] | None:
    scaling = tensor.quantization
    if not scaling or scaling.scale is None or not len(scaling.scale):
        return None
    zeros = np.zeros(1) if scaling.zeroPoint is None else scaling.zeroPoint
    scale, zero = (
        per_channel(each, rank, scaling.quantizedDimension) if each.size > 1 else each[0]
        for each in (scaling.scale, zeros)
    )
    return scale, zero


def _rounded(result: Value, tensor: Any) -> Value:
    if not (scaling := _scaling(tensor, np.ndim(result))):
        return result
    return dequantized(quantized(result, *scaling, _dtype(tensor)), *scaling)


def _constant(tensor: Any, model: Any, content: bytes) -> np.ndarray:
    shape, buffer = () if tensor.shape is None else tensor.shape, model.buffers[tensor.buffer]
    if tensor.isVariable or not prod(shape):  # Each run starts from a state of zeros.
        return np.zeros(shape, np.float32 if tensor.isVariable else _dtype(tensor))
    is_outside = buffer.data is None  # Large files keep their weights after the tables.
    data = (
        np.frombuffer(content, np.uint8, buffer.size, buffer.offset) if is_outside else buffer.data
    )
    values = data.view(_dtype(tensor))
    if _TYPES[tensor.type] == "int4":
        values = (np.stack([values << 4, values], axis=1) >> 4).ravel()[: prod(shape)]
    scaling = _scaling(tensor, len(shape))
    return dequantized(values.reshape(shape), *scaling) if scaling else values.reshape(shape)
