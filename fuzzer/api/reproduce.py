from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from corpus.schema import Finding
from fuzzer.api.session import objects_by_name, require_trust, stored_source
from fuzzer.api.stored import PathLike, open_store
from fuzzer.engine.parts import build_objective
from fuzzer.engine.settings import Settings
from fuzzer.errors import unknown_name
from fuzzer.inputs.seeds import fit_seeds
from fuzzer.report.results import Replay, Reproduction
from fuzzer.targets.model import Model
from fuzzer.triage.replay import replay
from mutators.device import take_rows


def reproduce(
    directory: PathLike,
    id: str | None = None,
    *,
    model: Any = None,
    parts: Sequence[Any] = (),
    trust: bool = False,
) -> Reproduction:
    """Run each finding again, alone, on the campaign's model or on `model`.

    `id` picks one finding; the first few characters are enough.
    """
    with open_store(directory) as store:
        meta, findings = store.meta(), _select(store.findings(), id)
        settings = Settings(**meta["settings"])
        require_trust(settings, trust, store.directory)
        source, same_model = stored_source(store, model)
        inputs = store.stack(findings)
    if not findings:
        return Reproduction([], source.name, same_model, [])

    recorded = meta["environment"]
    # A finding from a GPU is still worth trying where there is none.
    settings = replace(settings, device="auto" if recorded["device"] == "gpu" else "cpu")
    target = source.open(settings, trust, recorded.get("backend"))
    if target.inputs:
        inputs = fit_seeds(inputs, target.inputs, f"The campaign in {directory}")
    loaded = Model(target, inputs, source.name, on_host=True)
    objective = build_objective(settings, loaded, objects_by_name(parts))
    replays = []
    for row, finding in enumerate(findings):
        cause = replay(loaded, objective, settings.objective, take_rows(inputs, [row]))
        now, details = (cause.name, cause.details) if cause else (None, {})
        replays.append(Replay(finding.id, finding.seed, finding.cause, now, details))
    differences = {
        f"{key}: was {then}, is {target.environment.get(key, 'absent')}"
        for finding in findings
        for key, then in finding.environment.items()
        if target.environment.get(key) != then
    }
    return Reproduction(replays, source.name, same_model, sorted(differences))


def _select(findings: list[Finding], prefix: str | None) -> list[Finding]:
    if prefix is None:
        return findings
    matches = [finding for finding in findings if finding.id.startswith(prefix.lower())]
    matches = [finding for finding in matches if finding.id == prefix] or matches
    if len(matches) != 1:
        raise unknown_name(
            "single finding", prefix, (finding.id for finding in matches or findings)
        )
    return matches
