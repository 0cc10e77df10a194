"""Each kind of query, as a search for a run."""

from collections.abc import Callable

from fuzzer.errors import InputError
from fuzzer.verification.deadline import Undecided
from fuzzer.verification.timed.answers import Answer, Extreme
from fuzzer.verification.timed.bounds import Bounds, Precision
from fuzzer.verification.timed.budget import Budget
from fuzzer.verification.timed.exploration import Exploration, Route
from fuzzer.verification.timed.growth import can_be_stretched
from fuzzer.verification.timed.language.network import Network
from fuzzer.verification.timed.language.queries import Measure, Query
from fuzzer.verification.timed.language.syntax import Unsupported
from fuzzer.verification.timed.language.terms import (
    ONE,
    TRUE,
    ZERO,
    Term,
    binary,
    bound,
    const,
    joined,
    negated,
    sequence,
    timed_atoms,
)
from fuzzer.verification.timed.replay import Replayer, Run
from fuzzer.verification.timed.simulator import ModelError, Simulator
from fuzzer.verification.timed.tables import Machine
from fuzzer.verification.timed.traces import trace

_LARGEST_CEILING = 2**31 - 1
_NO_REPLAY = "A run was found, but it did not replay. Please report this model."


class _Faulty(Exception):
    def __init__(self, run: Run) -> None:
        self.run = run


