"""Fitted scikit-learn estimators and pipelines, and those that follow their interface."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import sklearn
from pandas import CategoricalDtype
from sklearn.utils.validation import check_is_fitted

from fuzzer.errors import as_input_error
from fuzzer.inputs import Entry, InputSpec, numbered_features, plain
from fuzzer.targets import CLASSIFICATION, REGRESSION, Options, Traits
from fuzzer.targets.raising import Raising
from fuzzer.targets.trees import booster_features
from mutators.device import Batch

_METHODS = ("predict_proba", "decision_function", "predict", "transform")
_FILLERS = (None, "missing_value")  # What stands for a gap, before or after an imputer.


class EstimatorTarget(Raising):
    def __init__(self, estimator: Any, options: Options) -> None:
        options.wants_gpu(False, "scikit-learn")
        with as_input_error(f"{type(estimator).__name__} is not ready", "Fit it first."):
            check_is_fitted(estimator)
        # One-against-one scores belong to pairs of classes.
        is_pairwise = getattr(estimator, "decision_function_shape", None) == "ovo"
        self._name = next(
            n
            for n in _METHODS
            if hasattr(estimator, n) and not (is_pairwise and n == "decision_function")
        )
        self.estimator = estimator
        self._method = getattr(estimator, self._name)
        self._columns = list(getattr(estimator, "feature_names_in_", ()))
        self._takes_categoricals = bool(_booster(estimator))
        self.inputs = []
        if features := _features(estimator, self._columns):
            self.inputs = [
                InputSpec("x", "float64", (len(features),), features=features, takes_missing=True)
            ]
        classes = getattr(estimator, "classes_", None)
        named = classes.tolist() if isinstance(classes, np.ndarray) else ()
        self.traits = Traits(
            classes=named,
            task=CLASSIFICATION
            if named
            else None
            if self._name == "decision_function"
            else REGRESSION,
            takes_frames=bool(self.inputs),
        )
        self.environment = options.environment(
            False, runtime="scikit-learn", sklearn=sklearn.__version__
        )

    def compute(self, batch: Batch) -> Batch:
        space: Any = self.domain.inputs[0]
        given = space.present(batch[space.name])
        if hasattr(given, "columns"):
            if self._takes_categoricals:
                labelled = (each for each in space.features if each.labels)
                given = given.astype({f.name: CategoricalDtype(f.labels) for f in labelled})
            # By name: a retrained model may order its columns in another way.
            own = {plain(name): name for name in self._columns}
            given = given.rename(columns=lambda name: own.get(plain(name), name))
            given = given[self._columns] if self._columns else given.to_numpy()
        result = self._method(given)
        results = result if isinstance(result, list) else [result]
        arrays = (
            np.asarray(each.toarray() if hasattr(each, "toarray") else each) for each in results
        )
        return {
            self._name + f"/{n}" * (len(results) > 1): self._numeric(a)
            for n, a in enumerate(arrays)
        }

    def _numeric(self, values: np.ndarray) -> np.ndarray:
        """Predicted classes become one column each, like probabilities."""
        if self._name == "predict" and self.traits.classes and values.ndim == 1:
            return (values[:, None] == np.array(self.traits.classes)).astype(float)
        return values


def _booster(estimator: Any) -> Any:
    return (
        estimator.get_booster()
        if hasattr(estimator, "get_booster")
        else getattr(estimator, "booster_", None)
    )


def _features(estimator: Any, columns: list[str]) -> tuple[Entry, ...]:
    if booster := _booster(estimator):
        return booster_features(booster)
    if not columns:
        return numbered_features(getattr(estimator, "n_features_in_", 0))
    categories = dict(_learnt_categories(estimator))
    features = []
    for name in columns:
        values = tuple(v for v in categories.get(name, ()) if v == v and v not in _FILLERS)
        feature = Entry(name, "category" if values else None)
        named = any(isinstance(value, str) for value in values)
        features.append(
            replace(feature, codes=values) if named else replace(feature, values=values)
        )
    return tuple(features)


def _learnt_categories(step: Any, columns: Any = None) -> Iterator[tuple[str, list[Any]]]:
    """From the encoders in a pipeline. An imputer before one drops the columns' names."""
    columns = getattr(step, "feature_names_in_", columns)
    if (
        hasattr(step, "categories_")
        and columns is not None
        and len(columns) == len(step.categories_)
    ):
        yield from zip(columns, (each.tolist() for each in step.categories_), strict=True)
    for _, inner, _ in getattr(step, "transformers_", ()):
        yield from _learnt_categories(inner)
    for _, inner in getattr(step, "steps", ()):
        yield from _learnt_categories(inner, columns)
        columns = columns if type(inner).__name__.endswith("Imputer") else None
    for attribute in ("best_estimator_", "_preprocessor"):
        if getattr(step, attribute, None) is not None:
            yield from _learnt_categories(getattr(step, attribute))
