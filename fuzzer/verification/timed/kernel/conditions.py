"""The parts of a zone in which a condition holds."""

from fuzzer.verification.timed.kernel.jit import typed
from fuzzer.verification.timed.kernel.layout import FAULT, Search
from fuzzer.verification.timed.kernel.machine import run
from fuzzer.verification.timed.kernel.moves import fire_next, list_moves, may_delay, read_invariants
from fuzzer.verification.timed.kernel.structs import Rows, Words
from fuzzer.verification.timed.kernel.zones import (
    add_atom,
    add_piece,
    copy,
    delay,
    meet,
    remove,
    split,
    subtract,
)


@typed
def strike_off(search: Search, zone: Words, exits: Words, by_waiting: bool) -> int:
    """Takes from `dead` what lies in `exits`, or can wait to get there.

    Returns the first of the probe's atoms that pick out this part of the zone.
    """
    n, atoms = search.model.n, search.probe.atoms
    first = atoms.count
    for i in range(1 if by_waiting else 0, n):
        for j in range(n):
            if exits[i * n + j] < zone[i * n + j]:
                add_atom(atoms, i, j, exits[i * n + j])
    subtract(search.model, search.dead, atoms, first, atoms.count)
    return first


@typed
def find_dead(search: Search, zone: Words) -> None:
    """Puts the zone's deadlocked valuations in `dead`, and pieces that cover the rest in `live`.

    A move that faults counts as a move here. It is reported when the zone is expanded.
    """
    model, probe, future = search.model, search.probe, search.future
    search.dead.count = search.live.count = 0
    add_piece(search.dead, zone)
    copy(future, zone, model.n * model.n)
    waits = may_delay(probe)
    if waits:
        delay(future, model.n)
        read_invariants(probe)
        meet(model, future, probe.atoms, probe.first_invariant, probe.end_invariant)
    list_moves(probe, future)
    while fire_next(probe, future):
        for k in range(probe.firing.count):
            first = strike_off(search, zone, probe.firing[k], waits)
            if not meet(model, add_piece(search.live, zone), probe.atoms, first, probe.atoms.count):
                search.live.count -= 1
        if search.dead.count == 0:
            probe.next_move = probe.moves.count
            search.live.count = 0
            add_piece(search.live, zone)


@typed
def keep(search: Search, pieces: Rows[Words], condition: int) -> bool:
    """Cuts the pieces down to where the condition holds, or faults. Returns whether it faults.

    A piece is split on the first clock constraint or deadlock test that it leaves open, and
    then judged again.
    """
    probe, verdict = search.probe, pieces.width - 1
    index, faults = 0, False
    while index < pieces.count:
        search.model.effort += pieces.width
        probe.atoms.count = probe.asked_deadlock = 0
        probe.deadlocked = pieces[index][verdict]
        value = run(probe, condition, pieces[index], 0, False)
        if probe.atoms.count:
            split(pieces, index, search.model.n, probe.atoms[0])
        elif probe.asked_deadlock:
            find_dead(search, pieces[index])
            for k in range(search.dead.count):
                add_piece(pieces, search.dead[k])[verdict] = 1
            for k in range(search.live.count):
                add_piece(pieces, search.live[k])[verdict] = 0
            remove(pieces, index)
        elif value:
            index, faults = index + 1, faults or value == FAULT
        else:
            remove(pieces, index)
    return faults
