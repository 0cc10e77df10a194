"""What a campaign stores about itself, typed. docs/store.md describes its JSON.

To add a field, give it a default, which is then its value in older campaigns too. If those need
another value, say so in `fuzzer.record.migration`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from corpus.store import Store
from fuzzer.inputs.sizes import Sizes
from fuzzer.record.migration import migrated
from fuzzer.record.models import ModelEntry
from fuzzer.record.settings import Budget, Resources, Settings
from fuzzer.verification.scope import Scope

Json = dict[str, Any]
Ending = Literal["done", "executions", "time", "signal"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Record:
    # What the campaign was asked.
    created: str
    modelfuzz: str
    """The version that created it."""
    model: ModelEntry
    against: Sequence[ModelEntry] = ()
    settings: Settings
    budget: Budget
    resources: Resources = field(default_factory=Resources)
    domain: list[Json]
    """As `Domain.to_json` gives it."""
    domain_options: Json = field(default_factory=dict)
    """The options that shaped the domain, as they were given."""
    sizes: Sizes = field(default_factory=Sizes)
    """The axes that vary, and what became of each size."""
    modules: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each of the user's Python files, by name, the modules that it imports from beside it."""
    needs_trust: bool
    """Whether opening the campaign's models runs code."""
    inherited: int = 0
    """How many inputs it took over from a prior campaign."""
    head_start: bool = False
    """Whether it began with more than its seeds: by inheritance, or as a merge."""
    excerpt: bool = False
    """Whether it holds only findings and their seeds, as a bundle does."""
    baseline_reference: Json | None = None
    """A `fuzzer.reporting.baseline.verdict.Reference`."""

    # What the seeds showed.
    seeds: int
    accuracy: Json | None
    calibration: Json = field(default_factory=dict)
    goals: list[str]
    coverage_width: int
    is_test_set: bool = False
    """Whether the objective has no findings, and its result is the corpus."""
    ranked: bool = False
    """Whether findings are ordered by their margins."""

    # How far the search has come.
    steps: int = 0
    executions: int = 0
    inputs_tried: int = 0
    seconds: float = 0.0
    corpus_size: int = 0
    seeds_mutated: int = 0
    seeds_wrong: int = 0
    threshold: float = 0.0
    """The coverage distance beyond which a mutant is new."""
    coverage: Json | None = None
    stages: dict[str, int] = field(default_factory=dict)
    """The executions that each stage has had."""
    payoff: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each stage, its `executions`, the entries `admitted` and its `findings`."""
    searches: dict[str, Json] = field(default_factory=dict)
    """In a merge, the totals of each search that went into it."""
    ended_by: Ending | None = None
    """None while a search runs, and after it is killed."""

    # What it has learnt, beside its findings.
    sweep: Json | None = None
    largest_differences: dict[str, float] = field(default_factory=dict)
    seed_differences: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each quantity, how many of the unchanged seeds had each difference, to two digits."""
    uncompared: Sequence[str] = ()
    """The outputs that no verdict covers."""
    randomness: Sequence[str] = ()
    """A sentence for each model that is random."""
    accidents: dict[str, str] = field(default_factory=dict)
    """What the model did to its process, by cause."""
    fatal: bool = False
    """Whether a finding kills the model's process, which must therefore be isolated."""
    covers: Scope | None = None
    unproved: str = ""
    """Why an oracle last gave up on a seed."""
    false_proof: bool = False
    baseline: Json | None = None
    """The last verdict against the baseline, a `fuzzer.reporting.baseline.Comparison`."""

    @classmethod
    def of(cls, store: Store) -> "Record":
        """Read a store's record, whichever version wrote it."""
        meta = migrated(store)
        typed: Json = {
            "model": ModelEntry.from_json(meta),
            "against": list(map(ModelEntry.from_json, meta.get("against", ()))),
            "settings": Settings.from_json(meta["settings"]),
            "budget": Budget(**meta["budget"]),
            "sizes": Sizes.from_json(meta.get("sizes", {})),
            "resources": Resources(**meta.get("hosting", {})),
            "covers": meta.get("covers") and Scope(**meta["covers"]),
        }
        plain = {each.name: meta[each.name] for each in fields(cls) if each.name in meta}
        return cls(**plain | typed)

    def to_json(self) -> Json:
        plain = {each.name: getattr(self, each.name) for each in fields(self)}
        del plain["resources"]
        return plain | {
            **self.model.to_json(),
            "against": [each.to_json() | {"twin": each.twin} for each in self.against],
            "settings": self.settings.to_json(),
            "budget": asdict(self.budget),
            "sizes": self.sizes.to_json(),
            "hosting": asdict(self.resources),
            "covers": self.covers and asdict(self.covers),
        }

    def changes_from(self, stored: "Record") -> Json:
        """Return what to commit to a store that holds `stored`, so that it holds this record."""
        before = stored.to_json()
        return {key: value for key, value in self.to_json().items() if value != before[key]}
