"""Small ensembles of every kind, on inputs so few that all can be tried."""

import itertools
from dataclasses import dataclass
from functools import cache
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble, tree
from threadpoolctl import threadpool_limits

COLOURS = ["red", "green", "blue", "grey"]
VALUES = {
    "a": range(-2, 4),
    "b": range(5),
    "c": [-1, 0, 1, 2, np.nan],
    "colour": range(len(COLOURS)),
}
ROWS = np.array(list(itertools.product(*VALUES.values())), float)


@dataclass
class ObjectiveContext:
    model: Any
    spec: dict
    rows: np.ndarray
    outputs: np.ndarray
    """For each row, from the library itself."""


def frame(rows, categorical):
    table = pd.DataFrame(rows, columns=list(VALUES))
    if categorical:
        table["colour"] = pd.Categorical.from_codes(rows[:, 3].astype(int), COLOURS)
    return table


def xgb(kind=xgboost.XGBRegressor, **options):
    return kind(n_estimators=6, max_depth=3, n_jobs=1, enable_categorical=True, **options)


def lgb(kind=lightgbm.LGBMRegressor, **options):
    small = {"min_child_samples": 3, "min_data_per_group": 3, "cat_smooth": 1, "num_leaves": 7}
    return kind(n_estimators=6, learning_rate=0.4, n_jobs=1, verbose=-1, **small, **options)


FOREST = {"n_estimators": 4, "random_state": 0}
SHALLOW = tree.DecisionTreeClassifier(max_depth=3)
HISTOGRAM = {"max_iter": 5, "max_leaf_nodes": 7, "min_samples_leaf": 3, "learning_rate": 0.4}
XGB, LGB = xgboost.XGBClassifier, lightgbm.LGBMClassifier
# Each has its estimator, what it learns (a number of classes, or a kind of number), and options.
KINDS = {
    "xgboost": (xgb(), "real", "categorical"),
    "xgboost-monotone": (xgb(monotone_constraints=(1, -1, 0, 0)), "real", ""),
    "xgboost-dart": (xgb(booster="dart", rate_drop=0.5), "real", "booster"),
    "xgboost-poisson": (xgb(objective="count:poisson"), "positive", "booster"),
    "xgboost-sentinel": (xgb(missing=0), "real", ""),
    "xgboost-vector": (xgb(multi_strategy="multi_output_tree"), "two", ""),
    "xgboost-stopped": (xgb(early_stopping_rounds=1), "real", "stop"),
    "xgboost-binary": (xgb(XGB), 2, "categorical"),
    "xgboost-binary-booster": (xgb(XGB, num_parallel_tree=2, subsample=0.7), 2, "booster"),
    "xgboost-classes": (xgb(XGB), 3, "categorical"),
    "xgboost-argmax": (xgb(XGB, objective="multi:softmax"), 3, "booster"),
    "lightgbm": (lgb(), "real", "categorical"),
    "lightgbm-zero": (lgb(zero_as_missing=True), "real", "booster"),
    "lightgbm-forest": (lgb(boosting_type="rf", subsample=0.6, subsample_freq=1), "real", ""),
    "lightgbm-sqrt": (lgb(reg_sqrt=True, use_missing=False), "real", "booster"),
    "lightgbm-binary": (lgb(LGB, sigmoid=0.5), 2, "categorical"),
    "lightgbm-classes": (lgb(LGB), 3, "booster"),
    "lightgbm-one-against-all": (lgb(LGB, objective="multiclassova"), 3, ""),
    "tree": (tree.DecisionTreeRegressor(max_depth=5), "real", ""),
    "forest": (ensemble.RandomForestRegressor(max_depth=4, **FOREST), "two", ""),
    "forest-votes": (ensemble.RandomForestClassifier(**FOREST), 2, ""),
    "extra-trees": (ensemble.ExtraTreesClassifier(max_depth=4, **FOREST), 3, ""),
    "bagging": (ensemble.BaggingClassifier(SHALLOW, max_features=3, **FOREST), 2, ""),
    "adaboost": (ensemble.AdaBoostClassifier(SHALLOW, **FOREST), 3, "complete"),
    "boosting": (ensemble.GradientBoostingClassifier(loss="exponential", **FOREST), 2, "complete"),
    "histograms": (ensemble.HistGradientBoostingRegressor(**HISTOGRAM), "real", "categorical"),
    "histogram-classes": (ensemble.HistGradientBoostingClassifier(**HISTOGRAM), 3, "categorical"),
}


@cache
def trained(kind):
    estimator, learns, option = KINDS[kind]
    generator = np.random.default_rng(len(kind))
    rows = ROWS[~np.isnan(ROWS[:, 2])] if option == "complete" else ROWS
    sample = rows[generator.choice(len(rows), 200)]
    a, b, c, colour = np.nan_to_num(sample, nan=1.5).T
    y = a * (colour % 2) - b * c / 2 + np.sin(a * b) + generator.normal(0, 1, len(a))
    if isinstance(learns, int):
        y = np.digitize(y, np.quantile(y, np.arange(1, learns) / learns))
    y = {"positive": np.exp(y / 3), "two": np.c_[y, a - y]}.get(learns, y)
    train, everything = (frame(each, option == "categorical") for each in (sample, rows))
    stop = {"eval_set": [(train, y * 0.4)], "verbose": False} if option == "stop" else {}
    model = estimator.fit(train, y, **stop)
    predict = getattr(model, "predict_proba", model.predict)
    if option == "booster":
        model = model.get_booster() if "xgboost" in kind else model.booster_
        predict = getattr(model, "inplace_predict", model.predict)
    colour = {"values": COLOURS} if option == "categorical" else {"lower": 0, "upper": 3}
    entries = [
        {"name": "a", "type": "int", "lower": -2, "upper": 3},
        {"name": "b", "type": "int", "lower": 0, "upper": 4, "cont_value_flag": len(kind) % 2 == 0},
        {"name": "c", "type": "int", "lower": -1, "upper": 2, "missing": option != "complete"},
        {"name": "colour", "type": "category", **colour},
    ]
    if option == "categorical" and "histogram" in kind:
        rows = rows.copy()  # Its encoder numbers the categories alphabetically.
        rows[:, 3] = np.argsort(np.argsort(COLOURS))[rows[:, 3].astype(int)]
    outputs = predict(everything).reshape(len(rows), -1).astype(float)
    return ObjectiveContext(model, {"input": entries}, rows, outputs)


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """On batches this small, OpenMP's threads only spin."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session", params=KINDS)
def context(request):
    return trained(request.param)


@pytest.fixture(scope="session")
def subjects():
    return trained


@pytest.fixture(scope="session")
def houses(data):
    return data / "houses"
