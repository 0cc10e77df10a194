from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models import causes, elementwise, found, mlp, uniform
from scipy import ndimage

import fuzzer

PICTURES = uniform(6, 12, 12)
METAMORPHIC = {"objective": "metamorphic", "executions": 6000}
PEOPLE = pd.DataFrame({"income": [10.0, 40.5, 62.0, 100.0], "sex": list("fmfm")})


def top_or_bottom(x):
    return 5 * np.stack([x[:, :6].mean(axis=(1, 2)), x[:, 6:].mean(axis=(1, 2))], axis=1)


def test_a_finding_is_the_pair_and_an_invariant_model_is_clean():
    options = METAMORPHIC | {"seeds": PICTURES, "task": "classification"}
    summary = fuzzer.run(top_or_bottom, relation=["rotate:90", "flip"], **options)
    assert causes(summary) == {"another class: rotate"}
    (rows, _), (partners, _) = found(summary), found(summary, "partner")
    assert (top_or_bottom(rows).argmax(1) != top_or_bottom(partners).argmax(1)).all()
    for row, partner in zip(rows, partners, strict=True):
        assert any(np.allclose(np.rot90(row, k), partner, atol=1e-4) for k in (1, 3))


def test_a_sweep_counts_what_another_library_counts():
    seeds = uniform(60, 12, 12)
    options = {"objective": "metamorphic", "task": "classification", "seeds": seeds}
    summary = fuzzer.run(top_or_bottom, relation="rotate:20", sweep=4, **options)
    before = top_or_bottom(seeds)
    expected = []
    for angle in (20, 40, 60, 80):
        after = top_or_bottom(ndimage.rotate(seeds, angle, (1, 2), False, order=1, mode="nearest"))
        flips = before.argmax(1) != after.argmax(1)
        flips &= np.minimum(np.ptp(before, axis=1), np.ptp(after, axis=1)) > 3e-4
        expected.append(np.bincount(before.argmax(1), flips).tolist())
    assert summary.sweep["failures"] == expected and summary.executions == 5 * 60
    assert summary.sweep["steps"][1] == "rotate 40" and not summary.unmutated_seeds


def test_monotonicity_and_a_protected_attribute():
    def score(rows):
        dip = (rows["income"] > 41) & (rows["income"] < 43)
        return (rows["income"] - 5 * dip + 8 * ((rows["sex"] == "m") & (rows["income"] > 63))) / 200

    relations = ["increasing(y, income)", "independent(y, sex)"]
    summary = fuzzer.run(
        score, seeds=PEOPLE, relation=relations, **METAMORPHIC | {"executions": 12_000}
    )
    assert {(f.seed, f.cause[9:12]) for f in summary.findings} == {
        (1, "inc"),
        (2, "ind"),
        (3, "ind"),
    }
    for finding in summary.findings:
        changed = finding.inputs["x"] != finding.related["partner"]["x"]
        assert changed.tolist() == ["income" in finding.cause, "sex" in finding.cause]
    assert not fuzzer.run(
        lambda rows: rows["income"] / 3, seeds=PEOPLE, relation=relations, **METAMORPHIC
    ).findings


def test_a_bounded_change():
    options = METAMORPHIC | {"seeds": uniform(3, 4), "relation": "bounded", "epsilon": 0.01}
    assert not fuzzer.run(lambda x: 10 * x.sum(1), tolerance=0.41, **options).findings
    assert fuzzer.run(lambda x: 10 * x.sum(1), tolerance=0.25, **options).seeds.broken == 3


@pytest.mark.parametrize("relation", ["bounded", "Bounded"])
def test_a_bounded_change_keeps_the_categories(relation):
    def pay(rows):
        return np.where(rows["sex"] == "m", 50.0, 0.0) + rows["income"] / 100

    options = METAMORPHIC | {"seeds": PEOPLE, "tolerance": 1}
    assert not fuzzer.run(pay, relation=relation, **options).findings


def test_batch_independence():
    options = {
        "objective": "metamorphic",
        "relation": "batch",
        "seeds": uniform(4, 6),
        "executions": 600,
    }
    assert not fuzzer.run(mlp()[0], **options).findings
    mixing = elementwise("top = ReduceMax(x) y = Div(x, top)", 6)
    assert causes(fuzzer.run(mixing, **options)) == {"another value: batch"}


def test_a_relation_of_the_users_own_in_a_file_and_as_an_object():
    Path("own.py").write_text("def doubled(texts):\n    return [t.upper() for t in texts]\n")

    def loud(texts):
        return np.array([0.9 if "Z" in text else 0.1 for text in texts])

    summary = fuzzer.run(loud, seeds=["lazy", "fox"], relation="own.py:doubled", **METAMORPHIC)
    assert causes(summary) == {"another class: doubled"} and summary.seeds.broken == 2
    assert fuzzer.reproduce(summary.directory, model=loud, trust=True).reproduced == 2

    additive = fuzzer.Relation(lambda x: 2 * x, lambda y, y2: 0.01 - abs(y2 - 2 * y), "scales")
    options = METAMORPHIC | {"seeds": uniform(3, 2) / 2, "range": (0, 1), "epsilon": np.inf}
    summary = fuzzer.run(lambda x: np.minimum(x.sum(1), 3.9), relation=additive, **options)
    assert causes(summary) == {"violates scales"} and (found(summary)[0].sum(1) > 1.95).all()


def test_a_property_is_searched_within_its_condition():
    options = {"objective": "property", "seeds": PEOPLE, "executions": 4000}

    def score(rows):
        return abs(rows["income"] - 77.7) + (rows["sex"] == "m")

    summary = fuzzer.run(score, condition="income >= 70", property="y > 0.01", **options)
    assert summary.seeds.broken == 4 and (abs(found(summary)[0] - [77.7, 0]) <= 0.01).all()
    assert not fuzzer.run(score, condition='sex == "m"', property="y > 0.01", **options).findings
    with pytest.raises(fuzzer.InputError, match="No valid input meets"):
        fuzzer.run(score, condition="income > 500", property="y > 0", **options)


def test_an_objective_is_one_function():
    def drifts(inputs, outputs, seed_outputs, labels):
        return np.where(labels == "steady", 1.0, 0.5 - (outputs - seed_outputs))

    options = {"seeds": uniform(4, 3) / 2, "range": (0, 1), "executions": 2000}
    summary = fuzzer.run(
        lambda x: x.sum(1), objective=drifts, labels=["steady", "loose"] * 2, **options
    )
    rows, numbers = found(summary)
    assert causes(summary) == {"drifts"} and sorted(numbers) == [1, 3]
    assert (rows.sum(1) - options["seeds"][numbers].sum(1) > 0.5).all()
    assert fuzzer.run(lambda x: x, objective=lambda x, y: y > 0.99, **options).seeds.broken == 4
    with pytest.raises(fuzzer.InputError, match="one boolean or one number per row"):
        fuzzer.run(lambda x: x, objective=lambda x, y: True, **options)
