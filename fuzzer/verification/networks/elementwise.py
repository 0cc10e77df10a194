"""The rules for operations in which each element depends on the same element of the operands."""

from functools import reduce
from math import inf, sqrt
from typing import Any

import numpy as np

from fuzzer.graph import forms
from fuzzer.graph.forms import Lengths, Unsupported
from fuzzer.verification.networks import curves
from fuzzer.verification.networks.builder import Builder, Tensor
from fuzzer.verification.networks.network import MAX, Activation

CURVES = {
    "sigmoid": curves.SIGMOID,
    "tanh": curves.TANH,
    "atan": curves.ARCTAN,
    "erf": curves.ERF,
    "softsign": curves.SOFTSIGN,
    "gelu": curves.GELU,
    "tanh gelu": curves.TANH_GELU,
    "silu": curves.SILU,
    "mish": curves.MISH,
    "hardswish": curves.HARDSWISH,
    "sin": curves.SIN,
    "cos": curves.COS,
    "softplus": curves.SOFTPLUS,
    "elu": curves.ELU,
    "log": curves.LOG,
    "exp": curves.EXP,
    "sqrt": curves.SQRT,
    "rsqrt": curves.RSQRT,
    "reciprocal": curves.RECIPROCAL,
    "square": curves.SQUARE,
    "floor": curves.FLOOR,
    "sign": curves.SIGN,
}
_SHIFTED = {
    "erfc": forms.Curve("erf", outer=-1.0, offset=1.0),
    "expm1": forms.Curve("exp", offset=-1.0),
    "log1p": forms.Curve("log", shift=1.0),
    "ceil": forms.Curve("floor", -1.0, -1.0),
}
_POWERS = {
    2.0: curves.SQUARE,
    3.0: curves.CUBE,
    0.5: curves.SQRT,
    -0.5: curves.RSQRT,
    -1.0: curves.RECIPROCAL,
}
_HIGHEST_WHOLE_POWER = 64
_POWER_ROUNDINGS = 64
_GATE_ROUNDINGS = 16
"""What the error of a GELU or a SiLU leaves for the steps of one that is written out."""


def elementwise(
    build: Builder, form: forms.Elementwise, operands: list[Any], shape: Lengths
) -> Tensor:
    x, name = operands[0], form.name
    varying = [each for each in operands if isinstance(each, Tensor)]
    fixed: list[Any] = [
        np.asarray(each, float) for each in operands if not isinstance(each, Tensor)
    ]
    if name in ("identity", "cast"):
        return x
    if name in CURVES:
        return build.activate(CURVES[name], x)
    if name in _SHIFTED:
        return curve(build, _SHIFTED[name], operands, shape)
    if name in ("relu", "abs"):
        return leaky(build, forms.Leaky(0.0 if name == "relu" else -1.0), operands, shape)
    if name == "neg":
        return build.rescale(x, -1.0, roundings=0)
    if name == "add":
        total = build.add(*varying) if len(varying) > 1 else varying[0]
        return reduce(lambda sum_, term: build.rescale(sum_, 1.0, term, roundings=1), fixed, total)
    if name == "sub" and fixed:
        sign = 1.0 if isinstance(x, Tensor) else -1.0
        return build.rescale(varying[0], sign, -sign * fixed[0], roundings=1)
    if name == "sub":
        return build.combine(varying, [1.0, -1.0])
    if name == "squared_difference":
        gap = elementwise(build, forms.Elementwise("sub"), operands, shape)
        return build.activate(curves.SQUARE, gap)
    if name == "mul" and fixed:
        return build.rescale(varying[0], fixed[0], roundings=1)
    if name == "mul":
        return _gated(build, *varying) or _gated(build, *varying[::-1]) or product(build, *varying)
    if name == "div" and not isinstance(operands[1], Tensor):
        return build.rescale(x, 1 / fixed[0])
    if name == "div":
        inverse = _inverse(build, operands[1])
        return elementwise(build, forms.Elementwise("mul"), [x, inverse], shape)
    if name == "pow":
        return _power(build, operands, shape)
    if name in ("max", "min"):
        limit: Any = reduce(np.maximum if name == "max" else np.minimum, fixed) if fixed else None
        if limit is not None and not np.isinf(limit).all():
            varying.append(build.constant(limit))
        return build.maximum(*varying) if name == "max" else build.minimum(*varying)
    if name == "clip" and varying == [x]:
        return clip(build, forms.Clip(*[*fixed, inf][:2]), operands, shape)
    raise Unsupported("has limits that depend on the input")


