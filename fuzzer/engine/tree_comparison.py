"""Prove that tree ensembles agree around each seed, or find where they do not."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fuzzer.engine.components import Components
from fuzzer.errors import InputError
from fuzzer.objectives.protocols import Agreeing
from fuzzer.oracles import HOLDS, TIMED_OUT, Answer
from fuzzer.properties.region import Region
from fuzzer.verification.deadline import Deadline, Undecided
from fuzzer.verification.trees.comparison import Comparison, Confirm
from fuzzer.verification.trees.loading import load_ensemble, rows_at_thresholds
from mutators.device import take_rows

_WHOLE_SHARE = 0.25
"""Of the time, for one proof that serves every seed."""
_ATTACKED_ROWS, _ATTACKED_NEAR_A_SEED = 1024, 64
_MOST_REPLAYS = 4


class TreeAgreement:
    def __init__(self, components: Components, objective: Agreeing, oracle: str) -> None:
        models = components.model, *components.context.others
        if oracle != "branch" or not all(each.target.traits.may_be_trees for each in models):
            raise InputError(
                "Only tree ensembles can be proved to agree, and only by --oracle branch. "
                "Remove --oracle, and the search will compare the models."
            )
        self._components, self._region = components, Region.of(components.domain)
        ensembles = [load_ensemble(model, self._region) for model in models]
        self._everywhere = TIMED_OUT
        try:
            self._comparisons = [
                Comparison(ensembles[first], ensembles[second], rule, self._region)
                for (first, second), rule in objective.agreements().items()
            ]
        except Undecided as why:
            raise InputError(f"No proof covers this comparison: {why}. Remove --oracle.") from None
        self._comparisons[0].compile(self._region)

    def decide(self, seeds: np.ndarray, seconds: float) -> Iterator[tuple[int, Answer]]:
        deadline = Deadline(seconds)
        if self._everywhere is TIMED_OUT:
            share = Deadline(seconds * _WHOLE_SHARE)
            self._everywhere = self._answer(self._region, int(seeds[0]), share, _ATTACKED_ROWS)
        for done, seed in enumerate(seeds.tolist()):
            region = self._region.around(take_rows(self._components.context.seeds, [seed]))
            answer = self._everywhere
            is_near = answer.input is not None and region.contains(answer.input[None])[0]
            if not (answer.verdict == "holds" or answer.is_fault or is_near):
                share = Deadline(deadline.left * min(1, 2 / (len(seeds) - done)))
                answer = self._answer(region, seed, share, _ATTACKED_NEAR_A_SEED)
            yield seed, answer

    def _answer(self, region: Region, seed: int, deadline: Deadline, attacks: int) -> Answer:
        confirm: Confirm = partial(self._confirmed, seed)
        answer = HOLDS
        for each in self._comparisons:
            try:
                deadline.check()
                if (row := each.find(region, confirm, deadline)) is not None:
                    return Answer("violated", row)
            except Undecided as why:
                is_late = str(why) == TIMED_OUT.reason
                answer = TIMED_OUT if is_late else Answer("unknown", reason=str(why))
        for each in self._comparisons if answer is HOLDS else ():
            rows = rows_at_thresholds(each.grid.ensemble, region, attacks)
            if (row := confirm(rows[region.contains(rows)])) is not None:
                return Answer("violated", row, is_fault=True)
        return answer

    def _confirmed(self, seed: int, rows: np.ndarray) -> np.ndarray | None:
        """Give the first row that fails when it is replayed alone."""
        replayer, batch = self._components.replayer, self._region.batch
        failed = rows[replayer.verdict(batch(rows), seed).failed] if len(rows) else rows
        replays = failed[:_MOST_REPLAYS]
        return next((row for row in replays if replayer.causes(batch(row[None]), seed)), None)
