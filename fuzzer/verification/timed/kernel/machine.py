"""The stack machine that runs guards, updates, invariants and conditions."""

from fuzzer.verification.timed.kernel.jit import typed
from fuzzer.verification.timed.kernel.layout import (
    FAULT,
    MOST_ROUNDS,
    NONE,
    ON_STACK,
    EndlessLoop,
    Mover,
    Op,
)
from fuzzer.verification.timed.kernel.structs import Words
from fuzzer.verification.timed.kernel.zones import add_atom


@typed
def _wrapped(value: int) -> int:
    return ((value + 2**31) & (2**32 - 1)) - 2**31


@typed
def _calculate(op: int, left: int, right: int) -> int:
    if op == Op.EQUAL:
        return left == right
    if op == Op.UNEQUAL:
        return left != right
    if op == Op.LESS:
        return left < right
    if op == Op.AT_MOST:
        return left <= right
    if op == Op.AT_LEAST:
        return left >= right
    if op == Op.GREATER:
        return left > right
    if op == Op.ADD:
        return _wrapped(left + right)
    if op == Op.SUBTRACT:
        return _wrapped(left - right)
    if op == Op.MULTIPLY:
        return _wrapped(left * right)
    if op == Op.AND:
        return left & right
    if op == Op.OR:
        return left | right
    if op == Op.XOR:
        return left ^ right
    if op == Op.MINIMUM:
        return min(left, right)
    if op == Op.MAXIMUM:
        return max(left, right)
    if op <= Op.REMAINDER:
        if right == 0:
            return FAULT
        quotient = abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
        return _wrapped(quotient) if op == Op.DIVIDE else left - right * quotient
    if right < 0:
        return FAULT
    if op == Op.SHIFT_LEFT:
        return _wrapped(left << right) if right < 32 else 0
    if op == Op.SHIFT_RIGHT:
        return left >> min(right, 32)
    power = 1
    while right:
        power = _wrapped(power * left) if right & 1 else power
        left, right = _wrapped(left * left), right >> 1
    return power


@typed
def run(mover: Mover, counter: int, zone: Words, choice: int, writable: bool) -> int:
    """The program's value, or FAULT.

    A clock constraint that the zone leaves open counts as true, and joins the mover's atoms.
    """
    model = mover.model
    code, stack, memory = model.code, model.stack, model.memory
    start, top, depth, rounds = counter, 0, 0, 0
    while True:
        op, argument = code[counter], code[counter + 1]
        counter += 2
        if op >= Op.ADD:
            if argument == ON_STACK:
                depth -= 1
                top = _calculate(op, stack[depth], top)
            else:
                top = _calculate(op, top, argument)
            if top == FAULT:
                return FAULT
        elif op == Op.END:
            model.effort += counter - start + 16 * rounds
            return top
        elif op == Op.CONST:
            stack[depth], depth, top = top, depth + 1, argument
        elif op == Op.LOAD_AT:
            stack[depth], depth, top = top, depth + 1, memory[argument]
        elif op == Op.CHOICE:
            stack[depth], depth, top = top, depth + 1, choice
        elif op == Op.LOAD:
            top = memory[top]
        elif op == Op.POP:
            depth, top = depth - 1, stack[depth - 1]
        elif op == Op.JUMP_IF_ZERO:
            counter = counter if top else argument
            depth, top = depth - 1, stack[depth - 1]
        elif op == Op.JUMP:
            rounds += argument < counter
            if rounds > MOST_ROUNDS:
                raise EndlessLoop
            counter = argument
        elif op == Op.CALL:
            stack[depth], depth, top, counter = top, depth + 1, counter, argument
        elif op == Op.RETURN:
            counter, top = top, 0
        elif op == Op.CHECK_INDEX:
            if not 0 <= top < argument:
                return FAULT
        elif op == Op.FAIL:
            return FAULT
        elif op == Op.DEADLOCK:
            mover.asked_deadlock = mover.deadlocked == NONE
            stack[depth], depth, top = top, depth + 1, int(mover.deadlocked == argument)
        elif op == Op.BOUND:
            depth -= 2
            i, j, bound = stack[depth], stack[depth + 1], 2 * top + argument
            top = 1
            if bound < zone[i * model.n + j]:
                if 1 - bound < zone[j * model.n + i]:
                    add_atom(mover.atoms, i, j, bound)
                else:
                    top = 0
        else:
            depth -= 1
            target = stack[depth]
            if op == Op.RESET:
                if top < 0 or not writable:
                    return FAULT
                mover.resets[target] = top
            elif op == Op.SAME:
                same = 1
                for k in range(argument):
                    same &= memory[target + k] == memory[top + k]
                top = same
            else:
                if target >= 0 and not writable:
                    return FAULT
                for k in range(argument):
                    value = top if op == Op.STORE else memory[top + k]
                    if not model.low[target + k] <= value <= model.high[target + k]:
                        return FAULT
                    memory[target + k] = value
                top = top if op == Op.STORE else 0
