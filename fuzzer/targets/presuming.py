"""Mark the rows of a table that are like those known to raise, and spare isolating each.

That suits mutants and a minimiser's candidates, which count only once they have been replayed.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from fuzzer.errors import ModelError
from fuzzer.processes import SKIPPED
from fuzzer.targets.model import Model
from fuzzer.targets.raising import error_number
from mutators.device import Batch, row_count
from mutators.domain import TableDomain

_MOST_CALLS = 128


@dataclass
class Raising:
    calls: int = 0
    """How many calls of several rows have raised."""
    skipped: int = 0
    """How many rows were left without a verdict, as isolating them took too many calls."""


@contextmanager
def presuming_errors(models: Iterable[Model]) -> Iterator[Raising]:
    raising = Raising()
    tabular = [m for m in models if not m.sandbox and isinstance(m.domain.inputs[0], TableDomain)]
    for model in tabular:
        model.presumption = partial(_presumed, model, raising)
    try:
        yield raising
    finally:
        for model in tabular:
            model.presumption = None


def _presumed(model: Model, raising: Raising, error: ModelError, batch: Batch) -> np.ndarray:
    raising.calls += 1
    rows = row_count(batch)
    if raising.calls > _MOST_CALLS:
        raising.skipped += rows
        return np.full(rows, SKIPPED.number)
    if error.suspects is not None and len(error.suspects) == rows:
        return error.suspects * error_number(error)
    return model.raising_values.errors(batch)
