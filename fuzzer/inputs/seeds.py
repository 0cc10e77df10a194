"""Read seeds and fit them to a model's inputs."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs import InputSpec, shape_text

SeedSource = str | PathLike[str] | ArrayLike | Mapping[str, ArrayLike]
Arrays = dict[str, np.ndarray]


def read_seeds(source: SeedSource) -> tuple[Arrays, str]:
    """The arrays in `source`, and what to call it in a message."""
    if not isinstance(source, str | PathLike):
        given = source if isinstance(source, Mapping) else {"x": source}
        with as_input_error("The seeds are not arrays", "Pass an array, or a dict of arrays."):
            return {name: np.asarray(values) for name, values in given.items()}, "seeds"
    path = Path(source)
    if path.suffix.lower() not in (".npy", ".npz"):
        raise InputError(f"{path}: seeds must be a .npy or .npz file. Save them with numpy.save.")
    if not path.is_file():
        raise InputError(f"{path}: no such seeds file. Check the path.")
    remedy = "Save the seeds again, as arrays of numbers, with numpy.save or numpy.savez."
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return ({"x": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)), str(path)
    except Exception as error:
        # NumPy's own message would advise loading pickles, which runs the file's code.
        cause = "it is cut short, holds Python objects, or is not in NumPy's format"
        detail = error.strerror if isinstance(error, OSError) and error.strerror else cause
        raise InputError(f"{path} cannot be read: {detail}. {remedy}") from error


def fit_seeds(arrays: Arrays, specs: Sequence[InputSpec], origin: str) -> Arrays:
    """One array per input, in the model's shape and dtype, with one row per seed."""
    specs = specs or _specs_from(arrays)
    matched = _match(arrays, specs, origin)
    seeds = {}
    for spec in specs:
        where = origin if len(specs) == 1 else f"{origin}, input {spec.name!r}"
        seeds[spec.name] = _convert(_reshape(matched[spec.name], spec, where), spec, where)
    if len({len(rows) for rows in seeds.values()}) > 1:
        counts = ", ".join(f"{len(rows)} for {name!r}" for name, rows in seeds.items())
        raise InputError(
            f"{origin}: the row counts differ ({counts}). Give one row per seed in each."
        )
    return seeds


def _specs_from(arrays: Arrays) -> list[InputSpec]:
    """For a model that declares no inputs, such as a Keras subclass."""
    inputs = {"x": arrays["x"]} if arrays.keys() == {"x", "y"} else arrays
    narrowed = {"float64": "float32", "int64": "int32"}
    return [
        InputSpec(name, narrowed.get(rows.dtype.name, rows.dtype.name), rows.shape[1:])
        for name, rows in inputs.items()
    ]


def _match(arrays: Arrays, specs: Sequence[InputSpec], origin: str) -> Arrays:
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
    if len(missing) == 1 and ("x" in spare or len(arrays) == len(specs) == 1):
        matched[missing.pop().name] = spare["x"] if "x" in spare else spare.popitem()[1]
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
    for candidate in (rows, rows[None]):
        shape = _fitted_shape(candidate.shape[1:], spec.shape) if candidate.ndim else None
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


def _convert(rows: np.ndarray, spec: InputSpec, where: str) -> np.ndarray:
    if rows.dtype.kind not in "fiub":
        raise InputError(f"{where} has dtype {rows.dtype}. Convert the seeds to {spec.dtype}.")
    to_float = np.dtype(spec.dtype).kind == "f"
    if to_float and rows.dtype == np.uint8:
        raise InputError(
            f"{where} has dtype uint8, but the model takes {spec.dtype} and does not say how it is "
            f"scaled. Scale the seeds as in training, for example (x / 255).astype('{spec.dtype}')."
        )
    _require(np.isfinite(rows), rows, where, "is not finite. Remove or repair that seed.")
    with np.errstate(all="ignore"):
        converted = np.ascontiguousarray(rows, spec.dtype)
    if rows.dtype != converted.dtype:
        fits = np.isfinite(converted) if to_float else converted == rows
        _require(fits, rows, where, f"does not fit the model's dtype. Convert to {spec.dtype}.")
    return converted


def _require(good: np.ndarray, rows: np.ndarray, where: str, complaint: str) -> None:
    if not good.all():
        cell = np.unravel_index(good.argmin(), good.shape)
        raise InputError(f"{where}: the value {rows[cell]} in seed {cell[0]} {complaint}")
