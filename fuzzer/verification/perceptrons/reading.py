"""Read a linear model or an MLP, with the features that a pipeline gives it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit
from sklearn import linear_model, svm
from sklearn.base import is_classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neural_network import MLPClassifier, MLPRegressor

from fuzzer.properties.region import Region
from fuzzer.verification.perceptrons.tables import Tables
from fuzzer.verification.pipelines.parts import Parts
from fuzzer.verification.pipelines.wrappers import refusal
from fuzzer.verification.trees.links import ROUNDINGS, Link

Layer = tuple[np.ndarray, np.ndarray]
"""Weights as [input, neuron], and biases."""

_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "logistic": expit,
}
_OTHERS = MLPClassifier, MLPRegressor, LinearDiscriminantAnalysis, svm.LinearSVC, svm.LinearSVR


@dataclass(frozen=True, eq=False)
class Perceptron:
    tables: Tables
    layers: list[Layer]
    activation: str
    link: Link
    dtype: str
    span: np.ndarray = field(default_factory=lambda: np.empty((2, 0)))
    """The least and the greatest of each margin, in the region that is being searched."""
    is_exact = False

    @property
    def error(self) -> np.ndarray:
        """Nothing for all inputs at once: each bound allows for the rounding in its own box."""
        return np.zeros_like(self.layers[-1][1])

    @cached_property
    def output_count(self) -> int:
        return self.link.all_outputs(self.error[None]).shape[1]

    @cached_property
    def rounding(self) -> float:
        """The most by which the library's sum and a bound's differ, as a share of their terms."""
        terms = max(len(weights) for weights, _ in self.layers) + len(self.tables.whole)
        return (terms + 2 * ROUNDINGS) * (float(np.finfo(self.dtype).eps) + 2 * np.finfo(float).eps)

    def activate(self, values: np.ndarray) -> np.ndarray:
        return _ACTIVATIONS[self.activation](values)

    def margins(self, sums: np.ndarray) -> np.ndarray:
        """From the features' weighted sums in the first layer."""
        values = sums + self.layers[0][1]
        for weights, bias in self.layers[1:]:
            values = self.activate(values) @ weights + bias
        return values


def is_perceptron(parts: Parts) -> bool:
    last = parts.members[0].last
    is_linear = type(last).__module__.startswith("sklearn.linear_model") and hasattr(last, "coef_")
    return type(last) in _OTHERS or (is_linear and hasattr(last, "intercept_"))


def read_perceptron(parts: Parts, region: Region) -> Perceptron:
    """Read the members as one model, in which each has its own neurons."""
    last, features = parts.members[0].last, parts.features(region)
    link, tables = parts.link(_link(last)), Tables(features)
    members = [_layers(each.last) for each in parts.members]
    is_single = features.is_single or members[0][0][0].dtype == np.float32
    layers = []
    for depth, group in enumerate(zip(*members, strict=True)):
        weights, biases = zip(*group, strict=True)
        if depth:
            joined = block_diag(*weights)
        else:
            edges = [(span.start, len(features.sources) - span.stop) for span in features.spans]
            joined = np.hstack(
                [np.pad(w, (e, (0, 0))) for w, e in zip(weights, edges, strict=True)]
            )
        layers.append((joined.astype(np.float64), np.concatenate(biases).astype(np.float64)))
    activation = getattr(last, "activation", "identity")
    return Perceptron(tables, layers, activation, link, "float32" if is_single else "float64")


def _layers(last: Any) -> list[Layer]:
    if hasattr(last, "coefs_"):
        return list(zip(last.coefs_, last.intercepts_, strict=True))
    weights = np.atleast_2d(last.coef_.toarray() if hasattr(last.coef_, "toarray") else last.coef_)
    return [(weights.T, np.broadcast_to(last.intercept_, len(weights)))]


def _link(last: Any) -> Link:
    if hasattr(last, "out_activation_"):
        kind = {"logistic": "sigmoid"}.get(last.out_activation_, last.out_activation_)
        return Link(kind, pair=kind == "sigmoid" and last.n_outputs_ == 1)
    if hasattr(last, "_base_loss"):
        return Link("exp" if type(last._base_loss.link).__name__ == "LogLink" else "identity")
    if not (is_classifier(last) and hasattr(last, "predict_proba")):
        return Link()
    is_binary, style = len(last.classes_) == 2, getattr(last, "multi_class", "auto")
    if isinstance(last, linear_model.LogisticRegression | LinearDiscriminantAnalysis):
        if is_binary:
            return Link("sigmoid", 0.5 if style == "multinomial" else 1, pair=True)
        if style != "ovr" and last.solver != "liblinear":
            return Link("softmax")
    elif is_binary and getattr(last, "loss", "") == "log_loss":
        return Link("sigmoid", pair=True)
    raise refusal(f"the way in which this {type(last).__name__} makes its probabilities")
