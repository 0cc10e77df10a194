"""The page of `fuzz verify`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.properties.region import Region
from fuzzer.properties.writing import number as plain
from fuzzer.reporting.pages import render
from fuzzer.reporting.pages.charts import Axis
from fuzzer.reporting.pages.figures import number
from fuzzer.reporting.pages.pictures import Picture, photo
from fuzzer.reporting.previews import LIMITLESS, pixels
from fuzzer.reporting.verification import Verification, ViolatingRange
from fuzzer.reporting.verification.text import bound_text, share_text, value_text
from fuzzer.reporting.wording import listing
from mutators.domain import Feature

_MOST_FEATURES = 40
_MOST_LABELS = 8


@dataclass(frozen=True)
class Column:
    """A feature, with the values that the spec and the condition leave it."""

    feature: Feature
    low: float
    high: float

    @property
    def name(self) -> str:
        return self.feature.name

    @property
    def valid(self) -> str:
        if self.feature.labels:
            return _listed(self.feature.labels[int(self.low) : int(self.high) + 1])
        return "missing" if self.low > self.high else _span(self.low, self.high)

    def place(self, value: Any) -> float | None:
        """Place a value in percent of its range; None where that would mean nothing."""
        if self.feature.labels or not -LIMITLESS < self.low < self.high < LIMITLESS:
            return None
        return None if value != value else Axis(self.low, self.high, []).place(value)

    def within(self, violating: ViolatingRange) -> str | None:
        """Describe how a violating range narrows it; None if it does not."""
        values, gap = (
            violating.box[self.name],
            (" or missing" if self.name in violating.missing else ""),
        )
        if self.feature.labels:
            return None if _listed(values) == self.valid else _listed(values) + gap
        if math.isnan(values[0]):
            return "missing"
        return None if values[0] <= self.low and values[1] >= self.high else _span(*values) + gap


def verification_page(
    result: Verification,
    model: str,
    question: Mapping[str, str],
    features: Sequence[Feature],
    region: Region,
) -> str:
    """Render the page. `question` has the texts that state it, by title."""
    ends = zip(features, region.low.tolist(), region.high.tolist(), strict=False)
    columns = [Column(*each) for each in ends]
    found, ranges = result.counterexample, result.ranges or []
    varied = set()
    if found and found.other:
        pairs = zip(columns, found.inputs, found.other.inputs, strict=True)
        varied = {column.name for column, a, b in pairs if value_text(a) != value_text(b)}
    pictures = _pictures(region, found.inputs) if found else []
    first = 0 if pictures else _MOST_FEATURES
    narrowed = [[column for column in columns if column.within(each)] for each in ranges]
    return render(
        "verification",
        result=result,
        model=model,
        question=question,
        inputs=len(columns),
        columns=[each for n, each in enumerate(columns) if n < first or each.name in varied],
        pictures=pictures,
        ranges=list(zip(ranges, narrowed, strict=True)),
        most=_MOST_FEATURES,
        bound_text=bound_text,
        share_text=share_text,
        value_text=value_text,
    )


def _pictures(region: Region, inputs: Sequence[float]) -> list[Picture]:
    spaces = region.domain.inputs
    rows = np.split(np.nan_to_num(inputs), np.cumsum([space.size for space in spaces])[:-1])
    return [photo(s.name, pixels(s, row)) for s, row in zip(spaces, rows, strict=True) if s.image]


def _listed(labels: Sequence[Any]) -> str:
    return listing(labels, _MOST_LABELS)


def _span(low: float, high: float) -> str:
    first, last = (number(plain(end), 7) if abs(end) < LIMITLESS else "" for end in (low, high))
    if first and last:
        return first if low == high else f"{first} to {last}"
    return f"from {first}" if first else f"up to {last}" if last else "any"
