"""What the verbs that run a model share: loading it, and searching until the budget ends."""

import hashlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from corpus.store import Store
from fuzzer.api.status import summarise
from fuzzer.api.stored import ModelFile, file_hash
from fuzzer.engine.coordinator import Coordinator
from fuzzer.engine.parts import Parts, part_file, part_name
from fuzzer.engine.settings import Budget, Settings
from fuzzer.engine.trial import Trial
from fuzzer.engine.worker import Worker
from fuzzer.errors import InputError
from fuzzer.report.live import Silent
from fuzzer.report.results import Summary
from fuzzer.targets import Options, Target, open_target
from mutators.device import Batch, take_rows


@dataclass(frozen=True)
class Source:
    """A model file, or a Keras model in memory."""

    model: Any

    @classmethod
    def of(cls, model: Any) -> "Source":
        if not isinstance(model, str | PathLike):
            return cls(model)
        if not Path(model).is_file():
            raise InputError(f"{model}: no such model file. Name a .keras or .onnx file.")
        return cls(Path(model))

    @property
    def path(self) -> Path | None:
        return self.model if isinstance(self.model, Path) else None

    @property
    def name(self) -> str:
        return str(self.path) if self.path else getattr(self.model, "name", "the model")

    def open(self, settings: Settings, trust: bool, backend: str | None = None) -> Target:
        imports = [Path(file) for file in settings.imports]
        return open_target(
            self.model, Options(settings.device, settings.threads, backend, trust, imports)
        )


def stored_source(store: Store, given: Any) -> tuple[Source, bool]:
    """The campaign's model, or the one `given` in its place, and whether it is the original."""
    record = store.meta()["model"]
    if given is not None:
        source = Source.of(given)
        if source.path:
            return source, bool(record) and file_hash(source.path) == record["sha256"]
        return source, weights_hash(given) == store.meta()["weights_sha256"]
    path, unchanged = ModelFile(**record).locate(store.directory) if record else (None, False)
    if path is None:
        raise InputError(summarise(store).warnings[0])
    return Source(path), unchanged


def weights_hash(model: Any) -> str | None:
    """Tells whether a model in memory is the same; saving it twice gives two different files."""
    if not hasattr(model, "get_weights"):
        return None
    digest = hashlib.sha256()
    for weights in model.get_weights():
        digest.update(np.asarray(weights).tobytes())
    return digest.hexdigest()


def code_files(settings: Settings) -> list[Path]:
    names = [settings.objective, settings.scheduler, *settings.coverage, *settings.mutators]
    return [*map(Path, settings.imports), *filter(None, map(part_file, names))]


def require_trust(settings: Settings, trust: bool, directory: Path) -> None:
    if (files := code_files(settings)) and not trust:
        raise InputError(
            f"The campaign in {directory} runs {files[0]}. If you trust that file, add --trust."
        )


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


def search(parts: Parts, store: Store, budget: Budget, display: Silent) -> Summary:
    coordinator = Coordinator(parts, store, Worker(parts))
    with _stop_signals() as interrupted, closing(display):
        display.started(parts, store.directory, store.meta()["seeds"], budget)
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
