"""A model and its queries, answered within shared limits."""

import time
from collections.abc import Callable
from math import inf

from fuzzer.errors import InputError
from fuzzer.verification.deadline import Deadline, OutOfTime, Undecided
from fuzzer.verification.timed.answers import Answer
from fuzzer.verification.timed.budget import Budget
from fuzzer.verification.timed.checker import Checker
from fuzzer.verification.timed.kernel.layout import MOST_ROUNDS, EndlessLoop
from fuzzer.verification.timed.language.document import Document
from fuzzer.verification.timed.language.queries import Query, read_query, refuse_by_form
from fuzzer.verification.timed.language.syntax import Unsupported
from fuzzer.verification.timed.language.system import build_network

Progress = Callable[[Answer, int], None]
"""Takes the answer that is being sought, and the number of states stored."""


class Session:
    """Reads all queries before it answers any, so that bad input is reported before any wait."""

    def __init__(
        self, document: Document, texts: list[str], memory: float, progress: Progress
    ) -> None:
        self.answers = [Answer(text) for text in texts]
        self.open: list[tuple[Query, Answer]] = []
        self._budget = Budget(memory, lambda states: progress(self._current, states))
        try:
            network = build_network(document)
            for answer in self.answers:
                try:
                    self.open.append((read_query(network, answer.query), answer))
                except Unsupported as refusal:
                    answer.verdict, answer.reason = "unsupported", str(refusal)
                except InputError as error:
                    answer.reason, answer.error = str(error), True
            self._checker = Checker(network, [query for query, _ in self.open], self._budget)
        except Unsupported as refusal:
            self.open = []
            for answer in self.answers:
                answer.verdict, answer.reason = "unsupported", _own_reason(answer) or str(refusal)

    def answer(self, timeout: float = inf) -> None:
        """Answer the queries.

        Each gets an equal share of the time, and the hard ones what is left.
        """
        if not self.open:
            return
        deadline, pending = Deadline(timeout), self.open
        try:
            for _ in range(2):
                pending = [
                    (query, answer)
                    for position, (query, answer) in enumerate(pending)
                    if not self._attempt(query, answer, deadline.left / (len(pending) - position))
                ]
                if not deadline.left:
                    break
        except KeyboardInterrupt:
            for _, answer in pending:
                if answer.verdict == "unknown":
                    answer.reason = answer.reason or "Interrupted."
        finally:
            self._checker.forget()

    def _attempt(self, query: Query, answer: Answer, seconds: float) -> bool:
        """Try to answer one query, and return False if the time ran out."""
        start, self._current = time.perf_counter(), answer
        self._budget.deadline = Deadline(seconds)
        answer.reason = None
        try:
            self._checker.decide(query, answer)
        except OutOfTime:
            if answer.verdict == "unknown":
                answer.reason = "The time limit was reached. Raise --timeout."
                return False
        except MemoryError:
            answer.reason = "The memory limit was reached. Raise --memory, or shrink the model."
            self._checker.forget()
        except EndlessLoop:
            answer.reason = f"A loop in the model ran {MOST_ROUNDS:,} times without ending."
            self._checker.forget()
        except Unsupported as refusal:
            answer.verdict, answer.reason = "unsupported", str(refusal)
        except Undecided as doubt:
            answer.reason = str(doubt)
        finally:
            answer.seconds += time.perf_counter() - start
        return True


def _own_reason(answer: Answer) -> str | None:
    try:
        refuse_by_form(answer.query)
    except Unsupported as refusal:
        return str(refusal)
    return None
