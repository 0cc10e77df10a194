"""The domain of one input: from its spec where that speaks, and else from its seeds."""

import math
import string
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import Entry, InputSpec, images, plain
from fuzzer.inputs.channels import axis_of_units, channel_axis, channel_ends
from fuzzer.inputs.media import full_scale
from fuzzer.inputs.scaling import UNITS, Range, Scaling, require_held
from fuzzer.inputs.seeds import Seeds
from fuzzer.inputs.structure import pads_one_end
from mutators.domain import Feature, InputDomain, SoundDomain, TableDomain, TextDomain, TokenDomain
from mutators.domain.table import DATE_DTYPE

_EXACT_IN_FLOAT64 = 2**53
_MOST_DISCRETE_VALUES = 1000


def tensor_space(spec: InputSpec, seeds: Seeds, given: Range | None, **common: Any) -> InputDomain:
    """Make a tensor's domain, in the model's units. `given` and the `epsilon` are in the user's."""
    rows, entry = seeds.rows[spec.name], spec.entry or Entry(spec.name)
    shape, scaling = rows.shape[1:], seeds.scaling_of(spec.name)
    is_picture = images.looks_like_picture(shape) and (
        rows.dtype.kind == "f" or rows.dtype.itemsize == 1
    )
    layout = images.layout(shape) if is_picture or seeds.are_pictures else None
    limits: Any = given or (entry.lower, entry.upper)
    lists = [(f"The range of {spec.name!r}", end) for end in limits]
    lists += [("--epsilon", common["epsilon"]), *((f"--{k}", v) for k, v in scaling.given.items())]
    axis, count = _channels(shape, lists)
    require_held(given, seeds.capacities.get(spec.name), seeds.origin)
    limits = scaling.model_range(given, spec.dtype) or limits
    if entry.rate or (seeds.are_pictures and math.prod(shape) > 1):
        # A picture may be black or white anywhere, and a sound loud, whatever these few show.
        loudest = entry.rate and full_scale(spec.dtype)
        whole_range = (-loudest, loudest) if loudest else (0, 255)
        if not spec.sizing:
            whole_range = scaling.applied_to_range(whole_range, spec.dtype)
        limits = [
            each if end is None else end for end, each in zip(limits, whole_range, strict=True)
        ]
    are_apart = scaling.is_per_channel or any(np.size(end) > 1 for end in limits)
    if any(end is None for end in limits) and not (seeds.are_pictures or are_apart):
        found = axis_of_units(rows)
        if found is not None and (count == 1 or found == axis):
            axis, are_apart = found, True
    columns = channel_ends(rows, axis) if are_apart else rows.reshape(-1, 1)
    ends = [np.broadcast_to(np.array(end, object), columns.shape[1]) for end in limits]
    lows, highs = zip(
        *(
            _range(spec.name, values, pair, seeds.origin, _units(given, scaling, channel))
            for channel, (values, *pair) in enumerate(zip(columns.T, *ends, strict=True))
        ),
        strict=True,
    )
    low, high = (lows, highs) if len(lows) > 1 else (lows[0], highs[0])
    if (
        rows.dtype.kind != "f"
        and not common["frozen"]
        and max(-min(lows), *highs) > _EXACT_IN_FLOAT64
    ):
        raise InputError(
            f"{spec.name!r} has integers beyond 2**53. Narrow --range, or --freeze it."
        )
    whole = entry.type in ("int", "bool")
    return (partial(SoundDomain, rate=entry.rate) if entry.rate else InputDomain)(
        spec.name,
        shape,
        rows.dtype.name,
        low,
        high,
        axis=axis,
        image=layout,
        rounded=whole,
        **scaling.units,
        **common,
    )


def _channels(shape: tuple[int, ...], lists: Sequence[tuple[str, Any]]) -> tuple[int, int]:
    """The axis and the number of the channels for which those options give numbers."""
    axes = {
        (channel_axis(shape, np.size(each), what), int(np.size(each))): what
        for what, each in lists
        if np.size(each) > 1
    }
    if len(axes) > 1:
        raise InputError(f"{' and '.join(axes.values())} differ in length. Give one per channel.")
    return next(iter(axes), (channel_axis(shape, 1, ""), 1))


def _units(given: Range | None, scaling: Scaling, channel: int) -> Scaling | None:
    """What a range was converted by, for a message that speaks in the units it was given in."""
    return scaling.of_feature(channel) if given and scaling.standardises else None


