"""VNN-LIB files: assertions over X_i and Y_j that describe the counterexamples."""

import gzip
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, pairwise
from math import inf, prod
from pathlib import Path

import numpy as np

from fuzzer.errors import InputError, as_input_error
from fuzzer.properties.formula import (
    FALSE,
    TRUE,
    AllOf,
    AnyOf,
    Claim,
    Formula,
    Input,
    Operation,
    Output,
    Sum,
    all_of,
    any_of,
    compare,
    conjuncts,
    negated,
    reads_outputs,
)
from fuzzer.properties.region import as_interval

_TOKEN = re.compile(r"[()]|[^\s();]+")
_VARIABLE = re.compile(r"([XY])_(\d{1,9})", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d{1,400}\.?\d{0,400}|\.\d{1,400})([eE][-+]?\d{1,3})?")
_RELATIONS = {"<=": "<=", "<": "<", ">=": ">=", ">": ">", "=": "==", "==": "=="}
_IGNORED = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "get-value", "exit")
_DEEPEST = 100
_LARGEST = Fraction(np.finfo(np.float64).max)
_Limits = dict[int, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class VnnLib:
    claim: Claim
    """It holds in the box if the assertions cannot all be met, which VNN-LIB calls `unsat`."""
    low: np.ndarray
    high: np.ndarray
    """A box around every input that the file allows. The claim does not repeat plain limits."""
    outputs: int


class _List(list["_List | str"]):
    line = 0


def read_vnnlib(path: Path) -> VnnLib:
    """Read a VNN-LIB file, which may be gzipped."""
    with as_input_error(f"{path} cannot be read", "Check the path, and that it is VNN-LIB text."):
        content = path.read_bytes()
        is_gzipped = content.startswith(b"\x1f\x8b")
        text = (gzip.decompress(content) if is_gzipped else content).decode("utf-8-sig", "replace")
    reader = _Reader(path)
    asserted = all_of(formula for command in reader.lists(text) for formula in reader.run(command))
    inputs, outputs = reader.count(Input), reader.count(Output)
    limits = _intersection([_limits(asserted), *reader.limits])
    low, high = np.array([limits.get(column, (-inf, inf)) for column in range(inputs)]).T
    if asserted == FALSE or (low > high).any():
        return VnnLib(Claim(TRUE), low, high, outputs)
    if (unbounded := np.flatnonzero(np.isinf(high - low))).size:
        raise InputError(
            f"{path} leaves X_{unbounded[0]} unbounded. Assert a lower and an upper limit for it."
        )
    on_outputs = {part: reads_outputs(part) for part in conjuncts(asserted)}
    if not any(on_outputs.values()):
        raise InputError(f"{path} asserts nothing of the outputs. Is it cut short?")
    condition = all_of(part for part, reads in on_outputs.items() if not reads)
    unsafe = all_of(part for part, reads in on_outputs.items() if reads)
    return VnnLib(Claim(negated(unsafe), condition), low, high, outputs)


def _limits(formula: Formula) -> _Limits:
    if not isinstance(formula, AllOf | AnyOf):
        bound = as_interval(formula)
        return {bound[0]: bound[1:]} if bound else {}
    parts = list(map(_limits, formula.parts))
    if isinstance(formula, AnyOf):
        shared = set.intersection(*map(set, parts)) if parts else ()
        return {c: (min(p[c][0] for p in parts), max(p[c][1] for p in parts)) for c in shared}
    return _intersection(parts)


def _intersection(parts: list[_Limits]) -> _Limits:
    limits: _Limits = {}
    for column, (low, high) in (item for part in parts for item in part.items()):
        before = limits.get(column, (-inf, inf))
        limits[column] = max(before[0], low), min(before[1], high)
    return limits


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path, self._line = path, 0
        self.limits: list[_Limits] = []
        """An image has thousands, which would be slow as formulas."""
        self._declared: dict[str, Input | Output] = {}

    def lists(self, text: str) -> _List:
        stack = [_List()]
        for self._line, line in enumerate(text.splitlines(), 1):
            for token in _TOKEN.findall(line.partition(";")[0]):
                if token == "(":
                    stack.append(inner := _List())
                    stack[-2].append(inner)
                    inner.line = self._line
                elif len(stack) == 1:
                    raise self._error(f"{token[:40]!r} is outside any command", "Start one with (")
                elif token == ")":
                    stack.pop()
                else:
                    stack[-1].append(token)
                if len(stack) > _DEEPEST:
                    raise self._error(f"brackets nest over {_DEEPEST} deep", "Flatten the formula")
        if len(stack) > 1:
            self._line = stack[1].line
            raise self._error("a bracket is never closed", "Is the file cut short? Add the )")
        return stack[0]

    def run(self, command: "_List | str") -> Iterator[Formula]:
        match self._parts(command):
            case ["assert", ["<=" | ">=" as sign, str(name), str(end)]] if isinstance(
                variable := self._declared.get(name.upper()), Input
            ) and _NUMBER.fullmatch(end):
                ends = (-inf, float(end)) if sign == "<=" else (float(end), inf)
                self.limits.append({variable.index: ends})
            case ["assert", formula]:
                yield self._formula(formula)
            case ["declare-const", str(name), sort] | ["declare-fun", str(name), [], sort]:
                found = _VARIABLE.fullmatch(name)
                if not found or str(sort).lower() != "real":
                    raise self._error(f"{name} cannot be declared", "Use X_0 or Y_0, and Real")
                kind = Input if found[1] in "Xx" else Output
                self._declared[name.upper()] = kind(int(found[2]))
            case [head, *_] if head not in _IGNORED:
                raise self._error(f"this {head!r} is not valid", "Use declare-const and assert")

    def count(self, kind: type[Input | Output]) -> int:
        indexes = {each.index for each in self._declared.values() if isinstance(each, kind)}
        if (absent := min(set(range(len(indexes) + 1)) - indexes)) < max(len(indexes), 1):
            name = f"{'X' if kind is Input else 'Y'}_{absent}"
            raise InputError(f"{self._path} does not declare {name}. Declare each, from 0 up.")
        return len(indexes)

    def _formula(self, node: "_List | str") -> Formula:
        if node in ("true", "false"):
            return TRUE if node == "true" else FALSE
        match self._parts(node):
            case ["and", *parts]:
                return all_of(map(self._formula, parts))
            case ["or", *parts]:
                return any_of(map(self._formula, parts))
            case ["not", part]:
                return negated(self._formula(part))
            case ["=>", premise, conclusion]:
                return any_of([negated(self._formula(premise)), self._formula(conclusion)])
            case ["distinct" | "!=", *terms] if len(terms) > 1:
                pairs = combinations(map(self._term, terms), 2)
                return all_of(compare(left, "!=", right) for left, right in pairs)
            case [str(head), *terms] if head in _RELATIONS and len(terms) > 1:
                chain = pairwise(map(self._term, terms))
                return all_of(compare(left, _RELATIONS[head], right) for left, right in chain)
        raise self._error("this is no formula", "Use and, or, not, =>, <=, <, >=, > or =")

    def _term(self, node: "_List | str") -> Sum:
        if isinstance(node, str):
            if variable := self._declared.get(node.upper()):
                return Sum.of(variable)
            if _NUMBER.fullmatch(node) and abs(number := Fraction(node)) <= _LARGEST:
                return Sum(constant=number)
            raise self._error(f"{node[:40]!r} is no number or declared name", "Check its spelling")
        head, *operands = self._parts(node)
        terms = list(map(self._term, operands))
        match head, terms:
            case "+", [_, *_]:
                return Sum.of(*terms)
            case "-", [only]:
                return only.times(-1)
            case "-", [first, *rest]:
                return Sum.of(first, Sum.of(*rest).times(-1))
            case "*", [_, *_]:
                factors = [term for term in terms if term.terms] or [Sum.of(1)]
                while len(factors) > 1:
                    factors.append(Sum.of(Operation("*", factors.pop(), factors.pop())))
                return factors[0].times(prod(term.constant for term in terms if not term.terms))
            case "/", [top, bottom] if bottom.constant and not bottom.terms:
                return top.times(1 / bottom.constant)
        raise self._error("this is no term", "Use +, -, *, or / by a number")

    def _parts(self, node: "_List | str") -> _List:
        if isinstance(node, _List):
            self._line = node.line
        if isinstance(node, str) or not node:
            raise self._error(f"{node or '()'!r} is not valid here", "Write (operator operands)")
        return node

    def _error(self, problem: str, remedy: str) -> InputError:
        return InputError(f"{self._path}, line {self._line}: {problem}. {remedy}.")
