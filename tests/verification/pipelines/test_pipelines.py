"""Proofs through pipelines, against brute force through the pipelines themselves."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble, linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.isotonic import IsotonicRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from verification.pipelines.loans import (
    CONTINUOUS,
    EVERY_ROW,
    LABELS,
    LAST,
    ROWS,
    SCORES,
    SPEC,
    STEPS,
    VALUES,
    Function,
    check_against_brute_force,
    fitted,
    verify,
)

import fuzzer
from fuzzer.inputs.domain import Limits
from fuzzer.loading.region import load
from fuzzer.targets import Options
from fuzzer.targets.opening import open_target
from fuzzer.verification.trees.loading import load_ensemble

TREES = [
    ("sparse", "xgboost"),
    ("bins", "xgboost"),
    ("logarithm", "lightgbm"),
    ("scaled", "histograms"),
    ("nested", "forest"),
]
QUICK = [("sparse", "xgboost", "cut"), ("scaled", "logistic", "plain")]
SLOW = [
    ("bins", "xgboost", "sigmoid"),
    ("logarithm", "lightgbm", "isotonic"),
    ("scaled", "histograms", "margin"),
    ("nested", "forest", "first"),
    ("logarithm", "relu", "plain"),
    ("sparse", "tanh", "cut"),
    ("bins", "svm", "tuned"),
]


@pytest.mark.parametrize(
    "kind", [*QUICK, *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW)], ids="-".join
)
def test_verdicts_are_those_of_brute_force(kind):
    check_against_brute_force(fitted(*kind))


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


@pytest.mark.parametrize("last", ["xgboost", pytest.param("logistic", marks=pytest.mark.slow)])
def test_ranges_from_a_table_speak_in_its_columns_and_hold_every_violation(tmp_path, last):
    EVERY_ROW.assign(label=1).to_csv(tmp_path / "rows.csv", index=False)
    model = fitted("sparse", last)
    found = verify(model, "y < 0.8", None, seeds=tmp_path / "rows.csv", ranges=True)
    assert found.counterexample.named_inputs["sex"] in VALUES["sex"]
    is_enclosed = np.zeros(len(EVERY_ROW), bool)
    for box in found.ranges:
        columns = [
            (EVERY_ROW[name].isna() & (name in box.missing))
            | (
                EVERY_ROW[name].isin(own)
                if name in ("home", "sex")
                else EVERY_ROW[name].between(*own)
            )
            for name, own in box.box.items()
        ]
        is_enclosed |= np.all(columns, axis=0)
    assert is_enclosed[model.predict_proba(EVERY_ROW)[:, 1] >= 0.8].all()
    assert not is_enclosed.all()


def test_a_counterexample_names_the_class_that_a_cut_off_picks():
    last = FixedThresholdClassifier(LAST["logistic"](), threshold=0.1, pos_label="bad")
    model = make_pipeline(STEPS["scaled"](), last).fit(ROWS, np.where(LABELS, "good", "bad"))
    assert verify(model, 'class == "good" => y > 0.9').verdict == "holds"
    found = verify(model, 'y > 0.5 => class == "good"')
    assert found.counterexample.named_outputs["class"] == "bad"


def test_a_cut_off_is_compared_in_the_float32_of_the_scores():
    model = xgboost.XGBClassifier(n_estimators=1, max_depth=1).fit(ROWS[["age"]], LABELS)
    top = float(model.predict_proba(ROWS[["age"]])[:, 1].max())
    cut = FixedThresholdClassifier(model, threshold=top + 1e-10).fit(ROWS[["age"]], LABELS)
    expected = "violated" if cut.predict(ROWS[["age"]]).any() else "holds"
    assert verify(cut, "class == 0", None, range=(0, 5)).verdict == expected


def test_an_isotonic_step_that_rounding_overshoots_is_not_called_monotone():
    last = xgboost.XGBClassifier(n_estimators=4, max_depth=2, monotone_constraints=(1,))
    rows = ROWS[["income"]].fillna(3)
    model = CalibratedClassifierCV(last, method="isotonic", cv=2, ensemble=False).fit(rows, LABELS)
    verdicts = set()
    for top in np.random.default_rng(0).uniform(0.2, 0.9, 200):
        knots, heights = np.float32([0.01, 0.7, 0.99]), np.float32([0.1, top, top])
        calibrator = IsotonicRegression(out_of_bounds="clip").fit(knots, heights)
        overshoots = np.diff(calibrator.predict(knots))[1] < 0
        if overshoots not in verdicts:
            verdicts.add(overshoots)
            model.calibrated_classifiers_[0].calibrators[0] = calibrator
            found = verify(model, "increasing(y, income)", None, range=(-3, 20))
            assert found.verdict == ("unknown" if overshoots else "holds")
    assert len(verdicts) == 2


def test_a_model_of_logarithms_is_proved_in_the_targets_own_units():
    inner = make_pipeline(STEPS["scaled"](), xgboost.XGBRegressor(n_estimators=4, max_depth=2))
    model = TransformedTargetRegressor(inner, func=np.log1p, inverse_func=np.expm1)
    model.fit(ROWS, np.exp(SCORES / 2))
    found = verify(model, extremes=True).extremes["y"]
    assert found.maximum.value == pytest.approx(model.predict(EVERY_ROW).max())


@pytest.mark.slow
def test_a_campaigns_oracle_decides_each_seed_through_the_pipeline(tmp_path):
    model, seeds = fitted("sparse", "logistic", "cut"), EVERY_ROW.dropna().query("age == 2")[::29]
    frozen = [each | {"frozen": each["name"] != "income"} for each in SPEC["input"]]
    summary = fuzzer.run(
        model,
        seeds=seeds,
        spec={"input": frozen},
        objective="property",
        property="class == 1 || income <= 6 || missing(income)",
        oracle="branch",
        executions=300,
        threads=1,
        out=tmp_path / "campaign",
    )
    rich = [pd.DataFrame([seed] * 14).assign(income=range(7, 21)) for _, seed in seeds.iterrows()]
    broken = {n for n, rows in enumerate(rich) if not model.predict(rows).all()}
    assert {finding.seed for finding in summary.findings} == broken
    assert set(summary.proved) == set(range(len(seeds))) - broken


@pytest.mark.parametrize(
    ("step", "name"),
    [(PCA(2), "PCA"), (Function(np.sin), r"FunctionTransformer\(sin\)")],
)
def test_another_step_is_refused_by_name(step, name):
    model = make_pipeline(STEPS["scaled"](), step, LAST["logistic"]())
    with pytest.raises(fuzzer.InputError, match=f"No proof covers the pipeline's step {name}"):
        verify(model.fit(ROWS, LABELS), extremes=True)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    "last", [ensemble.GradientBoostingRegressor(n_estimators=2), linear_model.Ridge()]
)
def test_a_pipeline_that_fails_on_a_sliver_of_its_inputs_is_not_proved(last):
    rows = pd.DataFrame({"income": np.linspace(0, 1e6, 50)})
    model = make_pipeline(Function(np.sqrt), last).fit(rows, rows.income)
    assert verify(model, "y >= -1e6", None, range=(0, 1e6)).verdict == "holds"
    with pytest.raises(fuzzer.InputError, match=r"NaN.* income = -"):
        verify(model, None, None, range=(-1e-3, 1e6), extremes=True)
