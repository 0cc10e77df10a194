"""The words of a language, by which a typo is told from another word."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache

ENGLISH = "en"
WORD = re.compile(r"\d[\w.,]*\w|\w+(?:['\u2019]\w+)*")
_LANGUAGES = (ENGLISH, "es", "fr", "de", "pt", "it", "nl", "ru")
_CLEAR_SHARE = 0.8


@cache
def ranks(language: str) -> dict[str, int]:
    """Give each word of a language its place by frequency. They are in that order."""
    counts = _counts(language)
    return {word: rank for rank, word in enumerate(sorted(counts, key=lambda w: (-counts[w], w)))}


@cache
def by_frequency(language: str) -> list[str]:
    return list(ranks(language))


def language_of(texts: Iterable[str]) -> str:
    """Give the language whose dictionary has the most of the words in some texts."""
    words = [word for text in texts for word in WORD.findall(text.lower()) if word.isalpha()]
    known = {}
    for language in _LANGUAGES:
        known[language] = sum(map(_counts(language).__contains__, words))
        if known[language] >= _CLEAR_SHARE * len(words):
            break
    return max(known, key=known.__getitem__)


@lru_cache(maxsize=1)
def _counts(language: str) -> dict[str, int]:
    from spellchecker import SpellChecker

    return SpellChecker(language).word_frequency.dictionary
