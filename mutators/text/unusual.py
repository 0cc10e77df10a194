"""Valid texts that a model may never have met: odd characters, next to nothing, and too much."""

import unicodedata
from random import Random

from mutators.domain import TextDomain

_LOOK_ALIKES = str.maketrans(
    "aceiopxy'\"- ", "\u0430\u0441\u0435\u0456\u043e\u0440\u0445\u0443\u2019\u201d\u2014\u00a0"
)
_FULL_WIDTH = {point: point + 0xFEE0 for point in range(0x21, 0x7F)}
_ODDITIES = (
    *"\t\n\r\x1b\x7f\x85\u2028",  # Controls and line ends.
    *"\u00ad\u200b\u200d\u202e\ufeff\u3000",  # Invisible.
    *"\u0301\u0336\ufe0f",  # Combining.
    *"\u00df\u0130\ufb03\ufdfa\u00bd\u00b2\u0663",  # They change in length or kind when folded.
    *"\ufffd\uffff\ue000\U0010ffff",  # Replaced, private or unassigned.
    "\U0001f468\u200d\U0001f469\u200d\U0001f467",
)
_SCRIPTS = (
    (0x00A1, 0x017F),  # Latin
    (0x0391, 0x03C9),  # Greek
    (0x0410, 0x044F),  # Cyrillic
    (0x05D0, 0x05EA),  # Hebrew
    (0x0621, 0x064A),  # Arabic
    (0x0905, 0x0939),  # Devanagari
    (0x0E01, 0x0E2E),  # Thai
    (0x2190, 0x22FF),  # Arrows and mathematics
    (0x3041, 0x30FA),  # Kana
    (0x4E00, 0x9FA5),  # Han
    (0xAC00, 0xD7A3),  # Hangul
    (0x1F600, 0x1F64F),  # Emoji
)
_BLANKS = ("", "", " ", "\n", ".", "\u200b")


def unicode(text: str, space: TextDomain, random: Random) -> str:
    """Put unusual characters into a stretch of the text, or in its place."""
    start = random.randint(0, len(text))
    end = start + random.choice((0, 1, 1, 4, len(text)))
    old = text[start:end]
    new = random.choice(
        (
            random.choice(_ODDITIES) + old,
            random.choice(_ODDITIES) * max(len(old), 1),
            _foreign(max(len(old), 1), random),
            old.translate(random.choice((_LOOK_ALIKES, _FULL_WIDTH))),
            unicodedata.normalize(random.choice(("NFC", "NFD")), old + "\u00e9"),
        )
    )
    return text[:start] + new + text[end:]


def foreign(text: str, space: TextDomain, random: Random) -> str:
    """Write a short text in another script, as a user from elsewhere would."""
    return _foreign(random.randint(1, 6), random)


def _foreign(length: int, random: Random) -> str:
    script = random.choice(_SCRIPTS)
    return "".join(chr(random.randint(*script)) for _ in range(length))


def blank(text: str, space: TextDomain, random: Random) -> str:
    """Give nothing, nothing that shows, or a single character or word."""
    words = text.split() or [""]
    return random.choice((*_BLANKS, random.choice(_ODDITIES), random.choice(words), text[:1]))


def lengthen(text: str, space: TextDomain, random: Random) -> str:
    """Fill the domain. Marks between letters give a tokenizer as many tokens as characters."""
    unit = random.choice((text + " ", "a,", "a,", text[:1] or "a"))
    return (text + " " + unit * (space.max_length // len(unit)))[: space.max_length]
