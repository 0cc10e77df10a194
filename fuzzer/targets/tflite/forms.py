"""The forms of TFLite's float operators."""

from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType, Padding

from fuzzer.graph import Op, forms
from fuzzer.graph.forms import Attributes, Form, Kernel, Lengths, Operands, Unsupported, Window

_MOVES = """PAD PADV2 MIRROR_PAD DEPTH_TO_SPACE SPACE_TO_DEPTH SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND
    REVERSE_V2 RESIZE_NEAREST_NEIGHBOR""".split()  # noqa: SIM905
_ACTIVATIONS: dict[str, forms.Clip | forms.Elementwise] = {
    "RELU": forms.Elementwise("relu"),
    "RELU6": forms.Clip(0, 6),
    "RELU_N1_TO_1": forms.Clip(-1, 1),
    "RELU_0_TO_1": forms.Clip(0, 1),
}
_FUSED = {getattr(ActivationFunctionType, name, None): each for name, each in _ACTIVATIONS.items()}
KERNEL_AXES = {
    "CONV_2D": (0, 3, 1, 2),
    "CONV_3D": (4, 3, 0, 1, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 1, 2),
}
"""They put a kernel in the order of `forms.Convolve`."""
FOR_INTEGERS = ("potScaleInt16", "asymmetricQuantizeInputs", "quantizedBiasType")
_SHOWN_BY_RESULT = ("keepDims", "keepNumDims", "inDataType", "outDataType", "outputType")


def options_of(operator: Any) -> Attributes:
    """Give an operator's options. The file does not tell one that is 0 from one left out."""
    options = operator.builtinOptions or operator.builtinOptions2
    given = Attributes(
        {k: v for k, v in vars(options).items() if np.ndim(v) or v} if options else {}
    )
    given.dismiss(*FOR_INTEGERS, *_SHOWN_BY_RESULT)
    if hasattr(options, "beta") and given.get("beta") != 1:
        raise Unsupported("has a rule only where 'beta' is 1")
    return given


def operator_form(op: Op, name: str, given: Attributes, operands: Operands, run: Kernel) -> Form:
    """Give an operator's form. `op` has the kind that it would have with no fused activation."""
    if name == "SPLIT":
        return forms.Move(run, (1,))
    if name == "RESIZE_BILINEAR":
        return forms.Resample(run)
    fused = given.get("fusedActivationFunction")
    if (op.kind in forms.MOVING_KINDS or name in _MOVES) and not fused:
        return forms.Move.of(op, operands, run)
    form = _with_options(op, name, given, operands, run) or forms.plain_form(op)
    given.require_all_read()
    if fused and fused not in _FUSED:
        raise Unsupported("has an activation that no rule knows")
    return forms.Activated(form, _FUSED[fused]) if fused else form


def _with_options(
    op: Op, name: str, given: Attributes, operands: Operands, run: Kernel
) -> Form | None:
    x = operands[0]
    match name:
        case "FULLY_CONNECTED":
            if x.shape[-1] != operands[1].shape[1]:
                raise Unsupported("reshapes its operand")
            return forms.Contract("...k,jk->...j", bias=_bias(operands, 2))
        case "BATCH_MATMUL":
            flips = given.get("adjX"), given.get("adjY")
            return forms.Contract(forms.matmul_equation(x.ndim, operands[1].ndim, flips))
        case "CONV_2D" | "CONV_3D" | "DEPTHWISE_CONV_2D":
            given.dismiss("depthMultiplier")  # The kernel's shape shows it.
            kernel = operands[1].transpose(KERNEL_AXES[name])
            window = window_of(given, x.shape[1:-1], kernel.shape[2:])
            return forms.Convolve(kernel, window, _channels_last(x), _bias(operands, 2))
        case "TRANSPOSE_CONV":
            kernel, axes = np.moveaxis(operands[1], -1, 0), _channels_last(operands[2])
            window = window_of(given, tuple(x[1:-1].tolist()), kernel.shape[2:])
            form = forms.Convolve.transposed(kernel, 1, window, axes, _bias(operands, 3))
            return replace(form, operand=2)
        case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
            plane = window_of(given, x.shape[1:3], (given["filterHeight"], given["filterWidth"]))
            window = Window((*plane.size, 1), (*plane.strides, 1), (*plane.before, 0), (1, 1, 1))
            return forms.Pool.of("max" if name == "MAX_POOL_2D" else "mean", window, x, run)
        case "REDUCE_MAX" | "SUM" | "MEAN":
            axes = tuple(np.unique(operands[1] % x.ndim).tolist())
            return forms.Reduce(forms.REDUCTIONS[op.kind], axes)
        case "LEAKY_RELU":
            return forms.Leaky(given.get("alpha", 0.0))
        case "PRELU":
            return forms.Leaky(operands[1])
        case "GELU":
            return forms.gelu_form("tanh" if given.get("approximate") else "none")
        case "ELU":
            return forms.Curve.elu()
        case "HARD_SWISH":
            return forms.Elementwise("hardswish")
    return _ACTIVATIONS.get(name)


def window_of(given: Attributes, lengths: Lengths, size: Lengths) -> Window:
    letters = "DHW"[-len(size) :]
    strides = tuple(given[f"stride{each}"] for each in letters)
    dilations = tuple(given.get(f"dilation{each}Factor", 1) for each in letters)
    if given.get("padding", 0) == Padding.SAME:
        return Window.same(lengths, size, strides, dilations)
    return Window(size, strides, (0,) * len(size), dilations)


def _channels_last(x: np.ndarray) -> Lengths:
    return 0, x.ndim - 1, *range(1, x.ndim - 1)


def _bias(operands: Operands, place: int) -> np.ndarray | float:
    return operands[place] if len(operands) > place else 0.0
