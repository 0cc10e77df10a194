import numpy as np
import pandas as pd
import pytest
from models import causes, elementwise, found, mlp, predict, uniform

import fuzzer
from mutators.domain.edits import edit_distances

SEEDS = uniform(12, 6)
OPTIONS = {"objective": "misclassification", "range": (0, 1), "executions": 12_000}


def test_a_linear_model_breaks_on_exactly_the_seeds_that_can_break():
    weights, seeds = np.random.default_rng(0).normal(size=(30, 4)).astype("f"), uniform(40, 30)
    model = elementwise("y = MatMul(x, w)", 30, w=weights)
    labels = (seeds @ weights).argmax(axis=1)
    gains = weights[None] - weights.T[labels][:, :, None]
    corners = (seeds[:, :, None] + 0.04 * np.sign(gains)).clip(0, 1)
    breakable = np.flatnonzero((corners * gains).sum(axis=1).max(axis=1) > 0.01)
    summary = fuzzer.run(model, seeds=seeds, epsilon=0.04, **OPTIONS | {"executions": 60_000})
    rows, numbers = found(summary)
    assert 5 < len(breakable) < 35 and sorted(numbers) == breakable.tolist()
    assert (predict(model, rows).argmax(axis=1) != labels[numbers]).all()
    assert abs(rows - seeds[numbers]).max() <= 0.04


@pytest.mark.parametrize("last", ["Identity", "Softmax", "LogSoftmax"])
def test_margins_are_in_logits_whatever_the_model_gives(last):
    model, layers = mlp(last=last)
    summary = fuzzer.run(model, seeds=SEEDS, epsilon=0.5, min_margin=1.0, **OPTIONS)
    rows, numbers = found(summary)
    logits, labels = layers(rows)[-1], layers(SEEDS)[-1].argmax(axis=1)[numbers]
    margins = logits.max(axis=1) - logits[np.arange(len(rows)), labels]
    np.testing.assert_allclose([f.margin for f in summary.findings], margins, atol=1e-4)
    assert margins.min() > 1


def test_wrong_seeds_are_counted_apart_and_labels_may_be_names():
    model, layers = mlp()
    labels = layers(SEEDS)[-1].argmax(axis=1)
    labels[:3] = (labels[:3] + np.array([1, 2, 1])) % 3
    names = np.array(["ant", "bee", "cat"])[labels]
    assert len(set(names)) == 3
    summary = fuzzer.run(model, seeds=SEEDS, labels=names, epsilon=0.5, **OPTIONS)
    assert summary.seeds.wrong == 3 and min(found(summary)[1]) >= 3
    assert all(f.details["answers"][0]["class"] == names[f.seed] for f in summary.findings)
    assert fuzzer.reproduce(summary.directory).reproduced == len(summary.findings)


def test_a_target_is_reached():
    model, _ = mlp()
    summary = fuzzer.run(model, seeds=SEEDS, epsilon=1, target=1, **OPTIONS)
    assert causes(summary) == {"class 1"}
    assert (predict(model, found(summary)[0]).argmax(axis=1) == 1).all()
    with pytest.raises(fuzzer.InputError, match="no class '7'"):
        fuzzer.run(model, seeds=SEEDS, target=7, **OPTIONS)


@pytest.mark.parametrize(("last", "middle"), [("Sigmoid(z)", 0.5), ("Identity(z)", 0)])
def test_one_output_is_a_decision(last, middle):
    model = elementwise(f"z = Gemm(x, w, b) y = {last}", 6, w=np.ones((6, 1), "f"), b=-3.0)
    labels = (SEEDS.sum(axis=1) > 3).astype(int)
    summary = fuzzer.run(model, seeds=SEEDS, labels=labels, epsilon=0.3, **OPTIONS)
    rows, numbers = found(summary)
    assert len(rows) == 12 and ((predict(model, rows)[:, 0] > middle) != labels[numbers]).all()


def test_a_regressor_is_held_to_a_tolerance_within_a_default_ball():
    def price(x):
        return 100 * x.sum(axis=1)

    assert not fuzzer.run(price, seeds=SEEDS, tolerance=19, **OPTIONS).findings
    rows, numbers = found(fuzzer.run(price, seeds=SEEDS, tolerance=14, **OPTIONS))
    assert len(rows) > 6 and (abs(price(rows) - price(SEEDS[numbers])) > 14).all()
    assert abs(rows - SEEDS[numbers]).max() <= 0.03


def test_a_table_keeps_its_categories_and_moves_each_number_on_its_own_scale():
    seeds = pd.DataFrame({"area": [10.5, 1000.5, 5000.5, 1010.5], "home": list("abab")})

    def risk(rows):
        return np.where((rows["area"] > 1100) | (rows["home"] == "a"), 0.9, 0.1)

    summary = fuzzer.run(risk, seeds=seeds, objective="misclassification", executions=3000)
    assert sorted(f.seed for f in summary.findings) == [1, 3]
    assert all(1100 < f.inputs["x"][0] < 1165 and f.inputs["x"][1] == 1 for f in summary.findings)


