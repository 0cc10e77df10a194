"""A verification as text."""

import math
from collections.abc import Callable, Iterator, Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

from fuzzer.reporting.verification import Counterexample, Extreme, Verification

_MOST_VALUES = 40


def verification_text(result: Verification) -> str:
    sections = [
        [_headline(result)],
        list(_counterexample(result.counterexample)) if result.counterexample else [],
        list(_ranges(result)),
        list(_extremes(result)),
        ([str(result.covers)] if result.has_proof else []),
        [f"Note: {note}" for note in result.notes],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _headline(result: Verification) -> str:
    oracle = f"{result.oracle}, " if result.oracle else ""
    took = f"({oracle}{result.seconds:.3f} s)"
    if result.vacuous:
        return f"Nothing to prove: {result.reason}. Correct the condition or the spec."
    return {
        "holds": f"Holds: the property is proved for every valid input {took}.",
        "violated": f"Violated: this counterexample replays on the model {took}.",
        "unknown": f"Unknown: {result.reason} {took}.",
        None: f"Measured {took}.",
    }[result.verdict]


def _counterexample(found: Counterexample) -> Iterator[str]:
    other = found.other or found
    yield from _table(found.named_inputs, other.named_inputs, value_text)
    yield "gives"
    yield from _table(found.named_outputs, other.named_outputs, repr)


def _table(
    first: Mapping[str, Any], second: Mapping[str, Any], text: Callable[[Any], str]
) -> Iterator[str]:
    """Tabulate a counterexample. What differs in its second row is always shown."""
    changed = {name for name in first if text(first[name]) != text(second[name])}
    shown = [name for n, name in enumerate(first) if n < _MOST_VALUES or name in changed]
    width = max(map(len, shown))
    for name in shown:
        then = f"  ->  {text(second[name])} in the second row" if name in changed else ""
        yield f"  {name:{width}} = {text(first[name])}{then}"
    if len(shown) < len(first):
        yield f"  and {len(first) - len(shown)} more; --json lists all"


def _ranges(result: Verification) -> Iterator[str]:
    if result.ranges:
        yield "It is proved outside these ranges, shown with the share of each that violates:"
        for each in result.ranges:
            yield f"  {share_text(each.share):>6}  {each.condition}"
    if result.suggestions:
        yield ""
        yield "It holds with any one of these added to the condition:"
        for added in result.suggestions:
            yield f"  {added.condition}  (keeps {share_text(added.keeps)} of the inputs)"


def _extremes(result: Verification) -> Iterator[str]:
    for name, ends in (result.extremes or {}).items():
        yield from _extreme(f"Minimum of {name}", ends.minimum, "below")
        yield from _extreme(f"Maximum of {name}", ends.maximum, "above")


def bound_text(extreme: Extreme, beyond: str) -> str:
    outward = Context(9, ROUND_FLOOR if beyond == "below" else ROUND_CEILING)
    bound = float(outward.create_decimal(repr(extreme.bound)))
    return f"never {beyond} {bound:.9g}" if math.isfinite(bound) else "no bound"


def _extreme(title: str, extreme: Extreme, beyond: str) -> Iterator[str]:
    proved = bound_text(extreme, beyond)
    if extreme.row is None:
        yield f"{title}: not found in time ({proved})"
        return
    yield f"{title}: {value_text(extreme.value)} " + (
        f"(with rounding, {proved})" if extreme.exact else f"is the furthest found ({proved})"
    )
    inputs = extreme.row.named_inputs
    if len(inputs) <= _MOST_VALUES:
        yield "  at " + ", ".join(f"{name} = {value_text(value)}" for name, value in inputs.items())


def value_text(value: Any) -> str:
    return "missing" if value != value else repr(value)


def share_text(share: float | None) -> str:
    if share is None:
        return "?"
    return "<0.1%" if share < 0.001 else f"{share:.1%}" if share < 0.1 else f"{share:.0%}"
