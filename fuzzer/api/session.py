"""What `run`, `resume` and `reproduce` share."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from corpus.store import Store
from fuzzer.api.status import summarise
from fuzzer.engine.coordinator import Coordinator
from fuzzer.engine.parts import Parts, part_name
from fuzzer.engine.settings import Budget, Settings
from fuzzer.engine.trial import Trial
from fuzzer.engine.worker import Worker
from fuzzer.errors import InputError
from fuzzer.inputs.code import split_name
from fuzzer.report.live import Silent
from fuzzer.report.results import Summary
from fuzzer.targets import Options
from mutators.device import Batch, row_count, take_rows


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def target_options(
    settings: Settings, trust: bool, backend: str | None = None, imports: Any = ()
) -> Options:
    files = [Path(file) for file in listed(imports) or settings.imports]
    return Options(settings.device, settings.threads, backend, trust, files, settings.gradients)


def code_files(settings: Settings) -> list[Path]:
    names = [settings.objective, settings.scheduler, *settings.coverage, *settings.mutators]
    return [*map(Path, settings.imports), *(split[0] for split in map(split_name, names) if split)]


def require_trust(settings: Settings, trust: bool, directory: Path) -> None:
    for file in code_files(settings):
        Options(trust=trust).require_trust(f"The campaign in {directory}", f"names {file}")


def objects_by_name(parts: Iterable[Any]) -> dict[str, Any]:
    objects: dict[str, Any] = {}
    for part in parts:
        if not isinstance(part, str) and objects.setdefault(part_name(part), part) is not part:
            raise InputError(
                f"Two parts are both called {part_name(part)}. Give each its own name."
            )
    return objects


def measure(parts: Parts, seeds: Batch) -> tuple[list[str], int]:
    """The names of the objective's goals, and the length of a coverage vector."""
    trial = Trial(parts, take_rows(seeds, slice(1)))
    with np.errstate(all="ignore"):
        outcome = trial.run(trial.centres)
        width = trial.vectors(outcome).shape[1]
    if width:
        parts.new_index(width)  # A missing extra is said before anything is written.
    numbered: Sequence[str] = [f"goal {goal}" for goal in range(outcome.distances.shape[1])]
    return list(getattr(parts.objective, "goal_names", numbered)), width


def search(parts: Parts, store: Store, seeds: Batch, budget: Budget, display: Silent) -> Summary:
    coordinator = Coordinator(parts, store, seeds, Worker(parts))
    with _stop_signals() as interrupted, closing(display):
        display.started(parts, store.directory, row_count(seeds), budget)
        coordinator.search(budget, display, interrupted)
    return summarise(store)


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
