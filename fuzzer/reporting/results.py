"""A campaign's summary. `to_json` is what the command prints with --json."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fuzzer.reporting.baseline import Comparison
from fuzzer.verification.scope import Scope

if TYPE_CHECKING:
    from corpus.schema import Finding

Outcome = Literal["pass", "fail", "undecided"]


def fails_unchanged(finding: "Finding", seeds: int) -> bool:
    """Whether its seed fails as it is. A worse mutant may have taken the seed's place since."""
    return finding.parent is None or finding.executions <= seeds


@dataclass(frozen=True)
class SeedCounts:
    total: int
    broken: int
    proved: int
    open: int
    wrong: int
    """Those that the model got wrong as they are, and so were not searched."""


@dataclass(frozen=True)
class Summary:
    directory: Path
    objective: str
    is_test_set: bool
    """Whether the objective has no findings, and its result is the corpus."""
    executions: int
    seconds: float
    """Search time, without start-up."""
    corpus_size: int
    seeds: SeedCounts
    proved: list[int]
    """The seeds around which an oracle proved that no input fails."""
    unproved: str | None
    """Why an oracle gave up on a seed, if one did."""
    covers: Scope | None
    """The shapes and the runtime that the proofs are about, if there are any."""
    findings: "list[Finding]"
    """In the order in which they were first found, or if `ranked`, the worst first."""
    ranked: bool
    unchanged_seeds: dict[str, int] | None
    """With another model: how many `seeds` were compared as they are, and how many `differing`."""
    largest_differences: dict[str, float]
    """For each output's numbers, and each other quantity that is compared, the largest seen."""
    seed_differences: dict[str, dict[str, float]]
    """The same over the unchanged `seeds`, to two digits: the `median`, `p90` and `worst`."""
    sizes: dict[str, Any] | None
    """If any vary: the `axes`, and the other sizes that were `tried`, `refused` and `untried`."""
    sweep: dict[str, Any] | None
    """For each of the `steps`, the `failures` among the `seeds` of each of the `classes`."""
    coverage: dict[str, Any] | None
    """If a `criterion` guides it: the targets `covered` of a `total`, and those `by_seeds`."""
    unmutated_seeds: int
    unexplained: list[str]
    """What the model did to its process, where no single input was found that does it again."""
    doubts: list[str]
    """The reasons for which finding nothing would be no answer."""
    threshold: float | None
    """The coverage distance beyond which a mutant is new; None with coverage off."""
    stages: dict[str, int]
    """The executions that each mutator and guided stage has had."""
    accuracy: dict[str, Any] | None
    """On the labelled seeds: `seeds`, and `correct` (a share) or `mean_error`."""
    needs_trust: bool
    """Whether reopening the campaign runs code, and so takes --trust."""
    warnings: list[str]
    baseline: Comparison | None
    """How it compares with the campaign that it was given as its baseline."""
    report: Path | None
    """The campaign's HTML report, if it has one."""

    @property
    def verdict(self) -> Outcome:
        """What the exit code, the JUnit file and the report all say."""
        has_failed = self.baseline.verdict == "fail" if self.baseline else bool(self.findings)
        is_open = self.doubts or (self.baseline and self.baseline.verdict == "undecided")
        return "fail" if has_failed else "undecided" if is_open else "pass"

    def to_json(self) -> dict[str, Any]:
        shown = ("id", "seed", "cause", "executions", "seconds", "stage", "change", "shapes")
        findings = [
            {key: getattr(finding, key) for key in shown} | {"source": None} | finding.details
            for finding in self.findings
        ]
        plain = {name: value for name, value in vars(self).items() if name != "is_test_set"}
        return plain | {
            "verdict": self.verdict,
            "directory": str(self.directory),
            "seeds": {key: n for key, n in asdict(self.seeds).items() if n or key != "wrong"},
            "covers": self.covers and asdict(self.covers),
            "findings": findings,
            "baseline": self.baseline and asdict(self.baseline),
            "report": self.report and str(self.report),
        }
