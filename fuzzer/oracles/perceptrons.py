"""The oracle for scikit-learn's linear models and MLPs."""

from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from fuzzer.oracles import Answer, searched
from fuzzer.properties.formula import Claim
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.verification.deadline import Deadline
from fuzzer.verification.perceptrons.loading import load_perceptron
from fuzzer.verification.perceptrons.reading import Perceptron
from fuzzer.verification.perceptrons.search import Searcher
from fuzzer.verification.running import flat_outputs


class PerceptronBranch:
    def __init__(self) -> None:
        self._read: WeakKeyDictionary[Model, Perceptron] = WeakKeyDictionary()

    def prepare(self, model: Model, region: Region) -> None:
        if model not in self._read:
            self._read[model] = load_perceptron(model, Region.of(region.domain))

    def decide(self, model: Model, region: Region, claim: Claim, seconds: float) -> Answer:
        self.prepare(model, region)
        searcher = Searcher(
            self._read[model],
            lambda row: flat_outputs(model, region, row[None])[0],
            Deadline(seconds),
        )
        answer = searched(partial(searcher.find, region, claim.violation))
        return replace(answer, tightest=searcher.tightest)
