"""scikit-learn's trees, which test `float32(x) <= t`, and its histogram trees, with no cast."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from fuzzer.errors import InputError
from fuzzer.inputs import Entry
from fuzzer.inputs.spaces import category_numbers
from fuzzer.targets.opening import is_instance
from fuzzer.verification.trees.ensemble import (
    LEAF,
    Ensemble,
    Nodes,
    joined,
    last_cast_below,
    set_bits,
)
from fuzzer.verification.trees.links import Link
from fuzzer.verification.trees.read_lightgbm import read_lightgbm
from fuzzer.verification.trees.read_xgboost import read_xgboost

_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_BAGGED = ensemble.BaggingClassifier, ensemble.BaggingRegressor
_BOOSTED = ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor
_HISTOGRAMS = ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor
_LINKS = {
    "LogLink": Link("exp"),
    "LogitLink": Link("sigmoid", pair=True),
    "HalfLogitLink": Link("sigmoid", 0.5, pair=True),
    "MultinomialLogit": Link("softmax"),
}


def read_estimator(estimator: Any, features: Sequence[Entry] = ()) -> Ensemble:
    """Read an estimator. `features` name its categories, unless it is given their numbers."""
    if is_instance(estimator, "xgboost", "XGBModel"):
        rounds = 0
        with suppress(AttributeError):
            rounds = estimator.best_iteration + 1
        gap = np.nan if estimator.missing is None else estimator.missing
        return read_xgboost(estimator.get_booster(), rounds, gap, is_classifier(estimator))
    if is_instance(estimator, "lightgbm", "LGBMModel"):
        return read_lightgbm(estimator.booster_, is_classifier(estimator))
    if is_instance(estimator, "catboost", "CatBoost"):
        from fuzzer.verification.trees.read_catboost import read_catboost

        return read_catboost(estimator)
    if isinstance(estimator, tree.BaseDecisionTree):
        return _forest([estimator])
    if isinstance(estimator, _FORESTS):
        return _forest(estimator.estimators_)
    if isinstance(estimator, _BAGGED) and _are_trees(estimator):
        return _forest(estimator.estimators_, estimator.estimators_features_)
    if isinstance(estimator, ensemble.AdaBoostClassifier) and _are_trees(estimator):
        return _votes(estimator)
    if isinstance(estimator, _BOOSTED):
        return _boosted(estimator)
    if isinstance(estimator, _HISTOGRAMS):
        return _histograms(estimator, features)
    raise InputError(
        f"No proof covers {type(estimator).__name__}, only linear models, MLPs, decision trees "
        "and the ensembles that add them up. Search it with `fuzz run --objective property`."
    )


def _are_trees(estimator: Any) -> bool:
    return all(isinstance(each, tree.BaseDecisionTree) for each in estimator.estimators_)


def _forest(estimators: Sequence[Any], features: Sequence[np.ndarray] = ()) -> Ensemble:
    """Read a forest. `features` are the columns that each tree gets, if it does not get all."""

    def values(fitted: Any) -> np.ndarray:
        return np.hstack([fitted.value[:, n, :count] for n, count in enumerate(fitted.n_classes)])

    trees = [_tree(each.tree_, values(each.tree_)) for each in estimators]
    for each, columns in zip(trees, features, strict=False):
        each.column[each.column != LEAF] = columns[each.column[each.column != LEAF]]
    return _of_vectors(trees, Link(divisor=len(trees)))


def _votes(estimator: Any) -> Ensemble:
    """Read a vote: each tree gives its weight to one class, and takes as much from the others."""
    count, weights, trees = estimator.n_classes_, estimator.estimator_weights_, []
    for each, weight in zip(estimator.estimators_, weights, strict=False):
        is_chosen = each.tree_.value[:, 0].argmax(axis=1)[:, None] == np.arange(count)
        trees.append(_tree(each.tree_, np.where(is_chosen, weight, -1 / (count - 1) * weight)))
    return _of_vectors(trees, Link("softmax", weights.sum() * (count - 1)))


def _of_vectors(trees: Sequence[Nodes], link: Link) -> Ensemble:
    nodes, roots = joined(trees)
    base = np.zeros(nodes.values.shape[1])
    return Ensemble(nodes, roots, np.zeros_like(roots), base, link, "float64")


def _boosted(estimator: Any) -> Ensemble:
    start = estimator.init_
    is_constant = isinstance(start, DummyRegressor | DummyClassifier) and (
        start.strategy not in ("stratified", "uniform")
    )
    if start != "zero" and not is_constant:
        raise InputError(f"No proof covers boosting from a {type(start).__name__}. Fuzz the model.")
    row = np.zeros((1, estimator.n_features_in_), np.float32)
    trees = [
        _tree(each.tree_, each.tree_.value[:, 0] * estimator.learning_rate)
        for each in estimator.estimators_.ravel()
    ]
    return _in_rounds(estimator, trees, estimator._raw_predict_init(row))


def _histograms(estimator: Any, features: Sequence[Any]) -> Ensemble:
    columns = np.arange(estimator.n_features_in_)
    known: list[np.ndarray] = []
    if (is_category := estimator.is_categorical_) is not None:
        # The estimator puts its categories first, and gives them codes of its own.
        columns = np.append(columns[is_category], columns[~is_category])
        learnt = estimator._preprocessor.named_transformers_["encoder"].categories_
        for column, values in zip(columns, learnt, strict=False):
            is_named = features and features[column].codes
            known.append(
                np.array(category_numbers(features[column]) if is_named else values, float)
            )
    trees = [_predictor(each, columns, known) for stage in estimator._predictors for each in stage]
    return _in_rounds(estimator, trees, estimator._baseline_prediction)


def _in_rounds(estimator: Any, trees: Sequence[Nodes], base: np.ndarray) -> Ensemble:
    nodes, roots = joined(trees)
    link = _LINKS.get(type(estimator._loss.link).__name__, Link())
    feeds = np.arange(len(roots)) % base.size
    return Ensemble(nodes, roots, feeds, base.ravel().astype(np.float64), link, "float64")


def _tree(fitted: Any, values: np.ndarray) -> Nodes:
    left, right = fitted.children_left, fitted.children_right
    column = np.where(left < 0, LEAF, fitted.feature)
    return Nodes(
        column, last_cast_below(fitted.threshold), left, right, fitted.missing_go_to_left, values
    )


def _predictor(predictor: Any, columns: np.ndarray, known: Sequence[np.ndarray]) -> Nodes:
    nodes = predictor.nodes.copy()
    categories = {}
    for node in np.flatnonzero(nodes["is_categorical"] > nodes["is_leaf"]).tolist():
        split = nodes[node]
        values = known[split["feature_idx"]]
        bits = set_bits(predictor.raw_left_cat_bitsets[split["bitset_idx"]])
        listed = np.isin(np.arange(len(values)), bits)
        if split["missing_go_to_left"]:  # An unknown category goes with the gaps.
            split["left"], split["right"] = split["right"], split["left"]
            split["missing_go_to_left"], listed = 0, ~listed
        categories[node] = values[listed & ~np.isnan(values)]
    return Nodes(
        np.where(nodes["is_leaf"], LEAF, columns[nodes["feature_idx"]]),
        nodes["num_threshold"],
        nodes["left"],
        nodes["right"],
        nodes["missing_go_to_left"],
        nodes["value"][:, None],
        categories,
    )
