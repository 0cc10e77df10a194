"""The transforms of metamorphic relations."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.errors import InputError, as_input_error
from mutators import transforms
from mutators.device import Array, Batch, Device, flat
from mutators.domain import Domain, InputDomain


@dataclass(frozen=True)
class Relation:
    """A change to the input, and what must hold between the outputs before and after it.

    Both functions take whole batches. `holds` gives True, or a positive slack, for each row that
    is fine. Without it, the answer must stay the same.
    """

    transform: Callable[[Any], Any]
    holds: Callable[[Any, Any], Any] | None = None
    name: str = ""

    @property
    def __name__(self) -> str:
        return self.name or getattr(self.transform, "__name__", "relation")


@dataclass(frozen=True)
class Step:
    """One transform by one amount."""

    label: str
    apply: Callable[[Batch], Batch]
    back: Callable[[Batch], Batch] | None = None


_Change = Callable[[Array, InputDomain, Device, float], Array]


@dataclass(frozen=True)
class _Transform:
    changes: tuple[_Change, ...]
    """Each is tried, by the amount and by its negative."""
    amount: float
    is_geometric: bool = False
    has_negative: bool = True


def _warped(
    place: transforms.Placement, amounts: Callable[[float], tuple[float, float]]
) -> _Change:
    def change(rows: Array, space: InputDomain, device: Device, amount: float) -> Array:
        both = device.put(np.array(amounts(amount), np.float32)[:, None])
        return transforms.warp(rows, space, device, place, both, smooth=True)

    return change


def _ratio(amount: float) -> float:
    """Give a tenth more, or its inverse."""
    return (1 + abs(amount)) ** math.copysign(1, amount)


def _brighter(rows: Array, space: InputDomain, device: Device, share: float) -> Array:
    return transforms.brightness(rows, space, device, share * (space.span[1] - space.span[0]))


def _blurred(rows: Array, space: InputDomain, device: Device, passes: float) -> Array:
    for done in range(math.ceil(passes)):
        rows = flat(transforms.blur(rows, space, device, min(passes - done, 1.0)))
    return rows


PICTURE_TRANSFORMS = {
    "rotate": _Transform((_warped(transforms.rotation, lambda a: (a, 0)),), 10, True),
    "shift": _Transform(
        (
            _warped(transforms.shifting, lambda a: (0, a)),
            _warped(transforms.shifting, lambda a: (a, 0)),
        ),
        0.05,
        True,
    ),
    "scale": _Transform((_warped(transforms.scaling, lambda a: (_ratio(a), 0)),), 0.1, True),
    "shear": _Transform((_warped(transforms.shearing, lambda a: (0, a)),), 0.1, True),
    "flip": _Transform((_warped(transforms.flipping, lambda a: (1, 0)),), 1, True, False),
    "brightness": _Transform((_brighter,), 0.1),
    "contrast": _Transform((lambda r, s, d, a: transforms.contrast(r, s, d, _ratio(a)),), 0.3),
    "gamma": _Transform((lambda r, s, d, a: transforms.gamma(r, s, d, _ratio(a)),), 0.3),
    "blur": _Transform((_blurred,), 0.5, has_negative=False),
}
_LARGEST_AMOUNT = 360


def picture_steps(
    relation: str, domain: Domain, device: Device, laps: int | None
) -> Iterator[Step]:
    """Build the steps of a built-in transform.

    `relation` is `NAME` or `NAME:AMOUNT`. A sweep goes one way, by one more amount each lap.
    """
    name, _, given = relation.partition(":")
    transform = PICTURE_TRANSFORMS[name]
    with as_input_error(
        f"--relation {relation} has no amount", f"Write it as {name}:{transform.amount}."
    ):
        amount = float(given or transform.amount)
    if not 0 < abs(amount) <= _LARGEST_AMOUNT or (amount < 0 and not transform.has_negative):
        raise InputError(f"--relation {relation} is out of range. Try {name}:{transform.amount}.")
    pictures = [space for space in domain.inputs if space.image]
    if not pictures:
        raise InputError(
            f"--relation {name} is for pictures, and the model takes none. "
            "Write your own transform, and name it as FILE.py:NAME."
        )
    amounts = [amount, -amount][: 1 + transform.has_negative]
    if laps:
        amounts = [amount * lap for lap in range(1, 2 if name == "flip" else laps + 1)]
    for change in transform.changes[: 1 if laps else None]:
        way = ("", " across", " down")[
            (len(transform.changes) > 1) * (1 + transform.changes.index(change))
        ]
        for each in amounts:
            label = name if name == "flip" else f"{name} {each:g}{way}"
            forth = _on_pictures(change, each, pictures, device, valid=True)
            # The opposite warp is nearly the transpose, which is all that a slope needs.
            back = _on_pictures(change, -each, pictures, device, valid=False)
            yield Step(label, forth, back if transform.is_geometric else None)


def _on_pictures(
    change: _Change, amount: float, pictures: list[InputDomain], device: Device, valid: bool
) -> Callable[[Batch], Batch]:
    ranges = [
        InputDomain(
            s.name, s.shape, s.dtype, s.low, s.high, axis=s.axis, image=s.image, rounded=s.rounded
        )
        for s in pictures
    ]

    def apply(batch: Batch) -> Batch:
        changed = dict(batch)
        for space in (each for each in ranges if each.name in batch):
            given = batch[space.name]
            rows = device.repeat(device.cast(flat(given), space.working_dtype), 1)
            rows = change(rows, space, device, amount).reshape(len(given), 1, -1)
            changed[space.name] = (space.project(rows, rows, device) if valid else rows).reshape(
                given.shape
            )
        return changed

    return apply


def own_step(name: str, transform: Callable[[Any], Any], domain: Domain, device: Device) -> Step:
    """Wrap a user's transform, which gets and gives batches as a Python model would."""

    def apply(batch: Batch) -> Batch:
        batch = device.fetch_batch(batch)
        with as_input_error(
            f"The relation {name} failed", "It must give a batch like the one it got."
        ):
            given = transform(domain.present(batch))
            given = given if len(batch) > 1 else dict.fromkeys(batch, given)
            changed = {key: domain[key].absorb(rows, batch[key]) for key, rows in given.items()}
        return device.put_batch(domain.with_derived(batch | changed))

    return Step(name, apply)
