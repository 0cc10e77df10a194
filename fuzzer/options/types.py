"""The forms that the verbs' arguments may take.

The quoted types are for type checkers alone, since their modules import NumPy.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    from corpus.schedulers import Scheduler
    from fuzzer.criteria import Coverage
    from fuzzer.inputs.domain import PerInput, Radius
    from fuzzer.inputs.scaling import Numbers, Range
    from fuzzer.inputs.spec import SpecSource
    from fuzzer.objectives import Objective
    from fuzzer.objectives.relations import Relation
    from fuzzer.oracles import Oracle
    from mutators import Mutator


class Array(Protocol):
    """An array or a tensor of any library, or a data frame."""

    def __array__(self) -> Any: ...


class Predictor(Protocol):
    def predict(self, *arguments: Any, **named: Any) -> Any: ...


class Transformer(Protocol):
    def transform(self, *arguments: Any, **named: Any) -> Any: ...


class Adapter(Protocol):
    def run(self, *arguments: Any, **named: Any) -> Any: ...


PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]
Names = str | Sequence[str]
Duration = float | str
"""Seconds, or text such as 30s, 12h or forever."""
Size = int | str
"""Bytes, or text such as 8GB."""
Model = PathLike | Callable[..., object] | Predictor | Transformer | Adapter
"""A path, `FILE.py:NAME`, or a model in memory."""
Models = Model | Sequence[Model | None]
Data = PathLike | Array | Mapping[str, Array | Sequence[object]] | Sequence[object]
AxisRanges = Mapping[str, Sequence[int]]
"""The least and the greatest length, by the name of an axis."""
Tokens = PathLike | Sequence[str] | Mapping[str, int]

PerChannel: TypeAlias = "Numbers"
Ranges: TypeAlias = "PerInput[Range]"
Radii: TypeAlias = "PerInput[Radius]"
Spec: TypeAlias = "SpecSource | None"
ObjectivePart: TypeAlias = "str | Objective | Callable[..., object] | None"
RelationParts: TypeAlias = "str | Relation | Sequence[str | Relation]"
CoverageParts: TypeAlias = "str | Coverage | Sequence[str | Coverage] | None"
MutatorParts: TypeAlias = "str | Mutator | Sequence[str | Mutator]"
SchedulerPart: TypeAlias = "str | Scheduler"
OraclePart: TypeAlias = "str | Oracle | None"
OracleParts: TypeAlias = "str | Oracle | Sequence[str | Oracle]"


def listed(value: object) -> list[Any]:
    """Return one value, several or None as a list."""
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def paths(files: Paths) -> list[Path]:
    return list(map(Path, listed(files)))
