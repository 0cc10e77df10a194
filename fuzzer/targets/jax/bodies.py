"""The bodies of JAX's loops and conditionals, as jaxprs that an interpreter can inline."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from fuzzer.graph.bodies import unrolled_turns
from fuzzer.graph.records import Conditions
from fuzzer.targets.jax import compat


class Inline(Protocol):
    def __call__(
        self, closed: Any, arguments: Sequence[str], part: str, when: Conditions
    ) -> list[str]:
        """Copy a jaxpr as one `part` of a body, and name its results."""


def open_body(
    equation: Any, operands: Sequence[str], inline: Inline, literal: Callable[[Any, Any], str]
) -> None:
    """Inline each branch of a conditional, or the first turns of a loop."""
    match equation.primitive.name:
        case "cond":
            index, *arguments = operands
            for number, branch in enumerate(branches := equation.params["branches"]):
                when = ((index, bool(number)),) if len(branches) == 2 else ()
                inline(branch, arguments, f"branch {number}", when)
        case "scan":
            _scan(equation, operands, inline, literal)
        case "while":
            _while(equation.params, operands, inline, literal)


def _scan(
    equation: Any, operands: Sequence[str], inline: Inline, literal: Callable[[Any, Any], str]
) -> None:
    params, (fixed, carries) = equation.params, compat.scan_counts(equation)
    body, length, first_scanned = params["jaxpr"], params["length"], fixed + carries
    carried, scanned = operands[fixed:first_scanned], equation.invars[first_scanned:]
    pick = jax.make_jaxpr(
        lambda turn, *xs: [jax.lax.dynamic_index_in_dim(x, turn, keepdims=False) for x in xs]
    )(np.int32(0), *(jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in scanned))
    for turn in range(unrolled_turns(compat.size_of(body), length)):
        index = literal(length - 1 - turn if params["reverse"] else turn, np.int32)
        slices = inline(pick, [index, *operands[first_scanned:]], "slices", ())
        carried = inline(body, [*operands[:fixed], *carried, *slices], "body", ())[:carries]


def _while(
    params: Any, operands: Sequence[str], inline: Inline, literal: Callable[[Any, Any], str]
) -> None:
    body, tested = params["body_jaxpr"], params["cond_nconsts"]
    first_carried = tested + params["body_nconsts"]
    carried, alive = operands[first_carried:], literal(True, bool)
    both = jax.make_jaxpr(jax.lax.bitwise_and)(True, True)
    for _ in range(unrolled_turns(compat.size_of(body), None)):
        goes_on = inline(
            params["cond_jaxpr"], [*operands[:tested], *carried], "test", ((alive, True),)
        )
        (alive,) = inline(both, [alive, *goes_on], "alive", ())
        carried = inline(
            body, [*operands[tested:first_carried], *carried], "body", ((alive, True),)
        )
