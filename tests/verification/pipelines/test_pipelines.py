"""Proofs through pipelines, against brute force through the pipelines themselves."""

import itertools
from functools import cache

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from threadpoolctl import threadpool_limits

import fuzzer
from fuzzer.inputs.domain import Limits
from fuzzer.loading.region import load
from fuzzer.targets import Options
from fuzzer.targets.opening import open_target
from fuzzer.verification.trees.loading import load_ensemble

VALUES = {
    "income": [*range(-3, 21), np.nan],
    "age": range(6),
    "home": ["FREE", "OWN", "RENT", np.nan],
    "sex": ["F", "M"],
}
EVERY_ROW = pd.DataFrame(itertools.product(*VALUES.values()), columns=list(VALUES))
SPEC = {
    "input": [
        {"name": "income", "type": "int", "lower": -3, "upper": 20, "missing": True},
        {"name": "age", "type": "int", "lower": 0, "upper": 5},
        {"name": "home", "type": "category", "values": VALUES["home"][:3], "missing": True},
        {"name": "sex", "type": "category", "values": VALUES["sex"]},
    ]
}
CONTINUOUS = {"input": [SPEC["input"][0] | {"type": "float"}, *SPEC["input"][1:]]}
Function = preprocessing.FunctionTransformer


def columns(numbers, words, **options):
    return make_column_transformer(
        (words, ["sex", "home"]), (make_pipeline(*numbers), ["age", "income"]), **options
    )


STEPS = {
    "scaled": lambda: columns(
        [SimpleImputer(add_indicator=True), preprocessing.StandardScaler()],
        preprocessing.OneHotEncoder(drop="first"),
    ),
    "sparse": lambda: columns(
        [SimpleImputer(), preprocessing.MaxAbsScaler()],
        preprocessing.OneHotEncoder(),
        sparse_threshold=1,
    ),
    "logarithm": lambda: columns(
        [Function(np.abs), Function(np.log1p), SimpleImputer(), preprocessing.RobustScaler()],
        preprocessing.TargetEncoder(target_type="continuous"),
    ),
    "bins": lambda: columns(
        [SimpleImputer(), preprocessing.KBinsDiscretizer(4, strategy="uniform")],
        make_pipeline(SimpleImputer(strategy="most_frequent"), preprocessing.OrdinalEncoder()),
    ),
    "nested": lambda: make_pipeline(
        columns(
            [SimpleImputer(), SimpleImputer(missing_values=-1)],
            preprocessing.OneHotEncoder(sparse_output=False, max_categories=3),
        ).set_output(transform="pandas"),
        make_union(preprocessing.PowerTransformer(), SelectKBest(k=2)),
    ),
}
SMALL = {"n_estimators": 6, "max_depth": 3, "n_jobs": 1}
LAST = {
    "xgboost": lambda: xgboost.XGBClassifier(**SMALL),
    "lightgbm": lambda: lightgbm.LGBMClassifier(verbose=-1, **SMALL),
    "forest": lambda: ensemble.RandomForestClassifier(random_state=0, **SMALL),
    "histograms": lambda: ensemble.HistGradientBoostingClassifier(max_iter=5, max_depth=3),
}
TREES = [
    ("sparse", "xgboost"),
    ("bins", "xgboost"),
    ("logarithm", "lightgbm"),
    ("scaled", "histograms"),
    ("nested", "forest"),
]
OTHERS = [pair for pair in itertools.product(STEPS, LAST) if pair not in TREES]
OTHERS.remove(("sparse", "histograms"))
KINDS = [*TREES[:1], *(pytest.param(*pair, marks=pytest.mark.slow) for pair in TREES[1:] + OTHERS)]


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


@cache
def fitted(steps, last):
    generator = np.random.default_rng(0)
    rows = EVERY_ROW.sample(500, random_state=0)
    score = rows.income.fillna(3) / 4 - rows.age / 2 + (rows.home == "OWN") + (rows.sex == "M")
    labels = score + 3 * (rows.income == 0) + generator.normal(0, 0.5, len(rows)) > 1.5
    return make_pipeline(STEPS[steps](), LAST[last]()).fit(rows, labels.astype(int))


def verify(model, property=None, spec=SPEC, **options):
    return fuzzer.verify(model, spec=spec, property=property, threads=1, **options)


