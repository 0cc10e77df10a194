"""Edits to padded sequences: of token ids, or of a text's characters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mutators.domain import TokenDomain
from mutators.draws import Draws

_LONGEST_SPAN = 8


@dataclass(frozen=True)
class Sequences:
    """Rows with the padding last. Numbers that describe a row are columns, for broadcasting."""

    rows: np.ndarray
    space: TokenDomain
    draws: Draws
    start: np.ndarray
    end: np.ndarray
    """The body lies between the protected tokens at a row's ends."""
    length: np.ndarray

    def place(self, inclusive: bool = False) -> np.ndarray:
        places = self.end - self.start + inclusive
        return self.start + (self.draws.generator.random(self.start.shape) * places).astype(int)

    def span(self, most: int = _LONGEST_SPAN) -> np.ndarray:
        return self.draws.scales(1, most + 1, *self.start.shape).astype(int)

    def random_tokens(self) -> np.ndarray:
        """Draw half from the vocabulary, and half from the batch, which holds the likely ones."""
        generator, shape = self.draws.generator, self.rows.shape
        count = min(len(self.rows), 64)
        fresh = self.space.random_tokens(generator, count, shape[1])
        seen = self.rows[generator.integers(len(self.rows), size=count)]
        seen = seen[(seen != self.space.pad) & ~self.space.is_protected(seen)]
        if len(seen):  # In runs, so that whole words of a text come across.
            runs = generator.integers(len(seen), size=(count // 2, 1)) + np.arange(shape[1])
            fresh[: count // 2] = seen[runs % len(seen)]
        return fresh[generator.integers(count, size=len(self.rows))]

    def edit(
        self, at: np.ndarray, removed: np.ndarray | int, added: np.ndarray | int, filler: np.ndarray
    ) -> np.ndarray:
        """Put `added` tokens of `filler` in place of `removed` ones, as far as the limits allow."""
        space = self.space
        removed = np.minimum(removed, self.end - at)
        added = np.minimum(added, space.max_length - self.length + removed)
        removed = np.minimum(removed, self.length + added - space.min_length)
        places = np.arange(space.size)
        sources = np.where(places < at, places, places - added + removed)
        kept = np.take_along_axis(self.rows, sources.clip(0, space.size - 1), axis=1)
        kept[sources >= space.size] = space.pad
        return np.where((at <= places) & (places < at + added), filler, kept)


def on_sequences(
    edit: Callable[[Sequences], np.ndarray],
) -> Callable[[np.ndarray, TokenDomain, Draws], np.ndarray]:
    def change(rows: np.ndarray, space: TokenDomain, draws: Draws) -> np.ndarray:
        rows = space.reading_order(rows)
        used = rows != space.pad
        body = used & ~space.is_protected(rows)
        has_body = body.any(axis=1, keepdims=True)
        length = (space.size - used[:, ::-1].argmax(axis=1, keepdims=True)) * used.any(
            axis=1, keepdims=True
        )
        start = np.where(has_body, body.argmax(axis=1, keepdims=True), (length + 1) // 2)
        end = np.where(has_body, space.size - body[:, ::-1].argmax(axis=1, keepdims=True), start)
        return space.reading_order(edit(Sequences(rows, space, draws, start, end, length)))

    return change


def insert(batch: Sequences) -> np.ndarray:
    return batch.edit(batch.place(inclusive=True), 0, batch.span(), batch.random_tokens())


def delete(batch: Sequences) -> np.ndarray:
    return batch.edit(batch.place(), batch.span(), 0, batch.rows)


def replace(batch: Sequences) -> np.ndarray:
    at = batch.place()
    span = np.minimum(batch.span(), batch.end - at)
    return batch.edit(at, span, span, batch.random_tokens())


def rewrite(batch: Sequences) -> np.ndarray:
    """A new ending, of any length."""
    return batch.edit(
        batch.place(), batch.space.size, batch.span(batch.space.size), batch.random_tokens()
    )


def swap(batch: Sequences) -> np.ndarray:
    places = np.concatenate([batch.place(), batch.place()], axis=1).clip(max=batch.space.size - 1)
    swapped = np.take_along_axis(batch.rows, places[:, ::-1], axis=1)
    return batch.draws.device.scatter(batch.rows, places, swapped)


def repeat(batch: Sequences) -> np.ndarray:
    at = batch.place()
    period = np.minimum(batch.span(), batch.end - at).clip(min=1)
    sources = (at + (np.arange(batch.space.size) - at) % period).clip(max=batch.space.size - 1)
    echo = np.take_along_axis(batch.rows, sources, axis=1)
    return batch.edit(at, 0, period * batch.span(batch.space.size), echo)


def truncate(batch: Sequences) -> np.ndarray:
    return batch.edit(batch.place(), batch.space.size, 0, batch.rows)


def pad(batch: Sequences) -> np.ndarray:
    """Lengthen with one token, often to the limit."""
    return batch.edit(batch.end, 0, batch.span(4 * batch.space.size), batch.random_tokens()[:, :1])
