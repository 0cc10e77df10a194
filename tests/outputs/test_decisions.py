"""`run`, `verify` and `certify` take a model's class to be what the model itself decides."""

import numpy as np
import onnx
import pandas as pd
import pytest
from models import elementwise, found, uniform
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

import fuzzer

X = np.random.default_rng(0).normal(size=(200, 2)).astype("f")
TWO = (X[:, 0] + np.random.default_rng(1).normal(size=200) > 0) * 1
THREE, SEVERAL = np.digitize(X[:, 0], [-0.5, 0.5]), (X > 0) * 1


class Cautious(LogisticRegression):
    def predict(self, x):
        return (self.predict_proba(x)[:, 1] > 0.8) * 1


def at(threshold):
    return FixedThresholdClassifier(LogisticRegression(), threshold=threshold)


@pytest.mark.parametrize(
    ("estimator", "labels"),
    [
        (at(0.2), TWO),
        (Cautious(), TWO),
        (LinearSVC(), TWO),
        (IsolationForest(n_estimators=5, random_state=0), None),
        (make_pipeline(StandardScaler(), SVC(decision_function_shape="ovo")), THREE),
        (OneVsRestClassifier(LogisticRegression()), SEVERAL),
        (MultiOutputClassifier(at(0.2)), SEVERAL),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_seed_breaks_exactly_when_predict_changes(estimator, labels):
    model, seeds = estimator.fit(X, labels), X[:16]
    options = {"range": (-9, 9), "epsilon": 0.4, "executions": 1500, "threads": 1}
    rows, broken = found(fuzzer.run(model, objective="misclassification", seeds=seeds, **options))

    def changes(inputs, originals):
        return (model.predict(inputs) != model.predict(originals)).reshape(len(inputs), -1).any(1)

    assert changes(rows, seeds[broken]).all()
    corners = [changes(seeds + 0.39 * np.array([a, b]), seeds) for a in (-1, 1) for b in (-1, 1)]
    assert set(np.flatnonzero(np.any(corners, axis=0))) <= set(broken)


def test_class_in_a_relation_follows_the_threshold_of_the_model_or_of_the_user():
    rows = pd.DataFrame({"male": np.arange(200) % 2, "debt": uniform(200)})
    labels = uniform(200, seed=2) < 0.03 + 0.25 * rows.male
    options = {"objective": "metamorphic", "relation": "independent(class, male)"}
    options |= {"seeds": rows[:10], "executions": 200}
    assert fuzzer.run(at(0.15).fit(rows, labels), **options).seeds.broken == 10
    plain = LogisticRegression().fit(rows, labels)
    assert fuzzer.run(plain, **options).verdict == "pass"
    assert fuzzer.run(plain, decision_threshold=0.15, **options).seeds.broken == 10


@pytest.mark.parametrize(
    ("last", "threshold", "edge"),
    [
        ("Identity(z)", None, 0.4),
        ("Identity(z)", 0.3, 0.7),
        ("Sigmoid(z)", None, 0.4),
        ("Sigmoid(z)", 0.6, 0.4 + np.log(1.5)),
        ("Softmax(both)", 0.6, 0.4 + np.log(1.5)),
    ],
)
def test_the_three_verbs_part_the_classes_at_the_same_place(last, threshold, edge):
    pair = {"w": np.float32([[0, 1]]), "c": np.float32([0, -0.4])}
    body = "both = Gemm(x, w, c)" if "both" in last else "z = Add(x, b)"
    model = elementwise(f"{body} y = {last}", 1, **(pair if "both" in last else {"b": -0.4}))
    options, seeds = {"decision_threshold": threshold, "threads": 1}, np.float32([[0.1]])
    (result,) = fuzzer.certify(model, inputs=seeds, **options).results
    assert result.radius == pytest.approx(edge - 0.1, rel=0.01) and result.radius < edge - 0.1
    for step, holds in ((-0.01, True), (0.01, False)):
        proof = fuzzer.verify(model, range=(0, edge + step), property="class == 0", **options)
        assert proof.verdict == ("holds" if holds else "violated")
        search = {"seeds": seeds, "range": (0, 1), "epsilon": edge + step - 0.1, "executions": 300}
        search |= {"task": "classification", "oracle": "branch"}
        seen = fuzzer.run(model, objective="misclassification", **search, **options).seeds
        assert (seen.proved, seen.broken) == (holds, not holds)


def test_several_labels_have_no_one_class():
    model = elementwise("y = Sigmoid(x)", 3)
    with pytest.raises(fuzzer.InputError, match="several labels"):
        fuzzer.verify(model, range=(0, 1), property="class == 0")
    with pytest.raises(fuzzer.InputError, match="3 labels at once"):
        fuzzer.certify(model, inputs=uniform(2, 3))


def test_a_class_index_is_a_class():
    xgboost = pytest.importorskip("xgboost")
    settings = {"objective": "multi:softmax", "num_class": 3, "nthread": 1}
    booster = xgboost.train(settings, xgboost.DMatrix(X, THREE), 3)
    seeds, options = np.float32([[0.45, 0], [2, 0]]), {"epsilon": 0.2, "executions": 2000}
    options |= {"objective": "misclassification", "range": (-3, 3), "oracle": "branch"}
    summary = fuzzer.run(booster, seeds=seeds, **options)
    assert (found(summary)[1], summary.proved) == ([0], [1])
    assert [each["class"] for each in summary.findings[0].details["answers"]] == [1, 2]


@pytest.mark.parametrize("labels", [TWO, np.array(["low", "mid", "high"])[THREE]], ids=["2", "3"])
@pytest.mark.parametrize("kind", [LogisticRegression, LinearSVC])
def test_a_default_export_passes_unless_it_is_damaged(kind, labels):
    model = kind().fit(X, labels)

    def verdict(change):
        # It lags behind scikit-learn's newest release.
        exported = pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx(model, X[:1])
        for node in exported.graph.node:
            for each in node.attribute if node.op_type == "LinearClassifier" else ():
                change(each)
        onnx.save(exported, "m.onnx")
        options = {"objective": "differential", "seeds": X[:30], "executions": 1500}
        return fuzzer.run(model, against="m.onnx", threads=1, **options).verdict

    def swap_labels(each):
        if each.name.startswith("classlabels"):
            (each.ints or each.strings).reverse()

    def reject_all(each):
        if each.name == "intercepts":
            each.floats[0] = 50

    assert list(map(verdict, (id, swap_labels, reject_all))) == ["pass", "fail", "fail"]
