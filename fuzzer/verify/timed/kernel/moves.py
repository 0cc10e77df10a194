"""The actions out of a symbolic state: `list_moves`, then `fire_next` until it says no."""

from fuzzer.verify.timed.kernel.jit import append, kernel
from fuzzer.verify.timed.kernel.layout import ALWAYS, FAULT, NONE, Move, Mover, Offer, Role
from fuzzer.verify.timed.kernel.machine import run
from fuzzer.verify.timed.kernel.structs import Words
from fuzzer.verify.timed.kernel.zones import add_atom, add_piece, copy, meet, subtract

_CHANNEL_WEIGHT = 1 << 20
"""Channels' priorities are compared before processes'."""
_MOST_MOVES = 1 << 24


@kernel
def _gather_offers(mover: Mover, zone: Words, urgent_only: bool) -> bool:
    """Returns whether some process is committed."""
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


@kernel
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


@kernel
def _join(mover: Mover, index: int) -> None:
    """Adds an offer to the move that is being put together."""
    offer = mover.offers[index]
    append(mover.parts)[0] = index
    for k in range(offer.first_atom, offer.end_atom):
        add_atom(mover.atoms, mover.atoms[k].i, mover.atoms[k].j, mover.atoms[k].bound)


@kernel
def _join_listeners(mover: Mover, sender: Offer, variant: int) -> int:
    """One variant of a broadcast. Returns how many there are.

    Each process takes one of its offers, or has one atom fail in each of them.
    """
    offers, atoms = mover.offers, mover.atoms
    variants, first = 1, mover.model.first_receivers[sender.channel]
    while first != NONE:
        end, takes, refusals = first, 0, 1
        while end != NONE and offers[end].process == offers[first].process:
            refusals = min(refusals * (offers[end].end_atom - offers[end].first_atom), _MOST_MOVES)
            end, takes = offers[end].next_receiver, takes + 1
        if offers[first].process != sender.process:
            variants *= takes + refusals
            if variants >= _MOST_MOVES:
                raise MemoryError
            variant, option = divmod(variant, takes + refusals)
            refusal = option - takes
            for position in range(takes):
                offer = offers[first]
                if position == option:
                    _join(mover, first)
                elif option >= takes:
                    refusal, failing = divmod(refusal, offer.end_atom - offer.first_atom)
                    atom = atoms[offer.first_atom + failing]
                    add_atom(atoms, atom.j, atom.i, 1 - atom.bound)
                first = offer.next_receiver
        first = end
    return variants


@kernel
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


@kernel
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
        elif role != Role.RECEIVE:
            variant, variants = 0, 1
            while variant < variants:
                first_part, first_atom = mover.parts.count, mover.atoms.count
                _join(mover, index)
                if role == Role.BROADCAST:
                    variants = _join_listeners(mover, offer, variant)
                _close_move(mover, first_part, first_atom, committed)
                variant += 1


@kernel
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


@kernel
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


@kernel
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


@kernel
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


@kernel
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
