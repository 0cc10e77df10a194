"""The searches. Each stops when the allowed effort is spent, and goes on at the next call."""

from fuzzer.verification.timed.kernel.conditions import find_dead, keep, strike_off
from fuzzer.verification.timed.kernel.jit import typed
from fuzzer.verification.timed.kernel.layout import (
    FAULT,
    NONE,
    UNBOUNDED,
    Mark,
    Origin,
    Outcome,
    Search,
    Task,
)
from fuzzer.verification.timed.kernel.machine import run
from fuzzer.verification.timed.kernel.moves import may_delay
from fuzzer.verification.timed.kernel.store import (
    covers,
    drop_covered,
    enlist,
    is_covered,
    release,
    unpack_state,
    unpack_zone,
)
from fuzzer.verification.timed.kernel.successors import cross_planes, expand, restrict
from fuzzer.verification.timed.kernel.zones import add_piece


@typed
def _explore(search: Search) -> int:
    """Breadth first, but for the nodes on the agenda."""
    store = search.reached
    while search.model.effort < 0:
        if store.agenda.count:
            store.agenda.count -= 1
            node = store.agenda[store.agenda.count][0]
        elif store.next_node < store.nodes.count:
            node, store.next_node = store.next_node, store.next_node + 1
        else:
            return Outcome.EXHAUSTED.value
        slot = store.nodes[node].slot
        if slot != NONE and store.slots[slot].mark == Mark.WAITING:
            store.slots[slot].mark, search.node = Mark.DONE.value, node
            unpack_state(search.model, store, node)
            unpack_zone(search.model, store, node, search.zone)
            if not expand(search, Origin.MOVES.value):
                return Outcome.ERROR.value
    return Outcome.PAUSED.value


@typed
def _load_candidate(search: Search, node: int) -> bool:
    """Unpacks a reached node, unless it is gone or its discrete state alone rules out the goal."""
    model, probe = search.model, search.probe
    if search.reached.nodes[node].slot == NONE:
        return False
    unpack_state(model, search.reached, node)
    probe.atoms.count = probe.asked_deadlock = 0
    probe.deadlocked = NONE
    value = run(probe, search.goal, model.universe, 0, False)
    if value == 0 and probe.atoms.count == 0 and not probe.asked_deadlock:
        return False
    unpack_zone(model, search.reached, node, search.zone)
    return True


@typed
def _meet_goal(search: Search) -> bool:
    """Puts in `sources` the parts of the zone that meet the goal. Returns whether it faults."""
    search.sources.count = 0
    restrict(search)
    add_piece(search.sources, search.zone)
    return keep(search, search.sources, search.goal)


@typed
def _scan(search: Search) -> int:
    """Stops at a reached zone that meets the goal, or with a measure at one that beats the best."""
    store, pieces = search.reached, search.sources
    while search.cursor < store.nodes.count:
        if search.model.effort >= 0:
            return Outcome.PAUSED.value
        node, search.cursor = search.cursor, search.cursor + 1
        if not _load_candidate(search, node):
            continue
        faults = _meet_goal(search)
        for k in range(pieces.count):
            if search.measure != NONE and not faults:
                value = run(search.probe, search.measure, search.zone, 0, False)
            elif search.measured_entry != NONE and not faults:
                value = pieces[k][search.measured_entry]
            else:
                value = FAULT
            if value == FAULT or value > search.best:
                search.best, search.best_node = value, node
            if value == FAULT:
                return Outcome.REACHED.value
    return Outcome.EXHAUSTED.value


@typed
def _ending(search: Search) -> int:
    """How a path that keeps the condition can end in this zone, from the pieces in `dead`."""
    zone, n, dead = search.zone, search.model.n, search.dead
    restrict(search)
    search.sources.count = 0
    add_piece(search.sources, zone)
    faults = not search.stay_tests_deadlock and keep(search, search.sources, search.stay)
    idles = may_delay(search.probe)
    for clock in range(1, n):
        idles = idles and zone[clock * n] == UNBOUNDED
    if faults or idles:
        dead.count = 0
        add_piece(dead, zone)
        return Outcome.IDLE.value
    find_dead(search, zone)
    if dead.count:
        cross_planes(search)
        for k in range(search.sources.count):
            strike_off(search, zone, search.sources[k], True)
    return Outcome.STUCK.value if dead.count else Outcome.PAUSED.value


@typed
def _open(search: Search, node: int) -> int:
    """Extends the path by the node, unless that ends it."""
    model, store = search.model, search.lasting
    slot = store.slots[store.nodes[node].slot]
    search.node = node
    unpack_state(model, store, node)
    unpack_zone(model, store, node, search.zone)
    earlier = store.states[slot.state].first_slot
    while earlier != NONE:
        other = store.slots[earlier]
        if other.mark == Mark.ON_PATH and covers(store, slot.zone, other.zone):
            search.loop_node = other.node
            return Outcome.LOOP.value
        earlier = other.next
    slot.mark = Mark.ON_PATH.value
    enlist(store, node)
    ending = _ending(search)
    if ending == Outcome.PAUSED and not expand(search, Origin.MOVES.value):
        return Outcome.ERROR.value
    return ending


@typed
def _descend(search: Search) -> int:
    """Depth first, for a path that never leaves the condition. Seeds come from reached zones."""
    model, store, reached = search.model, search.lasting, search.reached
    while model.effort < 0:
        if store.agenda.count == 0:
            if search.cursor >= reached.nodes.count:
                return Outcome.EXHAUSTED.value
            node, search.cursor = search.cursor, search.cursor + 1
            if _load_candidate(search, node):
                search.node = -2 - node
                expand(search, Origin.SEEDS.value)
            continue
        node = store.agenda[store.agenda.count - 1][0]
        slot = store.slots[store.nodes[node].slot]
        if slot.mark == Mark.ON_PATH:
            slot.mark = Mark.DONE.value
            drop_covered(store, node)
            store.agenda.count -= 1
        elif is_covered(model, store, slot.state, slot.zone):
            release(store, store.nodes[node].slot)
            store.agenda.count -= 1
        else:
            outcome = _open(search, node)
            if outcome != Outcome.PAUSED:
                return outcome
    return Outcome.PAUSED.value


@typed
def perform(search: Search, task: int, argument: int) -> int:
    """The one entry point. The argument is an origin for EXPAND, and else the effort allowed."""
    search.model.effort = -argument
    if task == Task.EXPAND:
        return Outcome.EXHAUSTED.value if expand(search, argument) else Outcome.ERROR.value
    if task == Task.EXPLORE:
        return _explore(search)
    if task == Task.SCAN:
        return _scan(search)
    if task == Task.DESCEND:
        return _descend(search)
    if task == Task.END_PATH:
        return _ending(search)
    _meet_goal(search)
    return Outcome.REACHED.value
