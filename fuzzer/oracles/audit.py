"""Attack a proof on the real runtime before it is believed."""

from itertools import islice

import numpy as np

from fuzzer.oracles import HOLDS, Answer
from fuzzer.properties.evaluation import evaluate_claim
from fuzzer.properties.formula import Claim
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.verification.points import corner_rows
from fuzzer.verification.running import flat_outputs, violates

_CORNERS, _MOST_TIGHTEST, _MOST_REPLAYS = 16, 16, 4


def audited(model: Model, region: Region, claim: Claim, answer: Answer) -> Answer:
    """The answer, unless it is "holds" and a corner or one of its tightest rows says otherwise."""
    if answer.verdict != "holds":
        return answer
    rows = corner_rows(region.narrowed(claim.condition)[0], claim.condition, _CORNERS)
    tightest = np.reshape(list(islice(answer.tightest, _MOST_TIGHTEST)), (-1, len(region.low)))
    rows = np.vstack([tightest[region.contains(tightest)], rows])
    if len(rows):
        holds = evaluate_claim(claim, rows, flat_outputs(model, region, rows)).holds
        for row in rows[~holds][:_MOST_REPLAYS]:
            if violates(model, region, claim, row):
                return Answer("violated", row, is_fault=True)
    return HOLDS
