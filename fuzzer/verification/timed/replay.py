"""A route from the search, given times and then run in the simulator. Only that is shown."""

from dataclasses import dataclass, field

from fuzzer.verification.timed.answers import Ending, Time
from fuzzer.verification.timed.budget import Budget
from fuzzer.verification.timed.exploration import Route
from fuzzer.verification.timed.kernel.layout import Outcome
from fuzzer.verification.timed.language.terms import TRUE, Term
from fuzzer.verification.timed.schedule import Action, schedule
from fuzzer.verification.timed.simulator import ModelError, Simulator, State

_ENDINGS: dict[Outcome, Ending] = {
    Outcome.REACHED: "reached",
    Outcome.LOOP: "loop",
    Outcome.IDLE: "idle",
    Outcome.STUCK: "stuck",
    Outcome.ERROR: "error",
}


@dataclass
class Run:
    ending: Ending
    states: list[State]
    actions: list[Action] = field(default_factory=lambda: [()])
    """What led to each state, after a delay."""
    loop_start: int | None = None
    error: str | None = None

    def add(self, state: State, action: Action) -> None:
        if action or state.now > self.states[-1].now:
            self.states.append(state)
            self.actions.append(action)


@dataclass
class Replayer:
    simulator: Simulator
    budget: Budget

    def replay(self, route: Route, goal: Term, stay: Term = TRUE) -> Run | None:
        """Replay a route; None if it is no real run that meets the goal and keeps to `stay`."""
        clocks = len(self.simulator.network.memory.clocks)
        for last_zone in route.last_zones:
            self.budget.deadline.check()
            if times := schedule(route.legs, last_zone, clocks):
                run = Run(_ENDINGS[route.outcome], [self.simulator.initial])
                try:
                    if self._follow(run, route, times, goal, stay):
                        return run
                except ModelError as error:
                    run.add(self._state, ())
                    run.ending, run.loop_start, run.error = "error", None, str(error)
                    return run
        return None

    def _follow(self, run: Run, route: Route, times: list[Time], goal: Term, stay: Term) -> bool:
        simulator = self.simulator
        self._state, lasting = simulator.initial, TRUE
        for position, (leg, time) in enumerate(zip(route.legs, times, strict=False)):
            self.budget.deadline.check()
            if not self._wait(time, lasting):
                return False
            if position == route.stays_from:
                if not simulator.holds(goal, self._state):
                    return False
                lasting = stay
            if position == route.loops_from:
                run.loop_start = len(run.states)
            if leg.action:
                if not (after := simulator.take(self._state, leg.action)):
                    return False
                self._state = after
                run.add(after, leg.action)
        if not self._wait(times[-1], lasting):
            return False
        run.add(self._state, ())
        return self._ends(run, goal, stay)

    def _wait(self, time: Time, stay: Term) -> bool:
        simulator, state = self.simulator, self._state
        if time < state.now or (time > state.now and not simulator.may_delay(state)):
            return False
        if stay != TRUE and not simulator.throughout(
            state, time, lambda s: simulator.holds(stay, s)
        ):
            return False
        self._state = state.at(time)
        return simulator.is_valid(self._state)

    def _ends(self, run: Run, goal: Term, stay: Term) -> bool:
        simulator, state = self.simulator, self._state
        match run.ending:
            case "reached":
                return simulator.holds(goal, state)
            case "loop":
                start = run.loop_start or len(run.states)
                return start < len(run.states) and run.states[start - 1].values == state.values
            case "error":
                simulator.successors(state)
                return False
        waits = simulator.may_delay(state)
        if run.ending == "idle":
            ends = waits and simulator.throughout(state, None, simulator.is_valid)
        else:
            ends = simulator.deadlocked(state)
        return ends and simulator.throughout(
            state,
            None if waits else state.now,
            lambda later: not simulator.is_valid(later) or simulator.holds(stay, later),
        )
