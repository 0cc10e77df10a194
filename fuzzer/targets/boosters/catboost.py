"""CatBoost. It keeps only hashes of its categories, so their names come from the seeds or spec."""

from pathlib import Path
from typing import Any

import catboost
import numpy as np

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs import Entry, InputSpec
from fuzzer.targets import CLASSIFICATION, MULTILABEL, REGRESSION, Options, Traits
from fuzzer.targets.columns import Columns, words
from fuzzer.targets.opaque import PythonCode
from mutators.device import Batch
from mutators.domain import Domain

_TASKS = {
    **dict.fromkeys(("Logloss", "CrossEntropy", "Focal"), CLASSIFICATION),
    **dict.fromkeys(("MultiClass", "MultiClassOneVsAll"), CLASSIFICATION),
    **dict.fromkeys(("MultiLogloss", "MultiCrossEntropy"), MULTILABEL),
}
_PREDICTIONS = {
    "Poisson": "Exponent",
    "Tweedie": "Exponent",
    "RMSEWithUncertainty": "RMSEWithUncertainty",
}
"""What a regressor's `predict` gives, where that is not the sum of its trees."""


def open_catboost_file(path: Path, is_json: bool, options: Options) -> "CatBoostTarget":
    with as_input_error(f"{path} is not a whole CatBoost model", "Save it again with save_model."):
        model = catboost.CatBoost().load_model(str(path), "json" if is_json else "cbm")
    return CatBoostTarget(model, options)


def loss_of(model: Any) -> str:
    """The name of the loss, without its parameters; empty if the model does not record it."""
    has_record = "params" in model.get_metadata()
    return model.get_all_params().get("loss_function", "").partition(":")[0] if has_record else ""


def prediction_of(model: Any) -> str:
    """What its scikit-learn class predicts. A file does not say which class has saved it."""
    is_classifier = loss_of(model) in _TASKS or isinstance(model, catboost.CatBoostClassifier)
    return "Probability" if is_classifier else _PREDICTIONS.get(loss_of(model), "RawFormulaVal")


class CatBoostTarget(PythonCode):
    def __init__(self, model: Any, options: Options) -> None:
        options.wants_gpu(False, "CatBoost")
        if not model.is_fitted():
            raise InputError(f"{type(model).__name__} is not ready. Fit it first.")
        if model.get_embedding_feature_indices():
            raise InputError(
                "This CatBoost model has embeddings among its columns. Call it from a function, "
                "and name that as FILE.py:NAME."
            )
        self.model, self._threads = model, options.threads or -1
        self._prediction = prediction_of(model)
        self._worded = sorted(model.get_cat_feature_indices() + model.get_text_feature_indices())
        names = (f"f{n}" if f in ("", str(n)) else f for n, f in enumerate(model.feature_names_))
        features = tuple(
            Entry(name, "category", missing=False) if n in self._worded else Entry(name)
            for n, name in enumerate(names)
        )
        self.inputs = [
            InputSpec("x", "float64", (len(features),), features=features, takes_missing=True)
        ]
        is_classifier = self._prediction == "Probability"
        task = _TASKS.get(loss_of(model), CLASSIFICATION if is_classifier else REGRESSION)
        cut = dict(model.get_metadata()).get("binclass_probability_threshold")
        self.traits = Traits(
            may_be_trees=True,
            classes=np.asarray(model.classes_).tolist() if task == CLASSIFICATION else (),
            task=task,
            threshold=None if cut is None else float(cut),
        )
        self.environment = options.environment(
            False, runtime="catboost", catboost=catboost.__version__
        )

    def use_domain(self, domain: Domain) -> None:
        self.domain, self.columns = domain, Columns(self.inputs[0].features, domain)

    def predict(self, row: Batch) -> Batch:
        given: Any = self.columns.numbers(row)
        if self._worded:
            import pandas as pd

            columns = dict(enumerate(given.T))
            for n in self._worded:  # As categories, so that each is hashed only once.
                distinct, codes = np.unique(columns[n], return_inverse=True)
                columns[n] = pd.Categorical(words(self.columns.features[n], distinct, None))[codes]
            given = pd.DataFrame(
                dict(zip(self.model.feature_names_, columns.values(), strict=True))
            )
        scores = catboost.CatBoost.predict(
            self.model, given, self._prediction, thread_count=self._threads
        )
        return {"y": scores}
