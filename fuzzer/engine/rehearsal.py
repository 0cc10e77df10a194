"""One seed's run through a campaign's parts, before anything is searched or stored."""

from collections.abc import Sequence

import numpy as np

from fuzzer.coverage.rules import PAIRED
from fuzzer.engine.parts import Parts
from fuzzer.engine.trial import Trial
from fuzzer.objectives import pull_back
from fuzzer.objectives.checks import Checklist
from fuzzer.objectives.exploration import Exploration
from mutators.device import take_rows


def rehearse(parts: Parts) -> tuple[list[str], int]:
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
