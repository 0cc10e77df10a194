"""Workers on a Ray cluster. Each actor holds the same child process that a local pool has."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

from fuzzer.engine.pool import LOST
from fuzzer.errors import InputError, as_input_error, reason
from fuzzer.processes import Limits, ProcessFailure
from fuzzer.processes.child import Child

_POLLS = 30
_CLOSING_SECONDS = 2


class Cluster:
    def __init__(self, ray: Any, threads: int, on_gpu: bool) -> None:
        self._ray = ray
        self._needs = {"num_cpus": threads, "num_gpus": int(on_gpu)}

    def room(self, wanted: int | None) -> int:
        """Count the workers that fit. Ray takes a moment to learn that a resource is free again."""
        needs = {"CPU": self._needs["num_cpus"], "GPU": self._needs["num_gpus"]}

        def fitting(resources: Mapping[str, float]) -> int:
            return min(int(resources.get(name, 0) // n) for name, n in needs.items() if n)

        most = sum(fitting(node["Resources"]) for node in self._ray.nodes() if node["Alive"])
        for _ in range(_POLLS):
            if (free := min(most, fitting(self._ray.available_resources()))) >= (wanted or most):
                break
            time.sleep(0.1)
        return free

    def shipped(self, build: bytes) -> Any:
        """Put a value in Ray's object store. Each node then fetches it once."""
        return self._ray.put(build)

    def link(self, shipped: Any, limits: Limits) -> "_Actor":
        handle = self._ray.remote(**self._needs, scheduling_strategy="SPREAD")(_Host).remote()
        actor = _Actor(self._ray, handle)
        actor.ask(handle.start, version("modelfuzz"), shipped, limits)
        return actor


@contextmanager
def joined(address: str, threads: int, on_gpu: bool) -> Iterator[Cluster]:
    import ray

    is_ours = not ray.is_initialized()
    if is_ours:
        with as_input_error(f"--ray {address} cannot be joined", "Check it with `ray status`."):
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    try:
        yield Cluster(ray, threads, on_gpu)
    finally:
        if is_ours:
            ray.shutdown()


class _Host:
    """Errors are returned, since Ray would wrap them in types of its own."""

    def start(self, wanted: str, build: bytes, limits: Limits) -> tuple[None, Exception | None]:
        if (found := version("modelfuzz")) != wanted:
            return None, InputError(f"A node has modelfuzz {found}. Install {wanted} on each.")
        try:
            self._child = Child(build, limits)
        except Exception as error:
            return None, error
        return None, None

    def call(self, method: str, *arguments: Any) -> tuple[Any, Exception | None]:
        try:
            return self._child.call(method, *arguments), None
        except Exception as error:
            return None, error

    def close(self) -> None:
        self._child.close()


class _Actor:
    def __init__(self, ray: Any, handle: Any) -> None:
        self._ray, self._handle = ray, handle

    def call(self, method: str, *arguments: Any) -> Any:
        return self.ask(self._handle.call, method, *arguments)

    def ask(self, method: Any, *arguments: Any) -> Any:
        errors = self._ray.exceptions
        try:
            result, error = self._ray.get(method.remote(*arguments))
        except errors.RayError as failure:
            if "ModuleNotFoundError" in str(failure):
                raise InputError("A node cannot import modelfuzz. Install it on each.") from failure
            result, error = None, ProcessFailure(LOST, reason(failure))
        if isinstance(error, ProcessFailure):
            self.close()
        if error:
            raise error
        return result

    def close(self) -> None:
        if self._ray.is_initialized():
            with suppress(self._ray.exceptions.RayError):  # It removes its copy of the model.
                self._ray.get(self._handle.close.remote(), timeout=_CLOSING_SECONDS)
            with suppress(self._ray.exceptions.RayError):
                self._ray.kill(self._handle)
