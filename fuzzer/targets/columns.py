"""Find a model's columns among those of a domain, which may have been made for another model."""

from collections.abc import Sequence

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import Entry, are_numbered, identifier, plain
from mutators.domain import Domain, Feature


class Columns:
    """The place of each of a model's features in a row: by name, or else by position."""

    def __init__(self, wanted: tuple[Entry, ...], domain: Domain) -> None:
        self.space = space = domain.inputs[0]
        given: Sequence[Feature] = getattr(space, "features", ())
        given = given or [Feature(f"f{n}") for n in range(space.size)]
        named = {key(f.name): n for key in (identifier, plain) for n, f in enumerate(given)}
        absent = [each.name for each in wanted if plain(each.name) not in named]
        is_nameless = are_numbered(wanted) or are_numbered(tuple(Entry(f.name) for f in given))
        if absent and not (is_nameless and len(wanted) == len(given)):
            raise InputError(f"The seeds have no column {absent[0]!r}, which a model takes.")
        self.places = [n if absent else named[plain(each.name)] for n, each in enumerate(wanted)]
        self.features = [given[place] for place in self.places]

    def numbers(self, batch: dict[str, np.ndarray]) -> np.ndarray:
        """Give the rows in the model's order, with each named category as its code."""
        rows = batch[self.space.name]
        return rows.reshape(len(rows), -1)[:, self.places]


def words(feature: Feature, values: np.ndarray, gap: object) -> np.ndarray:
    """Write a column's categories as strings, with `gap` for a missing one."""
    distinct, places = np.unique(values, return_inverse=True)
    written = [gap if np.isnan(value) else _word(feature, value) for value in distinct.tolist()]
    return np.array(written, object)[places]


def _word(feature: Feature, value: float) -> str:
    category = feature.labels[int(value)] if feature.labels else value
    return str(category if isinstance(category, str) or category % 1 else int(category))
