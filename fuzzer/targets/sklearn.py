"""Fitted scikit-learn estimators and pipelines, and those that follow their interface."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import sklearn
from sklearn.utils.validation import check_is_fitted

from fuzzer.errors import as_input_error
from fuzzer.inputs import Entry, InputSpec, numbered_features
from fuzzer.targets import Options, Traits
from fuzzer.targets.opaque import Opaque
from fuzzer.targets.trees import booster_features
from mutators.device import Batch
from mutators.domain import Domain

_METHODS = ("predict_proba", "decision_function", "predict", "transform")


class EstimatorTarget(Opaque):
    def __init__(self, estimator: Any, options: Options) -> None:
        options.wants_gpu(False, "scikit-learn")
        with as_input_error(f"{type(estimator).__name__} is not ready", "Fit it first."):
            check_is_fitted(estimator)
        self._name = next(name for name in _METHODS if hasattr(estimator, name))
        self._method = getattr(estimator, self._name)
        self._columns = list(getattr(estimator, "feature_names_in_", ()))
        self._takes_categoricals = bool(_booster(estimator))
        self.inputs = []
        if features := _features(estimator, self._columns):
            self.inputs = [
                InputSpec("x", "float64", (len(features),), features=features, takes_missing=True)
            ]
        self.traits = Traits(classes=np.ravel(getattr(estimator, "classes_", [])).tolist())
        self.environment = options.environment(
            False, runtime="scikit-learn", sklearn=sklearn.__version__
        )

    def use_domain(self, domain: Domain) -> None:
        (self._space,) = domain.inputs

    def predict(self, row: Batch) -> Batch:
        given = self._space.present(row[self._space.name])
        if hasattr(given, "columns"):
            if not self._takes_categoricals:
                given = given.astype(dict.fromkeys(given.select_dtypes("category"), object))
            given = given.set_axis(self._columns, axis=1) if self._columns else given.to_numpy()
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
        values = tuple(v for v in categories.get(name, ()) if v is not None and v == v)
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
    if hasattr(step, "best_estimator_"):
        yield from _learnt_categories(step.best_estimator_)
