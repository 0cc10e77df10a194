"""The checks that compare one output on two sides: two models, two inputs, or a seed's label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.objectives import WHIMS, Results
from fuzzer.objectives.subject import Subject
from fuzzer.outputs.detection import APPEARS, CHANGES, VANISHES, Detections, Matches
from fuzzer.outputs.heads import CERTAIN, Head, Probabilities, Scores, Values
from fuzzer.outputs.measures import ROUNDING, Decisions, Differences, Gap, Measure
from mutators.device import Array, Batch, Device, flat

SEED = -1
"""In place of a run's number: the facts of the row's seed."""
_LARGEST_DEFAULT = 0.1  # Of the output's spread, so that a broken model cannot excuse itself.
_MOST_COLUMNS = 16


@dataclass(frozen=True)
class Side:
    name: str
    run: int
    head: Head
    has_gradients: bool = False

    def read(self, results: Results) -> Array:
        if self.run != SEED:
            # Several checks read each output, so the reading joins the run's tensors.
            tensors, key = results[self.run], f"({type(self.head).__name__}) {self.head.name}"
            if key not in tensors:
                tensors[key] = self.head.read(tensors)
            return tensors[key]
        kept = results[SEED][self.head.name]
        if isinstance(self.head, Scores):
            return self.head.device.cast(self.head.one_hot(kept), "float32") * CERTAIN
        return kept


def as_fact(head: Head, tensors: Batch, device: Device) -> np.ndarray:
    """What a `SEED` side needs to keep of a seed's outputs."""
    values = device.fetch(head.read(tensors))
    return values.argmax(axis=-1).astype(np.int32) if isinstance(head, Scores) else values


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
    def has_slopes(self) -> bool:
        sloped = [side.has_gradients for side in (self.first, self.second) if side.run != SEED]
        if isinstance(self.measure, Decisions):
            return any(sloped) or bool(self.surrogate)
        return isinstance(self.measure, Differences) and all(sloped)

    def gap(self, results: Results) -> Gap:
        return self.measure.gap(
            self.first.read(results), self.second.read(results), results[0].get(WHIMS)
        )

    def slopes(self, results: Results, chosen: Array) -> Iterator[tuple[int, Batch]]:
        found = self.measure.slopes(
            self.first.read(results), self.second.read(results), results[0].get(WHIMS)
        )
        if not (found and self.has_slopes):
            return
        sides = (self.first, self.second)
        stand_in = next((side for side in sides if side.has_gradients), self.surrogate)
        for side, slope in zip(sides, found, strict=True):
            carrier = side if side.has_gradients else stand_in
            if side.run == SEED or not carrier or slope is None:
                continue
            if self.device.compiles or bool(self.device.xp.any(slope != 0)):
                slope = slope * chosen.reshape(-1, *[1] * (slope.ndim - 1))
                yield carrier.run, carrier.head.slopes(slope, results[carrier.run])

    def details(self, results: Results) -> dict[str, Any]:
        sides = (self.first, self.second)
        details = self.measure.details(*(self.device.fetch(side.read(results)) for side in sides))
        answers = [{"of": s.name} | a for s, a in zip(sides, details["answers"], strict=True)]
        return (
            {"effect": "difference", "output": self.first.head.name}
            | details
            | {"answers": answers}
        )


@dataclass(frozen=True)
class Overflowed:
    """The second side's output is not finite where the first's is."""

    first: Side
    second: Side
    device: Device
    has_slopes = False
    is_pure = True

    def gap(self, results: Results) -> Gap:
        xp = self.device.xp
        lost = ~xp.isfinite(flat(self.second.read(results)))
        if not self.device.is_host or lost.any():
            lost = lost & xp.isfinite(flat(self.first.read(results)))
        excess = self.device.cast(self.device.row_any(lost), "float32") * 2 - 1
        return Gap(excess, 0 * excess)

    def slopes(self, results: Results, chosen: Array) -> Iterator[tuple[int, Batch]]:
        return iter(())

    def details(self, results: Results) -> dict[str, Any]:
        return {"effect": "output", "outputs": [self.second.head.name]}


def comparable(heads: Sequence[Head], numerically: bool) -> Sequence[Head]:
    """The same output of each side, with scores read as numbers if that is asked for."""
    scores = [head for head in heads if isinstance(head, Scores)]
    if not (numerically and scores):
        return heads
    if len({(head.are_probabilities, head.width) for head in scores}) > 1:
        return list(map(Probabilities, scores))
    return [Values(head.name, head.device, (head.width,)) for head in scores]


