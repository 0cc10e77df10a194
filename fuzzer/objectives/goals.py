"""The goals of the NaN objective: each is one way to fail, with a distance and its slope."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf
from typing import Protocol

from fuzzer.graph import Op
from fuzzer.graph.guards import kept_elements
from fuzzer.graph.narrow import OVERFLOWS_AT
from fuzzer.graph.regions import FullyMasked, Region, Tails, Zero
from fuzzer.graph.risks import Risk, Risks
from fuzzer.graph.summaries import EXTREMES, LEAST_SIZE, UNMASKED
from fuzzer.objectives.summarising import Need, whole_or_summary
from mutators.device import Array, Batch, Device, flat

ORDINARY = 1 / 4
"""The share of an exponent's range that is no sign of overflow: up to 4e9 in float32."""


class Goal(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def needs(self) -> Sequence[Need]:
        """What `distance` reads. `slopes` reads each of these tensors whole."""

    def distance(self, tensors: Batch) -> Array: ...

    def slopes(self, tensors: Batch) -> Iterator[tuple[str, Array]]:
        """Give the distance's slope in each tensor, to a positive factor."""


@dataclass(frozen=True, eq=False)
class InvalidOperand:
    """Drive an operand into its invalid region, in any turn of a loop."""

    turns: Sequence[Risk]
    risks: Risks
    device: Device

    @property
    def name(self) -> str:
        label = self.risks.graph.labels[self.turns[0].op]
        return f"condition on {label}" if self.turns[0].step.is_condition else label

    @property
    def needs(self) -> list[Need]:
        needs: list[Need] = []
        for risk in self.turns:
            guards = self.risks.guards_of(risk)
            is_alone = not (guards or risk.partners)
            pairs = (risk.operand, risk.region), (risk.pre_activation, risk.pre_activation_region)
            needs += [(t, _summary_for(region) if is_alone else None) for t, region in pairs]
            needs += [(tensor, None) for tensor in (*risk.partners, *(g.condition for g in guards))]
        return needs

    def distance(self, tensors: Batch) -> Array:
        return self._least([self._pushed(risk, tensors) for risk in self.turns])

    def is_reached(self, tensors: Batch, distance: Array) -> Array:
        """Whether the operand itself is invalid, which its pre-activation shows only roughly."""
        if any(risk.pre_activation != risk.operand for risk in self.turns):
            distance = self._least(
                [self._margins(r, r.operand, r.region, tensors) for r in self.turns]
            )
        return distance <= 0

    def slopes(self, tensors: Batch) -> Iterator[tuple[str, Array]]:
        margins = [self._pushed(risk, tensors) for risk in self.turns]
        least = self._least(margins)
        # Near a margin of 1e-30, a slope of 1 underflows on the way back, and 1e30 overflows.
        size = self.device.xp.clip(least, 1e-36, 1.0) ** -0.5
        for risk, own in zip(self.turns, margins, strict=True):
            chosen = (own == _along(least, own)) * _along(size, own)
            for tensor in filter(self.risks.is_float, (risk.pre_activation, *risk.partners)):
                yield tensor, risk.pre_activation_region.slopes(tensors[tensor], chosen)

    def _pushed(self, risk: Risk, tensors: Batch) -> Array:
        return self._margins(risk, risk.pre_activation, risk.pre_activation_region, tensors)

    def _margins(self, risk: Risk, tensor: str, region: Region, tensors: Batch) -> Array:
        values = whole_or_summary(tensors, tensor, kind := _summary_for(region))
        if kind == UNMASKED and tensor not in tensors:
            return self.device.xp.sum(flat(values), axis=1, keepdims=True)
        if not self.risks.is_float(tensor):  # PyTorch takes the log of an integer.
            values = self.device.cast(values, "float32")
        margins = sum((region.margins(tensors[t]) for t in risk.partners), region.margins(values))
        if (guards := self.risks.guards_of(risk)) and margins.shape == values.shape:
            margins = kept_elements(margins, guards, tensors, inf, surely=False)
        return margins

    def _least(self, margins: list[Array]) -> Array:
        xp, (first, *later) = self.device.xp, (self.device.row_min(flat(m)) for m in margins)
        # The turns after a failure are NaN.
        return reduce(lambda a, b: xp.where((b < a) | xp.isnan(a), b, a), later, first)


@dataclass(frozen=True, eq=False)
class Overflow:
    """Grow whichever of some tensors is nearest to overflow, for the input at hand."""

    name: str
    tensors: Sequence[str]
    risks: Risks
    device: Device
    ordinary: float = ORDINARY

    @property
    def needs(self) -> list[Need]:
        return [(t, None if self.risks.masks.get(t) else EXTREMES) for t in self.tensors]

    def distance(self, tensors: Batch) -> Array:
        """Give how often they can double before they overflow; infinite if they are ordinary."""
        return self.device.xp.min(self._headrooms(tensors), axis=0)

    def slopes(self, tensors: Batch) -> Iterator[tuple[str, Array]]:
        xp, rooms = self.device.xp, self._headrooms(tensors)
        nearest = rooms == xp.min(rooms, axis=0)
        for place, tensor in enumerate(self.tensors):
            values = unmasked(self.risks, tensor, tensors, self.device)
            largest = xp.abs(values) == xp.max(xp.abs(values), axis=1, keepdims=True)
            yield tensor, -xp.sign(values) * (largest & nearest[place][:, None])

    def _headrooms(self, tensors: Batch) -> Array:
        xp, rooms = self.device.xp, []
        for tensor in self.tensors:
            values = unmasked(self.risks, tensor, tensors, self.device)
            largest = -self.device.row_min(-xp.abs(values))
            doublings, most = xp.log2(largest + 1), self.risks.info[tensor].limits.maxexp
            rooms.append(xp.where(doublings > most * self.ordinary, most - doublings, inf))
        return xp.stack(rooms)


@dataclass(frozen=True, eq=False)
class MaskOverflow:
    """Lower a masked row of scores until each of its sums with the mask is -inf in float16."""

    name: str
    op: Op
    risks: Risks
    device: Device

    @property
    def tensors(self) -> Sequence[str]:
        return self.op.inputs

    @property
    def needs(self) -> list[Need]:
        return [(tensor, None) for tensor in self.tensors]

    def distance(self, tensors: Batch) -> Array:
        return self.device.row_min(flat(self.device.xp.sum(self._room(tensors), axis=-1)))

    def slopes(self, tensors: Batch) -> Iterator[tuple[str, Array]]:
        xp, room = self.device.xp, self._room(tensors)
        rows = xp.sum(room, axis=-1, keepdims=True)
        chosen = (rows == _along(self.device.row_min(flat(rows)), rows)) & (room > 0)
        for tensor in self.risks.graph.varying.intersection(self.tensors):
            if tensors[tensor].shape == room.shape:
                yield tensor, xp.astype(chosen, room.dtype)

    def _room(self, tensors: Batch) -> Array:
        terms = [tensors[name] for name in self.tensors]
        rank = max(term.ndim for term in terms)
        aligned = (t.reshape(len(t), *[1] * (rank - t.ndim), *t.shape[1:]) for t in terms)
        return self.device.xp.clip(sum(aligned, OVERFLOWS_AT), 0.0, None)


def unmasked(risks: Risks, name: str, tensors: Batch, device: Device) -> Array:
    """Give a tensor's flat rows, with zero for the infinities that it holds on purpose."""
    values = flat(whole_or_summary(tensors, name, EXTREMES))
    for mask in sorted(risks.masks.get(name, ())):
        values = device.xp.where(values == mask, 0.0, values)
    return values


def _summary_for(region: Region) -> str | None:
    """Give the kind of summary that shows how near a tensor is to the region."""
    if region == Zero():
        return LEAST_SIZE
    return {Tails: EXTREMES, FullyMasked: UNMASKED}.get(type(region))


def _along(per_row: Array, like: Array) -> Array:
    return per_row.reshape(-1, *[1] * (like.ndim - 1))
