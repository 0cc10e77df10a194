"""Which entries a full corpus gives up."""

import numpy as np

from corpus.entries import Corpus


def least_useful(corpus: Corpus, count: int, lineage: np.ndarray) -> np.ndarray:
    """The numbers of `count` entries, none of them a seed.

    First go those of seeds that have left the search, and then those that were mutated most for
    the least. The ids in `lineage`, and the entries that are closest to failing, go last.
    """
    size = len(corpus)
    worth = (1 + corpus.yields[:size]) / (1 + corpus.picks[:size])
    worth[corpus.retired[corpus.seeds[:size]]] = 0
    worth[corpus.numbers(lineage)] = worth[corpus.champions[corpus.open]] = np.inf
    return corpus.seed_count + np.sort(
        np.argsort(worth[corpus.seed_count :], kind="stable")[:count]
    )