def wants_numbers(subject: Subject, heads: Sequence[Head]) -> bool:
    """A tolerance that no output would use is meant for the scores."""
    return subject.aim.tolerance is not None and all(isinstance(head, Scores) for head in heads)


def measures_for(
    subject: Subject,
    key: str,
    head: Head,
    samples: tuple[Array, Array | None],
    *,
    is_twin: bool = False,
    target: int | None = None,
) -> dict[str, Measure]:
    """By what goes wrong. `samples` are the two sides' readings of the unchanged seeds; with no
    second, the input is compared with its own seed."""
    device, least = subject.model.device, subject.aim.min_margin or 0.0
    first, second = (None if each is None else device.fetch(each) for each in samples)
    assert first is not None
    if isinstance(head, Detections):
        return {way: Matches(way, least) for way in (VANISHES, APPEARS, CHANGES)}
    if isinstance(head, Scores):
        noise = subject.settled(f"noise {key}", lambda: _noise(first, second)) if is_twin else None
        return {"another class": Decisions(head, least, target, noise)}
    tolerance: Any = subject.aim.tolerance
    if tolerance is None and getattr(head, "are_whole", False):
        tolerance = 0.5
    elif tolerance is None:
        tolerance = subject.settled(f"tolerance {key}", lambda: _tolerance(first, second))
    kind = "float64" if device.is_host else "float32"
    return {
        "another value": Differences(
            device, device.put(np.maximum(tolerance, least, dtype=kind)[None]).reshape(-1)
        )
    }


def describe(head: Head, measures: dict[str, Measure], device: Device) -> str:
    text = f"{head.name}: {head.meaning}"
    if isinstance(head, Scores) and not head.are_probabilities:
        text += " (if they are not, give --task regression)"
    if isinstance(measure := next(iter(measures.values())), Differences):
        ends = dict.fromkeys(f"{end(device.fetch(measure.tolerance)):.3g}" for end in (min, max))
        text += f", within a tolerance of {' to '.join(ends)}"
    return text


def differing(
    head: Head, measures: dict[str, Measure], first: Array, second: Array, device: Device
) -> np.ndarray:
    """Which rows give different answers, by however little."""
    one, other = device.fetch(first), device.fetch(second)
    ways = [flat(np.isfinite(one) != np.isfinite(other)).any(axis=1)]
    if isinstance(head, Scores):
        ways.append((one.argmax(axis=-1) != other.argmax(axis=-1)).any(axis=1))
    else:
        ways += [device.fetch(m.gap(first, second, None).excess) > 0 for m in measures.values()]
    return np.any(ways, axis=0)


def _noise(first: np.ndarray, second: np.ndarray | None) -> float:
    """How much the lead of the best class over the next usually differs."""
    assert second is not None
    top = np.argsort(first, axis=-1)[..., -2:]
    leads = [np.diff(np.take_along_axis(each, top, axis=-1)) for each in (first, second)]
    differences = abs(leads[0] - leads[1])
    # Rounded probabilities say nothing of a class that is far behind.
    seen = differences[np.isfinite(differences) & (leads[1] < 30)]
    return max(float(seen.mean()) if seen.size else 0.1, 10 * ROUNDING)


def _tolerance(first: np.ndarray, second: np.ndarray | None) -> list[float]:
    """Twice the largest difference on the seeds, within limits set by the output's own scale."""
    axis = 0 if first.shape[1] <= _MOST_COLUMNS else None
    finite = np.isfinite(first)
    size = abs(first).max(axis=axis, where=finite, initial=0)
    spread = first.max(axis, where=finite, initial=-np.inf) - first.min(
        axis, where=finite, initial=np.inf
    )
    largest = _LARGEST_DEFAULT * np.where(spread > 0, spread, np.where(size > 0, size, 1))
    seen = largest
    if second is not None:
        differences = abs(first - second)
        seen = 2 * differences.max(axis=axis, where=np.isfinite(differences), initial=0)
    least = ROUNDING * np.maximum(size, 1e-2 * max(size.max(), 1e-3))
    return [float(f"{each:.2g}") for each in np.ravel(np.maximum(np.minimum(seen, largest), least))]
