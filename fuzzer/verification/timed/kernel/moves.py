"""The actions out of a symbolic state: `list_moves`, then `fire_next` until it says no."""

from fuzzer.verification.timed.kernel.jit import append, typed
from fuzzer.verification.timed.kernel.layout import ALWAYS, FAULT, NONE, Move, Mover, Offer, Role
from fuzzer.verification.timed.kernel.machine import run
from fuzzer.verification.timed.kernel.structs import Words
from fuzzer.verification.timed.kernel.zones import (
    add_atom,
    add_piece,
    copy,
    duplicate,
    meet,
    remove,
    subtract,
)

_CHANNEL_WEIGHT = 1 << 20
"""Channels' priorities are compared before processes'."""
_MOST_ROWS = 1 << 24
"""Of parts and atoms, in the moves out of one state."""


@typed
def _gather_offers(mover: Mover, zone: Words, urgent_only: bool) -> bool:
    """Lists the edges whose guards may hold, and returns whether some process is committed."""
    model, atoms = mover.model, mover.atoms
    mover.offers.count = atoms.count = committed = 0
    for process in range(model.processes):
        committed |= model.locations[model.here[process]].committed
    for process in range(model.processes):
        location = model.locations[model.here[process]]
        for number in range(location.first_edge, location.end_edge):
            edge = model.edges[number]
            if urgent_only and not edge.urgent:
                continue
            if committed and not location.committed and edge.role == Role.INTERNAL:
                continue
            for choice in range(edge.choices):
                first_atom = atoms.count
                channel = run(mover, edge.guard, zone, choice, False)
                if channel == 0:
                    atoms.count = first_atom
                    continue
                offer = append(mover.offers)
                offer.process, offer.edge, offer.choice = process, number, choice
                offer.channel, offer.first_atom, offer.end_atom = channel, first_atom, atoms.count
                offer.committed, offer.priority = location.committed, location.priority
    # Each offer learns the receivers on its channel, in the order of the system line.
    offers, first_receivers = mover.offers, model.first_receivers
    for k in range(offers.count):
        first_receivers[max(offers[k].channel, 0)] = NONE
    for back in range(offers.count):
        offer = offers[offers.count - 1 - back]
        if offer.channel != FAULT and model.edges[offer.edge].role == Role.RECEIVE:
            offer.next_receiver = first_receivers[offer.channel]
            first_receivers[offer.channel] = offers.count - 1 - back
    return committed != 0


@typed
def may_delay(mover: Mover) -> bool:
    model = mover.model
    for process in range(model.processes):
        if model.locations[model.here[process]].urgent:
            return False
    if model.has_urgent_channels:
        _gather_offers(mover, model.universe, True)
        for k in range(mover.offers.count):
            offer = mover.offers[k]
            role = model.edges[offer.edge].role
            if offer.channel == FAULT or role == Role.BROADCAST:
                return False
            receiver = model.first_receivers[offer.channel] if role == Role.SEND else NONE
            while receiver != NONE:
                if mover.offers[receiver].process != offer.process:
                    return False
                receiver = mover.offers[receiver].next_receiver
    return True


@typed
def _join(mover: Mover, index: int) -> None:
    """Adds an offer to the move that is being put together."""
    offer = mover.offers[index]
    append(mover.parts)[0] = index
    for k in range(offer.first_atom, offer.end_atom):
        add_atom(mover.atoms, mover.atoms[k].i, mover.atoms[k].j, mover.atoms[k].bound)


@typed
def _narrow(mover: Mover, zone: Words, first_atom: int) -> bool:
    """Cuts what a broadcast has left of the zone by the newest atoms, unless nothing would stay."""
    left, atoms = mover.firing, mover.atoms
    if first_atom == atoms.count:
        return True
    if left.count == 0:
        add_piece(left, zone)
    mover.model.effort += left.width
    fits = meet(mover.model, duplicate(left, 0), atoms, first_atom, atoms.count)
    remove(left, 0 if fits else 1)
    return fits