def table_space(
    spec: InputSpec,
    seeds: Seeds,
    ranges: Mapping[str | None, Range],
    freeze: set[str],
    **common: Any,
) -> TableDomain:
    rows = seeds.rows[spec.name]
    columns = np.ascontiguousarray(rows.reshape(len(rows), -1).T)
    features, limits, counts, scaling = [], [], [], seeds.scaling_of(spec.name)
    for column, (entry, values) in enumerate(zip(spec.features, columns, strict=True)):
        given = ranges.get(plain(entry.name), ranges.get(None))
        units = _units(given, scaling, column)
        given = units.model_range(given, spec.dtype) if units else given
        feature, ends = _feature(
            entry, values, given, plain(entry.name) in freeze, spec, seeds.origin, units
        )
        features.append(feature)
        limits.append(ends)
        is_open = scaling.standardises and not (entry.type or feature.whole or feature.choices)
        if is_open and scaling.of_feature(column).were_whole(values):
            counts.append(column)
    low, high = zip(*limits, strict=True)
    axis = int(np.argmax(rows.shape[1:] or (1,)))
    channel_axis((len(features),), np.size(common["epsilon"]), "--epsilon")
    space = TableDomain(
        spec.name,
        rows.shape[1:],
        rows.dtype.name,
        low,
        high,
        axis=axis,
        features=tuple(features),
        counts=tuple(counts),
        **scaling.units,
        **common,
    )
    for group in space.groups:
        if (wrong := columns[group].sum(axis=0) != 1).any():
            raise InputError(
                f"{seeds.origin}: seed {wrong.argmax()} does not have exactly one 1 in the one-hot "
                f"group {features[group[0]].group!r}. Correct the seed or the spec."
            )
    return space


def _feature(
    entry: Entry,
    values: np.ndarray,
    given: Range | None,
    frozen: bool,
    spec: InputSpec,
    origin: str,
    units: Scaling | None,
) -> tuple[Feature, tuple[float, float]]:
    gaps = np.isnan(values)
    may_miss = bool(spec.takes_missing and gaps.any()) if entry.missing is None else entry.missing
    if gaps.any() and not may_miss:
        raise InputError(
            f"{origin}: seed {gaps.argmax()} has no value for {entry.name!r}. Fill it in or, "
            'if the model takes gaps, mark the feature "missing": true in --spec.'
        )
    if may_miss and values.dtype.kind != "f":
        raise InputError(
            f'The model takes {entry.name!r} as an integer. Remove "missing" from the spec.'
        )
    known = values[~gaps]
    is_whole = bool((known == np.round(known)).all())
    if entry.type in ("int", "bool") and not is_whole:
        raise InputError(
            f"{origin}: {entry.name!r} has fractions, but the spec says int. Correct one."
        )
    choices = category_numbers(entry) or (
        (*np.unique(known).tolist(),) if entry.type == "category" else ()
    )
    if choices:
        if not (allowed := np.isin(known, np.array(choices, known.dtype))).all():
            wrong = Feature(
                entry.name, labels=entry.codes if 0 <= known[~allowed][0] < len(entry.codes) else ()
            )
            raise InputError(
                f"{origin}: {entry.name!r} is {wrong.text(known[~allowed][0])} in a seed, which is "
                "not among its allowed values. Correct the seed or the spec."
            )
        low, high = min(choices), max(choices)
    else:
        binary = entry.one_hot or "bool" in (entry.type, entry.dtype)
        low, high = _range(
            entry.name,
            known,
            (0, 1) if binary else given or (entry.lower, entry.upper),
            origin,
            units,
        )
    whole = bool(
        entry.type in ("int", "bool") or entry.one_hot or (entry.type != "float" and is_whole)
    )
    if (
        not entry.cont_value_flag
        and whole
        and not (choices or entry.one_hot)
        and high - low < _MOST_DISCRETE_VALUES
    ):
        choices = tuple(range(math.ceil(low), math.floor(high) + 1))
    whole &= all(choice % 1 == 0 for choice in choices)
    feature = Feature(
        entry.name,
        whole,
        frozen or entry.frozen,
        may_miss,
        choices,
        entry.codes,
        entry.one_hot,
        entry.dtype or (DATE_DTYPE if entry.type == "date" else None),
        tuple(n for n in choices if entry.unlearnt and entry.codes[int(n)] in entry.unlearnt),
    )
    return feature, (low, high)


