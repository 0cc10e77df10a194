"""What `fuzz coverage` returns and prints."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from fuzzer.reporting.wording import aligned, counted, listing

_MOST_LISTED = 20


@dataclass(frozen=True)
class Count:
    covered: int
    total: int

    def __str__(self) -> str:
        return f"{self.covered / self.total:.1%}" if self.total else "-"


@dataclass(frozen=True)
class LayerCoverage:
    name: str
    neurons: int
    dead: list[int]
    """The neurons that no input takes over the threshold."""
    always_on: list[int]
    criteria: dict[str, Count]
    """For MC/DC, of the pairs whose upper neuron is in this layer."""


@dataclass(frozen=True)
class LayerChange:
    name: str
    difference: float
    flips: float
    similarity: float


@dataclass(frozen=True)
class NeuronChange:
    layer: str
    neuron: int
    difference: float
    flips: float


@dataclass(frozen=True)
class InputChange:
    index: int
    difference: float


@dataclass(frozen=True)
class Changes:
    """Neurons and inputs are those that differ most."""

    model: str
    criteria: dict[str, Count]
    layers: list[LayerChange]
    neurons: list[NeuronChange]
    inputs: list[InputChange]


@dataclass(frozen=True)
class Selection:
    indices: list[int]
    criteria: dict[str, Count]


@dataclass(frozen=True)
class CoverageReport:
    model: str
    inputs: int
    seconds: float
    criteria: dict[str, Count]
    layers: list[LayerCoverage]
    radius: float | None
    """Of the clusters that `ann` counts."""
    compare: Changes | None
    selected: Selection | None
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def coverage_text(result: CoverageReport) -> str:
    lines = [f"{result.model} on {counted(result.inputs, 'input')} ({result.seconds:,.2f} s)", ""]
    lines += _criteria(result)
    if result.layers:
        lines += ["", *_layers(result.layers)]
    if result.compare:
        lines += ["", *_changes(result.compare)]
    if result.selected:
        indices = result.selected.indices
        first = listing(indices, _MOST_LISTED)
        lines += ["", f"Selected {counted(len(indices), 'input')}: {first}"]
    return "\n".join([*lines, *(f"Warning: {each}" for each in result.warnings)])


def _criteria(result: CoverageReport) -> Iterator[str]:
    others = {"Other model": result.compare, "Selected": result.selected}
    extra = {title: each.criteria for title, each in others.items() if each}
    table = [["Criterion", "Covered", "Total", "Share", *extra]]
    for name, count in result.criteria.items():
        title = f"ann (radius {result.radius:g})" if name == "ann" else name
        more = (f"{each[name].covered:,}" if name in each else "-" for each in extra.values())
        table.append([title, f"{count.covered:,}", f"{count.total:,}", str(count), *more])
    return aligned(table)


def _layers(layers: list[LayerCoverage]) -> Iterator[str]:
    names = list(dict.fromkeys(name for layer in layers for name in layer.criteria))
    table = [["Layer", "Neurons", "Dead", "Always on", *names]]
    for layer in layers:
        counts = (f"{n:,}" for n in (layer.neurons, len(layer.dead), len(layer.always_on)))
        table.append([layer.name, *counts, *(str(layer.criteria.get(name, "-")) for name in names)])
    return aligned(table)


def _changes(changes: Changes) -> Iterator[str]:
    yield f"Against {changes.model}:"
    rows = (
        [c.name, f"{c.difference:.3f}", f"{c.flips:.1%}", f"{c.similarity:.3f}"]
        for c in changes.layers
    )
    yield from aligned([["Layer", "Difference", "On/off flips", "Similarity (CKA)"], *rows])
    if changes.neurons:
        yield ""
        rows = (
            [f"{c.layer}[{c.neuron}]", f"{c.difference:.3f}", f"{c.flips:.1%}"]
            for c in changes.neurons[:5]
        )
        yield from aligned([["Neurons that differ most", "Difference", "On/off flips"], *rows])
        yield "\nInputs that differ most: " + ", ".join(
            f"{c.index} ({c.difference:.3f})" for c in changes.inputs[:5]
        )
