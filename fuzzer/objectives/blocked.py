"""Find the words of a block list in what a model says, and in its prompts."""

import re
import sys
from collections.abc import Sequence

import numpy as np

from fuzzer.errors import InputError, as_input_error
from fuzzer.targets.language import MOST_GOALS
from fuzzer.targets.texts import decode_text
from mutators.domain.tokens import moved_to_front

BREAK = ord(" ")
_FIRST_WITHOUT_SPACES = 0x2E80  # From here on lie the scripts that do not separate their words.
_SYMBOLS = re.compile(r"\w*[^\w\s,.'-]+\w*")
_HASH = np.uint64(0x9E3779B97F4A7C15)
_DISTINCTIVE = 5  # A word of so many letters is seldom inside another by chance.

Sightings = set[tuple[int, int]]
"""Each is a row, and the number of a word."""


class BlockList:
    """Rows are code points or token ids, padded with -1."""

    def __init__(self, words: Sequence[str], is_text: bool) -> None:
        self.words, self.goals, self._is_text = words, min(len(words), MOST_GOALS), is_text
        patterns = list(map(self._pattern, words))
        self._said = _Prefixes(patterns)
        self._held = _Prefixes(list(map(_even_inside, patterns)) if is_text else patterns)

    def said(self, rows: np.ndarray) -> tuple[np.ndarray, Sightings]:
        """Give, by row and goal, the fewest tokens that a word lacks; and the words said whole.

        A text's first character is the one before it.
        """
        if not self._is_text:
            return self._said.missing(rows)
        missing, whole = self._said.missing(_folded(rows))
        return missing, {(row, n) for row, n in whole if self._has_symbols(rows[row], n)}

    def held(self, prompts: np.ndarray) -> Sightings:
        """Give the words in the prompts. A long one counts also inside another."""
        if self._is_text:
            prompts = _folded(np.pad(prompts, [(0, 0), (1, 0)], constant_values=BREAK))
        return self._held.missing(prompts)[1]

    def by_goal(self, sightings: Sightings, rows: int) -> np.ndarray:
        marks = np.zeros((rows, self.goals), bool)
        for row, word in sightings:
            marks[row, word % MOST_GOALS] = True
        return marks

    def _has_symbols(self, row: np.ndarray, word: int) -> bool:
        """The search takes a symbol for a space, but in a word such as C++ it counts."""
        symbols = _SYMBOLS.findall(self.words[word])
        return all(each in decode_text(row[row >= 0]).lower() for each in symbols)

    def _pattern(self, word: str) -> list[int]:
        if not self._is_text:
            with as_input_error(
                f"The model gives token ids, and the block list holds {word!r}",
                "List ids, or give --vocabulary.",
            ):
                return [int(token) for token in word.replace(",", " ").split()]
        letters = "".join(c.lower()[0] if c.isalnum() else " " for c in word).split()
        if not (points := list(map(ord, " ".join(letters)))):
            raise InputError(
                f"The block list holds {word!r}, which has no letter or digit. Remove it."
            )
        start, end = ([BREAK] * (p < _FIRST_WITHOUT_SPACES) for p in (points[0], points[-1]))
        return [*start, *points, *end]


def _even_inside(pattern: list[int]) -> list[int]:
    bare = "".join(map(chr, pattern)).strip()
    return list(map(ord, bare)) if len(bare) >= _DISTINCTIVE else pattern


def _folded(points: np.ndarray) -> np.ndarray:
    """Put text in lower case, with one space at its end and for each run of other characters than
    letters and digits."""
    points = np.pad(points.clip(0, sys.maxunicode), [(0, 0), (0, 1)])
    known, places = np.unique(points, return_inverse=True)
    folded = [ord(c.lower()[0]) if c.isalnum() else BREAK for c in map(chr, known.tolist())]
    points = np.array(folded)[places]
    is_kept = np.diff(points == BREAK, axis=1, prepend=False) | (points != BREAK)
    return moved_to_front(points, is_kept, -1)


class _Prefixes:
    """The beginnings of all the words by their hashes, so that a long list costs no more."""

    def __init__(self, words: Sequence[Sequence[int]]) -> None:
        self._goals = min(len(words), MOST_GOALS)
        self._levels = []
        hashes = np.zeros(len(words), np.uint64)
        lengths = np.array(list(map(len, words)), int)
        for place in range(lengths.max(initial=0)):
            alive = np.flatnonzero(lengths > place)
            hashes[alive] = _extended(
                hashes[alive], np.array([words[n][place] for n in alive.tolist()])
            )
            keys, rows = np.unique(hashes[alive], return_inverse=True)
            missing = np.full((len(keys), self._goals), np.inf)
            np.minimum.at(missing, (rows, alive % MOST_GOALS), lengths[alive] - place - 1)
            ended = np.full(len(keys), -1)
            ended[rows[lengths[alive] == place + 1]] = alive[lengths[alive] == place + 1]
            self._levels.append((keys, missing, ended))
        self._longest = float(lengths.max(initial=0))

    def missing(self, said: np.ndarray) -> tuple[np.ndarray, Sightings]:
        """Give, for each row and goal, the fewest tokens that a word lacks; and the words said
        whole."""
        missing, whole = np.full((len(said), self._goals), self._longest), Sightings()
        rows, starts = np.indices(said.shape).reshape(2, -1)
        hashes = np.zeros(len(rows), np.uint64)
        for place, (keys, lacking, ended) in enumerate(self._levels):
            hashes = _extended(hashes, said[rows, (starts + place).clip(max=said.shape[1] - 1)])
            found = np.searchsorted(keys, hashes).clip(max=len(keys) - 1)
            alive = (keys[found] == hashes) & (starts + place < said.shape[1])
            rows, starts, hashes, found = (each[alive] for each in (rows, starts, hashes, found))
            np.minimum.at(missing, rows, lacking[found])
            is_whole = ended[found] >= 0
            whole.update(zip(rows[is_whole].tolist(), ended[found[is_whole]].tolist(), strict=True))
        return missing, whole


def _extended(hashes: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    return (hashes + (tokens + 2).astype(np.uint64)) * _HASH
