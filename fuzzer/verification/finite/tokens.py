"""A box around every sequence of tokens in a domain, and around what is derived from them."""

import numpy as np

from fuzzer.properties.region import Region
from mutators.domain import DerivedDomain, Domain, InputDomain, TokenDomain


def has_tokens(domain: Domain) -> bool:
    return any(isinstance(space, TokenDomain) for space in domain.inputs)


def enclosing_region(domain: Domain) -> Region:
    """Give a region that holds every valid input. Each id in it varies by itself."""
    return Region.of(Domain([_as_numbers(space, domain) for space in domain.inputs]))


def _as_numbers(space: InputDomain, domain: Domain) -> InputDomain:
    if isinstance(space, TokenDomain):
        ids = [*(space.vocabulary or space.span), *space.protected, space.pad]
        return InputDomain(space.name, space.shape, space.dtype, min(ids), max(ids))
    if not isinstance(space, DerivedDomain):
        return space
    (source,) = (each for each in domain.inputs if each.name == space.source)
    assert isinstance(source, TokenDomain)
    length = source.shape[-1]
    if space.rule != "mask":
        low, high = (source.min_length, length) if space.rule == "length" else (0, length - 1)
        return InputDomain(space.name, space.shape, space.dtype, low, high)
    is_used = source.reading_order(np.arange(length) < source.min_length)
    return InputDomain(space.name, space.shape, space.dtype, tuple(is_used * 1.0), (1.0,) * length)
