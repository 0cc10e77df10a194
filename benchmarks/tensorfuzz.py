"""The baseline: TensorFuzz's loop as Odena et al. describe it, one mutant at a time."""

import math
import time
from dataclasses import dataclass

import numpy as np
from pyflann_ibeis import FLANN

MUTANTS = 100
SIGMA = 0.2
SQUARED_THRESHOLD = 1.0
REBUILD_EVERY = 50


@dataclass
class Element:
    data: np.ndarray
    coverage: np.ndarray
    parent: "Element | None" = None


class Corpus:
    def __init__(self, elements):
        self.elements = elements
        self._flann = FLANN()
        self._rebuild()

    def _rebuild(self):
        vectors = np.vstack([element.coverage for element in self.elements])
        self._flann.build_index(vectors, algorithm="kdtree", cores=1)
        self._recent = []

    def sample(self, generator):
        choices = [*self.elements[-5:], self.elements[generator.integers(len(self.elements))]]
        return choices[generator.integers(len(choices))]

    def add_if_new(self, element):
        _, indexed = self._flann.nn_index(element.coverage[None], 1, algorithm="kdtree", cores=1)
        # The index does not know of the additions since it was built.
        recent = [np.sum(np.square(element.coverage - other)) for other in self._recent]
        if min([indexed[0], *recent]) > SQUARED_THRESHOLD:
            self.elements.append(element)
            self._recent.append(element.coverage)
            if len(self._recent) >= REBUILD_EVERY:
                self._rebuild()


def fuzz(forward, seeds, low, high, seconds, seed=0, most=math.inf):
    """`forward` gives each input's coverage vector and output. Returns executions and seconds."""
    generator = np.random.default_rng(seed)
    corpus = Corpus([Element(*pair) for pair in zip(seeds, forward(seeds)[0], strict=True)])
    executions, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds and executions < most:
        parent = corpus.sample(generator)
        noise = generator.normal(0, SIGMA, (MUTANTS, *parent.data.shape))
        mutants = np.clip(parent.data + noise, low, high).astype(np.float32)
        for data, coverage, output in zip(mutants, *forward(mutants), strict=True):
            executions += 1
            if not np.isfinite(output).all():
                return executions, time.perf_counter() - start
            corpus.add_if_new(Element(data, coverage, parent))
    return executions, time.perf_counter() - start
