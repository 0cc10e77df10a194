"""What `fuzz repair` returns and prints."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fuzzer.reporting.results import Outcome
from fuzzer.reporting.wording import aligned, counted, rough_percent


@dataclass(frozen=True)
class Change:
    operation: str
    change: str


@dataclass(frozen=True)
class Standing:
    """How good a model is, and what it costs. What was not measured is None."""

    findings: int | None = None
    margin: float | None = None
    """The worst that a search saw."""
    agreement: float | None = None
    """The share of the unseen seeds on which it answers as the original does."""
    error: float | None = None
    """The relative error of its outputs on those seeds."""
    bytes: int | None = None
    seconds: float | None = None
    """The median time of a call on one input."""


@dataclass(frozen=True)
class LayerSensitivity:
    name: str
    kind: str
    error: float | None
    """Of the outputs, when only this layer is converted. None if it was not measured."""
    share: float
    """Of the weights or of the arithmetic, whichever is more."""
    kept: bool


@dataclass(frozen=True)
class Trial:
    """A conversion that was put to the test."""

    float_share: float
    error: float
    margin: float | None
    passed: bool


@dataclass(frozen=True)
class Suggestion:
    """What to change by hand, where the model cannot be rewritten. It has not been tested."""

    cause: str
    advice: str
    source: str | None = None
    line: str | None = None
    changed_line: str | None = None


@dataclass(frozen=True)
class Repair:
    name: str
    """Of the campaign's model."""
    goal: str
    before: Standing
    after: Standing
    remaining: Sequence[str]
    """The cause of each finding that is left."""
    model: Path | None = None
    """The file that was written, if any."""
    changes: Sequence[Change] = ()
    executions: int = 0
    """Of the last search."""
    proved: bool = False
    doubts: Sequence[str] = ()
    """The reasons for which finding nothing was no answer."""
    suggestions: Sequence[Suggestion] = ()
    original: Standing | None = None
    """For a conversion: the model in float32, if it runs in the same runtime."""
    float_share: dict[str, float] | None = None
    """For a conversion: the shares of the `weights` and the `arithmetic` that stay in float32."""
    unseen_seeds: int = 0
    layers: Sequence[LayerSensitivity] = ()
    trials: Sequence[Trial] = ()
    report: Path | None = None

    @property
    def verdict(self) -> Outcome:
        return "fail" if self.remaining else "undecided" if self.doubts else "pass"

    @property
    def repaired(self) -> bool:
        return self.verdict == "pass"

    def to_json(self) -> dict[str, Any]:
        paths = {
            "model": self.model and str(self.model),
            "report": self.report and str(self.report),
        }
        return asdict(self) | paths | {"verdict": self.verdict, "repaired": self.repaired}


def repair_text(result: Repair) -> str:
    lines = [f"Goal: {result.goal}", ""]
    if result.changes:
        lines += ["Changes:", *(f"  {c.operation}: {c.change}" for c in result.changes), ""]
    if result.model:
        lines += [*aligned(trade_table(result)), ""]
    for each in result.suggestions:
        lines += [*_suggestion(each), ""]
    lines += verdict_lines(result)
    lines += [f"Wrote {path}." for path in (result.model, result.report) if path]
    return "\n".join(lines)


def trade_table(result: Repair) -> list[list[str]]:
    """Tabulate what was gained and paid, without the rows that were not measured."""
    columns = {"Float32": result.original, "Before": result.before, "After": result.after}
    standings = {title: each for title, each in columns.items() if each}
    seeds = counted(result.unseen_seeds, "unseen seed")
    rows: list[tuple[str, str, Callable[[Any], str]]] = [
        ("Findings", "findings", "{:,}".format),
        ("Worst margin", "margin", "{:.3g}".format),
        (f"Agreement on {seeds}", "agreement", "{:.1%}".format),
        ("Relative error on them", "error", lambda e: rough_percent(e) if e < 1 else "broken"),
        ("File size", "bytes", lambda n: f"{n / 1e6:,.1f} MB" if n > 1e6 else f"{n / 1e3:.1f} kB"),
        ("Time for one input", "seconds", lambda seconds: f"{seconds * 1e3:,.3g} ms"),
    ]
    table = [["", *standings]]
    for title, name, shown in rows:
        values = [getattr(each, name) for each in standings.values()]
        if any(value is not None for value in values):
            table.append([title, *("-" if value is None else shown(value) for value in values)])
    return table


def verdict_lines(result: Repair) -> Iterator[str]:
    if result.float_share:
        weights, arithmetic = result.float_share.values()
        yield f"In float32: {weights:.1%} of the weights, and {arithmetic:.1%} of the arithmetic."
    if result.remaining:
        best = "This is the best model that was found" if result.model else "Nothing was written"
        limit = " within --max-float" if result.float_share else ""
        yield f"Not repaired. {best}{limit}, and these findings remain:"
        for cause, seeds in Counter(result.remaining).items():
            yield f"  {cause}: {counted(seeds, 'seed')}"
    elif result.doubts:
        yield "The old findings no longer fail, but the repair is not confirmed."
        yield from (f"No answer: {doubt}" for doubt in result.doubts)
    else:
        searched = f"a fresh search of {counted(result.executions, 'execution')} made none"
        evidence = "it is proved free of NaN in the domain" if result.proved else searched
        yield f"Repaired. The old findings no longer fail, and {evidence}."


def _suggestion(each: Suggestion) -> Iterator[str]:
    yield each.cause + (f", at {each.source}" if each.source else "")
    if each.changed_line:
        yield from (f"  - {each.line}", f"  + {each.changed_line}")
    elif each.line:
        yield f"    {each.line}"
    if each.advice:
        yield f"  {each.advice}"
