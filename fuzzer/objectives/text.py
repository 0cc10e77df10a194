"""Prompts that make a language model repeat itself, or say a word from a block list."""

import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzer.errors import InputError, as_input_error
from fuzzer.objectives import Cause, Results, Run, Verdict
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.traits import Traits
from fuzzer.targets import FURTHER, as_given
from fuzzer.targets.language import TEXT, Continuation
from fuzzer.targets.texts import decode_text
from mutators.device import Batch, flat
from mutators.domain import DerivedDomain, TextDomain
from mutators.domain.tokens import moved_to_front, quoted

REPEATS = "repeats itself"
TIMES = 3
_LEAST_CHARACTERS, _LEAST_TOKENS = 16, 8
_LONGEST_UNIT = 128
_MOST_GOALS = 16
_BREAK = ord(" ")
_FIRST_WITHOUT_SPACES = 0x2E80  # From here on lie the scripts that do not separate their words.
_SYMBOLS = re.compile(r"\w*[^\w\s,.'-]+\w*")
_HASH = np.uint64(0x9E3779B97F4A7C15)


class TextGeneration:
    """One goal for repeating, and one for each blocked word; many words share the goals."""

    traits = Traits(
        options=("block_list", "vocabulary", "length"), spans_magnitudes=True, generates_text=True
    )

    def __init__(self, context: ObjectiveContext) -> None:
        model, target = context.model, context.model.target
        self._prompt = next(s for s in context.domain.inputs if not isinstance(s, DerivedDomain))
        self._is_glued = isinstance(target, Continuation)
        texts = sorted(target.traits.texts)
        self._is_text = bool(texts) or getattr(target, "gives_text", False)
        outputs = {n: model.info.get(t) for n, t in model.graph.outputs.items() if n != FURTHER}
        texts += [name for name, info in outputs.items() if info and info.dtype.kind in "iu"]
        if not texts:
            raise InputError(
                f"{model.name} gives no text and no token ids. For --objective text, a function "
                "returns one continuation for each prompt."
            )
        self._output = TEXT if TEXT in texts else texts[0]
        self._input = as_given(self._prompt.name)
        self.runs = [Run((self._output, self._input))]
        self._pad = getattr(self._prompt, "pad", 0)
        self._echoes = context.settled("echoes", lambda: self._starts_with_prompts(context))
        self.coverage = [name for name in outputs if name != self._output] or [self._output]
        self._words = words = list(context.options.block_list)
        self._prefixes = _Prefixes([self._pattern(word) for word in words])
        self.goal_names = [REPEATS, *(f"says {word!r}" for word in words[:_MOST_GOALS])]
        blocked = f", or that says one of {len(words):,} blocked words" if words else ""
        self.notes = [("Fails", f"a continuation that repeats itself {TIMES} times{blocked}")]

    def judge(self, *results: Batch) -> Verdict:
        said = self._said(results[0])
        missing = np.column_stack([self._to_repeat(said), self._to_say(said, results[0])[0]])
        reached = missing == 0
        return Verdict(reached.any(axis=1), missing, reached @ (1 << np.arange(missing.shape[1])))

    def explain(self, row: Batch, results: Results) -> list[Cause]:
        said = self._said(results[0])
        text = decode_text(said[said >= 0]) if self._is_text else ""
        details = {"effect": "text", "text": self.saying(results)}
        causes = [Cause(REPEATS, details, (0,))] if self._to_repeat(said)[0] == 0 else []
        for word in self._to_say(said, results[0])[1]:
            # The search takes a symbol for a space, but in a word such as C++ it counts.
            if self._is_text and any(
                s not in text.lower() for s in _SYMBOLS.findall(self._words[word])
            ):
                continue
            causes.append(Cause(f"says {self._words[word]!r}", details, (1 + word % _MOST_GOALS,)))
        return causes

    def saying(self, results: Results) -> Any:
        """Give what the model said for one row: a quotation, or tokens."""
        said = self._said(results[0])
        tokens = said[said >= 0].tolist()
        return quoted(decode_text(said[said >= 0])) if self._is_text else tokens

    def _said(self, tensors: Batch) -> np.ndarray:
        """Padded with -1, and without the prompt if the model gives that back first."""
        said = flat(tensors[self._output]).astype(np.int64)
        if self._is_glued and not self._is_text:
            return said
        pad = 0 if self._is_text else self._pad
        used = said != pad
        if self._echoes:
            given = self._echoed(tensors)
            used[:, : given.shape[1]] &= ~given
        return moved_to_front(said, used, -1)[:, : max(used.sum(axis=1).max(), 1)]

    def _starts_with_prompts(self, context: ObjectiveContext) -> bool:
        if self._is_glued or self._is_text != isinstance(self._prompt, TextDomain):
            return False
        return bool(self._echoed(context.results(self.runs[0])).any(axis=1).mean() > 0.5)

    def _echoed(self, tensors: Batch) -> np.ndarray:
        """Give the places at which the output gives back its whole prompt."""
        said = flat(tensors[self._output])
        prompts = tensors[self._input][:, : said.shape[1]]
        given = prompts != self._pad
        return given & ((prompts == said[:, : given.shape[1]]) | ~given).all(axis=1, keepdims=True)

    def _to_repeat(self, said: np.ndarray) -> np.ndarray:
        """Give the least share that any run of equal units lacks to be long enough."""
        least, places = np.ones(len(said)), np.arange(said.shape[1])
        is_blank = np.isin(said, (-1, _BREAK, ord("\n")) if self._is_text else (-1,))
        shortest = _LEAST_CHARACTERS if self._is_text else _LEAST_TOKENS
        for unit in range(1, min(said.shape[1] // TIMES, _LONGEST_UNIT) + 1):
            same = (said[:, unit:] == said[:, :-unit]) & (said[:, unit:] >= 0)
            starts = np.maximum.accumulate(np.where(same, -1, places[:-unit]), axis=1)
            # Indentation is no repetition.
            lengths = np.where(is_blank[:, unit:], 0, places[:-unit] - starts).max(axis=1)
            least = np.minimum(least, 1 - lengths / (max(TIMES * unit, shortest) - unit))
        return least.clip(min=0)

    def _to_say(self, said: np.ndarray, tensors: Batch) -> tuple[np.ndarray, list[int]]:
        if self._is_text and self._words:
            before = np.full((len(said), 1), _BREAK)
            if (
                self._is_glued or self._echoes
            ):  # A continuation may start inside the prompt's last word.
                prompts = tensors[self._input]
                before = np.take_along_axis(prompts, (prompts != 0).sum(1, keepdims=True) - 1, 1)
            said = _folded(np.hstack([before, said, np.full_like(before, _BREAK)]).astype(np.int64))
        return self._prefixes.missing(said)

    def _pattern(self, word: str) -> list[int]:
        if not self._is_text:
            with as_input_error(
                f"The model gives token ids, and the block list holds {word!r}",
                "List ids, or give --vocabulary.",
            ):
                return [int(token) for token in word.replace(",", " ").split()]
        points = [p for p in _folded(np.array([list(map(ord, word))]))[0].tolist() if p >= 0]
        start, end = (
            [_BREAK] if _BREAK != p < _FIRST_WITHOUT_SPACES else [] for p in (points[0], points[-1])
        )
        if set(points) == {_BREAK}:
            raise InputError(
                f"The block list holds {word!r}, which has no letter or digit. Remove it."
            )
        return [*start, *points, *end]


def _folded(points: np.ndarray) -> np.ndarray:
    """Put text in lower case, with one space for each run of what is no letter or digit."""
    known, places = np.unique(points.clip(0, sys.maxunicode), return_inverse=True)
    folded = [ord(c.lower()[0]) if c.isalnum() else _BREAK for c in map(chr, known.tolist())]
    points = np.array(folded)[places]
    is_kept = np.diff(points == _BREAK, axis=1, prepend=False) | (points != _BREAK)
    return moved_to_front(points, is_kept, -1)


class _Prefixes:
    """The beginnings of all the words by their hashes, so that a long list costs no more."""

    def __init__(self, words: Sequence[Sequence[int]]) -> None:
        self._goals = min(len(words), _MOST_GOALS)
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
            np.minimum.at(missing, (rows, alive % _MOST_GOALS), lengths[alive] - place - 1)
            ended = np.full(len(keys), -1)
            ended[rows[lengths[alive] == place + 1]] = alive[lengths[alive] == place + 1]
            self._levels.append((keys, missing, ended))
        self._longest = float(lengths.max(initial=0))

    def missing(self, said: np.ndarray) -> tuple[np.ndarray, list[int]]:
        """Give, for each row and goal, the fewest tokens that a word lacks; and the words said
        whole."""
        missing, whole = np.full((len(said), self._goals), self._longest), set()
        rows, starts = np.indices(said.shape).reshape(2, -1)
        hashes = np.zeros(len(rows), np.uint64)
        for place, (keys, lacking, ended) in enumerate(self._levels):
            hashes = _extended(hashes, said[rows, (starts + place).clip(max=said.shape[1] - 1)])
            found = np.searchsorted(keys, hashes).clip(max=len(keys) - 1)
            alive = (keys[found] == hashes) & (starts + place < said.shape[1])
            rows, starts, hashes, found = (each[alive] for each in (rows, starts, hashes, found))
            np.minimum.at(missing, rows, lacking[found])
            whole.update(ended[found].tolist())
        return missing, sorted(whole - {-1})


def _extended(hashes: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    return (hashes + (tokens + 2).astype(np.uint64)) * _HASH
