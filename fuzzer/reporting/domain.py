"""The domain in words, so that the user can see what will be searched."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fuzzer.inputs import shape_text
from fuzzer.inputs.channels import plain_numbers
from fuzzer.inputs.media import LEVELS
from fuzzer.reporting.wording import counted, listing, norm_name
from mutators.domain import (
    DerivedDomain,
    Feature,
    InputDomain,
    PictureDomain,
    SoundDomain,
    TableDomain,
    TextDomain,
    TokenDomain,
    WeightDomain,
)
from mutators.domain.picture import SPECKS

_MOST_FEATURES = 24
_MOST_CHANNELS = 12
_MOST_LAYERS = 4
_MOST_CHOICES = 8


def domain_lines(space: InputDomain) -> Iterator[str]:
    head = f"{space.name} {space.dtype}{shape_text(space.shape)}"
    ball = "any distance from its seed"
    space, units = _in_users_units(space)
    if isinstance(space.epsilon, tuple):
        each = "feature" if isinstance(space, TableDomain) else "channel"
        ball = f"each {each} near its seed" + (
            f" ({norm_name(space.norm)})" if space.norm != "inf" else ""
        )
    elif isinstance(space, TokenDomain):
        edits = "" if space.epsilon is None else counted(int(space.radius), "edit")
        ball = edits and f", within {edits} of its seed"
    elif space.epsilon is not None:
        ball = f"within {space.epsilon:g} of its seed ({norm_name(space.norm)})"
    if isinstance(space, DerivedDomain):
        yield f"{head}: the {space.rule} of {space.source}"
    elif isinstance(space, WeightDomain) and space.layers:
        layers = f"{counted(len(space.layers), 'layer')} ({listing(space.layers, _MOST_LAYERS)})"
        yield f"{head}: {layers} may grow or shrink, {2**space.radius:,.0f} times in all"
    elif isinstance(space, WeightDomain):
        yield f"{head}: their biases may move by {space.span[1]:g}"
    elif not space.varies:
        yield f"{head}: frozen" + ("" if space.frozen else ", as it has no room to vary")
    elif isinstance(space, TextDomain):
        lengths = f"{space.min_length} to {space.max_length} characters"
        alphabet = "" if space.any_character else f", from an alphabet of {len(space.vocabulary)}"
        kind = "typos that keep its meaning" if space.keeps_meaning else lengths + alphabet
        yield f"{space.name}: text {'with' if space.keeps_meaning else 'of'} {kind}{ball}"
    elif isinstance(space, TokenDomain):
        kept = f", keeping {', '.join(map(str, space.protected))}" if space.protected else ""
        tokens = f"{space.min_length} to {space.max_length} tokens from {_span(*space.span, True)}"
        yield f"{head}: {tokens}, padded with {space.pad}{kept}{ball}"
    elif isinstance(space, TableDomain):
        yield f"{head}: {ball}{units}"
        for column, feature in enumerate(space.features[:_MOST_FEATURES]):
            near = ""
            if isinstance(space.epsilon, tuple) and (space.free & space.is_number)[column]:
                radius = space.epsilon[column] // 1 if feature.whole else space.epsilon[column]
                near = f", within {radius:g}" if radius else ", too narrow to move"
            low, high = (end[column] for end in space.bounds)
            yield f"  {feature.name}: {_feature(feature, low, high)}{near}"
        if space.size > _MOST_FEATURES:
            yield f"  and {space.size - _MOST_FEATURES} more features"
    elif isinstance(space, SoundDomain):
        if space.constraint:
            near = f", {ball}" if space.epsilon is not None else ""
            ball = f"changed only as another recording could{near}"
        length = f"up to {space.size / space.rate:.3g} s at {space.rate:,} Hz"
        yield f"{space.name}: {length}, {_span(*space.span, space.whole)}, {ball}{units}"
    else:
        if isinstance(space, PictureDomain):
            ball = _constraint(space) + (f", {ball}" if space.epsilon is not None else "")
        has_channels = isinstance(space.low, tuple) or isinstance(space.high, tuple)
        by_channel = ", by channel" if has_channels else ""
        yield f"{head}: {_span(*space.span, space.whole)}{by_channel}, {ball}{units}"
        yield from _channels(space)


def _channels(space: InputDomain) -> Iterator[str]:
    if not any(isinstance(each, tuple) for each in (space.low, space.high, space.epsilon)):
        return
    radii = np.nan if space.epsilon is None else space.epsilon
    channels = np.stack(np.broadcast_arrays(space.low, space.high, radii), axis=1)
    for number, (low, high, radius) in enumerate(channels[:_MOST_CHANNELS]):
        near = f", within {radius:g}" if isinstance(space.epsilon, tuple) else ""
        yield f"  channel {number}: {_span(low, high, space.whole)}{near}"
    if len(channels) > _MOST_CHANNELS:
        yield f"  and {len(channels) - _MOST_CHANNELS} more channels"


def _in_users_units(space: InputDomain) -> tuple[InputDomain, str]:
    """Return a domain as it was before it was standardised, and the words that say so."""
    if (space.mean, space.std) == (0, 1):
        return space, ""
    mean, std = np.array(space.mean), np.array(space.std)
    ends = np.sort(np.broadcast_arrays(space.low * std + mean, space.high * std + mean), axis=0)
    # Float32 left its rounding in each end, which would show beside a 0.
    places = 5 - np.floor(np.log10(np.maximum(abs(ends).max(axis=0), 1e-30)))
    low, high = np.round(ends * 10**places) / 10**places + 0
    radii = None if space.epsilon is None else np.float32(space.epsilon * abs(std))
    shown = replace(space, low=plain_numbers(low), high=plain_numbers(high), dtype="float64")
    if isinstance(space, TableDomain):
        features = tuple(
            replace(each, whole=n in space.counts) for n, each in enumerate(space.features)
        )
        shown = replace(
            space, low=tuple(low), high=tuple(high), dtype="float64", features=features, counts=()
        )
    epsilon = None if radii is None else plain_numbers(radii)
    if space.std == LEVELS.std:
        return replace(shown, epsilon=epsilon, rounded=False), ", in 8-bit levels"
    return replace(shown, epsilon=epsilon), ", before --mean and --std"


def _constraint(space: PictureDomain) -> str:
    spot = "{} by {}".format(*space.spot)
    return {
        "natural": "changed only as a camera could",
        "lighting": "made evenly lighter or darker",
        "patch": f"changed in one patch of {spot}",
        "dirt": f"darkened in {SPECKS} specks of {spot}",
    }[space.constraint]


def _feature(feature: Feature, low: float, high: float) -> str:
    if feature.frozen:
        return "frozen"
    if feature.group:
        return f"one-hot in {feature.group}"
    values = _span(low, high, feature.whole) + (", whole" if feature.whole else "")
    if feature.is_date:
        values = f"{feature.text(low)} to {feature.text(high)}"
    if feature.choices:
        values = listing(list(map(feature.text, feature.known or feature.choices)), _MOST_CHOICES)
        values += ", or an unseen category" if feature.known and feature.unseen else ""
    return values + (", or missing" if feature.missing else "")


def _span(low: float, high: float, whole: bool) -> str:
    return f"{low:.15g} to {high:.15g}" if whole else f"{low:.7g} to {high:.7g}"
