"""The forms of calls of torch functions, methods and ATen operators."""

from dataclasses import dataclass
from math import inf, prod
from typing import Any

import ml_dtypes
import numpy as np
import torch

from fuzzer.graph import Op, forms
from fuzzer.graph.forms import Attributes, Form, Native, NoForm, Operands, Unsupported, Window
from fuzzer.targets.torch import compat
from fuzzer.targets.torch.ops import native_name, tensors_in
from fuzzer.targets.torch.recurrent_forms import CELLS, LAYERS, recurrent_form

_MOVES = ("pad", "constant_pad_nd", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle")
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "feature_dropout")
_ATEN_NORM = "weight bias running_mean running_var"
_PARAMETERS = {
    name: parameters.split()
    for names, parameters in {
        "conv1d conv2d conv3d": "weight bias stride padding dilation groups",
        "convolution": "weight bias stride padding dilation transposed output_padding groups",
        " ".join(f"conv_transpose{n}d" for n in "123"): "weight bias stride padding "
        "output_padding groups dilation",
        "linear": "weight bias",
        "batch_norm": f"{_ATEN_NORM} training momentum eps cudnn_enabled",
        "native_batch_norm_legit_no_training": f"{_ATEN_NORM} momentum eps",
        "max_pool1d max_pool2d max_pool3d": "kernel_size stride padding dilation ceil_mode",
        "avg_pool1d avg_pool2d avg_pool3d": "kernel_size stride padding ceil_mode "
        "count_include_pad divisor_override",
        " ".join(
            f"adaptive_{how}_pool{n}d" for how in ("avg", "max") for n in "123"
        ): "output_size",
        "sum mean amax amin max min argmax argmin logsumexp": "dim keepdim",
        "softmax log_softmax": "dim dtype",
        "std var": "dim unbiased keepdim",
        "leaky_relu": "negative_slope inplace",
        "hardtanh": "min_val max_val inplace",
        " ".join(_DROPOUTS): "p training inplace",
        "layer_norm": "normalized_shape weight bias eps cudnn_enable",
        "rms_norm": "normalized_shape weight eps",
        "group_norm": "num_groups weight bias eps cudnn_enabled",
        "normalize": "p dim eps",
        "norm": "p dim keepdim",
        "linalg_norm linalg_vector_norm": "ord dim keepdim",
        "one_hot": "num_classes",
        "scaled_dot_product_attention": "key value attn_mask dropout_p is_causal",
        "softplus": "beta threshold",
        "elu": "alpha scale input_scale",
        "celu": "alpha",
        " ".join(LAYERS): "hx params has_biases num_layers dropout training bidirectional "
        "batch_first",
    }.items()
    for name in names.split()
}
"""Those that follow the input."""
_FUNCTIONAL_NORM = ("running_mean", "running_var", "weight", "bias", "training", "momentum", "eps")
_SOFTPLUS_IS_LINEAR = 15
"""From here on, a softplus is its operand but for rounding."""
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "train": "training"}
_WITHOUT_EFFECT = ("inplace", "keepdim", "_stacklevel", "cudnn_enable", "cudnn_enabled")
_TAKING_NUMBERS = (
    "add sub mul div pow max min clip compare where".split()  # noqa: SIM905
)
"""The kinds whose Python numbers are among the operands in the graph."""
_NUMBER_KEYWORDS = ("other", "exponent", "value", "min", "max", "input")


@dataclass(frozen=True)
class Call:
    function: Any
    args: Any
    kwargs: Any
    operands: list[Any]

    def again(self, operands: Operands) -> Operands:
        pairs = zip(self.operands, operands, strict=True)
        new = {id(old): _tensor_like(old, values) for old, values in pairs}
        args, kwargs = compat.map_leaves(lambda v: new.get(id(v), v), (self.args, self.kwargs))
        with torch.no_grad():
            return list(map(_array, tensors_in(self.function(*args, **kwargs))))


def _tensor_like(old: Any, values: np.ndarray) -> Any:
    held = values.astype(np.float32) if values.dtype == ml_dtypes.bfloat16 else values
    return torch.tensor(held, dtype=old.dtype, device=old.device)


def _array(tensor: Any) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return _array(tensor.float()).astype(ml_dtypes.bfloat16)
    return tensor.detach().cpu().numpy()


def call_native(op: Op, call: Call) -> Native:
    # A tensor can stand for a size or the end of a slice, and is then not among the operands.
    listed = set(map(id, call.operands))
    for tensor in tensors_in(_opened([*call.args, *call.kwargs.values()])):
        if id(tensor) not in listed and tensor.numel() == 1 and not tensor.is_floating_point():
            raise Unsupported("takes a size or a position from a tensor")
    return Native.of(native_name(call.function), _attributes(op, call), call.again, is_eager=True)


