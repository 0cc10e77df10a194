"""The forms of calls of torch functions, methods and ATen operators."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from fuzzer.graph import Op, forms
from fuzzer.graph.forms import Form, Native, Operands, Unsupported, Window
from fuzzer.targets.torch_ops import native_name, tensors_in

_MOVES = ("pad", "constant_pad_nd", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle")
_ATEN_NORM = "input weight bias running_mean running_var"
_SETTINGS = {
    "layernorm": "input normalized_shape weight bias eps",
    "normalize": "input p dim eps",
    "norm": "input p",
    "linalgnorm": "input ord",
    "linalgvectornorm": "input ord",
    "onehot": "input num_classes",
    "scaleddotproductattention": "query key value attn_mask dropout_p",
    "softplus": "input beta threshold",
    "elu": "input alpha scale input_scale",
}


@dataclass(frozen=True)
class Call:
    function: Any
    args: Any
    kwargs: Any
    operands: list[Any]

    def bound(self, parameters: str, **defaults: Any) -> dict[str, Any]:
        """The arguments by name, in NumPy. One that is None counts as not given."""
        given = dict(zip(parameters.split(), self.args, strict=False)) | self.kwargs
        return defaults | {
            name: value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value
            for name, value in given.items()
            if value is not None
        }

    def again(self, operands: Operands) -> Operands:
        pairs = zip(self.operands, operands, strict=True)
        new = {id(old): torch.tensor(values, device=old.device) for old, values in pairs}
        args, kwargs = pytree.tree_map(lambda v: new.get(id(v), v), (self.args, self.kwargs))
        return [each.cpu().numpy() for each in tensors_in(self.function(*args, **kwargs))]


def call_form(op: Op, call: Call, operands: Operands) -> Form:
    native, x = native_name(call.function), operands[0]
    if op.kind in forms.MOVING_KINDS or native in _MOVES:
        return forms.Move.of(op, operands, call.again)
    if "_pool" in native and native[-2:] in ("1d", "2d", "3d"):
        return _pooling(native, call, x)
    match native:
        case "conv1d" | "conv2d" | "conv3d" | "convolution":
            return _convolution(native, call, x)
        case "linear":
            given = call.bound("input weight bias", bias=0.0)
            equation = forms.matmul_equation(x.ndim, given["weight"].ndim, (False, True))
            return forms.Contract(equation, bias=given["bias"])
        case "matmul" | "mm" | "bmm":
            return forms.Contract(forms.matmul_equation(x.ndim, operands[1].ndim))
        case "addmm" if not call.kwargs:
            return forms.Contract(forms.matmul_equation(2, 2), (1, 2), bias=x)
        case "einsum" if len(operands) == 2:
            return forms.Contract(call.args[0])
        case "batch_norm" | "native_batch_norm_legit_no_training":
            return _normalisation(native, call)
        case "sum" | "mean" | "amax" | "max" if op.kind in forms.REDUCTIONS:
            given = call.bound("input dim", dim=())
            axes = np.ravel(given.get("axis", given["dim"])).tolist() or range(x.ndim)
            return forms.Reduce(forms.REDUCTIONS[op.kind], tuple(axes))
        case "leaky_relu":
            return forms.Leaky(call.bound("input negative_slope").get("negative_slope", 0.01))
        case "prelu":
            return forms.Leaky(operands[1].reshape(-1, *[1] * (x.ndim - 2)))
        case "relu6":
            return forms.Clip(0, 6)
        case "hardtanh":
            given = call.bound("input min_val max_val", min_val=-1, max_val=1)
            return forms.Clip(given["min_val"], given["max_val"])
        case "atan" | "arctan":
            return forms.Cellwise("atan")
        case "dropout" | "dropout1d" | "dropout2d" | "feature_dropout":
            given = call.bound("input p training")
            if given.get("training", given.get("train")) and given["p"]:
                raise Unsupported("is in training mode")
            return forms.Cellwise("identity")
    return forms.plain_form(op)


def _each_axis(count: int, *values: Any) -> list[tuple[int, ...]]:
    return [tuple(np.broadcast_to(value, count).tolist()) for value in values]


def _convolution(native: str, call: Call, x: np.ndarray) -> Form:
    parameters = "input weight bias stride padding dilation" + " transposed" * (
        native == "convolution"
    )
    given = call.bound(parameters, bias=0.0, stride=1, padding=0, dilation=1)
    kernel, padding = given["weight"], given["padding"]
    if given.get("transposed") or x.ndim != kernel.ndim:
        raise Unsupported("is transposed, or has no batch axis")
    size, start = kernel.shape[2:], 0 if isinstance(padding, str) else padding
    strides, before, dilations = _each_axis(len(size), given["stride"], start, given["dilation"])
    window = Window(size, strides, before, dilations)
    if padding == "same":
        window = Window.same(x.shape[2:], size, strides, dilations)
    return forms.Convolve(kernel, window, tuple(range(x.ndim)), given["bias"])


def _pooling(native: str, call: Call, x: np.ndarray) -> Form:
    count, how = int(native[-2]), forms.REDUCTIONS["max_pool" if "max" in native else "mean"]
    if native.startswith("adaptive"):
        lengths = np.array(x.shape[-count:])
        wanted = np.broadcast_to(call.bound("input output_size")["output_size"], count)
        places = [each or length for each, length in zip(wanted, lengths, strict=True)]
        if (lengths % places).any():
            raise Unsupported("has windows of unequal size")
        return forms.Pool(
            how, Window(*_each_axis(count, lengths // places, lengths // places, 0, 1))
        )
    last = "dilation" if how == "max" else "ceil_mode count_include_pad divisor_override"
    given = call.bound(f"input kernel_size stride padding {last}", padding=0, dilation=1)
    if not native.startswith(("max", "avg")) or "divisor_override" in given:
        raise Unsupported("is neither a maximum nor a mean")
    size = given["kernel_size"]
    parts = _each_axis(
        count, size, given.get("stride") or size, given["padding"], given["dilation"]
    )
    return forms.Pool(how, Window(*parts), given.get("count_include_pad", True) and any(parts[2]))


def _normalisation(native: str, call: Call) -> Form:
    parameters = f"{_ATEN_NORM} {'training' * (native == 'batch_norm')} momentum eps"
    if call.function is torch.nn.functional.batch_norm:
        parameters = "input running_mean running_var weight bias training momentum eps"
    given = call.bound(parameters, weight=1.0, bias=0.0, eps=1e-5)
    if given.get("training"):
        raise Unsupported("uses the statistics of its batch")
    names = "running_mean", "running_var", "eps", "weight", "bias"
    return forms.Normalise(1, *(given[name] for name in names))


def call_native(call: Call) -> Native:
    # A tensor can stand for a size or the end of a slice, and is then not among the operands.
    listed = set(map(id, call.operands))
    for tensor in tensors_in(_opened([*call.args, *call.kwargs.values()])):
        if id(tensor) not in listed and tensor.numel() == 1 and not tensor.is_floating_point():
            raise Unsupported("takes a size or a position from a tensor")
    plain = Native.of(native_name(call.function))
    if plain.name not in _SETTINGS:
        return plain
    return Native(plain.name, call.bound(_SETTINGS[plain.name], num_classes=-1))


def _opened(value: Any) -> Any:
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    return list(map(_opened, value)) if isinstance(value, list | tuple) else value
