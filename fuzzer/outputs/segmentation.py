"""A class for each pixel, compared by the share of the confident pixels that change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.outputs.choices import (
    CLASS,
    LEAD,
    MOST_LEAD,
    as_choices,
    as_logits,
    best_and_lead,
    in_leads,
    lead_cotangent,
    one_hot,
    way_to_overturn,
)
from fuzzer.outputs.limits import Limited, Limits, TaskHead
from fuzzer.outputs.measures import Gap
from mutators.device import Array, Batch, flat

OTHER_PIXELS, CLASS_VANISHES = "other pixels", "a class vanishes"
FIRST, LAST, MASK, LABELS = "classes first", "classes last", "yes or no", "labels"
_SMALLEST_OBJECT, _SMALLEST_SHARE = 16, 1e-3  # In confident pixels, and as a share of the map.
_LOST = 0.9
_CACHED = 1 << 16  # Pixels that stay in a core's cache while their classes pass.


@dataclass(frozen=True, eq=False)
class Segments(TaskHead):
    """Read as a choice for each pixel. The channels of a `MASK` are decisions of their own."""

    layout: str
    width: int
    """How many classes there are."""
    size: tuple[int, ...]
    """Of the map, on the seeds."""
    are_probabilities: bool
    classes: Sequence[Any] = ()

    @property
    def meaning(self) -> str:
        kinds = {MASK: "yes or no", LABELS: "a class"}
        what = kinds.get(self.layout, f"one of {self.width:,} classes")
        return f"{what} for each of {' x '.join(map(str, self.size)) or 1} pixels"

    @property
    def form(self) -> object:
        return self.size

    def read(self, tensors: Batch) -> Array:
        device, xp, values = self.device, self.device.xp, tensors[self.name]
        if self.layout == LABELS:
            labels = device.cast(flat(values), "float32")
            return as_choices(labels, xp.full_like(labels, MOST_LEAD), device)
        if self.layout == MASK:
            values = flat(values)
            if self.are_probabilities:
                values = as_logits(values, xp) - as_logits(1 - values, xp)
            return as_choices(values > 0, abs(values), device)
        scores = self._scores(tensors)
        if not device.is_host or scores.shape[1] < _CACHED // 16:
            return best_and_lead(scores, self.are_probabilities, device)
        found = np.empty((*scores.shape[:2], 2), np.float32)
        for row, start in np.ndindex(len(scores), -(-scores.shape[1] // _CACHED)):
            some = row, slice(start * _CACHED, (start + 1) * _CACHED)
            found[some] = best_and_lead(scores[some], self.are_probabilities, device)
        return found

    def cotangents(self, slope: Array, tensors: Batch) -> Batch:
        xp, values, slope = self.device.xp, tensors[self.name], slope[..., LEAD]
        if self.layout == LABELS:
            return {}
        if self.layout == MASK:
            slope = slope.reshape(values.shape) * xp.sign(values - 0.5 * self.are_probabilities)
            if self.are_probabilities:
                slope = slope / xp.clip(values * (1 - values), 1e-7, None)
            return {self.name: slope}
        slope = lead_cotangent(slope, self._scores(tensors), self.are_probabilities, self.device)
        return {self.name: (slope.mT if self.layout == FIRST else slope).reshape(values.shape)}

    def measures(self, limits: Limits, is_one_input: bool) -> dict[str, Limited]:
        device, share = self.device, limits.labels if self.layout == LABELS else limits.pixels
        sure = 0 if self.layout == LABELS else limits.sure
        found: dict[str, Limited] = {OTHER_PIXELS: Changed(device, share, sure, self.classes)}
        if share > _SMALLEST_SHARE:
            found[CLASS_VANISHES] = Vanished(device, _LOST, sure, self.classes, self.width)
        return found

    def leads(self, tensors: Batch) -> Array | None:
        return None if self.layout == LABELS else self.read(tensors)[..., LEAD]

    def _scores(self, tensors: Batch) -> Array:
        """Give a view by row, pixel and class."""
        values = tensors[self.name]
        if self.layout == FIRST:
            return values.reshape(len(values), self.width, -1).mT
        return values.reshape(len(values), -1, self.width)


@dataclass(frozen=True)
class _OfPixels(Limited):
    sure: float
    classes: Sequence[Any]

    def _changes(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Mark the confident pixels, and those among them that change."""
        is_sure = first[..., LEAD] > self.sure
        return is_sure, is_sure & (first[..., CLASS] != second[..., CLASS])

    def _count(self, marks: Array) -> Array:
        return self.device.cast(self.device.xp.count_nonzero(marks, axis=1), "float32")

    def _commonest(self, first: np.ndarray, second: np.ndarray, changed: np.ndarray) -> Any:
        """Give the change that most of these pixels make."""
        pairs = np.column_stack([each[0, changed, CLASS] for each in (first, second)]).astype(int)
        kinds, counts = np.unique(pairs, axis=0, return_counts=True)
        numbers = kinds[counts.argmax()].tolist() if len(kinds) else [0, 0]
        names = (self.classes[n] if 0 <= n < len(self.classes) else n for n in numbers)
        details = {"answers": [{"class": name} for name in names], "pixels": len(pairs)}
        return details | self._stated


