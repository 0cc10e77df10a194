"""Fitted scikit-learn estimators and pipelines, and those that follow their interface."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import sklearn
from sklearn.base import OutlierMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from fuzzer.errors import as_input_error
from fuzzer.graph import Graph
from fuzzer.graph.records import STEP_FAULT
from fuzzer.inputs import Entry, InputSpec, numbered_features, plain
from fuzzer.targets import CLASSIFICATION, LOGITS, MULTILABEL, ONE_HOT, REGRESSION, Options, Traits
from fuzzer.targets.boosters.adapter import booster_features
from fuzzer.targets.opaque import PythonCode
from fuzzer.targets.sklearn.watching import WatchedPipeline
from fuzzer.targets.texts import encode_texts
from mutators.device import Batch, row_count
from mutators.domain import TableDomain

_METHODS = ("predict_proba", "decision_function", "predict", "transform")
_FILLERS = (None, "missing_value")  # What stands for a gap, before or after an imputer.
_PICKS_BEST_SCORE = re.compile(
    r"sklearn\.(tree|ensemble\._(forest|gb|hist|bagging|weight)|linear_model|neural_network"
    r"|naive_bayes|discriminant_analysis)|xgboost|lightgbm"
)
"""The modules whose `predict` takes the greatest score, and so need not be called as well."""


class EstimatorTarget(PythonCode):
    """Runs an estimator for its scores and, where they may not tell it, what `predict` picks."""

    def __init__(self, estimator: Any, options: Options) -> None:
        options.wants_gpu(False, "scikit-learn")
        with as_input_error(f"{type(estimator).__name__} is not ready", "Fit it first."):
            check_is_fitted(estimator)
        self.estimator, last = estimator, _last_step(estimator)
        self._pipeline = WatchedPipeline(estimator)
        # One-against-one scores belong to pairs of classes.
        is_pairwise = getattr(last, "decision_function_shape", None) == "ovo"
        self._name = next(
            n
            for n in _METHODS
            if hasattr(estimator, n) and not (is_pairwise and n == "decision_function")
        )
        self._columns = list(getattr(estimator, "feature_names_in_", ()))
        self._takes_categoricals = bool(_booster(estimator))
        made_up = [f"Column_{n}" for n in range(len(self._columns))]
        if self._takes_categoricals and self._columns == made_up:
            self._columns = []  # LightGBM 4.6 has these after a fit on an array.
        self.inputs = []
        if features := _features(estimator, self._columns):
            self.inputs = [
                InputSpec("x", "float64", (len(features),), features=features, takes_missing=True)
            ]
        self._classes: Any = getattr(estimator, "classes_", None)
        if isinstance(last, OutlierMixin):
            self._classes = np.array([-1, 1])
        named = self._classes.tolist() if isinstance(self._classes, np.ndarray) else ()
        has_scores = self._name in ("predict_proba", "decision_function")
        form = {"decision_function": LOGITS, "predict": ONE_HOT if named else None}.get(self._name)
        self.traits = Traits(
            may_be_trees=True,
            output_per_label=True,
            classes=named,
            task=CLASSIFICATION if named or has_scores else REGRESSION,
            score_form=form,
            threshold=_threshold(last),
            takes_frames=bool(self.inputs),
        )
        self.environment = options.environment(
            False, runtime="scikit-learn", sklearn=sklearn.__version__
        )

    def describe(self, row: Batch) -> Graph:
        if self.traits.task != REGRESSION and hasattr(self.estimator, "predict"):
            given = self.given(row)
            scores, picked = (
                self._scores(given, self.estimator),
                _dense(self.estimator.predict(given)),
            )
            if picked[0].size > 1 and len(scores) == 1:
                self.traits = replace(self.traits, task=MULTILABEL, classes=())
            elif self._classes is None and self._name == "predict_proba":  # A mixture's components.
                self.traits = replace(self.traits, classes=range(scores[self._name].shape[1]))
            is_plain = _PICKS_BEST_SCORE.match(_last_step(self.estimator).predict.__module__)
            if self._name != "predict" and not is_plain:
                decisions = {name: name.replace(self._name, "predict") for name in scores}
                self.traits = replace(self.traits, decisions=decisions)
        return replace(super().describe(row), steps=tuple(s.op for s in self._pipeline.steps))

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        if STEP_FAULT not in names:
            return super().run(batch, names, as_written)
        outputs, faults = self._pipeline.run(partial(self._outputs, batch), row_count(batch))
        return self._named(batch, outputs | {STEP_FAULT: faults}, names)

    def predict(self, row: Batch) -> Batch:
        try:
            return self._outputs(row, self.estimator)
        except Exception:
            if self._pipeline.steps:  # Raise it again, with the step at fault.
                self._pipeline.run(partial(self._outputs, row), row_count(row))
            raise

    def _outputs(self, batch: Batch, estimator: Any) -> Batch:
        given = self.given(batch)
        outputs, decisions = self._scores(given, estimator), list(self.traits.decisions.values())
        if decisions:
            picked = _dense(estimator.predict(given))
            if len(decisions) == 1:
                return outputs | {decisions[0]: _positions(picked, self.traits.classes)}
            for name, column, classes in zip(decisions, picked.T, self._classes, strict=True):
                outputs[name] = _positions(column, classes)
        return outputs

    def column_order(self) -> list[int]:
        """Where in a row each of the columns lies that the estimator is given."""
        space: Any = self.domain.inputs[0]
        places = {plain(each.name): n for n, each in enumerate(getattr(space, "features", ()))}
        return [places[plain(name)] for name in self._columns] or list(range(space.size))

    def given(self, batch: Batch) -> Any:
        """Present rows as the estimator was fitted on them."""
        space: Any = self.domain.inputs[0]
        rows = batch[space.name]
        # The library's steps are faster on Python's strings. The user's own may check the dtype.
        steps = self._pipeline.steps
        if isinstance(space, TableDomain) and steps and not any(each.op.source for each in steps):
            given = space.present(rows, shares_strings=len(rows) > 1)
        else:
            given = space.present(rows)
        if not hasattr(given, "columns"):
            return self._as_fitted(given)
        if self._takes_categoricals:
            columns = rows.reshape(len(given), -1).T
            for feature, codes in zip(space.features, columns, strict=True):
                if feature.labels:
                    given[feature.name] = feature.categorical(codes)
        if given.columns.tolist() == self._columns:
            return given
        # By name: a retrained model may order its columns in another way.
        own = {plain(name): name for name in self._columns}
        given = given.rename(columns=lambda name: own.get(plain(name), name))
        return given[self._columns] if self._columns else self._as_fitted(given.to_numpy())

    def _as_fitted(self, values: Any) -> Any:
        """Convert for k-means, which takes only the precision that it was fitted in."""
        centres = getattr(self.estimator, "cluster_centers_", None)
        return values if centres is None else np.asarray(values, centres.dtype)

    def _scores(self, given: Any, estimator: Any) -> Batch:
        result = getattr(estimator, self._name)(given)
        if isinstance(result, list):
            return {f"{self._name}/{n}": _dense(each) for n, each in enumerate(result)}
        values = _dense(result)
        if self.traits.score_form == ONE_HOT and values.ndim == 1:
            values = (values[:, None] == np.array(self.traits.classes)).astype(float)
        elif values.dtype.kind not in "fiub":
            self.traits = replace(self.traits, texts=frozenset([self._name]))
            values = encode_texts(values)
        return {self._name: values}


def _dense(values: Any) -> np.ndarray:
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values)


def _positions(picked: np.ndarray, classes: Any) -> np.ndarray:
    """Place each picked class among `classes`. Without any, a positive answer is the second."""
    if not len(classes):
        return (picked > 0).astype(int)
    return (picked.reshape(-1, 1) == np.asarray(classes)).argmax(axis=1)


def _last_step(estimator: Any) -> Any:
    """The estimator that answers for a pipeline or a search over parameters."""
    if isinstance(estimator, Pipeline) and estimator[-1] not in (None, "passthrough"):
        return _last_step(estimator[-1])
    best = getattr(estimator, "best_estimator_", None)
    return estimator if best is None else _last_step(best)


def _threshold(estimator: Any) -> float | None:
    """The cut-off of a tuned or fixed threshold, if it is on the second class's probability."""
    value = getattr(estimator, "best_threshold_", getattr(estimator, "threshold", None))
    is_on_output = getattr(estimator, "response_method", "") in ("auto", "predict_proba")
    is_for_second = getattr(estimator, "pos_label", None) is None
    return float(value) if isinstance(value, Real) and is_on_output and is_for_second else None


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
    """Read categories from a pipeline's encoders.

    An imputer before one drops the columns' names.
    """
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
