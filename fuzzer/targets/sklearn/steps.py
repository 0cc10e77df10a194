"""Find the steps inside a pipeline, and make a copy of it in which each can be watched."""

import inspect
import math
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline

from fuzzer.graph import Op
from fuzzer.graph.source_lines import calling_line

_LISTS = ("steps", "transformers_", "transformer_list")
"""The attributes that list named steps. Only those of the first run one after another."""
_WRAPPED = ("best_estimator_", "estimator_", "regressor_", "estimator")
_MEMBERS = ("calibrated_classifiers_", "estimators_")
_GAP_WORDS = {"nan", "NaN", "NA", "NaT", "mask", "where", "coerce"}


@dataclass(frozen=True)
class Step:
    op: Op
    """Its name, and its path in the pipeline."""
    branches: dict[int, int]
    """Which branch it is in, of each estimator around it that has several side by side."""
    words: frozenset[str]
    """The names in its own code."""

    @property
    def marks_gaps(self) -> bool:
        """Whether it says that it gives NaN for a value that is to count as missing."""
        return not self.words.isdisjoint(_GAP_WORDS)

    def can_feed(self, later: "Step") -> bool:
        return all(later.branches.get(fork, n) == n for fork, n in self.branches.items())


Watch = Callable[[Any, Step], None]


def watched_copy(
    estimator: Any, watch: Watch, path: tuple[str, ...] = (), branches: dict[int, int] | None = None
) -> Any:
    """Copy a pipeline, without its fitted arrays, and call `watch` on the copy of each step."""
    if estimator is None or isinstance(estimator, str):
        return estimator
    twin, branches = copy(estimator), branches or {}

    def copied(inner: Any, names: tuple[str, ...], branch: int | None = None) -> Any:
        forks = branches if branch is None else branches | {id(twin): branch}
        return watched_copy(inner, watch, (*path, *names), forks)

    if not (held := _holder(estimator)):
        if path:
            watch(twin, _step(estimator, "/".join(path), branches))
        return twin
    inner = getattr(estimator, held)
    if held in _LISTS:
        inner = [
            (name, copied(each, (name,), None if held == "steps" else n), *columns)
            for n, (name, each, *columns) in enumerate(inner)
        ]
    elif held in _MEMBERS:
        inner = [copied(each, (), n) for n, each in enumerate(inner)]
    else:
        inner = copied(inner, ())
    setattr(twin, held, inner)
    if hasattr(twin, "n_jobs"):  # A step is watched in this process.
        twin.n_jobs = None
    return twin


def _holder(estimator: Any) -> str | None:
    """Name the attribute that holds an estimator's steps, or a pipeline that it wraps."""
    own = getattr(estimator, "__dict__", {})
    if isinstance(estimator, Pipeline | ColumnTransformer | FeatureUnion):
        return next(name for name in _LISTS if name in own)
    if not type(estimator).__module__.startswith("sklearn"):
        return None
    held = {name: own[name] for name in _MEMBERS if isinstance(own.get(name), list)}
    held |= {name: [own[name]] for name in _WRAPPED if name in own}
    name = next(iter(held), None)  # Any later one is the template that was not fitted.
    return name if name and any(map(_holder, held[name])) else None


def _step(estimator: Any, path: str, branches: dict[int, int]) -> Step:
    function = getattr(estimator, "func", None)
    name = getattr(function, "__name__", "")
    name = name if name.isidentifier() else type(estimator).__name__
    settings = dict(getattr(estimator, "kw_args", None) or {})
    values = getattr(estimator, "unknown_value", None), *settings.values()
    words = {"nan" for value in values if isinstance(value, float) and math.isnan(value)}
    source = None
    if own := _own_function(function or getattr(type(estimator), "transform", None)):
        source = calling_line([(own.__code__.co_filename, own.__code__.co_firstlineno)])
        words.update(_words(own.__code__, own.__globals__, set()))
    return Step(Op(name, path, (), (), source), branches, frozenset(words))


def _own_function(function: Any) -> FunctionType | None:
    """Look behind a partial and a decorator, for Python code that is not scikit-learn's."""
    function = function and inspect.unwrap(getattr(function, "func", function))
    is_own = isinstance(function, FunctionType) and not str(function.__module__).startswith(
        "sklearn"
    )
    return function if is_own else None


def _words(code: CodeType, scope: dict[str, Any], seen: set[CodeType]) -> Iterator[str]:
    """Give the names and strings in some code, and in the functions of its module that it calls."""
    seen.add(code)
    called = (scope[name] for name in code.co_names if name in scope)
    helpers = [each.__code__ for each in called if getattr(each, "__globals__", None) is scope]
    yield from code.co_names
    for constant in (*code.co_consts, *helpers):
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, CodeType) and constant not in seen:
            yield from _words(constant, scope, seen)