def category_numbers(entry: Entry) -> tuple[float, ...]:
    """The numbers that the model gets for the allowed categories."""
    if not entry.codes:
        return tuple(map(float, entry.values))
    codes = {plain(name): code for code, name in enumerate(entry.codes)}
    codes |= {str(name): code for code, name in enumerate(entry.codes)}
    numbers = [
        codes.get(str(value), codes.get(plain(value))) for value in entry.values or entry.codes
    ]
    if None in numbers:
        raise InputError(
            f"The model has no category {entry.values[numbers.index(None)]!r} for {entry.name!r} "
            f"(it has: {', '.join(map(str, entry.codes[:20]))}). Correct the spec."
        )
    return tuple(number for number in numbers if number is not None)


def token_space(spec: InputSpec, seeds: Seeds, given: Range | None, **common: Any) -> TokenDomain:
    rows, entry = seeds.rows[spec.name], spec.entry
    assert entry
    if rows.ndim != 2 or (rows % 1).any():
        raise InputError(f"{spec} is not a row of integers. Give it another type than tokens.")
    pad = entry.pad or 0
    used = rows != pad
    lengths, vocabulary = used.sum(axis=1), entry.vocabulary
    if spec.is_text:
        own = vocabulary if isinstance(vocabulary, str) else string.printable.strip() + " "
        extra = () if isinstance(vocabulary, str) else np.unique(rows[used]).tolist()
        vocabulary = tuple(sorted({*map(ord, own), *extra}))
    elif isinstance(vocabulary, str):
        raise InputError(
            f"The vocabulary of {spec.name!r} is a string. Give its size or the token ids."
        )
    listed = vocabulary if isinstance(vocabulary, tuple) else ()
    limits = (
        (0, vocabulary - 1) if isinstance(vocabulary, int) else given or (entry.lower, entry.upper)
    )
    body = rows[used & ~np.isin(rows, entry.protected)]
    if listed and not (known := np.isin(body, listed)).all():
        token = chr(body[~known][0]) if spec.is_text else body[~known][0].item()
        raise InputError(f"{seeds.origin} holds {token!r}, which is not in the vocabulary. Add it.")
    low, high = (
        (min(listed), max(listed)) if listed else _range(spec.name, body, limits, seeds.origin)
    )
    shortest = (not spec.is_text) if entry.min_length is None else entry.min_length
    longest = min(entry.max_length or rows.shape[1], rows.shape[1])
    if (wrong := (lengths < shortest) | (lengths > longest)).any():
        raise InputError(
            f"{seeds.origin}: seed {wrong.argmax()} has {lengths[wrong.argmax()]} tokens, outside "
            f"{shortest:d} to {longest}. Change min_length or max_length in the spec."
        )
    if not pads_one_end(used):
        raise InputError(
            f'{seeds.origin}: the padding {pad} is not all at one end. Set "pad" in the spec.'
        )
    is_open = not isinstance(entry.vocabulary, str)
    kind = partial(TextDomain, any_character=is_open) if spec.is_text else TokenDomain
    return kind(
        spec.name,
        rows.shape[1:],
        rows.dtype.name,
        low,
        high,
        frozen=common["frozen"],
        pad=pad,
        pad_left=bool((used[:, 1:] > used[:, :-1]).any()),
        vocabulary=listed,
        protected=entry.protected,
        min_length=int(shortest),
        max_length=longest,
    )


def _range(
    name: str, values: np.ndarray, given: Any, origin: str, units: Scaling | None = None
) -> tuple[float, float]:
    """The limits that are given, and the seeds' own for those that are not."""
    low, high = given
    if not values.size and None in (low, high):
        raise InputError(f"{origin} has no value for {name!r}. Give its limits in --spec.")
    least, greatest = (values.min(), values.max()) if values.size else (low, high)
    low, high = float(least if low is None else low), float(greatest if high is None else high)
    if None not in given and not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise InputError(
            f"{low:g} to {high:g} is not a range for {name!r}. Give two numbers, low first."
        )
    # NumPy compares in the seeds' dtype, so a float32 0.1 lies inside a range that ends at 0.1.
    with np.errstate(over="ignore"):
        inside = low <= least and greatest <= high
    if not inside:
        shown = np.array([least, greatest, low, high], float)
        if units:
            shown = (shown * units.given.get("std", 1) + units.given.get("mean", 0)).round(6) + 0
        remedy = UNITS if units else "Widen the range, or scale the seeds as the model expects."
        raise InputError(
            f"{origin}: {name!r} runs from {shown[0]:g} to {shown[1]:g}, outside its range of "
            f"{shown[2]:g} to {shown[3]:g}. {remedy}"
        )
    lowest, highest = _dtype_range(values.dtype)
    return max(min(low, float(least)), lowest), min(max(high, float(greatest)), highest)


def _dtype_range(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0.0, 1.0
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return float(limits.min), float(limits.max)
