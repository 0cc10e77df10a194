"""Read a stored table in the codes of a new one, as retraining adds and reorders categories."""

from dataclasses import replace
from typing import Any

import numpy as np

from mutators.domain import Feature, TableDomain


def lost_categories(old: Feature, new: Feature) -> list[str]:
    """Name what the old column allowed and the new one does not, even as an unseen category."""
    if new.unseen:
        return []
    kept = {_value(new, number) for number in new.choices}
    return [old.text(number) for number in old.choices if _value(old, number) not in kept]


def with_categories_of(old: TableDomain, new: TableDomain) -> TableDomain:
    """Give the old table the new one's categories, so that whatever else differs shows."""
    features, low, high = (
        list(old.features),
        *(np.array(end, object) for end in (old.low, old.high)),
    )
    for column in shared_categories(old, new):
        now = new.features[column]
        features[column] = replace(
            features[column], choices=now.choices, labels=now.labels, unseen=now.unseen
        )
        low[column], high[column] = (np.array(end, object)[column] for end in (new.low, new.high))
    return replace(
        old, features=tuple(features), low=tuple(low.tolist()), high=tuple(high.tolist())
    )


def recoded(rows: np.ndarray, old: TableDomain, new: TableDomain) -> np.ndarray:
    """Give rows in the new codes, with -1 for a category that has none."""
    table = rows.reshape(len(rows), -1).copy()
    for column in shared_categories(old, new):
        if labels := old.features[column].labels:
            codes = {label: code for code, label in enumerate(new.features[column].labels)}
            is_known = ~np.isnan(table[:, column])
            new_codes = np.array([codes.get(label, -1) for label in labels])
            table[is_known, column] = new_codes[table[is_known, column].astype(int)]
    return table.reshape(rows.shape)


def shared_categories(old: TableDomain, new: TableDomain) -> list[int]:
    """The columns that hold categories in both tables."""
    pairs = enumerate(zip(old.features, new.features, strict=False))
    return [n for n, (was, now) in pairs if was.choices and now.choices and was.name == now.name]


def _value(feature: Feature, number: float) -> Any:
    return feature.labels[int(number)] if feature.labels else number
