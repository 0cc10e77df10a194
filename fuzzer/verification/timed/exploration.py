"""Drives the kernel through a model's zones. Queries with the same constants share the work."""

from dataclasses import dataclass

from fuzzer.verification.timed.bounds import Precision
from fuzzer.verification.timed.budget import Budget
from fuzzer.verification.timed.kernel.entry import perform
from fuzzer.verification.timed.kernel.layout import (
    AT_MOST_ZERO,
    FAULT,
    NONE,
    Origin,
    Outcome,
    Store,
    Task,
)
from fuzzer.verification.timed.kernel.structs import Rows, Words
from fuzzer.verification.timed.language.terms import TRUE, Term, timed_atoms
from fuzzer.verification.timed.schedule import Leg, Zone
from fuzzer.verification.timed.tables import Machine

_FIRST_EFFORT, _MOST_EFFORT = 20_000, 5_000_000


@dataclass
class Route:
    """A path through zones, which has yet to be given times and replayed."""

    legs: list[Leg]
    last_zones: list[Zone]
    """It may end in any of these."""
    outcome: Outcome
    stays_from: int | None = None
    """The leg from which a condition must last."""
    loops_from: int | None = None


class Exploration:
    def __init__(self, machine: Machine, precision: Precision, budget: Budget) -> None:
        self.precision, self.complete = precision, False
        self._machine, self._budget = machine, budget
        self._search = machine.search(precision)
        self._effort = _FIRST_EFFORT
        self._counted: list[Store] = []
        """The stores that the latest query used."""
        self._faulty_node: int | None = None
        self._start()

    @property
    def states(self) -> int:
        return sum(store.zones for store in self._counted)

    @property
    def discrete_states(self) -> int:
        return max(store.states.count for store in self._counted)

    def reach(self, goal: Term) -> Route | None:
        """A route to the goal, or to an error."""
        self._aim(goal)
        return self._sweep(Task.SCAN)

    def maximum(self, goal: Term, measure: Term | int) -> Route | int | None:
        """The most that a term or a zone's entry reaches in the goal; or a route to an error."""
        self._aim(goal)
        search = self._search
        if isinstance(measure, int):
            search.measured_entry = measure
        else:
            (search.measure,) = self._machine.programs(measure)
        search.best = FAULT
        return self._sweep(Task.SCAN) or (None if search.best == FAULT else search.best)

    def last(self, stay: Term, start: Term | None) -> Route | None:
        """A maximal path in `stay`: from a reachable state in `start`, or else the initial one."""
        self._aim(start or TRUE)
        search, atoms = self._search, list(timed_atoms(stay))
        planes = [atom for atom in atoms if atom.op == "bound"]
        search.stay, *programs = self._machine.programs(stay, *planes)
        search.plane_programs = Rows.of(Words, [[program] for program in programs], tail=1)
        search.stay_tests_deadlock = len(planes) < len(atoms)
        if start:
            return self._sweep(Task.DESCEND)
        search.cursor, self._counted = search.reached.nodes.count, [search.lasting]
        self._start()
        return self._finish(Task.DESCEND)

    def _aim(self, goal: Term) -> None:
        search = self._search
        (search.goal,) = self._machine.programs(goal)
        search.cursor = 0
        search.stay = search.measure = search.measured_entry = search.wanted = NONE
        if search.lasting.nodes.count:
            search.lasting = self._machine.store(self.precision)
        self._counted = [search.reached, search.lasting]

    def _start(self) -> None:
        search, model = self._search, self._machine.model
        model.memory[:] = self._machine.network.memory.state
        search.zone[:] = [AT_MOST_ZERO] * model.n**2
        search.node = NONE
        perform(search, Task.EXPAND, Origin.START)

    def _slice(self, task: Task) -> Outcome:
        outcome = perform(self._search, task, self._effort)
        self._effort = min(self._effort * 3 // 2, _MOST_EFFORT)
        if outcome == Outcome.PAUSED:
            tables = (
                rows
                for store in (self._search.reached, self._search.lasting)
                for rows in (store.states, store.buckets, store.slots, store.nodes, store.agenda)
            )
            self._budget.check(self.states, sum(rows.bytes_used() for rows in tables))
        return outcome

    def _finish(self, task: Task) -> Route | None:
        while (outcome := self._slice(task)) == Outcome.PAUSED:
            pass
        if outcome == Outcome.EXHAUSTED:
            return None
        if task == Task.SCAN:
            return self._retrace(self._search.best_node, outcome, lasting=False)
        return self._retrace(self._search.node, outcome, lasting=True)

    def _sweep(self, task: Task) -> Route | None:
        """Does the task on the reachable zones, as they are found."""
        search = self._search
        while not (route := self._finish(task)) and not self.complete:
            if self._faulty_node is not None:
                return self._retrace(self._faulty_node, Outcome.ERROR, lasting=False)
            stay, search.stay = search.stay, NONE
            outcome = self._slice(Task.EXPLORE)
            search.stay, self.complete = stay, outcome == Outcome.EXHAUSTED
            if outcome == Outcome.ERROR:
                self._faulty_node = search.node
        return route

    def _retrace(self, node: int, outcome: Outcome, *, lasting: bool) -> Route:
        """Compute a path again.

        Nodes keep only which successor they were, so that zones can be freed.
        """
        search, stay = self._search, self._search.stay
        steps: list[tuple[int, bool, bool]] = []
        loop_depth = None
        while node != NONE:
            if lasting and outcome == Outcome.LOOP and node == search.loop_node:
                loop_depth = len(steps)
            found = (search.lasting if lasting else search.reached).nodes[node]
            seeded = found.parent < NONE
            steps.append((found.ordinal, lasting, seeded))
            lasting, node = lasting and not seeded, -2 - found.parent if seeded else found.parent
        steps.reverse()
        legs: list[Leg] = []
        for ordinal, stays, seeded in steps:
            self._budget.deadline.check()
            search.wanted, search.stay = ordinal, stay if stays else NONE
            if legs:
                perform(search, Task.EXPAND, Origin.SEEDS if seeded else Origin.MOVES)
            else:
                self._start()
            legs.append(self._leg(split=stays or bool(self.precision.diagonals)))
        route = Route(legs, self._last_zones(outcome), outcome)
        route.stays_from = next((k for k, (_, stays, _) in enumerate(steps) if stays), None)
        route.loops_from = None if loop_depth is None else len(legs) - loop_depth
        return route

    def _leg(self, *, split: bool) -> Leg:
        search, mover = self._search, self._search.mover
        action, resets = [], {}
        if search.took_move:
            move = mover.moves[mover.next_move - 1]
            offers = [
                mover.offers[mover.parts[k][0]] for k in range(move.first_part, move.end_part)
            ]
            action = [(self._machine.edges[offer.edge], offer.choice) for offer in offers]
            resets = {clock: value for clock, value in enumerate(mover.resets) if value != NONE}
        entered = search.entered[:] if split else []
        return Leg(search.fired_from[:], tuple(action), resets, entered, bool(search.may_delay))

    def _last_zones(self, outcome: Outcome) -> list[Zone]:
        search = self._search
        if outcome in (Outcome.LOOP, Outcome.IDLE):
            return [[]]
        if outcome == Outcome.ERROR:
            search.wanted = -FAULT  # never met, so nothing is filed on the way to the fault
            perform(search, Task.EXPAND, Origin.MOVES)
        else:
            perform(search, Task.END_PATH if outcome == Outcome.STUCK else Task.MEET_GOAL)
        pieces = search.dead if outcome == Outcome.STUCK else search.sources
        return [piece[:-1] for piece in pieces.listed()]