def leaky(build: Builder, form: forms.Leaky, operands: list[Any], shape: Lengths) -> Tensor:
    x = operands[form.operand]
    if np.all(form.slope == 1):
        return x
    rectified = build.activate(MAX, x)
    if not np.any(form.slope):
        return rectified
    slope = np.broadcast_to(np.asarray(form.slope, float), shape)
    return build.combine([x, rectified], np.stack([slope, 1 - slope], axis=-1))


def clip(build: Builder, form: forms.Clip, operands: list[Any], shape: Lengths) -> Tensor:
    raised = elementwise(build, forms.Elementwise("max"), [operands[0], form.low], shape)
    return elementwise(build, forms.Elementwise("min"), [raised, form.high], shape)


def curve(build: Builder, form: forms.Curve, operands: list[Any], shape: Lengths) -> Tensor:
    x = Tensor(build.neurons(operands[0])) if form.rectified else operands[0]
    inner = build.rescale(x, form.inner, form.shift, roundings=4)
    if form.name == "unit clip":
        bent = clip(build, forms.Clip(0.0, 1.0), [inner], shape)
    else:
        bent = build.activate(CURVES[form.name], inner)
    if form.rectified:
        bent = build.combine([bent, build.activate(MAX, x)], [1, form.rectified / form.outer])
    return build.rescale(bent, form.outer, form.offset, roundings=4)


def product(build: Builder, left: Tensor, right: Tensor) -> Tensor:
    pair = np.broadcast_arrays(build.neurons(left), build.neurons(right))
    if np.array_equal(pair[0], pair[1]):
        return build.activate(curves.SQUARE, Tensor(pair[0]))
    return build.multiply(left, right)


def _inverse(build: Builder, x: Tensor) -> Tensor:
    if isinstance(x.held, Activation) and x.held.kind == curves.SQRT:
        return build.activate(curves.RSQRT, Tensor(x.held.left[x.index]))
    return build.activate(curves.RECIPROCAL, x)


def _power(build: Builder, operands: list[Any], shape: Lengths) -> Tensor:
    base, by = operands
    exponents = np.unique([] if isinstance(by, Tensor) else by).astype(float)
    if len(exponents) == 1 and (exponents[0] in _POWERS or _is_whole(exponents[0])):
        base = Tensor(np.broadcast_to(base.index, shape), base.held)
        return _plain_power(build, base, float(exponents[0]))
    logs = (
        build.activate(curves.LOG, base) if isinstance(base, Tensor) else np.log(base, dtype=float)
    )
    scaled = elementwise(build, forms.Elementwise("mul"), [logs, by], shape)
    return build.rounded(build.activate(curves.EXP, build.rounded(scaled, 4)), _POWER_ROUNDINGS)


def _is_whole(exponent: float) -> bool:
    return exponent.is_integer() and 0 < abs(exponent) <= _HIGHEST_WHOLE_POWER


def _plain_power(build: Builder, base: Tensor, exponent: float) -> Tensor:
    if exponent in _POWERS:
        return build.activate(_POWERS[exponent], base)
    if exponent == 1:
        return base
    if exponent < 0:
        return _plain_power(build, build.activate(curves.RECIPROCAL, base), -exponent)
    even = build.activate(curves.SQUARE, _plain_power(build, base, exponent // 2))
    return build.multiply(even, base) if exponent % 2 else even


def _gated(build: Builder, x: Tensor, gate: Tensor) -> Tensor | None:
    """Read x * sigmoid(k * x) and x * (1 + erf(k * x)) as one curve, which is far tighter."""
    factor, top = build.unscaled(x), build.unscaled(gate)
    if not isinstance(top.layer, Activation) or top.layer.kind not in (curves.SIGMOID, curves.ERF):
        return None
    inside = build.unscaled(Tensor(top.layer.left[top.places]))
    is_erf = top.layer.kind == curves.ERF
    if (
        factor.layer is not inside.layer
        or not np.array_equal(factor.places, inside.places)
        or factor.constants + inside.constants > 0
        or not abs(top.shift) == top.constants == abs(top.scale) * is_erf
        or not inside.scale * top.scale
        or factor.roundings + inside.roundings + top.roundings > _GATE_ROUNDINGS
    ):
        return None
    inner = inside.scale * (sqrt(2) * top.scale / top.shift if is_erf else 1)
    outer = factor.scale * (2 * top.shift if is_erf else top.scale) / inner
    base = Tensor(build.neurons(Tensor(factor.places, factor.layer)))
    form = forms.Curve("gelu" if is_erf else "silu", inner, outer)
    return curve(build, form, [base], base.shape)
