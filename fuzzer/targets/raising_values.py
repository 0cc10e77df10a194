"""Learn which values of a table's columns make a model raise, whatever the rest of the row.

A call that raises says nothing about its other rows, so isolating them takes two calls for each
row that raises. With these values known, it takes two for the whole batch.
"""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from mutators.device import Batch, row_count, spread_rows, take_rows
from mutators.domain import Domain, TableDomain

_GRID = 9
_HALVINGS = 48
_WITNESSES = 3
Errors = Callable[[Batch], np.ndarray]
"""Gives each row the number of the error that it raises, or 0."""


class _Span(NamedTuple):
    input: str
    column: int
    low: float
    high: float
    """NaN for a missing value."""
    error: int


class RaisingValues:
    """It depends only on the model, the domain and the seeds, so every worker learns the same."""

    def __init__(self, domain: Domain, samples: Batch, errors: Errors) -> None:
        self._errors = errors
        running = take_rows(samples, errors(samples) == 0)
        self._witnesses = take_rows(running, spread_rows(row_count(running), _WITNESSES))
        tables = [each for each in domain.mutable if isinstance(each, TableDomain)]
        self._spans = [
            span
            for space in (tables if row_count(running) else ())
            for column in np.flatnonzero(space.free).tolist()
            if not space.features[column].group
            for span in self._spans_of(space, column)
            if self._holds_for_other_rows(span)
        ]

    def errors(self, batch: Batch) -> np.ndarray:
        """Give each row the error that one of its values raises, or 0."""
        found = np.zeros(row_count(batch), int)
        for span in self._spans:
            values = batch[span.input].reshape(len(found), -1)[:, span.column]
            is_inside = (span.low <= values) & (values <= span.high)
            found[np.isnan(values) if np.isnan(span.low) else is_inside] = span.error
        return found

    def _spans_of(self, space: TableDomain, column: int) -> Iterator[_Span]:
        feature, (low, high) = space.features[column], (end[column] for end in space.bounds)

        def errors(values: np.ndarray) -> np.ndarray:
            return self._errors(self._rows(space.name, column, values, np.zeros(len(values), int)))

        def valid(values: np.ndarray) -> np.ndarray:
            return (np.round(values) if space.whole[column] else values).astype(space.dtype)

        def edge(inside: float, outside: float, error: int) -> float:
            for _ in range(_HALVINGS):
                middle = valid(np.array([inside / 2 + outside / 2]))
                if middle[0] in (inside, outside):
                    break
                is_inside = errors(middle)[0] == error
                inside, outside = (middle[0], outside) if is_inside else (inside, middle[0])
            return inside

        singles = np.array([*feature.choices, *[np.nan] * feature.missing])
        for value, error in zip(singles, errors(singles) if len(singles) else (), strict=True):
            if error:
                yield _Span(space.name, column, value, value, error)
        if feature.choices:
            return
        grid = np.unique(valid(np.append(np.linspace(low, high, _GRID), 0).clip(low, high)))
        for error, group in groupby(range(len(grid)), errors(grid).__getitem__):
            if error:
                first, last = min(places := list(group)), max(places)
                start = edge(grid[first], grid[max(first - 1, 0)], error)
                end = edge(grid[last], grid[min(last + 1, len(grid) - 1)], error)
                yield _Span(space.name, column, start, end, error)

    def _holds_for_other_rows(self, span: _Span) -> bool:
        """Whether both its ends raise in other rows too. If not, the error needs two columns."""
        if not len(others := np.arange(1, row_count(self._witnesses))):
            return False
        ends = np.unique([span.low, span.high])
        rows = self._rows(
            span.input, span.column, np.tile(ends, len(others)), others.repeat(len(ends))
        )
        return bool((self._errors(rows) == span.error).all())

    def _rows(self, name: str, column: int, values: np.ndarray, witnesses: np.ndarray) -> Batch:
        rows = take_rows(self._witnesses, witnesses)
        rows[name].reshape(len(values), -1)[:, column] = values
        return rows
