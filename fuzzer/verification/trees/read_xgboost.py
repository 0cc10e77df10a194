"""XGBoost's trees, which test `float32(x) < t` and are added in float32."""

import json
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.verification.trees.ensemble import LEAF, Ensemble, Nodes, joined, last_cast_to
from fuzzer.verification.trees.links import Link

_LINKS = {
    "binary:logistic": "sigmoid",
    "reg:logistic": "sigmoid",
    "binary:hinge": "step",
    "multi:softprob": "softmax",
    "multi:softmax": "argmax",
    **dict.fromkeys(
        ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"), "exp"
    ),
}


def read_xgboost(
    booster: Any, rounds: int = 0, gap: float = np.nan, probabilities: bool = False
) -> Ensemble:
    """Read a booster.

    `rounds` are those in use, or 0 for all. `gap` is a number that stands for a missing value.
    `probabilities` asks for what the classifier's `predict_proba` gives.
    """
    document = json.loads(booster.save_raw("json"))
    learner = document["learner"]
    boosting = learner["gradient_booster"]
    if boosting["name"] == "gblinear":
        raise InputError("This XGBoost model is linear, and has no trees to verify. Fuzz it.")
    model = boosting.get("gbtree", boosting)["model"]
    count = model["iteration_indptr"][rounds or -1]
    if not count:
        raise InputError("This XGBoost model has no trees. Train it first.")
    # Dart's weights lie beside its model, or since XGBoost 3.4 inside it.
    dart = boosting.get("weight_drop") or model.pop("weight_drop", None)
    weights = dart or [1] * count
    nodes, roots = joined(list(map(_tree, model["trees"][:count], weights)))
    if not np.isnan(gap):
        nodes = _with_sentinel(nodes, np.float32(gap))
    feeds, base = np.array(model["tree_info"][:count]), _base(booster, document, model)
    kind = _LINKS.get(learner["objective"]["name"], "identity")
    link = Link(
        "softmax" if probabilities and kind == "argmax" else kind,
        pair=probabilities and len(base) == 1,
    )
    if link.pair and kind != "sigmoid":
        raise InputError("This classifier gives no probabilities. Verify its get_booster().")
    # Dart adds the base to each tree, takes it away again, and multiplies by the tree's weight.
    return Ensemble(nodes, roots, feeds, base, link, "float32", 1 + 3 * bool(dart))


def _tree(tree: dict[str, Any], weight: float) -> Nodes:
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    numbers = np.array(tree["split_conditions"], np.float32)
    values, is_leaf = numbers[:, None], left < 0
    if (width := int(tree["tree_param"]["size_leaf_vector"])) > 1:
        values = np.array(tree["base_weights"], np.float32).reshape(-1, width)
        if "leaf_weights" in tree:
            values[is_leaf] = np.reshape(tree["leaf_weights"], (-1, width))[right[is_leaf]]
    gap_goes_left = np.array(tree["default_left"], bool)
    spans = zip(tree["categories_segments"], tree["categories_sizes"], strict=True)
    categories = {
        node: np.array(tree["categories"][start : start + size])
        for node, (start, size) in zip(tree["categories_nodes"], spans, strict=True)
    }
    swap = list(categories)  # The listed categories go right.
    left[swap], right[swap], gap_goes_left[swap] = right[swap], left[swap], ~gap_goes_left[swap]
    column = np.where(is_leaf, LEAF, tree["split_indices"])
    threshold = last_cast_to(np.nextafter(numbers, -np.inf))
    weighted = values.astype(np.float64) * float(np.float32(weight))
    return Nodes(column, threshold, left, right, gap_goes_left, weighted, categories)


def _with_sentinel(nodes: Nodes, gap: np.float32) -> Nodes:
    below, high = last_cast_to(np.array([np.nextafter(gap, -np.inf), gap]))
    for node, values in nodes.categories.items():
        join = np.union1d if nodes.gap_goes_left[node] else np.setdiff1d
        nodes.categories[node] = join(values, [gap])
    return nodes.with_gap_values(np.arange(len(nodes.column)), np.nextafter(below, np.inf), high)


def _base(booster: Any, document: dict[str, Any], model: dict[str, Any]) -> np.ndarray:
    """The margins of its first round with every leaf 0. `base_score` has gone through the link."""
    count = model["iteration_indptr"][1]
    model |= {key: model[key][:count] for key in ("trees", "tree_info")}
    model["iteration_indptr"], model["gbtree_model_param"]["num_trees"] = [0, count], str(count)
    for tree in model["trees"]:
        for key in tree.keys() & {"split_conditions", "base_weights", "leaf_weights"}:
            tree[key] = [0.0] * len(tree[key])
    document["learner"]["gradient_booster"] = {"name": "gbtree", "model": model}
    bare = type(booster)(model_file=bytearray(json.dumps(document), "ascii"))
    row = np.zeros((1, booster.num_features()), np.float32)
    margins = bare.inplace_predict(row, predict_type="margin", validate_features=False)
    return margins.ravel().astype(np.float64)
