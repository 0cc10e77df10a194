"""The inputs of a function or a module that declares none, from the seeds and its parameters."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from fuzzer.inputs import ANY_PARAMETER, LABEL_NAMES, Entry, InputSpec, is_label, plain
from fuzzer.inputs.fitting import Arrays, match_arrays


def inputs_from(arrays: Arrays, takes_objects: bool, is_scaled: bool) -> list[InputSpec]:
    """Declare inputs for arrays.

    A network takes float32, and its classes as int64; a function takes what is saved.
    """
    narrowed = {"uint8": "float32"} if is_scaled or not takes_objects else {}
    narrowed |= {} if takes_objects else {"float64": "float32"}
    saved = [InputSpec(name, rows.dtype.name, rows.shape[1:]) for name, rows in arrays.items()]

    def taken(spec: InputSpec) -> InputSpec:
        dtype = narrowed.get(spec.dtype, spec.dtype)
        if not is_label(spec, saved):
            return replace(spec, dtype=dtype)
        if "int" in spec.dtype:
            dtype = spec.dtype if takes_objects else "int64"
        return replace(spec, dtype=dtype, entry=Entry(spec.name, frozen=True))

    return list(map(taken, saved))


def with_labels(
    arrays: Arrays,
    key: str,
    labels: np.ndarray,
    parameters: Sequence[str],
    withheld: Collection[str],
    keeps_names: bool,
) -> Arrays:
    """Add the labels that were saved as `key`, if the model has a parameter for them."""
    free = [name for name in parameters if name not in (*arrays, ANY_PARAMETER)]
    lone, *others = arrays
    if not others and lone not in parameters and free and not keeps_names:
        # It would be given by position, and beside the labels it needs its parameter's name.
        named = {free.pop(0): arrays[lone]}
    else:
        named = arrays
    own = [name for name in free if plain(name) == plain(key)]
    takers = own or [name for name in free if plain(name) in LABEL_NAMES]
    takers = [name for name in takers if name not in withheld]
    is_taken = takers and labels.dtype.kind in "fiub" and not named.keys().isdisjoint(parameters)
    return named | {takers[0]: labels} if is_taken else arrays


def completed_inputs(
    described: Sequence[InputSpec],
    saved: Sequence[InputSpec],
    arrays: Arrays,
    parameters: Sequence[str],
    origin: str,
) -> list[InputSpec]:
    """The inputs that a spec describes, and the other `saved` arrays that the model takes."""
    by_name = {plain(spec.name): spec for spec in saved}
    specs = [each for spec in described for each in _as_arrays(spec, by_name)]
    stored = [spec for spec in specs if not (spec.entry and spec.entry.derived_from)]
    views = {name: rows.view() for name, rows in arrays.items()}  # One array may have two names.
    used = list(map(id, match_arrays(views, stored, origin).values()))
    names = {plain(spec.name) for spec in specs}
    others = [
        spec
        for spec in saved
        if plain(spec.name) not in names
        and id(views[spec.name]) not in used
        and (spec.name in parameters or ANY_PARAMETER in parameters)
        and spec.dtype in np.sctypeDict
    ]
    if others and len(specs) == 1 and specs[0].name not in parameters:
        # Alone it was given by position, so the spec could call it anything.
        specs = [replace(specs[0], name=next(n for n in views if id(views[n]) in used))]
    return specs + others


def _as_arrays(spec: InputSpec, saved: dict[str, InputSpec]) -> list[InputSpec]:
    """Read an entry with no shape as an input, and not a feature, if an array has its name."""
    own = [saved.get(plain(feature.name)) for feature in spec.features]
    is_one_column = len(saved) == 1 and all(each and set(each.shape) <= {1} for each in own)
    if own and all(own) and not is_one_column:
        pairs = zip(filter(None, own), spec.features, strict=True)
        return [
            replace(each, features=(entry,))
            if set(each.shape) <= {1} and (entry.values or entry.missing)
            else replace(each, entry=entry)
            for each, entry in pairs
        ]
    array = saved.get(plain(spec.name))
    if array and spec.entry and not spec.entry.type and "float" not in array.dtype:
        return [replace(spec, dtype=array.dtype) if array.dtype != "uint8" else spec]
    return [spec]
