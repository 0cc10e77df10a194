"""Choose the attacks that suit an objective, a model and a domain, and size their steps."""

from dataclasses import dataclass

from fuzzer.engine.attacks import Attack
from fuzzer.engine.attacks.boundary import BoundaryWalk
from fuzzer.engine.attacks.covering import POLICY, Crossing, Policy
from fuzzer.engine.attacks.descent import ESTIMATE, GRADIENT, Descent, Effort
from fuzzer.engine.attacks.pgd import PGD
from fuzzer.engine.attacks.square_attack import SquareAttack
from fuzzer.engine.attacks.tokens.selection import sequence_attacks
from fuzzer.engine.components import Components
from fuzzer.objectives.protocols import Differentiable, HasBoundary, SeeksCoverage
from mutators.domain import Domain

_FULL_PRIOR, _LOW_PRIOR = 2.0, 0.1
_LASTING_PRIOR = 2.5


@dataclass(frozen=True)
class AttackSpec:
    """An attack, and how many inputs it tries for each parent."""

    attack: type[Attack]
    width: int
    """A batch holds one parent for this many rows."""
    least: int
    most: int
    prior: float = _FULL_PRIOR
    """The share of the budget that it gets until it keeps stalling."""
    goals: int | None = None
    """It serves only the goals below this number."""
    opens: bool = False
    """Whether it has a turn with every seed before any other attack."""
    restarts: int = 1
    """Stalled parents are repeated, each from its own random start, up to this many rows."""
    persists: float = 0.0
    """The share that it keeps, however it stalls, once some seed has failed. With any, the closest
    seeds get the most turns."""

    def parents_in(self, batch_size: int) -> int:
        return max(1, batch_size // self.width)


def attacks_for(components: Components) -> dict[str, AttackSpec]:
    """Give the attacks under the names that a campaign's statistics show."""
    if not components.settings.guidance:
        return {}
    for_numbers = _for_numbers(components) if components.domain.reaches.any() else {}
    return for_numbers | _for_sequences(components, opens=not for_numbers)


def _for_sequences(components: Components, opens: bool) -> dict[str, AttackSpec]:
    if isinstance(components.objective, SeeksCoverage):
        return {}
    found: dict[str, AttackSpec] = {}
    for name, attack in sequence_attacks(components).items():
        most, is_first = max(attack.EFFORTS) + 1, opens and not found
        prior = attack.PRIOR if is_first else _FULL_PRIOR
        found[name] = AttackSpec(attack, components.batch_size, 8, most, prior, opens=is_first)
    return found


def _for_numbers(components: Components) -> dict[str, AttackSpec]:
    domain, objective = components.domain, components.objective
    takes_bytes = components.model.target.traits.derives_gradients
    has_slopes = any(
        space.reach and (not space.is_integer or (takes_bytes and space.dtype == "uint8"))
        for space in domain.mutable
    )
    exact = has_slopes and isinstance(objective, Differentiable) and objective.has_gradients
    if isinstance(objective, SeeksCoverage):
        return _covering(objective, domain, exact)
    if domain.is_natural:
        return {}
    if components.traits.spans_magnitudes:
        found = {GRADIENT: _descent(GRADIENT, components)} if exact else {}
        is_rough = exact and domain.size > Effort.of(ESTIMATE, components).slope
        prior = _LOW_PRIOR if is_rough else _FULL_PRIOR
        return found | {ESTIMATE: _descent(ESTIMATE, components, prior)}
    return _for_linear_distances(components, exact)


def _for_linear_distances(components: Components, exact: bool) -> dict[str, AttackSpec]:
    """Choose attacks of many cheap steps, which here beat a few careful ones."""
    domain, objective, found = components.domain, components.objective, {}
    twins = objective if isinstance(objective, HasBoundary) else None
    in_box = all(space.norm == "inf" for space in domain.mutable)
    lasting = _LASTING_PRIOR if exact and not twins else 0.0
    if exact:
        goals, most = len(twins.plain_goals) if twins else None, 2 * PGD.MOST + 2
        found[GRADIENT] = AttackSpec(
            PGD, 8, PGD.LEAST, most, goals=goals, opens=True, restarts=64, persists=lasting
        )
    if in_box:
        most, prior = SquareAttack.MOST + 3, _LOW_PRIOR if exact else _FULL_PRIOR
        found["squares"] = AttackSpec(
            SquareAttack, 8, 8, most, prior, opens=not exact, persists=lasting
        )
    if twins and twins.noise:
        found["boundary"] = AttackSpec(BoundaryWalk, 32, BoundaryWalk.ROUND + 2, BoundaryWalk.MOST)
    is_rough = exact or (in_box and domain.size > Effort.of(ESTIMATE, components).slope)
    found[ESTIMATE] = _descent(ESTIMATE, components, _LOW_PRIOR if is_rough else _FULL_PRIOR)
    return found


def _covering(objective: SeeksCoverage, domain: Domain, exact: bool) -> dict[str, AttackSpec]:
    found = {}
    is_single = bool(objective.gauge and not objective.gauge.is_paired)
    if not domain.is_natural and exact and is_single:
        found[GRADIENT] = AttackSpec(PGD, 16, 8, 2 * PGD.MOST + 2)
    elif not domain.is_natural and exact:
        found["crossing"] = AttackSpec(Crossing, 16, Crossing.MOST, Crossing.MOST)
    elif not domain.is_natural and is_single:
        found["squares"] = AttackSpec(SquareAttack, 32, 8, SquareAttack.MOST + 3)
    if exact and is_single and any(space.image for space in domain.mutable):
        prior = _FULL_PRIOR if domain.is_natural else _LOW_PRIOR
        found[POLICY] = AttackSpec(Policy, 32, Policy.MOST, Policy.MOST, prior)
    return found


def _descent(name: str, components: Components, prior: float = _FULL_PRIOR) -> AttackSpec:
    effort = Effort.of(name, components)
    width = effort.widest * (1 if prior == _FULL_PRIOR else 4)
    return AttackSpec(Descent, width, effort.total(1), effort.total(), prior)
