"""The derivative of each elementwise function of NumPy's."""

from collections.abc import Callable
from math import pi, sqrt
from typing import Any

import numpy as np

Slope = Callable[..., Any]
"""Of the result and then the operands. None stands for 1."""


def _one(*_: Any) -> None:
    return None


def _singular(slope: Slope) -> Slope:
    """Make a slope 0 where it is infinite, as one such element would spoil the whole gradient."""

    def finite(*values: Any) -> np.ndarray:
        found = slope(*values)
        return np.where(np.isfinite(found), found, 0)

    return finite


SLOPES: dict[str, tuple[Slope, ...]] = {
    "add": (_one, _one),
    "subtract": (_one, lambda y, a, b: -1),
    "multiply": (lambda y, a, b: b, lambda y, a, b: a),
    "divide": (_singular(lambda y, a, b: y.dtype.type(1) / b), _singular(lambda y, a, b: -y / b)),
    "power": (
        _singular(lambda y, a, b: b * a ** (b - 1)),
        _singular(lambda y, a, b: y * np.log(a)),
    ),
    "remainder": (_one, _singular(lambda y, a, b: (y - a) / b)),
    "fmod": (_one, _singular(lambda y, a, b: (y - a) / b)),
    "maximum": (lambda y, a, b: a > b, lambda y, a, b: a <= b),
    "minimum": (lambda y, a, b: a < b, lambda y, a, b: a >= b),
    "logaddexp": (lambda y, a, b: np.exp(a - y), lambda y, a, b: np.exp(b - y)),
    "arctan2": (
        _singular(lambda y, a, b: b / (a * a + b * b)),
        _singular(lambda y, a, b: -a / (a * a + b * b)),
    ),
    "negative": (lambda y, x: -1,),
    "absolute": (lambda y, x: np.sign(x),),
    "rint": (_one,),  # Straight through, as its true slope of 0 would lead nowhere.
    "square": (lambda y, x: 2 * x,),
    "sqrt": (_singular(lambda y, x: 0.5 / y),),
    "exp": (_singular(lambda y, x: y),),
    "expm1": (_singular(lambda y, x: y + 1),),
    "log": (_singular(lambda y, x: 1 / x),),
    "sin": (lambda y, x: np.cos(x),),
    "cos": (lambda y, x: -np.sin(x),),
    "tan": (lambda y, x: 1 + y * y,),
    "sinh": (_singular(lambda y, x: np.cosh(x)),),
    "cosh": (_singular(lambda y, x: np.sinh(x)),),
    "tanh": (lambda y, x: 1 - y * y,),
    "arcsin": (_singular(lambda y, x: (1 - x * x) ** -0.5),),
    "arccos": (_singular(lambda y, x: -((1 - x * x) ** -0.5)),),
    "arctan": (lambda y, x: 1 / (1 + x * x),),
    "arcsinh": (lambda y, x: (x * x + 1) ** -0.5,),
    "arccosh": (_singular(lambda y, x: (x * x - 1) ** -0.5),),
    "arctanh": (_singular(lambda y, x: 1 / (1 - x * x)),),
    "erf": (lambda y, x: 2 / sqrt(pi) * np.exp(-x * x),),
}
FLAT_FUNCTIONS = frozenset(
    [np.sign, np.floor, np.ceil, np.floor_divide, np.argmax, np.argmin, np.argsort, np.shape,
     np.ndim, np.ones_like, np.zeros_like]
)  # fmt: skip
"""Those whose result does not move with a small change to an operand."""
