"""The relations of text: ways to write the same thing."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from random import Random

from fuzzer.errors import InputError
from fuzzer.objectives.relations import Step
from mutators.device import Batch
from mutators.domain import Domain, TextDomain
from mutators.domain.meaning import is_typo
from mutators.text import slips

TYPO = "typo"
_TYPISTS, _MOST_TYPOS = 2, 100
_TYPESET = str.maketrans({"'": "\u2019", " ": "\u00a0"})


def _other_ending(text: str) -> str:
    body = text.rstrip()
    return body + "." if body[-1:].isalnum() else re.sub(r" ?(?<!\.)\.$", "", body)


_REWRITES: dict[str, dict[str, Callable[[str], str]]] = {
    "case": {"in lower case": str.lower, "in capitals": str.upper},
    "punctuation": {
        "with its last full stop changed": _other_ending,
        "without commas": partial(re.sub, r" ?,(?!\d)", ""),
    },
    "spacing": {
        "with double spaces": lambda text: text.replace(" ", "  "),
        "with blanks around it": lambda text: f" {text}\n",
    },
    "unicode": {
        "with curly apostrophes and hard spaces": lambda text: text.translate(_TYPESET),
        "with its accents apart": partial(unicodedata.normalize, "NFD"),
    },
}
TEXT_TRANSFORMS = (TYPO, *_REWRITES)


def texts_in(domain: Domain) -> list[TextDomain]:
    return [space for space in domain.inputs if isinstance(space, TextDomain) and not space.frozen]


def text_steps(relation: str, domain: Domain, laps: int | None) -> Iterator[Step]:
    """Build the steps of `NAME`, or `typo:COUNT`. A sweep makes as many more typos each lap."""
    name, _, given = relation.partition(":")
    if not (spaces := texts_in(domain)):
        raise InputError(f"--relation {name} is for text. Give texts as the seeds.")
    if name != TYPO:
        if given or laps:
            raise InputError(f"--relation {name} has no amount to give or to sweep. Remove that.")
        rewrites = _REWRITES[name]
    elif not (given or "1").isdecimal() or not 0 < (count := int(given or 1)) <= _MOST_TYPOS:
        raise InputError(f"--relation {relation} does not count typos. Try {TYPO}:1.")
    else:
        ways = [(count * lap, 0) for lap in range(1, laps + 1)] if laps else []
        rewrites = {
            f"{TYPO} {typos}" + " (another)" * typist: partial(
                _with_typos, typos, typist, spaces[0].language
            )
            for typos, typist in ways or [(count, typist) for typist in range(_TYPISTS)]
        }
    return (Step(label, partial(_rewritten, each, spaces)) for label, each in rewrites.items())


def _rewritten(rewrite: Callable[[str], str], spaces: list[TextDomain], batch: Batch) -> Batch:
    """Rewrite each text, unless the domain has no room or no character for the result."""
    changed = dict(batch)
    for space in (each for each in spaces if each.name in batch):
        rows = batch[space.name]
        texts = [(text, rewrite(text)) for text in space.present(rows)]
        changed[space.name] = space.absorb([b if space.holds(b) else a for a, b in texts], rows)
    return changed


def _with_typos(count: int, typist: int, language: str, text: str) -> str:
    """Mistype some words. A typist always gets the same ones wrong, and in the same way."""
    found = [
        (typo[0], slips.Edit(start, end, typo[1]))
        for start, end in slips.word_spans(text)
        if (typo := _typo(text[start:end], typist, language))
    ]
    return slips.edited(text, [edit for _, edit in sorted(found)[:count]])


@lru_cache(maxsize=1 << 14)
def _typo(word: str, typist: int, language: str) -> tuple[float, str] | None:
    """Give how unlikely the typist is to get a word wrong, and what it then becomes."""
    random = Random(f"{typist} {word}")
    edits = random.choice(slips.TYPOS)(word, 0, len(word)) or slips.keyboard(word, 0, len(word))
    typed = (slips.edited(word, [edit]) for edit in random.sample(edits, len(edits)))
    typo = next((each for each in typed if is_typo(word.lower(), each.lower(), language)), None)
    return (random.random(), typo) if typo else None
