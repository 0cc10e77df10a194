"""ONNX exports of trees: proofs about them and of their agreement, against the real runtimes."""

import itertools
from functools import cache

import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common import data_types
from sklearn import ensemble, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import fuzzer

GRID = np.array(list(itertools.product(range(-2, 6), range(6), range(4))), "f")
LIMITS = [(-2, 5), (0, 5), (0, 3)]
SPEC = {
    "input": [
        {"name": f"f{n}", "type": "int", "lower": low, "upper": high}
        for n, (low, high) in enumerate(LIMITS)
    ]
}
SMALL = {"n_estimators": 6, "max_depth": 3}
QUIET = {"n_jobs": 1, "verbose": -1, "min_child_samples": 3, "learning_rate": 0.4}
# Each has its estimator, and the labels of its classes.
KINDS = {
    "xgboost-binary": (xgboost.XGBClassifier(n_jobs=1, **SMALL), [0, 1]),
    "lightgbm-classes": (lightgbm.LGBMClassifier(**SMALL, **QUIET), [3, 7, 9]),
    "forest-binary": (ensemble.RandomForestClassifier(random_state=0, **SMALL), [-1, 1]),
    "xgboost-poisson": (xgboost.XGBRegressor(n_jobs=1, objective="count:poisson", **SMALL), []),
    "forest-classes": (ensemble.ExtraTreesClassifier(random_state=0, **SMALL), ["a", "b", "c"]),
    "boosting": (ensemble.GradientBoostingRegressor(random_state=0, **SMALL), []),
}
CHOSEN = [*list(KINDS)[:2], *(pytest.param(k, marks=pytest.mark.slow) for k in list(KINDS)[2:])]


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


@cache
def fitted(kind):
    estimator, classes = KINDS[kind]
    a, b, c = GRID.T
    y = a * (c % 2) + b / 2 + np.random.default_rng(0).normal(0, 0.5, len(a))
    ranks = np.digitize(y, np.quantile(y, np.arange(1, len(classes)) / max(len(classes), 1)))
    return estimator.fit(GRID, np.array(classes)[ranks] if classes else np.exp(y / 3))


def exported(model, width=3):
    convert = getattr(onnxmltools, f"convert_{type(model).__module__.split('.')[0]}")
    if convert is onnxmltools.convert_sklearn:
        return skl2onnx.to_onnx(model, np.zeros((1, width), "f"))
    return convert(model, initial_types=[("X", FloatTensorType([None, width]))])


def saved(graph, folder):
    onnx.save(graph, folder / "model.onnx")
    return folder / "model.onnx"


