"""The rules for ONNX's quantized operations, which the gradient passes straight through.

Whole numbers that depend on the input are held as floats, and rounded as the runtime rounds them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from fuzzer.gradients import layers
from fuzzer.gradients.layers import dequantized, per_channel, plus
from fuzzer.gradients.tape import Value, plain
from fuzzer.graph.forms import Unsupported
from fuzzer.targets.onnx.gradients import standard
from fuzzer.targets.onnx.gradients.calls import Call, Rule, first, without_attributes
from fuzzer.targets.onnx.gradients.fused import packed_attention


def _spread(call: Call, x: Value, *parameters: Value) -> list[Value]:
    """Make a scale and a zero point broadcast, whether they go by tensor, by axis or by block."""
    axis, block = call.get("axis", 1), call.get("block_size")

    def spread(values: Value) -> Value:
        if values is None or values.size == 1:
            return values if values is None else values.reshape(())
        if block:
            return np.take(values, np.arange(x.shape[axis]) // block, axis)
        return per_channel(values, x.ndim, axis)

    return list(map(spread, parameters))


def _codes(x: Value, scale: Value, zero: np.ndarray | None, dtype: Any = np.uint8) -> Value:
    """Floats of eight bits come as float32, and are not rounded."""
    dtype = np.dtype(dtype if zero is None else zero.dtype)
    if "float" in dtype.name:
        return x / scale
    return layers.quantized(x, scale, 0 if zero is None else zero, dtype)


def _quantize(call: Call, x: Value, scale: Value, zero: Value = None) -> Value:
    call.dismiss("saturate", "precision")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(call.get("output_dtype") or onnx.TensorProto.UINT8)
    scale, zero = _spread(call, x, scale, zero)
    return _codes(x, scale, zero, dtype)


def _dequantize(call: Call, x: Value, scale: Value, zero: Value = None) -> Value:
    call.dismiss("output_dtype")
    return dequantized(x, *_spread(call, x, scale, zero))


def _quantize_dynamically(call: Call, x: Value) -> tuple[Value, ...]:
    """The range follows the input, so nothing saturates. It counts as a constant."""
    _, scale, zero = call.site.run(plain(x))
    return np.rint(x / scale) + zero.astype(x.dtype), scale, zero


def _centred(codes: Value, zero: np.ndarray | None) -> Value:
    return dequantized(codes, np.float32(1), zero)


def _integer_matmul(a: Value, b: Value, a_zero: Value = None, b_zero: Value = None) -> Value:
    return _centred(a, a_zero) @ _centred(b, b_zero)


def _scaled_matmul(a: Value, b: Value, a_scale: Value, b_scale: Value, *rest: Value) -> Value:
    return plus(_integer_matmul(a, b, *rest[:2]) * (a_scale * b_scale), *rest[2:])


def _dynamic_matmul(
    x: Value, codes: Value, scale: Value, zero: Value = None, bias: Value = None
) -> Value:
    return plus(x @ _centred(codes, zero) * scale, bias)


def _integer_convolution(
    call: Call, x: Value, kernel: Value, x_zero: Value = None, zero: Value = None
) -> Value:
    kernel = _centred(kernel, per_channel(zero, kernel.ndim, 0))
    return call.as_standard("Conv", _centred(x, x_zero), kernel)


def _convolution(call: Call, *operands: Value) -> Value:
    x, x_scale, x_zero, kernel, scale, zero, *result, bias = first(9, operands)
    sums = _integer_convolution(call, x, kernel, x_zero, zero)
    sums = sums if bias is None else sums + per_channel(bias.astype(np.float32), x.ndim)
    return _codes(sums * per_channel(x_scale * scale, x.ndim), *result)


def _gemm(call: Call, *operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = first(9, operands)
    a, b = (x.swapaxes(0, 1) if call.get(f"trans{n}") else x for x, n in ((a, "A"), (b, "B")))
    sums = _integer_matmul(a, b, a_zero, b_zero)
    sums = sums if bias is None else sums + bias.astype(np.float32)
    result = sums * (call.get("alpha", 1.0) * a_scale * b_scale)
    return result if scale is None else _codes(result, scale, zero)


def _linear(rule: Rule, count: int = 1) -> Rule:
    """Wrap a rule for floats. Each operand, and then the result, has a scale and a zero point."""

    def wrapped(call: Call, *operands: Value) -> Value:
        reals = (dequantized(*operands[3 * n : 3 * n + 3]) for n in range(count))
        return _codes(rule(call, *reals), *first(2, operands[3 * count :]))

    return wrapped


def _concat(call: Call, scale: Value, zero: Value, *operands: Value) -> Value:
    return _linear(standard.RULES["Concat"], len(operands) // 3)(call, *operands, scale, zero)


def _where(call: Call, condition: np.ndarray, *operands: Value) -> Value:
    return _linear(lambda _, yes, no: np.where(condition, yes, no), 2)(call, *operands)


def _pooling(pool: Callable[[Call, Value], Value]) -> Rule:
    def rule(call: Call, x: Value) -> Value:
        if call.get("channels_last"):
            return np.moveaxis(pool(call, np.moveaxis(x, -1, 1)), 1, -1)
        return pool(call, x)

    return _linear(rule)


def _attention(call: Call, x: Value, weights: Value, bias: Value, *operands: Value) -> Any:
    x_scale, scale, mask, x_zero, zero, past = first(6, operands)
    x, weights = dequantized(x, x_scale, x_zero), dequantized(weights, scale, zero)
    return packed_attention(call, x, weights, bias, mask, past)


def _blocked_matmul(call: Call, x: Value, packed: np.ndarray, scales: Value, *rest: Value) -> Value:
    """Weights of a few bits, packed by column, with a scale and a zero point for each block."""
    zeros, groups, bias = first(3, rest)
    call.dismiss("accuracy_level")
    if groups is not None or call.get("weight_prepacked"):
        raise Unsupported("has reordered weights, which no rule knows")
    bits, columns = call.get("bits", 4), call["N"]
    scales = scales.reshape(columns, -1, 1)

    def unpacked(codes: np.ndarray) -> np.ndarray:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        return ((codes[..., None] >> shifts) & (2**bits - 1)).reshape(columns, -1)

    if zeros is None:
        zeros = np.full(scales.shape, 2 ** (bits - 1))
    elif zeros.dtype == np.uint8:
        zeros = unpacked(zeros)[:, : scales.shape[1]]
    codes = unpacked(packed).reshape(columns, -1, call["block_size"])
    weights = dequantized(codes, scales, zeros.reshape(scales.shape)).reshape(columns, -1)
    return plus(x @ weights[:, : call["K"]].T, bias)


RULES: dict[str, Rule] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _quantize_dynamically,
    "MatMulInteger": without_attributes(_integer_matmul),
    "MatMulIntegerToFloat": without_attributes(_scaled_matmul),
    "DynamicQuantizeMatMul": without_attributes(_dynamic_matmul),
    "MatMulNBits": _blocked_matmul,
    "ConvInteger": _integer_convolution,
    "QLinearConv": _convolution,
    "QGemm": _gemm,
    "QAttention": _attention,
    "QLinearConcat": _concat,
    "QLinearWhere": _where,
    "QLinearMatMul": _linear(standard.RULES["MatMul"], 2),
    "QLinearAdd": _linear(standard.RULES["Add"], 2),
    "QLinearMul": _linear(standard.RULES["Mul"], 2),
    "QLinearSigmoid": _linear(standard.RULES["Sigmoid"]),
    "QLinearSoftmax": _linear(standard.RULES["Softmax"]),
    "QLinearLeakyRelu": _linear(lambda call, x: layers.leaky_relu(x, call.get("alpha", 0.01))),
    "QLinearAveragePool": _pooling(lambda call, x: call.as_standard("AveragePool", x)),
    "QLinearGlobalAveragePool": _pooling(lambda _, x: x.mean(tuple(range(2, x.ndim)), True)),
}
