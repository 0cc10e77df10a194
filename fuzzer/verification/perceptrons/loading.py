"""Read a perceptron, and refuse it unless it gives what the library gives."""

import numpy as np

from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.verification.perceptrons.reading import Perceptron, read_perceptron
from fuzzer.verification.pipelines.parts import Parts
from fuzzer.verification.trees.agreement import require_agreement

_ROWS_COMPARED = 1024


def load_perceptron(model: Model, region: Region) -> Perceptron:
    read, generator = read_perceptron(Parts.of(model.target), region), np.random.default_rng(0)
    features = read.tables.features
    rows = np.empty((_ROWS_COMPARED, len(region.low)))
    values = np.empty((len(rows), len(features.sources)))
    for column, table in read.tables.whole.items():
        places = np.resize(generator.permutation(len(table.points)), len(rows))
        chosen = table.at(generator.permutation(places))
        rows[:, column], values[:, features.of(column)] = chosen.points, chosen.values
    (weights, bias), *later = read.layers
    with np.errstate(all="ignore"):
        margins, sizes = read.margins(values @ weights), abs(values) @ abs(weights) + abs(bias)
        for weights, bias in later:
            sizes = (sizes + 1) @ abs(weights) + abs(bias)
        error = sizes * read.rounding * len(read.layers)
        require_agreement(model, region, read, rows, (margins, error))
    return read