@typed
def _join_option(mover: Mover, first: int, takes: int) -> None:
    """Adds one listener's option to a broadcast.

    A listener takes one of its offers, or else has a first atom that fails in each of them.
    """
    offers, atoms, option = mover.offers, mover.atoms, mover.offers[first].option
    refusal = option - takes
    for position in range(takes):
        offer = offers[first]
        if position == option:
            _join(mover, first)
        elif option >= takes:
            refusal, holding = divmod(refusal, offer.end_atom - offer.first_atom)
            for k in range(offer.first_atom, offer.first_atom + holding):
                add_atom(atoms, atoms[k].i, atoms[k].j, atoms[k].bound)
            failing = atoms[offer.first_atom + holding]
            add_atom(atoms, failing.j, failing.i, 1 - failing.bound)
        first = offer.next_receiver


@typed
def _join_listeners(mover: Mover, zone: Words, sender: Offer) -> bool:
    """Joins each listener with the first option, from its current one on, that the zone allows.

    Returns whether all could. The last listener that has a further option is left in `undecided`.
    """
    offers, first = mover.offers, mover.model.first_receivers[sender.channel]
    while first != NONE:
        listener, end, takes, refusals = offers[first], first, 0, 1
        while end != NONE and offers[end].process == listener.process:
            refusals = min(refusals * (offers[end].end_atom - offers[end].first_atom), _MOST_ROWS)
            end, takes = offers[end].next_receiver, takes + 1
        if refusals == _MOST_ROWS:
            raise MemoryError
        parts, atoms = mover.parts.count, mover.atoms.count
        while listener.process != sender.process:
            _join_option(mover, first, takes)
            has_further = listener.option + 1 < takes + refusals
            if _narrow(mover, zone, atoms):
                mover.undecided = first if has_further else mover.undecided
                break
            if not has_further:
                return False
            mover.parts.count, mover.atoms.count = parts, atoms
            listener.option += 1
        first = end
    return True


@typed
def _close_move(mover: Mover, first_part: int, first_atom: int, committed: bool) -> None:
    channel = mover.offers[mover.parts[first_part][0]].channel
    allowed, priority = not committed or channel == FAULT, 0
    for k in range(first_part, mover.parts.count):
        offer = mover.offers[mover.parts[k][0]]
        allowed, priority = allowed or offer.committed != 0, max(priority, offer.priority)
    if not allowed:
        mover.parts.count, mover.atoms.count = first_part, first_atom
        return
    move = append(mover.moves)
    move.first_part, move.end_part, move.fired = first_part, mover.parts.count, False
    move.first_atom, move.end_atom = first_atom, mover.atoms.count
    move.priority = mover.model.channel_priorities[max(channel, 0)] * _CHANNEL_WEIGHT + priority


@typed
def _list_broadcasts(mover: Mover, zone: Words, index: int, committed: bool) -> None:
    """Counts through the listeners' options, but skips those that the zone rules out.

    Listeners whose clocks run together have few of their combinations left.
    """
    offers = mover.offers
    later = mover.model.first_receivers[offers[index].channel]
    while mover.parts.count + mover.atoms.count < _MOST_ROWS:
        while later != NONE:
            offers[later].option, later = 0, offers[later].next_receiver
        first_part, first_atom = mover.parts.count, mover.atoms.count
        mover.firing.count, mover.undecided = 0, NONE
        _join(mover, index)
        if _narrow(mover, zone, first_atom) and _join_listeners(mover, zone, offers[index]):
            _close_move(mover, first_part, first_atom, committed)
        else:
            mover.parts.count, mover.atoms.count = first_part, first_atom
        if mover.undecided == NONE:
            return
        offers[mover.undecided].option += 1
        later = offers[mover.undecided].next_receiver
    raise MemoryError


@typed
def list_moves(mover: Mover, zone: Words) -> None:
    model = mover.model
    copy(mover.saved, model.memory, model.state_size)
    mover.moves.count = mover.parts.count = mover.next_move = 0
    committed = _gather_offers(mover, zone, False)
    for index in range(mover.offers.count):
        offer = mover.offers[index]
        role = Role.INTERNAL.value if offer.channel == FAULT else model.edges[offer.edge].role
        if role == Role.SEND:
            receiver = model.first_receivers[offer.channel]
            while receiver != NONE:
                if mover.offers[receiver].process != offer.process:
                    first_part, first_atom = mover.parts.count, mover.atoms.count
                    _join(mover, index)
                    _join(mover, receiver)
                    _close_move(mover, first_part, first_atom, committed)
                receiver = mover.offers[receiver].next_receiver
        elif role == Role.BROADCAST:
            _list_broadcasts(mover, zone, index, committed)
        elif role != Role.RECEIVE:
            first_part, first_atom = mover.parts.count, mover.atoms.count
            _join(mover, index)
            _close_move(mover, first_part, first_atom, committed)


