"""The tree ensembles of `ai.onnx.ml`, as ONNX Runtime computes them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from fuzzer.errors import InputError
from fuzzer.targets.onnx.lineage import attributes_of
from fuzzer.verification.trees.ensemble import LEAF, Ensemble, Nodes, last_cast_to
from fuzzer.verification.trees.links import Link

_KEEPING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_WIDE = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
_Attributes = Mapping[str, Any]


def tree_node(model: Any) -> Any:
    nodes = [node for node in model.graph.node if node.op_type.startswith("TreeEnsemble")]
    if len(nodes) != 1 or nodes[0].op_type == "TreeEnsemble":
        raise _refusal("a table's graph without exactly one TreeEnsembleRegressor or -Classifier")
    return nodes[0]


def read_onnx(model: Any, constants: Mapping[str, np.ndarray], takes_doubles: bool) -> Ensemble:
    """Read the trees, and what follows them. Their columns are those of the node's own input."""
    node = tree_node(model)
    given = {k.removesuffix("_as_tensor"): v for k, v in attributes_of(node).items()}
    is_classifier = node.op_type.endswith("Classifier")
    nodes, roots, feeds = _trees(given, "class" if is_classifier else "target", takes_doubles)
    width = max(feeds.max() + nodes.values.shape[1], given.get("n_targets", 0))
    classes = given.get("classlabels_int64s") or given.get("classlabels_strings") or ()
    width = max(width, len(classes) * (len(classes) > 2))
    base = np.array(given.get("base_values", [0] * width), np.float64)
    aggregate, transform = (
        given.get("aggregate_function", "SUM"),
        given.get("post_transform", "NONE"),
    )
    if aggregate not in ("SUM", "AVERAGE") or len(base) != width:
        raise _refusal(f"trees with the aggregate {aggregate} and {len(base)} base values")
    if aggregate == "AVERAGE":
        nodes = replace(nodes, values=nodes.values / len(roots))
    # With several threads it adds groups of trees apart, and the base comes last.
    ensemble = Ensemble(nodes, roots, feeds, base, Link(), "float32", 2)
    if is_classifier:
        ensemble = _classifier(ensemble, transform, len(classes))
    elif transform != "NONE":
        raise _refusal(f"a regressor with the post_transform {transform}")
    ensemble, scores = _followed(ensemble, model, node.output[-1], constants)
    outputs = [each.name for each in model.graph.output]
    if is_classifier and outputs != [scores]:
        if outputs != [_followed(None, model, node.output[0], constants)[1], scores]:
            raise _refusal("outputs beside a label and its scores")
        labels = tuple(given.get("classlabels_int64s", ()))
        return replace(ensemble, link=replace(ensemble.link, labels=labels))
    return ensemble


def _trees(given: _Attributes, prefix: str, takes_doubles: bool) -> tuple[Nodes, Any, Any]:
    """The nodes, each tree's root, and the first margin that each adds to."""
    trees, ids = np.array(given["nodes_treeids"]), np.array(given["nodes_nodeids"])
    keys = trees * (ids.max() + 1) + ids
    order = keys.argsort()

    def places(trees: Any, nodes: Any) -> np.ndarray:
        wanted = np.array(trees) * (ids.max() + 1) + nodes
        return order[keys.searchsorted(wanted, sorter=order).clip(max=len(keys) - 1)]

    modes, limits = np.array(given["nodes_modes"]), np.array(given["nodes_values"], np.float64)
    is_swapped = np.isin(modes, ("BRANCH_GT", "BRANCH_GTE", "BRANCH_NEQ"))
    is_strict = np.isin(modes, ("BRANCH_LT", "BRANCH_GTE"))
    own = limits if takes_doubles else limits.astype(np.float32)
    threshold = np.where(is_strict, np.nextafter(own, -np.inf), own)
    yes, no = (places(trees, given[f"nodes_{side}nodeids"]) for side in ("true", "false"))
    gap_is_true = np.array(given.get("nodes_missing_value_tracks_true") or 0, bool)
    gap_is_true = gap_is_true | (modes == "BRANCH_NEQ")
    equalities = np.flatnonzero(np.isin(modes, ("BRANCH_EQ", "BRANCH_NEQ"))).tolist()

    is_root = np.diff(trees, prepend=-1) != 0
    leaves = places(given[f"{prefix}_treeids"], given[f"{prefix}_nodeids"])
    targets, owners = np.array(given[f"{prefix}_ids"]), (is_root.cumsum() - 1)[leaves]
    feeds = np.zeros(is_root.sum(), np.int64)
    feeds[owners] = targets
    if (feeds[owners] != targets).any():
        feeds[:] = 0
    offsets = targets - feeds[owners]
    values = np.zeros((len(keys), offsets.max() + 1))
    np.add.at(values, (leaves, offsets), given[f"{prefix}_weights"])
    nodes = Nodes(
        np.where(modes == "LEAF", LEAF, given["nodes_featureids"]),
        threshold if takes_doubles else last_cast_to(threshold),
        np.where(is_swapped, no, yes),
        np.where(is_swapped, yes, no),
        gap_is_true ^ is_swapped,
        values,
        {node: limits[[node]] for node in equalities},
    )
    return nodes, np.flatnonzero(is_root), feeds


