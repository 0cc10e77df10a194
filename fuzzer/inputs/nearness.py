"""Keep inputs near their seeds: a change without bounds would prove nothing about a model."""

import math
from collections.abc import Collection
from dataclasses import fields, replace

import numpy as np

from fuzzer.errors import InputError, unknown_name
from fuzzer.inputs import plain
from fuzzer.inputs.channels import axis_of_units, channel_ends, plain_numbers
from mutators.domain import InputDomain, PictureDomain, SoundDomain, TableDomain, TokenDomain
from mutators.domain.picture import CONSTRAINTS, NATURAL
from mutators.domain.sound import loudness

_SHARE = 0.03  # Of the range: 8 levels of an 8-bit picture.
_LIGHTING_SHARE = 0.2


def constrained(spaces: list[InputDomain], constraint: str) -> list[InputDomain]:
    if constraint not in CONSTRAINTS:
        raise unknown_name("constraint", constraint, CONSTRAINTS)
    varying = [space for space in spaces if space.varies]
    sounds = [s for s in varying if isinstance(s, SoundDomain) and constraint == NATURAL]
    if other := next((s for s in varying if not (s.image or s in sounds)), None):
        raise InputError(
            f"--constraint is for pictures, and {other.name!r} is none. "
            "Remove the option, or --freeze that input."
        )

    def picture(space: InputDomain) -> InputDomain:
        if isinstance(space, SoundDomain):
            return replace(space, constraint=constraint)
        kept = {each.name: getattr(space, each.name) for each in fields(space)}
        return PictureDomain(**kept, constraint=constraint)

    return [picture(space) if space.varies else space for space in spaces]


def with_default_epsilon(space: InputDomain, seeds: np.ndarray, are_pictures: bool) -> InputDomain:
    if isinstance(space, TokenDomain):
        length = float(np.median((seeds != space.pad).sum(axis=1)))
        return replace(space, epsilon=max(1, round(_SHARE * length)))
    if isinstance(space, TableDomain):
        if space.norm != "inf":
            raise InputError(f"A table has no default --epsilon for --norm {space.norm}. Give one.")
        widths = np.subtract(space.bounds[1], space.bounds[0], dtype=float)
        near = replace(space, epsilon=tuple(_tidy(_SHARE * widths, space).tolist()))
        return near if near.reach else replace(space, epsilon=plain_numbers(1 / np.abs(space.std)))
    widths = np.subtract(space.high, space.low, dtype=float)
    if isinstance(space, SoundDomain):
        if space.constraint:
            return space
        # A share of the full range would drown a quiet recording.
        levels = loudness(seeds.reshape(len(seeds), -1))
        widths = np.median(levels[levels > 0]) if levels.any() else widths
    if isinstance(space, PictureDomain):
        if space.constraint != "lighting":  # The others bound a change by themselves.
            return space
        return replace(space, epsilon=plain_numbers(_tidy(_LIGHTING_SHARE * widths, space)))
    # One range for all says nothing of what is a small change in each unit.
    if not (widths.ndim or are_pictures) and (axis := axis_of_units(seeds)) is not None:
        space, widths = (
            replace(space, axis=axis),
            np.ptp(channel_ends(seeds, axis).astype(float), axis=0),
        )
    factor = {"inf": 1, "2": math.sqrt(space.size / 4), "1": space.size / 16}[space.norm]
    radii = np.maximum(_tidy(_SHARE * widths * max(factor, 1), space), space.whole)
    return replace(space, epsilon=plain_numbers(radii))


def with_categories_kept(space: InputDomain, named: Collection[str]) -> InputDomain:
    """Keep each row's categories and gaps, as changing one can rightly change its label."""
    if not isinstance(space, TableDomain):
        return space
    features = (
        f if is_number or {plain(f.name), plain(f.group)} & set(named) else replace(f, frozen=True)
        for f, is_number in zip(space.features, space.is_number, strict=True)
    )
    return replace(space, features=tuple(features), keeps_gaps=True)


def _tidy(radii: np.ndarray, space: InputDomain) -> np.ndarray:
    """Round to two digits in the user's units."""
    units = np.abs(space.std)
    return np.array([float(f"{each:.2g}") for each in np.ravel(radii * units)]) / units