@typed
def read_invariants(mover: Mover) -> int:
    """Adds the atoms of the current invariants. Returns 1, 0 if they cannot hold, or FAULT."""
    model = mover.model
    mover.first_invariant = mover.end_invariant = mover.atoms.count
    for process in range(model.processes):
        program = model.locations[model.here[process]].invariant
        if program != ALWAYS:
            holds = run(mover, program, model.universe, 0, False)
            if holds <= 0:
                return holds
    mover.end_invariant = mover.atoms.count
    return 1


@typed
def _update(mover: Mover, move: Move) -> int:
    model = mover.model
    for clock in range(model.n):
        mover.resets[clock] = NONE
    for k in range(move.first_part, move.end_part):
        offer = mover.offers[mover.parts[k][0]]
        edge = model.edges[offer.edge]
        if (
            offer.channel == FAULT
            or run(mover, edge.update, model.universe, offer.choice, True) == FAULT
        ):
            return FAULT
        model.here[offer.process] = edge.target
    return read_invariants(mover)


@typed
def _require_invariants(mover: Mover, move: Move) -> None:
    """Adds to the move's atoms what the new invariants ask of the old valuation."""
    atoms, resets, first_atom = mover.atoms, mover.resets, mover.atoms.count
    for k in range(mover.first_invariant, mover.end_invariant):
        i, j, bound = atoms[k].i, atoms[k].j, atoms[k].bound
        if resets[i] != NONE:
            i, bound = 0, bound - 2 * resets[i]
        if resets[j] != NONE:
            j, bound = 0, bound + 2 * resets[j]
        add_atom(atoms, i, j, bound)
    for k in range(move.first_atom, move.end_atom):
        add_atom(atoms, atoms[k].i, atoms[k].j, atoms[k].bound)
    move.first_atom, move.end_atom = first_atom, atoms.count


@typed
def _next_move(mover: Mover) -> Move:
    """The one of highest priority that is left."""
    moves, best = mover.moves, mover.next_move
    for k in range(best, moves.count if mover.model.prioritised else 0):
        best = k if moves[k].priority > moves[best].priority else best
    move, other = moves[mover.next_move], moves[best]
    move.first_part, other.first_part = other.first_part, move.first_part
    move.end_part, other.end_part = other.end_part, move.end_part
    move.first_atom, other.first_atom = other.first_atom, move.first_atom
    move.end_atom, other.end_atom = other.end_atom, move.end_atom
    move.priority, other.priority = other.priority, move.priority
    mover.next_move += 1
    return move


@typed
def fire_next(mover: Mover, zone: Words) -> bool:
    """Takes the next move that is possible from part of the zone.

    That leaves those parts in `firing`, and the new state in the memory, or else `faulted` set.
    After the last move, the memory is as it was.
    """
    model, firing, atoms = mover.model, mover.firing, mover.atoms
    while True:
        copy(model.memory, mover.saved, model.state_size)
        if mover.next_move == mover.moves.count:
            return False
        move = _next_move(mover)
        model.effort += model.n * model.n + model.state_size
        firing.count = 0
        if not meet(model, add_piece(firing, zone), atoms, move.first_atom, move.end_atom):
            continue
        for k in range(mover.next_move if model.prioritised else 0):
            higher = mover.moves[k]
            if higher.fired and higher.priority > move.priority:
                subtract(model, firing, atoms, higher.first_atom, higher.end_atom)
        holds = _update(mover, move) if firing.count else 0
        mover.faulted = holds == FAULT
        if holds > 0:
            _require_invariants(mover, move)
            move.fired, kept = True, 0
            for k in range(firing.count):
                if meet(model, firing[k], atoms, move.first_atom, move.end_atom):
                    if kept < k:
                        copy(firing[kept], firing[k], firing.width)
                    kept += 1
            firing.count = kept
        if holds and firing.count:
            return True
