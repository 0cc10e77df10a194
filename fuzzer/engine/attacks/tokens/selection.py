"""Choose the attacks on a domain's texts and token ids."""

from fuzzer.engine.attacks.tokens import SequenceAttack, has_token_slopes
from fuzzer.engine.attacks.tokens.climbing import HillClimb
from fuzzer.engine.attacks.tokens.hotflip import HotFlip, PromptSearch
from fuzzer.engine.attacks.tokens.typos import TypoSearch
from fuzzer.engine.components import Components
from fuzzer.objectives.protocols import HasShortcuts
from mutators.domain import TextDomain, TokenDomain


def sequence_attacks(components: Components) -> dict[str, type[SequenceAttack]]:
    """Give the attacks by name, the most promising first."""
    spaces = [each for each in components.domain.mutable if isinstance(each, TokenDomain)]
    texts = [each for each in spaces if isinstance(each, TextDomain)]
    objective, found = components.objective, dict[str, type[SequenceAttack]]()
    if isinstance(objective, HasShortcuts) and objective.shortcuts and spaces:
        found["gcg"] = PromptSearch
    if any(each.keeps_meaning or each.epsilon is not None for each in texts):
        found["typos"] = TypoSearch
    if not spaces or "gcg" in found or any(each.keeps_meaning for each in texts):
        return found
    if any(has_token_slopes(components, space.name) for space in spaces):
        return found | {"hotflip": HotFlip}
    return found | {"climb": HillClimb}
