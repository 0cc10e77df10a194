"""The variables that a VNN-LIB file declares: X_0 and Y_0 in 1.0, and tensors in 2.0."""

import re
from dataclasses import dataclass
from math import prod

import numpy as np

from fuzzer.errors import InputError
from fuzzer.properties.formula import Input, Output, Variable
from fuzzer.properties.vnnlib.syntax import Item, Text

_SCALAR = re.compile(r"([XY])_(\d{1,9})", re.IGNORECASE)
_INDEXED = re.compile(r"(\w+)(?:\[(\d{1,9}(?:,\d{1,9})*)?\])?")
_MOST_VALUES = 1 << 26
_NARROW_FLOATS = ("float32", "float16")


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    """`real`, or an ONNX element type such as `float32`."""
    shape: tuple[int, ...]
    kind: type[Input | Output]
    start: int
    """The flat position of its first element."""

    @property
    def size(self) -> int:
        return prod(self.shape)


class Declarations(dict[str, int]):
    """Maps each name to its code: an input's flat position, or the complement of an output's."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self.tensors: dict[str, Tensor] = {}
        self.networks: list[str] = []
        self._scalars: set[int] = set()

    def __missing__(self, name: str) -> int:
        code = self.get(name.upper()) if self._scalars else self._element(name)
        if code is None:
            raise self._text.error(
                f"{name[:40]!r} is no number or declared name", "Check its spelling"
            )
        self[name] = code
        return code

    def variable(self, name: str) -> Variable:
        return Input(code) if (code := self[name]) >= 0 else Output(~code)

    def declare_scalar(self, name: str, sort: Item) -> None:
        found = _SCALAR.fullmatch(name)
        if not found or str(sort).lower() != "real" or self.networks:
            raise self._text.error(f"{name} cannot be declared", "Use X_0 or Y_0, and Real")
        self[name.upper()] = code = int(found[2]) if found[1] in "Xx" else ~int(found[2])
        self._scalars.add(code)

    def declare_network(self, name: str, parts: list[Item]) -> None:
        text, equality = self._text, ["equal-to", *self.networks]
        if self._scalars or len(self.networks) != (equality in parts):
            raise text.error(
                f"{name} is a further network",
                "Declare one network, and at most one copy of it with (equal-to NAME)",
            )
        first = list(self.tensors.values())
        for part in parts:
            match text.parts(part):
                case ["declare-input", str(), str(), "initialized"]:
                    pass  # It keeps its value from the model's file, and is no input here.
                case ["declare-input", str(tensor), str(typed)]:
                    self._declare_tensor(tensor, typed, Input)
                case ["declare-output", str(tensor), str(typed)]:
                    self._declare_tensor(tensor, typed, Output)
                case ["declare-hidden", *_]:
                    raise text.error("hidden nodes are not read", "Make it an output of the model")
                case other if other != equality:
                    raise text.error(
                        f"this {other[0]!r} is not valid", "Write (declare-input X float32 [1,5])"
                    )
        forms = [(each.kind, each.dtype, each.shape) for each in self.tensors.values()]
        if self.networks and forms != forms[: len(first)] * 2:
            raise text.error(f"{name} has other tensors than its original", "Declare the same")
        self.networks.append(name)

    def count(self, kind: type[Input | Output]) -> int:
        """Count the inputs or the outputs, with those of a copy."""
        path, letter = self._text.path, "X" if kind is Input else "Y"
        if self.networks:
            if not (total := sum(t.size for t in self.tensors.values() if t.kind is kind)):
                raise InputError(f"{path} declares no {kind.__name__.lower()}. Declare each one.")
            return total
        indexes = {max(code, ~code) for code in self._scalars if (code >= 0) == (kind is Input)}
        if (absent := min(set(range(len(indexes) + 1)) - indexes)) < max(len(indexes), 1):
            raise InputError(f"{path} does not declare {letter}_{absent}. Declare each, from 0 up.")
        return len(indexes)

    def name_of(self, column: int) -> str:
        for tensor in self.tensors.values():
            if tensor.kind is Input and column < tensor.start + tensor.size:
                index = np.unravel_index(column - tensor.start, tensor.shape)
                return tensor.name + (f"[{','.join(map(str, index))}]" if index else "")
        return f"X_{column}"

    def rounded(self, codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Round each number to the declared type of a variable, if that type can hold it."""
        for tensor in (each for each in self.tensors.values() if each.dtype in _NARROW_FLOATS):
            places = (codes if tensor.kind is Input else ~codes) - tensor.start
            is_own = (places >= 0) & (places < tensor.size)
            fits = is_own & (abs(numbers) <= np.finfo(tensor.dtype).max)
            numbers[fits] = numbers[fits].astype(tensor.dtype)
        return numbers

    def _declare_tensor(self, name: str, typed: str, kind: type[Input | Output]) -> None:
        if name in self.tensors or not (parsed := _indexed(typed)):
            raise self._text.error(
                f"{name} cannot be declared", "Give a new name, a type and a shape such as [1,5]"
            )
        start = sum(each.size for each in self.tensors.values() if each.kind is kind)
        if start + prod(parsed[1]) > _MOST_VALUES:
            raise self._text.error(f"{name} has over {_MOST_VALUES:,} values", "Check its shape")
        self.tensors[name] = Tensor(name, parsed[0].lower(), parsed[1], kind, start)

    def _element(self, name: str) -> int | None:
        if not (parsed := _indexed(name)) or not (tensor := self.tensors.get(parsed[0])):
            return None
        index, position = parsed[1], 0
        if len(index) != len(tensor.shape) or any(map(int.__ge__, index, tensor.shape)):
            raise self._text.error(
                f"{name} is no element of the shape {list(tensor.shape)}",
                "Give an index for each axis, from 0 up",
            )
        for place, length in zip(index, tensor.shape, strict=True):
            position = position * length + place
        return tensor.start + position if tensor.kind is Input else ~(tensor.start + position)


def code_of(variable: Variable) -> int:
    return variable.index if isinstance(variable, Input) else ~variable.index


def _indexed(word: str) -> tuple[str, tuple[int, ...]] | None:
    if not (found := _INDEXED.fullmatch(word)):
        return None
    return found[1], tuple(map(int, found[2].split(","))) if found[2] else ()
