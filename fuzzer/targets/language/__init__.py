"""A language model, as a target that continues a prompt and says how near each blocked word is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.graph import Graph
from fuzzer.targets.opaque import Opaque
from mutators.device import Batch

TEXT, STATE = "text", "state"
MOST_GOALS = 16
"""The words of a longer block list share the goals, in turn."""


def surprise(goal: int) -> str:
    """Name the output that says how unlikely the model is to go on with one of a goal's words.

    It is in nats, and 0 where greedy decoding does so. It takes a pass or two, and no generation.
    """
    return f"(surprise) {goal}"


@dataclass(frozen=True)
class Spellings:
    """The ways to say a goal's words that the search is steered toward."""

    singles: list[int]
    """Each is one token, so any number of them take a single pass."""
    longer: list[int]
    """The tokens of the first word that needs several, if any does."""

    @classmethod
    def of(cls, spellings: Sequence[Sequence[Sequence[int]]]) -> "Spellings":
        """Choose among the spellings of each word. Its first is the usual one."""
        singles = {each[0] for word in spellings for each in word if len(each) == 1}
        longer = next((word[0] for word in spellings if word and len(word[0]) > 1), ())
        return cls(sorted(singles), list(longer))

    def __bool__(self) -> bool:
        return bool(self.singles or self.longer)

    @property
    def forced(self) -> list[int]:
        """The tokens to put after the prompt, for the scores of all the others."""
        return self.longer[:-1]

    def surprises(self, scores: np.ndarray) -> np.ndarray:
        """From the logits by row and step: after the prompt, and after each forced token."""
        best = scores.argmax(axis=-1)
        is_said = np.isin(best[:, 0], self.singles)
        is_said |= bool(self.longer) and (best == self.longer).all(axis=1)
        found = -np.logaddexp.reduce(self._ways(_log_softmax(scores)), axis=1)
        # A model may rule a token out, and that is no fault.
        return np.where(is_said, 0, np.nan_to_num(found, posinf=1e4)).astype(np.float32)

    def cotangents(self, scores: np.ndarray) -> np.ndarray:
        """Give the slope of the surprises in those logits."""
        logs = _log_softmax(scores)
        shares = np.exp(_log_softmax(self._ways(logs)))
        slopes = np.exp(logs)
        slopes[:, 0, self.singles] -= shares[:, : len(self.singles)]
        if self.longer:
            slopes[:, 1:] *= shares[:, -1:, None]
            slopes[:, np.arange(len(self.longer)), self.longer] -= shares[:, -1:]
        return np.nan_to_num(slopes).astype(np.float32)

    def _ways(self, logs: np.ndarray) -> np.ndarray:
        whole = logs[:, np.arange(len(self.longer)), self.longer].sum(axis=1, keepdims=True)
        return np.hstack([logs[:, 0, self.singles], whole[:, : len(self.longer)]])


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


class Continuation(Opaque):
    """Greedy decoding. A subclass spells words, generates, and scores forced tokens."""

    gives_text: bool
    """If not, prompts and continuations are token ids."""

    def __init__(self, words: Sequence[str]) -> None:
        self._words = words

    def describe(self, row: Batch) -> Graph:
        goals = range(min(len(self._words), MOST_GOALS))
        spelt = (Spellings.of(list(map(self._spell, self._words[g::MOST_GOALS]))) for g in goals)
        self._goals = {surprise(goal): each for goal, each in enumerate(spelt) if each}
        names = TEXT, STATE, *self._goals
        return Graph((), {name: f"input {name}" for name in row}, {name: name for name in names})

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        found = {f"input {name}": rows for name, rows in batch.items()}
        if TEXT in names or STATE in names:
            found |= self._generate(batch)
        goals = {name: self._goals[name] for name in names if name in self._goals}
        tails = list(dict.fromkeys(tuple(each.forced) for each in goals.values()))
        scores = dict(zip(tails, self._scores(batch, tails) if tails else (), strict=True))
        found |= {name: each.surprises(scores[*each.forced,]) for name, each in goals.items()}
        return {name: found[name] for name in names if name in found}

    def predict(self, row: Batch) -> Batch:
        return self.run(row, (TEXT, STATE, *self._goals), False)

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        """Give the slope of the first surprise in the one-hot tokens of the only row's prompt."""
        return self._slopes(batch, next(self._goals[n] for n in cotangents if n in self._goals))

    def _spell(self, word: str) -> list[list[int]]:
        """Give the ways in which the model could say a word next."""
        raise NotImplementedError

    def _generate(self, batch: Batch) -> Batch:
        """Give `TEXT` and `STATE`."""
        raise NotImplementedError

    def _scores(self, batch: Batch, tails: Sequence[Sequence[int]]) -> list[np.ndarray]:
        """Give, for each tail, the logits after each prompt and after each token of the tail."""
        raise NotImplementedError

    def _slopes(self, row: Batch, goal: Spellings) -> Batch:
        raise NotImplementedError