def test_text_changes_by_a_few_edits():
    def spam(texts):
        return np.array([0.9 if text.count("a") >= 3 else 0.1 for text in texts])

    seeds = ["a black dog", "no such letter"]
    summary = fuzzer.run(spam, seeds=seeds, objective="misclassification", executions=8000)
    assert [f.seed for f in summary.findings] == [0]


def test_edit_distances_agree_with_the_plain_recurrence():
    def plain(a, b):
        if not (a and b):
            return len(a) + len(b)
        swapped = [plain(a[2:], b[2:]) + 1] if len(a) > 1 and a[1::-1] == b[:2] else []
        replaced = plain(a[1:], b[1:]) + (a[0] != b[0])
        return min(plain(a[1:], b) + 1, plain(a, b[1:]) + 1, replaced, *swapped)

    generator = np.random.default_rng(0)
    rows = generator.integers(1, 4, (2, 200, 5)) * (
        np.arange(5) < generator.integers(6, size=(2, 200, 1))
    )
    truth = [plain(*(list(r[r > 0]) for r in pair)) for pair in zip(*rows, strict=True)]
    for most in (1, 2, 3):
        found = edit_distances(*rows, 0, most)
        assert (np.minimum(found, most + 1) == np.minimum(truth, most + 1)).all()


@pytest.mark.parametrize("constraint", ["lighting", "patch", "dirt", "natural"])
def test_pictures_change_only_as_the_constraint_allows(constraint):
    seeds = 0.3 + 0.4 * uniform(3, 20, 20, 1)
    seeds -= seeds.mean(axis=(1, 2), keepdims=True) - 0.503

    def light(x):
        return 1 / (1 + np.exp(-50 * (x.mean(axis=(1, 2, 3)) - 0.5)))

    summary = fuzzer.run(
        light, seeds=seeds, constraint=constraint, **OPTIONS | {"executions": 4000}
    )
    rows, numbers = found(summary)
    assert len(rows) == 3 and (light(rows) < 0.5).all()
    for change in (rows - seeds[numbers])[..., 0]:
        places = np.argwhere(change)
        assert {
            "lighting": np.ptp(change) < 1e-6,
            "patch": np.ptp(places, axis=0).max() < 4,
            "dirt": change.max() <= 0 and len(places) <= 8,
            "natural": not {"noise", "squares", "flip"} & set(summary.stages),
        }[constraint]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"against": "float16"}, "--against is not for"),
        ({"task": "sorting"}, "no task"),
        ({"tolerance": -1}, "--tolerance -1"),
        ({"constraint": "dirt"}, "is for pictures"),
        ({"labels": np.arange(12)}, "labels do not fit"),
        ({"gradients": True}, "with --objective nan"),
        ({"objective": "differential"}, "needs --against"),
    ],
)
def test_bad_options_are_refused_by_name(options, complaint):
    with pytest.raises(fuzzer.InputError, match=complaint):
        fuzzer.run(mlp()[0], seeds=SEEDS, **OPTIONS | options)


def test_a_model_that_now_gets_the_seed_wrong_too_is_not_repaired():
    def model(x, lift=0.0):
        return np.stack([x[:, 0] + lift, 1 - x[:, 0]], axis=1) * 5

    summary = fuzzer.run(
        model, seeds=[[0.49, 0.2]], task="classification", **OPTIONS | {"executions": 300}
    )
    assert fuzzer.reproduce(summary.directory, model=lambda x: model(x, 1)).reproduced == 1
    assert fuzzer.reproduce(summary.directory, model=lambda x: model(x, -1)).reproduced == 0
    with pytest.raises(fuzzer.InputError, match="other classes"):
        fuzzer.reproduce(summary.directory, model=lambda x: np.hstack([model(x)] * 2))


def test_labels_of_minus_one_and_one_are_two_classes():
    labels = np.where(SEEDS[:, 0] > 0.5, 1, -1)
    summary = fuzzer.run(
        lambda x: x[:, 0], seeds=SEEDS, labels=labels, epsilon=0.6, **OPTIONS | {"executions": 2000}
    )
    assert (summary.seeds.broken, summary.accuracy["correct"]) == (12, 1)


def test_a_class_that_changes_by_an_exact_tie_is_a_finding():
    def votes(x):
        second = np.where(x[:, 0] > 0.5, 0.5, 1.0)
        return np.stack([1 - second, second], axis=1)

    options = {"seeds": np.array([[0.4], [0.1]]), "range": (0, 1), "epsilon": 0.2}
    summary = fuzzer.run(votes, objective="misclassification", executions=300, **options)
    assert [finding.seed for finding in summary.findings] == [0]
