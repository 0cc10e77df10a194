"""Violating ranges and the conditions that avoid them, in the features' own names."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from fuzzer.oracles.inquiry import Inquiry
from fuzzer.properties.evaluation import evaluate
from fuzzer.properties.formula import Claim, Formula
from fuzzer.properties.language import parse_condition
from fuzzer.properties.names import Names
from fuzzer.properties.syntax import Text
from fuzzer.properties.writing import categories_text, interval_text, name_text, number
from fuzzer.reporting.verification import Suggestion, ViolatingRange
from fuzzer.verification.deadline import Deadline
from fuzzer.verification.extents import Extent, Span, Steps
from fuzzer.verification.ranges import Encloser, Enclosure
from mutators.domain import Feature

_MOST_SUGGESTIONS = 3
_PROBES_IN_TIME = 10
"""No one probe may take more than this part of the time that is left."""


class RangeFinder:
    def __init__(
        self,
        inquiry: Inquiry,
        names: Names,
        claims: Sequence[Claim],
        condition: Formula,
        ratio: float,
    ) -> None:
        self._inquiry, self._names, self._claims, self._condition = (
            inquiry,
            names,
            claims,
            condition,
        )
        self._steps = Steps(inquiry.region.narrowed(condition)[0], names.features, ratio)
        self._everything = np.ones(len(self._steps.column), bool)
        self._whole = self._steps.spans(self._everything)

    def find(
        self, witness: np.ndarray, deadline: Deadline, probe_seconds: float
    ) -> tuple[list[ViolatingRange], list[Suggestion], bool]:
        """Find the ranges and the suggestions, and whether every edge was resolved."""

        def probe(extent: Extent) -> np.ndarray | None:
            seconds = min(probe_seconds, deadline.left / _PROBES_IN_TIME)
            return self._inquiry.probe(self._claims, self._steps, extent, seconds)

        encloser = Encloser(self._steps, probe, self._sample, deadline)
        boxes = encloser.enclose(witness[: len(self._whole)])
        ranges = list(map(self._range, boxes))
        hull = self._steps.hull(np.flatnonzero(np.any([box.extent for box in boxes], axis=0)))
        return ranges, self._suggestions(hull, ranges), encloser.is_resolved

    def _sample(self, extent: Extent, near: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        region = self._steps.narrow(self._steps.region, extent)
        return self._inquiry.sample(self._claims, region, self._condition, near)

    def _range(self, enclosure: Enclosure) -> ViolatingRange:
        spans, features = self._steps.spans(enclosure.extent), self._names.features
        columns = list(zip(features, spans, self._whole, strict=True))
        return ViolatingRange(
            {feature.name: _listed(feature, span) for feature, span, _ in columns},
            [feature.name for feature, span, _ in columns if span.missing],
            " && ".join(_inside(*each) for each in columns if each[1] != each[2]) or "true",
            enclosure.share,
        )

    def _suggestions(self, hull: Extent, ranges: Sequence[ViolatingRange]) -> list[Suggestion]:
        """Suggest limits on one feature, the widest first; failing that, to avoid every box."""
        rows = self._inquiry.sample([], self._steps.region, self._condition)[0]
        columns = zip(self._names.features, self._steps.spans(hull), self._whole, strict=True)
        texts = [text for each in columns for text in _outside(*each)]
        texts = texts or [" && ".join(f"!({each.condition})" for each in ranges)]
        parse = partial(parse_condition, names=self._names)
        kept = {text: evaluate(parse(Text(text, "A suggestion")), rows).holds for text in texts}
        found = [Suggestion(text, float(each.mean())) for text, each in kept.items() if each.any()]
        found.sort(key=lambda each: -each.keeps)
        return [each for each in found[:_MOST_SUGGESTIONS] if each.keeps > found[0].keeps / 20]


def _listed(feature: Feature, span: Span) -> list[object]:
    if feature.labels:
        return [feature.labels[int(code)] for code in span.categories]
    return [number(end) if span.low <= span.high else np.nan for end in (span.low, span.high)]


def _inside(feature: Feature, span: Span, whole: Span) -> str:
    gap = f"missing({name_text(feature.name)})"
    if span.low > span.high:
        return gap
    if feature.labels:
        text = categories_text(feature.name, _listed(feature, span))
    else:
        low = span.low if span.low > whole.low or span.low == span.high else None
        high = span.high if span.high < whole.high or span.low == span.high else None
        text = interval_text(feature.name, low, high)
    return f"({text} || {gap})" if span.missing else text


def _outside(feature: Feature, span: Span, whole: Span) -> Iterator[str]:
    """Yield conditions that avoid `span`. Each is false of a gap, but for `missing` itself."""
    name = name_text(feature.name)
    if whole.missing and not span.missing:
        yield f"missing({name})"
    if span.low > span.high:
        yield f"!missing({name})"
    elif feature.labels:
        if codes := sorted({*whole.categories} - {*span.categories}):
            yield categories_text(feature.name, [feature.labels[int(code)] for code in codes])
    else:
        if span.high < whole.high:
            yield (
                f"{name} >= {number(span.high + 1)}"
                if feature.whole
                else f"{name} > {number(span.high)}"
            )
        if span.low > whole.low:
            yield (
                f"{name} <= {number(span.low - 1)}"
                if feature.whole
                else f"{name} < {number(span.low)}"
            )
