"""Run one input alone on the real runtime."""

import numpy as np

from fuzzer.objectives import Objective, execute
from fuzzer.objectives.nan import NonFinite
from fuzzer.targets import Raises
from fuzzer.targets.model import Model
from fuzzer.triage import Cause, exception_cause
from fuzzer.triage.blame import Blame
from mutators.device import Batch


def replay(model: Model, objective: Objective, objective_name: str, row: Batch) -> Cause | None:
    """Why the batch of one `row` fails, or None if it does not.

    Kernels round differently in a batch, so only a failure that survives this is a finding.
    """
    with np.errstate(all="ignore"):
        if isinstance(model.target, Raises) and (error := model.target.error(row)):
            return exception_cause(error)
        if isinstance(objective, NonFinite):
            return Blame(model, objective, row).cause()
        verdict = objective.judge(*execute(objective, model, row))
    return (
        Cause(objective_name, goals=(0,) * (verdict.distances.ndim == 1))
        if model.device.fetch(verdict.failed)[0]
        else None
    )
