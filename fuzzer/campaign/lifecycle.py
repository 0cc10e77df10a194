"""Create or open a campaign, and search it. `run` and `resume` differ only in the first step."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from corpus.store import Store
from fuzzer.campaign.creating import NewCampaign
from fuzzer.campaign.loading import Assembly
from fuzzer.campaign.minimizing import minimize_first_findings
from fuzzer.campaign.opening import Overrides, StoredCampaign
from fuzzer.campaign.page import write_report
from fuzzer.campaign.request import Request
from fuzzer.campaign.signals import stop_signals
from fuzzer.campaign.stored import open_store, store_errors
from fuzzer.campaign.summary import judged
from fuzzer.campaign.workers import executor_for
from fuzzer.engine.coordinator import Coordinator
from fuzzer.engine.executors import NeedsIsolation
from fuzzer.engine.provers import Prover, provers_for
from fuzzer.errors import InputError
from fuzzer.options.search import BudgetOptions
from fuzzer.options.types import PathLike
from fuzzer.processes.phases import phase
from fuzzer.processes.supervisor import SUPERVISOR
from fuzzer.record import Record
from fuzzer.record.settings import Budget
from fuzzer.reporting.live import Silent, display_for
from fuzzer.reporting.results import Summary


@dataclass(frozen=True)
class Campaign:
    """A campaign that is open for writing, with its models loaded."""

    store: Store
    assembly: Assembly
    provers: Mapping[str, Prover]
    budget: Budget
    overrides: Overrides
    """What another process needs to open it too."""

    @classmethod
    @contextmanager
    def create(cls, request: Request) -> Iterator["Campaign"]:
        new = NewCampaign(request)
        provers = provers_for(new.assembly.components)
        with store_errors(), new.save(display_for(request.options.verbose)) as store:
            yield cls(
                store, new.assembly, provers, request.budget, Overrides.to_reopen(new.assembly)
            )

    @classmethod
    @contextmanager
    def open(
        cls, directory: PathLike, overrides: Overrides, more: BudgetOptions | None = None
    ) -> Iterator["Campaign"]:
        """Open a campaign to search for `more`, or else for the rest of its last budget."""
        with open_store(directory, write=True) as store:
            record = Record.of(store)
            if record.excerpt:
                raise InputError(
                    f"{directory} holds only findings, and no corpus. Start a new campaign."
                )
            budget = Budget.parse(more, spent=record.seconds) if more else record.budget
            assembly = StoredCampaign(store, overrides).assemble(may_remeasure=True)
            provers = provers_for(assembly.components)
            now = replace(record, budget=budget, resources=assembly.loader.execution.resources)
            if overrides.model is not None or overrides.against:
                now = _with_moved_models(now, assembly, store.directory)
            store.commit(now.changes_from(record))
            to_reopen = Overrides.to_reopen(assembly, overrides.imports)
            yield cls(store, assembly, provers, budget, to_reopen)

    def search(self, display: Silent) -> Summary:
        """Spend the budget, minimise the first findings, and write the report."""
        store, components, overrides = self.store, self.assembly.components, self.overrides
        SUPERVISOR.begin(store.directory)
        for notice in overrides.execution.gpu.notices:
            display.say(f"Device:   {notice}")
        with executor_for(components, store, overrides, display.say) as executor:
            with phase("Loading the corpus"):
                coordinator = Coordinator(
                    components, store, executor, self.provers, overrides.execution
                )
            with stop_signals() as interrupted:
                with closing(display):
                    display.started(components, store.directory, self.budget)
                    coordinator.search(self.budget, display, interrupted)
                minimize_first_findings(components, store, coordinator.pace, interrupted)
                summary = judged(store)
                if not (report := write_report(store, summary)):
                    display.say("The report could not be written. `fuzz report` says why.")
                warnings = [*summary.warnings, *overrides.execution.gpu.notices]
                return replace(summary, report=report, warnings=warnings)


def search(opening: AbstractContextManager[Campaign], verbose: bool) -> Summary:
    """Search a campaign, and open it again in a safer way if it cannot go on as it is.

    A model that kills a worker gets a process of its own, and a GPU that fails is given less.
    """
    with opening as campaign:
        execution = campaign.overrides.execution
        try:
            return campaign.search(display_for(verbose))
        except NeedsIsolation as needed:
            if execution.isolate:
                raise RuntimeError(f"A worker {needed}, and not in the model.") from needed
            display_for(verbose).say(needed.death.notice)
            execution = replace(execution, failure=needed.death)
        except Exception as error:
            if not execution.gpu.retreat(error):
                raise
    safer = replace(campaign.overrides, execution=execution)
    return search(Campaign.open(campaign.store.directory, safer), verbose)


def _with_moved_models(record: Record, assembly: Assembly, directory: Path) -> Record:
    """Record the models' new files. One that is now in memory keeps its old file."""
    model, *against = assembly.model_entries(directory)
    return replace(
        record,
        model=replace(record.model, file=model.file or record.model.file),
        against=[
            new if new.file else old for new, old in zip(against, record.against, strict=True)
        ],
    )
