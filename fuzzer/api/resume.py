from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from fuzzer.api.creation import model_entries
from fuzzer.api.reopening import Given, Reopened
from fuzzer.api.session import measure, search
from fuzzer.api.status import judged
from fuzzer.api.stored import PathLike, open_store
from fuzzer.engine.parts import assemble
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
    imports: PathLike | Sequence[PathLike] = (),
    trust: bool = False,
    verbose: bool = False,
) -> Summary:
    """Search for `time` more, or up to a total of `executions`; with neither, finish the budget.

    `model` and `against` are the same models in new places. `parts` are the objects that `run`
    was given.
    """
    with open_store(directory, write=True) as store:
        meta = store.meta()
        if meta.get("excerpt"):
            raise InputError(
                f"{directory} holds only findings, and no corpus. Start a new campaign."
            )
        budget = Budget(**meta["budget"])
        if (time, executions, max_findings) != (None, None, None):
            budget = Budget.parse(time, executions, max_findings, spent=meta["seconds"])
        campaign = Reopened(store, Given(model, against, parts, imports, trust))
        campaign.require_originals()
        subject, in_float32 = campaign.load(to_search=True)
        campaign.require_originals()
        assembled = assemble(campaign.settings, subject, in_float32)
        goals, width = measure(assembled)
        if (len(goals), width) != (len(meta["goals"]), meta["coverage_width"]):
            raise InputError(
                f"{subject.model.name} has other operations here than in the campaign's "
                f"environment ({meta['environment']}). Resume it there, or start a new campaign."
            )
        changes: dict[str, Any] = {"budget": asdict(budget)}
        if model is not None or against:
            places = model_entries(
                campaign.lineup, in_float32 or subject.model, subject, store.directory
            )
            changes |= {"model": places["model"] or meta["model"]}
            changes["against"] = [
                new if new["model"] else old
                for new, old in zip(places["against"], meta.get("against", ()), strict=True)
            ]
        store.commit(changes)
        search(
            assembled, provers_for(assembled), store, budget, Terminal() if verbose else Silent()
        )
        return judged(store)
