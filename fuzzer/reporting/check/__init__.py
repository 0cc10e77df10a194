"""What `check` returns."""

from dataclasses import dataclass, is_dataclass
from fractions import Fraction
from typing import Any

from fuzzer.verification.timed.answers import Answer, Time


@dataclass(frozen=True)
class Check:
    seconds: float
    """Without start-up and reading."""
    results: list[Answer]

    @property
    def holds(self) -> bool:
        return all(answer.verdict == "holds" for answer in self.results)

    @property
    def errors(self) -> list[str]:
        """The faults met in the model or its queries."""
        return list(dict.fromkeys(str(answer.reason) for answer in self.results if answer.error))

    def to_json(self) -> dict[str, Any]:
        return _plain(self) | ({"error": self.errors[0]} if self.errors else {})


def plain_number(value: Time) -> int | float:
    return value.numerator if value.denominator == 1 else float(value)


def _plain(value: Any) -> Any:
    if isinstance(value, int | str):
        return value
    if isinstance(value, Fraction):
        return plain_number(value)
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    return _plain(vars(value)) if is_dataclass(value) else value
