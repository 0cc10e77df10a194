"""Several criteria on one model, from one pass over the inputs."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from fuzzer.criteria.activations import Activations
from fuzzer.criteria.coverage import CoverageMap, CriterionCoverage
from fuzzer.criteria.criteria import Profile
from fuzzer.criteria.neurons import Neurons
from fuzzer.criteria.survey import Spool, count_clusters, profile_of, spread_radius, stream
from fuzzer.options.criteria import CLUSTERS, PAIRED, PROFILED, CoverageOptions
from fuzzer.targets.model import Model
from mutators.device import Batch


class Measurement:
    def __init__(
        self,
        model: Model,
        names: Sequence[str],
        rules: CoverageOptions,
        batch_size: int,
        *,
        keeps_values: bool,
        needs_neurons: bool,
    ) -> None:
        self.model, self.names, self._rules, self._size = model, names, rules, batch_size
        self._keeps_values = keeps_values
        self._has_neurons = needs_neurons or list(names) != [CLUSTERS]
        self._has_pairs = not set(names).isdisjoint(PAIRED)
        self._logits = Activations(model, ["logits"]) if CLUSTERS in names else None
        self._tensors = [*(self.neurons.after if self._has_neurons else ())]
        self._tensors += self.neurons.before if self._has_pairs else []
        self._tensors += self._logits.tensors if self._logits else []
        self.coverages: dict[str, CriterionCoverage] = {}
        self.maps: dict[str, CoverageMap] = {}
        self.clusters = 0

    @cached_property
    def neurons(self) -> Neurons:
        return Neurons(self.model, self._rules)

    def warm_up(self, row: Batch, profiled: bool) -> None:
        """Have the runtime trace its calls, which is part of loading."""
        for names in [
            self._tensors,
            *([self.neurons.after] if profiled and self._has_neurons else []),
        ]:
            next(stream(self.model, row, names, 1))

    def run(self, inputs: Batch, known: Batch | None) -> Iterator[np.ndarray]:
        """The neurons' values in each batch. `known` are the profiling inputs."""
        profile = None
        if known is not None and not set(self.names).isdisjoint(PROFILED):
            profile = profile_of(self.model, self.neurons, known, self._size)
        self.coverages = {
            n: CriterionCoverage(n, self.neurons, profile) for n in self.names if n != CLUSTERS
        }
        self.maps = {name: coverage.new_map() for name, coverage in self.coverages.items()}
        self.values, self._inputs, self._vectors = Spool(), Spool(), Spool()
        self.seen = Profile.empty(self.neurons.count if self._has_neurons else 0)
        for tensors in stream(self.model, inputs, self._tensors, self._size):
            if self._logits:
                vectors = self.model.device.fetch(self._logits.vectors(tensors))
                self._vectors.append(np.nan_to_num(vectors, posinf=0, neginf=0))
            if self._has_pairs:
                self._inputs.append(self.neurons.inputs(tensors))
            if self._has_neurons:
                yield self._add(self.neurons.values(tensors))

    def finish(self, radius: float | None) -> float | None:
        """The criteria that need all the inputs. Returns the radius of the clusters, if any."""
        if self._has_pairs:
            table = self._inputs.table()
            for name in (name for name in self.names if name in PAIRED):
                self.maps[name].add(table)
        if not self._logits:
            return None
        vectors = self._vectors.table()
        radius = spread_radius(vectors) if radius is None else radius
        self.clusters = count_clusters(vectors, radius)
        return radius

    def _add(self, values: np.ndarray) -> np.ndarray:
        self.seen = self.seen.including(values)
        for name in (name for name in self.maps if name not in PAIRED):
            self.maps[name].add(values)
        if self._keeps_values:
            self.values.append(values)
        return values
