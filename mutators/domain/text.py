"""An input that is a text."""

import sys
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mutators.domain.lexicon import ENGLISH
from mutators.domain.meaning import says_the_same
from mutators.domain.tokens import TokenDomain, quoted

_SURROGATES = 0xD800, 0xDFFF


@dataclass(frozen=True)
class TextDomain(TokenDomain):
    """Texts, in which a token is a character's code point."""

    any_character: bool = False
    """Whether all of Unicode is valid, and `vocabulary` is only what random edits draw from."""
    usual_length: int = 0
    """If not 0, only the mutator of very long texts goes beyond it, as they are slow to run."""
    keeps_meaning: bool = False
    """Whether a text must say what its seed says."""
    language: str = ENGLISH

    @cached_property
    def usual(self) -> "TextDomain":
        """The same domain, without room for very long texts."""
        length = self.usual_length
        return replace(self, shape=(length,), max_length=length, usual_length=0) if length else self

    def holds(self, text: str) -> bool:
        """Say whether a text has a valid length and characters, however far it is from a seed."""
        is_known = self.any_character or set(map(ord, text)) <= set(self.vocabulary)
        return is_known and self.min_length <= len(text) <= self.max_length

    def present(self, rows: np.ndarray) -> Any:
        texts = np.ascontiguousarray(rows, np.uint32).view(f"U{rows.shape[-1]}")
        return texts.ravel().tolist()

    def absorb(self, given: Any, instead: np.ndarray) -> np.ndarray:
        texts = np.array(list(given), str)
        rows = texts.astype(f"U{self.size}").view(np.uint32).reshape(instead.shape)
        return np.where(np.strings.str_len(texts)[:, None] > self.size, instead, rows)

    def describe(self, row: np.ndarray, seed: np.ndarray) -> str | None:
        return quoted(*self.present(row[None]))

    def _known_tokens(self, rows: np.ndarray) -> np.ndarray:
        if not self.any_character:
            return super()._known_tokens(rows)
        is_surrogate = (_SURROGATES[0] <= rows) & (rows <= _SURROGATES[1])
        return np.where(is_surrogate, self.pad, rows.clip(0, sys.maxunicode))

    def _is_valid(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        valid = super()._is_valid(rows, seeds)
        if self.keeps_meaning:
            originals = self.present(np.broadcast_to(seeds, rows.shape)[valid])
            pairs = zip(originals, self.present(rows[valid]), strict=True)
            valid[valid.copy()] = [says_the_same(*pair, self.language) for pair in pairs]
        return valid
