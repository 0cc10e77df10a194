from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from fuzzer.api.session import measure, objects_by_name, require_trust, search, target_options
from fuzzer.api.source import StoredModel
from fuzzer.api.stored import PathLike, open_store
from fuzzer.engine.parts import assemble
from fuzzer.engine.settings import Budget, Settings
from fuzzer.errors import InputError
from fuzzer.report.live import Silent, Terminal
from fuzzer.report.results import Summary
from fuzzer.targets.model import Model
from mutators.domain import Domain


def resume(
    directory: PathLike,
    *,
    time: float | str | None = None,
    executions: int | None = None,
    max_findings: int | None = None,
    model: Any = None,
    parts: Sequence[Any] = (),
    imports: PathLike | Sequence[PathLike] = (),
    trust: bool = False,
    verbose: bool = False,
) -> Summary:
    """Search for `time` more, or up to a total of `executions`; with neither, finish the budget.

    `model` is the same model in a new place. `parts` are the objects that `run` was given.
    """
    with open_store(directory, write=True) as store:
        meta = store.meta()
        settings, budget = Settings(**meta["settings"]), Budget(**meta["budget"])
        if (time, executions, max_findings) != (None, None, None):
            budget = Budget.parse(time, executions, max_findings, spent=meta["seconds"])
        require_trust(settings, trust, store.directory)
        stored = StoredModel(store, model, trust)
        source, seeds, domain = stored.source, store.seeds(), Domain.from_json(meta["domain"])
        _require_original(stored)
        target = source.open(
            target_options(settings, trust, meta["environment"].get("backend"), imports)
        )
        loaded = Model(target, seeds, source.name, domain)
        _require_original(stored, loaded)
        assembled = assemble(settings, loaded, domain, objects_by_name(parts))
        goals, width = measure(assembled, seeds)
        if (len(goals), width) != (len(meta["goals"]), meta["coverage_width"]):
            raise InputError(
                f"{source.name} has other operations here than in the campaign's environment "
                f"({meta['environment']}). Resume it there, or start a new campaign."
            )
        changes: dict[str, Any] = {"budget": asdict(budget)}
        if model is not None and (record := source.record(target, store.directory)):
            changes["model"] = asdict(record)
        store.commit(changes)
        return search(assembled, store, seeds, budget, Terminal() if verbose else Silent())


def _require_original(stored: StoredModel, loaded: Model | None = None) -> None:
    if stored.has_changed(loaded):
        raise InputError(
            f"{stored.source.name} has changed since the campaign began. Name the original with "
            "--model, check the findings with `fuzz reproduce`, or start a new campaign."
        )
