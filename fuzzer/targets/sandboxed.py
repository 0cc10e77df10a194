"""The child process of a sandbox, where a model answers calls in NumPy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fuzzer.processes import MEMORY, ProcessFailure
from fuzzer.processes.heartbeat import HEARTBEAT, Heartbeat
from fuzzer.targets import TakesObjects, Target
from fuzzer.targets.exhaustion import shortage
from fuzzer.targets.pairing import Pairing
from fuzzer.targets.runner import Runner
from mutators.device import Batch
from mutators.domain import Domain


class SandboxedModel:
    def __init__(
        self, reopen: Callable[[], Target], pairing: Pairing | None, domain: Domain
    ) -> None:
        HEARTBEAT.shared = Heartbeat().shared  # The sandbox times the calls itself.
        self._target = target = reopen()
        if isinstance(target, TakesObjects):
            target.use_domain(domain)
        self._runner = Runner(target, pairing)

    def accepts(self, row: Batch) -> bool:
        """Try a row, and ready the model for any call. The parent's own target reports an error."""
        try:
            self._runner.survey(row, self._runner.describe(row).pruned())
        except Exception as error:
            _refuse_shortage(error)
            return False
        return True

    def __getattr__(self, method: str) -> Callable[..., Batch]:
        return partial(self._on_host, getattr(self._runner, method))

    def _on_host(self, method: Callable[..., Batch], *arguments: Any) -> Batch:
        try:
            with np.errstate(all="ignore"):
                return self._target.device.fetch_batch(method(*arguments))
        except Exception as error:
            _refuse_shortage(error)
            raise


def _refuse_shortage(error: Exception) -> None:
    if words := shortage(error):
        raise ProcessFailure(MEMORY, f"runs out of memory: {words}") from error
