"""Find the axes that may vary, and which of them must have the same length."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fuzzer.inputs import FreeAxis, plain
from fuzzer.inputs.resizing import channel_place, is_mask
from fuzzer.targets import TakesObjects
from fuzzer.targets.model import Model
from fuzzer.targets.sizes import Place, declared_axes
from mutators.device import Batch
from mutators.domain import (
    DerivedDomain,
    Domain,
    InputDomain,
    PictureDomain,
    TableDomain,
    TextDomain,
    TokenDomain,
    WeightDomain,
)

_MADE_UP = re.compile(r"_dynamic_axes_\d|^unk__\d")  # Even for axes that have to be equal.
_NO_NAME = re.compile(r"none|[\W\d]*")


@dataclass(frozen=True)
class AxisGroup:
    places: list[Place]
    spaces: list[InputDomain]
    """For each place."""
    free: list[FreeAxis]
    """What the models that leave it open say of it."""
    fixed_by: list[Model]

    @property
    def length(self) -> int:
        return self.spaces[0].shape[self.places[0][1]]

    @property
    def names(self) -> list[str]:
        """All that `--size` may call it, the best first."""
        declared = (each.name for each in self.free if each.is_shown and _is_named(each))
        names = [*dict.fromkeys(declared), *(f"{name}:{axis + 1}" for name, axis in self.places)]
        return sorted(names, key=lambda name: bool(_MADE_UP.search(name)))

    @property
    def tokens(self) -> list[TokenDomain]:
        return [space for space in self.spaces if isinstance(space, TokenDomain)]

    @property
    def is_free(self) -> bool:
        """Whether a model leaves it open, or it is a padded length that none has fixed."""
        pairs = zip(self.spaces, self.places, strict=True)
        is_colour = any(channel_place(space) == axis for space, (_, axis) in pairs)
        return not is_colour and bool(self.free or (self.tokens and not self.fixed_by))

    def pads_left(self, seeds: Batch) -> bool:
        if self.tokens:
            return self.tokens[0].pad_left
        for name, axis in self.places:
            if is_mask(name) and "pad" not in plain(name):  # Those mark the padding itself.
                first, last = (np.take(seeds[name], end, axis + 1) > 0 for end in (0, -1))
                return bool(last.all() and not first.all())
        return False


def axis_groups(domain: Domain, models: Sequence[Model]) -> list[AxisGroup]:
    """Group the axes of all inputs but tables, texts and pictures under a constraint."""
    if any(isinstance(each.target, TakesObjects) and each.target.inputs for each in models):
        return []  # A processor or a pipeline stands before the model's own inputs.
    declared = {model: declared_axes(model) for model in models}
    lengths = {
        (space.name, axis): length
        for space in domain.inputs
        if not isinstance(space, TableDomain | TextDomain | PictureDomain | WeightDomain)
        and not (isinstance(space, DerivedDomain) and space.rule == "length")
        for axis, length in enumerate(space.shape)
    }
    names = {
        place: {
            (model, free.name)
            for model, axes in declared.items()
            if (free := axes.get(place)) and _is_named(free) and not _MADE_UP.search(free.name)
        }
        for place in lengths
    }
    said = {
        place: [axes[place] for axes in declared.values() if place in axes] for place in lengths
    }
    open_places = {p: length for p, length in lengths.items() if any(said[p]) or not said[p]}
    groups = {place: [place] for place in lengths}
    for first, second in _ties(domain, open_places, names):
        joined = [place for place in lengths if place in groups[first] + groups[second]]
        groups |= dict.fromkeys(joined, joined)
    return [
        AxisGroup(
            places,
            [domain[name] for name, _ in places],
            [free for each in places for free in said[each] if free],
            [m for m, axes in declared.items() if any(p in axes and not axes[p] for p in places)],
        )
        for place, places in groups.items()
        if place == places[0]
    ]


def _ties(
    domain: Domain, lengths: dict[Place, int], names: dict[Place, set[tuple[Model, str]]]
) -> Iterator[tuple[Place, Place]]:
    """Pair the axes that share a name. Those with none go by their length and their position."""
    by_name = set()
    for first, second in combinations(lengths, 2):
        if lengths[first] != lengths[second]:
            continue
        if names[first] & names[second]:
            by_name |= {first, second}
            yield first, second
        elif first[1] == second[1] and not any(
            names[place] or _follows(domain, place[0]) for place in (first, second)
        ):
            yield first, second
    for place in (each for each in lengths if _follows(domain, each[0])):
        leaders = [
            p for p in lengths if lengths[p] == lengths[place] and not _follows(domain, p[0])
        ]
        if isinstance(space := domain[place[0]], DerivedDomain):
            leaders = [each for each in leaders if each == (space.source, place[1])]
        elif place in by_name:
            continue
        if leaders:
            yield place, max(leaders, key=lambda leader: _likeness(domain, place, leader))


def _follows(domain: Domain, name: str) -> bool:
    """Whether an input only says something of another's positions, whatever its axes are called."""
    is_beside_tokens = not domain[name].varies and domain[name].is_integer
    is_beside_tokens &= any(isinstance(space, TokenDomain) for space in domain.inputs)
    return not isinstance(domain[name], TokenDomain) and (
        is_mask(name) or is_beside_tokens or isinstance(domain[name], DerivedDomain)
    )


def _likeness(domain: Domain, place: Place, leader: Place) -> tuple[bool, bool]:
    own, theirs = domain[place[0]].shape, domain[leader[0]].shape
    ends_alike = theirs[-len(own) :] == own and place[1] - len(own) == leader[1] - len(theirs)
    return ends_alike, place[1] == leader[1]


def _is_named(axis: FreeAxis) -> bool:
    return not _NO_NAME.fullmatch(axis.name.lower())
