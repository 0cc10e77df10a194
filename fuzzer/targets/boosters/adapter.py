"""XGBoost and LightGBM. Features' names and categories' codes come from the model."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs import Entry, InputSpec
from fuzzer.processes.settings import native_logs_silenced
from fuzzer.targets import (
    CLASS_INDEX,
    CLASSIFICATION,
    LOGITS,
    MULTILABEL,
    REGRESSION,
    Options,
    Target,
    Traits,
)
from fuzzer.targets.opaque import Opaque
from mutators.device import Batch


def open_tree_file(path: Path, options: Options) -> Target:
    content = path.read_bytes()
    is_binary = content.startswith(b"CBM1") or path.suffix.lower() == ".cbm"
    if is_binary or b'"features_info"' in content:
        from fuzzer.targets.boosters.catboost import open_catboost_file

        return open_catboost_file(path, not is_binary, options)
    is_lightgbm = content.startswith(b"tree")
    library = __import__("lightgbm" if is_lightgbm else "xgboost")
    problem = f"{path} is not a whole XGBoost or LightGBM model"
    with as_input_error(problem, "Save it again with save_model."), native_logs_silenced():
        # On a file that is cut short, either library can crash the process.
        if is_lightgbm and b"end of parameters" in content:
            return open_booster(library.Booster(model_str=content.decode()), options)
        if b'"learner"' in content or (b"version" in content[-64:] and content.endswith(b"}")):
            return open_booster(library.Booster(model_file=bytearray(content)), options)
        raise ValueError("it is cut short, or is a dump or another kind of file")


def open_booster(booster: Any, options: Options) -> Target:
    return (
        XGBoostTarget(booster, options)
        if _is_xgboost(booster)
        else LightGbmTarget(booster, options)
    )


def booster_features(booster: Any) -> tuple[Entry, ...]:
    return _xgboost_features(booster) if _is_xgboost(booster) else _lightgbm_features(booster)


def _task(objective: str) -> str | None:
    """Read the task from an objective's name. Cross-entropy and custom objectives serve both."""
    if re.match("binary|multi", objective):
        return CLASSIFICATION
    return None if re.match("reg:logistic|cross_entropy|custom|$", objective) else REGRESSION


def _is_xgboost(booster: Any) -> bool:
    return hasattr(booster, "inplace_predict")


class _Booster(Opaque):
    def __init__(self, booster: Any, options: Options, library: str, dtype: str) -> None:
        options.wants_gpu(False, library)
        self.booster, self._threads = booster, options.threads or 0
        features = booster_features(booster)
        self.inputs = [
            InputSpec("x", dtype, (len(features),), features=features, takes_missing=True)
        ]
        versions = {"runtime": library, library: __import__(library).__version__}
        self.environment = options.environment(False, **versions)


class XGBoostTarget(_Booster):
    def __init__(self, booster: Any, options: Options) -> None:
        super().__init__(booster.copy(), options, "xgboost", "float32")
        self.booster.set_param({"nthread": self._threads, "device": "cpu"})
        # After early stopping, the scikit-learn wrapper that saved the file uses only these trees.
        best = booster.attr("best_iteration") if booster.attr("scikit_learn") else None
        self.rounds = 0 if best is None else int(best) + 1
        """How many are in use; 0 for all."""
        learner = json.loads(self.booster.save_config())["learner"]
        self._is_linear = learner["gradient_booster"]["name"] == "gblinear"
        objective, classes = (
            learner["objective"]["name"],
            learner["learner_model_param"]["num_class"],
        )
        has_labels = int(learner["learner_model_param"]["num_target"]) > 1
        self.traits = Traits(
            may_be_trees=True,
            classes=range(int(classes)) if objective == "multi:softmax" else (),
            task=MULTILABEL if has_labels and objective.startswith("binary") else _task(objective),
            score_form={"multi:softmax": CLASS_INDEX, "binary:logitraw": LOGITS}.get(objective),
        )

    def predict(self, row: Batch) -> Batch:
        if self._is_linear:  # It cannot predict in place.
            from xgboost import DMatrix

            rows = DMatrix(row["x"], nthread=self._threads)
            return {"y": self.booster.predict(rows, validate_features=False)}
        scores = self.booster.inplace_predict(
            row["x"], iteration_range=(0, self.rounds), validate_features=False
        )
        return {"y": scores.copy()}


class LightGbmTarget(_Booster):
    def __init__(self, booster: Any, options: Options) -> None:
        super().__init__(booster, options, "lightgbm", "float64")
        objective = booster.dump_model(num_iteration=1).get("objective", "")
        self.traits = Traits(may_be_trees=True, task=_task(objective))

    def predict(self, row: Batch) -> Batch:
        return {"y": self.booster.predict(row["x"], num_threads=self._threads)}


def _xgboost_features(booster: Any) -> tuple[Entry, ...]:
    count = booster.num_features()
    names = booster.feature_names or [f"f{column}" for column in range(count)]
    kinds = booster.feature_types or [""] * count
    codes: list[Any] = [()] * count
    if "c" in kinds and not (stored := booster.get_categories(export_to_arrow=True)).empty():
        codes = [() if each is None else tuple(each.to_pylist()) for _, each in stored.to_arrow()]
    types = {"c": "category", "int": "int", "i": "bool"}
    return tuple(
        Entry(n, types.get(k), codes=c) for n, k, c in zip(names, kinds, codes, strict=True)
    )


def _lightgbm_features(booster: Any) -> tuple[Entry, ...]:
    names = booster.feature_name()
    infos = booster.dump_model(num_iteration=1)["feature_infos"]
    columns = _category_columns(
        [infos.get(name) for name in names], booster.pandas_categorical or []
    )
    return tuple(
        Entry(
            f"f{column}" if name == f"Column_{column}" else name,
            "category" if column in columns or infos.get(name, {}).get("values") else None,
            codes=tuple(columns.get(column, ())),
        )
        for column, name in enumerate(names)
    )


def _category_columns(infos: Sequence[Any], lists: Sequence[list[Any]]) -> dict[int, list[Any]]:
    """Find the columns that hold categories.

    LightGBM keeps the lists of categories in order, but not which column each is for.
    """

    def fits(column: int, categories: list[Any]) -> bool:
        ends = (infos[column]["min_value"], infos[column]["max_value"]) if infos[column] else ()
        return all(end % 1 == 0 and -1 <= end < len(categories) for end in ends)

    def first_fits(columns: Sequence[int], lists: Sequence[list[Any]]) -> list[int | None]:
        left = iter(columns)
        return [next((column for column in left if fits(column, each)), None) for each in lists]

    # Ordered categories are treated as numbers, so the declared ones may be too few.
    declared = [column for column, info in enumerate(infos) if info and info["values"]]
    unused = [column for column, info in enumerate(infos) if not info]
    for columns in (declared, sorted(declared + unused), range(len(infos))):
        found = first_fits(columns, lists)
        if None not in found and found == first_fits(columns[::-1], lists[::-1])[::-1]:
            return {
                column: each
                for column, each in zip(found, lists, strict=True)
                if column is not None
            }
    raise InputError(
        "The LightGBM model does not say which columns its categories belong to. "
        "Call it on a data frame from a function, and name that as FILE.py:NAME."
    )
