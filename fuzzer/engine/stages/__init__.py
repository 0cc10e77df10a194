"""The guided stages: lower one goal's distance from each parent, all parents at once."""

from dataclasses import dataclass

from fuzzer.engine.components import Components
from fuzzer.engine.stages.boundary import BoundaryWalk
from fuzzer.engine.stages.coverage_goals import POLICY
from fuzzer.engine.stages.covering import Crossing, Policy
from fuzzer.engine.stages.descent import ESTIMATE, GRADIENT, Descent, Effort
from fuzzer.engine.stages.pgd import PGD
from fuzzer.engine.stages.square_attack import SquareAttack
from fuzzer.engine.stages.walk import Walk
from fuzzer.objectives import Differentiable
from fuzzer.objectives.checks import Checklist
from fuzzer.objectives.exploration import Exploration
from mutators.domain import Domain

_FULL_PRIOR, _LOW_PRIOR = 2.0, 0.1


@dataclass(frozen=True)
class Guide:
    """A stage, and how many inputs it tries for each parent."""

    walk: type[Walk]
    width: int
    """A batch holds one parent for this many rows."""
    least: int
    most: int
    prior: float = _FULL_PRIOR
    """The share of the budget that it gets until it keeps stalling."""
    goals: int | None = None
    """It serves only the goals below this number."""
    opens: bool = False
    """Whether it has a turn with every seed before any other stage."""
    restarts: int = 1
    """Stalled parents are repeated, each from its own random start, up to this many rows."""


def guides(components: Components) -> dict[str, Guide]:
    domain, objective = components.domain, components.objective
    if not components.settings.guidance or not domain.reaches.any():
        return {}
    has_floats = any(space.reach and not space.is_integer for space in domain.mutable)
    exact = has_floats and isinstance(objective, Differentiable) and objective.has_gradients
    if isinstance(objective, Exploration):
        return _covering(objective, domain, exact)
    if domain.is_natural:
        return {}
    if not isinstance(objective, Checklist):
        return {stage: _descent(stage, components) for stage in [GRADIENT] * exact + [ESTIMATE]}

    # These distances are roughly linear, so many cheap steps beat a few careful ones.
    found, plain = {}, len(objective.plain_goals)
    in_box = all(space.norm == "inf" for space in domain.mutable)
    if exact:
        found[GRADIENT] = Guide(PGD, 8, 8, 2 * PGD.MOST + 2, goals=plain, opens=True, restarts=64)
    if in_box:
        prior = _LOW_PRIOR if exact else _FULL_PRIOR
        found["squares"] = Guide(SquareAttack, 8, 8, SquareAttack.MOST + 3, prior, opens=not exact)
    if getattr(objective, "noise", None):
        found["boundary"] = Guide(BoundaryWalk, 32, BoundaryWalk.ROUND + 2, BoundaryWalk.MOST)
    is_rough = exact or (in_box and domain.size > Effort.of(ESTIMATE, components).slope)
    return found | {
        ESTIMATE: _descent(ESTIMATE, components, _LOW_PRIOR if is_rough else _FULL_PRIOR)
    }


def _covering(objective: Exploration, domain: Domain, exact: bool) -> dict[str, Guide]:
    found = {}
    is_single = bool(objective.gauge and not objective.gauge.is_paired)
    if not domain.is_natural and exact and is_single:
        found[GRADIENT] = Guide(PGD, 16, 8, 2 * PGD.MOST + 2)
    elif not domain.is_natural and exact:
        found["crossing"] = Guide(Crossing, 16, Crossing.MOST, Crossing.MOST)
    elif not domain.is_natural and is_single:
        found["squares"] = Guide(SquareAttack, 32, 8, SquareAttack.MOST + 3)
    if exact and is_single and any(space.image for space in domain.mutable):
        prior = _FULL_PRIOR if domain.is_natural else _LOW_PRIOR
        found[POLICY] = Guide(Policy, 32, Policy.MOST, Policy.MOST, prior)
    return found


def _descent(stage: str, components: Components, prior: float = _FULL_PRIOR) -> Guide:
    effort = Effort.of(stage, components)
    return Guide(
        Descent,
        effort.widest * (1 if prior == _FULL_PRIOR else 4),
        effort.total(4),
        effort.total(),
        prior,
    )
