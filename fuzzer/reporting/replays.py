"""What `reproduce` and `minimize` return, and its text."""

from dataclasses import asdict, dataclass
from typing import Any

from fuzzer.reporting.explanation import explanation
from fuzzer.reporting.results import Outcome
from fuzzer.reporting.text import grouped, id_list
from fuzzer.reporting.wording import aligned, counted

_FINDINGS_SHOWN = 20


@dataclass(frozen=True)
class Replay:
    id: str
    seed: int
    cause: str
    """As the campaign recorded it."""
    cause_now: str | None
    """None if the input no longer fails."""
    details: dict[str, Any]


@dataclass(frozen=True)
class Reproduction:
    replays: list[Replay]
    model: str
    same_model: bool
    differences: list[str]
    """How this runtime differs from the one on which the findings were made."""
    doubts: list[str]
    """The reasons for which no replay failing would be no answer."""

    @property
    def verdict(self) -> Outcome:
        is_open = self.doubts or (self.same_model and self.replays)
        return "fail" if self.reproduced else "undecided" if is_open else "pass"

    @property
    def total(self) -> int:
        return len(self.replays)

    @property
    def reproduced(self) -> int:
        return sum(replay.cause_now is not None for replay in self.replays)

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "total": self.total,
            "reproduced": self.reproduced,
        } | asdict(self)


@dataclass(frozen=True)
class Shrunk:
    id: str
    cause: str
    features: tuple[int, int]
    """How many differ from the seed: as it was found, and now."""
    change: tuple[float, float]


@dataclass(frozen=True)
class Minimization:
    findings: list[Shrunk]
    not_reproduced: list[str]
    """The ids of those that do not fail here, and so were left as they are."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def minimization_text(result: Minimization) -> str:
    table = [["Finding", "Features changed", "Change (L2)"]]
    for each in result.findings[:_FINDINGS_SHOWN]:
        table.append(
            [
                each.id,
                "{:,} to {:,}".format(*each.features),
                "{:.3g} to {:.3g}".format(*each.change),
            ]
        )
    lines = list(aligned(table)) if result.findings else []
    smaller = sum(
        each.change[0] != each.change[1] or len(set(each.features)) > 1 for each in result.findings
    )
    lines.append(
        f"{smaller:,} of {counted(len(result.findings), 'finding')} made smaller; "
        "the originals are kept."
    )
    if result.not_reproduced:
        lines.append(f"These do not fail here, and were left: {id_list(result.not_reproduced)}.")
    return "\n".join(lines)


def reproduction_text(result: Reproduction) -> str:
    lines = []
    if not result.same_model:
        lines += [
            f"{result.model} is another model than the campaign searched, or has changed since.",
            "",
        ]
    groups = grouped(result.replays, lambda replay: (replay.cause, replay.cause_now))
    for (cause, now), replays in groups.items():
        outcome = {None: "no longer fails", cause: "still fails"}.get(now, f"now fails at {now}")
        lines += [f"{cause}: {outcome}", *explanation(replays[0].details)]
        lines += [f"  Findings: {id_list([replay.id for replay in replays])}", ""]
    if result.differences:
        lines += ["The environment differs:", *(f"  {line}" for line in result.differences), ""]
    elif result.same_model and result.reproduced < result.total:
        lines += ["The model and the environment are as recorded: the model may be random.", ""]
    lines.append(f"{result.reproduced:,} of {counted(result.total, 'finding')} reproduced.")
    lines += (f"No answer: {doubt}" for doubt in result.doubts if not result.reproduced)
    return "\n".join(lines)
