"""Whether a text still says what its seed says: the same words in the same order, some mistyped."""

import re
from functools import lru_cache

from mutators.domain.lexicon import WORD, ranks

# Commas, full stops and spaces are free. Any other mark may be a question's, or part of a smiley.
_MEANINGFUL = re.compile(rf"{WORD.pattern}|[^\w\s.,]")
_NEGATION = re.compile(
    r".*n['\u2019]t|no|not|nor|non|none|never|neither|nothing|nobody|nowhere|cannot|without|hardly"
    r"|barely|scarcely|nicht|nichts|nie|kein\w*|ohne|pas|jamais|rien|aucun\w*|sans|nunca|nada|sin"
    r"|não|nem|sem|mai|niente|senza|niet|geen|nooit|zonder|нет|никогда|без"
)
_SHORT = 3  # With one of its letters lost, such a word could be many others.


def says_the_same(seed: str, text: str, language: str) -> bool:
    """Say whether `text` is `seed` but for case, spacing, commas, full stops and slips in words."""
    old, new = _pieces(seed), _MEANINGFUL.findall(text.lower())
    places, seen = [(0, 0)], set()
    while places:
        i, j = places.pop()
        while i < len(old) and j < len(new) and old[i] == new[j]:
            i, j = i + 1, j + 1
        if (i, j) == (len(old), len(new)):
            return True
        if (i, j) in seen or j == len(new):
            continue
        seen.add((i, j))
        if i and new[j] == old[i - 1] and may_be_mistyped(new[j], least=1):  # It is typed twice.
            places.append((i, j + 1))
        if i < len(old):
            if is_typo(old[i], new[j], language):
                places.append((i + 1, j + 1))
            if _is_respaced(old[i : i + 1], new[j : j + 2], language):
                places.append((i + 1, j + 2))
            if _is_respaced(old[i : i + 2], new[j : j + 1], language):
                places.append((i + 2, j + 1))
    return False


def may_be_mistyped(word: str, least: int = _SHORT) -> bool:
    """Rule out numbers, negations, and the scripts in which one character can be a word."""
    is_spelt = word.upper() != word.lower() and not any(map(str.isdigit, word))
    return len(word) >= least and is_spelt and not _NEGATION.fullmatch(word.lower())


def is_typo(word: str, typed: str, language: str) -> bool:
    """Say whether `typed` is one slip from `word`, after the first letter, and no word itself."""
    if not may_be_mistyped(word) or word[0] != typed[0] or not _is_nonsense(typed, language):
        return False
    pairs = enumerate(zip(word, typed, strict=False))
    same = next((n for n, (a, b) in pairs if a != b), min(len(word), len(typed)))
    was, now = word[same:], typed[same:]
    if now[1:] == was or now == was[1::-1] + was[2:]:
        return True
    return len(word) > _SHORT and was[1:] in (now, now[1:])


def _is_respaced(words: list[str], typed: list[str], language: str) -> bool:
    """Say whether two words have run together, or one has come apart."""
    return (
        "".join(words) == "".join(typed)
        and all(may_be_mistyped(word, least=1) for word in words)
        and all(_is_nonsense(each, language) for each in typed)
    )


def _is_nonsense(typed: str, language: str) -> bool:
    typed = typed.replace("\u2019", "'")
    return may_be_mistyped(typed, least=1) and typed not in ranks(language)


@lru_cache(maxsize=1024)
def _pieces(seed: str) -> list[str]:
    return _MEANINGFUL.findall(seed.lower())
