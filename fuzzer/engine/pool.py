"""Workers in other processes, here or on a cluster. A thread tends each one."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from queue import PriorityQueue
from typing import Any, Protocol

import numpy as np

from fuzzer.engine.components import Components
from fuzzer.engine.executors import NeedsIsolation
from fuzzer.engine.tasks import Result, Task
from fuzzer.engine.worker import Worker
from fuzzer.errors import InputError
from fuzzer.processes import KILLED, ProcessFailure
from fuzzer.processes.phases import each_in_phase

LOST = "lost"
"""The cause of a death that is the cluster's fault."""
_BLAME = {LOST: 1, KILLED: 4}  # Any other death is the model's at once.
_MOST_BLAME = 12

Lesson = tuple[np.ndarray, np.ndarray | None]


class Link(Protocol):
    """To a `Replica`. It is ready once it is made."""

    def call(self, method: str, *arguments: Any) -> Any: ...

    def close(self) -> None: ...


class Replica:
    """A worker that catches up with the index in the call that brings its task."""

    def __init__(self, load: Callable[[], Components]) -> None:
        self._worker = Worker(load())

    def work(self, afresh: bool, lessons: Sequence[Lesson], task: Task) -> Result:
        if afresh:
            self._worker.forget()
        for lesson in lessons:
            self._worker.learn(*lesson)
        return self._worker.step(task)


@dataclass(order=True)
class _Job:
    step: float
    task: Task | None = field(compare=False)
    future: "Future[Result]" = field(compare=False, default_factory=Future)
    blame: int = field(compare=False, default=0)
    queued: float = field(compare=False, default_factory=time.monotonic)


class Pool:
    """A step whose worker is lost goes to the next free one, and the worker is replaced."""

    def __init__(self, openers: Sequence[Callable[[], Link]], say: Callable[[str], None]) -> None:
        self._say = say
        self._jobs: PriorityQueue[_Job] = PriorityQueue()
        self._lessons: list[Lesson] = []
        self._links: dict[int, Link] = {}
        self._ready: list[Future[None]] = [Future() for _ in openers]
        self._is_closed = False
        for number, opener in enumerate(openers):
            threading.Thread(target=self._tend, args=(number, opener), daemon=True).start()

    @property
    def width(self) -> int:
        alive = len(self._links)
        return alive and alive + 1 + alive // 4

    def wait_until_ready(self) -> None:
        """Wait for the workers, whose start is no part of the search's time."""
        for ready in each_in_phase("Starting the workers", self._ready):
            ready.result()

    def learn(self, vectors: np.ndarray, parents: np.ndarray | None) -> None:
        self._lessons.append((vectors, parents))

    def forget(self) -> None:
        self._lessons = []

    def submit(self, task: Task) -> "Future[Result]":
        self._jobs.put(job := _Job(task.step, task))
        return job.future

    def close(self) -> None:
        self._is_closed = True
        for _ in self._ready:
            self._jobs.put(_Job(-1, None))
        for link in list(self._links.values()):
            link.close()

    def _tend(self, number: int, opener: Callable[[], Link]) -> None:
        ready, failures = self._ready[number], 0
        try:
            while not self._is_closed:
                try:
                    link = self._links[number] = opener()
                except ProcessFailure as death:
                    failures += _BLAME.get(death.cause, _MOST_BLAME)
                    if failures >= _MOST_BLAME:
                        raise _given_up(death) from death
                    continue
                failures = 0
                if not ready.done():
                    ready.set_result(None)
                self._feed(link)
                self._links.pop(number).close()
        except Exception as error:
            # The coordinator hears of it wherever it waits.
            (self._jobs.get().future if ready.done() else ready).set_exception(error)

    def _feed(self, link: Link) -> None:
        """Until the worker dies, or the pool closes."""
        taught: list[Lesson] = []
        count = 0
        while not self._is_closed and (job := self._jobs.get()).task:
            afresh = taught is not (lessons := self._lessons)
            news = lessons[0 if afresh else count :]
            taught, count = lessons, len(news) + (0 if afresh else count)
            task = replace(job.task, seconds=job.task.seconds - (time.monotonic() - job.queued))
            try:
                job.future.set_result(link.call("work", afresh, news, task))
            except ProcessFailure as death:
                return self._retry(job, death)
            except Exception as error:
                job.future.set_exception(error)
        return None

    def _retry(self, job: _Job, death: ProcessFailure) -> None:
        job.blame += _BLAME.get(death.cause, _MOST_BLAME)
        if job.blame >= _MOST_BLAME:
            job.future.set_exception(_given_up(death))
        elif not self._is_closed:
            self._say("A worker was lost. Another takes its place.")
            self._jobs.put(job)


def _given_up(death: ProcessFailure) -> Exception:
    if death.cause == LOST:
        return InputError(
            f"The cluster keeps losing workers: {death}. Check its nodes, and resume."
        )
    return NeedsIsolation(death)
