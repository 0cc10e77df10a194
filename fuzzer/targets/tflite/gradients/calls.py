"""What a rule is told of its operator."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType

from fuzzer.gradients.layers import relu
from fuzzer.gradients.tape import Value
from fuzzer.graph.forms import Attributes, Unsupported

Rule = Callable[..., Any]
"""It takes a `Call` and the operator's operands, and gives a result or a tuple of them."""

ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda x: x,
    "RELU": relu,
    "RELU6": lambda x: x.clip(0, 6),
    "RELU_N1_TO_1": lambda x: x.clip(-1, 1),
    "TANH": np.tanh,
}
_FUSED = {getattr(ActivationFunctionType, name): each for name, each in ACTIVATIONS.items()}


class Call(Attributes):
    """An operator's options. The file does not tell one that is 0 from one that is left out."""

    def __init__(
        self,
        options: Mapping[str, Any],
        dtypes: Sequence[np.dtype],
        subgraph: Callable[..., tuple[Value, ...]],
    ) -> None:
        """`dtypes` are the results'. `subgraph` runs one, given its number and its operands."""
        super().__init__({name: v for name, v in options.items() if np.ndim(v) or v})
        self.dtypes, self.subgraph = dtypes, subgraph

    def __getitem__(self, name: str) -> Any:
        return self.get(name, 0)


def activation(call: Call) -> Callable[[Value], Value]:
    if call["fusedActivationFunction"] not in _FUSED:
        raise Unsupported("has an activation that no rule knows")
    return _FUSED[call["fusedActivationFunction"]]


def rule_of(function: Callable[..., Value], *shown: str) -> Rule:
    """Make the rule of an operator whose options, if it has any, its operands or results show."""

    def rule(call: Call, *operands: Value) -> Value:
        call.dismiss(*shown)
        return function(*operands)

    return rule
