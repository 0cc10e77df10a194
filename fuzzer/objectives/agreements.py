"""Restate the checks between models as rules that a prover can use."""

from collections.abc import Sequence
from dataclasses import replace

from fuzzer.errors import InputError
from fuzzer.objectives.checks import Clause
from fuzzer.objectives.comparison import Compared
from fuzzer.outputs.agreement import Agreement
from fuzzer.outputs.heads import Head, Probabilities, Scores, Values
from fuzzer.outputs.measures import Decisions, Differences


def agreements_of(clauses: Sequence[Clause]) -> dict[tuple[int, int], Agreement]:
    """Give the rule for each pair of runs, from the clauses that a search can fail."""
    rules: dict[tuple[int, int], Agreement] = {}
    for check in (each.check for each in clauses if each.goal):
        assert isinstance(check, Compared)
        first, second = sorted((check.first, check.second), key=lambda side: side.run)
        one, other, measure = first.head, second.head, check.measure
        rule = rules.get((first.run, second.run), Agreement())
        if isinstance(measure, Decisions) and _are_in_order(one) and _are_in_order(other):
            assert isinstance(one, Scores) and isinstance(other, Scores)
            rule = replace(
                rule,
                cuts=(one.cut, other.cut),
                are_probabilities=one.are_probabilities,
                has_labels=one.is_binary,
                min_margin=measure.min_margin,
            )
        elif type(measure) is Differences and _are_as_given(one) and _are_as_given(other):
            rule = replace(rule, absolute=measure.tolerance, relative=measure.relative)
        else:
            raise InputError(
                f"No proof covers how {one.name} of {first.name} is compared with {other.name} of "
                f"{second.name}. Remove --oracle."
            )
        rules[first.run, second.run] = rule
    return rules


def _are_in_order(head: Head) -> bool:
    return type(head) is Scores and not head.order


def _are_as_given(head: Head) -> bool:
    """Whether the numbers that are compared are the model's own, or p and 1 - p."""
    if isinstance(head, Probabilities):
        scores = head.scores
        return _are_in_order(scores) and scores.are_probabilities and scores.shape[1] == 2
    return isinstance(head, Values) and not (head.are_whole or (head.layout and head.layout.axes))
