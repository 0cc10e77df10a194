"""From one symbolic state to the next: an action, then any delay.

While a condition must stay true, time may not carry a zone across a clock constraint in it. Such
constraints are `planes`. A zone lies on one side of each, and crossing one is a step of its own.

Zones are split on clock differences, and keep their side through extrapolation, which would
otherwise be unsound for them.
"""

from fuzzer.verification.timed.kernel.conditions import keep
from fuzzer.verification.timed.kernel.jit import append, typed
from fuzzer.verification.timed.kernel.layout import NONE, Origin, Search
from fuzzer.verification.timed.kernel.machine import run
from fuzzer.verification.timed.kernel.moves import fire_next, list_moves, may_delay, read_invariants
from fuzzer.verification.timed.kernel.store import (
    add_node,
    drop_covered,
    enlist,
    intern,
    is_covered,
    pack,
)
from fuzzer.verification.timed.kernel.structs import Words
from fuzzer.verification.timed.kernel.zones import (
    add_atom,
    add_piece,
    constrain,
    copy,
    delay,
    extrapolate,
    meet,
    reset,
    split_all,
    subtract,
)

_MOST_WASTE = 4
"""Zones jump the queue once three quarters of all nodes are waste. Always jumping doubles the nodes
on Fischer, and never jumping makes eight times as many on FDDI with 12 stations."""


@typed
def restrict(search: Search) -> bool:
    """Puts back the invariants, which extrapolation may have dropped. Can they hold?"""
    mover = search.mover
    mover.atoms.count = 0
    holds = read_invariants(mover)
    return holds > 0 and meet(search.model, search.zone, mover.atoms, 0, mover.end_invariant)


@typed
def _read_planes(search: Search) -> None:
    """Reads the planes as pairs: x < c, then x <= c."""
    probe = search.probe
    probe.atoms.count = search.planes.count = 0
    for k in range(search.plane_programs.count):
        run(probe, search.plane_programs[k][0], search.model.universe, 0, False)
    for k in range(probe.atoms.count):
        atom = probe.atoms[k]
        if atom.i == 0 or atom.j == 0:
            add_atom(search.planes, atom.i + atom.j, 0, 2 * abs(atom.bound >> 1))
            add_atom(search.planes, atom.i + atom.j, 0, 2 * abs(atom.bound >> 1) + 1)


