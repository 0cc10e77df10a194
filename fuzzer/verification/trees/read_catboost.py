"""CatBoost's trees, which test `float32(x) > t`, categories and counters, and add in float64."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import catboost
import numpy as np

from fuzzer.errors import InputError
from fuzzer.processes.scratch import Scratch
from fuzzer.properties.region import Region
from fuzzer.targets import Target
from fuzzer.targets.boosters.catboost import CatBoostTarget, loss_of, prediction_of
from fuzzer.targets.columns import words
from fuzzer.verification.trees.catboost_splits import Splits
from fuzzer.verification.trees.diagrams import AT_LEAF, Diagram, expanded
from fuzzer.verification.trees.ensemble import Ensemble
from fuzzer.verification.trees.grid import listed_values
from fuzzer.verification.trees.links import Link

_Tree = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each node: the number of its diagram, its two children, and its values."""


def read_catboost_target(target: Target, region: Region) -> Ensemble:
    assert isinstance(target, CatBoostTarget)
    columns, categories = target.columns, {}
    for feature in target.model.get_cat_feature_indices():
        numbers = listed_values(region, columns.places[feature])
        categories[feature] = numbers, words(columns.features[feature], numbers, None).tolist()
    return read_catboost(target.model, columns.places, categories)


def read_catboost(
    model: Any,
    places: Sequence[int] = (),
    categories: Mapping[int, tuple[np.ndarray, Sequence[str]]] | None = None,
) -> Ensemble:
    """`places` has each feature's column, and `categories` the numbers and names of its values."""
    categories = categories or {}
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise InputError("No proof covers CatBoost's texts and embeddings. Fuzz the model.")
    if len(categories) < len(model.get_cat_feature_indices()):
        raise InputError(
            "No proof covers CatBoost's own categories inside a pipeline. Verify the model itself."
        )
    document = _document(model, {feature: names for feature, (_, names) in categories.items()})
    splits = Splits(document, places or range(len(model.feature_names_)), categories)
    scale, bias = document["scale_and_bias"]
    forest = _Forest(splits)
    trees = [*map(forest.oblivious, document.get("oblivious_trees", ()))]
    trees += map(forest.nested, document.get("trees", ()))
    tests, children, values = map(np.concatenate, zip(*trees, strict=True))
    sizes = np.array([len(each[0]) for each in trees])
    roots = sizes.cumsum() - sizes
    children = children + roots.repeat(sizes)[:, None]
    nodes, starts = expanded(forest.diagrams, tests, children, values * scale)
    base = np.broadcast_to(np.array(bias or 0, float), values.shape[1])
    # It adds the trees before it scales their sum and adds the bias.
    return Ensemble(nodes, starts[roots], 0 * roots, base, _link(model, len(base)), "float64", 2)


def _document(model: Any, names: Mapping[int, Sequence[str]]) -> dict[str, Any]:
    """The model as JSON, with the hashes of these categories."""
    rows = np.zeros((max(map(len, names.values()), default=1), len(model.feature_names_)), object)
    for feature, own in names.items():
        rows[:, feature] = np.resize(np.array(own, object), len(rows))
    pool = catboost.Pool(rows, cat_features=list(names), feature_names=model.feature_names_)
    with Scratch() as folder:
        model.save_model(str(folder / "model.json"), "json", pool=pool)
        return json.loads((folder / "model.json").read_bytes())


def _link(model: Any, width: int) -> Link:
    prediction = prediction_of(model)
    if prediction == "Probability":
        is_softmax = width > 1 and loss_of(model) == "MultiClass"
        return Link("softmax") if is_softmax else Link("sigmoid", pair=width == 1)
    if prediction == "RMSEWithUncertainty":
        raise InputError("No proof covers CatBoost's RMSEWithUncertainty. Fuzz the model.")
    return Link("exp" if prediction == "Exponent" else "identity")


class _Forest:
    """Reads trees, and collects the diagrams of their splits."""

    def __init__(self, splits: Splits) -> None:
        self._splits, self.diagrams = splits, list[Diagram]([AT_LEAF])
        self._numbers: dict[int, int] = {}

    def oblivious(self, tree: dict[str, Any]) -> _Tree:
        """Each level has one split, so their order is free. The largest diagrams go on top."""
        tests = np.array([self._number(split) for split in tree["splits"] or ()], int)
        levels = np.argsort([-len(self.diagrams[each]) for each in tests], kind="stable")
        depths, children, sides = _full_tree(len(tests))
        leaves = np.reshape(tree["leaf_values"], (len(sides), -1))[sides @ (1 << levels)]
        values = np.vstack([np.zeros((len(leaves) - 1, leaves.shape[1])), leaves])
        return np.append(tests[levels], 0)[depths], children, values

    def nested(self, tree: dict[str, Any]) -> _Tree:
        nodes, children = [tree], []
        for node in nodes:
            children.append((len(nodes), len(nodes) + 1) if "split" in node else (0, 0))
            nodes += [node["left"], node["right"]] if "split" in node else []
        tests = [self._number(node["split"]) if "split" in node else 0 for node in nodes]
        blank = np.zeros_like(nodes[-1]["value"], float)
        values = np.reshape([node.get("value", blank) for node in nodes], (len(nodes), -1))
        return np.array(tests), np.array(children), values

    def _number(self, split: dict[str, Any]) -> int:
        if split["split_index"] not in self._numbers:
            self._numbers[split["split_index"]] = len(self.diagrams)
            self.diagrams.append(self._splits.diagram(split))
        return self._numbers[split["split_index"]]


@cache
def _full_tree(depth: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Level by level: each node's depth and children, and the side of each leaf at each level."""
    depths = np.repeat(np.arange(depth + 1), 1 << np.arange(depth + 1))
    children = (2 * np.arange(len(depths))[:, None] + [1, 2]) * (depths < depth)[:, None]
    return depths, children, np.arange(1 << depth)[:, None] >> np.arange(depth)[::-1] & 1
