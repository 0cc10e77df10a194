"""Run one input alone on the real runtime."""

import numpy as np

from fuzzer.objectives import Objective, execute
from fuzzer.objectives.nan import NonFinite
from fuzzer.targets.model import Model
from fuzzer.triage import Cause
from fuzzer.triage.blame import Blame
from mutators.device import Batch


def replay(model: Model, objective: Objective, objective_name: str, row: Batch) -> Cause | None:
    """Why the batch of one `row` fails, or None if it does not.

    Kernels round differently in a batch, so only a failure that survives this is a finding.
    """
    with np.errstate(all="ignore"):
        if isinstance(objective, NonFinite):
            return Blame(model, objective, row).cause()
        verdict = objective.judge(*execute(objective, model, row))
    return Cause(objective_name, goal=0) if model.device.fetch(verdict.failed)[0] else None
