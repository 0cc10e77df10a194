"""How far two readings of one output are from differing in a way that matters."""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from fuzzer.outputs.heads import CERTAIN, Scores, softmax
from fuzzer.strict import json_number
from mutators.device import Array, Device

ROUNDING = 1e-4
"""Relative to a value: what other kernels or another batch size cannot change it by."""
TINY = 1e-30
_NEAR_BOUNDARY = 30  # In units of the noise between two models.
_CLEAR = 100  # In units of rounding.
_HUGE = 1e15  # Its square stays finite in float32.
_MASK = 1e4  # What converters write in place of an infinity, at the least.
_SMALLEST_OBJECT = 4
OVERTURNED_LEAD = "overturned lead"
_CACHED_NUMBERS = (
    1 << 16
)  # Compared at a time, so that the many passes over them stay in the cache.
_SURE = 100.0  # In logits.
_NOISE_RMS, _NOISE_PEAK = 3.0, 16.0
"""Noise may have an RMS of this many tolerances, and peaks of this many times its median."""


class Gap(NamedTuple):
    excess: Array
    """Per row: positive if it fails, and else minus the distance to failing."""
    margin: Array
    """How badly a row fails."""
    push: Array | None = None
    """A distance that goes on falling as the margin grows."""
    size: Array | None = None
    """How far a row differs, failing or not, in the measure's `quantity`."""


