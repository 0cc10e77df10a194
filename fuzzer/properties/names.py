"""What the names in a formula stand for."""

import re
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from fuzzer.inputs import category_key, plain
from fuzzer.properties.formula import Formula, Input, Output, Variable, all_of, compare
from mutators.domain import Domain, Feature, TableDomain

CLASS = "class"


class Names:
    """A table's features go by their names, and any input or output also by its flat position:
    `x[3]`, `x3`, `x_3` or `f3`, and `y[1]`, `y1` or `y_1`."""

    def __init__(
        self,
        domain: Domain,
        outputs: Mapping[str, int],
        aliases: Sequence[str] = (),
        classes: Sequence[Any] = (),
    ) -> None:
        """`outputs` are the model's, with their sizes. `aliases` are a spec's names for them: one
        for each number, or one for each of the model's outputs."""
        self.features: list[Feature] = []
        self.flags: set[str] = set()
        """The features that are only 0 or 1, and so can stand as conditions."""
        self._arrays: dict[str, list[Variable]] = {}
        for space in domain.inputs:
            cells = range(len(self.features), len(self.features) + space.size)
            self._arrays[plain(space.name)] = list(map(Input, cells))
            name = space.name if len(domain.inputs) > 1 else "x"
            self.features += (
                space.features
                if isinstance(space, TableDomain)
                else [Feature(each, bool(space.whole)) for each in _numbered(name, space.size)]
            )
            if isinstance(space, TableDomain):
                is_flag = space.whole & (space.bounds[0] >= 0) & (space.bounds[1] <= 1)
                self.flags |= {f.name for f in compress(space.features, is_flag) if not f.labels}
        self.inputs = [feature.name for feature in self.features]
        self.outputs = self._name_outputs(outputs, aliases)
        self._boundary = 0 if "decision_function" in outputs else 0.5
        self.classes = list(classes or range(max(len(self.outputs), 2)))
        inputs: list[Variable] = list(map(Input, range(len(self.inputs))))
        ends: list[Variable] = list(map(Output, range(len(self.outputs))))
        self._arrays = {"x": inputs, "f": inputs, "y": ends} | self._arrays
        self._exact = dict(zip([*self.outputs, *self.inputs], [*ends, *inputs], strict=True))
        self._plain = {plain(name): variable for name, variable in self._exact.items()}
        if len(classes) == len(ends) == 2:
            # As in XGBoost and LightGBM, which give only the second class's probability.
            for name in ("y", *aliases[: len(aliases) == 1]):
                self._plain.setdefault(plain(name), ends[1])

    def find(self, name: str) -> list[Variable]:
        """One variable, all those of an array or a one-hot group, or none."""
        key = plain(name)
        if found := self._exact.get(name) or self._plain.get(key):
            return [found]
        if group := [n for n, f in enumerate(self.features) if f.group and plain(f.group) == key]:
            return list(map(Input, group))
        if key not in self._arrays and (match := re.fullmatch(r"(.+?)_?(\d{1,9})", key)):
            return self.cell(match[1], int(match[2]))
        return self._arrays.get(key, [])

    def cell(self, name: str, position: int) -> list[Variable]:
        return self._arrays.get(plain(name), [])[position : position + 1]

    def is_class(self, name: str) -> bool:
        return plain(name) == CLASS and CLASS not in self._plain

    def predicts(self, position: int, first_output: int = 0) -> Formula:
        """That the class is the one at this position: the first of the greatest outputs.

        A lone output is the second class's probability or score, or else the class's number.
        """
        own = Output(first_output + position)
        if len(self.outputs) == 1 and len(self.classes) > 2:
            return compare(Output(first_output), "==", position)
        if len(self.outputs) == 1:
            return compare(Output(first_output), ">" if position else "<=", self._boundary)
        return all_of(
            compare(own, ">" if other < position else ">=", Output(first_output + other))
            for other in range(len(self.outputs))
        )

    def _name_outputs(self, outputs: Mapping[str, int], aliases: Sequence[str]) -> list[str]:
        names: list[str] = []
        shown = aliases if len(aliases) == len(outputs) else ["y"] if len(outputs) == 1 else outputs
        for (name, size), alias in zip(outputs.items(), shown, strict=True):
            cells: list[Variable] = list(map(Output, range(len(names), len(names) + size)))
            self._arrays |= {plain(name): cells, plain(alias): cells}
            names += _numbered(alias, size)
        return list(aliases) if len(aliases) == len(names) else names


def position_of(value: Any, options: Sequence[Any]) -> int | None:
    """Of a category or a class: as it is written if there is one, else in any letter case."""
    for key in (str, category_key):
        if key(value) in (keys := list(map(key, options))):
            return keys.index(key(value))
    return None


def _numbered(name: str, size: int) -> list[str]:
    return [name] if size == 1 else [f"{name}[{position}]" for position in range(size)]
