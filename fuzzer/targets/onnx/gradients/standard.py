"""The rules for ONNX's standard operations."""

from collections.abc import Callable
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np
import onnx

from fuzzer.gradients import layers
from fuzzer.gradients.moves import moved, split
from fuzzer.gradients.program import is_narrow_float, widened
from fuzzer.gradients.tape import Value, plain
from fuzzer.graph.forms import Unsupported
from fuzzer.targets.onnx.gradients import pictures
from fuzzer.targets.onnx.gradients.calls import Call, Rule, first, without_attributes

FORMS = frozenset(
    """Conv Gemm BatchNormalization MaxPool AveragePool GlobalMaxPool GlobalAveragePool ReduceMax
    ReduceSum ReduceMean LeakyRelu PRelu Clip Dropout Tile Compress GatherND Pad DepthToSpace
    SpaceToDepth""".split()  # noqa: SIM905
)
"""Those whose attributes are read by their forms."""
FLAT = frozenset(["Floor", "Ceil", "Hardmax", "OneHot", "EyeLike", "Binarizer"])
"""Those whose results do not move with a small change to an operand."""
ON_WEIGHTS = ("Cast", "CastLike", "Constant", "Identity", "Transpose", "Shape", "Size")
"""Their rules also serve where no gradient passes, as ONNX Runtime would copy a large operand."""


def _cast(call: Call, x: Value, like: Value = None) -> Value:
    call.dismiss("saturate", "round_mode")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(call["to"]) if like is None else like.dtype
    return x.astype(np.float32 if is_narrow_float(dtype) else dtype)


def _constant(call: Call) -> np.ndarray:
    (name,) = call.site.attributes
    site, value = call.site, call[name]
    read = partial(site.source.weight, value) if name == "value" else lambda: site.run()[0]
    return widened(site.once(name, read))


def _reshape(call: Call, x: Value, shape: np.ndarray) -> Value:
    keeps_zeros = call.get("allowzero")
    return x.reshape([n if n or keeps_zeros else x.shape[a] for a, n in enumerate(shape.tolist())])


def _flatten(x: Value, axis: int) -> Value:
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


def _slice(call: Call, x: Value, *operands: np.ndarray | None) -> Value:
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = map(call.listed, names, first(4, operands))
    assert starts is not None and ends is not None
    key = [slice(None)] * x.ndim
    for place, axis in enumerate(axes or range(len(starts))):
        key[axis] = slice(starts[place], ends[place], steps[place] if steps else 1)
    return x[tuple(key)]


