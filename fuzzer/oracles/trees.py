"""The oracles for tree ensembles."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from fuzzer.oracles import HOLDS, Answer, Minimum, searched
from fuzzer.properties.formula import Claim, Formula, Sum
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.verification.deadline import Deadline, Undecided
from fuzzer.verification.running import flat_outputs
from fuzzer.verification.trees.branch import Brancher
from fuzzer.verification.trees.ensemble import Ensemble
from fuzzer.verification.trees.grid import Grid
from fuzzer.verification.trees.labels import in_own_order, renumbered
from fuzzer.verification.trees.loading import load_ensemble, sparse_doubt

_ENSEMBLES: WeakKeyDictionary[Model, Ensemble] = WeakKeyDictionary()
_DOUBTS: WeakKeyDictionary[Model, str] = WeakKeyDictionary()


class TreeBranch:
    def __init__(self) -> None:
        self._grids: dict[tuple[Ensemble, tuple[int, ...]], Grid] = {}

    def prepare(self, model: Model, region: Region) -> None:
        self._brancher(model, region, np.inf).compile(region)

    def decide(self, model: Model, region: Region, claim: Claim, seconds: float) -> Answer:
        brancher = self._brancher(model, region, seconds)
        violation = renumbered(claim.violation, brancher.grid.ensemble)
        answer = _answer(model, region, partial(brancher.find, region, violation))
        return replace(answer, tightest=brancher.nearest_misses(region, violation))

    def minimise(
        self, model: Model, region: Region, condition: Formula, term: Sum, seconds: float
    ) -> Minimum | None:
        if _sparse_doubt(model, region):
            return None
        ensemble = _ensemble(model, region)
        condition, term = renumbered(condition, ensemble), renumbered(term, ensemble)
        try:
            found = self._brancher(model, region, seconds).minimum(region, condition, term)
        except Undecided:
            return None
        return found and Minimum(*found)

    def _brancher(self, model: Model, region: Region, seconds: float) -> Brancher:
        key = _ensemble(model, region), region.varied
        if key not in self._grids:
            self._grids[key] = Grid(key[0], Region.of(region.domain).doubled(region.varied))
        return Brancher(self._grids[key], partial(_run, model, region), Deadline(seconds))


class TreeSmt:
    def prepare(self, model: Model, region: Region) -> None:
        _ensemble(model, region)

    def decide(self, model: Model, region: Region, claim: Claim, seconds: float) -> Answer:
        from fuzzer.verification.trees.smt import find

        ensemble, run = _ensemble(model, region), partial(_run, model, region)
        violation = renumbered(claim.violation, ensemble)
        return _answer(
            model, region, partial(find, ensemble, region, violation, run, Deadline(seconds))
        )


def _ensemble(model: Model, region: Region) -> Ensemble:
    if model not in _ENSEMBLES:
        _ENSEMBLES[model] = load_ensemble(model, Region.of(region.domain))
    return _ENSEMBLES[model]


def _run(model: Model, region: Region, row: np.ndarray) -> np.ndarray:
    return in_own_order(flat_outputs(model, region, row[None])[0], _ensemble(model, region))


def _answer(model: Model, region: Region, find: Callable[[], np.ndarray | None]) -> Answer:
    if (answer := searched(find)) is HOLDS and (doubt := _sparse_doubt(model, region)):
        return Answer("unknown", reason=doubt, is_final=True)
    return answer


def _sparse_doubt(model: Model, region: Region) -> str:
    if model not in _DOUBTS:
        whole = Region.of(region.domain)
        _DOUBTS[model] = sparse_doubt(_ensemble(model, region), whole)
    return _DOUBTS[model]
