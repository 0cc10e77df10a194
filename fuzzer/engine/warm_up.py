"""One seed's run through a campaign's parts, before anything is searched or stored."""

from collections.abc import Sequence

import numpy as np

from fuzzer.engine.components import Components
from fuzzer.engine.evaluator import BatchEvaluator, Outcome
from fuzzer.objectives import pull_back
from fuzzer.objectives.protocols import Differentiable, NamesGoals, SeeksCoverage
from mutators.device import Batch, take_rows


def warm_up(components: Components) -> tuple[list[str], int]:
    """Give the names of the objective's goals, and the length of a coverage vector.

    It also has the runtimes trace what a search will call, which is no part of its time.
    """
    first = take_rows(components.context.seeds, slice(1))
    evaluator = BatchEvaluator(components, first, components.facts.of(np.zeros(1, int)))
    objective = components.objective
    with np.errstate(all="ignore"):
        outcome = evaluator.run(evaluator.centres)
        width = evaluator.vectors(outcome).shape[1]
        if components.harness.comparing:
            components.replayer.causes(first, 0)
        if isinstance(objective, Differentiable) and objective.has_gradients:
            cotangents = _first_cotangents(components, objective, outcome)
            pull_back(objective, components.model, outcome.batch, cotangents)
    if width and not components.context.gauge:
        components.new_index(width)  # A missing extra is said before anything is written.
    if isinstance(objective, NamesGoals):
        return list(objective.goal_names), width
    return [f"goal {goal}" for goal in range(outcome.distances.shape[1])], width


def _first_cotangents(
    components: Components, objective: Differentiable, outcome: Outcome
) -> Sequence[Batch]:
    """Give cotangents of the form that the attacks will pull back, if they all have one form."""
    if isinstance(objective, SeeksCoverage) and objective.gauge:
        neurons, is_paired = objective.gauge.neurons, objective.gauge.is_paired
        columns = neurons.columns[-1].stop if is_paired else neurons.count
        return [neurons.spread(np.zeros((1, columns)), outcome.results[0])]
    if components.traits.spans_magnitudes or not components.settings.guidance:
        return []
    return objective.cotangents(outcome.results, components.model.device.put(np.zeros(1, int)))
