"""Carry inputs and their domain from the seeds' shapes to another size.

An input is cut, or continued with its own values, so it stays within its range.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fuzzer.inputs import plain
from fuzzer.inputs.sizes import Axis, Size
from mutators.device import Batch
from mutators.domain import DerivedDomain, Domain, InputDomain, TokenDomain
from mutators.domain.tensor import FIRST

_PER_POSITION = ("low", "high", "epsilon", "mean", "std")
_LENGTHS = re.compile(r"(^|_)len(gth)?s?($|_)")


def is_mask(name: str) -> bool:
    return "mask" in plain(name)


class Resizer:
    def __init__(self, domain: Domain, axes: Sequence[Axis], size: Size) -> None:
        self._usual = domain
        self._changes = [(axis, size[axis.name]) for axis in axes if axis.name in size]

    @cached_property
    def domain(self) -> Domain:
        spaces = {space.name: space for space in self._usual.inputs}
        for axis, length in self._changes:
            for name, place in axis.places:
                spaces[name] = _resized_space(spaces[name], place, axis, length)
        return Domain(list(spaces.values()))

    def __call__(self, batch: Batch) -> Batch:
        """Resize a batch that has the seeds' shapes, in NumPy."""
        batch = dict(batch)
        for axis, length in self._changes:
            for name, place in axis.places:
                space = self._usual[name]
                if isinstance(space, TokenDomain):
                    batch[name] = _repadded(batch[name], space, length)
                elif not isinstance(space, DerivedDomain):
                    batch[name] = _resized_rows(batch[name], space, place, axis, length)
            for name in filter(_LENGTHS.search, batch):
                if batch[name][0].size == 1 and batch[name].max() <= axis.usual:
                    batch[name] = np.minimum(batch[name], length)
        return self.domain.with_derived(batch)

    def one(self, row: Batch) -> Batch:
        """Resize an input that has no batch axis."""
        resized = self({name: values[None] for name, values in row.items()})
        return {name: rows[0, ...] for name, rows in resized.items()}


def _positions(space: InputDomain, axis: Axis, length: int) -> np.ndarray:
    """Give the seed's position that each new one is copied from.

    Masks and ids repeat their last value, as padding does. A signal is mirrored at its end, at
    half speed: a true mirror image would have the seed's mean, and so hide a lost part.
    """
    repeats = is_mask(space.name) or (space.is_integer and not space.image)
    added = max(length - axis.usual, 0)
    beyond = np.pad(np.arange(axis.usual), (0, added), "edge" if repeats else "symmetric")
    positions = beyond[np.append(np.arange(axis.usual), axis.usual + np.arange(added) // 2)]
    return axis.usual - 1 - positions[:length][::-1] if axis.pads_left else positions[:length]


def _resized_rows(
    rows: np.ndarray, space: InputDomain, place: int, axis: Axis, length: int
) -> np.ndarray:
    resized = np.take(rows, _positions(space, axis, length), axis=place + 1)
    if plain(space.name) == "position_ids" and rows.ndim == 2:
        counts_up = (np.diff(rows) == 1).all(axis=1, keepdims=True)
        return np.where(counts_up, rows[:, :1] + np.arange(length, dtype=rows.dtype), resized)
    return resized


def _repadded(rows: np.ndarray, space: TokenDomain, length: int) -> np.ndarray:
    """Pad to another length. A sequence that is too long loses its last words, but no marker."""
    rows = space.reading_order(rows)
    counts = (rows != space.pad).sum(axis=1)
    padded = np.full((len(rows), length), space.pad, rows.dtype)
    padded[:, : space.size] = rows[:, :length]
    last = rows[np.arange(len(rows)), counts - 1]
    is_cut = (counts > length) & space.is_protected(last)
    padded[is_cut, -1] = last[is_cut]
    return np.ascontiguousarray(space.reading_order(padded))


def _resized_space(space: InputDomain, place: int, axis: Axis, length: int) -> InputDomain:
    shape = (*space.shape[:place], length, *space.shape[place + 1 :])
    changed: dict[str, Any] = {"shape": shape}
    if isinstance(space, TokenDomain):
        is_limited = space.max_length < space.size
        changed["max_length"] = min(space.max_length, length) if is_limited else length
        changed["min_length"] = min(space.min_length, length)
    elif space.axis % len(shape) == place:
        positions = _positions(space, axis, length).tolist()
        lists = ((key, getattr(space, key)) for key in _PER_POSITION)
        changed |= {k: tuple(v[n] for n in positions) for k, v in lists if isinstance(v, tuple)}
    if place == channel_place(space):
        changed["image"] = None
    return replace(space, **changed)


def channel_place(space: InputDomain) -> int | None:
    """Give the axis of a picture's colours."""
    return (0 if space.image == FIRST else 2) if space.image and len(space.shape) == 3 else None
