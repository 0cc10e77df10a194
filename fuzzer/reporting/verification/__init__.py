"""What `verify` returns."""

from dataclasses import asdict, dataclass, field
from typing import Any

from fuzzer.oracles import Outcome
from fuzzer.strict import strict
from fuzzer.verification.scope import Scope


@dataclass(frozen=True)
class Row:
    inputs: list[float]
    """Flat and in the model's order, as it receives them. A gap is NaN."""
    outputs: list[float]
    """As the real runtime gave them."""
    named_inputs: dict[str, Any]
    """With categories by their names."""
    named_outputs: dict[str, Any]


@dataclass(frozen=True)
class Counterexample(Row):
    other: Row | None = None
    """For a two-copy property: the second row."""


@dataclass(frozen=True)
class Extreme:
    value: float | None
    """The most extreme output that was found; None if there was no time to find one."""
    bound: float
    """Proved: no output lies beyond it."""
    exact: bool
    """Whether only rounding lies between the two."""
    row: Row | None


@dataclass(frozen=True)
class Extremes:
    minimum: Extreme
    maximum: Extreme


@dataclass(frozen=True)
class ViolatingRange:
    box: dict[str, list[Any]]
    """For each feature, its least and greatest value (NaN if it has none), or its categories."""
    missing: list[str]
    """The features whose gap also belongs to the box."""
    condition: str
    """The box in the condition language, leaving out the features that it does not narrow."""
    share: float | None
    """Of random inputs in it that meet the condition, how many violate; None if none met it."""


@dataclass(frozen=True)
class Suggestion:
    condition: str
    """With this added to the condition, the property is proved."""
    keeps: float
    """The share of random inputs that meet the condition which also meet this."""


@dataclass(frozen=True)
class Verification:
    verdict: Outcome | None
    """None if only the extremes were asked for."""
    seconds: float
    """The work itself, after imports and loading."""
    oracle: str | None = None
    reason: str | None = None
    """Why it is unknown."""
    vacuous: bool = False
    """Whether no valid input meets the condition. The verdict is then unknown."""
    counterexample: Counterexample | None = None
    ranges: list[ViolatingRange] | None = None
    """If asked for: the property is proved everywhere outside these."""
    suggestions: list[Suggestion] = field(default_factory=list)
    extremes: dict[str, Extremes] | None = None
    """If asked for: by output."""
    notes: list[str] = field(default_factory=list)
    covers: Scope | None = None
    """The shapes and the runtime that the verdict, the ranges and the bounds are about."""
    fault: bool = False
    """Whether the runtime refuted a proof. Nothing is then claimed but the counterexample."""

    @property
    def has_proof(self) -> bool:
        return self.verdict == "holds" or bool(self.ranges or self.extremes)

    def to_json(self) -> dict[str, Any]:
        facts = asdict(self)
        if self.counterexample:
            other = facts["counterexample"].pop("other")
            if other:
                facts["counterexample"] |= {
                    "other": other["inputs"],
                    "other_outputs": other["outputs"],
                }
        if self.ranges is not None:
            facts["range_details"] = facts["ranges"]
            facts["ranges"] = [each.pop("box") for each in facts["range_details"]]
        return strict(facts)
