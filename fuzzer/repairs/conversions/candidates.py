"""Make conversions, measure their error, and find the cheapest one within a given error."""

import math
import time
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from fuzzer.errors import InputError
from fuzzer.processes.phases import phase
from fuzzer.repairs.conversions.converter import Converter, Layer
from fuzzer.repairs.conversions.sensitivity import sensitivities
from fuzzer.repairs.probe import BROKEN, Probe, relative_error
from fuzzer.targets.int8 import converting
from mutators.device import Batch

_SENSITIVITY_SECONDS = 45.0
_LEAST_MEASUREMENTS, _MOST_PRUNED = 12, 16


@dataclass(frozen=True)
class Plan:
    recipe: str
    kept: frozenset[str] = frozenset()
    covers_findings: bool = False
    """Whether the calibration has what the search found, beside the seeds."""


class Candidates:
    def __init__(
        self, converter: Converter, probe: Probe, seeds: list[Batch], folder: Path, most: float
    ) -> None:
        """`seeds` are the feeds to calibrate on. `most` is the share that may be kept in float."""
        self._converter, self._probe, self._most = converter, probe, most
        self._layers = {each.name: each for each in converter.layers}
        self._paths = (folder / f"{number}{converter.suffix}" for number in count())
        self._seeds = self._with_findings = seeds
        self._seconds = 0.0
        self.sensitivity: dict[str, float] = {}
        self.errors: dict[Plan, float] = {}
        """Of each plan that was measured on the present feeds."""

    def measure_on(self, seeds: Sequence[Batch], findings: Sequence[Batch]) -> None:
        self._feeds, self._with_findings = [*seeds, *findings], [*self._seeds, *findings]
        self._expected = self._probe.answers(self._probe.original, self._feeds)
        self.errors = {}

    def make(self, plan: Plan) -> tuple[Any, Path]:
        """Give the model, and the file that stands for it."""
        calibration, path = (
            self._with_findings if plan.covers_findings else self._seeds,
            next(self._paths),
        )
        with converting(self._probe.model.name, self._converter.precision, path.parent):
            return self._converter.convert(plan.recipe, plan.kept, calibration, path), path

    def error(self, plan: Plan) -> float:
        if plan not in self.errors:
            self.errors[plan] = self._measure(plan)
        return self.errors[plan]

    def share(self, kept: Collection[str]) -> float:
        """Give the share of the weights or of the arithmetic in these layers, whichever is more."""
        return max(self.shares(kept))

    def shares(self, kept: Collection[str]) -> tuple[float, float]:
        layers, everything = [self._layers[name] for name in kept], self._layers.values()
        weights = sum(each.weights for each in layers) / (sum(e.weights for e in everything) or 1)
        work = sum(e.arithmetic for e in layers) / (sum(e.arithmetic for e in everything) or 1)
        return weights, work

    def affordable(self, names: Sequence[str], kept: frozenset[str] = frozenset()) -> list[str]:
        """Take each layer in turn, beside those that are `kept`, if the limit has room for it."""
        taken: list[str] = []
        for name in names:
            if name not in kept and self.share({*kept, *taken, name}) <= self._most:
                taken.append(name)
        return taken

    def cheapest(self, plan: Plan, error: float) -> Plan:
        """Keep more layers than `plan` does, to come within `error`, or else as near as can be."""
        ranked = self.affordable(self._ranked(plan), plan.kept)

        def with_first(number: int) -> Plan:
            return replace(plan, kept=plan.kept.union(ranked[:number]))

        with phase("Choosing the layers to keep"):
            high = 1
            while high < len(ranked) and self.error(with_first(high)) > error:
                high *= 2
            lengths = range(high // 2 + 1, min(high, len(ranked)))
            place = bisect_left(lengths, True, key=lambda n: self.error(with_first(n)) <= error)
            best = with_first(lengths.start + place)
            return self._pruned(best, plan.kept, error) if self.error(best) <= error else best

    def _pruned(self, plan: Plan, needed: frozenset[str], error: float) -> Plan:
        """Convert the kept layers that turn out not to matter, the costliest first."""
        added = sorted(plan.kept - needed, key=lambda name: (-self._cost(self._layers[name]), name))
        for name in added[: min(_MOST_PRUNED, self._measurements // 4)] if added[1:] else ():
            if self.error(smaller := replace(plan, kept=plan.kept - {name})) <= error:
                plan = smaller
        return plan

    def _ranked(self, plan: Plan) -> list[str]:
        """Order the layers by the squared error that keeping each removes, for its cost."""
        names = [name for name in self._layers if name not in plan.kept]

        def error_of(converted: Sequence[str]) -> float:
            return self._measure(replace(plan, kept=frozenset(self._layers).difference(converted)))

        total = self.error(plan)
        if not self.sensitivity or total >= BROKEN > max(map(self._known, names), default=0):
            self.sensitivity |= sensitivities(names, error_of, total, self._measurements)
        gains = {n: self._known(n) ** 2 / self._cost(self._layers[n]) for n in names}
        return sorted(filter(gains.get, names), key=lambda name: -gains[name])

    def _known(self, name: str) -> float:
        return self.sensitivity.get(name, 0.0)

    def _cost(self, layer: Layer) -> float:
        """Even a layer with no work costs the conversions on each side of it."""
        return sum(self.shares([layer.name])) + 0.1 / len(self._layers)

    @property
    def _measurements(self) -> int:
        return max(_LEAST_MEASUREMENTS, math.floor(_SENSITIVITY_SECONDS / self._seconds))

    def _measure(self, plan: Plan) -> float:
        """A plan that the converter or the runtime refuses is as bad as one that overflows."""
        started = time.perf_counter()
        try:
            model, path = self.make(plan)
            error = relative_error(self._expected, self._probe.answers(model, self._feeds))
            path.unlink()
        except InputError:
            error = BROKEN
        self._seconds = time.perf_counter() - started
        return error
