"""Choose the attacks on a domain's texts and token ids."""

from fuzzer.engine.attacks.tokens import SequenceAttack
from fuzzer.engine.attacks.tokens.climbing import HillClimb
from fuzzer.engine.attacks.tokens.typos import TypoSearch
from fuzzer.engine.components import Components
from mutators.domain import TextDomain, TokenDomain


def sequence_attacks(components: Components) -> dict[str, type[SequenceAttack]]:
    """Give the attacks by name, the most promising first."""
    spaces = [each for each in components.domain.mutable if isinstance(each, TokenDomain)]
    texts = [each for each in spaces if isinstance(each, TextDomain)]
    found: dict[str, type[SequenceAttack]] = {}
    if any(each.keeps_meaning or each.epsilon is not None for each in texts):
        found["typos"] = TypoSearch
    if spaces and not any(each.keeps_meaning for each in texts):
        found["climb"] = HillClimb
    return found
