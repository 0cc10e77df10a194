"""What `run`, `resume` and `reproduce` share."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import takewhile, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from corpus.store import Store
from fuzzer.api.status import summarise
from fuzzer.coverage.rules import PAIRED
from fuzzer.engine.coordinator import Coordinator
from fuzzer.engine.ledger import rank_of
from fuzzer.engine.parts import Parts, part_name
from fuzzer.engine.provers import Prover
from fuzzer.engine.settings import Budget, Settings
from fuzzer.engine.trial import Trial
from fuzzer.engine.worker import Worker
from fuzzer.errors import InputError
from fuzzer.objectives import executions_per_input, pull_back
from fuzzer.objectives.aim import compares_outputs
from fuzzer.objectives.checks import Checklist
from fuzzer.objectives.exploration import Exploration
from fuzzer.report.live import Silent
from fuzzer.report.results import Summary
from fuzzer.report.text import by_cause
from fuzzer.targets import Options
from fuzzer.triage.minimize import QUICK, Shrinker
from mutators.device import take_rows

_TIDYING_SHARE = 0.1
_MOST_TIDIED = 100


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def target_options(
    settings: Settings, trust: bool, backend: str | None = None, imports: Any = ()
) -> Options:
    files = [Path(file) for file in listed(imports) or settings.imports]
    options = Options(settings.device, settings.threads, backend, trust, files, settings.gradients)
    steers = settings.guidance and compares_outputs(settings.objective)
    return replace(options, steers=steers, reads_text=settings.objective == "text")


def require_trust(settings: Settings, trust: bool, directory: Path) -> None:
    for file in settings.code_files():
        Options(trust=trust).require_trust(f"The campaign in {directory}", f"names {file}")


def objects_by_name(parts: Iterable[Any]) -> dict[str, Any]:
    objects: dict[str, Any] = {}
    for part in parts:
        if not isinstance(part, str) and objects.setdefault(part_name(part), part) is not part:
            raise InputError(
                f"Two parts are both called {part_name(part)}. Give each its own name."
            )
    return objects


def measure(parts: Parts) -> tuple[list[str], int]:
    """The names of the objective's goals, and the length of a coverage vector.

    It also has the runtimes trace what a search will call, which is no part of its time.
    """
    first = take_rows(parts.subject.seeds, slice(1))
    trial = Trial(parts, first, parts.facts.of(np.zeros(1, int)))
    objective = parts.objective
    with np.errstate(all="ignore"):
        outcome = trial.run(trial.centres)
        width = trial.vectors(outcome).shape[1]
        if isinstance(objective, Checklist):
            parts.replayer.causes(first, 0)
            if objective.has_slopes and parts.settings.guidance:
                goals = trial.device.put(np.zeros(1, int))
                pull_back(
                    objective, parts.model, outcome.batch, objective.slopes(outcome.results, goals)
                )
        elif isinstance(objective, Exploration) and objective.has_slopes:
            neurons, tensors = objective.neurons, outcome.results[0]
            columns = (
                neurons.columns[-1].stop if parts.settings.criterion in PAIRED else neurons.count
            )
            parts.model.pullback(outcome.batch, neurons.spread(np.zeros((1, columns)), tensors))
    if width and not parts.subject.gauge:
        parts.new_index(width)  # A missing extra is said before anything is written.
    numbered: Sequence[str] = [f"goal {goal}" for goal in range(outcome.distances.shape[1])]
    return list(getattr(objective, "goal_names", numbered)), width


def search(
    parts: Parts, provers: Mapping[str, Prover], store: Store, budget: Budget, display: Silent
) -> Summary:
    coordinator = Coordinator(parts, store, Worker(parts), provers)
    with _stop_signals() as interrupted:
        with closing(display):
            display.started(parts, store.directory, budget)
            coordinator.search(budget, display, interrupted)
        _tidy(parts, store, interrupted)
    return summarise(store)


def _tidy(parts: Parts, store: Store, interrupted: Callable[[], bool]) -> None:
    """Minimise the findings that are read first, for a small share of the campaign's work."""
    causes = by_cause(sorted(store.findings(), key=lambda each: rank_of(each, parts.is_ranked)))
    in_turn = [each for rank in zip_longest(*causes.values()) for each in rank if each]
    spare = store.meta()["executions"] / executions_per_input(parts.objective) * _TIDYING_SHARE
    count = min(max(int(spare / QUICK.executions), len(causes)), _MOST_TIDIED)
    shrunk = []
    for finding in takewhile(lambda _: not interrupted(), in_turn[:count]):
        if "minimized" not in finding.details:
            seed = take_rows(parts.subject.seeds, [finding.seed])
            shrunk.append(
                Shrinker(finding, seed, finding.seed, parts.replayer, parts.domain).minimized(QUICK)
            )
    store.commit({}, findings=shrunk)


@contextmanager
def _stop_signals() -> Iterator[Callable[[], bool]]:
    """The first Ctrl-C or SIGTERM ends the search after its step; a second one acts as usual."""
    received = threading.Event()
    numbers = (
        (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    previous = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def stop(*_: Any) -> None:
        received.set()
        restore()

    for number in numbers:
        signal.signal(number, stop)
    try:
        yield received.is_set
    finally:
        restore()