def _opened(value: Any) -> Any:
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    return list(map(_opened, value)) if isinstance(value, list | tuple) else value


def _attributes(op: Op, call: Call) -> Attributes:
    """The arguments by name, with tensors in NumPy. Those that are operands count as read."""
    native = native_name(call.function)
    is_functional = call.function is torch.nn.functional.batch_norm
    names = ["input", *(_FUNCTIONAL_NORM if is_functional else _PARAMETERS.get(native, ()))]
    names += [f"argument {place + 1}" for place in range(len(names), len(call.args))]
    arguments = dict(zip(names, call.args, strict=False))
    arguments |= {_SYNONYMS.get(name, name): value for name, value in call.kwargs.items()}
    given = Attributes(
        {n: _array(v) if isinstance(v, torch.Tensor) else v for n, v in arguments.items()}
    )
    given.dismiss(
        *_WITHOUT_EFFECT, *(n for n, v in arguments.items() if tensors_in(v) and n != "out")
    )
    if op.kind in _TAKING_NUMBERS:
        given.dismiss(*names[:3], *_NUMBER_KEYWORDS)
        if arguments.get("alpha") == 1:
            given.dismiss("alpha")
    if op.kind in ("identity", "cast", "to_float16") and native not in _DROPOUTS:
        given.dismiss_all()  # They name a dtype, a device or a layout in memory.
    dtype = arguments.get("dtype")
    # An operand may be widened first. ATen's softmax has a flag in this place.
    if not dtype or all(torch.promote_types(t.dtype, dtype) == dtype for t in call.operands[:1]):
        given.dismiss("dtype")
    return given


def call_form(op: Op, call: Call, operands: Operands) -> Form:
    native, given = native_name(call.function), call_native(op, call).attributes
    if op.kind in forms.MOVING_KINDS or native in _MOVES:
        return forms.Move.of(op, operands, call.again)
    if native == "interpolate" or native.startswith("upsample_"):
        is_copied = "nearest" in given.get("mode", native)
        return forms.Move(call.again) if is_copied else forms.Resample(call.again)
    if native in (*LAYERS, *CELLS):
        form: Form = recurrent_form(native, given, operands)
    elif "_pool" in native and native[-2:] in ("1d", "2d", "3d"):
        form = _pooling(native, given, call, operands[0])
    else:
        form = (
            _with_attributes(op, native, given, operands)
            or _composite(native, given, operands)
            or forms.plain_form(op)
        )
    given.require_all_read()
    return form


def _with_attributes(op: Op, native: str, given: Attributes, operands: Operands) -> Form | None:
    x = operands[0]
    match native:
        case "conv1d" | "conv2d" | "conv3d" | "convolution":
            return _convolution(given, x, given.get("transposed"))
        case "conv_transpose1d" | "conv_transpose2d" | "conv_transpose3d":
            return _convolution(given, x, True)
        case "linear":
            equation = forms.matmul_equation(x.ndim, given["weight"].ndim, (False, True))
            return forms.Contract(equation, bias=given.get("bias", 0.0))
        case "matmul" | "mm" | "bmm":
            return forms.Contract(forms.matmul_equation(x.ndim, operands[1].ndim))
        case "addmm":
            bias, scale = np.float64(given.get("beta", 1)) * x, given.get("alpha", 1.0)
            return forms.Contract(forms.matmul_equation(2, 2), (1, 2), bias, scale)
        case "einsum" if len(operands) == 2 and isinstance(given["input"], str):
            return forms.Contract(given["input"])
        case "batch_norm" | "native_batch_norm_legit_no_training":
            if given.get("training"):
                raise Unsupported("uses the statistics of its batch")
            given.dismiss("momentum")
            statistics = given["running_mean"], given["running_var"], given.get("eps", 1e-5)
            return forms.Normalise(1, *statistics, given.get("weight", 1.0), given.get("bias", 0.0))
        case "sum" | "mean" | "amax" | "max" if op.kind in forms.REDUCTIONS:
            axes = np.ravel(given.get("dim", ())).tolist() or range(x.ndim)
            return forms.Reduce(forms.REDUCTIONS[op.kind], tuple(axes))
        case "leaky_relu":
            return forms.Leaky(given.get("negative_slope", 0.01))
        case "prelu":
            return forms.Leaky(operands[1].reshape(-1, *[1] * (x.ndim - 2)))
        case "relu6":
            return forms.Clip(0, 6)
        case "hardtanh":
            return forms.Clip(given.get("min_val", -1), given.get("max_val", 1))
        case "atan" | "arctan":
            return forms.Elementwise("atan")
        case "gelu":
            return forms.gelu_form(given.get("approximate", "none"))
        case "silu":
            return forms.Elementwise("silu")
        case _ if native in _DROPOUTS:
            if all((given["p"], given.get("training"))):
                raise Unsupported("is in training mode")
            return forms.Elementwise("identity")
    return None


