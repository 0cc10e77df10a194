"""A run of the simulator, in the model's own names."""

from fuzzer.verification.timed.answers import Step, Transition
from fuzzer.verification.timed.replay import Run
from fuzzer.verification.timed.schedule import Action
from fuzzer.verification.timed.simulator import Simulator, State


def trace(simulator: Simulator, run: Run) -> list[Step]:
    befores = [None, *run.states[:-1]]
    return [_step(simulator, *each) for each in zip(befores, run.actions, run.states, strict=True)]


def _step(simulator: Simulator, before: State | None, action: Action, state: State) -> Step:
    network, memory = simulator.network, simulator.network.memory
    channel = None
    if before and action and action[0][0].sync:
        channel = memory.channels[simulator.channel(before, action[0])]
    edges = [
        Transition(
            network.processes[edge.process].name,
            network.locations[edge.source].name,
            network.locations[edge.target].name,
            edge.selected(choice),
        )
        for edge, choice in action
    ]
    places = zip(network.processes, simulator.locations(state.values), strict=True)
    variables = {
        variable.name: bool(value) if variable.range.boolean else int(value)
        for address, value in enumerate(state.values[: network.first_location_variable])
        if not before or value != before.values[address]
        if not (variable := memory.variables[address]).fixed
    }
    return Step(
        state.now - (before or state).now,
        state.now,
        edges,
        channel,
        {process.name: network.locations[here].name for process, here in places},
        variables,
        {name: state.clock(number) for number, name in enumerate(memory.clocks) if number},
    )
