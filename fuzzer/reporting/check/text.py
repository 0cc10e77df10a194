"""A check's answers and traces as text for people."""

from collections import Counter
from collections.abc import Iterator, Mapping
from textwrap import wrap

from fuzzer.reporting.check import Check, plain_number
from fuzzer.reporting.wording import counted, listing
from fuzzer.verification.timed.answers import Answer, Step

_INDENT = " " * 12
_WIDTH = 100
_FIRST_STEPS, _LAST_STEPS = 15, 35
_MOST_LISTED = 24
ENDINGS = {
    "idle": "From here, time can pass for ever with no step.",
    "stuck": "From here, no step is possible.",
    "error": "The error arises here.",
}


def check_text(check: Check) -> str:
    tally = Counter(answer.verdict for answer in check.results)
    verdicts = ", ".join(
        f"{count} {'hold' if verdict == 'holds' and count > 1 else verdict}"
        for verdict, count in tally.items()
    )
    blocks = ("\n".join(_answer_lines(answer)) for answer in check.results)
    return "\n\n".join([*blocks, f"{verdicts}, in {check.seconds:,.2f} s."])


def _answer_lines(answer: Answer) -> Iterator[str]:
    heading = "error" if answer.error else answer.verdict
    yield heading.ljust(len(_INDENT)) + " ".join(answer.query.split())
    if answer.value is not None:
        yield f"{_INDENT}Value: {value_text(answer)}"
    if answer.reason:
        yield _INDENT + answer.reason
    for warning in answer.warnings:
        yield f"{_INDENT}Warning: {warning}"
    if answer.states:
        states = f"{counted(answer.states, 'state')} ({answer.discrete_states:,} discrete)"
        yield f"{_INDENT}{states}, {answer.seconds:,.2f} s"
    if answer.trace:
        yield from (_INDENT + line for line in _trace_lines(answer))


def value_text(answer: Answer) -> str:
    values = answer.value if isinstance(answer.value, list) else [answer.value]
    return ", ".join("unbounded" if value == "inf" else str(value) for value in values)


def final_values(trace: list[Step]) -> dict[str, float]:
    """List the variables that changed, then the clocks, then the rest."""
    values = {name: value for step in trace for name, value in step.variables.items()}
    changed = dict.fromkeys(name for step in trace[1:] for name in step.variables)
    clocks = {name: plain_number(value) for name, value in trace[-1].clocks.items()}
    return {name: values[name] for name in changed} | clocks | values


def _trace_lines(answer: Answer) -> Iterator[str]:
    trace = answer.trace
    width = max(4, *(len(str(plain_number(step.time))) for step in trace))
    left_out = range(_FIRST_STEPS, len(trace) - _LAST_STEPS)

    def rows(head: object, text: str) -> list[str]:
        lines = wrap(
            text, _WIDTH - len(_INDENT) - width - 2, subsequent_indent="  ", break_on_hyphens=False
        )
        return [
            f"{head if k == 0 else '':>{width}}  {line}".replace("\xa0", " ")
            for k, line in enumerate(lines)
        ]

    yield from rows("time", "step")
    yield from rows(0, f"start in {_listed(_places(trace[0]))}")
    for position, step in enumerate(trace[1:], 1):
        if position == answer.loop_start:
            yield from rows("", "The steps from here on repeat for ever:")
        if position not in left_out:
            yield from rows(plain_number(step.time), _step_text(step))
        elif position == left_out.start:
            yield from rows("...", f"{counted(len(left_out), 'step')} more; --json has them all")
    final = final_values(trace)
    yield from rows("", f"end in {_listed(_places(trace[-1]))}")
    yield from rows("", f"with {_listed(_assignments(final))}" if final else "")
    yield from rows("", ENDINGS.get(answer.ending or "", ""))


def _step_text(step: Step) -> str:
    moves = []
    for edge in step.edges:
        selected = f" ({', '.join(_assignments(edge.selected))})" if edge.selected else ""
        moves.append(
            f"{edge.process}: {edge.source} -> {edge.target}{selected}".replace(" ", "\xa0")
        )
    text = ", ".join(moves) or f"wait {plain_number(step.delay)}"
    if step.channel:
        text += f" on\xa0{step.channel}"
    return f"{text}; {_listed(_assignments(step.variables))}" if step.variables else text


def _places(step: Step) -> list[str]:
    return [f"{process}.{location}" for process, location in step.locations.items()]


def _assignments(values: Mapping[str, float]) -> list[str]:
    """Write assignments with no-break spaces, which keep each on one line."""
    return [f"{name}\xa0=\xa0{str(value).lower()}" for name, value in values.items()]


def _listed(items: list[str]) -> str:
    return listing(items, _MOST_LISTED)
