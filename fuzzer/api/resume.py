from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from fuzzer.api.arguments import PathLike
from fuzzer.api.creation import model_entries
from fuzzer.api.reopening import Given, Reopened
from fuzzer.api.searching import search
from fuzzer.api.stored import open_store
from fuzzer.engine.executors import Fragile
from fuzzer.engine.hosting import Hosting
from fuzzer.engine.provers import provers_for
from fuzzer.engine.settings import Budget
from fuzzer.errors import InputError
from fuzzer.report.live import Silent, Terminal
from fuzzer.report.results import Summary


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
    hosting = Hosting.parse(workers, ray, isolate, timeout, max_memory, max_disk)
    given = Given(model, against, parts, imports, trust, hosting=hosting)
    return _continued(directory, given, (time, executions, max_findings), verbose)


def isolated(directory: PathLike, given: Given, fragile: Fragile, verbose: bool) -> Summary:
    """Carry on after the model has killed a worker."""
    if given.hosting.isolate:
        raise RuntimeError(f"A worker {fragile}, and not in the model.") from fragile
    if verbose:
        Terminal().say(fragile.death.notice)
    given = replace(given, hosting=replace(given.hosting, death=fragile.death))
    return _continued(directory, given, (None, None, None), verbose)


def _continued(
    directory: PathLike, given: Given, limits: tuple[Any, Any, Any], verbose: bool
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
        parts, lineup = campaign.parts(may_remeasure=True), campaign.lineup
        changes: dict[str, Any] = {"budget": asdict(budget), "hosting": lineup.hosting.record()}
        if given.model is not None or given.against:
            places = model_entries(lineup, campaign.model, parts.subject, store.directory)
            changes |= {"model": places["model"] or meta["model"]}
            changes["against"] = [
                new if new["model"] else old
                for new, old in zip(places["against"], meta.get("against", ()), strict=True)
            ]
        provers = provers_for(parts)
        store.commit(changes)
        given = Given.again(lineup, parts, given.imports)
        try:
            return search(parts, provers, store, budget, given, Terminal() if verbose else Silent())
        except Fragile as fragile:
            carry_on = partial(isolated, directory, given, fragile, verbose)
    return carry_on()