def served(path, feed):
    """Give ONNX Runtime's labels, or None, and its scores."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    *labels, scores = onnxruntime.InferenceSession(path, options).run(None, feed)
    return next(iter(labels), None), pd.DataFrame(scores).to_numpy(float)


def attribute(graph, name):
    return next(each for node in graph.graph.node for each in node.attribute if each.name == name)


def compare(model, path, seeds, **options):
    options = {"oracle": "branch", "executions": 2 * len(seeds) + 40, "threads": 1} | options
    return fuzzer.run(model, objective="differential", against=path, seeds=seeds, **options)


@pytest.mark.parametrize("kind", CHOSEN)
def test_verdicts_on_an_export_are_those_of_brute_force(kind, tmp_path):
    path = saved(exported(fitted(kind)), tmp_path)
    labels, scores = served(path, {"X": GRID})
    name = onnx.load(path).graph.output[-1].name + f"[{scores.shape[1] - 1}]"

    def verdict(property, **options):
        found = fuzzer.verify(path, spec=SPEC, property=property, threads=1, **options)
        assert not found.fault
        return found.verdict

    least = float(scores[GRID[:, 0] >= 2, -1].min())
    assert verdict(f"f0 >= 2 => {name} >= {least!r}") == "holds"
    assert verdict(f"f0 >= 2 => {name} > {least!r}") == "violated"
    rises = (np.diff(scores[:, -1].reshape(8, 6, 4), axis=1) >= 0).all()
    assert verdict(f"increasing({name}, f1)") == ("holds" if rises else "violated")
    for a, oracle in [(-2, "branch"), (1, "smt"), (5, "branch")] if labels is not None else ():
        chosen, condition = labels.reshape(8, 6, 4)[a + 2, 3:], f"f0 == {a} && f1 >= 3"
        for label in KINDS[kind][1]:
            property = f"class != {label!r}".replace("'", '"')
            expected = "violated" if label in chosen else "holds"
            assert verdict(property, condition=condition, oracle=oracle) == expected
        expected = "holds" if (chosen == chosen[:1]).all() else "violated"
        assert verdict("independent(class, f1)", condition=condition) == expected


@pytest.mark.parametrize("kind", CHOSEN)
def test_agreement_is_that_of_brute_force(kind, tmp_path):
    """One leaf is moved, and the tolerance lies just above or below the largest difference."""
    model, graph = fitted(kind), exported(fitted(kind))
    everywhere = {"spec": SPEC, "range": None, "epsilon": 10}
    assert compare(model, saved(graph, tmp_path), GRID[:2], **everywhere).seeds.proved == 2
    attribute(graph, "class_weights" if KINDS[kind][1] else "target_weights").floats[-2] += 0.1
    theirs = served(path := saved(graph, tmp_path), {"X": GRID})[1]
    ours = getattr(model, "predict_proba", model.predict)(GRID).reshape(theirs.shape)
    errors = abs(theirs - ours).max(axis=1)
    seeds, options = GRID[errors.argsort()[:2]], everywhere | {"mutators": "splice"}
    broken = compare(model, path, seeds, tolerance=0.97 * errors.max(), **options)
    assert (broken.seeds.broken, broken.seeds.proved) == (2, 0)
    assert compare(model, path, seeds, tolerance=1.03 * errors.max(), **options).seeds.proved == 2


def test_a_drift_and_a_flip_each_count(tmp_path):
    model = ensemble.GradientBoostingClassifier(random_state=0, **SMALL)
    graph = exported(model.fit(GRID, fitted("xgboost-binary").predict(GRID)))
    margins, bias = model.decision_function(GRID), attribute(graph, "base_values")
    nearest, usual = -margins[margins < 0].max(), bias.floats[0]
    seeds, options = GRID[abs(margins).argsort()[-2:]], {"spec": SPEC, "epsilon": 10}

    def causes(shift, **more):
        bias.floats[0] = usual + shift
        found = compare(model, saved(graph, tmp_path), seeds, **options, **more)
        assert found.seeds.proved == (0 if found.findings else 2)
        return {finding.cause.partition(":")[0] for finding in found.findings}

    assert causes(0.9 * nearest) == {"another value"}
    assert causes(0.9 * nearest, task="classification") == set()
    assert causes(1.1 * nearest, task="classification", mutators="splice") == {"another class"}


@pytest.mark.parametrize("oracle", [(), "branch"])
def test_a_threshold_that_float32_has_rounded(oracle, tmp_path):
    x = np.random.default_rng(0).uniform(0, 10, (500, 3))
    model = ensemble.HistGradientBoostingRegressor(max_iter=4, max_depth=3, learning_rate=0.7)
    graph = exported(model.fit(x, 10 * (x[:, 0] > 4) + 5 * (x[:, 1] > 6) + x[:, 2]))
    exact = np.concatenate([tree.nodes["num_threshold"] for (tree,) in model._predictors])
    nearest, seeds = exact.astype("f"), x[:32].astype("f")
    options = (
        {"oracle": oracle, "mutators": "splice"} if oracle else {"oracle": (), "executions": 2000}
    )

    def campaign(thresholds, seeds):
        attribute(graph, "nodes_values").floats[:] = thresholds
        return compare(model, saved(graph, tmp_path), seeds, **options)

    findings = campaign(nearest, seeds).findings
    rows = np.array([finding.inputs["x"] for finding in findings])
    assert np.isin(rows, nearest).any(axis=1).all()
    assert (
        abs(served(tmp_path / "model.onnx", {"X": rows})[1][:, 0] - model.predict(rows)) > 0.01
    ).all()
    below = np.where(nearest > exact, np.nextafter(nearest, np.float32(-9)), nearest)
    twin = campaign(below, seeds)
    assert (twin.verdict, twin.seeds.proved) == ("pass", 32 * bool(oracle))
    assert campaign(below, x[:32]).findings  # Float64 has values between the two thresholds.


VALUES = {
    "net-income": [*np.arange(-3.0, 9), np.nan],
    "age": range(6),
    "home": ["FREE", "OWN", "RENT"],
    "sex": ["F", "M"],
}
TABLE = pd.DataFrame(itertools.product(*VALUES.values()), columns=list(VALUES))


def exported_pipeline(folder, columns=tuple(VALUES), before=()):
    steps = [
        (make_pipeline(SimpleImputer(), preprocessing.StandardScaler(), *before), list(VALUES)[:1]),
        (preprocessing.KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform"), ["age"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["home"]),
        (preprocessing.OrdinalEncoder(), ["sex"]),
    ]
    y = (
        TABLE["net-income"].fillna(7) / 4
        - TABLE.age / 3
        + (TABLE.home == "OWN") * (TABLE.sex == "M")
    )
    last = ensemble.GradientBoostingClassifier(random_state=0, learning_rate=0.5, **SMALL)
    model = make_pipeline(make_column_transformer(*steps[: len(columns)]), last)
    model.fit(TABLE[list(columns)], np.where(y > 0.3, "yes", "no"))
    kinds = ["Float", "Float", "String", "String"]
    types = [
        (name, getattr(data_types, f"{kind}TensorType")([None, 1]))
        for name, kind in zip(columns, kinds, strict=False)
    ]
    return model, saved(skl2onnx.convert_sklearn(model, initial_types=types), folder)


def test_an_exported_pipeline_is_proved_in_its_own_columns(tmp_path):
    _, path = exported_pipeline(tmp_path)
    TABLE.to_csv(rows := tmp_path / "rows.csv", index=False)
    feed = {
        name.replace("-", "_"): TABLE[[name]].to_numpy(kind)
        for name, kind in zip(VALUES, "ffOO", strict=True)
    }
    table = TABLE.assign(y=served(path, feed)[1][:, 1])
    most = float(table.query("home == 'OWN' and age >= 4").y.max())

    def verify(property, condition):
        return fuzzer.verify(path, seeds=rows, property=property, condition=condition, threads=1)

    assert verify(f"y[1] <= {most!r}", 'home == "OWN" && age >= 4').verdict == "holds"
    found = verify(f"y[1] < {most!r}", 'home == "OWN" && age >= 4')
    assert found.counterexample.named_inputs["home"] == "OWN"
    for home, rows_at_home in table.groupby("home"):
        changes = rows_at_home.groupby(["net-income", "age"], dropna=False).y.nunique().max() > 1
        found = verify('independent(y[1], "sex")', f'home == "{home}"')
        assert (found.verdict, found.fault) == ("violated" if changes else "holds", False)


@pytest.mark.parametrize("width", [2, 4])
def test_a_pipeline_is_compared_with_its_export(width, tmp_path):
    model, path = exported_pipeline(tmp_path, tuple(VALUES)[:width])
    seeds = TABLE.iloc[::41, :width]
    faithful = compare(model, path, seeds)
    assert faithful.seeds.proved == len(seeds)
    assert {"sklearn", "onnxruntime"} <= faithful.covers.versions.keys()
    attribute(graph := onnx.load(path), "imputed_value_floats").floats[0] = -3
    findings = compare(model, saved(graph, tmp_path), seeds).findings
    assert findings and all(np.isnan(each.inputs["x"][0]) for each in findings)


def test_another_operation_is_refused_by_name_and_still_searched(tmp_path):
    _, path = exported_pipeline(tmp_path, before=[PCA(1)])
    found = fuzzer.verify(path, seeds=TABLE, property="y[1] <= 1", timeout=0.5, threads=1)
    assert found.verdict == "unknown"
    assert "No proof covers the operation MatMul" in found.reason
    options = {"objective": "property", "property": "y[1] < 0.5", "executions": 300}
    assert fuzzer.run(path, seeds=TABLE[::41], threads=1, **options).findings
