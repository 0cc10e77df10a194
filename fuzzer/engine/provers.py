"""Put each seed's question to an oracle, in the terms of the campaign's objective."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from fuzzer.engine.components import Components
from fuzzer.errors import InputError
from fuzzer.graph.forms import HasForms
from fuzzer.inputs.code import own_part
from fuzzer.objectives.protocols import Agreeing, KeepsClass, Obligation, Provable, WatchesRisks
from fuzzer.oracles import HOLDS, TIMED_OUT, Answer, Oracle
from fuzzer.oracles.audit import audited
from fuzzer.oracles.choice import choose_oracles
from fuzzer.processes.phases import phase
from fuzzer.properties.formula import Claim
from fuzzer.properties.language import parse_claims
from fuzzer.properties.region import Region
from fuzzer.properties.syntax import Text
from fuzzer.targets.model import Model
from fuzzer.verification.deadline import Deadline
from fuzzer.verification.running import names_of
from mutators.device import HOST, Batch, take_rows

_SAMPLES = 8


class Prover(Protocol):
    def decide(self, seeds: np.ndarray, seconds: float) -> Iterator[tuple[int, Answer]]:
        """Give each seed with its answer, as soon as that is known. `seconds` is for them all."""


@phase("Preparing the oracles")
def provers_for(components: Components) -> dict[str, Prover]:
    """Build a prover for each `--oracle`. `cert` comes first, as it is the cheapest."""
    settings, objective = components.settings, components.objective
    if settings.oracles and settings.precision:
        raise InputError("No oracle reasons about --precision. Remove one of the two options.")
    if settings.oracles and components.domain.is_natural:
        raise InputError(
            "No oracle knows which changes are natural. Remove --oracle, or --constraint."
        )
    provers: dict[str, Prover] = {}
    for name in sorted(dict.fromkeys(settings.oracles), key=lambda name: name != "cert"):
        own = own_part(name, components.context.objects, "decide")
        if isinstance(objective, WatchesRisks):
            if name != "cert":
                raise InputError(f"--objective nan has only --oracle cert. Remove {name}.")
            provers[name] = Finiteness(components, objective)
        elif (
            isinstance(objective, KeepsClass)
            and objective.classifier
            and isinstance(components.model.target, HasForms)
            and not components.model.target.traits.may_be_trees
            and not own
        ):
            provers[name] = _Robustness(components, objective, name)
        elif isinstance(objective, Agreeing):
            from fuzzer.engine.tree_comparison import TreeAgreement

            provers[name] = TreeAgreement(components, objective, name)
        elif isinstance(objective, Provable):
            provers[name] = _Claims(components, objective, own or name)
        else:
            raise InputError(
                "Oracles decide the objectives nan, misclassification and property, relations that "
                "are formulas, comparisons of trees, and an objective of your own with "
                "`obligations`. Remove --oracle."
            )
    return provers


def as_finding(components: Components, seed: int, row: np.ndarray) -> Batch:
    """Give a counterexample as a batch of one, as the domain would have it."""
    region, centre = Region.of(components.domain), take_rows(components.context.seeds, [seed])
    return components.domain.project(region.batch(row[None, : len(region.low)]), centre, HOST)


class _Robustness:
    """A network's class around many seeds at once."""

    def __init__(self, components: Components, objective: KeepsClass, name: str) -> None:
        from fuzzer.oracles.network_seeds import SeedOracle

        choose_oracles(name, components.model)  # It refuses a name that is none.
        self._components, self._objective, self._name = components, objective, name
        samples = take_rows(components.context.seeds, slice(_SAMPLES))
        self._oracle = SeedOracle(
            components.model,
            components.domain,
            samples,
            components.settings.threads,
            objective.classifier,
        )

    def decide(self, seeds: np.ndarray, seconds: float) -> Iterator[tuple[int, Answer]]:
        components, facts = self._components, self._components.facts.of(seeds)
        assert facts and self._objective.classifier

        def accept(row: int, point: np.ndarray) -> bool:
            return bool(
                components.replayer.causes(as_finding(components, seeds[row], point), seeds[row])
            )

        labels, rows = (
            facts[self._objective.classifier.name][:, 0],
            take_rows(components.context.seeds, seeds),
        )
        answers = self._oracle.decide(
            rows, labels, self._name, seconds, self._objective.target, accept
        )
        return ((int(seeds[row]), answer) for row, answer in answers)


