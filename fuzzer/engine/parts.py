"""Turn settings into the parts that a search is made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from corpus.novelty import INDEXES, ExactIndex, Index
from corpus.schedulers import SCHEDULERS, Scheduler
from fuzzer.coverage import Coverage
from fuzzer.coverage.activations import Activations
from fuzzer.engine.settings import Settings
from fuzzer.errors import InputError, as_input_error, unknown_name
from fuzzer.inputs.code import import_name, split_name
from fuzzer.objectives import Objective
from fuzzer.objectives.nan import NonFinite
from fuzzer.targets.model import Model
from mutators import Mutator, built_in_mutators
from mutators.domain import Domain

OBJECTIVES = {"nan": lambda model, settings: NonFinite(model, settings.gradients)}

_INPUT_NUMBERS = 1 << 21  # Per batch: it stays in the cache while it is mutated and run.
_ACTIVATIONS = 1 << 25  # Per batch: a step stays short, so a stop is prompt.
_MOST_ACTIVATIONS = 1 << 29  # Per batch: 2 GiB, were they all held at once.
_LOOPED_BATCH = 256
_GPU_FACTOR = 16
_CORPUS_BYTES = 2 << 30


@dataclass(frozen=True)
class Parts:
    settings: Settings
    model: Model
    domain: Domain
    objective: Objective
    coverage: Coverage | None
    mutators: Mapping[str, Mutator]
    scheduler: Scheduler

    @property
    def batch_size(self) -> int:
        """From sizes alone, never from timing, so that a campaign repeats exactly."""
        features = sum(space.size for space in self.domain.inputs)
        rows = min(_INPUT_NUMBERS // features, _ACTIVATIONS // self.model.activations, 4096)
        if self.model.target.environment["device"] == "gpu":
            rows *= _GPU_FACTOR
        rows = min(rows, self.model.target.traits.largest_batch or rows)
        if not self.model.batched:
            rows = min(rows, _LOOPED_BATCH)
        least = max(1, min(8, _MOST_ACTIVATIONS // self.model.activations))
        return self.settings.batch_size or 1 << max(rows, least).bit_length() - 1

    @property
    def max_corpus(self) -> int:
        """The most entries beyond the seeds."""
        if self.settings.max_corpus is not None:
            return self.settings.max_corpus
        row_bytes = sum(4 * space.size for space in self.domain.inputs)
        return min(1_000_000, _CORPUS_BYTES // row_bytes)

    def new_index(self, width: int) -> Index:
        if not self.model.device.is_host:
            return ExactIndex(width, self.model.device.put)
        remedy = f"Install modelfuzz with its `{self.settings.index}` extra."
        with as_input_error(f"--index {self.settings.index} is not available", remedy, ImportError):
            return INDEXES[self.settings.index](width)


def assemble(settings: Settings, model: Model, domain: Domain, objects: Mapping[str, Any]) -> Parts:
    coverage = None
    if list(settings.coverage) != ["none"]:
        own = _own_part(settings.coverage[0], objects, "vectors")
        coverage = own or Activations(model, settings.coverage)
    known = built_in_mutators(domain)
    mutators = {
        name: _own_part(name, objects) or _built_in("mutator", name, known)
        for name in settings.mutators or known
    }
    scheduler = _own_part(settings.scheduler, objects)
    scheduler = scheduler or _built_in("scheduler", settings.scheduler, SCHEDULERS)
    objective = build_objective(settings, model, objects)
    return Parts(settings, model, domain, objective, coverage, mutators, scheduler)


def build_objective(settings: Settings, model: Model, objects: Mapping[str, Any]) -> Objective:
    own = _own_part(settings.objective, objects, "judge")
    return own or _built_in("objective", settings.objective, OBJECTIVES)(model, settings)


def part_name(part: Any) -> str:
    """What the settings record for a part, whatever the working directory is later."""
    if not isinstance(part, str):
        return f"<{getattr(part, '__name__', type(part).__name__)}>"
    split = split_name(part)
    return f"{split[0].resolve()}:{split[1]}" if split else part


def _built_in(role: str, name: str, known: Mapping[str, Any]) -> Any:
    if name not in known:
        raise unknown_name(role, name, [*known, "FILE.py:NAME"])
    return known[name]


def _own_part(name: str, objects: Mapping[str, Any], method: str = "__call__") -> Any:
    if split := split_name(name):
        part = import_name(*split)
    elif name.startswith("<"):
        if name not in objects:
            raise InputError(
                f"This campaign uses the Python object {name}. Pass it again in `parts`."
            )
        part = objects[name]
    else:
        return None
    part = part() if isinstance(part, type) else part
    if not hasattr(part, method):
        raise InputError(f"{name} has no `{method}` method. Check the name.")
    return part
