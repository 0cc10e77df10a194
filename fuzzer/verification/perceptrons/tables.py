"""Tabulate a perceptron's features wherever a search needs them."""

from collections.abc import Mapping
from copy import copy

import numpy as np

from fuzzer.errors import InputError
from fuzzer.properties.region import Region
from fuzzer.verification.pipelines.features import Features, Table
from fuzzer.verification.wording import in_words

_FEWEST_POINTS = 16


class Tables:
    def __init__(self, features: Features) -> None:
        self.features = features
        self.whole = self._finite(features.tables({}))
        """By column, for all valid inputs. Each search adds its own limits to them."""

    def cover(self, region: Region) -> None:
        """Tabulate both ends of each of the region's columns."""
        wanted: dict[int, np.ndarray] = {}
        for column, source in enumerate(sources(region)):
            ends, points = [region.low[column], region.high[column]], self.whole[source].points
            new = [end for end in ends if end not in points] if ends[0] <= ends[1] else []
            if new:
                wanted[source] = np.union1d(wanted.get(source, []), new)
        self._add(wanted)

    def finer(self, region: Region) -> "Tables":
        """Copy the tables, with enough points inside a small region."""
        finer = copy(self)
        wanted: dict[int, np.ndarray] = {}
        finer.whole = dict(self.whole)
        for column, source in enumerate(sources(region)):
            ends = np.array([region.low[column], region.high[column]])
            is_coarse = len(self.within(region, column).points) < _FEWEST_POINTS
            if is_coarse and ends[0] < ends[1] and source not in region.choices:
                inner = self.features.between(source, ends[:1], ends[1:]).clip(*ends)
                wanted[source] = np.union1d(wanted.get(source, []), np.append(inner, ends))
        finer._add(wanted)
        finer.cover(region)
        return finer

    def within(self, region: Region, column: int) -> Table:
        """One column's table, on the values that the region allows it."""
        table = self.whole[sources(region)[column]]
        is_valid = (table.points >= region.low[column]) & (table.points <= region.high[column])
        if column in region.choices:
            is_valid &= np.isin(table.points, region.choices[column])
        return table.at(is_valid | (np.isnan(table.points) & region.missing[column]))

    def _add(self, points: Mapping[int, np.ndarray]) -> None:
        for column, table in self._finite(self.features.tabulate(points) if points else {}).items():
            self.whole[column] = self.whole[column].merged(table)

    def _finite(self, tables: dict[int, Table]) -> dict[int, Table]:
        for column, table in tables.items():
            if not (is_finite := np.isfinite(table.values).all(axis=1)).all():
                where = in_words(self.features.region, {column: table.points[is_finite.argmin()]})
                raise InputError(
                    f"The last step is given NaN or infinity where {where}. Narrow the spec."
                )
        return tables


def sources(region: Region) -> list[int]:
    """The model's column behind each of a region's, which may have a second copy of some."""
    return [*range(len(region.low) - len(region.varied)), *region.varied]
