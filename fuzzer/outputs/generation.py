"""Generated text and transcripts, compared by where they first depart.

What follows a departure continues another text, so it says nothing more about the model.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.outputs.choices import CLASS, LEAD, NOTHING, as_choices, first_true, widened
from fuzzer.outputs.limits import Limited, Limits, TaskHead
from fuzzer.outputs.measures import Gap
from fuzzer.outputs.tokens import OTHER_ODDS, Overturned, Wording
from mutators.device import HOST, Array, Batch, Device, flat

OTHER_TEXT = "other text"
_TOKENS_SHOWN, _CHARACTERS_SHOWN = 10, 40


@dataclass(frozen=True, eq=False)
class Generated(TaskHead):
    """Read as choices: of tokens, or of characters if the output `is_text`."""

    wording: Wording
    is_text: bool = False
    lead_output: str | None = None
    """The output that says how sure the model was of each token."""

    @property
    def tensors(self) -> tuple[str, ...]:
        return (self.name, self.lead_output) if self.lead_output else (self.name,)

    @property
    def meaning(self) -> str:
        return "generated text" if self.is_text or self.wording.decode else "generated tokens"

    @property
    def form(self) -> object:
        return self.is_text

    def read(self, tensors: Batch) -> Array:
        xp, written = self.device.xp, self.device.cast(flat(tensors[self.name]), "float32")
        if self.is_text:
            written = xp.where(written == 0, NOTHING, written)
        leads = flat(tensors[self.lead_output]) if self.lead_output else xp.zeros_like(written)
        return as_choices(written, leads, self.device)

    def cotangents(self, slope: Array, tensors: Batch) -> Batch:
        if not self.lead_output:
            return {}
        shape = tensors[self.lead_output].shape
        return {self.lead_output: slope[:, : shape[-1], LEAD].reshape(shape)}

    def measures(self, limits: Limits, is_one_input: bool) -> dict[str, Limited]:
        if self.lead_output:
            return {
                OTHER_TEXT: SureDeparture(self.device, limits.sure, self.wording, is_one_input),
                OTHER_ODDS: OtherLeads(self.device, limits.divergence, self.wording),
            }
        shown = _CHARACTERS_SHOWN if self.is_text else _TOKENS_SHOWN
        return {OTHER_TEXT: Departure(self.device, limits.text, self.wording, shown)}

    def leads(self, tensors: Batch) -> Array | None:
        reading = self.read(tensors)
        return reading[..., LEAD][reading[..., CLASS] >= 0] if self.lead_output else None


class SureDeparture(Overturned):
    """The second text departs from the first at a token that the first was sure of."""

    @property
    def rule(self) -> str:
        return f"which may first depart only at a token that led by {self.limit:.3g} or less"

    def details(self, first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
        return _departure(first, second, self.wording, _TOKENS_SHOWN) | self._stated

    def _pairs(self, first: Array, second: Array) -> tuple[Array, Array, Array]:
        return _up_to_departure(first, second, self.device)


@dataclass(frozen=True)
class OtherLeads(Limited):
    """Up to where they depart, one model is far surer of a token than the other.

    Only the two best tokens of each step are known, so the divergence is that of a coin.
    """

    wording: Wording

    quantity = "KL divergence"

    def gap(self, first: Array, second: Array, restart_noise: Array | None) -> Gap:
        return self._quadratic_gap(self.device.xp.max(self._each(first, second), axis=1))

    def details(self, first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
        device = self.device
        place = int(device.fetch(self._each(device.put(first), device.put(second))).argmax())
        answers = [
            self.wording.answer(each[CLASS]) | {"lead": round(float(each[LEAD]), 4)}
            for each in (widened(first, place + 1, HOST)[0, place], second[0, place])
        ]
        where = _place(second[0, :, CLASS], place, self.wording, _TOKENS_SHOWN)
        return {"answers": answers} | where | self._stated

    def _each(self, first: Array, second: Array) -> Array:
        xp, (held, _, is_compared) = self.device.xp, _up_to_departure(first, second, self.device)
        own = held[..., LEAD]
        theirs = xp.where(held[..., CLASS] == second[..., CLASS], 1, -1) * second[..., LEAD]
        surprise, other = (xp.logaddexp(0 * each, -each) for each in (own, theirs))
        divergences = other - surprise + (1 - xp.exp(-surprise)) * (theirs - own)
        return xp.where(is_compared, xp.clip(divergences, 0.0, None), 0.0)


@dataclass(frozen=True)
class Departure(Limited):
    """Two texts depart, and nothing shows how sure the model was. The earlier, the worse."""

    wording: Wording
    shown: int

    quantity = "share after the departure"

    @property
    def rule(self) -> str:
        allowed = f"which may depart in its last {self.limit:.0%}"
        return allowed if self.limit else "which has to stay the same"

    def gap(self, first: Array, second: Array, restart_noise: Array | None) -> Gap:
        device, xp = self.device, self.device.xp
        one, other = _written(first, second, device)
        places = device.put(np.arange(1, one.shape[1] + 1, dtype=np.float32))
        length = xp.max(places * ((one >= 0) | (other >= 0) | (one != other)), axis=1)
        shared = device.cast(first_true(one != other, device), "float32")
        size = xp.clip(length - shared, 0.0, None) / xp.clip(length, 1.0, None)
        fails = size > self.limit
        excess = xp.where(fails, size, size - 1 - self.limit)
        return Gap(excess, xp.where(fails, size, 0.0), 2 - size, size)

    def details(self, first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
        stated = self._stated if self.limit else {}
        return _departure(first, second, self.wording, self.shown) | stated


def _up_to_departure(first: Array, second: Array, device: Device) -> tuple[Array, Array, Array]:
    """Give the first's choice at each of the second's steps, its place, and whether the step is
    one that both reach by the same text."""
    xp, count = device.xp, second.shape[1]
    held = widened(first, count, device)[:, :count]
    places = device.put(np.tile(np.arange(count), (len(second), 1)))
    is_shared = places <= first_true(held[..., CLASS] != second[..., CLASS], device)[:, None]
    # A text may have no token for its end. What is added to it then counts by its own lead.
    has_ended = held[..., CLASS] < 0
    leads = xp.where(has_ended, second[..., LEAD], held[..., LEAD])
    is_written = ~has_ended | (second[..., CLASS] >= 0)
    matches = xp.clip(places, 0, first.shape[1] - 1)
    return as_choices(held[..., CLASS], leads, device), matches, is_shared & is_written


def _written(first: Array, second: Array, device: Device) -> list[Array]:
    count = max(first.shape[1], second.shape[1])
    return [widened(each, count, device)[..., CLASS] for each in (first, second)]


def _departure(
    first: np.ndarray, second: np.ndarray, wording: Wording, shown: int
) -> dict[str, Any]:
    """Give the text before the departure, and how each goes on."""
    one, other = (each[0] for each in _written(first, second, HOST))
    place = int((one != other).argmax())
    answers = [{"value": wording.text(each[place : place + shown])} for each in (one, other)]
    return {"answers": answers} | _place(one, place, wording, shown)


def _place(written: np.ndarray, place: int, wording: Wording, shown: int) -> dict[str, Any]:
    before = written[max(0, place - shown) : place]
    return {"position": place} | ({"after": wording.text(before)} if place else {})
