"""The checks that compare one output on two sides: two models, two inputs, or a seed's label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.objectives import READING, RESTART_NOISE, UNANSWERED, Results
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.outputs.choices import widened
from fuzzer.outputs.embedding import Cosine
from fuzzer.outputs.generation import Generated
from fuzzer.outputs.heads import CERTAIN, Head, Picked, Probabilities, Scores, Values
from fuzzer.outputs.limits import Limited
from fuzzer.outputs.measures import Decisions, Differences, Gap, Measure
from fuzzer.outputs.strings import WordDifferences
from fuzzer.outputs.tokens import BestTokens, Diverged, Scored, TokenOdds
from fuzzer.targets import FURTHER, RAISED
from mutators.device import HOST, Array, Batch, Device, flat

SEED = -1
"""In place of a run's number: the facts of the row's seed."""
_KEPT_POSITIONS = 1024


@dataclass(frozen=True)
class Side:
    name: str
    run: int
    head: Head
    has_gradients: bool = False

    def read(self, results: Results) -> Array:
        if self.run != SEED:
            # Several checks read each output, so the reading joins the run's tensors.
            tensors, key = results[self.run], f"{READING}{self._label}"
            if isinstance(self.head, TokenOdds):  # It is a view of them.
                return self.head.read(tensors)
            if key not in tensors:
                tensors[key] = self.head.read(tensors)
            return tensors[key]
        kept = results[SEED][self.head.name]
        if isinstance(self.head, Scores):
            return self.head.device.cast(self.head.one_hot(kept), "float32") * CERTAIN
        return kept

    @property
    def _label(self) -> str:
        return f"{type(self.head).__name__} of {self.head.name}"


def as_fact(head: Head, tensors: Batch, device: Device) -> np.ndarray:
    """Give what a `SEED` side needs to keep of a seed's outputs."""
    values = device.fetch(head.read(tensors))
    if isinstance(head, BestTokens | Generated):  # Each seed may have another length.
        return widened(values, _KEPT_POSITIONS, HOST)
    return values.argmax(axis=-1).astype(np.int32) if isinstance(head, Scores) else values


def seed_facts(heads: Sequence[Head], tensors: Batch, device: Device) -> Batch:
    """Give the fact of each head, and whether the seed has no answer to compare an input with."""
    is_lost = tensors[RAISED] > 0
    for head in heads:
        is_lost = is_lost | flat(~(device.fetch(tensors[head.tensors[0]]) < np.inf)).any(axis=1)
    return {head.name: as_fact(head, tensors, device) for head in heads} | {UNANSWERED: is_lost}


def needs_naming(heads: Sequence[Head], number: int) -> bool:
    """Say whether a cause has to say that it lies in this head.

    The only one with floats need not.
    """
    floats = {h.name for h in heads if not getattr(h, "are_whole", False) and h.name != FURTHER}
    return {heads[number].name} != (floats or {head.name for head in heads})


@dataclass(frozen=True)
class Compared:
    first: Side
    second: Side
    measure: Measure
    device: Device
    surrogate: Side | None = None
    """A model with gradients, which stands in for a side that has none."""
    is_pure = True

    @property
    def has_gradients(self) -> bool:
        sloped = [side.has_gradients for side in (self.first, self.second) if side.run != SEED]
        if isinstance(self.measure, Decisions) or getattr(self.measure, "takes_stand_in", False):
            return any(sloped) or bool(self.surrogate)
        return isinstance(self.measure, Differences | Cosine | Diverged) and all(sloped)

    @property
    def quantity(self) -> str | None:
        """The name of the `size` of its gaps, if they have one."""
        name = getattr(self.measure, "quantity", None)
        if isinstance(self.measure, Decisions) and self.first.run == SEED:
            name = name and "lead of another class"  # A seed's class is a label, and has no lead.
        return name and f"{name} in {self.first.head.name}"

    def gap(self, results: Results) -> Gap:
        return self.measure.gap(
            self.first.read(results), self.second.read(results), results[0].get(RESTART_NOISE)
        )

    def cotangents(self, results: Results, chosen: Array) -> Iterator[tuple[int, Batch]]:
        found = self.measure.cotangents(
            self.first.read(results), self.second.read(results), results[0].get(RESTART_NOISE)
        )
        if not (found and self.has_gradients):
            return
        sides = (self.first, self.second)
        stand_in = next((side for side in sides if side.has_gradients), self.surrogate)
        for side, slope in zip(sides, found, strict=True):
            carrier = side if side.has_gradients else stand_in
            if side.run == SEED or not carrier or slope is None:
                continue
            if self.device.compiles or bool(self.device.xp.any(slope != 0)):
                slope = slope * chosen.reshape(-1, *[1] * (slope.ndim - 1))
                yield carrier.run, carrier.head.cotangents(slope, results[carrier.run])

    def details(self, results: Results) -> dict[str, Any]:
        sides = (self.first, self.second)
        details = self.measure.details(*(self._fetched(side.read(results)) for side in sides))
        answers = [{"of": s.name} | a for s, a in zip(sides, details["answers"], strict=True)]
        return (
            {"effect": "difference", "output": self.first.head.name}
            | details
            | {"answers": answers}
        )

    def _fetched(self, reading: Array) -> Array:
        fetch = self.device.fetch
        return Scored(*map(fetch, reading)) if isinstance(reading, Scored) else fetch(reading)


