"""Where a campaign runs and what it may use up. Unlike its settings, a resume can change these."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from fuzzer.engine.settings import parse_seconds
from fuzzer.errors import InputError, require_whole
from fuzzer.processes import HANG, Limits, ProcessFailure
from fuzzer.processes.machine import cores
from fuzzer.processes.supervisor import SUPERVISOR

MOST_WORKERS = 1024
_DISK_BYTES = 16 << 30
_CORPUS_BYTES = 2 << 30
_MOST_ENTRIES = 1_000_000
_STORED = ("workers", "timeout", "max_memory", "max_disk")
_UNITS = "kmgt"


@dataclass(frozen=True)
class ExecutionOptions:
    workers: int | None = None
    ray: str | None = None
    """It is never stored, so that a campaign from elsewhere cannot send a model anywhere."""
    isolate: bool = False
    """Whether each model runs in a process of its own."""
    timeout: float | None = None
    max_memory: int | None = None
    max_disk: int | None = None
    death: ProcessFailure | None = None
    """What the model did to be isolated."""

    @classmethod
    def parse(
        cls,
        workers: int | None,
        ray: str | None,
        isolate: bool,
        timeout: float | str | None,
        max_memory: int | str | None,
        max_disk: int | str | None,
    ) -> "ExecutionOptions":
        require_whole("--workers", workers, 1, MOST_WORKERS)
        if ray and not find_spec("ray"):
            raise InputError("--ray needs Ray. Install modelfuzz with its `ray` extra.")
        seconds = None if timeout is None else min(parse_seconds(timeout, "--timeout"), 1e9)
        memory, disk = _bytes("--max-memory", max_memory), _bytes("--max-disk", max_disk)
        return cls(workers and int(workers), ray, isolate, seconds, memory, disk)

    def record(self) -> dict[str, Any]:
        kept = replace(self, workers=None) if self.ray else self
        return {key: getattr(kept, key) for key in _STORED}

    def over(self, meta: Mapping[str, Any]) -> "ExecutionOptions":
        """With what a stored campaign had, wherever this says nothing. A model that has once
        killed its process is isolated."""
        stored = meta.get("hosting", {})
        kept = {key: stored.get(key) for key in _STORED if getattr(self, key) is None}
        if kept.get("workers"):  # It may have come from a larger machine.
            kept["workers"] = None if self.ray else min(kept["workers"], cores())
        death = self.death or SUPERVISOR.failure
        isolate = bool(self.isolate or meta.get("fatal") or death)
        return replace(self, isolate=isolate, death=death, **kept)

    @property
    def limits(self) -> Limits:
        return Limits(self.timeout, self.max_memory)

    @property
    def accidents(self) -> list[ProcessFailure]:
        """A batch can overrun a given --timeout though each of its inputs keeps to it."""
        death = self.death
        return [death] if death and not (death.cause == HANG and self.timeout) else []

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

    def entries_for(self, entry_bytes: int, seed_bytes: int, wanted: int | None) -> int:
        """A quarter of each limit, since pages are not full and arrays are copied as they grow."""
        room = min(self.disk_for(seed_bytes) - 2 * seed_bytes, self.max_memory or math.inf) / 4
        if wanted is not None and not (self.max_disk or self.max_memory):
            return wanted
        usual = min(_MOST_ENTRIES, _CORPUS_BYTES // entry_bytes)
        return int(min(room // entry_bytes, usual if wanted is None else wanted))


def _bytes(option: str, size: int | str | None) -> int | None:
    if size is None:
        return None
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if match:
        power = _UNITS.index(match[2]) + 1 if match[2] else 0
        if (count := int(float(match[1]) * (1024 if match[3] else 1000) ** power)) >= 1e6:
            return count
    raise InputError(f"{option} {size} is not a size of 1MB or more. Write it as 500MB or 8GB.")
