"""Changes to a recording after which a model should give the same answer."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fuzzer.errors import InputError, as_input_error
from fuzzer.objectives.relations import Step
from mutators import sound
from mutators.device import HOST, Batch, flat
from mutators.domain import Domain, SoundDomain

_Change = Callable[[np.ndarray, SoundDomain, float], np.ndarray]


@dataclass(frozen=True)
class _Transform:
    change: _Change
    amount: float
    unit: str
    most: float
    has_negative: bool = False
    is_geometric: bool = False
    """Whether it moves the sound in time."""


def _noisy(rows: np.ndarray, space: SoundDomain, ratio: float) -> np.ndarray:
    # Always the same noise, so that a finding replays.
    return sound.noisy(rows, ratio, np.random.default_rng(0).standard_normal(space.size, "f"))


SOUND_TRANSFORMS = {
    "gain": _Transform(lambda rows, _, decibels: sound.gained(rows, decibels), 6, " dB", 120, True),
    "noise": _Transform(_noisy, 30, " dB down", 120),
    "clipping": _Transform(lambda rows, _, decibels: sound.clipped(rows, decibels), 3, " dB", 120),
    "offset": _Transform(
        lambda rows, space, share: sound.offset(rows, share * space.span[1]), 0.01, "", 1, True
    ),
    "shift": _Transform(
        lambda rows, space, ms: sound.delayed(rows, ms * space.rate / 1000),
        5,
        " ms",
        500,
        True,
        True,
    ),
    "silence": _Transform(
        lambda rows, space, s: sound.delayed(rows, s * space.rate), 0.25, " s", 0.5, False, True
    ),
}
"""A delay is at most the silence that follows the seeds, so that it cuts nothing off."""


def sounds_in(domain: Domain) -> list[SoundDomain]:
    return [space for space in domain.inputs if isinstance(space, SoundDomain)]


def sound_steps(relation: str, domain: Domain, laps: int | None) -> Iterator[Step]:
    """Build the steps of `NAME` or `NAME:AMOUNT`. A sweep goes one way, further with each lap."""
    name, _, given = relation.partition(":")
    transform, usual = SOUND_TRANSFORMS[name], f"{name}:{SOUND_TRANSFORMS[name].amount}"
    if not (spaces := sounds_in(domain)):
        raise InputError(f"--relation {name} is for sound. Give recordings as the seeds.")
    with as_input_error(f"--relation {relation} has no amount", f"Write it as {usual}."):
        amount = float(given or transform.amount)
    amounts = [amount, -amount][: 1 + transform.has_negative]
    if laps:
        laps_run = range(1, laps + 1)
        amounts = [amount - 20 * math.log10(n) if name == "noise" else amount * n for n in laps_run]
    is_signed = transform.has_negative or name == "noise"
    if not ((abs(amounts[-1]) <= transform.most) and (amount > 0 or (is_signed and given))):
        raise InputError(
            f"--relation {relation} is out of range, which ends at {transform.most:g}"
            f"{transform.unit}. Try {usual}."
        )
    for each in amounts:
        forth = partial(_changed, transform.change, each, spaces, True)
        back = partial(_changed, transform.change, -each, spaces, False)
        label = f"{name} {each:.3g}{transform.unit}"
        yield Step(label, forth, back if transform.is_geometric else None)


def _changed(
    change: _Change, amount: float, spaces: list[SoundDomain], is_input: bool, batch: Batch
) -> Batch:
    changed = dict(batch)
    for space in (each for each in spaces if each.name in batch):
        rows = change(flat(batch[space.name]).astype(space.working_dtype), space, amount)[:, None]
        rows = replace(space, epsilon=None).project(rows, rows, HOST) if is_input else rows
        changed[space.name] = rows.reshape(batch[space.name].shape)
    return changed
