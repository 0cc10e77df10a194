from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from corpus.schema import Finding
from fuzzer.api.session import objects_by_name, require_trust, target_options
from fuzzer.api.source import StoredModel
from fuzzer.api.stored import PathLike, open_store
from fuzzer.engine.parts import build_objective
from fuzzer.engine.settings import Settings
from fuzzer.errors import unknown_name
from fuzzer.inputs import InputSpec, are_numbered
from fuzzer.inputs.fitting import fit_arrays
from fuzzer.report.results import Replay, Reproduction
from fuzzer.targets import TakesObjects
from fuzzer.targets.model import Model
from fuzzer.triage.replay import replay
from mutators.device import Batch, take_rows
from mutators.domain import Domain, TableDomain


def reproduce(
    directory: PathLike,
    id: str | None = None,
    *,
    model: Any = None,
    parts: Sequence[Any] = (),
    imports: PathLike | Sequence[PathLike] = (),
    trust: bool = False,
) -> Reproduction:
    """Run each finding again, alone, on the campaign's model or on `model`.

    `id` picks one finding; the first few characters are enough.
    """
    with open_store(directory) as store:
        meta, findings = store.meta(), _select(store.findings(), id)
        settings = Settings(**meta["settings"])
        require_trust(settings, trust, store.directory)
        stored = StoredModel(store, model, trust)
        source, inputs, seeds = stored.source, store.stack(findings), store.seeds()
    if not findings:
        return Reproduction([], source.name, not stored.has_changed(), [])

    recorded = meta["environment"]
    # A finding from a GPU is still worth trying where there is none.
    settings = replace(settings, device="auto" if recorded["device"] == "gpu" else "cpu")
    target = source.open(target_options(settings, trust, recorded.get("backend"), imports))
    domain = Domain.from_json(meta["domain"])
    if target.inputs and not isinstance(target, TakesObjects):
        origin = f"The campaign in {directory}"
        inputs, seeds = (
            _for_model(rows, domain, target.inputs, origin) for rows in (inputs, seeds)
        )
    loaded = Model(target, seeds, source.name, domain, on_host=True)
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
    return Reproduction(replays, source.name, not stored.has_changed(loaded), sorted(differences))


def _for_model(rows: Batch, domain: Domain, specs: Sequence[InputSpec], origin: str) -> Batch:
    """A retrained model may order its features, or code its categories, in another way."""
    space, features = domain.inputs[0], specs[0].features
    if isinstance(space, TableDomain) and not are_numbered(features):
        from fuzzer.inputs.tables import table_seeds

        # Categories that a spec coded for the model keep the spec's codes.
        codes = {each.name: each.labels for each in space.features}
        coded = tuple(
            replace(each, codes=each.codes or codes.get(each.name, ())) for each in features
        )
        frame = space.present(rows[space.name])
        rows = table_seeds(frame, [replace(specs[0], features=coded)], False, origin)[0]
    return fit_arrays(rows, specs, None, origin)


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
