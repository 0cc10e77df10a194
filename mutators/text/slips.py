"""The slips that people make when they type. Each function lists its ways to edit one word."""

from collections.abc import Callable, Iterable
from string import ascii_lowercase
from typing import NamedTuple

from mutators.domain.lexicon import WORD

Span = tuple[int, int]
_KEYBOARDS = (("qwertyuiop", "asdfghjkl", "zxcvbnm"), ("йцукенгшщзхъ", "фывапролджэ", "ячсмитьбю"))
# Each row of keys starts a little to the right of the one above it.
_AROUND = ((0, -1), (0, 1), (-1, 0), (-1, 1), (1, -1), (1, 0))
_NEIGHBOURS = {
    key: [
        rows[row + down][column + right]
        for down, right in _AROUND
        if 0 <= row + down < len(rows) and 0 <= column + right < len(rows[row + down])
    ]
    for rows in _KEYBOARDS
    for row, keys in enumerate(rows)
    for column, key in enumerate(keys)
}


class Edit(NamedTuple):
    start: int
    end: int
    new: str


Slip = Callable[[str, int, int], list[Edit]]
"""From a text, and the start and the end of one of its words."""


def word_spans(text: str) -> list[Span]:
    return [found.span() for found in WORD.finditer(text)]


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Make edits that do not overlap."""
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def moved(place: int, edits: Iterable[Edit]) -> int:
    """Give where a place in a text lies after some edits."""
    return place + sum(len(new) - (end - start) for start, end, new in edits if start < place)


def keyboard(text: str, start: int, end: int) -> list[Edit]:
    """Hit a neighbouring key instead of the right one or after it, or hit the right one twice."""
    return _other_keys(text, start, end, lambda key: _NEIGHBOURS.get(key, ()))


def any_letter(text: str, start: int, end: int) -> list[Edit]:
    """Put any letter in place of one, or after it."""
    return _other_keys(text, start, end, lambda key: ascii_lowercase if key.isascii() else ())


def transpose(text: str, start: int, end: int) -> list[Edit]:
    places = (n for n in range(start + 1, end - 1) if text[n] != text[n + 1])
    return [Edit(n, n + 2, text[n + 1] + text[n]) for n in places]


def drop(text: str, start: int, end: int) -> list[Edit]:
    return [Edit(n, n + 1, "") for n in range(start + 1, end)]


def case(text: str, start: int, end: int) -> list[Edit]:
    """Miss the shift key, hold it too long, or write the word in capitals."""
    word = text[start:end]
    spellings = [word[0].swapcase() + word[1:], word[:2].upper() + word[2:], word.upper()]
    return [Edit(start, end, each) for each in dict.fromkeys(spellings) if each != word]


def punctuation(text: str, start: int, end: int) -> list[Edit]:
    """Add a comma or a full stop after the word, or lose one."""
    mark = end + text.startswith(" ", end)
    lost = [Edit(mark, mark + 1, "")] if text.startswith((",", "."), mark) else []
    return [*lost, Edit(end, end, ","), Edit(end, end, ".")]


def spacing(text: str, start: int, end: int) -> list[Edit]:
    """Lose the space after the word, double it, or put one inside."""
    lost = [Edit(end, end + 1, "")] if text.startswith(" ", end) else []
    return [*lost, *(Edit(n, n, " ") for n in range(start + 1, end + 1))]


def double(text: str, start: int, end: int) -> list[Edit]:
    """Type the word twice."""
    return [Edit(end, end, " " + text[start:end])]


TYPOS: tuple[Slip, ...] = (keyboard, transpose, drop)
SLIPS: tuple[Slip, ...] = (*TYPOS, case, punctuation, spacing, double)


def _other_keys(
    text: str, start: int, end: int, keys_for: Callable[[str], Iterable[str]]
) -> list[Edit]:
    edits = []
    for place in range(start, end):
        right = text[place]
        keys = [key.upper() if right.isupper() else key for key in keys_for(right.lower())]
        edits += [Edit(place, place + 1, key) for key in keys if place > start and key != right]
        edits += [Edit(place, place + 1, right + key) for key in dict.fromkeys([right, *keys])]
    return edits
