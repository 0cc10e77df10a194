"""A greedy search for the few slips that matter, on the words that matter most.

As DeepWordBug does (Gao et al., 2018), it ranks the words by what spoiling each one does. But the
probe is itself a typo, and every later try moves its word in the ranking. Where the model has a
tokenizer and gradients, HotFlip's estimate says which words and typos to start with.
"""

from collections import defaultdict

import numpy as np

from fuzzer.engine.attacks.tokens import SequenceAttack
from fuzzer.engine.attacks.tokens.vocabularies import Pieces
from mutators.domain import TextDomain
from mutators.domain.lexicon import ranks
from mutators.domain.meaning import is_typo, may_be_mistyped, says_the_same
from mutators.text import slips
from mutators.text.slips import Edit, Span

_COMMON = 40  # The commonest words of a language mostly serve its grammar.
_WEIGHTS: dict[slips.Slip, int] = {
    slips.keyboard: 8,
    slips.transpose: 4,
    slips.drop: 4,
    slips.any_letter: 3,
    slips.spacing: 1,
    slips.punctuation: 1,
    slips.case: 1,
}
_TRIES = 12
_RATED_PROBES, _MOST_RATED = 5, 200
_PATIENCE = 4

Choice = dict[Span, Edit]
"""At most one edit for each word."""


class TypoSearch(SequenceAttack):
    KIND = TextDomain
    EFFORTS = 24, 80, 250
    space: TextDomain

    def search(self) -> None:
        (self._text,) = self.space.present(self.seed[None])
        self._gains: dict[Span, dict[Edit, float]] = defaultdict(dict)
        """For each word, how much closer each of its edits has last come than the text without."""
        spans = slips.word_spans(self._text)
        self.random.shuffle(spans)
        self._rated = self._rated_typos(spans)
        self._waiting = list(
            dict.fromkeys([*self._rated, *filter(self._is_content, spans), *spans])
        )
        """The words that have had no probe, the likeliest to matter first."""
        first = _RATED_PROBES if self._rated else sum(map(self._is_content, spans))
        probes = min(len(spans) if self.turn else max(first, 1), self.room // 2)
        chosen, idle = self._extended({}, probes, 0), 0
        while self.room and idle < _PATIENCE:
            before = self.evaluator.inputs
            longer = chosen
            if len(chosen) < self.space.radius:
                longer = self._extended(chosen, int(self.turn > 0), 4 + 2 * min(self.turn, 2))
            chosen = longer if len(longer) > len(chosen) else self._revised(chosen)
            idle = (idle + 1) * (self.evaluator.inputs == before)

    def _rated_typos(self, spans: list[Span]) -> dict[Span, list[Edit]]:
        """Order the words and their typos by the gradient's estimate, if there is one."""
        tokens = self.tokenized(self.seed)
        if not isinstance(tokens, Pieces) or (slopes := self.token_slopes(self.seed)) is None:
            return {}
        rated = []
        for span in spans[:_MOST_RATED]:
            word, language = self._text[slice(*span)], self.space.language
            typed = {
                slips.edited(word, [e]) for slip in slips.TYPOS for e in slip(word, 0, len(word))
            }
            typos = [each for each in typed if is_typo(word.lower(), each.lower(), language)]
            pairs = zip(tokens.gains(slopes, span, typos) if typos else (), typos, strict=True)
            rated += [(-gain, span, Edit(*span, typo)) for gain, typo in pairs]
        found = defaultdict(list)
        for _, span, edit in sorted(rated):
            found[span].append(edit)
        return found

    def _revised(self, chosen: Choice) -> Choice:
        """Take back the oldest edit, and put the best that is found in its place."""
        kept = dict(list(chosen.items())[1:])
        return self._extended(kept, 1, 4 + 2 * min(self.turn, 2), list(chosen.items())[:1])

    def _extended(
        self, chosen: Choice, probes: int, width: int, known: list[tuple[Span, Edit]] | None = None
    ) -> Choice:
        """Add the best of some edits, if it helps: of `probes` new words, and `width` others."""
        tried = [*(known or ()), *self._probes(chosen, probes), *self._promising(chosen, width)]
        choices = [chosen, *(chosen | {span: edit} for span, edit in tried)]
        texts = [slips.edited(self._text, each.values()) for each in choices]
        distances = self.measure(self.rows_of(texts))
        for (span, edit), distance in zip(tried, distances[1:], strict=True):
            if np.isfinite(gain := distances[0] - distance):
                self._gains[span][edit] = gain
        return choices[distances.argmin()]

    def _probes(self, chosen: Choice, count: int) -> list[tuple[Span, Edit]]:
        found: list[tuple[Span, Edit]] = []
        while self._waiting and len(found) < count:
            span = self._waiting.pop(0)
            if edit := self._fresh(chosen, span, slips.TYPOS) or self._fresh(chosen, span):
                found.append((span, edit))
        return found

    def _promising(self, chosen: Choice, count: int) -> list[tuple[Span, Edit]]:
        """Give the edits that have done best, and new ones of the words that matter most."""
        gains = {span: each for span, each in self._gains.items() if span not in chosen}
        best = {span: max(each, key=each.__getitem__) for span, each in gains.items()}
        order = sorted(gains, key=lambda span: -gains[span][best[span]])
        found = [(span, best[span]) for span in order[: count // 2]]
        # A word whose typo has helped the model matters too, and another typo may not.
        order.sort(key=lambda span: -max(max(g, -g / 2) for g in gains[span].values()))
        weights = 1 / np.arange(1, len(order) + 1) ** (1 if self.turn else 2)
        for span in (
            self.random.choices(order, weights.tolist(), k=count - len(found)) if order else ()
        ):
            found += [(span, edit)] if (edit := self._fresh(chosen, span)) else []
        return found

    def _fresh(
        self, chosen: Choice, span: Span, kinds: tuple[slips.Slip, ...] = tuple(_WEIGHTS)
    ) -> Edit | None:
        """Draw a valid edit of a word that has not been tried."""
        if self._rated.get(span) and self.random.random() < 1 / (1 + self.turn):
            return self._rated[span].pop(0)
        for slip in self.random.choices(kinds, [_WEIGHTS[kind] for kind in kinds], k=_TRIES):
            edits = [e for e in slip(self._text, *span) if e not in self._gains.get(span, ())]
            if edits and self._is_valid([*chosen.values(), edit := self.random.choice(edits)]):
                return edit
        return None

    def _is_valid(self, edits: list[Edit]) -> bool:
        text, space = slips.edited(self._text, edits), self.space
        return not space.keeps_meaning or says_the_same(self._text, text, space.language)

    def _is_content(self, span: Span) -> bool:
        word = self._word(span)
        return may_be_mistyped(word) and ranks(self.space.language).get(word, _COMMON) >= _COMMON

    def _word(self, span: Span) -> str:
        return self._text[span[0] : span[1]].lower()
