"""The forms of the equations in a jaxpr."""

from collections.abc import Mapping
from string import ascii_lowercase
from typing import Any

import numpy as np

from fuzzer.graph import Graph, Op, forms
from fuzzer.graph.forms import Attributes, Form, Kernel, Native, Operands, Unsupported, Window

_HINTS = ("weak_type", "sharding", "out_sharding")
_RESULT_TYPES = ("new_dtype", "out_dtype", "preferred_element_type")


def equation_form(op: Op, equation: Any, operands: Operands, run_alone: Kernel) -> Form:
    native = equation.primitive.name
    if op.kind in forms.MOVING_KINDS or native == "pad":
        return forms.Move.of(op, operands, run_alone)
    given = _attributes(equation)
    form = _with_attributes(op, native, given, operands) or forms.plain_form(op)
    given.require_all_read()
    return form


def equation_native(op: Op, equation: Any, run_alone: Kernel) -> Native:
    name = equation.primitive.name
    if name == "custom_jvp_call":
        function = equation.params["call_jaxpr"].jaxpr.debug_info.func_name
        name = function if op.kind == name else op.kind
    elif op.kind == "softplus":
        name = op.kind
    # The graph has the operands of a selection in another order, and an exponent among them.
    order = (0, 2, 1) if op.kind == "where" else range(len(equation.invars))
    return Native.of(
        name, _attributes(equation), lambda operands: run_alone([operands[n] for n in order])
    )


def _attributes(equation: Any) -> Attributes:
    given, native = Attributes(equation.params), equation.primitive.name
    given.dismiss(*_HINTS, *_RESULT_TYPES)
    # These have a body to run, or an exponent that the graph has as an operand.
    if native in ("custom_jvp_call", "jit", "pjit", "integer_pow"):
        given.dismiss_all()
    # On the CPU all levels of precision are the same, but a named algorithm can round more.
    if isinstance(equation.params.get("precision"), tuple):
        given.dismiss("precision")
    return given


def _with_attributes(op: Op, native: str, given: Attributes, operands: Operands) -> Form | None:
    if op.kind == "relu6":
        return forms.Clip(0, 6)
    match native:
        case "dot_general":
            return forms.Contract(_dot_equation(operands, *given["dimension_numbers"]))
        case "conv_general_dilated":
            axes, kernel_axes, result_axes = given["dimension_numbers"]
            if axes != result_axes or given["batch_group_count"] > 1:
                raise Unsupported("changes its layout")
            given.dismiss("feature_group_count")  # The kernel's shape shows it.
            kernel = operands[1].transpose(kernel_axes)
            window = _window(given, kernel.shape[2:], "rhs_dilation")
            return forms.Convolve(kernel, window, tuple(axes), spread=tuple(given["lhs_dilation"]))
        case "reduce_window_max" | "reduce_window_sum":
            if set(given["base_dilation"]) - {1}:
                raise Unsupported("is transposed")
            window = _window(given, given["window_dimensions"], "window_dilation")
            return forms.Pool(forms.REDUCTIONS[op.kind], window)
        case "reduce_max" | "reduce_sum":
            return forms.Reduce(forms.REDUCTIONS[op.kind], tuple(given["axes"]))
        case "atan":
            return forms.Elementwise("atan")
    return None


def leaky_form(op: Op, graph: Graph, constants: Mapping[str, np.ndarray]) -> Form | None:
    """Recognise a leaky ReLU, which JAX writes as where(x >= 0, x, slope * x)."""
    condition, x, scaled = op.inputs
    test, product = graph.producers[condition], graph.producers.get(scaled)
    if product is None or product.kind != "mul" or test.inputs[0] != x or x not in product.inputs:
        return None
    slope, threshold = product.inputs[product.inputs[0] == x], test.inputs[1]
    if {slope, threshold} & graph.varying or constants[threshold].any():
        return None
    return forms.Leaky(constants[slope], operand=1)


def _window(given: Attributes, size: Any, dilations: str) -> Window:
    before = tuple(start for start, _ in given["padding"])
    return Window(tuple(size), tuple(given["window_strides"]), before, tuple(given[dilations]))


def _dot_equation(operands: Operands, summed: Any, batch: Any) -> str:
    letters = iter(ascii_lowercase)
    left, right = ([next(letters) for _ in each.shape] for each in operands)
    for first, second in (*zip(*summed, strict=True), *zip(*batch, strict=True)):
        right[second] = left[first]
    alone = [letter for letter in left + right if (letter in left) != (letter in right)]
    result = [left[axis] for axis in batch[0]] + alone
    return "{},{}->{}".format(*map("".join, (left, right, result)))
