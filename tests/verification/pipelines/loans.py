"""A table that is small enough for brute force, and the steps and models to try on it."""

import itertools
from functools import cache

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union

import fuzzer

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
MLP = {"solver": "lbfgs", "max_iter": 40, "random_state": 0}
LAST = {
    "xgboost": lambda: xgboost.XGBClassifier(**SMALL),
    "lightgbm": lambda: lightgbm.LGBMClassifier(verbose=-1, **SMALL),
    "forest": lambda: ensemble.RandomForestClassifier(random_state=0, **SMALL),
    "histograms": lambda: ensemble.HistGradientBoostingClassifier(max_iter=5, max_depth=3),
    "logistic": linear_model.LogisticRegression,
    "svm": svm.LinearSVC,
    "relu": lambda: MLPClassifier((8, 4), **MLP),
    "tanh": lambda: MLPClassifier((6,), "tanh", **MLP),
}
WRAPPERS = {
    "plain": lambda model: model,
    "sigmoid": lambda model: CalibratedClassifierCV(model, cv=2),
    "isotonic": lambda model: CalibratedClassifierCV(
        model, method="isotonic", cv=2, ensemble=False
    ),
    "cut": lambda model: FixedThresholdClassifier(model, threshold=0.3),
    "first": lambda model: FixedThresholdClassifier(model, threshold=0.2, pos_label=0),
    "margin": lambda model: FixedThresholdClassifier(
        model, threshold=-0.4, response_method="decision_function"
    ),
    "tuned": lambda model: TunedThresholdClassifierCV(CalibratedClassifierCV(model, cv=2), cv=2),
}
ROWS = EVERY_ROW.sample(500, random_state=0)
SCORES = ROWS.income.fillna(3) / 4 - ROWS.age / 2 + (ROWS.home == "OWN") + (ROWS.sex == "M")
SCORES += 3 * (ROWS.income == 0) + np.random.default_rng(0).normal(0, 0.5, len(ROWS))
LABELS = (SCORES > 1.5).astype(int)


@cache
def fitted(steps, last, wrapper="plain"):
    return WRAPPERS[wrapper](make_pipeline(STEPS[steps](), LAST[last]())).fit(ROWS, LABELS)


def verify(model, property=None, spec=SPEC, **options):
    return fuzzer.verify(model, spec=spec, property=property, threads=1, timeout=20, **options)


def check_against_brute_force(model, **options):
    """Rules that just hold and just fail, extremes, and claims about pairs of rows."""
    scores = getattr(model, "predict_proba", None) or model.decision_function
    y = scores(EVERY_ROW).reshape(len(EVERY_ROW), -1)[:, -1].astype(float)
    table = EVERY_ROW.assign(y=y, picked=model.predict(EVERY_ROW))
    condition, chosen = 'home == "RENT" && age >= 2', table.query("home == 'RENT' and age >= 2")
    least = float(chosen.y.min())
    found = verify(model, f"y >= {least - 1e-9!r}", condition=condition, extremes=True, **options)
    ends = found.extremes.get("y[1]") or found.extremes["y"]
    assert found.verdict == "holds"
    assert ends.maximum.value == pytest.approx(chosen.y.max(), abs=1e-4)
    assert ends.minimum.bound <= least + 1e-12 and ends.maximum.bound >= chosen.y.max() - 1e-12

    def truth(varied, output, test, rows=table):
        others = [name for name in VALUES if name != varied]
        steps = rows.dropna(subset=varied).groupby(others, dropna=False)[output].diff().dropna()
        return test(steps).all()

    rich, last_refused = table.query("income >= 16"), table.query("picked == 0").income.max()
    for property, holds in {
        f"{condition} => y > {least + 1e-9!r}": False,
        f"income > {last_refused} => class == 1": last_refused < 20 or None,
        f"income >= {last_refused} => class == 1": False,
        "increasing(y, income)": truth("income", "y", lambda step: step >= -1e-12),
        "decreasing(y, age)": truth("age", "y", lambda step: step <= 1e-12),
        "decreasing(class, age)": truth("age", "picked", lambda step: step <= 0),
        "independent(y, sex)": truth("sex", "y", lambda step: step == 0),
        "independent(class, sex)": truth("sex", "picked", lambda step: step == 0),
        "income >= 16 => independent(class, sex)": truth("sex", "picked", lambda s: s == 0, rich),
    }.items():
        if holds is not None:
            found, expected = verify(model, property, **options), "holds" if holds else "violated"
            assert found.verdict == expected, (property, found.verdict, found.reason)
            assert not found.fault
