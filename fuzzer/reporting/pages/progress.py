"""How a search went: its history as charts, and what each stage earned."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from corpus.history import History
from corpus.schema import Finding
from fuzzer.reporting.pages.charts import Axis, Chart, Line
from fuzzer.reporting.pages.figures import time_unit
from fuzzer.reporting.results import Summary

_RATE_POINTS = 60


@dataclass(frozen=True)
class Stage:
    name: str
    executions: int
    admitted: int
    findings: int


def history_charts(history: History, summary: Summary) -> Iterator[Chart]:
    if not summary.seconds or not (summary.findings or len(history.seconds)):
        return
    unit, size = time_unit(summary.seconds)
    end = max(summary.seconds, history.seconds.max(initial=0)) / size
    x, times = (
        Axis.linear(0, end, lambda t: f"{t:.4g} {unit}", widened=False),
        history.seconds / size,
    )

    def counts(title: str, note: str, *lines: Line, most: float = 0) -> Chart:
        most = max(most, *(np.nanmax(line.y) for line in lines))
        return Chart(title, x, Axis.linear(0, most, least_step=1), lines, note)

    if summary.findings:
        moments = [
            ("Findings", [each.seconds for each in summary.findings], "accent"),
            ("Seeds broken", _first_broken(summary.findings), "bad"),
        ][len(summary.findings) == summary.seeds.broken :]
        lines = (_arrivals(name, np.array(when) / size, end, tone) for name, when, tone in moments)
        yield counts("Seeds broken", "If it still climbs, search for longer.", *lines)
    if len(times) < 2:
        return
    if np.isfinite(history.covered).any() and summary.coverage:
        note = "Targets of {criterion}, out of {total:,}.".format(**summary.coverage)
        yield counts("Coverage", note, Line("Covered", times, history.covered, "good"))
    closest = np.where((history.closest > 0) & (history.closest < 1e300), history.closest, np.nan)
    if np.isfinite(closest).any():
        y = Axis.logarithmic(np.nanmin(closest), np.nanmax(closest))
        note = "Of the nearest goal still open. It rises as goals are met."
        yield Chart("Distance to failing", x, y, [Line("Distance", times, closest, "warn")], note)
    note = "Inputs kept for being new, or closer to failing."
    yield counts("Corpus", note, Line("Corpus", times, history.corpus_size))
    moments_apart = np.linspace(0, history.seconds[-1], min(len(times), _RATE_POINTS))
    done = np.interp(moments_apart, np.r_[0, history.seconds], np.r_[0, history.executions])
    if moments_apart[1] > 0:
        rates = np.diff(done) / moments_apart[1]
        line = Line("Rate", moments_apart / size, np.r_[rates, rates[-1]], stepped=True)
        yield counts("Rate", "Executions per second.", line)


def _first_broken(findings: Sequence[Finding]) -> list[float]:
    latest_first = sorted(findings, key=lambda each: -each.seconds)
    return list({each.seed: each.seconds for each in latest_first}.values())


def _arrivals(label: str, moments: np.ndarray, end: float, tone: str) -> Line:
    times = np.linspace(0, end, 400)
    counts = np.searchsorted(np.sort(moments.clip(max=end)), times, side="right")
    turns = np.r_[True, np.diff(counts[:-1]) != 0, True]
    return Line(label, times[turns], counts[turns], tone, stepped=True)


def stages(payoff: Mapping[str, Mapping[str, int]]) -> list[Stage]:
    """List the stages that ran, the most fruitful first."""
    found = [Stage(name, **counts) for name, counts in payoff.items()]
    found.sort(key=lambda each: (-each.findings, -each.admitted, -each.executions))
    return [each for each in found if each.executions]
