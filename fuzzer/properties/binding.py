"""Binds one parsed line to a formula over positions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from fractions import Fraction
from itertools import pairwise
from typing import Any

from fuzzer.properties.evaluation import OPERATIONS
from fuzzer.properties.formula import (
    FALSE,
    TRUE,
    Formula,
    Input,
    Missing,
    Operation,
    Output,
    Sum,
    Variable,
    all_of,
    any_of,
    compare,
    negated,
)
from fuzzer.properties.names import Names, position_of
from fuzzer.properties.syntax import Line, Node

TWO_COPY = {"increasing": "<=", "decreasing": ">=", "independent": "=="}
_TRUTHS: dict[str, Formula] = {"true": TRUE, "false": FALSE}
_LARGEST = 1e150
_MOST_NAMES = 12


@dataclass(frozen=True)
class Binder:
    line: Line
    names: Names
    varied: tuple[int, ...] = ()
    """If any, names stand for the second row of a two-copy claim."""

    def formula(self, node: Node) -> Formula:
        parts: list[Any] = node.children
        match node.data:
            case "implies":
                return any_of([negated(self.formula(parts[0])), self.formula(parts[1])])
            case "any":
                return any_of(map(self.formula, parts))
            case "all":
                return all_of(map(self.formula, parts))
            case "negation":
                return negated(self.formula(parts[1]))
            case "comparison":
                if len(parts) > 3 and (truth := next(filter(self._truth, parts[::2]), None)):
                    raise self.line.error(truth, "a comparison is not compared again. Remove this.")
                sides = pairwise(parts[::2])
                return all_of(
                    self._comparison(left, str(relation), right)
                    for (left, right), relation in zip(sides, parts[1::2], strict=True)
                )
            case "member" | "outsider":
                member = any_of(self._comparison(parts[0], "==", e) for e in parts[-1].children)
                return member if node.data == "member" else negated(member)
            case "call":
                return self._missing(node)
            case "name" if self._truth(node):
                return _TRUTHS[parts[0].lower()]
            case "name" | "element" if self._is_flag(node):
                return self.compared(self.term(node), "==", Sum.of(1))
        raise self.line.error(node, "this is a value, not a condition. Compare it, as in x >= 1.")

    def term(self, node: Node) -> Sum:
        parts: list[Any] = node.children
        match node.data:
            case "number":
                return self._number(node, parts[0])
            case "name" if self._truth(node):
                return Sum.of(int(_TRUTHS[parts[0].lower()] == TRUE))
            case "name" | "element":
                return Sum.of(self.variable(node))
            case "signed":
                return self.term(parts[1]).times(-1 if parts[0] == "-" else 1)
            case "sum":
                signed = zip(["+", *parts[1::2]], parts[::2], strict=True)
                return Sum.of(*(self.term(p).times(-1 if s == "-" else 1) for s, p in signed))
            case "power":
                return self._operation(node, "**", self.term(parts[0]), self.term(parts[1]))
            case "product":
                result = self.term(parts[0])
                for symbol, part in zip(parts[1::2], parts[2::2], strict=True):
                    result = self._operation(part, str(symbol), result, self.term(part))
                return result
            case "string":
                raise self.line.error(node, "text can only be compared to a category, by == or !=.")
            case "call":
                self._missing(node)
        raise self.line.error(node, "this is a condition, where a number is needed.")

    def variable(self, node: Node) -> Variable:
        if self.is_class(node):
            raise self.line.error(node, "the class can only be compared with a class, as in == 1.")
        found = self.find(node)
        if len(found) > 1:
            name = str(node.children[0])
            remedy = f"Name one, as in {name}[0]"
            if type(found[0]) is Output:
                remedy += ", or use `class`"
            raise self.line.error(node, f"{name!r} stands for {len(found)} numbers. {remedy}.")
        variable = found[0]
        if isinstance(variable, Output):
            return Output(variable.index + self.first_output)
        if variable.index in self.varied:
            return Input(len(self.names.inputs) + self.varied.index(variable.index))
        return variable

    def find(self, node: Node) -> list[Variable]:
        """Find a name's variables in the first row."""
        if node.data not in ("name", "element", "string"):
            raise self.line.error(node, "a feature's name is needed here.")
        name, *position = (str(each).strip("`") for each in node.children)
        name = name[1:-1] if node.data == "string" else name
        if not position:
            found = self.names.find(name)
        else:
            found = self.names.element(name, int(position[0])) if position[0].isdigit() else []
        if found:
            return found
        name += "".join(f"[{each}]" for each in position)
        known = [*self.names.inputs, *self.names.outputs]
        if len(known) > _MOST_NAMES:
            known = [*get_close_matches(name, known, _MOST_NAMES, cutoff=0), "..."]
        raise self.line.error(
            node, f"there is no input or output {name!r}. Choose from: {', '.join(known)}."
        )

    @property
    def first_output(self) -> int:
        return len(self.names.outputs) if self.varied else 0

    def is_class(self, node: Node) -> bool:
        return node.data == "name" and self.names.is_class(str(node.children[0]).strip("`"))

    def compared(self, left: Sum, relation: str, right: Sum) -> Formula:
        """Compare two sides.

        It is false where one has no value, as with NaN, so `!=` is then true.
        """
        if relation == "!=":
            return negated(self.compared(left, "==", right))
        return all_of([*self.guards(left), *self.guards(right), compare(left, relation, right)])

    def guards(self, term: Sum) -> Iterator[Formula]:
        for factor, _ in term.terms:
            if isinstance(factor, Input) and self._feature(factor).missing:
                yield Missing(factor.index, False)
            if not isinstance(factor, Operation):
                continue
            left, right = factor.left, factor.right
            yield from (*self.guards(left), *self.guards(right))
            if factor.symbol in ("/", "%"):
                yield compare(right, "!=", 0)
            elif factor.symbol == "**":
                yield any_of([compare(left, "!=", 0), compare(right, ">=", 0)])
                if not right.terms and right.constant % 1:
                    yield compare(left, ">=", 0)

    def _comparison(self, left: Node, relation: str, right: Node) -> Formula:
        if left.data == "string" or self.is_class(right):
            left, right = right, left
            relation = relation.translate(str.maketrans("<>", "><"))
        if self.is_class(left):
            return self._class_comparison(relation, right)
        if relation not in ("==", "!=") and right.data == "string":
            self.term(right)
        if left.data == "name" and right.data == "string" and len(self.find(left)) > 1:
            return self._one_hot_comparison(left, relation, right)
        for name, other in ((left, right), (right, left)):
            if labels := self._labels(name):
                if other.data == "string" or self._literal(other) is not None:
                    return self._category_comparison(name, relation, other, labels)
                if self._labels(other) != labels:
                    raise self.line.error(other, f"compare with a category, as in {labels[0]!r}.")
        if relation == "!=":
            return negated(self._comparison(left, "==", right))
        formula = self.compared(self.term(left), relation, self.term(right))
        return all_of([*self._present(left), *self._present(right), formula])

    def _present(self, side: Node) -> Iterator[Formula]:
        """Require that no name is a gap, even one that drops out of the sum, as in `0 * x`."""
        for part in side.find_pred(lambda node: node.data in ("name", "element")):
            yield from self.guards(self.term(part))

    def _category_comparison(
        self, name: Node, relation: str, other: Node, labels: tuple[Any, ...]
    ) -> Formula:
        code = self.term(name)
        if relation in ("==", "!="):
            return self.compared(code, relation, Sum.of(self._position(other, labels)))
        if any(isinstance(label, str) for label in labels):
            raise self.line.error(name, "categories have no order. Use ==, != or in (...).")
        # The codes of numbered categories need not be in the numbers' order.
        is_left = name.meta.column < other.meta.column
        sides = ((label, self.term(other))[:: 1 if is_left else -1] for label in labels)
        return any_of(
            self.compared(code, "==", Sum.of(position))
            for position, (left, right) in enumerate(sides)
            if compare(left, relation, right) == TRUE
        )

    def _one_hot_comparison(self, group: Node, relation: str, category: Node) -> Formula:
        members = [each for each in self.find(group) if isinstance(each, Input)]
        features = [self.names.features[each.index] for each in members]
        labels = [f.name.removeprefix(f.group or "").lstrip("_=") for f in features]
        index = members[self._position(category, labels)].index
        if index in self.varied:
            index = len(self.names.inputs) + self.varied.index(index)
        return compare(Input(index), relation, 1)

    def _class_comparison(self, relation: str, other: Node) -> Formula:
        classes = self.names.classes
        if index := self.names.class_index(self.first_output):
            return compare(index, relation, self.term(other))
        if relation in ("==", "!="):
            formula = self.names.predicts(self._position(other, classes), self.first_output)
            return formula if relation == "==" else negated(formula)
        if (limit := self.term(other)).terms or any(isinstance(each, str) for each in classes):
            raise self.line.error(other, "compare the class with a class, by ==, != or in (...).")
        return any_of(
            self.names.predicts(position, self.first_output)
            for position, label in enumerate(classes)
            if compare(label, relation, limit) == TRUE
        )

    def _position(self, node: Node, options: Any) -> int:
        given = str(node.children[0])[1:-1] if node.data == "string" else self._literal(node)
        if given is None or (position := position_of(given, options)) is None:
            known = ", ".join(map(repr, options[:_MOST_NAMES])) + ", ..." * (
                len(options) > _MOST_NAMES
            )
            raise self.line.error(node, f"there is no such category. Choose from: {known}.")
        return position

    def _literal(self, node: Node) -> float | None:
        is_constant = node.data in ("number", "signed") or self._truth(node)
        return (
            float(self.term(node).constant) if is_constant and not self.term(node).terms else None
        )

    def _labels(self, node: Node) -> tuple[Any, ...]:
        found = self.names.find(str(node.children[0]).strip("`")) if node.data == "name" else []
        is_feature = len(found) == 1 and isinstance(found[0], Input)
        return self.names.features[found[0].index].labels if is_feature else ()

    def _feature(self, variable: Input) -> Any:
        features, index = self.names.features, variable.index
        return features[index if index < len(features) else self.varied[index - len(features)]]

    def _is_flag(self, node: Node) -> bool:
        variable = self.variable(node)
        return isinstance(variable, Input) and self._feature(variable).name in self.names.flags

    def _truth(self, node: Node) -> bool:
        word = str(node.children[0])
        return node.data == "name" and word.lower() in _TRUTHS and not self.names.find(word)

    def _missing(self, call: Node) -> Formula:
        arguments: list[Any] = call.children[1:]
        function = str(call.children[0]).lower()
        if function in TWO_COPY:
            raise self.line.error(
                call, f"{function} is a property of its own. Give it a line, or put it after =>."
            )
        if function != "missing":
            known = ", ".join(["missing", *TWO_COPY])
            raise self.line.error(call, f"there is no function {function!r}. Choose from: {known}.")
        if len(arguments) != 1 or not isinstance(variable := self.variable(arguments[0]), Input):
            raise self.line.error(call, "missing takes one feature.")
        return Missing(variable.index)

    def _operation(self, node: Node, symbol: str, left: Sum, right: Sum) -> Sum:
        if symbol in ("/", "%") and not right.terms and not right.constant:
            raise self.line.error(node, "this divides by zero.")
        if not left.terms and not right.terms and symbol in ("%", "**"):
            try:
                rough = OPERATIONS[symbol](float(left.constant), float(right.constant))
            except ArithmeticError:
                rough = math.inf
            self._require_real(node, rough)
            is_exact = symbol == "%" or abs(right.constant) < 1000
            return Sum.of(OPERATIONS[symbol](left.constant, right.constant) if is_exact else rough)
        if symbol == "*" and not left.terms:
            left, right = right, left
        if right.terms or symbol in ("%", "**"):
            return Sum.of(Operation(symbol, left, right))
        result = left.times(right.constant if symbol == "*" else 1 / right.constant)
        for number in (result.constant, *(weight for _, weight in result.terms)):
            self._require_real(node, number)
        return result

    def _number(self, node: Node, text: str) -> Sum:
        self._require_real(node, float(text))
        return Sum.of(Fraction(text) if float(text) else 0)

    def _require_real(self, node: Node, number: Any) -> None:
        if isinstance(number, complex) or not (
            number == 0 or 1 / _LARGEST < abs(number) < _LARGEST
        ):
            raise self.line.error(node, "this is no real number between 1e-150 and 1e150 in size.")