def _classifier(ensemble: Ensemble, transform: str, classes: int) -> Ensemble:
    """Give it its link. The runtime has rules of its own for two classes."""
    nodes, base, values = ensemble.nodes, ensemble.base, ensemble.nodes.values
    if classes > 2 and transform in ("NONE", "SOFTMAX"):
        return replace(ensemble, link=Link("softmax" if transform == "SOFTMAX" else "identity"))
    is_mirrored = values.shape[1] == 2 and not (values.sum(axis=1).any() or base.any())
    if transform == "LOGISTIC" and (is_mirrored or (len(base) == 1 and values.min() < 0)):
        nodes, link = replace(nodes, values=values[:, -1:].copy()), Link("sigmoid", pair=True)
        return replace(ensemble, nodes=nodes, base=base[-1:], link=link)
    if transform == "NONE" and len(base) == 1 and values.min() >= 0:  # It gives 1 - p and p.
        nodes = replace(nodes, values=values * [-1, 1])
        return replace(ensemble, nodes=nodes, base=np.append(1 - base, base))
    raise _refusal(f"this classifier of {classes} classes with the post_transform {transform}")


def _followed(
    ensemble: Any, model: Any, tensor: str, constants: Mapping[str, np.ndarray]
) -> tuple[Ensemble, str]:
    """Apply the nodes that follow a tensor, and name their result. Labels have no `ensemble`."""
    for node in model.graph.node:
        if tensor not in node.input:
            continue
        kind, others = node.op_type, [constants.get(name) for name in node.input if name != tensor]
        link = ensemble and ensemble.link
        is_plain = link and not link.pair and len(ensemble.base) == 1
        is_kept = _WIDE if ensemble else (onnx.TensorProto.INT64, onnx.TensorProto.STRING)
        if kind == "Exp" and is_plain and link.kind == "identity":
            ensemble = replace(ensemble, link=Link("exp"))
        elif kind in ("Mul", "Div") and link and (factor := _factor(node, tensor, others)):
            if factor != 1 and not is_plain:
                raise _refusal("scores that are scaled")
            ensemble = _scaled(ensemble, factor)
        elif kind not in _KEEPING and not (kind == "Cast" and attributes_of(node)["to"] in is_kept):
            raise _refusal(f"{kind} after the trees")
        tensor = node.output[0]
    return ensemble, tensor


def _factor(node: Any, tensor: str, others: list[np.ndarray | None]) -> float | None:
    """The positive number by which a node multiplies the tensor, if it does."""
    if len(others) != 1 or others[0] is None or others[0].size != 1 or not others[0].item() > 0:
        return None
    if node.op_type == "Mul":
        return others[0].item()
    return 1 / others[0].item() if node.input[0] == tensor else None


def _scaled(ensemble: Ensemble, factor: float) -> Ensemble:
    if ensemble.link.kind == "exp":
        return replace(ensemble, base=ensemble.base + np.log(factor))
    nodes = replace(ensemble.nodes, values=ensemble.nodes.values * factor)
    return replace(ensemble, nodes=nodes, base=ensemble.base * factor)


def _refusal(what: str) -> InputError:
    return InputError(f"No proof covers {what}. Search the model with `fuzz run`.")
