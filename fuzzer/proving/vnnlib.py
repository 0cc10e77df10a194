"""Match a VNN-LIB file to a model, and answer it in the result file of VNN-COMP."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import InputSpec
from fuzzer.oracles import TIMED_OUT
from fuzzer.properties.formula import Input, Output
from fuzzer.properties.region import Region
from fuzzer.properties.vnnlib import VnnLib
from fuzzer.properties.vnnlib.declarations import Tensor
from fuzzer.reporting.drafts import drafted, require_replaceable
from fuzzer.reporting.verification import Counterexample, Verification
from fuzzer.targets.model import Model
from fuzzer.targets.outputs import output_sizes

_WORDS = {"holds": "unsat", "violated": "sat", "unknown": "unknown"}
_REMEDY = "Name another file with --result-file."


def fitted_inputs(specs: Sequence[InputSpec], file: VnnLib) -> list[InputSpec]:
    """Give the model's inputs the shapes that the file means.

    Its inputs may fill the batch axis, and in version 2 they settle other free axes too.
    """
    tensors = _first_copy(file, Input)
    if not specs:
        return [_undeclared(each) for each in tensors] or [
            InputSpec("x", "float32", (len(file.low),))
        ]
    if len(tensors) == len(specs):
        specs = list(map(_with_free_axes_of, specs, tensors))
    if any(None in spec.shape for spec in specs):
        return list(specs)
    rows, rest = divmod(len(file.low), sum(prod(filter(None, spec.shape)) for spec in specs))
    if rows < 2 or rest or any(spec.batch not in (None, rows) for spec in specs):
        return list(specs)
    return [replace(spec, shape=(rows, *spec.shape), batch=0, features=()) for spec in specs]


def _undeclared(tensor: Tensor) -> InputSpec:
    shape = tensor.shape[1:] if tensor.shape[:1] == (1,) and tensor.shape[1:] else tensor.shape
    return InputSpec(tensor.name, "float32" if tensor.dtype == "real" else tensor.dtype, shape)


def _with_free_axes_of(spec: InputSpec, tensor: Tensor) -> InputSpec:
    given = tensor.shape[-len(spec.shape) :]
    if None not in spec.shape or len(given) != len(spec.shape):
        return spec
    return replace(spec, shape=tuple(own or n for own, n in zip(spec.shape, given, strict=True)))


def _first_copy(file: VnnLib, kind: type[Input | Output]) -> list[Tensor]:
    count = len(file.low) if kind is Input else file.outputs
    return [each for each in file.tensors if each.kind is kind and each.start < count]


def region_for(file: VnnLib, model: Model, region: Region) -> Region:
    """Narrow the model's region to the file's box, once their inputs and outputs match."""
    outputs = list(output_sizes(model).values())
    declared, actual = (len(file.low), file.outputs), (len(region.low), sum(outputs))
    if declared != actual:
        raise InputError(
            f"{file.path} declares {declared[0]} inputs and {declared[1]} outputs, but "
            f"{model.name} has {actual[0]} and {actual[1]}. Check both paths."
        )
    _require_same_tensors(file, model, region)
    if (file.low > file.high).any():
        return region
    return replace(region.within(file.low, file.high), missing=region.missing & False)


def _require_same_tensors(file: VnnLib, model: Model, region: Region) -> None:
    """Refuse tensors whose elements would be taken for others, as in another order of axes."""

    def lengths(shape: Sequence[int]) -> list[int]:
        return [length for length in shape if length != 1]

    inputs = [(space.shape, space.dtype) for space in region.domain.inputs]
    outputs = [model.info[model.graph.outputs[name]] for name in output_sizes(model)]
    own = inputs + [(each.shape, each.dtype.name) for each in outputs]
    tensors = _first_copy(file, Input) + _first_copy(file, Output)
    for tensor, (shape, dtype) in zip(tensors, own, strict=False):
        is_flat = len(lengths(tensor.shape)) <= 1 and tensor.size == prod(shape)
        has_shape = is_flat or lengths(tensor.shape) == lengths(shape)
        if not has_shape or tensor.dtype not in ("real", dtype):
            raise InputError(
                f"{file.path} declares {tensor.name} as {tensor.dtype} {list(tensor.shape)}, but "
                f"{model.name} has {dtype} {list(shape)} in its place. Declare the model's inputs "
                "and outputs in its own order."
            )


def result_path(path: Path) -> Path:
    """Check that the result can be written, before any work can be lost to a mistyped path."""

    def is_result(path: Path) -> bool:
        with path.open("rb") as file:
            return file.readline(20).strip().decode("latin1") in (*_WORDS.values(), "timeout")

    require_replaceable(path, is_result, f"is no result file. {_REMEDY}")
    with drafted(path, _REMEDY):
        return path


def save_result(path: Path, file: VnnLib, result: Verification) -> None:
    lines = ["timeout" if result.reason == TIMED_OUT.reason else _WORDS[str(result.verdict)]]
    if result.counterexample:
        lines += _assignment(file, result.counterexample)
    with drafted(path, _REMEDY) as draft:
        draft.write_text("\n".join(lines) + "\n", "utf-8")


def _assignment(file: VnnLib, found: Counterexample) -> list[str]:
    rows = [found, found.other] if found.other else [found]
    values = {
        Input: [value for row in rows for value in row.inputs],
        Output: [value for row in rows for value in row.outputs],
    }
    if not file.tensors:
        pairs = (
            f"({letter}_{n} {_decimal(value)})"
            for letter, each in zip("XY", values.values(), strict=True)
            for n, value in enumerate(each)
        )
        return ["(" + "\n ".join(pairs) + ")"]
    lines = []
    for each in file.tensors:
        lines.append(f"{each.name} {each.dtype} [{','.join(map(str, each.shape))}]")
        lines += map(_decimal, values[each.kind][each.start :][: each.size])
    return lines


def _decimal(value: float) -> str:
    return np.format_float_positional(float(value), trim="-")
