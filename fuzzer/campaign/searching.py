"""A search from its first step to its report, for `run` and `resume`."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import takewhile, zip_longest
from typing import Any

from corpus.store import Store
from fuzzer.campaign.page import write_report
from fuzzer.campaign.reopening import Overrides
from fuzzer.campaign.summary import judged
from fuzzer.campaign.workers import executor_for
from fuzzer.engine.components import Components
from fuzzer.engine.coordinator import Coordinator
from fuzzer.engine.finding_index import rank_of
from fuzzer.engine.provers import Prover
from fuzzer.engine.settings import Budget
from fuzzer.errors import InputError
from fuzzer.objectives import executions_per_input
from fuzzer.processes.supervisor import STOP_SIGNALS, SUPERVISOR
from fuzzer.reporting.live import Silent
from fuzzer.reporting.results import Summary
from fuzzer.reporting.text import by_cause
from fuzzer.triage import is_fatal
from fuzzer.triage.minimize import QUICK, Shrinker
from mutators.device import take_rows

_TIDYING_SHARE = 0.1
_MOST_TIDIED = 100


def search(
    parts: Components,
    provers: Mapping[str, Prover],
    store: Store,
    budget: Budget,
    given: Overrides,
    display: Silent,
) -> Summary:
    """`given` is what another process needs to open the campaign."""
    SUPERVISOR.begin(store.directory)
    with executor_for(parts, store, given, display.say) as executor:
        coordinator = Coordinator(parts, store, executor, provers, given.execution)
        with _stop_signals() as interrupted:
            with closing(display):
                display.started(parts, store.directory, budget)
                coordinator.search(budget, display, interrupted)
            _tidy(parts, store, interrupted)
            summary = judged(store)
            if not (report := write_report(store, summary)):
                display.say("The report could not be written. `fuzz report` says why.")
            return replace(summary, report=report)


def _tidy(parts: Components, store: Store, interrupted: Callable[[], bool]) -> None:
    """Minimise the findings that are read first, for a small share of the campaign's work."""
    findings = (each for each in store.findings() if not is_fatal(each))
    causes = by_cause(sorted(findings, key=lambda each: rank_of(each, parts.is_ranked)))
    in_turn = [each for rank in zip_longest(*causes.values()) for each in rank if each]
    spare = store.meta()["executions"] / executions_per_input(parts.objective) * _TIDYING_SHARE
    count = min(max(int(spare / QUICK.executions), len(causes)), _MOST_TIDIED)
    shrunk = []
    for finding in takewhile(lambda _: not interrupted(), in_turn[:count]):
        if "minimized" not in finding.details:
            seed = take_rows(parts.context.seeds, [finding.seed])
            shrinker = Shrinker(finding, seed, finding.seed, parts.replayer, parts.domain)
            with suppress(InputError):  # The model fails nearby, and the finding stands as it is.
                shrunk.append(shrinker.minimized(QUICK))
    store.commit({}, findings=shrunk)


@contextmanager
def _stop_signals() -> Iterator[Callable[[], bool]]:
    """The first Ctrl-C or SIGTERM ends the search after its step; a second one acts as usual."""
    received: list[int] = []  # A lock would deadlock when a second signal interrupts the first.
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def stop(number: int, _: Any) -> None:
        received.append(number)
        if not SUPERVISOR.is_supervised:  # A supervisor repeats the first, and acts on the second.
            restore()

    for number in numbers:
        signal.signal(number, stop)
    try:
        yield lambda: bool(received)
    finally:
        restore()
