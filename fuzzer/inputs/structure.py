"""Structure that all the seeds show, and that no spec has stated: masks, markers, one-hot groups.

Ignoring it would fill a campaign with findings on inputs that can never occur.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fuzzer.inputs import Entry, InputSpec, plain
from fuzzer.inputs.seeds import Seeds


def with_found_structure(seeds: Seeds, named: Collection[str]) -> list[InputSpec]:
    """Add the structure that the seeds show, except to inputs `named` in an option."""
    specs = {spec.name: _with_one_hot_groups(spec, seeds) for spec in seeds.inputs}
    for mask in [spec for spec in specs.values() if "mask" in spec.name.lower()]:
        if (
            mask.entry
            or plain(mask.name) in named
            or not (found := _masked_input(mask.name, seeds))
        ):
            continue
        name, pad = found
        specs[mask.name] = replace(mask, entry=Entry(mask.name, derived_from=name, pad=pad))
        tokens = seeds.rows[name]
        if not specs[name].entry and tokens.ndim == 2 and pads_one_end(tokens != pad):
            markers = _markers(tokens, pad)
            entry = Entry(name, "tokens", pad=pad, protected=markers, min_length=len(markers))
            specs[name] = replace(specs[name], entry=entry)
    return list(specs.values())


def pads_one_end(used: np.ndarray) -> bool:
    steps = np.diff(used.astype(np.int8), axis=1)
    return not ((steps > 0).any() and (steps < 0).any())


def _masked_input(mask_name: str, seeds: Seeds) -> tuple[str, int] | None:
    """The input whose padding the mask marks, and the padding's id."""
    mask = seeds.rows[mask_name]
    for name, tokens in seeds.rows.items():
        if tokens.dtype.kind in "iu" and tokens.shape == mask.shape and tokens.max() > 1:
            pad = 0 if mask.all() else int(tokens[mask == 0][0])
            if ((tokens != pad) == mask).all():
                return name, pad
    return None


def _markers(tokens: np.ndarray, pad: int) -> tuple[int, ...]:
    """The tokens with which every seed starts or ends."""
    rows = [row[row != pad] for row in tokens]
    if len(rows) < 2 or not all(map(len, rows)):
        return ()
    ends = ({int(row[end]) for row in rows} for end in (0, -1))
    return tuple(sorted({token for found in ends if len(found) == 1 for token in found}))


def _with_one_hot_groups(spec: InputSpec, seeds: Seeds) -> InputSpec:
    """Group columns such as `city_Oslo` and `city_Rome`, of which one is 1 in every seed."""
    candidates = defaultdict(list)
    for column, feature in enumerate(spec.features):
        if not (feature.one_hot or feature.codes or feature.values or feature.lower is not None):
            for separator in re.finditer(r"(?<=.)[_=]", feature.name):
                candidates[feature.name[: separator.start()]].append(column)
    groups: dict[int, str] = {}
    for prefix, columns in candidates.items():
        values = seeds.rows[spec.name].reshape(-1, len(spec.features))[:, columns]
        is_one_hot = np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all()
        if len(columns) > 1 and len(values) > 2 and is_one_hot and not groups.keys() & columns:
            groups |= dict.fromkeys(columns, prefix)
    features = (replace(f, one_hot=groups.get(n, f.one_hot)) for n, f in enumerate(spec.features))
    return replace(spec, features=tuple(features))
