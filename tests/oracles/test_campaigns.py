from itertools import product

import numpy as np
import pytest
from models import elementwise, found, mlp, uniform

import fuzzer

SEEDS = uniform(14, 2)
OPTIONS = {"objective": "misclassification", "seeds": SEEDS, "range": (0, 1), "epsilon": 0.12}


def breakable(classify):
    grid = np.array(list(product(np.linspace(-0.12, 0.12, 61), repeat=2)))
    near = ((seed + grid).clip(0, 1) for seed in SEEDS)
    return [n for n, rows in enumerate(near) if len(set(classify(rows))) > 1]


@pytest.mark.parametrize("oracle", ["branch", "smt", ["branch", "cert"]])
def test_each_seed_of_a_network_ends_as_a_grid_search_says(oracle):
    model, layers = mlp(widths=(2, 8, 8, 3), seed=3)
    broken = breakable(lambda rows: layers(rows)[-1].argmax(axis=1))
    summary = fuzzer.run(
        model, oracle=oracle, guidance=False, mutators=["jitter"], time="forever", **OPTIONS
    )
    assert 0 < len(broken) < 14 and sorted(found(summary)[1]) == broken
    assert sorted(summary.proved + broken) == list(range(14)) and not summary.seeds.open
    assert {f.stage for f in summary.findings} <= {"branch", "smt"}
    resumed = fuzzer.resume(summary.directory, time=5)
    assert (resumed.proved, resumed.executions) == (summary.proved, summary.executions)


def test_trees_are_proved_too():
    from sklearn.ensemble import RandomForestClassifier

    rows = uniform(300, 2, seed=9)
    forest = RandomForestClassifier(5, max_depth=3, random_state=0).fit(rows, rows.sum(1) > 1)
    summary = fuzzer.run(forest, oracle="branch", time=60, **OPTIONS)
    assert sorted(found(summary)[1]) == breakable(forest.predict) and not summary.seeds.open


def test_a_property_that_holds_proves_every_seed():
    model = elementwise("y = Relu(x)", 2)
    options = {"objective": "property", "seeds": SEEDS, "oracle": "branch", "time": 60}
    assert fuzzer.run(model, property="y[0] + y[1] < 2.5", **options).seeds.proved == 14


def test_an_oracle_of_the_users_own_is_believed_only_on_replay():
    class Boastful:
        def decide(self, model, region, claim, seconds):
            return (
                fuzzer.Answer("holds")
                if region.low[0] > 0.5
                else fuzzer.Answer("violated", region.low)
            )

    summary = fuzzer.run(
        lambda x: x * 0 + [3, 0],
        oracle=Boastful(),
        task="classification",
        executions=4000,
        **OPTIONS,
    )
    assert summary.proved == np.flatnonzero(SEEDS[:, 0] > 0.62).tolist() and not summary.findings
    assert "did not replay" in summary.unproved


def test_a_repaired_model_is_proved_free_of_nan():
    options = {"seeds": SEEDS, "range": (0, 1), "oracle": "cert", "executions": 20_000}
    assert fuzzer.run(elementwise("y = Log(x)", 2), **options).seeds.broken == 14
    repaired = fuzzer.run(elementwise("z = Add(x, e) y = Log(z)", 2, e=1e-6), **options)
    assert repaired.seeds.proved == 14 and repaired.executions < 10_000
    near = fuzzer.run(elementwise("y = Log(x)", 2), epsilon=0.2, **options)
    assert near.proved == np.flatnonzero(SEEDS.min(axis=1) > 0.2).tolist() and not near.seeds.open


def test_a_probability_that_is_no_sigmoid_is_cut_at_a_half():
    model = elementwise(
        "z = MatMul(x, w) y = Clip(z, lo, hi)", 2, w=np.array([[1], [0]], "f"), lo=0.0, hi=1.0
    )
    summary = fuzzer.run(
        model, oracle="cert", guidance=False, mutators=["jitter"], executions=4000, **OPTIONS
    )
    assert summary.proved == np.flatnonzero(abs(SEEDS[:, 0] - 0.5) > 0.12).tolist()


def test_a_relation_is_proved_for_every_partner_that_the_search_would_try():
    weights = {"w": np.array([[1], [0]], "f"), "top": 0.9, "fall": 5.0}
    model = elementwise(
        "z = MatMul(x, w) d = Sub(z, top) r = Relu(d) s = Mul(r, fall) y = Sub(z, s)", 2, **weights
    )
    options = {"objective": "metamorphic", "relation": "increasing(y, x[0])", "range": (0, 1)}
    summary = fuzzer.run(model, seeds=[[0.1, 0.5]], oracle="branch", executions=2000, **options)
    assert not summary.proved
