"""What may change in an input, and how."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from mutators import growth, image, noise, sound, special, splice, table, text, tokens
from mutators.device import Array, Batch, flat
from mutators.domain import (
    Domain,
    InputDomain,
    PictureDomain,
    SoundDomain,
    TableDomain,
    TextDomain,
    TokenDomain,
    WeightDomain,
)
from mutators.domain.picture import NATURAL
from mutators.draws import Draws

Change = Callable[[Array, Any, Draws], Array]
"""From the flat rows of one input, and that input's domain."""

_ANY_TENSOR: dict[str, Change] = {
    "noise": noise.noise,
    "constant": special.constant,
    "special-block": special.special_block,
    "special-cells": special.special_elements,
    "copy-feature": special.copy_feature,
    "sparse": noise.sparse,
    "block": noise.block,
    "splice": splice.splice,
    "jitter": noise.jitter,
}
_EDITS = (
    tokens.truncate,
    tokens.replace,
    tokens.insert,
    tokens.delete,
    tokens.swap,
    tokens.repeat,
    tokens.pad,
    tokens.rewrite,
)
_TOKEN_EDITS: dict[str, Change] = {
    **{edit.__name__: tokens.on_sequences(edit) for edit in _EDITS},
    "splice": splice.splice,
}
_FROM_SEEDS = {*image.GEOMETRY, growth.GROW}


class Mutator(Protocol):
    def __call__(self, parents: Batch, draws: Draws) -> Batch:
        """One child per row of `parents`, which are floats and may be overwritten.

        Children need not be valid: the engine projects them into the domain.
        """


@dataclass(frozen=True)
class EachInput:
    """Apply a change to one of the inputs that it suits, or to all of them."""

    changes: list[tuple[InputDomain, Change]]
    from_seeds: bool = False
    """Whether its parents are always the seeds themselves, so that its changes never pile up."""
    cost: int = 1
    """How many seeds can be run in the time that one of its children may take."""

    @property
    def is_costly(self) -> bool:
        """Whether its children are so slow to run that there should be only a few."""
        return self.cost > 1

    def __call__(self, parents: Batch, draws: Draws) -> Batch:
        everything = range(len(self.changes))
        children = dict(parents)
        for number in draws.one_of([*(range(n, n + 1) for n in everything), everything]):
            space, change = self.changes[number]
            rows = parents[space.name]
            children[space.name] = change(flat(rows), space, draws).reshape(rows.shape)
        return children


def built_in_mutators(domain: Domain) -> dict[str, Mutator]:
    """The mutators that suit `domain`, by name."""
    changes = defaultdict(list)
    for space in domain.mutable:
        for name, view, change in _changes_for(space):
            changes[name].append((view, change))
    found: dict[str, Mutator] = {
        name: EachInput(
            each,
            name in _FROM_SEEDS or domain.is_natural,
            text.cost_of_longest(domain.mutable) if name == text.LENGTHEN else 1,
        )
        for name, each in changes.items()
    }
    if (copy_input := special.CopyInput(domain)).pairs and not domain.is_natural:
        found["copy-input"] = copy_input
    return found


def _changes_for(space: InputDomain) -> Iterator[tuple[str, InputDomain, Change]]:
    changes: dict[str, Change] = {}
    if isinstance(space, TextDomain):
        changes = {name: text.on_texts(each) for name, each in text.rewrites_for(space).items()}
        changes |= {} if space.keeps_meaning else _TOKEN_EDITS
        changes = {
            n: c if n == text.LENGTHEN else text.at_usual_length(c) for n, c in changes.items()
        }
    elif isinstance(space, TokenDomain):
        changes = _TOKEN_EDITS
    elif isinstance(space, PictureDomain) and space.constraint == NATURAL:
        changes |= image.NATURAL
    elif isinstance(space, PictureDomain) and space.constraint == "lighting":
        changes["brightness"] = image.brightness
    elif isinstance(space, SoundDomain):
        changes = {**({} if space.constraint else _ANY_TENSOR), **sound.CHANGES}
    elif isinstance(space, WeightDomain) and space.layers:
        changes = {growth.GROW: growth.grow_layer, **_ANY_TENSOR}
    elif isinstance(space, TableDomain):
        if space.reach:
            changes |= {"step": table.step, "boundary": table.boundary}
        if space.categories or space.groups:
            changes |= {"category": table.category, "mixed": table.mixed}
        if space.unseen:
            changes["unseen"] = table.unseen
        if space.may_miss.any():
            changes["missing"] = table.missing
        changes["splice"] = splice.splice
        if space.reach and space.size > 1:
            changes["constant"] = special.constant
    else:
        changes = dict(_ANY_TENSOR)
        if space.image:
            changes["occlusion"] = changes.pop("special-block")
            changes |= image.LIGHT | image.GEOMETRY
        elif (
            space.is_integer and len(space.shape) == 1 and space.size > 1 and space.epsilon is None
        ):
            yield from _changes_for(_as_tokens(space))
            del changes["splice"]
    if "constant" in changes and space.epsilon is None and not space.is_integer:
        changes["magnitude"] = noise.magnitude
    yield from ((name, space, change) for name, change in changes.items())


def _as_tokens(space: InputDomain) -> TokenDomain:
    """A row of integers may well be tokens, most likely padded with the lowest."""
    low, high = space.span
    return TokenDomain(
        space.name, space.shape, space.dtype, low, high, pad=int(low), max_length=space.size
    )
