"""Scores for a token or a tag at each position of a sequence, compared where it is not padded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fuzzer.outputs.choices import (
    CLASS,
    LEAD,
    NOTHING,
    as_logits,
    best_and_lead,
    first_true,
    in_leads,
    lead_cotangent,
    one_hot,
    taken,
    way_to_overturn,
)
from fuzzer.outputs.heads import softmax
from fuzzer.outputs.limits import Limited, Limits, TaskHead
from fuzzer.outputs.measures import OVERTURNED_LEAD, Gap, soft_inverse
from fuzzer.outputs.padding import Padding
from mutators.device import Array, Batch, Device

ANOTHER_TOKEN, OTHER_ODDS = "another token", "other odds"
GIVEN = 2
"""The place in a reading of the token that the model was given there."""
_CACHED = 1 << 17  # Numbers that stay in a core's cache over several passes.
_LEAST_LOGIT = -1e4
_TOKENS_SHOWN = 12
_SOFTNESS = 0.1  # In logits.


@dataclass(frozen=True)
class Wording:
    """Writes a model's tokens and classes for people."""

    decode: Callable[[Sequence[int]], str] | None = None
    classes: Sequence[Any] = ()

    def text(self, tokens: np.ndarray) -> str:
        ids = [int(token) for token in tokens if token >= 0]
        return repr(self.decode(ids) if self.decode else ids)

    def answer(self, number: float) -> dict[str, Any]:
        if 0 <= number < len(self.classes):
            return {"class": self.classes[int(number)]}
        return {"token": self.text(np.array([number])) if self.decode else int(number)}

    def place(self, tokens: np.ndarray, position: int) -> dict[str, Any]:
        """Give a position, with the text up to it."""
        before = tokens[max(0, position + 1 - _TOKENS_SHOWN) : position + 1]
        return {"position": position} | ({"after": self.text(before)} if self.decode else {})


@dataclass(frozen=True, eq=False)
class _TokenScores(TaskHead):
    width: int
    are_probabilities: bool
    padding: Padding | None
    wording: Wording

    @property
    def tensors(self) -> tuple[str, ...]:
        return (self.name, self.padding.source) if self.padding else (self.name,)

    @property
    def form(self) -> object:
        return self.width

    def _scores(self, tensors: Batch) -> "Scored":
        scores = self.device.cast(tensors[self.name], "float32")
        scores = scores.reshape(len(scores), -1, self.width)
        if self.padding:
            return Scored(scores, self.padding.tokens(tensors))
        return Scored(scores, self.device.put(np.zeros(scores.shape[:2], int)))


class Scored(NamedTuple):
    scores: Array
    """By row, position and class."""
    given: Array
    """The token at each position, or `NOTHING`."""


class BestTokens(_TokenScores):
    """Read as choices, each with the token that was `GIVEN` there."""

    @property
    def meaning(self) -> str:
        return f"the best of {self.width:,} at each {'unpadded ' * bool(self.padding)}position"

    def read(self, tensors: Batch) -> Array:
        device, (scores, given) = self.device, self._scores(tensors)
        best = partial(best_and_lead, are_probabilities=self.are_probabilities, device=device)
        found = _at_positions(best, given >= 0, [scores], (2,), device)
        return device.xp.concat([found, device.cast(given, "float32")[..., None]], axis=-1)

    def cotangents(self, slope: Array, tensors: Batch) -> Batch:
        scores = self._scores(tensors).scores
        slope = lead_cotangent(slope[..., LEAD], scores, self.are_probabilities, self.device)
        return {self.name: slope.reshape(tensors[self.name].shape)}

    def measures(self, limits: Limits, is_one_input: bool) -> dict[str, Limited]:
        return {ANOTHER_TOKEN: Overturned(self.device, limits.sure, self.wording, is_one_input)}

    def leads(self, tensors: Batch) -> Array:
        reading = self.read(tensors)
        return reading[..., LEAD][reading[..., GIVEN] >= 0]


class TokenOdds(_TokenScores):
    """Read as `Scored` logits, which are not copied."""

    @property
    def meaning(self) -> str:
        return "their probabilities"

    def read(self, tensors: Batch) -> Scored:
        scores, given = self._scores(tensors)
        logits = as_logits(scores, self.device.xp) if self.are_probabilities else scores
        return Scored(logits, given)

    def cotangents(self, slope: Array, tensors: Batch) -> Batch:
        if self.are_probabilities:
            slope = slope / self.device.xp.clip(self._scores(tensors).scores, 1e-12, None)
        return {self.name: slope.reshape(tensors[self.name].shape)}

    def measures(self, limits: Limits, is_one_input: bool) -> dict[str, Limited]:
        return {OTHER_ODDS: Diverged(self.device, limits.divergence, self.wording, is_one_input)}


