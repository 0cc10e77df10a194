"""LightGBM's trees, which test `x <= t` and are added in float64."""

from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.verification.trees.ensemble import LEAF, Ensemble, Nodes, joined, set_bits
from fuzzer.verification.trees.links import Link

_LINKS = {
    "multiclass": "softmax",
    "cross_entropy_lambda": "softplus",
    **dict.fromkeys(("binary", "multiclassova", "cross_entropy"), "sigmoid"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "exp"),
}
_ZERO = float(np.float32(1e-35))  # LightGBM takes anything up to this size for 0.
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NO_GAPS, _ZERO_IS_GAP = 0, 1


def read_lightgbm(booster: Any, probabilities: bool = False) -> Ensemble:
    """Read a booster. `probabilities` asks for what the classifier's `predict_proba` gives."""
    # The text stops at the best iteration, as `predict` does.
    text = booster.model_to_string().partition("\nend of trees")[0]
    header, *records = (
        dict(line.partition("=")[::2] for line in block.splitlines())
        for block in text.split("\nTree=")
    )
    if not records or any(record.get("is_linear") == "1" for record in records):
        raise InputError(
            "This LightGBM model has linear leaves or no trees, which no proof covers."
        )
    trees, kinds = zip(*map(_tree, records), strict=True)
    nodes, roots = joined(trees)
    nodes = nodes.with_gap_values(
        np.flatnonzero(np.concatenate(kinds) == _ZERO_IS_GAP), -_ZERO, _ZERO
    )
    width = int(header["num_tree_per_iteration"])
    objective, *words = header.get("objective", "custom").split()
    options = dict(word.partition(":")[::2] for word in words)
    rounds = len(roots) // width if "average_output" in header else 1
    kind = "square" if "sqrt" in options else _LINKS.get(objective, "identity")
    is_pair = probabilities and width == 1 and kind == "sigmoid"
    link = Link(kind, rounds / float(options.get("sigmoid", 1)), is_pair)
    return Ensemble(nodes, roots, np.arange(len(roots)) % width, np.zeros(width), link, "float64")


def _tree(record: dict[str, str]) -> tuple[Nodes, np.ndarray]:
    """The splits and then the leaves, and what each node takes for a gap."""

    def numbers(key: str, dtype: type = int) -> np.ndarray:
        return np.array(record.get(key, "").split(), dtype)

    values, threshold = numbers("leaf_value", float), numbers("threshold", float)
    decisions, splits = numbers("decision_type"), len(threshold)
    is_set, gaps = decisions & _CATEGORICAL > 0, decisions >> 2
    starts, words = numbers("cat_boundaries"), numbers("cat_threshold")
    categories = {
        int(node): set_bits(words[starts[int(threshold[node])] : starts[int(threshold[node]) + 1]])
        for node in np.flatnonzero(is_set)
    }
    gap_goes_left = np.where(gaps == _NO_GAPS, threshold >= 0, decisions & _DEFAULT_LEFT > 0)
    around_zero = np.where(threshold < 0, np.nextafter(-_ZERO, -1), _ZERO)
    threshold = np.where(abs(threshold) <= _ZERO, around_zero, threshold)
    left, right = (
        np.where(child < 0, splits + ~child, child)
        for child in (numbers("left_child"), numbers("right_child"))
    )

    def padded(array: np.ndarray, filler: int = 0) -> np.ndarray:
        return np.append(array, np.full(len(values), filler))

    nodes = Nodes(
        padded(numbers("split_feature"), LEAF),
        padded(threshold),
        padded(left),
        padded(right),
        padded(gap_goes_left & ~is_set),
        np.append(np.zeros(splits), values)[:, None],
        categories,
    )
    return nodes, padded(gaps)
