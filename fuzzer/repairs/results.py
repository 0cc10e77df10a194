"""What every kind of repair measures and reports."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from fuzzer.errors import InputError
from fuzzer.repairs.probe import Probe
from fuzzer.repairs.retest import Outcome
from fuzzer.repairs.suggestions import suggestions
from fuzzer.reporting.drafts import drafted
from fuzzer.reporting.repair import Repair, Standing

_LIBRARIES = {"torch": "torch", "keras": "keras.ops", "python": "jnp"}


def require_suffix(out: Path | None, suffix: str) -> Path:
    if not out or out.suffix.lower() != suffix:
        raise InputError(f"This repair writes a {suffix} file. Give --out repaired{suffix}.")
    return out


def with_cost(standing: Standing, probe: Probe, model: Any) -> Standing:
    """Add a model's size and speed. A twin that is emulated is None, and has neither."""
    if model is None:
        return standing
    size = model.stat().st_size if isinstance(model, Path) and model.is_file() else None
    (feed,) = probe.feeds(probe.seed_rows(1))
    return replace(standing, bytes=size, seconds=probe.latency(model, feed))


def write(draft: Path, out: Path) -> None:
    with drafted(out) as whole:
        shutil.copyfile(draft, whole)


def result_of(probe: Probe, goal: str, outcome: Outcome, before: Standing) -> Repair:
    """Describe the last test. Whatever still fails gets a suggestion, if there is one to make."""
    library = _LIBRARIES.get(probe.target.environment["runtime"], "")
    return Repair(
        name=probe.model.name,
        goal=goal,
        before=before,
        after=Standing(len(outcome.failures), outcome.margin),
        remaining=[each.cause for each in outcome.failures],
        executions=outcome.executions,
        proved=outcome.proved,
        doubts=outcome.doubts,
        suggestions=[each for each in suggestions(outcome.failures, library) if each.advice],
    )
