"""What may change in an input, and how."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from mutators import noise, special, splice
from mutators.device import Array, Batch, flat
from mutators.domain import Domain, InputDomain
from mutators.draws import Draws


class Mutator(Protocol):
    def __call__(self, parents: Batch, draws: Draws) -> Batch:
        """One child per row of `parents`, which are floats and may be overwritten.

        Children need not be valid: the engine projects them into the domain.
        """


@dataclass(frozen=True)
class EachInput:
    """Apply a change of flat rows to one mutable input, or to all of them."""

    change: Callable[[Array, InputDomain, Draws], Array]
    domain: Domain

    def __call__(self, parents: Batch, draws: Draws) -> Batch:
        spaces = self.domain.mutable
        pick = draws.generator.integers(len(spaces) + 1)
        children = dict(parents)
        for space in spaces[pick : pick + 1] or spaces:
            rows = parents[space.name]
            children[space.name] = self.change(flat(rows), space, draws).reshape(rows.shape)
        return children


def built_in_mutators(domain: Domain) -> dict[str, Mutator]:
    """The mutators that apply to `domain`, by name."""
    changes = {
        "noise": noise.noise,
        "constant": special.constant,
        "special-block": special.special_block,
        "special-cells": special.special_cells,
        "copy-feature": special.copy_feature,
        "sparse": noise.sparse,
        "block": noise.block,
        "splice": splice.splice,
        "jitter": noise.jitter,
    }
    found: dict[str, Mutator] = {name: EachInput(each, domain) for name, each in changes.items()}
    if (copy_input := special.CopyInput(domain)).pairs:
        found["copy-input"] = copy_input
    return found
