"""Tabular models, checked against their own libraries on data frames."""

import joblib
import numpy as np
import pandas as pd
import pytest
from models import found
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import fuzzer

lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")
GENERATOR = np.random.default_rng(0)
LOANS = pd.DataFrame(
    {
        "Annual Income": GENERATOR.uniform(1, 99, 400).round(2),
        "home": pd.Categorical(
            GENERATOR.choice(["RENT", "OWN", "None"], 400), ["RENT", "None", "OWN"]
        ),
        "age": GENERATOR.integers(18, 90, 400),
        "grade": pd.Categorical(GENERATOR.choice(["b", "a"], 400), ["b", "a"], ordered=True),
    }
)
REPAID = ((LOANS["home"] == "OWN") ^ (LOANS["grade"] == "a")).astype(int)


def xgboost_file():
    model = xgboost.XGBClassifier(n_estimators=8, enable_categorical=True).fit(LOANS, REPAID)
    model.save_model("model.ubj")
    return model, "model.ubj"


def lightgbm_file():
    model = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1).fit(LOANS, REPAID)
    model.booster_.save_model("model.txt")
    return model, "model.txt"


def pipeline_file():
    words = OneHotEncoder(handle_unknown="ignore"), ["home", "grade"]
    encoder = make_column_transformer(words, remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression(max_iter=999)).fit(LOANS, REPAID)
    joblib.dump(model, "model.joblib")
    return model, "model.joblib"


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("build", [xgboost_file, lightgbm_file, pipeline_file])
def test_names_and_codes_come_from_the_model_whatever_the_files_order(build, in_memory):
    model, path = build()
    shuffled = LOANS.assign(id=7, own=model.predict(LOANS)).iloc[::-1, ::-1]
    shuffled.rename(columns=str.upper).to_csv("rows.csv", sep=";", decimal=",")
    summary = fuzzer.run(
        model if in_memory else path, seeds="rows.csv", labels="own", trust=True, executions=5000
    )
    assert summary.accuracy["correct"] == 1 and summary.stages["category"] and not summary.findings


@pytest.mark.filterwarnings("ignore:.*(gblinear|feature names)")
@pytest.mark.parametrize("kind", ["gblinear", "gblinear file", "lightgbm"])
def test_a_linear_booster_and_a_fit_on_an_array_are_searched(kind):
    rows = np.random.default_rng(0).random((60, 2), dtype="f")
    model = (
        lightgbm.LGBMRegressor(n_estimators=20, min_child_samples=3, verbose=-1, n_jobs=1)
        if kind == "lightgbm"
        else xgboost.XGBRegressor(booster="gblinear", n_estimators=20, n_jobs=1)
    ).fit(rows, rows[:, 0])
    if kind == "gblinear file":
        model.save_model("linear.json")
    summary = fuzzer.run(
        "linear.json" if kind == "gblinear file" else model,
        objective=lambda x, y: y.ravel() > 0.8,
        seeds=rows[rows[:, 0] < 0.5][:3],
        range=(0, 1),
        executions=5000,
        threads=1,
    )
    assert summary.seeds.broken == 3 and (model.predict(found(summary)[0]) > 0.8).all()


def test_a_spec_narrows_categories_but_cannot_recode_them():
    model, path = xgboost_file()
    rows = LOANS[LOANS["home"] != "None"]
    entries = [{"name": name} for name in ("grade", "age", "annual income")]
    spec = {"input": [{"name": "home", "values": ["OWN", "RENT"]}, *entries]}
    summary = fuzzer.run(path, seeds=rows, labels=model.predict(rows), spec=spec, executions=1000)
    assert summary.accuracy["correct"] == 1


def test_an_unknown_category_is_named_with_its_line():
    LOANS.head(3).assign(home=["OWN", "rent", "BOAT"]).to_csv("rows.csv", index=False)
    with pytest.raises(fuzzer.InputError, match="line 4: 'BOAT' in column 'home'"):
        fuzzer.run(xgboost_file()[1], seeds="rows.csv")


def test_a_pickle_needs_trust():
    with pytest.raises(fuzzer.InputError, match="--trust"):
        fuzzer.inspect(pipeline_file()[1])


@pytest.mark.parametrize("build", [xgboost_file, lightgbm_file])
def test_a_cut_file_is_refused(build, tmp_path):
    path = tmp_path / build()[1]
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(fuzzer.InputError, match="not a whole"):
        fuzzer.inspect(path)


def test_a_drafted_spec_is_enough_to_run_on():
    path = lightgbm_file()[1]
    described = fuzzer.inspect(path, seeds=LOANS, write_spec="spec.json")
    assert described.inputs[0].features["home"] == ["RENT", "None", "OWN"]
    assert fuzzer.run(path, spec="spec.json", executions=2000).stages["category"]
    with pytest.raises(fuzzer.InputError, match="exists"):
        fuzzer.inspect(path, seeds=LOANS, write_spec="spec.json")


def test_a_transformer_that_divides_by_zero_is_found():
    ratio = FunctionTransformer(lambda rows: rows[["Annual Income"]].div(rows["age"] - 40, axis=0))
    summary = fuzzer.run(
        ratio.fit(LOANS), seeds=LOANS.query("age != 40").head(20), executions=20_000
    )
    assert summary.findings and all("age = 40 (was" in f.details["input"] for f in summary.findings)


def test_a_pipeline_that_raises_is_a_finding_and_replays_on_reordered_columns():
    def fitted(columns):
        logs = make_column_transformer(
            (FunctionTransformer(np.log), ["age"]), remainder="passthrough"
        )
        return make_pipeline(logs, LogisticRegression()).fit(LOANS[columns], REPAID)

    columns = ["age", "Annual Income"]
    summary = fuzzer.run(
        fitted(columns), seeds=LOANS.head(3), range={"age": (0, 99)}, executions=300
    )
    assert summary.findings[0].details["effect"] == "exception"
    retrained = fuzzer.reproduce(summary.directory, model=fitted(columns[::-1]))
    assert retrained.reproduced == retrained.total


def test_findings_follow_a_retrained_models_category_codes():
    class Owner:
        runs = (fuzzer.Run(["y"]),)

        def judge(self, tensors):
            return fuzzer.Verdict(tensors["y"] > 0.5, np.ones(len(tensors["y"])))

    def booster(order, columns):
        rows = LOANS.assign(home=LOANS["home"].cat.reorder_categories(order))[columns]
        model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True)
        return model.fit(rows, rows["home"] == "OWN").get_booster()

    first = booster(["RENT", "None", "OWN"], ["home", "age"])
    summary = fuzzer.run(
        first, objective=(objective := Owner()), seeds=LOANS.head(9), executions=3000
    )
    second = booster(["OWN", "RENT", "None"], ["age", "home"])
    assert fuzzer.reproduce(summary.directory, model=second, parts=[objective]).reproduced == 9
    fuzzer.export(summary.directory, npz="found.npz")
    assert set(np.load("found.npz")["feature:home"]) == {"OWN"}
