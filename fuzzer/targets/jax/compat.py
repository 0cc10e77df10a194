"""What is read from a jaxpr's internals, which JAX may change in any release."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import Literal

_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "closed_call": "call_jaxpr", "checkpoint": "jaxpr"}


def opened(closed: Any) -> tuple[Any, Sequence[Any]]:
    """Split a jaxpr, closed or not, into its equations' holder and its constants."""
    return getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())


def is_literal(atom: Any) -> bool:
    return isinstance(atom, Literal)


def scopes_of(equation: Any) -> str:
    return str(equation.source_info.name_stack)


def stack_of(equation: Any) -> list[tuple[str, int]]:
    """List the files and lines that led to an equation, from the innermost."""
    traceback = equation.source_info.traceback
    return [(each.file_name, each.line_num) for each in traceback.frames] if traceback else []


def file_of(body: Any) -> str:
    """Give the file of the function that a jaxpr was traced from."""
    return opened(body)[0].debug_info.func_filename or ""


def native_name(equation: Any) -> str:
    """Name an equation's primitive, or the function behind one that has its own gradient."""
    name = equation.primitive.name
    if _is_softplus(equation):
        return "softplus"
    if name != "custom_jvp_call":
        return name
    inner = equation.params["call_jaxpr"].jaxpr.eqns
    return next((each.params["name"] for each in inner if "name" in each.params), name)


def call_body(equation: Any) -> Any:
    """Give the jaxpr that a call runs, or None if the equation stays one operation."""
    name, params = equation.primitive.name, equation.params
    if name == "custom_jvp_call":  # Newer versions wrap softmax, with the gradient that it had.
        is_softmax = params["call_jaxpr"].jaxpr.debug_info.func_name == "_softmax"
        return params["call_jaxpr"] if is_softmax else None
    return params[_CALLS[name]] if name in _CALLS and not _is_softplus(equation) else None


def _is_softplus(equation: Any) -> bool:
    """Tell a call of JAX's own softplus, whose body is a `logaddexp` that has no bounds."""
    body = equation.params.get("jaxpr")
    is_named = equation.primitive.name in _CALLS and equation.params.get("name") == "softplus"
    return is_named and file_of(body).startswith(jax.__path__[0] + os.sep)


def bodies_of(equation: Any) -> list[Any]:
    """List the jaxprs of a loop or a conditional."""
    names = {"scan": ["jaxpr"], "while": ["cond_jaxpr", "body_jaxpr"]}.get(
        equation.primitive.name, ()
    )
    return [*(equation.params[name] for name in names), *equation.params.get("branches", ())]


def equations_in(closed: Any) -> Iterator[Any]:
    """List a jaxpr's equations, with those of its calls, loops and conditionals."""
    for equation in opened(closed)[0].eqns:
        yield equation
        for body in filter(None, (call_body(equation), *bodies_of(equation))):
            yield from equations_in(body)


def size_of(closed: Any) -> int:
    return sum(1 for _ in equations_in(closed))


def scan_counts(equation: Any) -> tuple[int, int]:
    """Give how many of a scan's operands are constant, and how many it carries."""
    return equation.params["num_consts"], equation.params["num_carry"]


def evaluate(equation: Any, operands: list[Any]) -> Sequence[Any]:
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]