@pytest.mark.parametrize(("steps", "last"), KINDS)
def test_verdicts_are_those_of_brute_force(steps, last):
    model = fitted(steps, last)
    table = EVERY_ROW.assign(y=model.predict_proba(EVERY_ROW)[:, 1].astype(float))
    table["picked"] = model.predict(EVERY_ROW)
    condition, chosen = 'home == "RENT" && age >= 2', table.query("home == 'RENT' and age >= 2")
    least = float(chosen.y.min())
    found = verify(model, f"y >= {least - 1e-12!r}", condition=condition, extremes=True)
    assert found.verdict == "holds"
    assert found.extremes["y[1]"].maximum.value == pytest.approx(chosen.y.max(), abs=1e-5)
    found = verify(model, f"y > {least + 1e-12!r}", condition=condition)
    assert (found.verdict, found.fault) == ("violated", False)

    def truth(varied, output, test, rows=table):
        others = [name for name in VALUES if name != varied]
        steps = rows.dropna(subset=varied).groupby(others, dropna=False)[output].diff().dropna()
        return "holds" if test(steps).all() else "violated"

    rich = table.query("income >= 16")
    for property, expected in {
        "increasing(y, income)": truth("income", "y", lambda step: step >= 0),
        "decreasing(y, age)": truth("age", "y", lambda step: step <= 0),
        "independent(y, sex)": truth("sex", "y", lambda step: step == 0),
        "independent(class, sex)": truth("sex", "picked", lambda step: step == 0),
        "income >= 16 => independent(class, sex)": truth("sex", "picked", lambda s: s == 0, rich),
    }.items():
        found = verify(model, property)
        assert (property, found.verdict, found.fault) == (property, expected, False)


@pytest.mark.parametrize(("steps", "last"), TREES)
def test_splits_are_exact_to_the_last_float(steps, last):
    pipeline = fitted(steps, last)
    model, region = load(open_target(pipeline, Options("cpu", 1)), "model", CONTINUOUS, Limits())
    read = load_ensemble(model, region)
    ends = np.unique(read.nodes.threshold[read.nodes.column == 0])
    ends = np.append(ends[np.isfinite(ends)], [-1, 0, *np.linspace(-3, 20, 20)])
    incomes = np.r_[ends, np.nextafter(ends, 30), np.nextafter(ends, -30), np.nan].clip(-3, 20)
    rows = np.array(list(itertools.product(incomes, range(6), [0, 1, 2, np.nan], range(2))))
    theirs = pipeline.predict_proba(region.domain.inputs[0].present(rows))
    np.testing.assert_allclose(read.link.outputs(read.margins(rows)), theirs, atol=1e-6)


def test_one_call_with_a_table_speaks_in_its_columns(tmp_path):
    EVERY_ROW.assign(label=1).to_csv(tmp_path / "rows.csv", index=False)
    model = fitted("sparse", "xgboost")
    found = verify(model, "y < 0.8", None, seeds=tmp_path / "rows.csv", ranges=True)
    assert found.counterexample.named_inputs["sex"] in VALUES["sex"]
    outside = " && ".join(f"!({box.condition})" for box in found.ranges)
    assert "income" in outside
    proved = verify(model, "y < 0.8", None, seeds=tmp_path / "rows.csv", condition=outside)
    assert proved.verdict == "holds"
    assert "seeds' own limits" in proved.notes[-1]


@pytest.mark.parametrize(
    ("step", "name"),
    [(PCA(2), "PCA"), (Function(np.sin), r"FunctionTransformer\(sin\)")],
)
def test_another_step_is_refused_by_name(step, name):
    model = make_pipeline(STEPS["scaled"](), step, LAST["xgboost"]())
    with pytest.raises(fuzzer.InputError, match=f"No proof covers the pipeline's step {name}"):
        verify(model.fit(EVERY_ROW, EVERY_ROW.age > 2), "y >= 0")


def test_a_pipeline_that_fails_on_a_sliver_of_its_inputs_is_not_proved():
    rows = pd.DataFrame({"income": np.linspace(0, 1e6, 50)})
    last = ensemble.GradientBoostingRegressor(n_estimators=2)
    model = make_pipeline(Function(np.sqrt), last).fit(rows, rows.income)
    assert verify(model, "y >= 0", None, range=(0, 1e6)).verdict == "holds"
    with pytest.raises(fuzzer.InputError, match="raises an error"):
        verify(model, "y >= 0", None, range=(-1e-3, 1e6))