class Checker:
    def __init__(self, network: Network, queries: list[Query], budget: Budget) -> None:
        self._budget = budget
        self._replayer = Replayer(Simulator(network), budget)
        _require_initial_state(self._replayer.simulator)
        conditions = [
            term for query in queries for term in (query.condition, query.premise) if term
        ]
        self._bounds = Bounds(network, conditions)
        self._machine = Machine(network)
        self._latest: Exploration | None = None

    def decide(self, query: Query, answer: Answer) -> None:
        """Fills in the answer. Its counts are set even if a limit ends the search."""
        run = None
        try:
            if query.measures:
                self._measure(query, answer)
            else:
                run = self._find_run(query)
                answer.verdict = "holds" if bool(run) == query.kind.startswith("E") else "violated"
        except _Faulty as faulty:
            run = faulty.run
            answer.reason, answer.error = f"{self._machine.network.file}: {run.error}.", True
        finally:
            if self._latest:
                answer.states = self._latest.states
                answer.discrete_states = self._latest.discrete_states
        if run:
            answer.trace = trace(self._replayer.simulator, run)
            answer.ending, answer.loop_start = run.ending, run.loop_start
        if query.premise and answer.verdict == "holds":
            answer.warnings = self._vacuity(query.kind, query.premise)

    def forget(self) -> None:
        """Frees the stored states."""
        self._latest = None

    def _find_run(self, query: Query) -> Run | None:
        """A witness for an E query, and a counterexample for the others."""
        wanted = query.condition if query.kind.startswith("E") else negated(query.condition)
        if query.kind in ("E<>", "A[]"):
            return self._reach(wanted, self._bounds.precision(wanted, TRUE))
        kinds = {atom.op for atom in timed_atoms(wanted)}
        if len(kinds) > 1:
            raise Unsupported(
                f"{query.kind} with both deadlock and a clock constraint cannot be checked."
            )
        premise = query.premise if query.kind == "-->" else None
        start = premise and joined("and", [premise, wanted])
        precision = self._bounds.precision(start or TRUE, wanted)
        precision = precision.exact() if "deadlock" in kinds else precision
        return self._confirmed(
            lambda each: each.last(wanted, start), precision, start or TRUE, wanted
        )

    def _reach(self, goal: Term, precision: Precision) -> Run | None:
        return self._confirmed(lambda each: each.reach(goal), precision, goal, TRUE)

    def _confirmed(
        self,
        search: Callable[[Exploration], Route | None],
        precision: Precision,
        goal: Term,
        stay: Term,
    ) -> Run | None:
        """Search with LU bounds, and with exact ones only if the trace does not replay.

        LU extrapolation only adds valuations, so where it finds nothing there is nothing.

        A deadlock that it finds may be one that it added. That fails to replay, and the search is
        then repeated with exact bounds.
        """
        route = search(self._exploration(precision))
        if route is None:
            return None
        run = self._replayer.replay(route, goal, stay)
        if run is None and precision == precision.exact():
            raise Undecided(_NO_REPLAY)
        if run is None:
            return self._confirmed(search, precision.exact(), goal, stay)
        if run.error:
            raise _Faulty(run)
        return run

    def _exploration(self, precision: Precision) -> Exploration:
        known = self._latest
        if known and (
            known.precision == precision or (known.complete and known.precision.includes(precision))
        ):
            return known
        known = self._latest = None  # frees its memory first
        self._latest = Exploration(self._machine, precision, self._budget)
        return self._latest

    def _vacuity(self, kind: str, premise: Term) -> list[str]:
        if kind in ("E<>", "A<>"):
            return [
                f"This is vacuous: {kind} p imply q is met by any state in which p is false. "
                "You may mean E<> p and q, or p --> q."
            ]
        known = self._latest
        if kind != "E[]" and known and known.complete and not known.reach(premise):
            return ["This holds vacuously: its left side is never true."]
        return []

    def _measure(self, query: Query, answer: Answer) -> None:
        found = [
            (self._clock_extreme if measure.is_clock else self._integer_extreme)(query, measure)
            for measure in query.measures
        ]
        answer.verdict = "holds"
        if extremes := [extreme for extreme in found if extreme is not None]:
            answer.value = extremes if len(extremes) > 1 else extremes[0]
        else:
            answer.warnings = ["There is no value: no reachable state meets the condition."]

    def _measuring(self, goal: Term) -> Precision:
        """Choose the precision for a `sup` or `inf`.

        A value has no trace to confirm it, so deadlock needs exact bounds from the start.
        """
        precision = self._bounds.precision(goal, TRUE)
        exact = any(atom.op == "deadlock" for atom in timed_atoms(goal))
        return precision.exact() if exact else precision

    def _maximum(self, query: Query, measure: Term | int, precision: Precision) -> int | None:
        found = self._exploration(precision).maximum(query.condition, measure)
        if not isinstance(found, Route):
            return found
        evaluated = TRUE if isinstance(measure, int) else sequence(measure, ONE)
        run = self._replayer.replay(found, joined("and", [query.condition, evaluated]))
        raise _Faulty(run) if run and run.error else Undecided(_NO_REPLAY)

    def _integer_extreme(self, query: Query, measure: Measure) -> Extreme | None:
        # Complementing the bits reverses the order and, unlike negating, never overflows.
        flip = 0 if query.kind == "sup" else -1
        flipped = binary("^", measure.term, const(flip))
        found = self._maximum(query, flipped, self._measuring(query.condition))
        return None if found is None else found ^ flip

    def _clock_extreme(self, query: Query, measure: Measure) -> Extreme | None:
        """Find a clock's extreme.

        Zones give a clock's bound exactly up to a ceiling, which is raised until it suffices.
        """
        clock, n = measure.term.data, self._machine.model.n
        plain = self._measuring(query.condition)
        ceilings = self._bounds.ceilings(plain)
        ceiling = min(2 * max(ceilings) + 4, _LARGEST_CEILING)
        while ceiling <= _LARGEST_CEILING:
            within = bound(measure.term, ZERO, const(ceiling), strict=False)
            goal = joined(
                "and", [query.condition, within if query.kind == "inf" else negated(within)]
            )
            precision = self._measuring(goal)
            if query.kind == "inf":
                if (found := self._maximum(query, clock, precision)) is None:
                    return None
                if found > -2 * ceiling:
                    return f"{'>=' if found & 1 else '>'}{-(found >> 1)}"
            elif not (run := self._reach(goal, precision)):
                found = self._maximum(query, clock * n, precision)
                return None if found is None else f"{'<=' if found & 1 else '<'}{found >> 1}"
            elif can_be_stretched(run.states, clock, ceilings, plain.diagonals):
                return "inf"
            ceiling = min(4 * ceiling, max(ceiling + 1, _LARGEST_CEILING))
        raise Undecided(f"The bound lies beyond {_LARGEST_CEILING:,}.")


def _require_initial_state(simulator: Simulator) -> None:
    try:
        broken = simulator.broken_invariant(simulator.initial)
    except ModelError as error:
        raise InputError(f"{simulator.network.file}: {error}, in the initial state.") from None
    if broken:
        raise InputError(
            f"{simulator.network.file}: {broken} is false in the initial state. "
            "Change it or the initial values."
        )
