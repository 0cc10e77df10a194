"""Write a domain back as a spec, for the user to correct."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mutators.domain import DerivedDomain, Domain, InputDomain, TableDomain, TextDomain, TokenDomain


def draft_spec(domain: Domain, outputs: Iterable[str]) -> dict[str, Any]:
    entries = [
        {key: value for key, value in entry.items() if value is not None}
        for space in domain.inputs
        for entry in _entries(space)
    ]
    return {"input": entries, "output": [{"name": name} for name in outputs]}


def _entries(space: InputDomain) -> Iterator[dict[str, Any]]:
    head = {"name": space.name, "shape": list(space.shape), "frozen": space.frozen or None}
    if isinstance(space, TableDomain):
        yield from _features(space)
    elif isinstance(space, DerivedDomain):
        yield head | {"derived_from": space.source, "rule": space.rule}
    elif isinstance(space, TextDomain):
        alphabet = (
            {} if space.any_character else {"vocabulary": "".join(map(chr, space.vocabulary))}
        )
        yield {"name": space.name, "type": "text", **alphabet, **_lengths(space)}
    elif isinstance(space, TokenDomain):
        tokens = {"type": "tokens", "pad": space.pad, "protected": list(space.protected)}
        yield head | tokens | _limits(space) | _lengths(space)
    else:
        yield head | {"type": "int" if space.whole else "float", **_limits(space)}


def _features(space: TableDomain) -> Iterator[dict[str, Any]]:
    for feature, low, high in zip(space.features, *space.bounds, strict=True):
        kind: dict[str, Any]
        if feature.choices:
            values = [feature.labels[int(n)] if feature.labels else n for n in feature.known]
            kind = {"type": "category", "values": values, "unseen": bool(feature.unseen) or None}
        elif feature.is_date:
            kind = {"type": "date", "lower": feature.text(low), "upper": feature.text(high)}
        else:
            kind = {"type": "int" if feature.whole else "float"}
            kind |= {"lower": _number(low, feature.whole), "upper": _number(high, feature.whole)}
        yield {
            "name": feature.name,
            **kind,
            "cont_value_flag": not feature.choices,
            "missing": feature.missing or None,
            "frozen": space.frozen or feature.frozen or None,
            "one_hot": feature.group,
        }


def _limits(space: InputDomain) -> dict[str, Any]:
    def written(end: Any) -> Any:
        return (
            list(map(written, end))
            if isinstance(end, tuple)
            else _number(np.array(end, space.working_dtype), space.whole)
        )

    return {"lower": written(space.low), "upper": written(space.high)}


def _lengths(space: TokenDomain) -> dict[str, int]:
    return {"min_length": space.min_length, "max_length": space.max_length}


def _number(value: Any, whole: bool) -> float:
    return int(value) if whole else float(str(value))
