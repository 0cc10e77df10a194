"""What a comparison of a final softmax's outputs implies about its logits."""

from collections.abc import Callable
from dataclasses import dataclass
from math import log

from fuzzer.properties.formula import (
    FALSE,
    TRUE,
    Compare,
    Formula,
    Output,
    Sum,
    all_of,
    any_of,
    compare,
)

SOFTMAX_TIE = 2e-5
"""Logits that are closer than this may come out of a softmax equal, or in the other order."""
_UNDERFLOW = 80.0
"""Logits this far below the greatest may all come out as zero."""
_TINY = 1e-30


@dataclass(frozen=True)
class Softmax:
    positions: range
    """Among the flat outputs."""
    is_log: bool


def on_logits(
    atom: Compare, softmaxes: list[Softmax], limits: Callable[[object], tuple[float, float]]
) -> Formula | None:
    """A formula that is true wherever a `<` or `<=` is, with each `Output` read as its logit.

    None if it reads no softmax. It is exact, but for rounding, on the order of two outputs and on
    a threshold for one of two classes.
    """
    terms = sorted(atom.sum.terms, key=lambda term: -term[1])
    read = [factor.index for factor, _ in terms if isinstance(factor, Output)]
    softmax = next((each for each in softmaxes if any(i in each.positions for i in read)), None)
    if softmax is None:
        return None
    if len(read) < len(terms) or not all(index in softmax.positions for index in read):
        return TRUE
    first, weight = Output(read[0]), terms[0][1]
    others = [Output(index) for index in softmax.positions if index != first.index]
    if len(terms) == 2 and not atom.sum.constant and weight == -terms[1][1]:
        order = _leads(Output(read[1]), first, -SOFTMAX_TIE)
        if atom.relation == "<" and not softmax.is_log:
            return order
        far = [each for each in others if not limits(each)[1] - limits(first)[0] < _UNDERFLOW]
        return any_of([order, *(_leads(each, first, _UNDERFLOW) for each in far)])
    if len(terms) > 1 or softmax.is_log or not others:
        return TRUE
    limit, error = float(-atom.sum.constant / weight), SOFTMAX_TIE + len(others) * 2.0**-23
    if weight > 0:  # The probability is at most the limit, so some other class is close.
        if limit < 0 or (limit == 0 and atom.relation == "<"):
            return FALSE
        limit = limit * (1 + error) + _TINY
        gap = log((1 - limit) / limit / len(others)) if limit < 1 else None
        return TRUE if gap is None else any_of(_leads(each, first, gap) for each in others)
    limit = limit * (1 - error) - _TINY
    if not 0 < limit < 1:
        return TRUE if limit <= 0 else FALSE
    return all_of(_leads(first, each, log(limit / (1 - limit))) for each in others)


def _leads(first: Output, second: Output, by: float) -> Formula:
    return compare(first, ">=", Sum.of(second, by))
