"""The guided stages: lower one goal's distance from each parent, all parents at once."""

from dataclasses import dataclass

from fuzzer.engine.guided.boundary import BoundaryWalk
from fuzzer.engine.guided.covering import Crossing, Policy
from fuzzer.engine.guided.descent import ESTIMATE, GRADIENT, Descent, Effort
from fuzzer.engine.guided.signs import SignSteps
from fuzzer.engine.guided.squares import Squares
from fuzzer.engine.guided.walk import Walk
from fuzzer.engine.parts import Parts
from fuzzer.engine.quarry import POLICY
from fuzzer.objectives import Sloped
from fuzzer.objectives.checks import Checklist
from fuzzer.objectives.exploration import Exploration
from mutators.domain import Domain

_FULL_HOPE, _LITTLE_HOPE = 2.0, 0.1


@dataclass(frozen=True)
class Guide:
    """A stage, and how many inputs it tries for each parent."""

    walk: type[Walk]
    width: int
    """A batch holds one parent for this many rows."""
    least: int
    most: int
    hope: float = _FULL_HOPE
    """The share of the budget that it gets until it keeps stalling."""
    goals: int | None = None
    """It serves only the goals below this number."""
    opens: bool = False
    """Whether it has a turn with every seed before any other stage."""
    restarts: int = 1
    """Stalled parents are repeated, each from its own random start, up to this many rows."""


def guides(parts: Parts) -> dict[str, Guide]:
    domain, objective = parts.domain, parts.objective
    if not parts.settings.guidance or not domain.reaches.any():
        return {}
    has_floats = any(space.reach and not space.is_integer for space in domain.mutable)
    exact = has_floats and isinstance(objective, Sloped) and objective.has_slopes
    if isinstance(objective, Exploration):
        return _covering(objective, domain, exact)
    if domain.is_natural:
        return {}
    if not isinstance(objective, Checklist):
        return {stage: _descent(stage, parts) for stage in [GRADIENT] * exact + [ESTIMATE]}

    # These distances are roughly linear, so many cheap steps beat a few careful ones.
    found, plain = {}, len(objective.plain_goals)
    in_box = all(space.norm == "inf" for space in domain.mutable)
    if exact:
        found[GRADIENT] = Guide(
            SignSteps, 8, 8, 2 * SignSteps.MOST + 2, goals=plain, opens=True, restarts=64
        )
    if in_box:
        hope = _LITTLE_HOPE if exact else _FULL_HOPE
        found["squares"] = Guide(Squares, 8, 8, Squares.MOST + 3, hope, opens=not exact)
    if getattr(objective, "noise", None):
        found["boundary"] = Guide(BoundaryWalk, 32, BoundaryWalk.ROUND + 2, BoundaryWalk.MOST)
    is_rough = exact or (in_box and domain.size > Effort.of(ESTIMATE, parts).slope)
    return found | {ESTIMATE: _descent(ESTIMATE, parts, _LITTLE_HOPE if is_rough else _FULL_HOPE)}


def _covering(objective: Exploration, domain: Domain, exact: bool) -> dict[str, Guide]:
    found = {}
    is_single = bool(objective.gauge and not objective.gauge.is_paired)
    if not domain.is_natural and exact and is_single:
        found[GRADIENT] = Guide(SignSteps, 16, 8, 2 * SignSteps.MOST + 2)
    elif not domain.is_natural and exact:
        found["crossing"] = Guide(Crossing, 16, Crossing.MOST, Crossing.MOST)
    elif not domain.is_natural and is_single:
        found["squares"] = Guide(Squares, 32, 8, Squares.MOST + 3)
    if exact and is_single and any(space.image for space in domain.mutable):
        hope = _FULL_HOPE if domain.is_natural else _LITTLE_HOPE
        found[POLICY] = Guide(Policy, 32, Policy.MOST, Policy.MOST, hope)
    return found


def _descent(stage: str, parts: Parts, hope: float = _FULL_HOPE) -> Guide:
    effort = Effort.of(stage, parts)
    return Guide(
        Descent,
        effort.widest * (1 if hope == _FULL_HOPE else 4),
        effort.total(4),
        effort.total(),
        hope,
    )
