"""Tabulate a pipeline's features, as functions of the columns that they come from."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fuzzer.errors import InputError, as_input_error
from fuzzer.properties.region import Region
from fuzzer.verification.pipelines.chains import Chain, dense
from fuzzer.verification.points import plain_row

_PROBES, _FEWEST_PROBES = 512, 3
"""For a column in one round, and for each of its open brackets."""
_LADDER = np.array([-(2.0**-8), -(2.0**-22), -(2.0**-38), 0, 2.0**-38, 2.0**-22, 2.0**-8])
"""Probes around an interpolated crossing, as shares of its bracket."""


@dataclass(frozen=True, eq=False)
class Table:
    """One column's features at some of its values. Between two of these, each is monotone."""

    points: np.ndarray
    """Sorted, with NaN last if the column may have a gap."""
    values: np.ndarray
    """A row for each point, and a column for each feature."""
    pieces: np.ndarray
    """A row for each point, which changes at each break."""

    def at(self, rows: np.ndarray) -> "Table":
        return Table(self.points[rows], self.values[rows], self.pieces[rows])

    def merged(self, other: "Table") -> "Table":
        both = Table(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )
        return both.at(np.unique(both.points, return_index=True)[1])


class Features:
    """What chains of steps make of the valid inputs, side by side."""

    def __init__(
        self,
        chains: Sequence[Chain],
        region: Region,
        given: Callable[[np.ndarray], Any],
        absent: float = 0.0,
    ) -> None:
        """`given` presents rows to the pipeline. `absent` is how its last step reads an entry that
        a sparse matrix leaves out."""
        self.region, self._given, self._absent = region, given, absent
        self._plain, distinct = plain_row(region), list(dict.fromkeys(chains))
        self._breaks = [each for chain in distinct for each in chain.breaks]
        self._transforms = [chain.transform for chain in distinct]
        ends = np.cumsum([0, *(len(chain.sources) for chain in distinct)]).tolist()
        self.spans = [slice(*ends[n : n + 2]) for n in map(distinct.index, chains)]
        """Per chain: its features. A chain that is repeated shares them."""
        self.sources = np.array([source for chain in distinct for source in chain.sources], int)
        """Per feature: its column."""
        self.is_single = False
        """Whether the last step has been given float32."""

    def of(self, column: int) -> np.ndarray:
        return np.flatnonzero(self.sources == column)

    def tables(self, limits: Mapping[int, np.ndarray]) -> dict[int, Table]:
        """Tabulate each column, with the two neighbouring values on either side of each break,
        and of each place where a feature passes one of its sorted `limits`."""
        tables = self.tabulate({n: self._first_points(n) for n in range(len(self._plain))})
        probes = {n: self._probes(n, each, limits) for n, each in tables.items()}
        while probes := {n: points for n, points in probes.items() if len(points)}:
            for column, table in self.tabulate(probes).items():
                tables[column] = tables[column].merged(table)
                probes[column] = self._probes(column, tables[column], limits)
        return tables

    def tabulate(self, points: Mapping[int, np.ndarray]) -> dict[int, Table]:
        """Run the steps once, on all these columns side by side."""
        given, tables = self._given(self.rows(points)), {}
        breaks = [b for b in self._breaks if b.source in points.keys() - self.region.choices.keys()]
        failure = as_input_error("The pipeline raises an error on valid inputs", "Narrow the spec.")
        with failure, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            made = [transform(given.copy()) for transform in self._transforms]
            fed = {feed: feed(given.copy()) for feed in {each.feed for each in breaks}}
        values = np.hstack(list(map(self._numbers, made)))
        if values.shape[1:] != self.sources.shape:
            raise InputError("No proof covers this pipeline: its features could not be followed.")
        for column, own in points.items():
            pieces = [each.pieces(fed[each.feed]) for each in breaks if each.source == column]
            stacked = np.reshape(pieces, (len(pieces), len(values))).T
            tables[column] = Table(own, values[: len(own), self.of(column)], stacked[: len(own)])
        return tables

    def rows(self, points: Mapping[int, np.ndarray]) -> np.ndarray:
        """Rows in which each column goes through its points, again and again."""
        rows = np.tile(self._plain, (max(map(len, points.values())), 1))
        for column, own in points.items():
            rows[:, column] = np.resize(own, len(rows))
        return rows

    def has_between(self, column: int, points: np.ndarray) -> np.ndarray:
        """Per point but the last: whether a valid value lies between it and the next."""
        after = np.maximum(
            points[:-1] + self.region.whole[column], np.nextafter(points[:-1], np.inf)
        )
        return (after < points[1:]) & (column not in self.region.choices)

    def between(self, column: int, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Valid values spread over each bracket, evenly by size and by their place among floats."""
        count = max(_PROBES // 2 // max(len(low), 1), _FEWEST_PROBES)
        shares = np.arange(1, count + 1)[:, None] / (count + 1)
        points = low * (1 - shares) + high * shares
        if self.region.whole[column]:
            return np.floor(points).clip(low + 1, high - 1).ravel()
        places = (_place(low) // (count + 1)) * np.arange(count, 0, -1)[:, None]
        places += (_place(high) // (count + 1)) * np.arange(1, count + 1)[:, None]
        points = np.vstack([points, np.sign(places) * abs(places).view(np.float64)])
        return points.clip(np.nextafter(low, np.inf), np.nextafter(high, -np.inf)).ravel()

    def _numbers(self, made: Any) -> np.ndarray:
        dtypes = {str(each) for each in (made.dtypes if hasattr(made, "iloc") else [made.dtype])}
        with as_input_error("No proof covers a last step that is given text", "Encode it first."):
            if "category" in dtypes:
                raise ValueError("it gets a column of pandas categories")
            values = dense(made)
        self.is_single |= "float32" in dtypes
        if sparse.issparse(made) and self._absent != 0:
            entries = made.tocoo()
            values = np.full(values.shape, self._absent)
            values[entries.row, entries.col] = entries.data
        return values

    def _first_points(self, column: int) -> np.ndarray:
        region = self.region
        low, high = region.low[[column]], region.high[[column]]
        if column in region.choices:
            points = region.choices[column]
        elif region.whole[column] and high - low < _PROBES:
            points = np.arange(low[0], high[0] + 1)
        else:
            inner = self.between(column, low, high)
            points = np.hstack([low, high, inner, 0, self._plain[column]]).clip(low, high)
        return np.append(np.unique(points + 0.0), [np.nan] * int(region.missing[column]))

    def _probes(self, column: int, table: Table, limits: Mapping[int, np.ndarray]) -> np.ndarray:
        """The next values to try: in each bracket over which something changes."""
        if not (is_wide := self.has_between(column, table.points)).any():
            return np.empty(0)
        changes = (table.pieces[1:] != table.pieces[:-1]).any(axis=1)
        shares = np.full(len(changes), np.nan)
        for feature, values in zip(self.of(column).tolist(), table.values.T, strict=True):
            own = np.append(limits.get(feature, []), np.inf)
            ranks = own.searchsorted(values)
            changes |= (is_crossed := ranks[1:] != ranks[:-1])
            with np.errstate(all="ignore"):
                crossed = own[np.minimum(ranks[1:], ranks[:-1]).clip(None, len(own) - 1)]
                shares[is_crossed] = ((crossed - values[:-1]) / np.diff(values))[is_crossed]
        if not (is_open := changes & is_wide).any():
            return np.empty(0)
        low, high = table.points[:-1][is_open], table.points[1:][is_open]
        guesses = low + (high - low) * (
            np.nan_to_num(shares[is_open]).clip(0, 1) + _LADDER[:, None]
        )
        if self.region.whole[column]:
            guesses = np.vstack([np.floor(guesses), np.ceil(guesses)])
        else:
            guesses = np.vstack([guesses, *(np.nextafter(guesses[3], end) for end in (low, high))])
        return np.unique(np.append(guesses.clip(low, high), self.between(column, low, high)) + 0.0)


def _place(values: np.ndarray) -> np.ndarray:
    """Each float's place among all floats, counted from 0."""
    return np.sign(values).astype(np.int64) * abs(values).view(np.int64)
