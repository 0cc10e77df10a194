"""A sequence as the tokens that the model reads, and the edits that put other tokens in."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from mutators.domain import TextDomain, TokenDomain
from mutators.text.slips import Edit, edited

Change = tuple[int, int, bool]
"""A place, a token, and whether that goes after the one that is there, and not instead of it."""


class Tokenized(Protocol):
    ids: np.ndarray
    places: np.ndarray
    """Those that may change, in reading order."""

    def allows(self, tokens: np.ndarray) -> np.ndarray:
        """Mark the tokens that may be put in."""

    def changed(self, changes: Iterable[Change]) -> np.ndarray:
        """Give the row after some changes, each at another place."""


class Ids:
    """A row that holds the tokens themselves."""

    def __init__(self, row: np.ndarray, space: TokenDomain) -> None:
        self.ids, self._space = row.astype(int), space
        self.places = np.flatnonzero((row != space.pad) & ~space.is_protected(row))

    def allows(self, tokens: np.ndarray) -> np.ndarray:
        space, (low, high) = self._space, self._space.span
        known = np.isin(tokens, space.vocabulary) if space.vocabulary else True
        is_plain = (tokens != space.pad) & ~space.is_protected(tokens)
        return known & is_plain & (low <= tokens) & (tokens <= high)

    def changed(self, changes: Iterable[Change]) -> np.ndarray:
        space, ids = self._space, self.ids.tolist()
        for place, token, is_added in sorted(changes, reverse=True):
            ids[place + is_added : place + 1] = [token]
        used = space.reading_order(np.array([token for token in ids if token != space.pad]))
        row = np.append(used, [space.pad] * space.size)[: space.size]
        return space.reading_order(row)


class Pieces:
    """A text, which a tokenizer cuts up. The model reads a changed one as it would any other."""

    def __init__(self, row: np.ndarray, space: TextDomain, tokenizer: Any) -> None:
        self._row, self._space, self._tokenizer = row, space, tokenizer
        (self._text,) = space.present(row[None])
        found = tokenizer(self._text, return_offsets_mapping=True, verbose=False)
        self.ids = np.array(found["input_ids"], int)
        self._starts, self._ends = np.array(found["offset_mapping"], int).reshape(-1, 2).T
        # A token has the space before it. Markers, and a character's further bytes, are empty.
        self._firsts = np.maximum.accumulate(np.append(0, self._ends))[:-1]
        self.places = np.flatnonzero(self._ends > self._firsts)
        self._anchor = tokenizer("a", add_special_tokens=False)["input_ids"]

    def allows(self, tokens: np.ndarray) -> np.ndarray:
        return (tokens < len(self._tokenizer)) & ~np.isin(tokens, self._tokenizer.all_special_ids)

    def changed(self, changes: Iterable[Change]) -> np.ndarray:
        edits = [
            Edit(self._ends[n] if is_added else self._firsts[n], self._ends[n], self._piece(token))
            for n, token, is_added in changes
        ]
        text = edited(self._text, edits)
        text = text if self._text.startswith(" ") else text.removeprefix(" ")
        return self._space.absorb([text], self._row[None])[0]

    def within(self, start: int, end: int) -> np.ndarray:
        """Give the places of the tokens in a stretch of the text."""
        return np.flatnonzero((self._starts < end) & (self._ends > start))

    def gains(self, slopes: np.ndarray, places: np.ndarray, words: list[str]) -> list[float]:
        """Estimate how far the distance would fall, with each word in place of some tokens.

        Each of those is taken to become the mean of the word's.
        """
        if not words:
            return []
        places = places[places < len(slopes)]
        own, summed = slopes[places, self.ids[places]].sum(), slopes[places].sum(axis=0)
        spelt = self._tokenizer([f" {word}" for word in words], add_special_tokens=False)
        return [float(own - summed[ids].mean()) if ids else 0.0 for ids in spelt["input_ids"]]

    def _piece(self, token: int) -> str:
        """Give a token's text as it follows a word, or nothing if it is part of a character."""
        text = self._tokenizer.decode([*self._anchor, token], clean_up_tokenization_spaces=False)
        return "" if "\ufffd" in text else text.removeprefix("a")
