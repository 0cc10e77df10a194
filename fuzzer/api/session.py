"""What `run`, `resume` and `reproduce` share."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.coverage.rules import PAIRED
from fuzzer.engine.parts import Parts, part_name
from fuzzer.engine.settings import Settings
from fuzzer.engine.trial import Trial
from fuzzer.errors import InputError
from fuzzer.objectives import pull_back
from fuzzer.objectives.aim import compares_outputs
from fuzzer.objectives.checks import Checklist
from fuzzer.objectives.exploration import Exploration
from fuzzer.targets import Options
from mutators.device import take_rows


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def target_options(
    settings: Settings, trust: bool, backend: str | None = None, imports: Any = ()
) -> Options:
    files = [Path(file) for file in listed(imports) or settings.imports]
    options = Options(settings.device, settings.threads, backend, trust, files, settings.gradients)
    steers = settings.guidance and compares_outputs(settings.objective)
    return replace(options, steers=steers, reads_text=settings.objective == "text")


def require_trust(settings: Settings, trust: bool, directory: Path) -> None:
    for file in settings.code_files():
        Options(trust=trust).require_trust(f"The campaign in {directory}", f"names {file}")


def objects_by_name(parts: Iterable[Any]) -> dict[str, Any]:
    objects: dict[str, Any] = {}
    for part in parts:
        if not isinstance(part, str) and objects.setdefault(part_name(part), part) is not part:
            raise InputError(
                f"Two parts are both called {part_name(part)}. Give each its own name."
            )
    return objects


def measure(parts: Parts) -> tuple[list[str], int]:
    """The names of the objective's goals, and the length of a coverage vector.

    It also has the runtimes trace what a search will call, which is no part of its time.
    """
    first = take_rows(parts.subject.seeds, slice(1))
    trial = Trial(parts, first, parts.facts.of(np.zeros(1, int)))
    objective = parts.objective
    with np.errstate(all="ignore"):
        outcome = trial.run(trial.centres)
        width = trial.vectors(outcome).shape[1]
        if isinstance(objective, Checklist):
            parts.replayer.causes(first, 0)
            if objective.has_slopes and parts.settings.guidance:
                goals = trial.device.put(np.zeros(1, int))
                pull_back(
                    objective, parts.model, outcome.batch, objective.slopes(outcome.results, goals)
                )
        elif isinstance(objective, Exploration) and objective.has_slopes:
            neurons, tensors = objective.neurons, outcome.results[0]
            columns = (
                neurons.columns[-1].stop if parts.settings.criterion in PAIRED else neurons.count
            )
            parts.model.pullback(outcome.batch, neurons.spread(np.zeros((1, columns)), tensors))
    if width and not parts.subject.gauge:
        parts.new_index(width)  # A missing extra is said before anything is written.
    numbered: Sequence[str] = [f"goal {goal}" for goal in range(outcome.distances.shape[1])]
    return list(getattr(objective, "goal_names", numbered)), width
