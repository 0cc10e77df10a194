import numpy as np
import pytest

from corpus.entries import NO_ENTRY, Corpus, Entries
from corpus.schedulers import SCHEDULERS, productive, recent, uniform


def corpus_of(size, closest=None):
    """Every entry is a seed. Only `closest` has a finite distance to failing."""
    inputs, numbers = {"x": np.zeros((size, 1))}, np.arange(size)
    distances = np.where(numbers == closest, 1.0, np.inf)[:, None]
    corpus, parents = Corpus(inputs, goals=1, width=1), np.full(size, NO_ENTRY)
    corpus.add(Entries(0, "seed", numbers, parents, inputs, inputs["x"], distances, numbers))
    return corpus


def shares(scheduler, corpus, count=20_000):
    picks = scheduler(corpus, count, np.random.default_rng(0))
    assert len(picks) == count
    return np.bincount(picks, minlength=len(corpus)) / count


@pytest.mark.parametrize("name", SCHEDULERS)
@pytest.mark.parametrize("size", [1, 3, 40])
def test_each_scheduler_reaches_every_entry_and_no_other(name, size):
    found = shares(SCHEDULERS[name], corpus_of(size))
    assert len(found) == size and found.all()


@pytest.mark.parametrize("name", SCHEDULERS)
def test_picks_depend_only_on_the_generator(name):
    corpus = corpus_of(40, closest=7)
    assert (shares(SCHEDULERS[name], corpus) == shares(SCHEDULERS[name], corpus)).all()


def test_uniform_favours_nothing():
    assert shares(uniform, corpus_of(10, closest=7)) == pytest.approx(0.1, abs=0.01)


def test_recent_takes_five_in_six_from_the_last_five():
    assert shares(recent, corpus_of(2000))[-5:] == pytest.approx(1 / 6, abs=0.01)


def test_productive_favours_entries_whose_children_were_admitted():
    corpus = corpus_of(200)
    corpus.picks[:], corpus.yields[77] = 10, 10
    found = shares(productive, corpus)
    assert found[77] > 3 * np.median(found)


def test_productive_favours_entries_that_were_seldom_picked():
    corpus = corpus_of(200)
    corpus.picks[:], corpus.picks[77] = 10, 0
    found = shares(productive, corpus)
    assert found[77] > 3 * np.median(found)


def test_productive_favours_the_closest_entry_until_its_goal_is_met():
    corpus = corpus_of(10, closest=7)
    assert shares(productive, corpus)[7] > 0.13
    corpus.open[7] = False
    assert shares(productive, corpus)[7] == pytest.approx(0.1, abs=0.01)
