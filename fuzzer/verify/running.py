"""Any model as a function of flat rows, which is how formulas see it."""

from collections.abc import Sequence

import numpy as np

from fuzzer.properties.evaluation import evaluate
from fuzzer.properties.formula import Claim
from fuzzer.properties.names import Names
from fuzzer.properties.region import Region
from fuzzer.targets import RAISED
from fuzzer.targets.model import Model
from fuzzer.targets.outputs import output_sizes
from mutators.domain import Domain


def names_of(model: Model, domain: Domain, aliases: Sequence[str] = ()) -> Names:
    return Names(domain, output_sizes(model), aliases, model.target.traits.classes)


def flat_outputs(model: Model, region: Region, rows: np.ndarray) -> np.ndarray:
    """In float64, with those of a second copy after the first's. A row that raises gives NaN."""
    names = [*output_sizes(model), *([RAISED] if RAISED in model.graph.outputs else [])]
    parts = []
    for copy in region.copies(rows):
        batch = region.batch(copy)
        # One row is a replay, and so goes through the call that a user would make.
        found = model.predict(batch) if len(rows) == 1 else model.run(batch, names)
        fetched = {name: model.device.fetch(found[name]).reshape(len(rows), -1) for name in names}
        raised = fetched.pop(RAISED, 0)
        parts += [np.where(raised, np.nan, each.astype(np.float64)) for each in fetched.values()]
    return np.concatenate(parts, axis=1)


def violates(model: Model, region: Region, claim: Claim, row: np.ndarray) -> bool:
    """Whether one row is valid and, run alone on the real runtime, breaks the claim."""
    rows = np.asarray(row, np.float64).reshape(1, -1)
    if rows.shape[1] != len(region.low) or not region.contains(rows)[0]:
        return False
    outputs = flat_outputs(model, region, rows)
    applies, holds = (evaluate(f, rows, outputs).holds[0] for f in (claim.condition, claim.formula))
    return bool(applies and not holds)
