"""What the names in a formula stand for."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

from fuzzer.inputs import category_key, plain
from fuzzer.properties.formula import Formula, Input, Output, Variable, all_of, compare
from mutators.domain import Domain, Feature, TableDomain

CLASS = "class"


@dataclass(frozen=True)
class Decision:
    """How the class follows from the flat outputs."""

    classes: list[Any]
    """Empty for an index whose range the model does not tell."""
    columns: list[int]
    """The class is the first of the greatest of these. A lone one is compared with `cut`."""
    cut: float = 0.5
    is_index: bool = False
    """Whether the lone column holds the class's position, or else its value among `codes`."""
    codes: Sequence[float] = ()


class Names:
    """Resolves names to variables.

    A table's features go by their names, and any input or output also by its flat position: `x[3]`,
    `x3`, `x_3` or `f3`, and `y[1]`, `y1` or `y_1`.
    """

    def __init__(
        self,
        domain: Domain,
        outputs: Mapping[str, int],
        aliases: Sequence[str] = (),
        classes: Sequence[Any] = (),
        decide: Callable[[], Decision] | None = None,
        hidden: int = 0,
    ) -> None:
        """`outputs` are the model's, with their sizes. `aliases` are a spec's names for them: one
        for each number, or one for each of the model's outputs. `decide` is called only if a
        formula speaks of the class, and may read `hidden` outputs that follow the named ones."""
        self.features: list[Feature] = []
        self.flags: set[str] = set()
        """The features that are only 0 or 1, and so can stand as conditions."""
        self._arrays: dict[str, list[Variable]] = {}
        for space in domain.inputs:
            elements = range(len(self.features), len(self.features) + space.size)
            self._arrays[plain(space.name)] = list(map(Input, elements))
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
        self._decide = decide
        inputs: list[Variable] = list(map(Input, range(len(self.inputs))))
        ends: list[Variable] = list(map(Output, range(len(self.outputs))))
        self._arrays = {"x": inputs, "f": inputs, "y": ends} | self._arrays
        self._exact = dict(zip([*self.outputs, *self.inputs], [*ends, *inputs], strict=True))
        self._plain = {plain(name): variable for name, variable in self._exact.items()}
        if len(classes) == len(ends) == 2:
            # As in XGBoost and LightGBM, which give only the second class's probability.
            for name in ("y", *(aliases if len(aliases) == 1 else ())):
                self._plain.setdefault(plain(name), ends[1])
        self.outputs += [CLASS] * hidden

    @cached_property
    def decision(self) -> Decision:
        count = len(self.outputs)
        plainest = Decision(list(range(max(count, 2))), list(range(count)))
        return self._decide() if self._decide else plainest

    @property
    def classes(self) -> list[Any]:
        return self.decision.classes

    def class_index(self, first_output: int = 0) -> Output | None:
        """The output that is the class itself, if the model does not list its classes."""
        return None if self.classes else Output(first_output + self.decision.columns[0])

    def find(self, name: str) -> list[Variable]:
        """One variable, all those of an array or a one-hot group, or none."""
        key = plain(name)
        if found := self._exact.get(name) or self._plain.get(key):
            return [found]
        if group := [n for n, f in enumerate(self.features) if f.group and plain(f.group) == key]:
            return list(map(Input, group))
        if key not in self._arrays and (match := re.fullmatch(r"(.+?)_?(\d{1,9})", key)):
            return self.element(match[1], int(match[2]))
        return self._arrays.get(key, [])

    def element(self, name: str, position: int) -> list[Variable]:
        return self._arrays.get(plain(name), [])[position : position + 1]

    def is_class(self, name: str) -> bool:
        return plain(name) == CLASS and CLASS not in self._plain

    def predicts(self, position: int, first_output: int = 0) -> Formula:
        """The formula that the class is the one at this position."""
        decision = self.decision
        scores = [Output(first_output + column) for column in decision.columns]
        if decision.is_index:
            own = decision.codes[position] if decision.codes else position
            # Half a class of room on each side tells another class from a rounding error.
            return all_of([compare(scores[0], ">", own - 0.5), compare(scores[0], "<", own + 0.5)])
        if len(scores) == 1:
            return compare(scores[0], ">" if position else "<=", decision.cut)
        return all_of(
            compare(scores[position], ">" if other < position else ">=", score)
            for other, score in enumerate(scores)
        )

    def _name_outputs(self, outputs: Mapping[str, int], aliases: Sequence[str]) -> list[str]:
        names: list[str] = []
        shown = aliases if len(aliases) == len(outputs) else ["y"] if len(outputs) == 1 else outputs
        for (name, size), alias in zip(outputs.items(), shown, strict=True):
            elements: list[Variable] = list(map(Output, range(len(names), len(names) + size)))
            self._arrays |= {plain(name): elements, plain(alias): elements}
            names += _numbered(alias, size)
        return list(aliases) if len(aliases) == len(names) else names


def position_of(value: Any, options: Sequence[Any]) -> int | None:
    """Find a category or a class: as it is written if there is one, else in any letter case."""
    for key in (str, category_key):
        if key(value) in (keys := list(map(key, options))):
            return keys.index(key(value))
    return None


def _numbered(name: str, size: int) -> list[str]:
    return [name] if size == 1 else [f"{name}[{position}]" for position in range(size)]
