from dataclasses import asdict, replace
from functools import partial
from typing import Any

from fuzzer.campaign.creation import model_entries
from fuzzer.campaign.reopening import Overrides, Reopened
from fuzzer.campaign.searching import search
from fuzzer.campaign.stored import open_store
from fuzzer.engine.executors import NeedsIsolation
from fuzzer.engine.provers import provers_for
from fuzzer.engine.settings import Budget
from fuzzer.errors import InputError
from fuzzer.options.types import PathLike
from fuzzer.reporting.live import Silent, Terminal
from fuzzer.reporting.results import Summary


def isolated(
    directory: PathLike, given: Overrides, needed: NeedsIsolation, verbose: bool
) -> Summary:
    """Carry on after the model has killed a worker."""
    if given.execution.isolate:
        raise RuntimeError(f"A worker {needed}, and not in the model.") from needed
    if verbose:
        Terminal().say(needed.death.notice)
    given = replace(given, execution=replace(given.execution, death=needed.death))
    return continued(directory, given, (None, None, None), verbose)


def continued(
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
