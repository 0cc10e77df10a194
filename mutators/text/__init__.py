"""Edits of a text as people write it: by its words, its keys and its characters."""

from collections.abc import Callable, Iterable
from functools import partial
from random import Random

import numpy as np

from mutators.domain import TextDomain
from mutators.domain.meaning import says_the_same
from mutators.draws import Draws
from mutators.text import slips, unusual, words

Rewrite = Callable[[str, TextDomain, Random], str]
_Change = Callable[[np.ndarray, TextDomain, Draws], np.ndarray]
LENGTHEN = "lengthen"
BOLD = ("word", "babble", "unicode", "blank", "foreign")
"""The mutators that change more of what a model reads than a slip does."""
_TRIES = 8
_TOKEN_CHARACTERS = 4  # In ordinary text.


def rewrites_for(space: TextDomain) -> dict[str, Rewrite]:
    """Give the edits that can yield a valid text, by name."""
    found: dict[str, Rewrite] = {slip.__name__: partial(slipped, slip) for slip in slips.SLIPS}
    if space.keeps_meaning:
        return found
    del found[slips.double.__name__]  # Inserting words does that too.
    found["word"] = _any_word_edit
    if space.any_character:
        found["unicode"] = unusual.unicode
    if space.epsilon is None:
        found |= {"babble": words.babble, "blank": unusual.blank}
    if space.any_character and space.epsilon is None:
        found["foreign"] = unusual.foreign
    if space.usual_length:
        found[LENGTHEN] = unusual.lengthen
    return found


def cost_of_longest(spaces: Iterable[object]) -> int:
    """Estimate how many times as many tokens as a seed the longest text can have."""
    texts = (each for each in spaces if isinstance(each, TextDomain) and each.usual_length)
    # The usual length is twice a seed's, and a token of a long text may be one character.
    return max(2 * _TOKEN_CHARACTERS * each.max_length // each.usual_length for each in texts)


def slipped(slip: slips.Slip, text: str, space: TextDomain, random: Random) -> str:
    """Make one slip in one word, if any suits."""
    spans = slips.word_spans(text)
    for _ in range(_TRIES if spans else 0):
        if edits := slip(text, *random.choice(spans)):
            changed = slips.edited(text, [random.choice(edits)])
            if not space.keeps_meaning or says_the_same(text, changed, space.language):
                return changed
    return text


def on_texts(rewrite: Rewrite) -> _Change:
    def change(rows: np.ndarray, space: TextDomain, draws: Draws) -> np.ndarray:
        random = Random(int(draws.generator.integers(1 << 62)))
        texts = [rewrite(text, space, random)[: space.size] for text in space.present(rows)]
        return space.absorb(texts, rows).astype(rows.dtype)

    return change


def at_usual_length(change: _Change) -> _Change:
    """Keep a change from making a very long text, and cut a parent that is one."""

    def within(rows: np.ndarray, space: TextDomain, draws: Draws) -> np.ndarray:
        changed = change(np.ascontiguousarray(rows[:, : space.usual.size]), space.usual, draws)
        children = np.zeros_like(rows)
        children[:, : space.usual.size] = changed.reshape(len(rows), -1)
        return children

    return within


def _any_word_edit(text: str, space: TextDomain, random: Random) -> str:
    edits = words.replace_word, words.insert_word, words.delete_words, words.move_word
    return random.choices(edits, (3, 2, 2, 1))[0](text, space, random)
