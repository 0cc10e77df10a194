"""Edits of whole words, for texts that need not keep their meaning."""

from random import Random

from mutators.domain import TextDomain
from mutators.domain.lexicon import by_frequency

_MOST_RANK = 30_000  # Rarer words reach a model in pieces, as a typo does.


def replace_word(text: str, space: TextDomain, random: Random) -> str:
    return _spliced(text, random, 1, [_any_word(text, space, random)])


def insert_word(text: str, space: TextDomain, random: Random) -> str:
    return _spliced(text, random, 0, [_any_word(text, space, random)])


def delete_words(text: str, space: TextDomain, random: Random) -> str:
    return _spliced(text, random, random.choice((1, 1, 2, 4)), [])


def move_word(text: str, space: TextDomain, random: Random) -> str:
    words = text.split(" ")
    moved = words.pop(random.randrange(len(words)))
    return _spliced(" ".join(words), random, 0, [moved])


def babble(text: str, space: TextDomain, random: Random) -> str:
    """Write a new text of random words. Each position draws a conversion's rounding errors anew."""
    length, babbled = random.randint(space.size // 4, space.size), ""
    while len(babbled) < length:
        babbled += _any_word(text, space, random) + " "
    return babbled.strip()


def _spliced(text: str, random: Random, removed: int, added: list[str]) -> str:
    words = text.split(" ")
    at = random.randint(0, max(len(words) - removed, 0))
    return " ".join([*words[:at], *added, *words[at + removed :]])


def _any_word(text: str, space: TextDomain, random: Random) -> str:
    """Draw one of the text's own words, or one of the language's, the common ones more often."""
    if random.random() < 0.2:
        return random.choice(text.split(" "))
    return by_frequency(space.language)[int(_MOST_RANK * random.random() ** 3)]