class Measure(Protocol):
    def gap(self, first: Array, second: Array, restart_noise: Array | None) -> Gap: ...

    def cotangents(
        self, first: Array, second: Array, restart_noise: Array | None
    ) -> tuple[Array, Array] | None:
        """Give the slope of the distance in each reading that it depends on."""

    def details(self, first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
        """Describe one row: `answers`, one for each reading, and whatever else explains the
        failure."""


def soft_inverse(reach: Array, softness: float, xp: Any) -> Array:
    """Give a distance that is about `-reach` far below 0, and falls as its inverse above."""
    root = (xp.sqrt(reach**2 + 4 * softness**2) + abs(reach)) / 2
    return xp.where(reach > 0, softness**2 / root, root)


class _Contest(NamedTuple):
    """Per row and decision: the first reading's class against its rival."""

    held: Array
    rival: Array
    """Both one-hot."""
    first_lead: Array
    """Of the held class, in the first reading."""
    second_lead: Array
    """Of the rival, in the second."""
    differ: Array
    rounding: Array


@dataclass(frozen=True)
class Decisions:
    """The second reading picks another class than the first."""

    scores: Scores
    min_margin: float = 0.0
    target: int | None = None
    noise: float | None = None
    """If the second is a twin: how far its logits usually lie from the first's. A twin's answer
    counts however weakly it is held, and the margin is the first's confidence alone."""
    tie_fails: bool = False
    """Whether the second fails by having no preference, where the first clearly has one."""
    is_strict: bool = False
    """Whether any other class fails, even between two ties."""
    exact_tie_fails: bool = False
    """Whether another class fails if it wins an exact tie, as among a forest's votes."""

    @property
    def quantity(self) -> str | None:
        return OVERTURNED_LEAD if self.scores.has_margins and not self.is_strict else None

    def gap(self, first: Array, second: Array, restart_noise: Array | None) -> Gap:
        xp, contest = self.scores.device.xp, self._contest(first, second, restart_noise)
        excess, margin = self._excess(contest)
        size, push = xp.max(xp.where(contest.differ, margin, 0.0), axis=1), None
        if self.noise:
            reach = contest.first_lead + 2 * xp.clip(contest.second_lead, None, 0.0)
            push = soft_inverse(reach, self.noise, xp)
            push = xp.min(xp.where(reach > -_NEAR_BOUNDARY * self.noise, push, np.inf), axis=1)
        margin = xp.max(xp.where(excess > 0, margin, 0.0), axis=1)
        return Gap(xp.max(excess, axis=1), margin, push, size)

    def cotangents(
        self, first: Array, second: Array, restart_noise: Array | None
    ) -> tuple[Array, Array]:
        contest, toward, _ = self._closest(first, second, restart_noise)
        if self.noise:
            return -toward, None
        # Most of the effort goes to whichever reading is not yet where it has to be.
        is_behind = (contest.second_lead < contest.first_lead)[..., None]
        weight = self.scores.device.cast(is_behind, "float32") / 2
        return toward * (1 - weight), -toward * (0.5 + weight)

    def ridge(self, first: Array, second: Array) -> tuple[Array, Array, Array]:
        """Give each reading's lead of one class over another, and its slope in either reading.

        The two classes are taken in a fixed order, so the leads change sign at the boundary.
        """
        xp = self.scores.device.xp
        contest, toward, _ = self._closest(first, second, None)
        is_later = xp.argmax(contest.rival * 1, axis=-1) > xp.argmax(contest.held * 1, axis=-1)
        toward = xp.where(is_later[..., None], toward, -toward)
        return xp.sum(first * toward, axis=(1, 2)), xp.sum(second * toward, axis=(1, 2)), toward

    def details(self, first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
        device = self.scores.device
        contest, _, closest = self._closest(device.put(first), device.put(second), None)
        decision = int(device.fetch(closest)[0])
        answers = []
        for logits in (first[0, decision], second[0, decision]):
            answer = {"class": self.scores.class_name(int(logits.argmax()))}
            if logits.max() < CERTAIN and self._shows_odds:
                answer["probability"] = round(float(softmax(logits, np).max()), 6)
            answers.append(answer)
        details: dict[str, Any] = {"answers": answers}
        is_tie = bool(device.fetch(contest.second_lead <= contest.rounding)[0, decision])
        if self.noise or (is_tie and self.tie_fails):
            details["tie"] = is_tie
        return details | ({"cell": decision} if self.scores.shape[0] > 1 else {})

    @property
    def _shows_odds(self) -> bool:
        """Logits that were moved to a threshold of the model's own give no probability."""
        scores = self.scores
        return scores.threshold is None and not (scores.pick and scores.pick.codes is None)

    def _excess(self, contest: _Contest) -> tuple[Array, Array]:
        xp = self.scores.device.xp
        needed = xp.clip(contest.rounding, self.min_margin, None)
        if self.is_strict:
            return xp.where(contest.differ, 1.0, -1.0), xp.clip(contest.first_lead, 0.0, _SURE)
        if not self.noise:
            margin = xp.minimum(contest.first_lead, contest.second_lead)
            if self.tie_fails:
                is_clear = contest.first_lead > _CLEAR * contest.rounding
                is_tie = contest.differ & (contest.second_lead <= contest.rounding)
                margin = xp.where(is_clear & is_tie, contest.first_lead, margin)
            if self.exact_tie_fails and not self.min_margin:
                wins_tie = contest.differ & (contest.second_lead == 0)
                return xp.where(wins_tie, ROUNDING, margin - needed), margin
            return margin - needed, margin
        apart = (contest.first_lead + abs(contest.second_lead)) / 2 + self.noise
        fails = contest.differ & (contest.first_lead > needed)
        return xp.where(fails, contest.first_lead, -apart), contest.first_lead

    def _closest(
        self, first: Array, second: Array, restart_noise: Array | None
    ) -> tuple[_Contest, Array, Array]:
        """Give the contest, the way from the held class to the rival in the closest decision, and
        that decision's number."""
        device, contest = self.scores.device, self._contest(first, second, restart_noise)
        closest = device.xp.argmax(self._excess(contest)[0], axis=1)
        is_closest = closest[:, None] == device.put(np.arange(first.shape[1]))
        toward = device.cast(contest.rival, "float32") - device.cast(contest.held, "float32")
        return contest, toward * is_closest[..., None], closest

    def _contest(self, first: Array, second: Array, restart_noise: Array | None) -> _Contest:
        xp, one_hot = self.scores.device.xp, self.scores.one_hot
        held, choice = xp.argmax(first, axis=-1), xp.argmax(second, axis=-1)
        differ = held != choice
        if self.target is not None:
            rival = xp.full_like(held, self.target)
            held = xp.argmax(xp.where(one_hot(rival), -np.inf, second), axis=-1)
        else:
            # Rounded probabilities leave many rivals level; the first reading tells them apart.
            appeal = second + 0.01 * first
            if restart_noise is not None:
                numbers = self.scores.device.put(np.arange(1, first.shape[-1] + 1, dtype="f"))
                spread = xp.std(xp.clip(second, -100.0, 100.0), axis=-1, keepdims=True)
                appeal = appeal + spread * xp.sin(restart_noise[:, None, None] * 1e3 * numbers)
            runner_up = xp.argmax(xp.where(one_hot(held), -np.inf, appeal), axis=-1)
            rival = xp.where(differ, choice, runner_up)

        starts = np.arange(0, prod(first.shape), first.shape[-1]).reshape(held.shape)
        starts = self.scores.device.put(starts)

        def at(logits: Array, classes: Array) -> Array:
            return logits.reshape(-1)[starts + classes]  # Far quicker than `take_along_axis`.

        held_logit = at(second, held)
        first_lead = at(first, held) - at(first, rival)
        if self.target is not None:
            first_lead = xp.full_like(first_lead, CERTAIN)
        rounding = ROUNDING * xp.clip(
            abs(xp.max(first if self.noise else second, axis=-1)), 1.0, None
        )
        second_lead = at(second, rival) - held_logit
        return _Contest(one_hot(held), one_hot(rival), first_lead, second_lead, differ, rounding)


@dataclass(frozen=True)
class Differences:
    """Some number differs by more than its tolerance. Padded positions, which are NaN, never do."""

    device: Device
    tolerance: Array
    """One for all the numbers of a row, or one for each."""
    relative: Array | None = None
    """The same, as a share of the first reading. The larger of the two counts."""
    noise_width: int = 0
    """If rounding noise is excused: the length of the runs of numbers that share its level."""
    spared: int = 0
    """How many numbers of a row may differ."""
    background: float = 0.0
    """The commonest value of a map with `spared` numbers. The rest may not all be lost."""

    def gap(self, first: Array, second: Array, restart_noise: Array | None) -> Gap:
        rows = max(1, _CACHED_NUMBERS // max(first.shape[1], 1))
        if not self.device.is_host or len(first) <= rows:
            return self._gap(first, second, restart_noise)
        blocks = [slice(start, start + rows) for start in range(0, len(first), rows)]
        gaps = [
            self._gap(first[b], second[b], None if restart_noise is None else restart_noise[b])
            for b in blocks
        ]
        return Gap(*(np.concatenate(each) for each in zip(*(g[:3] for g in gaps), strict=True)))

    def _gap(self, first: Array, second: Array, restart_noise: Array | None) -> Gap:
        xp, (errors, shares) = self.device.xp, self._shares(first, second, restart_noise)
        worst = xp.max(shares, axis=1)
        if self.spared:
            is_few = xp.sum(self.device.cast(shares > 1, "int32"), axis=1) <= self.spared
            worst = xp.where(is_few & ~self._is_erased(first, shares > 1), 0.0, worst)
        margin = xp.zeros_like(worst)
        if not self.device.is_host or (worst > 1).any():
            margin = xp.max(xp.where(shares > 1, abs(errors), 0.0), axis=1)
        return Gap(worst - 1, margin, 1 / (1 + xp.clip(worst, 0.0, None)))

    def cotangents(
        self, first: Array, second: Array, restart_noise: Array | None
    ) -> tuple[Array, Array]:
        xp, (_, shares) = self.device.xp, self._shares(first, second, restart_noise)
        way = xp.where(second == first, 1.0, xp.sign(second - first))
        way = xp.where(shares < 0, -way, way)
        is_worst = xp.argmax(shares, axis=1)[:, None] == self.device.put(np.arange(first.shape[1]))
        slope = xp.where(is_worst & xp.isfinite(way), way, 0.0)
        return slope, -slope

    def details(self, first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
        errors, shares = map(
            self.device.fetch, self._shares(*map(self.device.put, (first, second)))
        )
        # The number that gives the margin, or else the one that is closest to failing.
        element = int(np.where(shares > 1, 1 + abs(errors.astype(float)), shares).argmax())
        known = np.nan_to_num(first, posinf=0, neginf=0)
        tolerances = self.device.fetch(self._tolerances(self.device.put(known)))
        details = {
            "answers": [{"value": json_number(each[0, element])} for each in (first, second)],
            "tolerance": float(f"{np.broadcast_to(tolerances, first.shape)[0, element]:.6g}"),
        }
        return details | ({"cell": element} if first.shape[1] > 1 else {})

    def _is_erased(self, first: Array, differs: Array) -> Array:
        """Mark the rows in which nearly all of a small object differs."""
        is_object = first != self.background
        size, lost = (
            self.device.xp.sum(self.device.cast(each, "int32"), axis=1)
            for each in (is_object, is_object & differs)
        )
        return (size > max(self.spared / 10, _SMALLEST_OBJECT)) & (lost > 0.9 * size)

    def _tolerances(self, first: Array, least: float = 0.0) -> Array:
        if self.relative is None:
            return self.tolerance + least
        return self.device.xp.maximum(self.relative * abs(first), self.tolerance + least)

    def _shares(
        self, first: Array, second: Array, restart_noise: Array | None = None
    ) -> tuple[Array, Array]:
        xp, errors, known = self.device.xp, second - first, first
        counts = first.shape[1]
        if not (self.device.is_host and np.isfinite(errors).all()):
            # A NaN is a cause apart. An infinity is a mask, which both sides must have.
            is_masked = xp.isinf(first) | xp.isinf(second)
            first, second = (
                xp.where(is_masked, xp.clip(each, -_MASK, _MASK), each) for each in (first, second)
            )
            errors = second - first
            is_compared = xp.isfinite(errors) & ~(is_masked & (errors == 0))
            errors, known = xp.where(is_compared, errors, 0.0), xp.where(is_compared, first, 0.0)
            counts = xp.clip(xp.sum(self.device.cast(is_compared, "float32"), axis=1), 1.0, None)
        tolerances = self._tolerances(known, TINY)
        if self.noise_width:
            scaled, known = (
                xp.clip(self.device.cast(each / tolerances, "float32"), -_HUGE, _HUGE)
                for each in (errors, known)
            )
            shares = self._beyond_noise(scaled, known, counts)
        else:
            shares = abs(errors) / tolerances
        if restart_noise is not None:  # A restart wants the second to be higher, or lower.
            is_unwanted = (restart_noise[:, None] > 0) & (
                (second > first) != (restart_noise[:, None] > 0.5)
            )
            shares = xp.where(is_unwanted & (shares <= 1), -shares, shares)
        return errors, shares

    def _beyond_noise(self, errors: Array, values: Array, counts: Array) -> Array:
        """Give each error as a share of what rounding noise excuses.

        Among many numbers, some rounding error always passes the tolerance. So an error counts only
        if it stands out from its neighbours, or if the row's errors are no noise: too large, or all
        one way, or in step with the values. Both are in tolerances, and `counts` of them
        in each row are compared.
        """
        xp = self.device.xp

        def mean_product(left: Array, right: Array) -> Array:
            return xp.einsum("rn,rn->r", left, right) / counts

        gain = mean_product(errors, values) / xp.sqrt(mean_product(values, values) + TINY)
        drift = xp.maximum(abs(xp.einsum("rn->r", errors) / counts), abs(gain))
        whole = xp.maximum(drift, xp.sqrt(mean_product(errors, errors)) / _NOISE_RMS)[:, None]
        runs = abs(errors).reshape(len(errors), -1, self.noise_width)
        ranked = xp.sort(runs, axis=-1)
        level, largest = ranked[..., self.noise_width // 2], xp.max(ranked[..., -1], axis=1)
        as_peaks = 1 / xp.clip(_NOISE_PEAK * level, 1.0, None)
        factors = xp.maximum(as_peaks, whole / (largest[:, None] + TINY))
        return (runs * factors[..., None]).reshape(errors.shape)
