"""Suggest a changed line for a model that is source code. Nothing is edited."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from corpus.schema import Finding
from fuzzer.reporting.repair import Suggestion

_RANGES = {
    "Log": (1e-12, None), "Log1p": (-1 + 1e-6, None), "Sqrt": (1e-12, None),
    "Rsqrt": (1e-12, None), "Acos": (-1 + 1e-6, 1 - 1e-6), "Asin": (-1 + 1e-6, 1 - 1e-6),
    "Atanh": (-1 + 1e-6, 1 - 1e-6), "Acosh": (1 + 1e-6, None), "Exp": (None, 80),
    "Reciprocal": (1e-12, None),
}  # fmt: skip
_IN_HALF = {1e-12: 1e-4, 80: 10, 1 - 1e-6: 0.999, -1 + 1e-6: -0.999, 1 + 1e-6: 1.001}
_NEVER_NEGATIVE = re.compile(r"\b(norm|sqrt|abs|std|var|exp|sum)\(")
_STABLE = {
    "softmax": {"torch": "torch.log_softmax", "jnp": "jax.nn.log_softmax"},
    "sigmoid": {"torch": "torch.nn.functional.logsigmoid", "jnp": "jax.nn.log_sigmoid"},
}


def suggestions(findings: Sequence[Finding], library: str) -> list[Suggestion]:
    """Give one for each cause. `library` is what the code calls its arrays' module."""
    found = []
    for cause, details in {each.cause: each.details for each in reversed(findings)}.items():
        line, is_half = details.get("source_text"), details.get("precision") == "float16"
        changed = line and changed_line(line, details.get("operation", ""), library, is_half)
        advice = details.get("repair") or details.get("message", "")
        found.append(Suggestion(cause, advice, details.get("source"), line, changed or None))
    return found[::-1]


def changed_line(line: str, operation: str, library: str, is_half: bool = False) -> str | None:
    """Rewrite the one use of `operation` in a line. None if there is not exactly one."""
    with suppress(SyntaxError):  # It may be part of a longer statement.
        nodes = list(ast.walk(ast.parse(line)))

        def text(node: ast.AST) -> str:
            return ast.get_source_segment(line, node) or ""

        edits = [edit for node in nodes for edit in _edits(node, operation, library, is_half, text)]
        if len(edits) == 1:
            ((node, new),), raw = edits, line.encode()
            return (raw[: node.col_offset] + new.encode() + raw[node.end_col_offset :]).decode()
    return None


def _edits(
    node: ast.AST, operation: str, library: str, is_half: bool, text: Callable[[ast.AST], str]
) -> Iterator[tuple[ast.expr, str]]:
    def clipped(operand: ast.expr, *limits: float | None) -> tuple[ast.expr, str]:
        low, high = (_IN_HALF.get(each, each) if is_half and each else each for each in limits)
        return operand, f"{library}.clip({text(operand)}, {low}, {high})"

    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div) and operation == "Div":
        if _NEVER_NEGATIVE.search(text(node.right)):
            yield clipped(node.right, 1e-12, None)
        elif not isinstance(node.right, ast.Constant):
            below = text(node.right)
            yield node.right, f"{library}.where(abs({below}) < 1e-6, 1e-6, {below})"
    if not isinstance(node, ast.Call) or _name(node) != operation.lower():
        return
    if (operand := _operand(node)) is None or operation not in _RANGES:
        return
    if operation == "Log" and isinstance(operand, ast.Call) and _name(operand) in _STABLE:
        stable = _STABLE[_name(operand)].get(library, f"{library}.log_{_name(operand)}")
        given = [*operand.args, *operand.keywords]
        inner = _operand(operand)
        arguments = [inner, *given] if inner and inner not in given else given
        yield node, f"{stable}({', '.join(map(text, arguments))})"
    else:
        yield clipped(operand, *_RANGES[operation])


def _name(call: ast.Call) -> str:
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
    return re.sub("^arc", "a", name)


def _operand(call: ast.Call) -> ast.expr | None:
    """Give a function's first argument, or the object whose method it is."""
    owner = call.func.value if isinstance(call.func, ast.Attribute) else None
    modules = r"(torch|F|nn|jnp|jax|np|tf|keras|ops|K)(\.\w+)*"
    is_method = owner is not None and not re.fullmatch(modules, ast.unparse(owner))
    return owner if is_method else next(iter(call.args), None)
