"""What `certify` returns, and its text."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from math import floor, log10
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np

from fuzzer.reporting.wording import norm_name
from fuzzer.strict import strict
from fuzzer.verification.scope import FALSE_PROOF, Scope

if TYPE_CHECKING:
    from fuzzer.verification.networks.radius import Step

_MOST_ROWS = 100
_DIGITS = 4


@dataclass(frozen=True, eq=False)
class Certificate:
    index: int
    """The input's row."""
    label: int
    predicted: int
    radius: float
    """No input this close has another class. It is 0 for one that was skipped."""
    upper: float | None
    """The distance of the nearest counterexample that was found."""
    counterexample: dict[str, np.ndarray] | None
    """By input name. It has replayed on the model's own runtime."""
    skipped: str | None
    """Why, if it was: "misclassified", or "its class is the target"."""
    steps: list["Step"]


@dataclass(frozen=True)
class Certification:
    model: str
    method: str
    norm: str
    target: int | None
    seconds: float
    results: list[Certificate]
    covers: Scope
    """The shapes and the runtime that the radii are about."""
    fault: bool = False
    """Whether the runtime refuted a radius. All are then 0."""
    unproved: str | None = None
    """Why the model cannot be bounded, if it cannot. Every radius is then 0, and only `upper` says
    anything."""

    def to_json(self, with_steps: bool = False) -> dict[str, Any]:
        def facts(result: Certificate) -> dict[str, Any]:
            shown = {k: v for k, v in vars(result).items() if k not in ("counterexample", "steps")}
            steps = [strict(asdict(step)) for step in result.steps]
            return shown | ({"steps": steps} if with_steps else {})

        return vars(self) | {
            "results": list(map(facts, self.results)),
            "covers": asdict(self.covers),
        }


def certification_text(result: Certification, with_steps: bool = False) -> str:
    against = "any other class" if result.target is None else f"class {result.target}"
    lines = [
        f"{result.model}: safe {norm_name(result.norm)} radius against {against} ({result.method})",
        "",
        f"{'input':>7}  {'class':>5}  {'proved safe':>11}  {'broken at':>11}",
    ]
    shown = result.results if with_steps else result.results[:_MOST_ROWS]
    lines += [line for each in shown for line in _rows(each, with_steps)]
    if len(shown) < len(result.results):
        lines.append(f"and {len(result.results) - len(shown)} more; --json lists all")
    return "\n".join([*lines, "", _total(result), *advice(result)])


def _rows(result: Certificate, with_steps: bool) -> Iterator[str]:
    start = f"{result.index:7}  {result.label:5}  "
    if result.skipped:
        as_what = f" as {result.predicted}" if result.predicted != result.label else ""
        yield f"{start}skipped: {result.skipped}{as_what}"
        return
    upper = "not found" if result.upper is None else outward(result.upper, up=True)
    yield f"{start}{outward(result.radius):>11}  {upper:>11}"
    for step in result.steps if with_steps else ():
        yield (
            f"{'':16}{step.method} at {step.radius:.6g}: margin in "
            f"[{step.margin_low:.4g}, {step.margin_high:.4g}], "
            f"{'proved' if step.proved else 'not proved'}"
        )


def _total(result: Certification) -> str:
    done = [each for each in result.results if not each.skipped]
    if result.unproved:
        broken = sum(each.upper is not None for each in done)
        return f"Broke {broken} of {len(result.results)} inputs in {result.seconds:.2f} s."
    total = f"Certified {len(done)} of {len(result.results)} inputs in {result.seconds:.2f} s."
    if not done:
        return total
    return f"{total} The median radius is {outward(median(each.radius for each in done))}."


def advice(result: Certification) -> Iterator[str]:
    if result.fault:
        yield FALSE_PROOF
        return
    shares = [each.radius / each.upper for each in result.results if each.upper]
    if result.unproved:
        yield f"No radius is proved: the true one may be far below these. {result.unproved}."
    else:
        yield str(result.covers)
    if shares and median(shares) < 0.99 and not result.unproved:
        yield (
            f"The true radius lies between the two columns; the first is a median "
            f"{median(shares):.0%} of the second."
        )
        closer = {"linear": "--method optimized", "optimized": "--method complete"}
        yield f"{closer.get(result.method, 'A longer --timeout')} narrows the gap."
    if sum(each.skipped == "misclassified" for each in result.results) > len(result.results) / 2:
        yield "Most inputs are misclassified. Check --scale, --mean, --std and the labels."


def outward(value: float, up: bool = False) -> str:
    """Round a bound so that what is printed is true too."""
    if not value:
        return "0"
    unit = 10.0 ** (floor(log10(value)) + 1 - _DIGITS)
    return f"{(-floor(-value / unit) if up else floor(value / unit)) * unit:.{_DIGITS}g}"