def _composite(native: str, given: Attributes, operands: Operands) -> Form | None:
    x = operands[0]
    match native:
        case "softplus":
            if given.get("threshold", 20) < _SOFTPLUS_IS_LINEAR:
                raise NoForm("jumps at its 'threshold'")
            return forms.Curve("softplus", beta := given.get("beta", 1.0), 1 / beta)
        case "log_sigmoid":
            return forms.Curve("softplus", -1.0, -1.0)
        case "elu":
            return forms.Curve.elu(*(given.get(n, 1.0) for n in ("alpha", "scale", "input_scale")))
        case "selu":
            return forms.Curve.elu(forms.SELU_ALPHA, forms.SELU_SCALE)
        case "celu":
            return forms.Curve.elu(alpha := given.get("alpha", 1.0), inner=1 / alpha)
        case "hardsigmoid":
            return forms.Curve("unit clip", 1 / 6, shift=0.5)
        case "layer_norm" | "rms_norm":
            is_centred, count = native == "layer_norm", int(np.prod(given["normalized_shape"]))
            epsilon = given.get("eps", 1e-5 if is_centred else float(ml_dtypes.finfo(x.dtype).eps))
            weights = given.get("weight", 1.0), given.get("bias", 0.0)
            return forms.Standardise(count, epsilon, *weights, is_centred)
        case "group_norm":
            by_channel, count = (-1, *[1] * (x.ndim - 2)), prod(x.shape[1:]) // given["num_groups"]
            scale, offset = given.get("weight", 1.0), given.get("bias", 0.0)
            weights = np.reshape(scale, by_channel), np.reshape(offset, by_channel)
            return forms.Standardise(count, given.get("eps", 1e-5), *weights)
        case "scaled_dot_product_attention":
            return _attention(given, operands)
    return None


def _attention(given: Attributes, operands: Operands) -> Form:
    if given.get("dropout_p") or given.get("enable_gqa"):
        raise NoForm("has dropout, or groups its queries")
    queries, keys = operands[:2]
    mask = given.get("attn_mask", np.zeros(()))
    if given.get("is_causal"):
        mask = np.tri(queries.shape[-2], keys.shape[-2], dtype=bool)
    scale = given.get("scale", queries.shape[-1] ** -0.5)
    return forms.Attend(scale, np.where(mask, 0.0, -inf) if mask.dtype == bool else mask)


def _each_axis(count: int, *values: Any) -> list[tuple[int, ...]]:
    return [tuple(np.broadcast_to(value, count).tolist()) for value in values]


def _convolution(given: Attributes, x: np.ndarray, is_transposed: bool) -> Form:
    kernel, padding = given["weight"], given.get("padding", 0)
    if x.ndim != kernel.ndim:
        raise Unsupported("has no batch axis")
    given.dismiss("groups", "output_padding")  # The shapes show both.
    size, start = kernel.shape[2:], 0 if isinstance(padding, str) else padding
    steps = given.get("stride", 1), start, given.get("dilation", 1)
    strides, before, dilations = _each_axis(len(size), *steps)
    window = Window(size, strides, before, dilations)
    if padding == "same":
        window = Window.same(x.shape[2:], size, strides, dilations)
    axes, bias = tuple(range(x.ndim)), given.get("bias", 0.0)
    if is_transposed:
        return forms.Convolve.transposed(kernel, given.get("groups", 1), window, axes, bias)
    return forms.Convolve(kernel, window, axes, bias)


def _pooling(native: str, given: Attributes, call: Call, x: np.ndarray) -> Form:
    if native not in _PARAMETERS:
        raise Unsupported("is neither a maximum nor a mean")
    count, how = int(native[-2]), forms.REDUCTIONS["max_pool" if "max" in native else "mean"]
    # These decide the result's shape, a mean's divisors, and positions that go unused.
    given.dismiss("ceil_mode", "count_include_pad", "divisor_override", "return_indices")
    if native.startswith("adaptive"):
        lengths = np.array(x.shape[-count:])
        wanted = np.broadcast_to(given["output_size"], count)
        places = [each or length for each, length in zip(wanted, lengths, strict=True)]
        if (lengths % places).any():
            raise Unsupported("has windows of unequal size")
        parts = lengths // places, lengths // places, 0, 1
    else:
        size = given["kernel_size"]
        parts = size, given.get("stride") or size, given.get("padding", 0), given.get("dilation", 1)
    return forms.Pool.of(how, Window(*_each_axis(count, *parts)), x, call.again)