def _split(call: Call, x: Value, lengths: np.ndarray | None = None) -> tuple[Value, ...]:
    call.dismiss("num_outputs")
    axis, count = call.get("axis", 0), len(call.site.node.output)
    return tuple(
        split(x, call.listed("split", lengths) or [-(-x.shape[axis] // count)] * count, axis)
    )


def _gather_elements(call: Call, x: Value, places: np.ndarray) -> Value:
    key: list[Any] = list(np.indices(places.shape, sparse=True))
    key[call.get("axis", 0)] = places
    return x[tuple(key)]


def _by_kernel(call: Call, *operands: Value) -> Value:
    """For an operation that only copies, whatever its attributes."""
    call.dismiss_all()
    return moved(lambda values: call.site.run(*values)[0], operands)


def _scatter(call: Call, *operands: Value) -> Value:
    if (how := call.get("reduction", "none")) != "none":
        raise Unsupported(f"reduces by {how!r}, which no rule knows")
    return _by_kernel(call, *operands)


def _top(call: Call, x: Value, *count: np.ndarray) -> tuple[Value, np.ndarray]:
    call.dismiss("largest", "sorted", "k")
    places = call.site.run(plain(x), *count)[1]
    return np.take_along_axis(x, places, call.get("axis", -1)), places


def _reduction(function: Callable[..., Value]) -> Rule:
    def rule(call: Call, x: Value, axes: np.ndarray | None = None) -> Value:
        everything = () if call.get("noop_with_empty_axes") else None
        return function(x, call.listed("axes", axes) or everything, bool(call.get("keepdims", 1)))

    return rule


def _softmax(function: Callable[[Value, int], Value]) -> Rule:
    def rule(call: Call, x: Value) -> Value:
        if call.get("opset", call.site.opset) >= 13:
            return function(x, call.get("axis", -1))
        return function(_flatten(x, call.get("axis", 1)), 1).reshape(x.shape)

    return rule


def _layer_norm(centres: bool) -> Rule:
    def rule(call: Call, x: Value, scale: Value, offset: Value = None) -> Value:
        call.dismiss("stash_type")
        axes = tuple(range(call.get("axis", -1) % x.ndim, x.ndim))
        result = layers.standardised(x, axes, call.get("epsilon", 1e-5), centres)
        return layers.plus(result * scale, offset)

    return rule


def _group_norm(call: Call, x: Value, scale: Value, offset: Value) -> Value:
    """Older opsets have a scale for each group, and newer ones for each channel."""
    call.dismiss("stash_type")
    groups = x.reshape(len(x), call.get("num_groups", x.shape[1]), -1)
    result = layers.standardised(groups, 2, call.get("epsilon", 1e-5))
    return (result.reshape(len(x), len(scale), -1) * scale[:, None] + offset[:, None]).reshape(
        x.shape
    )


def _cumulative_sum(call: Call, x: Value, axis: np.ndarray) -> Value:
    return layers.cumulative_sum(x, axis.item(), call.get("exclusive"), call.get("reverse"))


def _short_time_fourier(
    call: Call, x: Value, hop: np.ndarray, window: Value = None, length: Value = None
) -> Value:
    size = length.item() if window is None else len(window)
    if x.ndim == 3 and x.shape[2] != 1:
        raise Unsupported("takes complex numbers")
    starts = np.arange(0, x.shape[1] - size + 1, hop.item())
    frames = x.reshape(x.shape[:2])[:, starts[:, None] + np.arange(size)]
    transform = np.fft.rfft if call.get("onesided", 1) else np.fft.fft
    basis = transform(np.eye(size) if window is None else np.diag(window).astype(float))
    return (frames @ basis.view(float).astype(x.dtype)).reshape(*frames.shape[:2], -1, 2)


def _floats(call: Call, name: str, default: float = 0.0) -> np.ndarray:
    return np.asarray(call.get(name, default), np.float32)


def _linear(call: Call, x: Value) -> Value:
    call.dismiss("targets", "multi_class", "classlabels_ints", "classlabels_strings")
    weights = _floats(call, "coefficients").reshape(-1, x.shape[-1])
    scores = x.astype(np.float32) @ weights.T + _floats(call, "intercepts")
    transforms: dict[str, Any] = {
        "NONE": None,
        "SOFTMAX": layers.softmax,
        "LOGISTIC": layers.sigmoid,
    }
    if (name := call.get("post_transform", "NONE")) not in transforms:
        raise Unsupported(f"ends in {name!r}, which no rule knows")
    return transforms[name](scores) if transforms[name] else scores


def _linear_classifier(call: Call, x: Value) -> tuple[np.ndarray, Value]:
    labels, shown = call.site.run(plain(x))
    if (scores := _linear(call, x)).shape != shown.shape:
        raise Unsupported("has one score for two classes")
    return labels, scores


def _normalizer(call: Call, x: Value) -> Value:
    kind = call.get("norm", "MAX")
    return x / (x.max(-1, keepdims=True) if kind == "MAX" else layers.norm(x, -1, int(kind[1])))


_PLAIN: dict[str, Callable[..., Value]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Neg": np.negative,
    "Abs": np.abs, "Sqrt": np.sqrt, "Exp": np.exp, "Log": np.log, "Round": np.rint, "Sin": np.sin,
    "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan,
    "Sinh": np.sinh, "Cosh": np.cosh, "Tanh": np.tanh, "Asinh": np.arcsinh, "Acosh": np.arccosh,
    "Atanh": np.arctanh, "Erf": layers.erf, "Relu": layers.relu, "Sigmoid": layers.sigmoid,
    "Softplus": layers.softplus, "HardSwish": layers.hard_swish, "MatMul": np.matmul,
    "Where": np.where, "Sign": layers.sign,
    "Identity": lambda x: x,
    "Reciprocal": lambda x: 1 / x,
    "Pow": lambda x, power: x ** power.astype(x.dtype),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mish": lambda x: x * np.tanh(layers.softplus(x)),
    "Sum": lambda *terms: reduce(np.add, terms),
    "Mean": lambda *terms: reduce(np.add, terms) / len(terms),
    "Max": lambda *terms: reduce(np.maximum, terms),
    "Min": lambda *terms: reduce(np.minimum, terms),
    "Size": lambda x: np.array(x.size, np.int64),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "ArrayFeatureExtractor": lambda x, places: x[..., places.ravel()],
}  # fmt: skip
RULES: dict[str, Rule] = {name: without_attributes(each) for name, each in _PLAIN.items()} | {
    "Cast": _cast,
    "CastLike": _cast,
    "Constant": _constant,
    "Shape": lambda call, x: np.array(x.shape[call.get("start") : call.get("end")], np.int64),
    "Mod": lambda call, a, b: (np.fmod if call.get("fmod") else np.remainder)(a, b),
    "Elu": lambda call, x: layers.elu(x, call.get("alpha", 1.0)),
    "Celu": lambda call, x: layers.elu(x / (alpha := call.get("alpha", 1.0))) * alpha,
    "Selu": lambda call, x: (
        call.get("gamma", 1.050701) * layers.elu(x, call.get("alpha", 1.673263))
    ),
    "Swish": lambda call, x: x * layers.sigmoid(call.get("alpha", 1.0) * x),
    "HardSigmoid": lambda call, x: (x * call.get("alpha", 0.2) + call.get("beta", 0.5)).clip(0, 1),
    "ThresholdedRelu": lambda call, x: x * (x > call.get("alpha", 1.0)),
    "Softmax": _softmax(layers.softmax),
    "LogSoftmax": _softmax(layers.log_softmax),
    "Reshape": _reshape,
    "Flatten": lambda call, x: _flatten(x, call.get("axis", 1)),
    "Squeeze": lambda call, x, axes=None: x.squeeze(call.listed("axes", axes)),
    "Unsqueeze": lambda call, x, axes=None: np.expand_dims(x, call.listed("axes", axes)),
    "Transpose": lambda call, x: x.transpose(call.get("perm")),
    "Concat": lambda call, *parts: np.concatenate(parts, call["axis"]),
    "Slice": _slice,
    "Split": _split,
    "Gather": lambda call, x, places: np.take(x, places, call.get("axis", 0)),
    "GatherElements": _gather_elements,
    "Trilu": _by_kernel,
    "ReverseSequence": _by_kernel,
    "Imputer": _by_kernel,
    "ScatterND": _scatter,
    "ScatterElements": _scatter,
    "TopK": _top,
    "Einsum": lambda call, *operands: layers.einsum(call["equation"], *operands),
    "CumSum": _cumulative_sum,
    "ReduceMin": _reduction(lambda x, axes, keeps: x.min(axes, keepdims=keeps)),
    "ReduceProd": _reduction(lambda x, axes, keeps: x.prod(axes, keepdims=keeps)),
    "ReduceL1": _reduction(lambda x, axes, keeps: layers.norm(x, axes, 1, keeps)),
    "ReduceL2": _reduction(lambda x, axes, keeps: layers.norm(x, axes, 2, keeps)),
    "ReduceSumSquare": _reduction(lambda x, axes, keeps: np.square(x).sum(axes, keepdims=keeps)),
    "ReduceLogSum": _reduction(lambda x, axes, keeps: np.log(x.sum(axes, keepdims=keeps))),
    "ReduceLogSumExp": _reduction(layers.log_sum_exp),
    "LayerNormalization": _layer_norm(centres=True),
    "RMSNormalization": _layer_norm(centres=False),
    "SimplifiedLayerNormalization": _layer_norm(centres=False),
    "InstanceNormalization": _group_norm,
    "GroupNormalization": _group_norm,
    "LpNormalization": lambda call, x: x / layers.norm(x, call.get("axis", -1), call.get("p", 2)),
    "STFT": _short_time_fourier,
    "ConvTranspose": pictures.transposed_convolution,
    "Resize": pictures.resize,
    "Upsample": pictures.resize,
    "GridSample": pictures.grid_sample,
    "LRN": pictures.local_response_norm,
    "Scaler": lambda call, x: (x - _floats(call, "offset")) * _floats(call, "scale", 1),
    "Normalizer": _normalizer,
    "LinearRegressor": _linear,
    "LinearClassifier": _linear_classifier,
}
