"""What `inspect` returns, and its text."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from fuzzer.inputs import shape_text
from fuzzer.reporting.text import runtime_text

_MOST_ROWS = 60


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: list[int | None]
    """Of one row. None is a length that the model leaves open."""
    features: dict[str, list[Any]]
    """A table's columns, each with its categories in the order of their codes."""


@dataclass(frozen=True)
class RiskyOperation:
    operation: str
    layer: str
    repair: str


@dataclass(frozen=True)
class Inspection:
    model: str
    environment: dict[str, str]
    inputs: list[Port]
    outputs: list[Port]
    layers: list[Port]
    risky: list[RiskyOperation]
    batched: bool
    """False if the model must be run one input at a time."""
    supports: dict[str, bool]
    oracles: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def inspection_text(result: Inspection) -> str:
    risky = [f"{each.operation} in {each.layer or 'the model'}" for each in result.risky]
    opaque = "none that can be seen: the model shows only its outputs"
    sections = {
        "Inputs": list(_ports(result.inputs)),
        "Outputs": list(_ports(result.outputs)) or ["none that are numbers"],
        "Layers": list(_ports(result.layers)) or [opaque],
        "Risky operations": risky or ["none" if result.layers else opaque],
        "Verbs": [
            f"fuzz {use}: {'yes' if able else 'no'}" for use, able in result.supports.items()
        ],
        "Oracles": result.oracles or ["none"],
    }
    lines = [f"{result.model} ({runtime_text(result.environment, result.batched)})"]
    for title, rows in sections.items():
        rest = (
            [f"and {len(rows) - _MOST_ROWS} more; --json lists all"]
            if len(rows) > _MOST_ROWS
            else []
        )
        lines += ["", title, *(f"  {row}" for row in rows[:_MOST_ROWS] + rest)]
    return "\n".join(lines)


def _ports(ports: list[Port]) -> Iterator[str]:
    width = min(48, max((len(port.name) for port in ports), default=0))
    for port in ports:
        yield f"{port.name:{width}}  {port.dtype}{shape_text(tuple(port.shape))}"
        for name, categories in port.features.items():
            yield (
                f"  {name}"
                + (f": {', '.join(map(str, categories[:12]))}" if categories else "")
                + (", ..." if len(categories) > 12 else "")
            )
