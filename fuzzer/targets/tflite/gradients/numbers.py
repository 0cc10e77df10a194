"""The rules for TFLite's arithmetic, reductions and control flow."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from fuzzer.gradients import layers
from fuzzer.gradients.program import is_narrow_float
from fuzzer.gradients.tape import Value, plain
from fuzzer.targets.tflite.gradients.calls import ACTIVATIONS, Call, Rule, rule_of


def _cast(call: Call, x: Value) -> Value:
    call.dismiss("inDataType", "outDataType")
    return x.astype(np.float32 if is_narrow_float(call.dtypes[0]) else call.dtypes[0])


def _divide(a: Value, b: Value) -> Value:
    return a / b if a.dtype.kind == "f" else (a / b).astype(a.dtype)


def _reduction(how: str) -> Rule:
    def rule(call: Call, x: Value, axes: np.ndarray) -> Value:
        distinct = tuple({axis % x.ndim for axis in axes.ravel().tolist()})
        return getattr(x, how)(distinct, keepdims=bool(call["keepDims"]))

    return rule


def _top(x: Value, count: np.ndarray) -> tuple[Value, np.ndarray]:
    places = np.argsort(-plain(x), stable=True)[..., : count.item()]
    return np.take_along_axis(x, places, -1), places


def _one_hot(call: Call, places: Value, depth: Value, on: Value, off: Value) -> Value:
    rows: Value = np.where(places[..., None] == np.arange(depth), on, off)
    return np.moveaxis(rows, -1, call["axis"])


def _while(call: Call, *state: Value) -> tuple[Value, ...]:
    condition, body = call["condSubgraphIndex"], call["bodySubgraphIndex"]
    while call.subgraph(condition, *state)[0].item():
        state = call.subgraph(body, *state)
    return state


def _if(call: Call, condition: np.ndarray, *operands: Value) -> tuple[Value, ...]:
    yes, no = call["thenSubgraphIndex"], call["elseSubgraphIndex"]
    return call.subgraph(yes if condition.item() else no, *operands)


def _composite(call: Call, *operands: Value) -> tuple[Value, ...]:
    """The file itself says what it computes."""
    call.dismiss_all()
    return call.subgraph(call["decompositionSubgraphIndex"], *operands)


_PLAIN: dict[str, Callable[..., Value]] = {
    "ADD": np.add, "SUB": np.subtract, "MUL": np.multiply, "DIV": _divide, "POW": np.power,
    "NEG": np.negative, "ABS": np.abs, "SQUARE": np.square, "SQRT": np.sqrt, "EXP": np.exp,
    "LOG": np.log, "SIN": np.sin, "COS": np.cos, "ATAN2": np.arctan2, "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum, "FLOOR": np.floor, "CEIL": np.ceil, "ROUND": np.rint,
    "SIGN": layers.sign,
    "FLOOR_DIV": np.floor_divide, "FLOOR_MOD": np.remainder, "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal, "LESS": np.less, "LESS_EQUAL": np.less_equal, "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal, "LOGICAL_AND": np.logical_and, "LOGICAL_OR": np.logical_or,
    "LOGICAL_NOT": np.logical_not, "LOGISTIC": layers.sigmoid, "ELU": layers.elu,
    "HARD_SWISH": layers.hard_swish, "PRELU": layers.leaky_relu, "LOG_SOFTMAX": layers.log_softmax,
    "TOPK_V2": _top, "QUANTIZE": ACTIVATIONS["NONE"], "DEQUANTIZE": ACTIVATIONS["NONE"],
    "RSQRT": lambda x: x**-0.5,
    "SQUARED_DIFFERENCE": lambda a, b: np.square(a - b),
    "ADD_N": lambda *terms: reduce(np.add, terms),
    "RELU_0_TO_1": lambda x: x.clip(0, 1),
    "L2_NORMALIZATION": lambda x: x / np.maximum(layers.norm(x, -1), 1e-6),
}  # fmt: skip
_REDUCTIONS = {
    "MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_PROD": "prod",
    "REDUCE_ANY": "any", "REDUCE_ALL": "all",
}  # fmt: skip
RULES: dict[str, Rule] = {
    **{name: rule_of(function) for name, function in (_PLAIN | ACTIVATIONS).items()},
    **{name: _reduction(how) for name, how in _REDUCTIONS.items()},
    "CAST": _cast,
    "LEAKY_RELU": lambda call, x: layers.leaky_relu(x, call["alpha"]),
    "GELU": lambda call, x: layers.tanh_gelu(x) if call["approximate"] else layers.gelu(x),
    "SOFTMAX": lambda call, x: layers.softmax(x * call["beta"]),
    "CUMSUM": lambda call, x, axis: layers.cumulative_sum(
        x, axis.item(), call["exclusive"], call["reverse"]
    ),
    "ARG_MAX": rule_of(lambda x, axis: np.argmax(x, axis.item()), "outputType"),
    "ARG_MIN": rule_of(lambda x, axis: np.argmin(x, axis.item()), "outputType"),
    "ONE_HOT": _one_hot,
    "WHILE": _while,
    "IF": _if,
    "STABLEHLO_COMPOSITE": _composite,
}
