"""The page of `fuzz coverage`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.reporting.coverage import CoverageReport, LayerCoverage
from fuzzer.reporting.pages import render
from fuzzer.reporting.pages.pictures import Picture, signed_map

_COLUMNS = 64
_MOST_SQUARES, _MOST_SQUARES_IN_ALL = 16 * _COLUMNS, 100_000
_MEANINGS = {
    "neuron": "Neurons that exceed the threshold",
    "kmnc": "Sections of each neuron's usual range",
    "nbc": "Ends of the usual ranges that are passed",
    "snac": "Neurons that pass their usual maximum",
    "tknc": "Neurons among their layer's strongest",
    "ss": "MC/DC: a sign change flips a sign",
    "sv": "MC/DC: a sign change moves a value",
    "vs": "MC/DC: a value change flips a sign",
    "vv": "MC/DC: a value change moves a value",
    "ds": "MC/DC: a near layer flips a sign",
    "dv": "MC/DC: a near layer moves a value",
    "ann": "Clusters among the inputs' logits",
}


@dataclass(frozen=True)
class LayerMaps:
    layer: LayerCoverage
    per_square: int
    """How many neurons share a square."""
    activity: Picture
    difference: Picture | None


def coverage_page(
    result: CoverageReport, activity: Sequence[np.ndarray], differences: Sequence[np.ndarray]
) -> str:
    """Render the page from how often each neuron is on, and how another model differs in it."""
    most = max(_COLUMNS, min(_MOST_SQUARES, _MOST_SQUARES_IN_ALL // (len(result.layers) or 1)))
    largest = max((float(each.max()) for each in differences), default=0)
    maps = []
    for place, (layer, shares) in enumerate(zip(result.layers, activity, strict=True)):
        pooled = -(-layer.neurons // most)
        starts = np.arange(0, layer.neurons, pooled)
        means = np.add.reduceat(shares, starts) / np.diff(starts, append=layer.neurons)
        difference = None
        if place < len(differences):
            worst = np.maximum.reduceat(differences[place], starts)
            difference = _squares("Difference", worst / (largest or 1))
        squares = _squares("Activity", np.where(means > 0, -means, 1))
        maps.append(LayerMaps(layer, pooled, squares, difference))
    return render(
        "coverage",
        result=result,
        maps=maps,
        meanings=_MEANINGS,
        neurons=sum(layer.neurons for layer in result.layers),
        dead=sum(len(layer.dead) for layer in result.layers),
        always_on=sum(len(layer.always_on) for layer in result.layers),
    )


def _squares(title: str, values: np.ndarray) -> Picture:
    return signed_map(title, np.pad(values, (0, -len(values) % _COLUMNS)).reshape(-1, _COLUMNS))
