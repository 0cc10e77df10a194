"""Inputs that are padded sequences, and inputs that follow from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mutators.device import Device
from mutators.domain.edits import edit_distances
from mutators.domain.tensor import InputDomain

_LONGEST_QUOTE = 200


@dataclass(frozen=True)
class TokenDomain(InputDomain):
    """Tokens from the range or from `vocabulary`, then padding.

    A row has its seed's protected tokens in their order, and those at its ends stay there.
    Epsilon counts the tokens inserted, deleted or replaced, and the neighbours swapped.
    """

    pad: int = 0
    pad_left: bool = False
    vocabulary: tuple[int, ...] = ()
    protected: tuple[int, ...] = ()
    min_length: int = 0
    max_length: int = 0

    @property
    def needs_host(self) -> bool:
        return True

    @cached_property
    def reaches(self) -> np.ndarray:
        return np.zeros(())  # Token 5 is no nearer to token 6 than to any other.

    @property
    def varies(self) -> bool:
        return not self.frozen and self.radius >= 1

    @cached_property
    def _known(self) -> np.ndarray:
        return np.unique([*self.vocabulary, *self.protected, self.pad])

    @cached_property
    def _tokens(self) -> np.ndarray:
        return np.setdiff1d(self._known, [*self.protected, self.pad])

    def reading_order(self, rows: np.ndarray) -> np.ndarray:
        """Put the padding last. It is its own inverse."""
        return rows[..., ::-1] if self.pad_left else rows

    def random_tokens(self, generator: np.random.Generator, *shape: int) -> np.ndarray:
        if self.vocabulary:
            return generator.choice(self._tokens, shape)
        return generator.integers(int(self.span[0]), int(self.span[1]), shape, endpoint=True)

    def is_protected(self, rows: np.ndarray) -> np.ndarray:
        return np.isin(rows, self.protected)

    def project(self, values: np.ndarray, seeds: np.ndarray, device: Device) -> np.ndarray:
        projected = np.full(values.shape, self.pad, self.dtype)
        values, seeds = self.reading_order(values), self.reading_order(seeds)
        width = max(self._used_width(values), self._used_width(seeds))
        rows = self._known_tokens(np.round(np.nan_to_num(values[..., :width], nan=self.pad)))
        rows, seeds = (
            moved_to_front(rows.astype(self.dtype), rows != self.pad, self.pad),
            seeds[..., :width],
        )
        valid = self._is_valid(rows, seeds)[..., None]
        self.reading_order(projected)[..., :width] = np.where(valid, rows, seeds)
        return projected

    def _used_width(self, rows: np.ndarray) -> int:
        used = (rows != self.pad).reshape(-1, rows.shape[-1]).any(axis=0)
        return int(np.flatnonzero(used).max(initial=0)) + 1

    def _known_tokens(self, rows: np.ndarray) -> np.ndarray:
        if self.vocabulary:
            return self._known[np.searchsorted(self._known, rows).clip(max=len(self._known) - 1)]
        return np.where((rows == self.pad) | self.is_protected(rows), rows, rows.clip(*self.span))

    def _is_valid(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        lengths = (rows != self.pad).sum(axis=-1)
        valid = (self.min_length <= lengths) & (lengths <= self.max_length)
        if self.epsilon is not None:
            most = min(int(self.radius), rows.shape[-1])
            valid &= edit_distances(rows, seeds, self.pad, most) <= self.radius
        if self.protected:
            valid &= (self._skeleton(rows) == self._skeleton(seeds)).all(axis=-1)
        return valid

    def _skeleton(self, rows: np.ndarray) -> np.ndarray:
        """The protected tokens in order, then the first and last token if they are protected."""
        protected = self.is_protected(rows)
        kept = np.where(protected, rows, self.pad)
        last = ((rows != self.pad).sum(axis=-1, keepdims=True) - 1).clip(min=0)
        ends = kept[..., :1], np.take_along_axis(kept, last, axis=-1)
        return np.concatenate([moved_to_front(rows, protected, self.pad), *ends], axis=-1)


@dataclass(frozen=True)
class DerivedDomain(InputDomain):
    """An input recomputed from the tokens in `source`: their `mask`, `positions` or `length`."""

    source: str = ""
    rule: str = "mask"
    pad: int = 0

    @property
    def needs_host(self) -> bool:
        return True

    @property
    def varies(self) -> bool:
        return False

    def derive(self, tokens: np.ndarray) -> np.ndarray:
        values = used = tokens != self.pad
        if self.rule == "positions":
            values = (used.cumsum(axis=-1) - 1) * used
        elif self.rule == "length":
            values = used.sum(axis=-1)
        return values.astype(self.dtype).reshape(len(tokens), *self.shape)


def quoted(text: str) -> str:
    return repr(text[:_LONGEST_QUOTE]) + "..." * (len(text) > _LONGEST_QUOTE)


def moved_to_front(rows: np.ndarray, kept: np.ndarray, pad: int) -> np.ndarray:
    moved = np.full_like(rows, pad)
    moved[np.arange(rows.shape[-1]) < kept.sum(axis=-1, keepdims=True)] = rows[kept]
    return moved
