"""Where a campaign runs and what it may use up. Unlike its settings, a resume can change these."""

import math
from dataclasses import dataclass, field, replace
from importlib.util import find_spec

from fuzzer.errors import InputError, require_whole
from fuzzer.loading.source import Source
from fuzzer.options import keywords
from fuzzer.options.parsing import parse_bytes, parse_seconds
from fuzzer.options.search import ResourceOptions
from fuzzer.processes import HANG, Limits, ProcessFailure
from fuzzer.processes.machine import cores
from fuzzer.processes.supervisor import SUPERVISOR
from fuzzer.record import Record
from fuzzer.record.settings import Resources
from fuzzer.targets.gpu_use import GpuUse

MOST_WORKERS = 1024
_DISK_BYTES = 16 << 30
_CORPUS_BYTES = 2 << 30
_MOST_ENTRIES = 1_000_000
_LARGE_ENTRY, _LARGE_ENTRIES_BYTES, _ENTRIES_PER_SEED = 1 << 16, 1 << 27, 4


@dataclass(frozen=True)
class ExecutionOptions(Resources):
    ray: str | None = None
    """It is never stored, so that a campaign from elsewhere cannot send a model anywhere."""
    isolate: bool = False
    """Whether each model runs in a process of its own."""
    failure: ProcessFailure | None = None
    """What the model did to be isolated."""
    gpu: GpuUse = field(default_factory=GpuUse, compare=False)
    converted: Source | None = None
    """A real conversion of the model, to run in place of the one that `--precision` makes."""

    @classmethod
    def parse(cls, options: ResourceOptions) -> "ExecutionOptions":
        workers, timeout = options.workers, options.timeout
        require_whole("--workers", workers, 1, MOST_WORKERS)
        if options.ray and not find_spec("ray"):
            raise InputError("--ray needs Ray. Install modelfuzz with its `ray` extra.")
        return cls(
            workers=workers and int(workers),
            timeout=None if timeout is None else min(parse_seconds("--timeout", timeout), 1e9),
            max_memory=parse_bytes("--max-memory", options.max_memory),
            max_disk=parse_bytes("--max-disk", options.max_disk),
            ray=options.ray,
            isolate=options.isolate,
        )

    @property
    def resources(self) -> Resources:
        """What is stored. A cluster's size says nothing of this machine."""
        resources = Resources(**keywords(self, Resources))
        return replace(resources, workers=None) if self.ray else resources

    def completed(self, record: Record | None = None) -> "ExecutionOptions":
        """Fill in what was not given from a stored campaign, and isolate a model that has once
        killed its process."""
        stored = keywords(record.resources) if record else {}
        kept = {name: value for name, value in stored.items() if getattr(self, name) is None}
        if kept.get("workers"):  # It may have come from a larger machine.
            kept["workers"] = None if self.ray else min(kept["workers"], cores())
        failure = self.failure or SUPERVISOR.failure
        isolate = bool(self.isolate or (record and record.fatal) or failure)
        return replace(self, isolate=isolate, failure=failure, **kept)

    @property
    def limits(self) -> Limits:
        return Limits(self.timeout, self.max_memory)

    @property
    def accidents(self) -> list[ProcessFailure]:
        """The failure that led to isolation, unless a batch merely overran a given --timeout."""
        failure = self.failure
        return [failure] if failure and not (failure.cause == HANG and self.timeout) else []

    @property
    def has_pool(self) -> bool:
        return bool(self.ray) or (self.workers or 1) > 1

    def disk_for(self, seed_bytes: int) -> int:
        if self.max_disk and self.max_disk < (least := 2 * seed_bytes + 1_000_000):
            raise InputError(
                f"--max-disk leaves no room beside the seeds. Give at least "
                f"{math.ceil(least / 1e6)}MB, or fewer seeds."
            )
        return self.max_disk or 2 * seed_bytes + _DISK_BYTES

    def entries_for(
        self, entry_bytes: int, seed_bytes: int, wanted: int | None, is_test_set: bool
    ) -> int:
        """Return the corpus's capacity.

        It takes a quarter of each limit, as pages are not full and growing arrays are copied.
        """
        room = min(self.disk_for(seed_bytes) - 2 * seed_bytes, self.max_memory or math.inf) / 4
        if wanted is not None and not (self.max_disk or self.max_memory):
            return wanted
        usual = min(_MOST_ENTRIES, _CORPUS_BYTES // entry_bytes)
        if entry_bytes >= _LARGE_ENTRY and not is_test_set:  # Or it would outweigh the model.
            most = max(_LARGE_ENTRIES_BYTES, _ENTRIES_PER_SEED * seed_bytes)
            usual = min(usual, most // entry_bytes)
        return int(min(room // entry_bytes, usual if wanted is None else wanted))
