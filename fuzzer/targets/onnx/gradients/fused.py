"""The rules for attention, and for the operations that ONNX Runtime's optimisers fuse."""

from typing import Any

import numpy as np

from fuzzer.gradients import layers
from fuzzer.gradients.layers import mask_bias, merge_heads, plus, split_heads
from fuzzer.gradients.moves import split
from fuzzer.gradients.tape import Value
from fuzzer.graph.forms import Unsupported
from fuzzer.targets.onnx.gradients.calls import Call, Rule, first, without_attributes

_ACTIVATIONS: dict[str, Any] = {
    "": lambda x, *_: x,
    "Relu": lambda x, *_: layers.relu(x),
    "Tanh": lambda x, *_: np.tanh(x),
    "Sigmoid": lambda x, *_: layers.sigmoid(x),
    "LeakyRelu": lambda x, slope, *_: layers.leaky_relu(x, slope),
    "Clip": lambda x, low, high: x.clip(low, high),
    "HardSigmoid": lambda x, slope, offset: (x * slope + offset).clip(0, 1),
}


def _activated(call: Call, x: Value) -> Value:
    if (name := call.get("activation", "")) not in _ACTIVATIONS:
        raise Unsupported(f"has the activation {name!r}, which no rule knows")
    numbers = [call.get(f"activation_{each}", 0.0) for each in ("alpha", "beta")]
    return _ACTIVATIONS[name](x, *call.get("activation_params", numbers))


def _convolution(
    call: Call, x: Value, kernel: Value, bias: Value = None, term: Value = None
) -> Value:
    return _activated(call, plus(call.as_standard("Conv", x, kernel, bias), term))


def _matmul(call: Call, *operands: Value) -> Value:
    def arranged(x: Value, letter: str) -> Value:
        x = np.moveaxis(x, 0, -2) if call.get(f"transBatch{letter}") else x
        return x.swapaxes(-1, -2) if call.get(f"trans{letter}") and x.ndim > 1 else x

    left, right = map(arranged, operands, "AB")
    return left @ right * call.get("alpha", 1.0)


def _skip_norm(call: Call, total: Value, scale: Value, offset: Value, centres: bool) -> Any:
    result = layers.standardised(total, -1, call.get("epsilon", 1e-12), centres)
    return plus(result * scale, offset), None, None, total


def _skip_layer_norm(
    call: Call, x: Value, skip: Value, scale: Value, offset: Value = None, bias: Value = None
) -> Any:
    return _skip_norm(call, plus(x, skip, bias), scale, offset, centres=True)


def _skip_rms_norm(call: Call, x: Value, skip: Value, scale: Value, bias: Value = None) -> Any:
    return _skip_norm(call, plus(x, skip, bias), scale, None, centres=False)


def _with_past(key: Value, value: Value, past: Any) -> tuple[Value, Value]:
    if past[0] is None:
        return key, value
    return np.concatenate([past[0], key], 2), np.concatenate([past[1], value], 2)


def _attention(call: Call, *operands: Value) -> tuple[Value, ...]:
    if call.site.node.domain == "com.microsoft":
        return packed_attention(call, *operands)
    query, key, value, mask, *past = first(7, operands)
    call.dismiss("softmax_precision", "qk_matmul_output_mode", "q_num_heads", "kv_num_heads")
    if call.get("softcap") or past[2] is not None:
        raise Unsupported("caps its scores or has a cache of its own, which no rule knows")
    if is_merged := query.ndim == 3:
        query = split_heads(query, call["q_num_heads"])
        key, value = (split_heads(each, call["kv_num_heads"]) for each in (key, value))
    new = key.shape[2]
    key, value = _with_past(key, value, past)
    mask = mask_bias(mask) if mask is not None and mask.dtype == bool else mask
    order = np.tri(query.shape[2], key.shape[2], key.shape[2] - new, np.bool)
    causal = mask_bias(order) if call.get("is_causal") else None
    result = layers.attention(query, key, value, call.get("scale"), mask, causal)
    return merge_heads(result) if is_merged else result, key, value


