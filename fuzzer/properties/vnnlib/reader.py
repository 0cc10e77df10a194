"""Run the commands of a VNN-LIB file, and keep what they assert."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import combinations, pairwise
from math import inf, prod
from typing import NamedTuple

import numpy as np

from fuzzer.properties.cases import Box
from fuzzer.properties.formula import (
    FALSE,
    TRUE,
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
)
from fuzzer.properties.region import as_interval
from fuzzer.properties.vnnlib.declarations import Declarations, code_of
from fuzzer.properties.vnnlib.syntax import NUMBER, Item, Limits, Node, Text

_RELATIONS = {"<=": "<=", "<": "<", ">=": ">=", ">": ">", "=": "==", "==": "=="}
_IGNORED = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "get-value", "exit")
_LARGEST = Fraction(np.finfo(np.float64).max)


class Conjunction(NamedTuple):
    box: Box
    rest: Formula

    @classmethod
    def of(cls, boxes: Iterable[Box], formulas: Iterable[Formula]) -> "Conjunction":
        whole = all_of(formulas)
        rest = all_of(part for part in conjuncts(whole) if not as_interval(part))
        return cls(Box.intersection([*boxes, Box.around(whole)]), rest)

    @property
    def is_impossible(self) -> bool:
        return self.rest == FALSE or self.box.is_empty

    @property
    def formula(self) -> Formula:
        return FALSE if self.is_impossible else all_of([self.box.formula, self.rest])


class Reader:
    def __init__(self, text: Text) -> None:
        self._text, self.declared = text, Declarations(text)
        self._boxes: list[Box] = []
        self._formulas: list[Formula] = []
        self.unions: list[list[Conjunction]] = []
        """The asserted disjunctions whose every part limits some input."""
        for command in text.commands():
            self._run(command)
        self.shared = Conjunction.of(self._boxes, self._formulas)
        """All else that is asserted."""

    def _run(self, command: Node) -> None:
        match self._text.parts(command):
            case ["assert", formula]:
                self._assert(formula)
            case ["declare-const", str(name), sort] | ["declare-fun", str(name), [], sort]:
                self.declared.declare_scalar(name, sort)
            case ["declare-network", str(name), *parts]:
                self.declared.declare_network(name, parts)
            case ["vnnlib-version", str(version)]:
                if not version.lstrip("<").startswith(("1.", "2.")):
                    raise self._text.error(f"version {version} is not read", "Use 1.0 or 2.0")
            case [head, *_] if head not in _IGNORED:
                raise self._text.error(
                    f"this {head!r} is not valid", "Use declare-const, declare-network and assert"
                )

    def _assert(self, item: Item) -> None:
        match item:
            case ["and", *parts]:
                for part in parts:
                    self._assert(part)
            case ["or", *parts]:
                union = [self._conjunction(part) for part in parts]
                if union and all(len(each.box.columns) for each in union):
                    self.unions.append(union)
                else:
                    self._formulas.append(any_of(each.formula for each in union))
            case _:
                self._collect(item, self._boxes, self._formulas)

    def _conjunction(self, item: Item) -> Conjunction:
        boxes: list[Box] = []
        formulas: list[Formula] = []
        self._collect(item, boxes, formulas)
        return Conjunction.of(boxes, formulas)

    def _collect(self, item: Item, boxes: list[Box], formulas: list[Formula]) -> None:
        if isinstance(item, Limits):
            relations, names, numbers = item.columns()
            codes = self._codes(item, names)
            for place in np.flatnonzero(codes < 0).tolist():
                comparison = self._text.node(relations[place], names[place], numbers[place])
                formulas.append(self._formula(comparison))
            boxes.append(self._box(codes, relations, numbers))
        elif isinstance(item, Node) and item[:1] == ["and"]:
            for part in item[1:]:
                self._collect(part, boxes, formulas)
        else:
            formulas.append(self._formula(item))

    def _codes(self, limits: Limits, names: list[str]) -> np.ndarray:
        self._text.offset, codes = limits.match.start(), list(map(self.declared.get, names))
        if None in codes:  # Each name is resolved once, and an error gives its own line.
            text, offset = limits.match[0], 0
            for place, name in enumerate(names):
                offset = text.index("=", offset + 1)
                self._text.offset = limits.match.start() + offset
                codes[place] = self.declared[name]
        return np.array(codes, np.int32)

    def _box(self, codes: np.ndarray, relations: list[str], numbers: list[str]) -> Box:
        """Give those of the limits that are on inputs."""
        ends = self.declared.rounded(codes, np.fromiter(map(float, numbers), float, len(numbers)))
        if np.isinf(ends).any():
            raise self._text.error("a number is too large for a float", "Check its exponent")
        is_upper = np.frombuffer("".join(relations).encode(), np.uint8)[::2] == ord("<")
        low, high = np.where(is_upper, -inf, ends), np.where(is_upper, ends, inf)
        return Box(codes[codes >= 0], low[codes >= 0], high[codes >= 0])

    def _formula(self, item: Item) -> Formula:
        if item in ("true", "false"):
            return TRUE if item == "true" else FALSE
        match self._text.parts(item):
            case ["and", *_]:
                return self._conjunction(item).formula
            case ["or", *parts]:
                return any_of(map(self._formula, parts))
            case ["not", part]:
                return negated(self._formula(part))
            case ["=>", premise, conclusion]:
                return any_of([negated(self._formula(premise)), self._formula(conclusion)])
            case ["distinct" | "!=", *terms] if len(terms) > 1:
                pairs = combinations(map(self._term, terms), 2)
                return all_of(self._compare(left, "!=", right) for left, right in pairs)
            case [str(head), *terms] if head in _RELATIONS and len(terms) > 1:
                chain = pairwise(map(self._term, terms))
                return all_of(self._compare(left, _RELATIONS[head], right) for left, right in chain)
        raise self._text.error("this is no formula", "Use and, or, not, =>, <=, <, >=, > or =")

    def _compare(self, left: Sum, relation: str, right: Sum) -> Formula:
        if self.declared.tensors:
            left, right = self._typed_like(right, left), self._typed_like(left, right)
        return compare(left, relation, right)

    def _typed_like(self, other: Sum, term: Sum) -> Sum:
        """Round a number to the declared type of the lone variable that it is compared with."""
        match other.terms:
            case [(Input() | Output() as variable, 1)] if not (term.terms or other.constant):
                codes, ends = np.array([code_of(variable)]), np.array([float(term.constant)])
                return Sum.of(self.declared.rounded(codes, ends).item())
        return term

    def _term(self, item: Item) -> Sum:
        if isinstance(item, str):
            if NUMBER.fullmatch(item) and abs(number := Fraction(item)) <= _LARGEST:
                return Sum(constant=number)
            return Sum.of(self.declared.variable(item))
        head, *operands = self._text.parts(item)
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
        raise self._text.error("this is no term", "Use +, -, *, or / by a number")
