"""One criterion on one model: what `fuzz coverage` measures, and what guides a campaign."""

import numpy as np

from fuzzer.criteria.criteria import CRITERIA, Criterion, Profile
from fuzzer.criteria.mcdc import Link, Paired
from fuzzer.criteria.neurons import Neurons
from fuzzer.options.criteria import PAIRED
from mutators.device import Batch

CoverageMap = Criterion | Paired
"""What has been covered so far."""


class CriterionCoverage:
    """A `Coverage` whose vectors are the neurons' values, or for MC/DC their pre-activations."""

    def __init__(self, name: str, neurons: Neurons, profile: Profile | None) -> None:
        self.name, self.neurons, self._profile = name, neurons, profile
        self.is_paired = name in PAIRED
        self.tensors = neurons.before if self.is_paired else neurons.after

    def vectors(self, tensors: Batch) -> np.ndarray:
        return self.neurons.inputs(tensors) if self.is_paired else self.neurons.values(tensors)

    def new_map(self) -> CoverageMap:
        neurons = self.neurons
        if not self.is_paired:
            return CRITERIA[self.name](neurons.hidden_columns, neurons.rules, self._profile)
        links = [
            Link(neurons.columns[source], neurons.columns[number], number)
            for number, layer in enumerate(neurons.layers)
            for source in layer.sources
        ]
        return Paired(self.name, links, neurons.rules)