def packed_attention(
    call: Call,
    x: Value,
    weights: Value,
    bias: Value = None,
    mask: Value = None,
    past: Value = None,
    added: Value = None,
) -> tuple[Value, ...]:
    """ONNX Runtime's own attention, with one matrix that projects queries, keys and values."""
    if call.get("do_rotary") or call.get("past_present_share_buffer"):
        raise Unsupported("rotates its heads or shares its cache, which no rule knows")
    sizes = call.get("qkv_hidden_sizes") or [weights.shape[1] // 3] * 3
    parts = split(plus(x @ weights, bias), sizes, -1)
    query, key, value = (split_heads(each, call["num_heads"]) for each in parts)
    key, value = _with_past(key, value, [None] if past is None else past)
    result = _masked_attention(call, query, key, value, mask, added)
    return (result, np.stack([key, value])) if len(call.site.node.output) > 1 else (result,)


def _multi_head_attention(call: Call, *operands: Value) -> tuple[Value, ...]:
    *parts, bias, mask, added, past_key, past_value = first(8, operands)
    if any(each is None for each in parts) or any(each is not None for each in operands[8:]):
        raise Unsupported("has packed inputs or shares its cache, which no rule knows")
    size = parts[0].shape[2]
    biases = [None] * 3 if bias is None else np.split(bias, [size, 2 * size])
    query, key, value = (
        part if part.ndim == 4 else split_heads(plus(part, own), call["num_heads"])
        for part, own in zip(parts, biases, strict=True)
    )
    key, value = _with_past(key, value, [past_key, past_value])
    return _masked_attention(call, query, key, value, mask, added), key, value


def _masked_attention(
    call: Call, query: Value, key: Value, value: Value, mask: np.ndarray | None, added: Value
) -> Value:
    """A mask has each row's end and maybe its start, or marks the keys for all queries or each."""
    rows, queries, keys = len(query), query.shape[2], key.shape[2]
    fill, biases = call.get("mask_filter_value", -10000.0), [added]
    if mask is not None:
        if mask.ndim == 1:
            ends, *starts = mask.reshape(-1, rows, 1)
            mask = (np.arange(keys) < ends) & (np.arange(keys) >= (starts[0] if starts else 0))
        biases.append(mask_bias(mask.reshape(len(mask), 1, -1, keys) > 0, fill))
    if call.get("unidirectional"):
        biases.append(mask_bias(np.tri(queries, keys, keys - queries, bool)))
    return merge_heads(layers.attention(query, key, value, call.get("scale"), *biases))


def _rotary(call: Call, x: Value, *operands: np.ndarray) -> Value:
    if call.site.node.domain == "com.microsoft":
        operands = (*operands[1:], operands[0])
    cosines, sines, places = first(3, operands)
    call.dismiss("rotary_embedding_dim")  # The tables' width shows it.
    if call.get("scale", 1.0) != 1 or call.get("is_packed_batching"):
        raise Unsupported("is scaled or packed, which no rule knows")
    half = cosines.shape[-1]
    count = call.get("num_heads") or x.shape[-1] // (2 * half)
    heads = x if x.ndim == 4 else split_heads(x, count)
    if places is not None:
        places = places + np.arange(heads.shape[2])[None] if places.size == 1 else places
        cosines, sines = cosines[places], sines[places]
    cosines, sines = cosines[:, None], sines[:, None]
    axis = -1 if call.get("interleaved") else -2
    pairs = heads[..., : 2 * half].reshape(
        *heads.shape[:3], *((2, half) if axis == -2 else (half, 2))
    )
    real, imaginary = (np.take(pairs, n, axis) for n in (0, 1))
    turned = np.stack(
        [real * cosines - imaginary * sines, real * sines + imaginary * cosines], axis
    )
    result = np.concatenate([turned.reshape(*heads.shape[:3], -1), heads[..., 2 * half :]], -1)
    return result if x.ndim == 4 else merge_heads(result)


def _gelu(call: Call, x: Value) -> Value:
    return call.site.by_form(x) if call.get("approximate") else layers.gelu(x)


def _quick_gelu(call: Call, x: Value) -> Value:
    return x * layers.sigmoid(call.get("alpha", 1.702) * x)


RULES: dict[str, Rule] = {
    "FusedConv": _convolution,
    "FusedGemm": lambda call, *operands: _activated(call, call.as_standard("Gemm", *operands)),
    "FusedMatMul": _matmul,
    "Gelu": _gelu,
    "BiasGelu": without_attributes(lambda x, bias: layers.gelu(x + bias)),
    "FastGelu": without_attributes(lambda x, bias=None: layers.tanh_gelu(plus(x, bias))),
    "QuickGelu": _quick_gelu,
    "SkipLayerNormalization": _skip_layer_norm,
    "SkipSimplifiedLayerNormalization": _skip_rms_norm,
    "Attention": _attention,
    "MultiHeadAttention": _multi_head_attention,
    "RotaryEmbedding": _rotary,
}