@dataclass(frozen=True)
class _AlongSequence(Limited):
    wording: Wording
    is_one_input: bool

    def _aligned(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Give, for each token of the second sequence, its place in the first, and whether it has
        one.

        An edit shifts what follows it, so two inputs share only their common start and end.
        """
        device, xp = self.device, self.device.xp
        places = device.put(np.tile(np.arange(second.shape[1]), (len(second), 1)))
        last = first.shape[1] - 1

        def at(wanted: Array) -> Array:
            found = taken(first, xp.clip(wanted, 0, last), device)
            return xp.where((wanted >= 0) & (wanted <= last), found, NOTHING)

        if self.is_one_input:
            return xp.clip(places, 0, last), (at(places) >= 0) & (second >= 0)
        starts = [first_true(each >= 0, device)[:, None] for each in (first, second)]
        lengths = [xp.sum(device.as_index(each >= 0), axis=1)[:, None] for each in (first, second)]
        from_start = places + starts[0] - starts[1]
        from_end = from_start + lengths[0] - lengths[1]
        edited = [(at(each) != second) & (second >= 0) for each in (from_start, from_end)]
        is_before = places < first_true(edited[0], device)[:, None]
        is_after = places > xp.max(xp.where(edited[1], places, -1), axis=1, keepdims=True)
        matches = xp.clip(xp.where(is_before, from_start, from_end), 0, last)
        return matches, (is_before | is_after) & (second >= 0)


class Overturned(_AlongSequence):
    """At some position, the second picks another token than one that the first is sure of."""

    quantity = OVERTURNED_LEAD
    takes_stand_in = True

    @property
    def rule(self) -> str:
        return f"which has to stay where it leads by over {self.limit:.3g} in logits"

    def gap(self, first: Array, second: Array, restart_noise: Array | None) -> Gap:
        xp, (overturned, ways, reaches, _) = self.device.xp, self._contests(first, second)
        size = xp.max(overturned, axis=1)
        fails, push = size > self.limit, soft_inverse(xp.max(reaches, axis=1), _SOFTNESS, xp)
        excess = xp.where(fails, size - self.limit, -xp.min(ways, axis=1))
        return Gap(excess, xp.where(fails, size, 0.0), push, size)

    def cotangents(
        self, first: Array, second: Array, restart_noise: Array | None
    ) -> tuple[Array, Array]:
        device, xp = self.device, self.device.xp
        overturned, ways, reaches, matches = self._contests(first, second)
        fails = xp.max(overturned, axis=1) > self.limit
        place = xp.argmax(xp.where(fails[:, None], reaches, -ways), axis=1)
        match = taken(matches, place, device)
        one, other = taken(first, match, device), taken(second, place, device)
        raises, lowers = fails | (one[:, LEAD] <= self.limit), one[:, CLASS] == other[:, CLASS]
        return (
            -in_leads(one_hot(match, first.shape[1], device) & raises[:, None], first, device),
            in_leads(one_hot(place, second.shape[1], device) & lowers[:, None], second, device),
        )

    def details(self, first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
        found = self._contests(self.device.put(first), self.device.put(second))
        overturned, _, _, matches = (self.device.fetch(each)[0] for each in found)
        place = int(overturned.argmax())
        answers = [
            self.wording.answer(each[CLASS]) | {"lead": round(float(each[LEAD]), 4)}
            for each in (first[0, matches[place]], second[0, place])
        ]
        return {"answers": answers} | self.wording.place(second[0, :, GIVEN], place) | self._stated

    def _pairs(self, first: Array, second: Array) -> tuple[Array, Array, Array]:
        """Give the first's choice for each of the second's positions, its place, and whether the
        two are compared."""
        matches, is_compared = self._aligned(first[..., GIVEN], second[..., GIVEN])
        return taken(first, matches, self.device), matches, is_compared

    def _contests(self, first: Array, second: Array) -> tuple[Array, Array, Array, Array]:
        """Give for each position the lead that is overturned, the way to failing, the lead that
        is within reach, and the place in the first reading."""
        xp, (held, matches, is_compared) = self.device.xp, self._pairs(first, second)
        differs = held[..., CLASS] != second[..., CLASS]
        # While the second agrees, half of its lead has to go, and the first's shrinks with it.
        reaches = held[..., LEAD] - 2 * xp.where(differs, 0.0, second[..., LEAD])
        return (
            xp.where(is_compared & differs, held[..., LEAD], 0.0),
            xp.where(is_compared, way_to_overturn(held, second, self.limit, xp), np.inf),
            xp.where(is_compared, reaches, -np.inf),
            matches,
        )


class Diverged(_AlongSequence):
    """At some position, the second's probabilities lie far from the first's."""

    quantity = "KL divergence"

    def gap(self, first: Scored, second: Scored, restart_noise: Array | None) -> Gap:
        return self._quadratic_gap(self.device.xp.max(self._each(first, second)[0], axis=1))

    def cotangents(
        self, first: Scored, second: Scored, restart_noise: Array | None
    ) -> tuple[Array, Array]:
        device, xp = self.device, self.device.xp
        match, place = self._worst(first, second)
        one, other = (
            self._shifted(taken(each.scores, at, device))
            for each, at in ((first, match), (second, place))
        )
        own, theirs, errors = softmax(one, xp), softmax(other, xp), one - other
        slope = own * (errors - xp.sum(own * errors, axis=1, keepdims=True))
        return (
            one_hot(match, first.given.shape[1], device)[..., None] * -slope[:, None],
            one_hot(place, second.given.shape[1], device)[..., None] * (own - theirs)[:, None],
        )

    def details(self, first: Scored, second: Scored) -> dict[str, Any]:
        """Show the token that adds most to the divergence."""
        device = self.device
        both = (Scored(*map(device.put, each)) for each in (first, second))
        match, place = (int(device.fetch(each)[0]) for each in self._worst(*both))
        own, theirs = softmax(first.scores[0, match], np), softmax(second.scores[0, place], np)
        token = ((own - theirs) * (as_logits(own, np) - as_logits(theirs, np))).argmax()
        answers = [
            self.wording.answer(token) | {"probability": round(float(each[token]), 6)}
            for each in (own, theirs)
        ]
        return {"answers": answers} | self.wording.place(second.given[0], place) | self._stated

    def _worst(self, first: Scored, second: Scored) -> tuple[Array, Array]:
        divergences, matches = self._each(first, second)
        place = self.device.xp.argmax(divergences, axis=1)
        return taken(matches, place, self.device), place

    def _each(self, first: Scored, second: Scored) -> tuple[Array, Array]:
        """Give the divergence at each of the second's positions, and its place in the first."""
        device, (matches, is_compared) = self.device, self._aligned(first.given, second.given)
        is_in_step = self.is_one_input and first.scores.shape == second.scores.shape
        own = first.scores if is_in_step else taken(first.scores, matches, device)
        found = _at_positions(self._divergence, is_compared, [own, second.scores], (), device)
        return device.xp.where(is_compared, device.xp.clip(found, 0.0, None), 0.0), matches

    def _divergence(self, first: Array, second: Array) -> Array:
        xp, first, second = self.device.xp, self._shifted(first), self._shifted(second)
        weights = xp.exp(first)
        total, theirs = xp.sum(weights, axis=-1), xp.sum(xp.exp(second), axis=-1)
        return xp.sum(weights * (first - second), axis=-1) / total + xp.log(theirs / total)

    def _shifted(self, logits: Array) -> Array:
        """Make the best logit 0, and those of barred tokens finite."""
        shifted = logits - self.device.xp.max(logits, axis=-1, keepdims=True)
        return self.device.clip(shifted, _LEAST_LOGIT, 0.0)


def _at_positions(
    function: Callable[..., Array],
    is_wanted: Array,
    tables: Sequence[Array],
    shape: tuple[int, ...],
    device: Device,
) -> Array:
    """Sum up each position's scores in an array of this `shape`.

    The host skips the positions that are not wanted, and takes the others a few at a time.
    """
    if not device.is_host:
        return function(*tables)
    found, (rows, places) = np.zeros((*is_wanted.shape, *shape), np.float32), is_wanted.nonzero()
    step = max(1, _CACHED // tables[0].shape[-1])
    for start in range(0, len(rows), step):
        some = rows[start : start + step], places[start : start + step]
        found[some] = function(*(table[some] for table in tables))
    return found
