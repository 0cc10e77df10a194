"""Fit arrays to a model's inputs: by name, in shape and in dtype."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import InputSpec, shape_text
from fuzzer.inputs.arrays import require_room
from fuzzer.inputs.images import looks_like_picture
from fuzzer.inputs.scaling import Scaling

Arrays = dict[str, np.ndarray]


def fit_arrays(
    arrays: Arrays, specs: Sequence[InputSpec], scaling: Scaling | None, origin: str
) -> Arrays:
    """One array per input, in the model's shape and dtype, with one row per seed.

    With no `scaling` the arrays have run before, and their values are taken as they are.
    """
    matched = match_arrays(arrays, specs, origin)
    scalings, seeds = {} if scaling is None else scaling.by_input(specs), {}
    for spec in specs:
        where = origin if len(specs) == 1 else f"{origin}, input {spec.name!r}"
        rows = _reshape(matched[spec.name], spec, where)
        seeds[spec.name] = _convert(rows, spec, scalings.get(spec.name), scaling is None, where)
    if len({len(rows) for rows in seeds.values()}) > 1:
        counts = ", ".join(f"{len(rows)} for {name!r}" for name, rows in seeds.items())
        raise InputError(
            f"{origin}: the row counts differ ({counts}). Give one row per seed in each."
        )
    return seeds


def match_arrays(arrays: Arrays, specs: Sequence[InputSpec], origin: str) -> Arrays:
    """The array of each input, as it is."""
    matched, unused = {}, dict(arrays)
    for same in (str.__eq__, lambda left, right: left.lower() == right.lower()):
        for spec in specs:
            keys = [key for key in unused if same(key, spec.name)]
            if len(keys) == 1 and spec.name not in matched:
                matched[spec.name] = unused.pop(keys[0])
    missing = [spec for spec in specs if spec.name not in matched]
    spare = {key.lower(): rows for key, rows in unused.items()}
    labels = [spec for spec in missing if np.dtype(spec.dtype).kind in "iu"]
    if len(specs) > 1 and len(labels) == 1 and "y" in spare:
        matched[labels[0].name] = spare.pop("y")
        missing.remove(labels[0])
    if len(missing) == 1:
        fitting = [
            key for key, rows in spare.items() if _fitted_shape(rows.shape[1:], missing[0].shape)
        ]
        keys = ["x"] if "x" in spare else list(spare) if len(arrays) == len(specs) == 1 else fitting
        if len(keys) == 1:
            matched[missing.pop().name] = spare[keys[0]]
    if missing:
        example = ", ".join(f"{spec.name}=..." for spec in specs)
        raise InputError(
            f"{origin} has no array for the model's input {missing[0].name!r} "
            f"(it has: {', '.join(arrays) or 'none'}). "
            f"Save one per input: numpy.savez(file, {example})."
        )
    return matched


def _reshape(rows: np.ndarray, spec: InputSpec, where: str) -> np.ndarray:
    """Allow only what cannot be misread: axes of length 1, and a lone seed with no batch axis."""
    if rows.size == 0:
        raise InputError(f"{where} is empty. Give at least one seed.")
    # What looks like a fixed batch may be the first axis of a model that has no batch.
    shapes = [spec.shape, *([(spec.batch, *spec.shape)] if (spec.batch or 0) > 1 else [])]
    for candidate, wanted in product((rows, rows[None]), shapes):
        shape = _fitted_shape(candidate.shape[1:], wanted) if candidate.ndim else None
        if shape is not None:
            return candidate.reshape(len(candidate), *shape)
    raise InputError(
        f"{where} has shape {shape_text(rows.shape)}, but the model takes rows of "
        f"{shape_text(spec.shape)}. Reshape or transpose the seeds, with one seed per row."
    )


def _fitted_shape(given: tuple[int, ...], wanted: tuple[int | None, ...]) -> tuple[int, ...] | None:
    def agree(left: Sequence[int], right: Sequence[int | None]) -> bool:
        return len(left) == len(right) and all(
            b in (None, a) for a, b in zip(left, right, strict=True)
        )

    if agree(given, wanted):
        return given
    lengths = [length for length in given if length != 1]
    if not agree(lengths, [length for length in wanted if length != 1]):
        return None
    return tuple(1 if length == 1 else lengths.pop(0) for length in wanted)


def _convert(
    rows: np.ndarray, spec: InputSpec, scaling: Scaling | None, has_run: bool, where: str
) -> np.ndarray:
    if rows.dtype.kind not in "fiub":
        raise InputError(f"{where} has dtype {rows.dtype}. Convert the seeds to {spec.dtype}.")
    require_room(rows.size * np.dtype(spec.dtype).itemsize, where)
    if scaling:
        rows = scaling.apply(rows, spec.dtype)
    elif scaling is not None and _is_8_bit(rows, spec):
        raise InputError(
            f"{where} holds 8-bit values, and the model takes {spec.dtype}. How was it scaled in "
            "training? Add --scale 1/255 for 0 to 1, --scale 1 for 0 to 255, and --mean and --std "
            "if it was standardised."
        )
    if rows.dtype.kind == "f" and not has_run:
        good = ~np.isinf(rows) if spec.features else np.isfinite(rows)
        _require(good, rows, where, "is not finite. Remove or repair that seed.")
    # Trees and estimators take either precision, and are served in that of their seeds.
    is_single = spec.takes_missing and rows.dtype == np.float32
    with np.errstate(all="ignore"):
        converted = np.ascontiguousarray(rows, rows.dtype if is_single else spec.dtype)
    if rows.dtype != converted.dtype:
        fits = ~np.isinf(converted) if converted.dtype.kind == "f" else converted == rows
        _require(fits, rows, where, f"does not fit the model's dtype. Convert to {spec.dtype}.")
    return converted


def _is_8_bit(rows: np.ndarray, spec: InputSpec) -> bool:
    if spec.features or rows.dtype.kind not in "iu":
        return False
    is_picture = looks_like_picture(rows.shape[1:]) and rows.min() >= 0 and 127 < rows.max() <= 255
    return rows.dtype == np.uint8 or is_picture


def _require(good: np.ndarray, rows: np.ndarray, where: str, complaint: str) -> None:
    if not good.all():
        index = np.unravel_index(good.argmin(), good.shape)
        raise InputError(f"{where}: the value {rows[index]} in seed {index[0]} {complaint}")
