import numpy as np
import pytest

from corpus.entries import NO_ENTRY, Corpus, Entries


def grown_corpus(steps=50):
    generator = np.random.default_rng(0)
    seeds = {"x": generator.random((3, 2))}
    corpus = Corpus(seeds, goals=2, width=1)
    batches = [
        Entries(
            0,
            "seed",
            np.arange(3),
            np.full(3, NO_ENTRY),
            seeds,
            np.zeros((3, 1)),
            np.full((3, 2), 9.0),
            np.arange(3),
        )
    ]
    for step in range(1, steps):
        owners = generator.integers(3, size=4)
        distances = generator.choice([1.0, 2, 4, 8], (4, 2)) / step
        batches.append(
            Entries(
                step,
                "noise",
                owners,
                owners,
                {"x": generator.random((4, 2))},
                np.zeros((4, 1)),
                distances,
                4 * step - 1 + np.arange(4),
            )
        )
    for batch in batches:
        corpus.add(batch)
    return corpus, batches


def test_champions_are_the_closest_entries_of_each_seed_and_goal():
    corpus, batches = grown_corpus()
    owners = np.concatenate([batch.seeds for batch in batches])
    distances = np.concatenate([batch.distances for batch in batches])
    inputs = np.concatenate([batch.inputs["x"] for batch in batches])
    assert (corpus.rows(np.arange(len(corpus)))["x"] == inputs).all()
    for seed, goal in np.ndindex(3, 2):
        champion = corpus.champions[seed, goal]
        assert owners[champion] == seed
        assert distances[champion, goal] == pytest.approx(
            distances[owners == seed, goal].min(), rel=0.011
        )


def test_many_batches_at_once_give_the_corpus_that_they_give_in_turn():
    corpus, (seeds, *batches) = grown_corpus()
    columns = {
        key: np.concatenate([getattr(each, key) for each in batches])
        for key in ("seeds", "parents", "vectors", "distances", "ids")
    }
    inputs = {"x": np.concatenate([each.inputs["x"] for each in batches])}
    other = Corpus(seeds.inputs, goals=2, width=1)
    other.add(seeds)
    other.add(Entries(1, "noise", inputs=inputs, **columns), range(4, 4 * len(batches) + 1, 4))
    assert (other.champions == corpus.champions).all() and (other.records == corpus.records).all()
    assert (other.yields[: len(corpus)] == corpus.yields[: len(corpus)]).all()
