"""Zones and lists of them. Every operation takes and leaves them with their tightest bounds."""

from fuzzer.verification.timed.kernel.jit import append, at, typed
from fuzzer.verification.timed.kernel.layout import AT_MOST_ZERO, NONE, UNBOUNDED, Atom, Model
from fuzzer.verification.timed.kernel.structs import Rows, Words


@typed
def plus(first: int, second: int) -> int:
    total = first + second - ((first | second) & 1)
    return UNBOUNDED if (first == UNBOUNDED) | (second == UNBOUNDED) else total


@typed
def copy(target: Words, source: Words, count: int) -> None:
    for k in range(count):
        target[k] = source[k]


@typed
def add_atom(atoms: Rows[Atom], i: int, j: int, bound: int) -> None:
    atom = append(atoms)
    atom.i, atom.j, atom.bound = i, j, bound


@typed
def add_piece(pieces: Rows[Words], zone: Words) -> Words:
    """Appends a zone, which must not be one of the pieces."""
    piece = append(pieces)
    copy(piece, zone, pieces.width - 1)
    piece[pieces.width - 1] = NONE
    return piece


@typed
def duplicate(pieces: Rows[Words], index: int) -> Words:
    piece = append(pieces)
    copy(piece, pieces[index], pieces.width)
    return piece


@typed
def remove(pieces: Rows[Words], index: int) -> None:
    """Removes a piece, and puts the last in its place."""
    pieces.count -= 1
    copy(pieces[index], pieces[pieces.count], pieces.width)


@typed
def _shorten(row: Words, n: int, first_leg: int, second_legs: Words) -> None:
    for k in range(n):
        row[k] = min(row[k], plus(first_leg, second_legs[k]))


@typed
def constrain(zone: Words, n: int, i: int, j: int, bound: int) -> bool:
    """Intersects a zone with one bound, and returns whether anything is left."""
    if bound >= zone[i * n + j]:
        return True
    if plus(zone[j * n + i], bound) < AT_MOST_ZERO:
        return False
    for row in range(n):
        through = plus(zone[row * n + i], bound)
        if through < zone[row * n + j]:
            _shorten(at(zone, row * n), n, through, at(zone, j * n))
    return True


@typed
def meet(model: Model, zone: Words, atoms: Rows[Atom], first: int, end: int) -> bool:
    """`constrain` by several atoms. All the upper bounds together cost as much as one."""
    n, column = model.n, model.column
    tightened = False
    for k in range(first, end):
        atom = atoms[k]
        if (atom.j != 0 or atom.i == 0) and not constrain(zone, n, atom.i, atom.j, atom.bound):
            return False
    for row in range(n):
        column[row] = zone[row * n]
    for k in range(first, end):
        i, bound = atoms[k].i, atoms[k].bound
        if atoms[k].j == 0 and bound < column[i]:
            tightened = True
            for row in range(n):
                column[row] = min(column[row], plus(zone[row * n + i], bound))
    if tightened:
        if column[0] < AT_MOST_ZERO:
            return False
        for row in range(1, n):
            if column[row] < zone[row * n]:
                _shorten(at(zone, row * n), n, column[row], zone)
    return True


@typed
def delay(zone: Words, n: int) -> None:
    for i in range(1, n):
        zone[i * n] = UNBOUNDED


@typed
def reset(zone: Words, n: int, clock: int, value: int) -> None:
    for k in range(n):
        zone[clock * n + k] = plus(2 * value + 1, zone[k])
        zone[k * n + clock] = plus(zone[k * n], 1 - 2 * value)
    zone[clock * n + clock] = AT_MOST_ZERO


@typed
def split(pieces: Rows[Words], index: int, n: int, atom: Atom) -> None:
    """Splits a piece by an atom. The part outside it, if any, becomes a new piece."""
    i, j, bound = atom.i, atom.j, atom.bound
    if bound < pieces[index][i * n + j] and 1 - bound < pieces[index][j * n + i]:
        constrain(duplicate(pieces, index), n, j, i, 1 - bound)
        constrain(pieces[index], n, i, j, bound)


@typed
def split_all(pieces: Rows[Words], n: int, atoms: Rows[Atom]) -> None:
    for k in range(atoms.count):
        for index in range(pieces.count):
            split(pieces, index, n, atoms[k])


@typed
def subtract(model: Model, pieces: Rows[Words], atoms: Rows[Atom], first: int, end: int) -> None:
    """Removes the valuations in which all of the atoms hold."""
    index = pieces.count
    while index > 0:
        index -= 1
        overlaps = meet(model, duplicate(pieces, index), atoms, first, end)
        pieces.count -= 1
        if overlaps:
            for k in range(first, end):
                split(pieces, index, model.n, atoms[k])
            remove(pieces, index)


@typed
def extrapolate(zone: Words, n: int, lower: Words, upper: Words, loosened: Words) -> None:
    """Extra+LU of Behrmann, Bouyer, Larsen and Pelanek. A bound of -1 frees a clock altogether.

    Only loosened entries can be out of date, so only they are closed again. A clock above its
    lower bound keeps no row, and one above its upper bound is bounded through clock 0 alone.
    """
    count = 0
    for i in range(1, n):
        row, limit = at(zone, i * n), 2 * lower[i] + 1
        if zone[i] < -2 * lower[i]:
            for j in range(n):
                row[j] = UNBOUNDED
        else:
            for j in range(n):
                if limit < row[j] < UNBOUNDED:
                    row[j] = UNBOUNDED
                    loosened[count], loosened[count + 1] = i, j
                    count += 2
        row[i] = AT_MOST_ZERO
    for k in range(n if count else 0):
        if zone[k] >= -2 * upper[k]:
            for entry in range(count // 2):
                i, j = loosened[2 * entry], loosened[2 * entry + 1]
                zone[i * n + j] = min(zone[i * n + j], plus(zone[i * n + k], zone[k * n + j]))
    for j in range(1, n):
        if zone[j] < -2 * upper[j]:
            zone[j] = min(-2 * upper[j], AT_MOST_ZERO)
            for i in range(1, n):
                zone[i * n + j] = plus(zone[i * n], zone[j])
            zone[j * n + j] = AT_MOST_ZERO
