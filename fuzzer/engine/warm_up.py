"""One seed's run through a campaign's parts, before anything is searched or stored."""

from collections.abc import Sequence

import numpy as np

from fuzzer.criteria.options import PAIRED
from fuzzer.engine.components import Components
from fuzzer.engine.evaluator import BatchEvaluator
from fuzzer.objectives import pull_back
from fuzzer.objectives.checks import Checklist
from fuzzer.objectives.exploration import Exploration
from mutators.device import take_rows


def warm_up(components: Components) -> tuple[list[str], int]:
    """The names of the objective's goals, and the length of a coverage vector.

    It also has the runtimes trace what a search will call, which is no part of its time.
    """
    first = take_rows(components.context.seeds, slice(1))
    evaluator = BatchEvaluator(components, first, components.facts.of(np.zeros(1, int)))
    objective = components.objective
    with np.errstate(all="ignore"):
        outcome = evaluator.run(evaluator.centres)
        width = evaluator.vectors(outcome).shape[1]
        if isinstance(objective, Checklist):
            components.replayer.causes(first, 0)
            if objective.has_gradients and components.settings.guidance:
                goals = evaluator.device.put(np.zeros(1, int))
                pull_back(
                    objective,
                    components.model,
                    outcome.batch,
                    objective.cotangents(outcome.results, goals),
                )
        elif isinstance(objective, Exploration) and objective.has_gradients:
            neurons, tensors = objective.neurons, outcome.results[0]
            columns = (
                neurons.columns[-1].stop
                if components.settings.criterion in PAIRED
                else neurons.count
            )
            components.model.pullback(
                outcome.batch, neurons.spread(np.zeros((1, columns)), tensors)
            )
    if width and not components.context.gauge:
        components.new_index(width)  # A missing extra is said before anything is written.
    numbered: Sequence[str] = [f"goal {goal}" for goal in range(outcome.distances.shape[1])]
    return list(getattr(objective, "goal_names", numbered)), width
