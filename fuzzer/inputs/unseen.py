"""Categories that a model was not trained on, which production will send sooner or later."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzer.inputs import Entry, InputSpec, category_key
from mutators.domain import Feature, TableDomain

UNSEEN = "(unseen)"


def with_more_categories(entry: Entry, values: Iterable[Any]) -> Entry:
    """Give codes to those of the `values` that the model has none for."""
    known = set(map(category_key, entry.codes))
    more = tuple({category_key(v): v for v in values if category_key(v) not in known}.values())
    return replace(entry, codes=entry.codes + more, unlearnt=entry.unlearnt + more)


def with_listed_categories(spec: InputSpec) -> InputSpec:
    """Let a spec allow categories that the model has not learnt."""
    features = (with_more_categories(f, f.values) if f.codes else f for f in spec.features)
    return replace(spec, features=tuple(features))


def with_unseen(space: TableDomain, entries: Sequence[Entry]) -> TableDomain:
    """Add a made-up category to each column of categories, unless a spec forbids it."""
    features = tuple(
        _with_one_more(feature) if is_free and _is_open(entry, feature) else feature
        for entry, feature, is_free in zip(entries, space.features, space.free, strict=True)
    )
    highs = np.broadcast_to(space.high, space.size).tolist()
    high = (max((end, *each.unseen)) for end, each in zip(highs, features, strict=True))
    return replace(space, features=features, high=tuple(high))


def _is_open(entry: Entry, feature: Feature) -> bool:
    """Whether a column can gain a category. A flag cannot."""
    is_category = bool(feature.choices) and (bool(entry.codes) or entry.type == "category")
    is_flag = set(feature.labels or feature.choices) <= {0, 1}
    return is_category and (not is_flag if entry.unseen is None else entry.unseen)


def _with_one_more(feature: Feature) -> Feature:
    labels = feature.labels
    number = len(labels) or _far_from(feature.choices)
    if labels:
        labels += (UNSEEN if any(isinstance(each, str) for each in labels) else _far_from(labels),)
    choices, unseen = (*feature.choices, number), (*feature.unseen, number)
    return replace(feature, labels=labels, choices=choices, unseen=unseen)


def _far_from(numbers: Sequence[float]) -> int:
    """Give a number such as 999, as the model may know the next one up where no seed shows it."""
    return int("99" + "9" * len(str(int(max(map(abs, numbers))))))
