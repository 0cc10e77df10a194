"""Seeds drawn at random, for a user who has only a range or a spec."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import Entry, InputSpec
from fuzzer.inputs.channels import by_channel, channel_axis
from fuzzer.inputs.domain import Limits
from fuzzer.inputs.scaling import Range, Scaling
from fuzzer.inputs.seeds import Seeds
from fuzzer.inputs.size_limits import require_holdable
from fuzzer.inputs.spaces import category_numbers

_COUNT = 32
_MOST_NUMBERS = 1 << 25  # Of all the seeds together.
_TEXT_LENGTH = 64
_REMEDY = "Give real inputs with --seeds, or what is missing with --range or --spec."


def draw_seeds(specs: Sequence[InputSpec], limits: Limits, seed: int, scaling: Scaling) -> Seeds:
    if not specs:
        raise InputError(f"The model does not declare its inputs. {_REMEDY}")
    generator = np.random.default_rng(seed)
    specs = list(map(_with_length, specs))
    require_holdable(specs, "The spec")
    size = sum(prod(length or 1 for length in spec.shape) for spec in specs)
    count = min(max(_MOST_NUMBERS // size, 2), _COUNT)
    rows, scalings = {}, scaling.by_input(specs) if scaling.standardises else {}
    for spec in specs:
        entry = spec.entry or Entry(spec.name)
        if entry.derived_from:
            continue
        if None in spec.shape:
            raise InputError(f"The input {spec} has no fixed shape. {_REMEDY}")
        shape: Any = (count, *spec.shape)
        own = scalings.get(spec.name, Scaling())
        own.axis(shape[1:])  # It refuses numbers that are not one per channel.
        if spec.features:
            values = _table(spec, count, limits, own, generator).reshape(shape)
        elif entry.type in ("tokens", "text"):
            values = _tokens(entry, shape, limits, generator)
        else:
            ends = _ends(entry, spec, limits, own)
            axis = channel_axis(shape[1:], max(map(np.size, ends)), f"The range of {spec.name!r}")
            values = np.empty(shape)
            channels = by_channel(values, axis)
            channels[:] = _uniform(entry, spec, channels.shape, ends, generator)
        rows[spec.name] = values.astype(spec.dtype)
    return Seeds(rows, [_typed(spec) for spec in specs], "The drawn seeds", scalings=scalings)


def _with_length(spec: InputSpec) -> InputSpec:
    if spec.entry and spec.shape == (None,) and (spec.entry.max_length or spec.is_text):
        return replace(spec, shape=(spec.entry.max_length or _TEXT_LENGTH,))
    return spec


def _typed(spec: InputSpec) -> InputSpec:
    """Give a feature its type now, as drawn values say nothing about it."""
    features = (
        replace(each, type=each.type or "float") if not each.codes else each
        for each in spec.features
    )
    return replace(spec, features=tuple(features))


def _ends(entry: Entry, spec: InputSpec, limits: Limits, scaling: Scaling) -> Range:
    given = scaling.model_range(limits.range_of(entry.name, spec.name), spec.dtype)
    return given or (entry.lower, entry.upper)


def _uniform(
    entry: Entry, spec: InputSpec, shape: Any, ends: Range, generator: np.random.Generator
) -> np.ndarray:
    is_binary = entry.type == "bool" or spec.dtype == "bool"
    low, high = (0, 1) if is_binary else ends
    if low is None or high is None:
        raise InputError(
            f"There are no seeds, and {entry.name!r} has no range to draw them from. {_REMEDY}"
        )
    if not (
        np.isfinite([low, high] if np.ndim(low) == np.ndim(high) else low).all()
        and np.all(np.less_equal(low, high))
    ):
        raise InputError(
            f"{low} to {high} is not a range for {entry.name!r}. Give two numbers, low first."
        )
    if is_binary or entry.type in ("int", "date", "tokens") or np.dtype(spec.dtype).kind != "f":
        return generator.integers(np.ceil(low), np.floor(high), shape, endpoint=True)
    return generator.uniform(low, high, shape)


def _table(
    spec: InputSpec, count: int, limits: Limits, scaling: Scaling, generator: np.random.Generator
) -> np.ndarray:
    columns = []
    hot: dict[str, np.ndarray] = {}
    for column, feature in enumerate(spec.features):
        if feature.one_hot:
            members = [each.name for each in spec.features if each.one_hot == feature.one_hot]
            hot.setdefault(feature.one_hot, generator.choice(members, count))
            columns.append(hot[feature.one_hot] == feature.name)
        elif choices := category_numbers(feature):
            columns.append(generator.choice(choices, count))
        else:
            ends = _ends(feature, spec, limits, scaling.of_feature(column))
            columns.append(_uniform(feature, spec, count, ends, generator))
    return np.stack(columns, axis=1)


def _tokens(entry: Entry, shape: Any, limits: Limits, generator: np.random.Generator) -> np.ndarray:
    if entry.protected:
        raise InputError(
            f"Only real seeds show where the protected tokens of {entry.name!r} go. Give --seeds."
        )
    vocabulary: Any = entry.vocabulary or (
        "abcdefghijklmnopqrstuvwxyz " if entry.type == "text" else None
    )
    if vocabulary is None:
        spec = InputSpec(entry.name, "int64", ())
        vocabulary = _uniform(entry, spec, 10_000, _ends(entry, spec, limits, Scaling()), generator)
    options = np.arange(vocabulary) if isinstance(vocabulary, int) else vocabulary
    options = np.setdiff1d(
        list(map(ord, options)) if isinstance(options, str) else options, entry.pad or 0
    )
    longest = min(entry.max_length or shape[-1], shape[-1])
    lengths = generator.integers(
        min(entry.min_length or 1, longest), longest, (shape[0], 1), endpoint=True
    )
    return np.where(
        np.arange(shape[-1]) < lengths, generator.choice(options, shape), entry.pad or 0
    )
