"""Run a test set through a model once, a batch at a time, and keep what the criteria need."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from corpus.novelty import FaissIndex, squared_distances
from fuzzer.criteria.criteria import NONE, Criterion, Profile
from fuzzer.criteria.groups import slabs
from fuzzer.criteria.neurons import Neurons
from fuzzer.processes.phases import phase
from fuzzer.targets.model import Model
from mutators.device import Batch, row_count, take_rows

_DEFAULT_RADIUS = 0.5  # Of the vectors' spread.
_CLUSTERED_AT_ONCE = 512
_RIVALS = 256


def stream(model: Model, inputs: Batch, names: Iterable[str], size: int) -> Iterator[Batch]:
    names = tuple(dict.fromkeys(names))
    with phase("Measuring", count := row_count(inputs)) as measuring:
        for start in range(0, count, size):
            yield model.run(take_rows(inputs, slice(start, start + size)), names)
            measuring.advance(min(size, count - start))


def profile_of(model: Model, neurons: Neurons, inputs: Batch, size: int) -> Profile:
    profile = Profile.empty(neurons.count)
    for tensors in stream(model, inputs, neurons.after, size):
        profile = profile.including(neurons.values(tensors))
    return profile


class Spool:
    """A table of float32 that grows on disk."""

    def __init__(self) -> None:
        self._file, self._width = tempfile.TemporaryFile(), 0  # noqa: SIM115

    def append(self, rows: np.ndarray) -> None:
        self._width = rows.shape[1]
        self._file.write(np.ascontiguousarray(rows, np.float32).data)

    def table(self) -> np.ndarray:
        with self._file:
            self._file.flush()
            return np.asarray(np.memmap(self._file, np.float32, "r")).reshape(-1, self._width)


def spread_radius(vectors: np.ndarray) -> float:
    spread = np.sqrt(
        sum(slab.var(axis=0).sum() * len(slab) for slab in slabs(vectors)) / len(vectors)
    )
    return float(f"{_DEFAULT_RADIUS * spread:.2g}")


def count_clusters(vectors: np.ndarray, radius: float) -> int:
    """By a campaign's rule: a vector is new if no earlier one lies within the radius."""
    index, count = FaissIndex(vectors.shape[1]), 0
    for start in range(0, len(vectors), _CLUSTERED_AT_ONCE):
        fresh = np.array(vectors[start : start + _CLUSTERED_AT_ONCE])
        fresh = fresh[index.gaps(fresh, radius) > radius] if count else fresh
        if len(fresh):
            near = np.triu(squared_distances(*[fresh.astype(float)] * 2) <= radius**2, 1)
            is_new = np.ones(len(fresh), bool)
            for row in np.flatnonzero(near.any(axis=1)):
                is_new &= ~(near[row] & is_new[row])
            index.add(fresh[is_new])
            count += int(is_new.sum())
    return count


def select(values: np.ndarray, criteria: Sequence[Criterion], most: int) -> list[int]:
    """Rows that cover the most, chosen greedily. `criteria` start empty, and end with their cover.

    Each criterion weighs the same, however many targets it has.
    """

    def gains(rows: np.ndarray) -> np.ndarray:
        found = ((each, each.targets(rows)) for each in criteria)
        return np.sum(
            [((c != NONE) & ~each.hit[c]).sum(axis=1) / len(each.hit) for each, c in found], 0
        )

    # A gain only falls, so an old one is a bound, and few rows need to be asked again.
    bounds, chosen = np.concatenate([gains(slab) for slab in slabs(values)]), list[int]()
    while len(chosen) < most and bounds.max() > 0:
        rivals = np.argpartition(-bounds, min(_RIVALS, len(bounds)) - 1)[:_RIVALS]
        bounds[rivals] = gains(values[rivals])
        if (best := int(bounds.argmax())) in rivals and bounds[best] > 0:
            chosen.append(best)
            for each in criteria:
                each.add(values[[best]])
    return chosen