@typed
def cross_planes(search: Search) -> None:
    """Fills `sources` with where waiting leads when it leaves the zone's side of the planes."""
    model, mover, zone, n = search.model, search.mover, search.zone, search.model.n
    search.sources.count = 0
    _read_planes(search)
    if search.planes.count == 0 or not may_delay(search.probe):
        return
    later = add_piece(search.sources, zone)
    delay(later, n)
    mover.atoms.count = 0
    read_invariants(mover)
    meet(model, later, mover.atoms, 0, mover.end_invariant)
    on_plane = False
    for k in range(search.planes.count // 2):
        plane = search.planes[2 * k]
        on_plane |= zone[plane.i * n] == plane.bound + 1
    for k in range(search.planes.count):
        plane = search.planes[k]
        if zone[plane.i * n] <= plane.bound:
            add_atom(mover.atoms, plane.i, 0, plane.bound)
            if k % 2 == 0:
                # From a plane, stop short of the next one. From between planes, stop on it.
                constrain(later, n, plane.i, 0, plane.bound + (not on_plane))
    subtract(model, search.sources, mover.atoms, mover.end_invariant, mover.atoms.count)


@typed
def _widen(search: Search, zone: Words, entry: Words) -> None:
    model, lower, upper, n = search.model, search.lower, search.upper, search.model.n
    for clock in range(1, n):
        lower[clock] = upper[clock] = NONE
    for process in range(model.processes):
        here = model.here[process]
        for k in range(search.first_ceilings[here], search.first_ceilings[here + 1]):
            ceiling = search.ceilings[k]
            lower[ceiling.clock] = max(lower[ceiling.clock], ceiling.lower)
            upper[ceiling.clock] = max(upper[ceiling.clock], ceiling.upper)
    extrapolate(zone, n, lower, upper, search.loosened)
    # Extrapolation is sound for differences only if it keeps to the zone's side of each.
    for k in range(search.diagonals.count):
        atom = search.diagonals[k]
        if entry[atom.i * n + atom.j] <= atom.bound:
            constrain(zone, n, atom.i, atom.j, atom.bound)
        else:
            constrain(zone, n, atom.j, atom.i, 1 - atom.bound)


@typed
def _file(search: Search, zone: Words) -> None:
    model = search.model
    store = search.reached if search.stay == NONE else search.lasting
    state = intern(model, store)
    pack(model, store, zone)
    if not is_covered(model, store, state, store.packed):
        node = add_node(store, state, search.node, search.ordinal)
        goes_next = search.stay != NONE
        if not goes_next:
            enlist(store, node)
            # The offspring of a superseded zone keep their lead, and can multiply exponentially.
            # Letting the new zone jump the queue stops that, but costs more where waste is low.
            goes_next = drop_covered(store, node) and store.nodes.count > _MOST_WASTE * store.zones
        if goes_next:
            append(store.agenda)[0] = node


@typed
def _arrive(search: Search, source: Words) -> bool:
    """Files what follows from the source, with the new state in the memory. Was it the wanted?"""
    model, mover, n = search.model, search.mover, search.model.n
    entries, arrivals = search.entries, search.arrivals
    entries.count = search.planes.count = 0
    entry = add_piece(entries, source)
    for clock in range(1, n if search.took_move else 0):
        if mover.resets[clock] != NONE:
            reset(entry, n, clock, mover.resets[clock])
    split_all(entries, n, search.diagonals)
    if search.stay != NONE:
        _read_planes(search)
        split_all(entries, n, search.planes)
        keep(search, entries, search.stay)
    search.may_delay = may_delay(search.probe)
    for index in range(entries.count):
        entry, arrivals.count = entries[index], 0
        zone = add_piece(arrivals, entry)
        if search.may_delay:
            delay(zone, n)
            meet(model, zone, mover.atoms, mover.first_invariant, mover.end_invariant)
            for k in range(search.planes.count):
                plane = search.planes[k]
                if entry[plane.i * n] <= plane.bound:
                    constrain(zone, n, plane.i, 0, plane.bound)
            if search.stay != NONE and search.stay_tests_deadlock:
                keep(search, arrivals, search.stay)
        for k in range(arrivals.count):
            _widen(search, arrivals[k], entry)
            if search.wanted == NONE:
                _file(search, arrivals[k])
            elif search.wanted == search.ordinal:
                copy(search.fired_from, source, n * n)
                copy(search.entered, entry, n * n)
                copy(search.zone, arrivals[k], n * n)
                return True
            search.ordinal += 1
    return False


@typed
def expand(search: Search, origin: int) -> bool:
    """Files the successors of the state in the memory and `zone`. Returns False at a fault."""
    mover, sources = search.mover, search.sources
    search.ordinal = sources.count = 0
    search.took_move = origin == Origin.MOVES
    if not restrict(search):
        return False
    if origin == Origin.MOVES:
        list_moves(mover, search.zone)
        while fire_next(mover, search.zone):
            if mover.faulted:
                add_piece(sources, mover.firing[0])
                return False
            for k in range(mover.firing.count):
                if _arrive(search, mover.firing[k]):
                    return True
        search.took_move = False
        if search.stay != NONE:
            cross_planes(search)
    else:
        add_piece(sources, search.zone)
        if origin == Origin.SEEDS:
            keep(search, sources, search.goal)
    for k in range(sources.count):
        if _arrive(search, sources[k]):
            break
    return True
