from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder

import fuzzer
from fuzzer.inputs.domain import Limits
from fuzzer.inputs.scaling import Scaling
from fuzzer.loading.preparation import prepare
from fuzzer.targets import RAISED, Options
from fuzzer.targets.presuming import presuming_errors
from fuzzer.targets.sklearn.adapter import EstimatorTarget

pytestmark = pytest.mark.filterwarnings("ignore")
WIDE = {"income": (-5000, 10_000)}
UNSEEN = ", only with an unseen category"


@cache
def table(homes=("OWN", "RENT")):
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"income": generator.uniform(100, 9000, 60), "home": np.resize(homes, 60)})
    return rows.assign(debt=generator.uniform(0, 100, 60))


def pipeline(*numbers, words=None, last=None):
    steps = [(f"step{n}", step) for n, step in enumerate(numbers)] or [("same", "passthrough")]
    words = words or OneHotEncoder(handle_unknown="ignore")
    parts = [("n", Pipeline(steps), ["income", "debt"]), ("c", words, ["home"])]
    return Pipeline([("columns", ColumnTransformer(parts)), ("last", last or LogisticRegression())])


def fitted(model, rows=None):
    rows = table() if rows is None else rows
    return model.fit(rows, rows.income > 4000)


def search(model, **options):
    options = {"seeds": table()[:2], "executions": 900, "threads": 1} | options
    return fuzzer.run(model, **options)


def causes(summary):
    return {finding.cause for finding in summary.findings}


def log():
    return FunctionTransformer(np.log1p)


def trees():
    return HistGradientBoostingClassifier(max_iter=2)


def test_the_step_that_made_a_nan_is_blamed_for_the_error_of_the_next():
    model = fitted(pipeline(SimpleImputer(), log()))
    summary = search(model, range=WIDE)
    assert causes(summary) == {"log1p in columns/n/step1"}
    details = summary.findings[0].details
    assert (details["effect"], details["raised_by"]) == ("exception", "LogisticRegression in last")
    assert summary.findings[0].inputs["x"][0] <= -1
    assert search(model).verdict == "pass"


@pytest.mark.parametrize(
    ("model", "swallower"),
    [
        (pipeline(log(), SimpleImputer()), "SimpleImputer in columns/n/step1"),
        (pipeline(log(), last=trees()), "HistGradientBoostingClassifier in last"),
    ],
)
def test_a_nan_that_a_later_step_swallows_is_a_finding(model, swallower):
    summary = search(fitted(model), range=WIDE)
    assert causes(summary) == {f"log1p in columns/n/step0, swallowed by {swallower}"}
    income = summary.findings[0].inputs["x"][0]
    assert income < -1 and np.isfinite(model.predict_proba(table().assign(income=income))).all()


def test_a_nan_is_found_beside_a_value_that_is_always_missing():
    rows = table().assign(debt=np.nan)
    spec = {"input": [{"name": "debt", "frozen": True, "lower": 0, "upper": 1}]}
    model = fitted(pipeline(log(), SimpleImputer()))
    assert search(model, seeds=rows[:2], spec=spec, range=WIDE, max_findings=1).findings


def without_negatives(rows):
    return rows.where(rows >= 0, np.nan)


def test_a_gap_that_is_given_or_made_on_purpose_is_no_finding():
    words = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    model = pipeline(FunctionTransformer(without_negatives), log(), words=words, last=trees())
    seeds = table()[:3].assign(debt=[1, 2, np.nan])
    assert search(fitted(model), seeds=seeds, range=WIDE).verdict == "pass"


def roots(rows):
    return np.sqrt(rows.replace(-999, np.nan))


def test_a_step_that_marks_gaps_is_still_blamed_for_an_invalid_operation():
    model = fitted(pipeline(FunctionTransformer(roots), SimpleImputer()))
    (finding,) = search(model, range=WIDE, max_findings=1).findings
    assert finding.cause.startswith("roots in columns/n/step0, swallowed")
    assert finding.details["source_text"] == "def roots(rows):"


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: GridSearchCV(model, {"last__C": [1]}, cv=2),
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: FixedThresholdClassifier(model.set_output(transform="pandas"), threshold=0.3),
    ],
)
def test_steps_are_seen_inside_an_estimator_that_wraps_the_pipeline(wrap):
    words = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    model = fitted(wrap(pipeline(log(), SimpleImputer(), words=words)))
    (finding,) = search(model, range=WIDE, max_findings=1).findings
    assert finding.cause.startswith("log1p in columns/n/step0, swallowed")


