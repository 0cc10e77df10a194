"""A greedy search for the few slips that matter, on the words that matter most.

As DeepWordBug does (Gao et al., 2018), it ranks the words by what spoiling each one does. But the
probe is itself a typo, and every later try moves its word in the ranking. Where the model has a
tokenizer and gradients, HotFlip's estimate chooses the probes, anew after each edit.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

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
_TRIES, _PATIENCE = 12, 4
_RATED_WORDS = 6

Choice = dict[Span, Edit]
"""At most one edit for each word."""
Trial = tuple[Span, Edit]


class TypoSearch(SequenceAttack):
    KIND = TextDomain
    EFFORTS = 22, 32, 80, 250
    space: TextDomain

    def search(self) -> None:
        (self._text,) = self.space.present(self.seed[None])
        self._gains: dict[Span, dict[Edit, float]] = defaultdict(dict)
        """For each word, how much closer each of its edits has last come than the text without."""
        self._spans = spans = slips.word_spans(self._text)
        shuffled = self.random.sample(spans, len(spans))
        self._waiting = sorted(shuffled, key=self._is_content, reverse=True)
        """The words that have had no probe."""
        self._width = 4 + 2 * min(max(self.turn - 1, 0), 2)
        self._is_rated = self.has_slopes and isinstance(self.tokenized(self.seed), Pieces)
        chosen, idle = self._start(), 0
        while self.room and idle < _PATIENCE:
            before = self.evaluator.inputs
            longer = self._extended(chosen) if len(chosen) < self.space.radius else chosen
            if len(longer) == len(chosen):  # Put the best that is found in place of the oldest.
                trials = list(chosen.items())
                longer = self._extended(dict(trials[1:]), trials[:1])
            chosen, idle = longer, (idle + 1) * (self.evaluator.inputs == before)

    def _start(self) -> Choice:
        """Probe the words. With gradients there is no need to, and every other turn goes on."""
        if not self._is_rated:
            count = len(self._spans) if self.turn > 1 else sum(map(self._is_content, self._spans))
            return self._best_with({}, self._probes({}, min(max(count, 1), self.room // 2)))
        (parent,) = self.space.present(self.row[None])
        words = [parent[slice(*span)] for span in slips.word_spans(parent)]
        if self.turn % 2 == 0 or len(words) != len(self._spans):
            return {}
        pairs = self.random.sample(list(zip(self._spans, words, strict=True)), len(words))
        return {span: Edit(*span, word) for span, word in pairs if word != self._text[slice(*span)]}

    def _extended(self, chosen: Choice, known: Sequence[Trial] = ()) -> Choice:
        """Add one more edit, if any of those that are tried helps."""
        if self._is_rated:
            rated = self._rated(chosen, self._width - 1)
            trials = [*rated, *self._promising(chosen, 2), *self._probes(chosen, self.turn // 2)]
        else:
            probes = self._probes(chosen, int(bool(self.turn or known) or not chosen))
            trials = [*probes, *self._promising(chosen, self._width)]
        return self._best_with(chosen, [*known, *trials])

    def _best_with(self, chosen: Choice, trials: list[Trial]) -> Choice:
        choices = [chosen, *(chosen | {span: edit} for span, edit in trials)]
        distances = self.measure(self.rows_of(list(map(self._edited, choices))))
        for (span, edit), distance in zip(trials, distances[1:], strict=True):
            if np.isfinite(gain := distances[0] - distance):
                self._gains[span][edit] = gain
        return choices[distances.argmin()]

    def _rated(self, chosen: Choice, count: int) -> list[Trial]:
        """Give the new typos that the gradient rates best, and no word more than two of them."""
        (row,), language = self.rows_of([self._edited(chosen)]), self.space.language
        if (slopes := self.token_slopes(row)) is None:
            return []
        tokens, rated = self.tokenized(row), []
        assert isinstance(tokens, Pieces)
        places = {
            span: tokens.within(*(slips.moved(end, chosen.values()) for end in span))
            for span in self._spans
            if span not in chosen and may_be_mistyped(self._text[slice(*span)])
        }
        sway = slopes.std(axis=1)
        ranked = sorted(
            places, key=lambda span: -sway[places[span][places[span] < len(sway)]].sum()
        )
        for span in ranked[: _RATED_WORDS + self.turn]:
            typos = _typos(self._text[slice(*span)], language, self.turn > 0)
            gains = tokens.gains(slopes, places[span], typos)
            edits = ((-gain, Edit(*span, typo)) for gain, typo in zip(gains, typos, strict=True))
            fresh = sorted(each for each in edits if each[1] not in self._gains.get(span, ()))
            rated += [(loss / (1 + n), span, edit) for n, (loss, edit) in enumerate(fresh[:2])]
        return [(span, edit) for _, span, edit in sorted(rated)[:count]]

    def _probes(self, chosen: Choice, count: int) -> list[Trial]:
        found: list[Trial] = []
        while self._waiting and len(found) < count:
            if (span := self._waiting.pop(0)) not in chosen:
                edit = self._fresh(chosen, span, slips.TYPOS) or self._fresh(chosen, span)
                found += [(span, edit)] if edit else []
        return found

    def _promising(self, chosen: Choice, count: int) -> list[Trial]:
        """Give the edits that have done best, and new ones of the words that matter most."""
        if not (gains := {span: each for span, each in self._gains.items() if span not in chosen}):
            return []
        best = {span: max(each, key=each.__getitem__) for span, each in gains.items()}
        order = sorted(gains, key=lambda span: -gains[span][best[span]])
        found = [(span, best[span]) for span in order[: count // 2]]
        # A word whose typo has helped the model matters too, and another typo may not.
        order.sort(key=lambda span: -max(max(g, -g / 2) for g in gains[span].values()))
        weights = 1 / np.arange(1, len(order) + 1) ** (1 if self.turn > 1 else 2)
        drawn = self.random.choices(order, weights.tolist(), k=count - len(found))
        return found + [(span, edit) for span in drawn if (edit := self._fresh(chosen, span))]

    def _fresh(
        self, chosen: Choice, span: Span, kinds: tuple[slips.Slip, ...] = tuple(_WEIGHTS)
    ) -> Edit | None:
        """Draw a valid edit of a word that has not been tried."""
        for slip in self.random.choices(kinds, [_WEIGHTS[kind] for kind in kinds], k=_TRIES):
            edits = [e for e in slip(self._text, *span) if e not in self._gains.get(span, ())]
            if edits and self._is_valid(chosen | {span: (edit := self.random.choice(edits))}):
                return edit
        return None

    def _edited(self, chosen: Choice) -> str:
        return slips.edited(self._text, chosen.values())

    def _is_valid(self, chosen: Choice) -> bool:
        text, space = self._edited(chosen), self.space
        return not space.keeps_meaning or says_the_same(self._text, text, space.language)

    def _is_content(self, span: Span) -> bool:
        word = self._text[slice(*span)].lower()
        return may_be_mistyped(word) and ranks(self.space.language).get(word, _COMMON) >= _COMMON


@lru_cache(maxsize=256)
def _typos(word: str, language: str, with_any_letter: bool) -> list[str]:
    kinds = (*slips.TYPOS, slips.any_letter) if with_any_letter else slips.TYPOS
    typed = {slips.edited(word, [edit]) for slip in kinds for edit in slip(word, 0, len(word))}
    return sorted(each for each in typed if is_typo(word.lower(), each.lower(), language))
