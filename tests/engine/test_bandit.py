from collections import Counter

import pytest

from fuzzer.engine.bandit import Bandit


def shares(bandit, gains=None, costs=None, priors=None, steps=2000):
    spent = Counter()
    for _ in range(steps):
        name = bandit.by_turn()[0]
        cost = (costs or {}).get(name, 100)
        bandit.update(name, (gains or {}).get(name, 0), cost, (priors or {}).get(name, 0))
        spent[name] += cost
    return {name: spent[name] / spent.total() for name in bandit.strategies}


def test_barren_strategies_share_the_executions_evenly_whatever_a_step_costs():
    found = shares(Bandit("abc"), costs={"a": 1000, "b": 10})
    assert list(found.values()) == pytest.approx([1 / 3] * 3, abs=0.03)


def test_a_fruitful_strategy_gets_most_and_starves_none():
    found = shares(Bandit("abc"), gains={"b": 1})
    assert found["b"] > 0.8 and min(found.values()) > 0.04


def test_it_turns_away_from_a_strategy_that_has_dried_up():
    bandit = Bandit("ab")
    shares(bandit, gains={"a": 1})
    assert shares(bandit, gains={"b": 1}, steps=200)["b"] > 0.75


def test_an_old_yield_fades_though_the_others_have_none():
    bandit = Bandit("ab")
    bandit.update("a", 1, 100)
    assert shares(bandit, steps=400)["b"] > 0.4


def test_a_prior_is_owed_without_any_yield():
    assert shares(Bandit("ab"), priors={"b": 2})["b"] == pytest.approx(2.1 / 2.2, abs=0.01)


def test_running_steps_count_as_spent_and_change_nothing():
    bandit = Bandit("ab")
    assert bandit.by_turn([("a", 100, 0)]) == ["b", "a"]
    assert bandit.by_turn() == ["a", "b"] and bandit.spent == {"a": 0, "b": 0}


def test_a_fine_puts_a_strategy_off():
    bandit = Bandit("ab")
    bandit.fine("a", 1000)
    assert shares(bandit, steps=9)["a"] == 0


def test_state_is_restored_by_name():
    old, new = Bandit("abc"), Bandit("dca")
    shares(old, gains={"c": 1}, steps=50)
    new.restore(dict(zip(old.strategies, old.state.T, strict=True)))
    assert new.spent == {"d": 0, "c": old.spent["c"], "a": old.spent["a"]}
