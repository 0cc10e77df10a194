"""Run a pipeline by its own code, and note which step makes a NaN, swallows it or raises."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fuzzer.errors import ModelError
from fuzzer.graph.steps import NO_STEP, StepFault, step_label
from fuzzer.targets.raising import as_model_error
from fuzzer.targets.sklearn.steps import Step, watched_copy

_MAKE_NO_GAPS = ("SimpleImputer", "OneHotEncoder")  # To look through their strings is slow.
_METHODS = ("transform", "predict_proba", "decision_function", "predict")


@dataclass(frozen=True)
class _Call:
    """One call of a step."""

    number: int
    given: Any
    result: Any
    """None if it raised."""
    was_invalid: bool
    """Whether NumPy met an operation that has no answer, such as the logarithm of -1."""


class WatchedPipeline:
    def __init__(self, estimator: Any) -> None:
        self.steps: list[Step] = []
        self._calls: list[_Call] = []
        self._is_inside = False
        self._twin = watched_copy(estimator, self._watch)

    def run(self, call: Callable[[Any], Any], rows: int) -> tuple[Any, np.ndarray]:
        """Give what `call` returns for the watched copy, and a `StepFault` for each row.

        An exception leaves as a `ModelError` that names the step at fault.
        """
        self._calls = []
        try:
            with as_model_error():
                return call(self._twin), self._faults(rows)
        except ModelError as error:
            raise self._blamed(error, rows) from error
        finally:
            self._calls = []

    def _watch(self, estimator: Any, step: Step) -> None:
        for name in (name for name in _METHODS if hasattr(estimator, name)):
            method = getattr(estimator, name)
            vars(estimator)[name] = update_wrapper(
                partial(self._call, len(self.steps), method), method
            )
        self.steps.append(step)

    def _call(self, number: int, method: Any, given: Any, *rest: Any, **options: Any) -> Any:
        if self._is_inside:  # One of the step's methods calls another.
            return method(given, *rest, **options)
        invalid: list[Any] = []
        # The user's code may write into what it is given.
        before = given.copy() if self.steps[number].words and hasattr(given, "copy") else given
        self._is_inside, result = True, None
        try:
            with np.errstate(invalid="call", call=lambda *flag: invalid.append(flag)):
                result = method(given, *rest, **options)
            return result
        finally:
            self._is_inside = False
            self._calls.append(_Call(number, before, result, bool(invalid)))

    def _faults(self, rows: int) -> np.ndarray:
        """Find the first step that makes a row non-finite by accident, or else on purpose."""
        faults = np.tile(np.array(StepFault(), float), (rows, 1))
        for place, made, is_meant in sorted(self._makers(rows), key=lambda each: each[2]):
            call = self._calls[place]
            results = _non_finite_values(call.result, made)
            is_hidden = np.isnan(results) & (not is_meant)
            swallowers = np.where(is_hidden, self._swallowers(place, rows), NO_STEP)
            earlier = StepFault(*faults.T)
            # An infinity that ends well gives way to a NaN that is swallowed.
            is_worse = (swallowers != NO_STEP) & (earlier.swallower == NO_STEP)
            is_blamed = made.any(axis=1) & ((earlier.maker == NO_STEP) | is_worse)
            found = StepFault(np.full(rows, call.number), swallowers, results)
            faults[is_blamed] = np.column_stack(found)[is_blamed]
        return faults

    def _makers(self, rows: int) -> Iterator[tuple[int, np.ndarray, bool]]:
        """Give each call that made non-finite cells, those cells, and whether it meant to."""
        for place, call in enumerate(self._calls):
            step = self.steps[call.number]
            if step.op.kind in _MAKE_NO_GAPS or (after := _gaps(call.result, rows)) is None:
                continue
            if (before := _gaps(call.given, rows)) is not None:
                after = after & _may_be_new(before, after)
            is_accident = call.was_invalid and "where" not in step.words
            if after.any():
                yield place, after, step.marks_gaps and not is_accident

    def _swallowers(self, place: int, rows: int) -> np.ndarray:
        """Give each row the first later step that takes a gap, and leaves none."""
        maker, found = self.steps[self._calls[place].number], np.full(rows, NO_STEP)
        for call in reversed(self._calls[place + 1 :]):
            if call.result is not None and maker.can_feed(self.steps[call.number]):
                found[_has_gaps(call.given, rows) & ~_has_gaps(call.result, rows)] = call.number
        return found

    def _blamed(self, error: ModelError, rows: int) -> ModelError:
        """Blame the step that made the value which another refused, or else the one that raised."""
        if not self._calls or (last := self._calls[-1]).result is not None:
            return error
        raiser, faults = self.steps[last.number], self._faults(rows)
        feeds = [n for n, step in enumerate(self.steps) if step.can_feed(raiser)]
        is_fed = _has_gaps(last.given, rows) & np.isin(faults[:, 0], feeds) & (faults[:, 1] < 0)
        label = step_label(raiser.op)
        if is_fed.any():
            fault = StepFault(*faults[is_fed.argmax()])
            name, details = fault.described([step.op for step in self.steps])
            suspects = is_fed & (faults[:, 0] == fault.maker)
            return ModelError(name, error.message, details | {"raised_by": label}, suspects)
        source = error.source if raiser.op.source else {}
        where = ", ".join(filter(None, (raiser.op.layer, source.get("source"))))
        site = f"{error.site.split()[0]} in {raiser.op.kind} ({where})"
        return ModelError(site, error.message, source | {"raised_by": label})


def _may_be_new(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Mark where a gap cannot come from a missing value: in a complete row, or beside the same
    gaps as before."""
    is_complete = ~np.any(before, axis=1, keepdims=True)
    if before.shape != after.shape:
        return is_complete
    is_spread = np.all(after, axis=1, keepdims=True)
    keeps_columns = np.all(after >= before, axis=1, keepdims=True) & ~is_spread
    return is_complete | (keeps_columns & ~before)


def _has_gaps(values: Any, rows: int) -> np.ndarray:
    gaps = _gaps(values, rows)
    return np.zeros(rows, bool) if gaps is None else np.asarray(gaps.any(axis=1))


def _gaps(values: Any, rows: int) -> np.ndarray | None:
    """Mark the cells that are missing or infinite. None if there is none."""
    if getattr(values, "shape", ())[:1] != (rows,):
        return None
    if sparse.issparse(values):
        if np.isfinite(values.tocsr().data).all():
            return None
        entries, gaps = values.tocoo(), np.zeros((rows, 1), bool)
        gaps[entries.row[~np.isfinite(entries.data)]] = True
        return gaps
    cells = np.asarray(values).reshape(rows, -1)
    if cells.dtype.kind == "O":
        gaps = pd.isna(cells)
        if isinstance(values, pd.DataFrame):
            floats = [dtype.kind == "f" for dtype in values.dtypes]
            gaps[:, floats] |= np.isinf(values.loc[:, floats].to_numpy(float, na_value=np.nan))
    elif cells.dtype.kind == "f":
        gaps = ~np.isfinite(cells)
    else:
        return None
    return gaps if gaps.any() else None


def _non_finite_values(values: Any, cells: np.ndarray) -> np.ndarray:
    """Give each row NaN if any of its marked cells is, and else the first of its infinities."""
    if sparse.issparse(values):
        return np.asarray(values.sum(axis=1), float).ravel()
    table = np.asarray(values).reshape(cells.shape)
    is_nan = (pd.isna(table) & cells).any(axis=1)
    first = table[np.arange(len(table)), cells.argmax(axis=1)]
    return np.where(is_nan | ~cells.any(axis=1), np.nan, first).astype(float)
