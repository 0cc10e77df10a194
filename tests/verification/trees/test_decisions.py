"""Proofs about trees protect the decision that the library itself makes."""

import numpy as np
import pytest
import xgboost
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import OneHotEncoder

import fuzzer
from fuzzer.verification.trees import branch

X = np.random.default_rng(0).random((600, 2), "f")
THIRDS = (X[:, 0] * 3).astype(int)
LABELS = np.c_[X[:, 1] > 0.2, THIRDS == 2, X[:, 1] > 0.8] * 1
SEEDS = np.float32([[0.65, 0.5], [0.69, 0.5], [0.85, 0.5], [0.85, 0.25]])
GRID = np.stack(np.meshgrid(*[np.linspace(-0.0999, 0.0999, 41)] * 2), -1).reshape(-1, 2)


def booster(labels, **options):
    model = xgboost.train({"nthread": 1, **options}, xgboost.DMatrix(X, labels), 10)
    return model, lambda rows: np.rint(model.inplace_predict(rows))


def forest(labels):
    model = RandomForestClassifier(5, random_state=0).fit(X, labels)
    return model, model.predict


def tied_forest():
    """Its two trees disagree from 0.3 to 0.8, where it predicts the first class."""
    model = RandomForestClassifier(2, max_depth=1, max_features=None).fit(X, THIRDS == 2)
    for each, threshold in zip(model.estimators_, (0.3, 0.8), strict=True):
        each.tree_.threshold[0] = threshold
    return model, model.predict


MODELS = {
    "a class index": lambda: booster(THIRDS, objective="multi:softmax", num_class=3),
    "several labels": lambda: booster(LABELS, objective="binary:logistic"),
    "a forest's several labels": lambda: forest(LABELS),
    "a tie": tied_forest,
}


@pytest.mark.parametrize("name", MODELS)
def test_a_seed_is_proved_just_where_its_decision_cannot_change(name):
    model, decide = MODELS[name]()
    options = {"range": (0, 1), "epsilon": 0.1, "oracle": "branch", "executions": 8, "threads": 1}
    summary = fuzzer.run(model, objective="misclassification", seeds=SEEDS, **options)
    steady = [
        n for n, seed in enumerate(SEEDS) if (decide(seed + GRID) == decide(seed[None])).all()
    ]
    assert 0 < len(steady) < len(SEEDS)
    assert summary.proved == steady


@pytest.mark.parametrize("name", ["several labels", "a forest's several labels"])
def test_several_labels_have_no_one_class(name):
    with pytest.raises(fuzzer.InputError, match="several labels at once"):
        fuzzer.verify(MODELS[name]()[0], range=(0, 1), property="class == 1")


def test_a_false_proof_is_refuted_where_the_sum_is_greatest(monkeypatch):
    model, _ = booster(-np.hypot(*(X - [0.31, 0.67]).T) * 100)
    top = np.sort(model.inplace_predict(X))[-3]
    monkeypatch.setattr(branch.Brancher, "find", lambda *_: None)
    result = fuzzer.verify(model, range=(0, 1), property=f"y < {top}")
    assert (result.verdict, result.fault) == ("violated", True)


def test_trees_from_a_sparse_matrix_are_not_called_fair():
    flags = OneHotEncoder().fit_transform(np.c_[THIRDS == 0, THIRDS])
    assert sparse.issparse(flags)
    spec = {"input": [{"name": f"f{n}", "one_hot": "sex" if n < 2 else "job"} for n in range(5)]}
    verdicts = []
    for rows in flags, flags.toarray():
        model = xgboost.XGBClassifier(n_estimators=3, n_jobs=1).fit(rows, THIRDS == 0)
        verdicts.append(fuzzer.verify(model, spec=spec, property="independent(y, sex)", threads=1))
    assert [each.verdict for each in verdicts] == ["unknown", "violated"]
    assert "as after training on a sparse matrix" in verdicts[0].reason
