"""Which entries to mutate next."""

from typing import Protocol

import numpy as np

from corpus.entries import Corpus

_RECENT = 5
_TOURNAMENT = 8


class Scheduler(Protocol):
    def __call__(self, corpus: Corpus, count: int, generator: np.random.Generator) -> np.ndarray:
        """`count` entry numbers below `len(corpus)`."""


def uniform(corpus: Corpus, count: int, generator: np.random.Generator) -> np.ndarray:
    return generator.integers(len(corpus), size=count)


def recent(corpus: Corpus, count: int, generator: np.random.Generator) -> np.ndarray:
    """TensorFuzz's rule: one of the last five entries, or one at random as the sixth choice."""
    latest = min(_RECENT, len(corpus))
    back = generator.integers(latest + 1, size=count)
    return np.where(back < latest, len(corpus) - 1 - back, uniform(corpus, count, generator))


def productive(corpus: Corpus, count: int, generator: np.random.Generator) -> np.ndarray:
    """Favour entries whose children were admitted, fresh ones, and those closest to failing.

    Each parent wins a small tournament, so the cost does not grow with the corpus.
    """
    rivals = generator.integers(len(corpus), size=(count, _TOURNAMENT))
    if corpus.champions.size:
        pairs = generator.integers(corpus.champions.size, size=(count // 2, _TOURNAMENT))
        in_reach = corpus.open.ravel()[pairs] & np.isfinite(corpus.records.ravel()[pairs])
        np.copyto(rivals[: count // 2], corpus.champions.ravel()[pairs], where=in_reach)
    scores = (1 + corpus.yields[rivals]) / (1 + corpus.picks[rivals])
    winners = (scores * generator.exponential(size=rivals.shape)).argmax(axis=1)
    return rivals[np.arange(count), winners]


SCHEDULERS: dict[str, Scheduler] = {"productive": productive, "recent": recent, "uniform": uniform}
