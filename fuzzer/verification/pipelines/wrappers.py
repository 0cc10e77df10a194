"""Read what scikit-learn puts around a model: a calibration, a cut-off or a target's scale."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier

from fuzzer.errors import InputError
from fuzzer.verification.trees.calibration import Calibrated, Calibrator
from fuzzer.verification.trees.links import ROUNDINGS, Link
from fuzzer.verification.trees.picks import Pick

_PROBES = 4096


def refusal(what: str) -> InputError:
    return InputError(f"No proof covers {what}. Search it with `fuzz run --objective property`.")


def calibrated(wrapper: Any, last: Any, inner: Link) -> Calibrated:
    """Read a `CalibratedClassifierCV` of models like `last`, whose own link is `inner`."""
    if len(wrapper.classes_) != 2:
        raise refusal("a CalibratedClassifierCV of more than two classes")
    if wrapper.method not in ("sigmoid", "isotonic"):
        raise refusal(f"a CalibratedClassifierCV with method={wrapper.method!r}")
    if has_margin := hasattr(last, "decision_function"):
        _require_margin(last)
    if not inner.is_curve:
        raise refusal(f"the calibration of this {type(last).__name__}")
    response = Link() if has_margin else inner
    folds = wrapper.calibrated_classifiers_
    return Calibrated(members=tuple(_calibrator(each.calibrators[0], response) for each in folds))


def cut_off(wrapper: Any, last: Any) -> Pick:
    """Read a fixed or a tuned threshold. Without one, the greater probability wins."""
    if wrapper is None:
        return Pick(1, float(np.nextafter(0.5, 1)))
    inner, method = getattr(wrapper, "estimator_", wrapper.estimator), wrapper.response_method
    if is_on_margin := method == "decision_function" or not hasattr(inner, "predict_proba"):
        _require_margin(last)
    if type(wrapper).__name__.startswith("Tuned"):
        threshold, label = wrapper.best_threshold_, wrapper._curve_scorer._get_pos_label()
    else:
        threshold, label = wrapper.threshold, wrapper.pos_label
    if threshold == "auto":
        threshold = 0.0 if is_on_margin else 0.5
    position = 1 if label is None else inner.classes_.tolist().index(label)
    return Pick(position, float(threshold), is_on_margin)


def rescaled(wrapper: Any, inner: Link) -> Link:
    """Read a `TransformedTargetRegressor` that was fitted to logarithms."""
    is_known = wrapper.inverse_func is np.exp or wrapper.inverse_func is np.expm1
    if inner.kind != "identity" or wrapper.transformer is not None or not is_known:
        raise refusal("a TransformedTargetRegressor, unless its inverse_func is np.exp or np.expm1")
    return replace(inner, kind=wrapper.inverse_func.__name__)


def _require_margin(last: Any) -> None:
    if isinstance(last, AdaBoostClassifier | BaggingClassifier):
        raise refusal(
            f"a cut-off or a calibration on the decision_function of {type(last).__name__}"
        )


def _calibrator(fitted: Any, response: Link) -> Calibrator:
    if not hasattr(fitted, "X_thresholds_"):
        if fitted.a_ > 0:
            raise refusal("a calibration that falls as the model's score rises")
        return Calibrator(response, fitted.predict, ROUNDINGS * (1 + abs(float(fitted.b_))))
    if (np.diff(fitted.y_thresholds_) < 0).any():
        raise refusal("a calibration that falls as the model's score rises")
    # Each stretch is monotone, but its rounded end may pass the start of the next.
    knots = fitted.X_thresholds_
    around = [np.nextafter(knots, -np.inf), knots, np.nextafter(knots, np.inf)]
    scores = np.sort(np.hstack([*around, np.linspace(knots[0], knots[-1], _PROBES)]))
    wobbles = bool((np.diff(fitted.predict(scores)) < 0).any())
    return Calibrator(response, fitted.predict, ROUNDINGS, wobbles)
