from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from fuzzer.api.arguments import PathLike
from fuzzer.api.creation import model_entries
from fuzzer.api.reopening import Overrides, Reopened
from fuzzer.api.searching import search
from fuzzer.api.stored import open_store
from fuzzer.engine.execution import ExecutionOptions
from fuzzer.engine.executors import NeedsIsolation
from fuzzer.engine.provers import provers_for
from fuzzer.engine.settings import Budget
from fuzzer.errors import InputError
from fuzzer.reporting.live import Silent, Terminal
from fuzzer.reporting.results import Summary


def resume(
    directory: PathLike,
    *,
    time: float | str | None = None,
    executions: int | None = None,
    max_findings: int | None = None,
    model: Any = None,
    against: Any = None,
    parts: Sequence[Any] = (),
    workers: int | None = None,
    ray: str | None = None,
    isolate: bool = False,
    timeout: float | str | None = None,
    max_memory: int | str | None = None,
    max_disk: int | str | None = None,
    imports: PathLike | Sequence[PathLike] = (),
    trust: bool = False,
    verbose: bool = False,
) -> Summary:
    """Search for `time` more, or up to a total of `executions`; with neither, finish the budget.

    `model` and `against` are the same models in new places. `parts` are the objects that `run`
    was given. The workers and the limits are those of the last search, unless they are given.
    """
    execution = ExecutionOptions.parse(workers, ray, isolate, timeout, max_memory, max_disk)
    given = Overrides(model, against, parts, imports, trust, execution=execution)
    return _continued(directory, given, (time, executions, max_findings), verbose)


def isolated(
    directory: PathLike, given: Overrides, needed: NeedsIsolation, verbose: bool
) -> Summary:
    """Carry on after the model has killed a worker."""
    if given.execution.isolate:
        raise RuntimeError(f"A worker {needed}, and not in the model.") from needed
    if verbose:
        Terminal().say(needed.death.notice)
    given = replace(given, execution=replace(given.execution, death=needed.death))
    return _continued(directory, given, (None, None, None), verbose)


def _continued(
    directory: PathLike, given: Overrides, limits: tuple[Any, Any, Any], verbose: bool
) -> Summary:
    with open_store(directory, write=True) as store:
        meta = store.meta()
        if meta.get("excerpt"):
            raise InputError(
                f"{directory} holds only findings, and no corpus. Start a new campaign."
            )
        budget = Budget(**meta["budget"])
        if limits != (None, None, None):
            budget = Budget.parse(*limits, spent=meta["seconds"])
        campaign = Reopened(store, given)
        parts, loader = campaign.parts(may_remeasure=True), campaign.loader
        changes: dict[str, Any] = {"budget": asdict(budget), "hosting": loader.execution.record()}
        if given.model is not None or given.against:
            places = model_entries(loader, campaign.model, parts.context, store.directory)
            changes |= {"model": places["model"] or meta["model"]}
            changes["against"] = [
                new if new["model"] else old
                for new, old in zip(places["against"], meta.get("against", ()), strict=True)
            ]
        provers = provers_for(parts)
        store.commit(changes)
        given = Overrides.again(loader, parts, given.imports)
        try:
            return search(parts, provers, store, budget, given, Terminal() if verbose else Silent())
        except NeedsIsolation as needed:
            carry_on = partial(isolated, directory, given, needed, verbose)
    return carry_on()
