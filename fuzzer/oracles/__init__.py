"""Whatever can decide a claim, behind one protocol for `verify` and for campaigns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, Protocol, get_args, runtime_checkable

import numpy as np

from fuzzer.errors import InputError
from fuzzer.properties.formula import Claim, Formula, Sum
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.verification.deadline import Undecided, WithinRounding
from fuzzer.verification.running import violates

Outcome = Literal["holds", "violated", "unknown"]


@dataclass(frozen=True, eq=False)
class Answer:
    verdict: Outcome
    input: np.ndarray | None = None
    """If it is violated: a flat row of the region."""
    reason: str = ""
    """If it is unknown: why, as a clause such as "the time ran out"."""
    is_final: bool = False
    """If it is unknown: whether no other oracle could do better, as within rounding error."""
    tightest: Iterable[np.ndarray] = ()
    """If it holds: rows at which the proof had the least room. They are tried on the runtime."""
    is_fault: bool = False
    """If it is violated: whether the oracle had proved it, so that it cannot be trusted."""


HOLDS = Answer("holds")
TIMED_OUT = Answer("unknown", reason="the time ran out")


@runtime_checkable
class Oracle(Protocol):
    def decide(self, model: Model, region: Region, claim: Claim, seconds: float) -> Answer:
        """Whether the claim is true of every row in the region. `seconds` may be infinite.

        A claim that the oracle cannot express is unknown, at once. A model that it cannot read
        is an `InputError`. It is called many times with one model, and may keep what it learns.
        """


@dataclass(frozen=True, eq=False)
class Minimum:
    bound: float
    """Proved: no row gives less. It is infinite if no row meets the condition."""
    input: np.ndarray | None = None
    """The row with the least value that was found."""
    exact: bool = False
    """Whether the search ended, so that only rounding lies between that value and `bound`."""


@runtime_checkable
class Minimiser(Protocol):
    """An oracle that finds an extreme sooner than a bisection over `decide` would."""

    def minimise(
        self, model: Model, region: Region, condition: Formula, term: Sum, seconds: float
    ) -> Minimum | None:
        """Find a term's least value; None if the oracle cannot express the question."""


def searched(find: Callable[[], np.ndarray | None]) -> Answer:
    """The answer of a complete search for a counterexample, which may be `Undecided`."""
    try:
        row = find()
    except Undecided as why:
        return Answer("unknown", reason=str(why), is_final=isinstance(why, WithinRounding))
    return HOLDS if row is None else Answer("violated", row)


def ask(oracle: Oracle, model: Model, region: Region, claim: Claim, seconds: float) -> Answer:
    """An oracle's answer, with a counterexample believed only once it has replayed."""
    answer = oracle.decide(model, region, claim, seconds) if seconds > 0 else TIMED_OUT
    if not isinstance(answer, Answer) or answer.verdict not in get_args(Outcome):
        raise InputError(
            f"The oracle {type(oracle).__name__} gave {answer!r}. Return a fuzzer.Answer whose "
            f"verdict is one of: {', '.join(get_args(Outcome))}."
        )
    if answer.verdict != "violated":
        return replace(answer, input=None)
    if answer.input is None or not violates(model, region, claim, answer.input):
        return Answer("unknown", reason="the oracle's counterexample did not replay")
    return Answer("violated", np.asarray(answer.input, np.float64).ravel())
