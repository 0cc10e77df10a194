"""From a suspect to a finding: replay it alone, name its cause, and shrink it."""

from typing import Any

import numpy as np

from corpus.schema import PARTNER, Finding
from fuzzer.errors import reason
from fuzzer.objectives import Cause
from fuzzer.processes import Death
from fuzzer.targets.raising import error_site
from mutators.device import Batch, flat
from mutators.domain import Domain

_FATAL = "fatal"


def exception_cause(error: Exception) -> Cause:
    return Cause(error_site(error), {"effect": "exception", "message": reason(error)})


def death_cause(death: Death, other: str | None) -> Cause:
    """`other` names the model that died, if it is not the one under test."""
    name = death.cause + " in the other model" * bool(other)
    message = death.message + f", while it runs {other}" * bool(other)
    return Cause(name, {"effect": _FATAL, "kind": death.kind, "message": message})


def is_fatal(finding: Finding) -> bool:
    return finding.details.get("effect") == _FATAL


def changes(inputs: Batch, seeds: Batch) -> np.ndarray:
    """The Euclidean distance of each row from its seed, over the values that both have."""
    moves = (flat(inputs[name]).astype(np.float64) - flat(seeds[name]) for name in inputs)
    moves = (np.where(np.isnan(move), 0, move) for move in moves)
    return np.sqrt(sum(np.einsum("ij,ij->i", move, move) for move in moves))


def described(cause: Cause, row: Batch, seed: Batch, domain: Domain) -> dict[str, Any]:
    """The fields of a finding that follow from its input. Batches are of one row."""
    details = dict(cause.details)
    for key, now, was in (("input", row, seed), (PARTNER, cause.partner, row)):
        said = (s.describe(now[s.name][0], was[s.name][0]) for s in domain.inputs) if now else ()
        details |= {key: text} if (text := "; ".join(filter(None, said))) else {}
    return {
        "change": float(changes(row, seed)[0]),
        "details": details,
        "inputs": _unbatched(row),
        "related": {PARTNER: _unbatched(cause.partner)} if cause.partner else {},
    }


def _unbatched(row: Batch) -> Batch:
    return {name: values[0, ...].copy() for name, values in row.items()}
