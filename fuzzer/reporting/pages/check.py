"""The page of `fuzz check`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from fuzzer.reporting.check import Check, plain_number
from fuzzer.reporting.check.text import ENDINGS, final_values, value_text
from fuzzer.reporting.pages import render
from fuzzer.reporting.pages.charts import Axis
from fuzzer.verification.timed.answers import Answer, Step

_MOST_LANES = 12
_MOST_TRACES = 20
_FIRST_STEPS, _LAST_STEPS = 40, 80
_NARROWEST = 0.25
"""In percent of the timeline."""
_HUES = (215, 155, 45, 275, 190, 95, 25, 315)


@dataclass(frozen=True)
class Stay:
    location: str
    start: float
    width: float
    """Both in percent of the timeline."""
    hue: int


@dataclass(frozen=True)
class Timeline:
    processes: list[str]
    """Those that move most, in the model's order."""
    axis: Axis | None
    """None if no time passes."""
    lanes: dict[str, list[Stay]]
    steps: list[tuple[int, Step]]
    """With their places, which skip the middle of a long trace."""
    final: dict[str, float]


def check_page(result: Check, model: str) -> str:
    traced = [place for place, answer in enumerate(result.results) if answer.trace]
    traced.sort(key=lambda place: result.results[place].verdict == "holds")
    verdicts = ["error" if each.error else each.verdict for each in result.results]
    return render(
        "check",
        result=result,
        model=model,
        verdicts=verdicts,
        tally=Counter(verdicts),
        timelines={place: _timeline(result.results[place]) for place in traced[:_MOST_TRACES]},
        endings=ENDINGS,
        plain_number=plain_number,
        value_text=value_text,
    )


def _timeline(answer: Answer) -> Timeline:
    trace = answer.trace
    moves = Counter(edge.process for step in trace for edge in step.edges)
    busiest = sorted(trace[0].locations, key=lambda name: -moves[name])[:_MOST_LANES]
    processes = [
        name for name in trace[0].locations if name in busiest and (moves[name] or not moves)
    ]
    axis, lanes = None, {}
    if end := float(trace[-1].time):
        # The room at the right shows where each process ends.
        axis = Axis.linear(0, end * 1.15, widened=False)
        places = axis.place([float(step.time) for step in trace])
        lanes = {name: _stays(name, trace, places) for name in processes}
    steps = list(enumerate(trace))
    del steps[_FIRST_STEPS : max(_FIRST_STEPS, len(steps) - _LAST_STEPS)]
    return Timeline(processes, axis, lanes, steps, final_values(trace))


def _stays(process: str, trace: Sequence[Step], places: Sequence[float]) -> list[Stay]:
    """Find the stays to draw. Of locations entered too close together, the last one stands."""
    visits = zip((step.locations[process] for step in trace), places, strict=True)
    entries = [next(same) for _, same in groupby(visits, lambda visit: visit[0])]
    entries = list({place // _NARROWEST: (name, place) for name, place in entries}.values())
    hues = {name: _HUES[n % len(_HUES)] for n, name in enumerate(dict(entries))}
    ends = [place for _, place in entries[1:]] + [100]
    return [
        Stay(name, start, round(end - start, 2), hues[name])
        for (name, start), end in zip(entries, ends, strict=True)
    ]
