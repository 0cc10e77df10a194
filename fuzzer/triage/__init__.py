"""From a suspect to a finding: replay it alone, name its cause, and shrink it."""

import re
from typing import Any

import numpy as np

from corpus.schema import NEIGHBOUR, PARTNER, Finding
from fuzzer.errors import ModelError
from fuzzer.objectives import Cause, Company
from fuzzer.processes import ProcessFailure
from fuzzer.targets.batching import joined_rows
from fuzzer.triage.diffs import word_diff
from mutators.device import Batch, flat, row_count, take_rows
from mutators.domain import Domain, TextDomain
from mutators.domain.weights import GAINS, OFFSETS, WEIGHTS, WeightDomain, changed_layers

IN_A_BATCH = ", only in a batch"
"""It ends the cause of a finding that passes alone."""
_FATAL = "fatal"
_ERROR_REPAIRS = {
    "to satisfy the constraint": (
        "Keep that parameter inside its range. A scale needs a floor, as in `softplus(z) + 1e-6`."
    ),
    "not positive.definite|[Cc]holesky|[Ss]ingular": (
        "Add a small multiple of the identity to the matrix before it is factorised."
    ),
    "should be between 0 and 1": "Give it probabilities, or use the loss that takes logits.",
    "out of (data )?(range|bounds)|is not in \\[0": (
        "Clip the index. If such an input cannot occur, narrow --range or the spec."
    ),
}


def exception_cause(error: ModelError, other: str | None = None) -> Cause:
    """Describe an exception.

    `other` names the model that raised it, if it is not the one under test.
    """
    details = {"effect": "exception", "message": error.message, **error.source}
    for pattern, repair in _ERROR_REPAIRS.items():
        if re.search(pattern, error.message):
            details["repair"] = repair
    if other:
        details["message"] += f", while it runs {other}"
    return Cause(f"{error.site} in the other model" if other else error.site, details)


def death_cause(death: ProcessFailure, other: str | None) -> Cause:
    """Describe a crash, a hang or a lack of memory.

    `other` names the model that died, if it is not the one under test.
    """
    name, message = death.cause, death.message
    if other:
        name, message = f"{name} in the other model", f"{message}, while it runs {other}"
    return Cause(name, {"effect": _FATAL, "kind": death.kind, "message": message})


def is_fatal(finding: Finding) -> bool:
    return finding.details.get("effect") == _FATAL


def changes(inputs: Batch, seeds: Batch) -> np.ndarray:
    """Give the Euclidean distance of each row from its seed, over the values that both have."""
    moves = (flat(inputs[name]).astype(np.float64) - flat(seeds[name]) for name in inputs)
    moves = (np.where(np.isnan(move), 0, move) for move in moves)
    return np.sqrt(sum(np.einsum("ij,ij->i", move, move) for move in moves))


def described(cause: Cause, row: Batch, seed: Batch, domain: Domain) -> dict[str, Any]:
    """Give the fields of a finding that follow from its input. Batches are of one row."""
    details = dict(cause.details)
    for key, now, was in (("input", row, seed), (PARTNER, cause.partner, row)):
        details |= _in_words(key, now, was, domain) if now else {}
    for space in (s for s in domain.inputs if isinstance(s, WeightDomain) and s.layers):
        details[WEIGHTS] = changed_layers(space.layers, row[GAINS][0], row[OFFSETS][0])
    related = {PARTNER: _unbatched(cause.partner)} if cause.partner else {}
    if company := cause.company:
        others = range(row_count(company.others))
        details["batch"] = {"rows": len(others) + 1, "place": company.place}
        related |= {f"{NEIGHBOUR} {n}": _unbatched(take_rows(company.others, [n])) for n in others}
    return {
        "change": float(changes(row, seed)[0]),
        "details": details,
        "inputs": _unbatched(row),
        "related": related,
    }


def _in_words(key: str, now: Batch, was: Batch, domain: Domain) -> dict[str, str]:
    """Describe an input. If it is a single text, give that itself, and how it has changed."""
    said = {s: text for s in domain.inputs if (text := s.describe(now[s.name][0], was[s.name][0]))}
    if len(said) == 1 and isinstance(space := next(iter(said)), TextDomain):
        before, after = (space.present(each[space.name])[0] for each in (was, now))
        return {key: after, f"{key}_diff": word_diff(before, after)}
    return {key: "; ".join(said.values())} if said else {}


def company_of(finding: Finding) -> Company | None:
    """Give the rest of the batch that a finding was saved with."""
    if "batch" not in finding.details:
        return None
    rows = [{name: values[None] for name, values in row.items()} for row in finding.neighbours]
    return Company(joined_rows(rows), finding.details["batch"]["place"])


def _unbatched(row: Batch) -> Batch:
    return {name: values[0, ...].copy() for name, values in row.items()}