def test_an_unseen_category_is_tried_unless_a_spec_forbids_it():
    model = fitted(pipeline(words=OneHotEncoder()))
    summary = search(model)
    assert causes(summary) == {"ValueError in OneHotEncoder (columns/c)" + UNSEEN}
    assert summary.findings[0].details["unseen"] == ["home"]
    for entry in ({"unseen": False}, {"values": ["OWN", "RENT"]}):
        assert search(model, spec={"input": [{"name": "home", **entry}]}).verdict == "pass"


def test_a_spec_or_a_seed_may_name_the_unseen_category():
    model = fitted(pipeline(words=OneHotEncoder()))
    spec = {"input": [{"name": "home", "values": ["OWN", "RENT", "BOAT"]}]}
    seeds = table()[:5].assign(home=["OWN", "RENT", "OWN", "OWN", "BOAT"])
    for options in ({"spec": spec}, {"seeds": seeds, "executions": 20}):
        finding = search(model, max_findings=1, **options).findings[0]
        assert finding.cause.endswith(UNSEEN) and "BOAT" in finding.details["message"]
    with pytest.raises(fuzzer.InputError, match="'BOAT' in column 'home'"):
        search(model, seeds=seeds.assign(home="BOAT"))


def test_a_drafted_spec_keeps_the_unseen_category():
    model = fitted(pipeline(words=OneHotEncoder()))
    fuzzer.inspect(model, seeds=table(), write_spec="spec.json")
    assert search(model, spec="spec.json", max_findings=1).findings[0].cause.endswith(UNSEEN)


def test_a_failure_that_a_known_category_also_gives_needs_no_unseen_one():
    def model(rows):
        return np.where((rows.home != "OWN") & (rows.income < 0), np.nan, 1.0)

    seeds = table()[:2].assign(income=[1.0, 2.0])
    assert causes(search(model, seeds=seeds, range=WIDE, executions=3000)) == {"non-finite output"}


def test_only_rows_with_the_unseen_category_have_it_in_their_dtype():
    def model(rows):
        return pd.get_dummies(rows.home).to_numpy(float) @ [1.0, 2.0]

    (cause,) = causes(search(model, seeds=table().astype({"home": "category"})[:2]))
    assert cause.endswith(UNSEEN)


def test_a_baseline_applies_after_retraining_has_added_a_category():
    before = search(fitted(pipeline()), out="before")
    more = table(("MORTGAGE", "OWN", "RENT"))
    assert search(fitted(pipeline(), more), baseline=before.directory).baseline.verdict == "pass"
    broken = fitted(pipeline(words=OneHotEncoder()), more)
    assert search(broken, baseline=before.directory).baseline.verdict == "fail"
    narrowed = {"input": [{"name": "home", "values": ["OWN", "RENT", "MORTGAGE"]}]}
    with pytest.raises(fuzzer.InputError, match="also searched '\\(unseen\\)' in 'home'"):
        search(broken, baseline=before.directory, spec=narrowed)


def too_poor(rows):
    return (rows.income < 50.5) | (rows.debt > 99.9)


def in_debt(rows):
    return rows.debt * 100 > rows.income


@pytest.mark.parametrize(("rule", "is_learnt"), [(too_poor, True), (in_debt, False)])
def test_the_rows_that_raise_are_marked_exactly_and_in_few_calls(rule, is_learnt):
    def check(rows):
        if rule(rows).any():
            raise ValueError("refused")
        return rows

    good = table()[~rule(table())]
    target = EstimatorTarget(fitted(pipeline(FunctionTransformer(check)), good), Options())
    limits = Limits(WIDE | {"debt": (0, 100)})
    model = prepare(
        target, "model", seeds=good, labels=None, spec=None, scaling=Scaling(), limits=limits
    ).model
    batch = {
        "x": np.random.default_rng(0).uniform([-5000, 0, 0], [10_000, 1, 100], (24, 3)).round()
    }
    with presuming_errors([model]) as raising:
        found = model.attempt(batch, model.outputs)
    rows = model.domain.present(batch)
    raises = rule(rows).to_numpy()
    assert 4 < raises.sum() < 20 and (raising.calls == 1) == is_learnt
    np.testing.assert_array_equal(found[RAISED] != 0, raises)
    expected = target.estimator.predict_proba(rows[~raises])
    np.testing.assert_allclose(found["predict_proba"][~raises], expected)