@dataclass(frozen=True)
class Pair:
    """Two sides whose numbers a campaign reports on, whether or not they are judged."""

    first: Side
    second: Side

    @property
    def name(self) -> str:
        head = self.first.head
        is_converted = isinstance(head, Probabilities) and not head.scores.are_probabilities
        return f"the probabilities of {head.name}" if is_converted else head.name

    def largest_differences(self, results: Results, device: Device) -> Array:
        """Give each row's."""
        negated = self.first.read(results) - self.second.read(results)
        if device.is_host:
            np.negative(np.abs(negated, out=negated), out=negated)  # With no new array.
            if np.isfinite(least := device.row_min(negated)).all():
                return abs(least)
        negated = -abs(negated)
        return abs(device.row_min(device.xp.where(negated > -np.inf, negated, 0.0)))


def as_numbers(heads: Sequence[Head]) -> list[Head]:
    """Give the same output of each side, with scores read as numbers."""
    scores = [head for head in heads if isinstance(head, Scores)]
    forms = {(head.are_probabilities, head.width, head.order, type(head)) for head in scores}
    if len(forms) > 1:
        return list(map(Probabilities, scores))
    if not scores or isinstance(scores[0], Picked):
        return list(heads)
    return [
        Values(
            h.name, h.device, (h.width,), padding=h.padding, are_probabilities=h.are_probabilities
        )
        for h in scores
    ]


def comparable(heads: Sequence[Head], numerically: bool) -> Sequence[Head]:
    return as_numbers(heads) if numerically else heads


def wants_numbers(context: ObjectiveContext, heads: Sequence[Head]) -> bool:
    """Say whether `--tolerance` is meant for the scores, as no other output would use it."""
    has_numbers = any(isinstance(head, Values) and not head.are_whole for head in heads)
    is_used = has_numbers or not any(isinstance(head, Scores) for head in heads)
    return context.options.tolerance is not None and not is_used


def describe(head: Head, measures: dict[str, Measure], device: Device) -> str:
    text = f"{head.name}: {head.meaning}"
    if isinstance(head, Scores) and head.is_guess and not head.are_probabilities:
        text += " (if they are not, give --task regression)"
    if isinstance(head, Values) and head.is_guess:
        text += " (if they are logits, give --task classification)"
    text += "".join(f", {each.rule}" for each in measures.values() if isinstance(each, Limited))
    if isinstance(measure := next(iter(measures.values())), WordDifferences):
        text += ", less the numbers in it"
    if type(measure) is Differences:
        ends = dict.fromkeys(f"{end(device.fetch(measure.tolerance)):.3g}" for end in (min, max))
        text += f", within a tolerance of {' to '.join(ends)}"
        text += ", or of rounding noise" if measure.noise_width else ""
    return text


def differing(
    head: Head, measures: dict[str, Measure], first: Array, second: Array, device: Device
) -> np.ndarray:
    """Mark the rows that give different answers, by however little."""
    if isinstance(head, Scores):
        one, other = device.fetch(first), device.fetch(second)
        return (one.argmax(axis=-1) != other.argmax(axis=-1)).any(axis=1)
    gaps = (measure.gap(first, second, None) for measure in measures.values())
    return np.any([device.fetch(gap.excess) > 0 for gap in gaps], axis=0)
