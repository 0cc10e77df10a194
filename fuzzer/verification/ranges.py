"""Enclose all violations in a few boxes, for any model and any oracle.

Samples say where violations lie, and so where to cut. Only proofs take anything out of a box.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from fuzzer.verification.deadline import Deadline, Undecided
from fuzzer.verification.extents import Extent, Steps

_MOST_BOXES = 8
_MOSTLY = 0.8
"""A box of which this much violates is not cut further."""
_LEAST_GAIN = 0.02
"""A cut must promise to clear this much of what the boxes hold."""
_MOST_WITNESSED_VALUES = 20_000

Probe = Callable[[Extent], np.ndarray | None]
"""A violating row in the box, or None if it is proved that there is none. It may be `Undecided`."""
Sampler = Callable[[Extent, np.ndarray | None], tuple[np.ndarray, np.ndarray]]
"""Random rows in the box that meet the condition, and whether each violates. If a row is given,
each differs from it in one column."""


@dataclass(frozen=True, eq=False)
class Enclosure:
    extent: Extent
    share: float | None
    """Of the sampled rows; None if none met the condition."""
    witnesses: np.ndarray
    """The steps of violating rows."""


@dataclass
class Encloser:
    steps: Steps
    probe: Probe
    sample: Sampler
    deadline: Deadline
    is_resolved: bool = True
    """False once a probe was undecided, which leaves a box wider than it need be."""

    def enclose(self, witness: np.ndarray) -> list[Enclosure]:
        everything = np.ones(len(self.steps.column), bool)
        boxes = [self._shrunk(everything, self.steps.of(witness[None]))]
        cuts_of = cache(lambda box: list(self._cuts(box)))
        while len(boxes) < _MOST_BOXES and self.deadline.left:
            cuts = [(*cut, box) for box in boxes for cut in cuts_of(box)]
            gain, side, box = max(cuts, key=lambda cut: cut[0], default=(0, None, None))
            total = sum(self.steps.volume(each.extent) for each in boxes)
            if side is None or box is None or gain <= _LEAST_GAIN * total:
                break
            column = self.steps.column[side[0]]
            rest = np.setdiff1d(np.flatnonzero(box.extent & (self.steps.column == column)), side)
            boxes.remove(box)
            for half in (side, rest):
                inside = box.witnesses[np.isin(box.witnesses[:, column], half)]
                boxes.append(self._shrunk(self.steps.only(box.extent, half), inside))
        return sorted(boxes, key=lambda box: -self.steps.volume(box.extent) * (box.share or 0))

    def _shrunk(self, extent: Extent, witnesses: np.ndarray) -> Enclosure:
        """The least box that can be proved to hold all of this one's violations."""
        steps, extent = self.steps, extent.copy()
        found = [witnesses, self._sampled(extent)[0]]
        needed, explores = steps.hull(np.concatenate(found)), True
        for column in range(len(steps.is_named)):
            if not (self.deadline.left or self.is_resolved):
                break
            for doubtful in self._doubtful(extent, needed, column):
                while len(doubtful := doubtful[extent[doubtful] & ~needed[doubtful]]):
                    # The outer half: a proof takes it away, and a violation keeps the inner too.
                    is_ordered = steps.is_ordered[doubtful[0]]
                    tried = doubtful[: -(-len(doubtful) // 2)] if is_ordered else doubtful
                    try:
                        row = self.probe(steps.only(extent, tried))
                    except Undecided:
                        needed[doubtful], self.is_resolved = True, False
                        continue
                    if row is None:
                        extent[tried] = False
                        continue
                    # A float on an edge lies in two steps.
                    place = steps.of(row[None]).clip(*steps.ends(steps.only(extent, tried)))
                    found.append(place)
                    needed |= steps.hull(np.append(place, np.flatnonzero(needed)))
                    if explores and (extent & ~needed).any():
                        # A rare violation's neighbours often violate too, and need no probe.
                        found.append(self._sampled(extent, row)[0])
                        wider = steps.hull(np.append(found[-1], np.flatnonzero(needed)))
                        needed, explores = needed | wider, (wider & ~needed).sum() > 1
        more, share = self._sampled(extent)
        witnesses = np.concatenate([*found, more])
        return Enclosure(extent, share, witnesses[extent[witnesses].all(axis=1)])

    def _doubtful(self, extent: Extent, needed: Extent, column: int) -> Iterator[np.ndarray]:
        """Steps that no known violation needs: each side from the outside in, then the rest."""
        own = np.arange(*self.steps.starts[column : column + 2])
        ordered = own[self.steps.is_ordered[own] & extent[own]]
        yield ordered[~np.logical_or.accumulate(needed[ordered])]
        yield ordered[::-1][~np.logical_or.accumulate(needed[ordered[::-1]])]
        yield own[~self.steps.is_ordered[own]]

    def _sampled(
        self, extent: Extent, near: np.ndarray | None = None
    ) -> tuple[np.ndarray, float | None]:
        rows, violates = self.sample(extent, near)
        kept = rows[violates][: max(_MOST_WITNESSED_VALUES // rows.shape[1], 100)]
        steps = self.steps.of(kept).clip(*self.steps.ends(extent))
        return steps, float(violates.mean()) if len(rows) else None

    def _cuts(self, box: Enclosure) -> Iterator[tuple[float, np.ndarray]]:
        """Per column, the best cut: the volume that it may clear, and the steps on one side."""
        if (box.share or 0) >= _MOSTLY:
            return
        witnesses, (first, last) = box.witnesses, self.steps.ends(box.extent)
        widths, volume = last - first + 1, self.steps.volume(box.extent)

        def shares(rows: np.ndarray) -> np.ndarray:
            """The box's share in the hull of the first row, of the first two, and so on."""
            spans = np.maximum.accumulate(rows) - np.minimum.accumulate(rows) + 1
            # A few rows span less than the set that they were drawn from.
            spans = spans * (1 + 2 / np.arange(1, len(rows) + 1))[:, None]
            return np.minimum(spans / widths, 1).prod(axis=1)

        for column in np.flatnonzero(widths > 1).tolist():
            rows = witnesses[witnesses[:, column].argsort(kind="stable")]
            left = shares(rows)[:-1] + shares(rows[::-1])[::-1][1:]
            left[np.diff(rows[:, column]) == 0] = np.inf
            if len(left) and left.min() < 1:
                side = np.arange(first[column], rows[left.argmin(), column] + 1)
                yield (1 - left.min()) * volume, side[box.extent[side]]