class _Claims:
    """Ask any oracle for the objective's obligations, one seed at a time."""

    def __init__(self, components: Components, objective: Provable, choice: str | Oracle) -> None:
        self._components, self._objective = components, objective
        self._region, self._oracles = Region.of(components.domain), {}
        # What has no formula, and a model that cannot be read, is refused before the search starts.
        for model in dict.fromkeys(model for model, _ in self._claims(self._obligations(0))):
            self._oracles[model] = choose_oracles(choice, model, components.settings.threads)
            self._oracles[model].prepare(model, self._region)

    def decide(self, seeds: np.ndarray, seconds: float) -> Iterator[tuple[int, Answer]]:
        deadline, asked, answer = Deadline(seconds), None, TIMED_OUT
        for done, seed in enumerate(seeds.tolist()):
            if not deadline.left:
                yield seed, TIMED_OUT
                continue
            region = self._region.around(take_rows(self._components.context.seeds, [seed]))
            box = region.low.tobytes() + region.high.tobytes() + region.missing.tobytes()
            obligations = self._obligations(seed)
            # With no ball and nothing frozen, every seed may ask the same.
            if region.balls or asked != (box, obligations):
                share = Deadline(deadline.left * min(1, 2 / (len(seeds) - done)))
                asked, answer = (box, obligations), self._answer(region, obligations, share)
            yield seed, answer

    def _answer(
        self, region: Region, obligations: Sequence[Obligation], deadline: Deadline
    ) -> Answer:
        answer = HOLDS if obligations else Answer("unknown", reason="there is nothing to prove")
        for model, claim in self._claims(obligations):
            question = model, self._for_claim(region, claim), claim
            found = audited(*question, self._oracles[model].decide(*question, deadline.left))
            if found.verdict == "violated":
                return found
            answer = answer if found.verdict == "holds" else found
        return answer

    def _for_claim(self, region: Region, claim: Claim) -> Region:
        """Give the region in which a claim has to hold.

        In a campaign, a pair's other row may hold any value of the varied features.
        """
        if not claim.varied:
            return region
        is_varied = np.isin(np.arange(len(region.low)), claim.varied)
        low, high = (
            np.where(is_varied, getattr(self._region, end), getattr(region, end))
            for end in ("low", "high")
        )
        return replace(region, low=low, high=high, balls=()).doubled(claim.varied)

    def _obligations(self, seed: int) -> Sequence[Obligation]:
        return self._objective.obligations(self._components.facts.of(np.array([seed])))

    def _claims(self, obligations: Sequence[Obligation]) -> Iterator[tuple[Model, Claim]]:
        for each in obligations:
            model = each.model or self._components.model
            if isinstance(each.claim, Claim):
                yield model, each.claim
                continue
            names = names_of(model, self._components.domain)
            for claim in parse_claims(Text(each.claim, "The objective's obligation"), names):
                yield model, claim


class Finiteness:
    """Interval bounds, over the whole domain and then around each seed."""

    def __init__(self, components: Components, objective: WatchesRisks) -> None:
        from fuzzer.verification.finite import FinitenessProver
        from fuzzer.verification.finite.tokens import enclosing_region, has_tokens

        self._components, self._risks = components, objective.risks
        self._has_tokens = has_tokens(components.domain)
        self._region = (enclosing_region if self._has_tokens else Region.of)(components.domain)
        self._prover = FinitenessProver(
            components.model, take_rows(components.context.seeds, slice(_SAMPLES))
        )
        self._everywhere = self._prover.over(self._region, self._risks)
        self.safe_goals: dict[int, list[int]] = {}
        """By seed, once it has its answer: the risky operations that need no search."""

    def decide(self, seeds: np.ndarray, seconds: float) -> Iterator[tuple[int, Answer]]:
        deadline = Deadline(seconds)
        is_narrower = not self._has_tokens and any(
            s.epsilon is not None or not s.varies for s in self._components.domain.inputs
        )
        for seed in seeds.tolist():
            result = self._everywhere
            if is_narrower and not result.is_finite and result.refutation is None:
                if not deadline.left:
                    yield seed, TIMED_OUT
                    continue
                result = self._prover.over(self._around(seed), self._risks)
            if (row := result.refutation) is not None:
                is_near = not self._has_tokens and self._around(seed).contains(row[None])[0]
                yield seed, Answer("violated" if is_near else "unknown", row, is_fault=True)
                continue
            self.safe_goals = {
                seed: [
                    n for n, turns in enumerate(self._risks.pursued) if turns[0].op in result.safe
                ]
            }
            yield seed, HOLDS if result.is_finite else Answer("unknown", reason=result.reason)

    def _around(self, seed: int) -> Region:
        return self._region.around(take_rows(self._components.context.seeds, [seed]))
