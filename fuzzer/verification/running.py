"""Any model as a function of flat rows, which is how formulas see it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fuzzer.errors import ModelError
from fuzzer.outputs.decision import decision_of
from fuzzer.outputs.meaning import require_threshold
from fuzzer.properties.evaluation import evaluate
from fuzzer.properties.formula import Claim
from fuzzer.properties.names import Names
from fuzzer.properties.region import Region
from fuzzer.targets import RAISED
from fuzzer.targets.model import Model
from fuzzer.targets.outputs import output_sizes
from mutators.device import Batch
from mutators.domain import Domain


def names_of(
    model: Model, domain: Domain, aliases: Sequence[str] = (), threshold: float | None = None
) -> Names:
    """The names that formulas can use. `threshold` is the user's `--decision-threshold`."""
    require_threshold(threshold)
    sizes = output_sizes(model)
    hidden = sum(output_sizes(model, with_decisions=True).values()) - sum(sizes.values())
    decide = partial(decision_of, model, threshold)
    return Names(domain, sizes, aliases, model.target.traits.classes, decide, hidden)


def flat_outputs(
    model: Model, region: Region, rows: np.ndarray, tensors: Sequence[str] = ()
) -> np.ndarray:
    """Give the outputs or those `tensors` in float64, with a second copy's after the first's.

    A row that raises gives NaN.
    """
    names, parts = tensors or list(output_sizes(model, with_decisions=True)), []
    for copy in region.copies(rows):
        found = _replayed(model, region.batch(copy)) if len(rows) == 1 and not tensors else {}
        found = found or model.attempt(region.batch(copy), names)
        fetched = (model.device.fetch(found[name]).reshape(len(rows), -1) for name in names)
        raised = np.reshape(found.get(RAISED, 0), (-1, 1))
        parts += [np.where(raised, np.nan, each.astype(np.float64)) for each in fetched]
    return np.concatenate(parts, axis=1)


def _replayed(model: Model, row: Batch) -> Batch:
    """The outputs of the call that a user would make; none if it raises."""
    try:
        return model.predict(row)
    except ModelError:
        return {}


def violates(model: Model, region: Region, claim: Claim, row: np.ndarray) -> bool:
    """Whether one row is valid and, run alone on the real runtime, breaks the claim."""
    rows = np.asarray(row, np.float64).reshape(1, -1)
    if rows.shape[1] != len(region.low) or not region.contains(rows)[0]:
        return False
    outputs = flat_outputs(model, region, rows)
    applies, holds = (evaluate(f, rows, outputs).holds[0] for f in (claim.condition, claim.formula))
    return bool(applies and not holds)