class Changed(_OfPixels):
    """More than a share of the pixels that the first is sure of have another class."""

    quantity = "share of changed pixels"
    takes_stand_in = True

    @property
    def rule(self) -> str:
        which = f"those that lead by over {self.sure:.3g} in logits" if self.sure else "them"
        return f"where {f'{100 * self.limit:.3g}%' if self.limit else 'none'} of {which} may change"

    def gap(self, first: Array, second: Array, restart_noise: Array | None) -> Gap:
        xp, (is_sure, changed) = self.device.xp, self._changes(first, second)
        # However few are left, a handful of pixels is no large share of the map.
        share = self._count(changed) / xp.clip(self._count(is_sure), first.shape[1] / 10, None)
        nearness, pixel = xp.mean(self._nearness(first, second), axis=1), 1 / first.shape[1]
        fails = share > self.limit
        excess = xp.where(fails, share, (share - self.limit - pixel) / (nearness + pixel))
        push = 1 / (share + (self.limit + pixel) * nearness + pixel**2)
        return Gap(excess, xp.where(fails, share, 0.0), push, share)

    def cotangents(
        self, first: Array, second: Array, restart_noise: Array | None
    ) -> tuple[Array, Array]:
        weights = self._nearness(first, second) ** 2
        raises, lowers = first[..., LEAD] <= self.sure, first[..., CLASS] == second[..., CLASS]
        return (
            in_leads(-weights * raises, first, self.device),
            in_leads(weights * lowers, second, self.device),
        )

    def details(self, first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
        return self._commonest(first, second, self._changes(first, second)[1][0])

    def _nearness(self, first: Array, second: Array) -> Array:
        """Count each pixel as 1 if it has changed, and as less the further it is from that."""
        return 1 / (1 + way_to_overturn(first, second, self.sure, self.device.xp))


@dataclass(frozen=True)
class Vanished(_OfPixels):
    """Nearly all the confident pixels of one class change, however small a share they are."""

    width: int

    quantity = "share of one class lost"

    @property
    def rule(self) -> str:
        return "and no class may vanish"

    def gap(self, first: Array, second: Array, restart_noise: Array | None) -> Gap:
        xp, lost = self.device.xp, self.device.xp.max(self._lost(first, second), axis=1)
        # Until a class starts to go, the search for changed pixels is the one to follow.
        excess = xp.where(lost > 0, lost - self.limit, -np.inf)
        return Gap(excess, xp.where(excess > 0, lost, 0.0), None, lost)

    def details(self, first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
        lost = self.device.fetch(self._lost(self.device.put(first), self.device.put(second)))
        is_lost = self._changes(first, second)[1][0] & (first[0, :, CLASS] == lost.argmax())
        return self._commonest(first, second, is_lost)

    def _lost(self, first: Array, second: Array) -> Array:
        """Give the share of each class that changes, or 0 if it has few pixels."""
        xp, (is_sure, changed) = self.device.xp, self._changes(first, second)
        classes = xp.clip(self.device.as_index(first[..., CLASS]), 0, self.width - 1)
        sizes, lost = (self._by_class(classes, marks) for marks in (is_sure, changed))
        is_object = sizes >= max(_SMALLEST_OBJECT, _SMALLEST_SHARE * first.shape[1])
        return xp.where(is_object, lost / xp.clip(sizes, 1.0, None), 0.0)

    def _by_class(self, classes: Array, marks: Array) -> Array:
        if self.device.is_host:
            rows = zip(classes, marks, strict=True)
            return np.array([np.bincount(c[m], minlength=self.width) for c, m in rows], np.float32)
        return self._count(one_hot(classes, self.width, self.device) & marks[..., None])
