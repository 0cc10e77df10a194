"""Follow a pipeline's steps: which column each feature comes from, and where it may turn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import _safe_indexing

from fuzzer.errors import InputError
from fuzzer.verification.pipelines.chains import Break, Chain, Feed, breaks_at

_MONOTONE = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    preprocessing.PowerTransformer,
    preprocessing.Binarizer,
)
_ENCODERS = preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder
_FUNCTIONS: dict[Any, tuple[float, ...]] = {
    None: (),
    np.log1p: (-1,),
    **dict.fromkeys((np.log, np.log2, np.log10, np.sqrt, np.abs, np.negative), (0,)),
    **dict.fromkeys((np.exp, np.expm1, np.cbrt, np.arcsinh, np.arctan, np.tanh), ()),
    **dict.fromkeys((np.floor, np.ceil, np.rint), (0,)),
}
"""Each with the values at which it turns, its domain ends, or it keeps a sparse matrix's gap."""


def chain_of(steps: Sequence[Any], columns: Sequence[int]) -> Chain:
    """Follow steps that are given these columns."""
    feed: Feed = _same
    sources, breaks = list(columns), list[Break]()
    for step in steps:
        sources, feed = follow(step, sources, feed, breaks), then(feed, step)
    return Chain(sources, feed, breaks)


def _same(given: Any) -> Any:
    return given


def follow(step: Any, sources: list[int], feed: Feed, breaks: list[Break]) -> list[int]:
    """Give the column behind each feature that the step makes, and add the step's breaks."""
    kind = type(step)
    if step is None or step == "passthrough" or kind in _MONOTONE:
        return sources
    if kind is FrozenEstimator:
        return follow(step.estimator, sources, feed, breaks)
    if kind is Pipeline:
        for _, inner in step.steps:
            sources, feed = follow(inner, sources, feed, breaks), then(feed, inner)
        return sources
    if kind is FeatureUnion:
        kept = (inner for _, inner in step.transformer_list if inner != "drop")
        return [source for inner in kept for source in follow(inner, sources, feed, breaks)]
    if kind is ColumnTransformer:
        return _by_columns(step, sources, feed, breaks)
    if isinstance(step, SelectorMixin) and kind.transform is SelectorMixin.transform:
        return [sources[n] for n in step.get_support(indices=True)]
    positions, turns = _columnwise(step, len(sources))
    for position, values in enumerate(turns):
        breaks += breaks_at(sources[position], feed, position, values)
    return [sources[n] for n in positions]


def then(feed: Feed, step: Any) -> Feed:
    if step is None or step == "passthrough":
        return feed
    return lambda given: step.transform(feed(given))


def _by_columns(step: Any, sources: list[int], feed: Feed, breaks: list[Break]) -> list[int]:
    made = []
    for name, inner, _ in step.transformers_:
        if inner != "drop" and (taken := list(step._transformer_to_input_indices[name])):
            own = _columns(feed, taken)
            made += follow(inner, [sources[n] for n in taken], own, breaks)
    return made


def _columns(feed: Feed, taken: list[int]) -> Feed:
    return lambda given: _safe_indexing(feed(given), taken, axis=1)


def _columnwise(step: Any, width: int) -> tuple[Sequence[int], Sequence[Any]]:
    """For a step that treats each input alone: each feature's input, and each input's breaks."""
    kind, inputs = type(step), np.arange(width)
    if kind is SimpleImputer and not callable(step.strategy):
        is_kept = [step.keep_empty_features or each == each for each in step.statistics_]
        flagged = step.indicator_.features_ if step.add_indicator else ()
        return [*inputs[is_kept], *flagged], [[step.missing_values]] * width
    if kind is MissingIndicator:
        return step.features_, [[step.missing_values]] * width
    if kind is preprocessing.KBinsDiscretizer and step.dtype in (None, np.float64):
        counts = 1 if step.encode == "ordinal" else step.n_bins_
        return inputs.repeat(counts).tolist(), [edges[1:-1] for edges in step.bin_edges_]
    if kind in _ENCODERS:
        counts = getattr(step, "_n_features_outs", len(step.get_feature_names_out()) // width)
        return inputs.repeat(counts).tolist(), step.categories_
    name = kind.__name__
    if kind is preprocessing.FunctionTransformer:
        if not step.kw_args and any(step.func is known for known in _FUNCTIONS):
            return inputs.tolist(), [_FUNCTIONS[step.func]] * width
        name += f"({getattr(step.func, '__name__', type(step.func).__name__)})"
    raise InputError(
        f"No proof covers the pipeline's step {name}. Proofs read imputers, scalers, encoders, "
        "bins and NumPy's monotone functions. Search it with `fuzz run --objective property`."
    )
