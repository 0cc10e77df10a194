"""Depth-first branch and bound: find the boxes on which several sums of trees keep their limits.

A sum's bound takes each tree's least leaf that the box can reach. A bin's *regret* is what that
bound would gain if its feature were fixed there. Regrets cut bins from the box, and choose the
next split: the one that raises the bound on both of its sides.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from fuzzer.verification.compiling import kernel
from fuzzer.verification.trees.grid import WORD, Axes
from fuzzer.verification.trees.leaves import COLUMN, HIGH, LOW, WORDS_AT, Leaves
from fuzzer.verification.trees.state import Regrets, Stack, Sums

EXHAUSTED, FOUND, PAUSED, FULL = range(4)
_TIE = 1e-100  # The regret of a leaf that is no worse, so that its tree is still split on.
_ONE_SIDED = 1e-3
_LEAST_SLACK, _MOST_SHARE_SLACK = 1e-30, 8.0
UP, DOWN = 0, 1
_PASS, _BOX = 0, 1


@kernel(allocates=True)
def advance(leaves: Leaves, sums: Sums, axes: Axes, stack: Stack, regrets: Regrets) -> int:
    """Search until the work that is allowed is done. A box that is found has just been
    popped: it lies above the top of the stack, and every tree is decided on it."""
    while stack.size[0]:
        top = stack.size[0] - 1
        count = stack.lists[top, 1] - stack.lists[top, 0]
        if stack.work[0] < 0:
            return PAUSED
        if top + 1 == len(stack.low) or stack.lists[top, 2] + count > len(stack.reached):
            return FULL
        stack.work[0] -= count + 64
        if not (_drop_leaves(leaves, sums, axes, stack, top) and _set_slack(sums, stack, top)):
            stack.size[0] = top
            continue
        position, end = stack.lists[top, 0], stack.lists[top, 1]
        if position == end:
            stack.size[0] = top
            return FOUND
        regrets.clock[_BOX] += 1
        touched: Any = np.int64(0)  # A literal 0 would have `_trim` compiled twice.
        while position < end and touched >= 0:
            which = sums.of_tree[leaves.tree[stack.reached[position]]]
            position, count = _add_regrets(leaves, sums, axes, stack, top, regrets, position)
            touched = _trim(sums, which, axes, stack, top, regrets, count, touched)
        if touched < 0:
            stack.size[0] = top
        else:
            _split(axes, stack, top, regrets, touched)
    return EXHAUSTED


@register_jitable
def _drop_leaves(leaves: Leaves, sums: Sums, axes: Axes, stack: Stack, top: int) -> bool:
    """Keep the leaves that the box reaches and the slack allows. False if a tree has none left."""
    low, high, words, reached = stack.low[top], stack.high[top], stack.words[top], stack.reached
    tests, tests_at, value, first_word = (
        leaves.tests,
        leaves.tests_at,
        leaves.value,
        axes.first_word,
    )
    position, end, kept = stack.lists[top, 0], stack.lists[top, 1], stack.lists[top, 2]
    stack.lists[top, 0] = kept
    for which in range(len(sums.limit)):
        stack.bound[top, which] = stack.decided[top, which]
    while position < end:
        tree = leaves.tree[reached[position]]
        which, first_kept = sums.of_tree[tree], kept
        least, slack = value[reached[position]], stack.slack[top, which]
        while position < end and leaves.tree[reached[position]] == tree:
            leaf = reached[position]
            position += 1
            is_reached = value[leaf] - least <= slack
            if not is_reached:
                continue
            for test in range(tests_at[leaf, 0], tests_at[leaf, 1]):
                column = tests[test, COLUMN]
                if max(tests[test, LOW], low[column]) > min(tests[test, HIGH], high[column]):
                    is_reached, shift = False, tests[test, WORDS_AT] - first_word[column]
                    for word in range(first_word[column], first_word[column + 1]):
                        is_reached |= words[word] & leaves.words[shift + word] != 0
                    if not is_reached:
                        break
            reached[kept] = leaf
            kept += is_reached
        if kept == first_kept:
            return False
        best = reached[first_kept]
        stack.slack[top, which] -= value[best] - least
        stack.bound[top, which] += value[best]
        is_decided = kept == first_kept + 1
        for test in range(
            tests_at[best, 0], tests_at[best, 1] if is_decided else tests_at[best, 0]
        ):
            column = tests[test, COLUMN]
            if low[column] <= high[column]:
                is_decided &= tests[test, LOW] <= low[column] and high[column] <= tests[test, HIGH]
            shift = tests[test, WORDS_AT] - first_word[column]
            for word in range(first_word[column], first_word[column + 1]):
                is_decided &= words[word] & ~leaves.words[shift + word] == 0
        if is_decided:
            stack.decided[top, which] += value[best]
            kept = first_kept
    stack.lists[top, 1] = kept
    return True


@register_jitable
def _set_slack(sums: Sums, stack: Stack, top: int) -> bool:
    """How far each sum may still rise. False if one is past its limit."""
    bound = stack.bound[top]
    for which in range(len(bound)):
        slack, share = sums.limit[which] - bound[which], sums.share[which]
        if sums.group[which]:
            others = 0.0  # As a multiple of this term's size.
            for other in range(len(bound)):
                if other != which and sums.group[other] == sums.group[which]:
                    power = (
                        np.sign(sums.share[other]) * bound[other] - np.sign(share) * bound[which]
                    )
                    others += sums.share[other] / abs(share) * np.exp(power)
            if share > 0:
                slack = np.inf if others != others else np.log(-others) if others < 0 else -1.0
            else:
                slack = -np.log(others) if others > 0 else np.inf
        elif sums.curved[which]:
            slack = min(slack, _curve_slack(sums, bound, which))
        if slack < 0:
            return False
        stack.slack[top, which] = slack
    return True


@register_jitable
def _curve_slack(sums: Sums, bound: Any, which: int) -> float:
    """How far one member's sum may rise, while the others stay at their bounds."""
    room = sums.share[which]
    for other in range(len(bound)):
        if other != which and sums.curved[other] == sums.curved[which]:
            curve = sums.curves[int(sums.curve[other])]
            room -= curve[1, _count_up_to(curve[0], bound[other]) - 1]
    curve = sums.curves[int(sums.curve[which])]
    too_high = _count_up_to(curve[1], room)
    return np.inf if too_high == curve.shape[1] else curve[0, too_high] - bound[which]


@register_jitable
def _count_up_to(rising: Any, value: float) -> int:
    low, high = 0, len(rising)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rising[middle] <= value else (low, middle)
    return low


@register_jitable
def _add_regrets(
    leaves: Leaves, sums: Sums, axes: Axes, stack: Stack, top: int, regrets: Regrets, position: int
) -> tuple[int, int]:
    """Add the regrets of the sum whose leaves start at `position`.

    Gives their end, and a count of columns.
    """
    low, high, words, reached = stack.low[top], stack.high[top], stack.words[top], stack.reached
    tests, tests_at, steps, first_word = (
        leaves.tests,
        leaves.tests_at,
        regrets.steps,
        axes.first_word,
    )
    which, end, count = sums.of_tree[leaves.tree[reached[position]]], stack.lists[top, 1], 0
    regrets.clock[_PASS] += 1
    while position < end and sums.of_tree[leaves.tree[reached[position]]] == which:
        best, stop = reached[position], position + 1
        while stop < end and leaves.tree[reached[stop]] == leaves.tree[best]:
            stop += 1
        for test in range(tests_at[best, 0], tests_at[best, 1]):
            column = tests[test, COLUMN]
            least, most = low[column], high[column]
            below, above = max(tests[test, LOW], least), min(tests[test, HIGH], most)
            if below > above:
                below, above = most + 1, most
            for word in range(first_word[column], first_word[column + 1]):
                offset = word - first_word[column]
                unmet = words[word] & ~leaves.words[tests[test, WORDS_AT] + offset]
                later, rise, fall = position, 0.0, 0.0
                # Each worse leaf in turn takes on the bins that the better ones have not met.
                while unmet or below > least or above < most:
                    later += 1
                    regret, first, last, met = np.inf, least, most, unmet
                    if later < stop:
                        leaf = reached[later]
                        regret = leaves.value[leaf] - leaves.value[best] + _TIE
                        for other in range(tests_at[leaf, 0], tests_at[leaf, 1]):
                            if tests[other, COLUMN] == column:
                                first = max(tests[other, LOW], least)
                                last = min(tests[other, HIGH], most)
                                met &= leaves.words[tests[other, WORDS_AT] + offset]
                                break
                    if last > above and first <= last:
                        steps[UP, above + 1] += regret - rise
                        above, rise = last, regret
                    if first < below and first <= last:
                        steps[DOWN, below - 1] += regret - fall
                        below, fall = first, regret
                    unmet ^= met
                    bin = axes.first_loose[column] + offset * WORD
                    while met:
                        if met & 1:
                            steps[UP, bin] += regret
                        met, bin = met >> 1, bin + 1
                if later > position and regrets.marks[_PASS, column] != regrets.clock[_PASS]:
                    regrets.marks[_PASS, column] = regrets.clock[_PASS]
                    regrets.columns[_PASS, count] = column
                    count += 1
        position = stop
    return position, count


@register_jitable
def _trim(
    sums: Sums,
    which: int,
    axes: Axes,
    stack: Stack,
    top: int,
    regrets: Regrets,
    count: int,
    touched: int,
) -> int:
    """Cut the bins whose regret is over the slack, and turn the others' into costs.

    Gives the number of columns that have costs, or -1 if the box is now empty.
    """
    steps, costs, slack = regrets.steps, regrets.costs, stack.slack[top, which]
    is_shared = sums.group[which] or sums.curved[which]
    scale = min(slack, _MOST_SHARE_SLACK if is_shared else 1 / _LEAST_SLACK)
    weight, allowed = sums.urgency[which] / max(scale, _LEAST_SLACK), min(slack + _TIE**0.9, 1e300)
    is_empty = False
    for column in regrets.columns[_PASS, :count]:
        least, most = stack.low[top, column], stack.high[top, column]
        loose, end = axes.first_loose[column], axes.first_bin[column + 1]
        if regrets.marks[_BOX, column] != regrets.clock[_BOX]:
            regrets.marks[_BOX, column] = regrets.clock[_BOX]
            regrets.columns[_BOX, touched] = column
            touched += 1
            for bin in range(least, most + 1):
                costs[UP, bin] = costs[DOWN, bin] = 0
            for bin in range(loose, end):
                costs[UP, bin] = 0
        for bin in range(most - 1, least - 1, -1):
            steps[DOWN, bin] += steps[DOWN, bin + 1]
        rise, first, last = 0.0, most + 1, least - 1
        for bin in range(least, most + 1):
            rise += steps[UP, bin]
            if rise + steps[DOWN, bin] <= allowed:
                first, last = min(first, bin), bin
            costs[UP, bin] += min(rise, allowed) * weight
            costs[DOWN, bin] += min(steps[DOWN, bin], allowed) * weight
            steps[UP, bin] = steps[DOWN, bin] = 0
        stack.low[top, column], stack.high[top, column] = first, last
        has_bin = first <= last
        for bin in range(loose, end):
            word, bit = axes.first_word[column] + (bin - loose) // WORD, (bin - loose) % WORD
            if steps[UP, bin] > allowed:
                stack.words[top, word] &= ~(1 << bit)
            has_bin |= stack.words[top, word] >> bit & 1 != 0
            costs[UP, bin] += min(steps[UP, bin], allowed) * weight
            steps[UP, bin] = 0
        is_empty |= not has_bin
    return -1 if is_empty else touched


@register_jitable
def _score(one: float, other: float) -> float:
    """Score a split by the product of its two gains, which matched or beat two other scores on
    each of five hard proofs."""
    return one * other + _ONE_SIDED * (one + other)


@register_jitable
def _split(axes: Axes, stack: Stack, top: int, regrets: Regrets, touched: int) -> None:
    """Push the cheaper half of the box, and leave the other in its place. If trimming has left
    nothing to split on, the box stays, to be looked at again."""
    costs, words = regrets.costs, stack.words
    best, chosen, chosen_cut, chosen_left, chosen_cost = 0.0, -1, 0, True, 0.0
    for column in regrets.columns[_BOX, :touched]:
        least, most = stack.low[top, column], stack.high[top, column]
        score, cut, left_first, floor = 0.0, most, True, np.inf
        for bin in range(least, most + 1):
            floor = min(floor, costs[UP, bin] + costs[DOWN, bin])
            if bin < most and _score(costs[DOWN, bin], costs[UP, bin + 1]) > score:
                score, cut = _score(costs[DOWN, bin], costs[UP, bin + 1]), bin
                left_first = costs[DOWN, bin] <= costs[UP, bin + 1]
        loose, options, cheapest, dearest = axes.first_loose[column], 0, np.inf, 0.0
        for bit in range(axes.first_bin[column + 1] - loose):
            if words[top, axes.first_word[column] + bit // WORD] >> bit % WORD & 1:
                cost = costs[UP, loose + bit]
                options, cheapest, dearest = options + 1, min(cheapest, cost), max(dearest, cost)
        if options and least <= most:  # A gap is split from the numbers first.
            score, cut, left_first = max(score, _score(floor, cheapest)), most, floor <= cheapest
        elif options > 1:
            score = _score(cheapest, (cheapest + dearest) / 2) / np.log2(options) ** 2
        if score > best:
            best, chosen, chosen_cut, chosen_left = score, column, cut, left_first
            chosen_cost = (cheapest + dearest) / 2
    stack.lists[top, 2] = stack.lists[top, 0]
    if chosen < 0:
        return
    _copy(stack, top)
    left, right = (top + 1, top) if chosen_left else (top, top + 1)
    first_word = axes.first_word[chosen]
    if stack.low[top, chosen] <= stack.high[top, chosen]:
        stack.high[left, chosen], stack.low[right, chosen] = chosen_cut, chosen_cut + 1
        words[left, first_word] = 0
        return
    is_first = True
    for bit in range(axes.first_bin[chosen + 1] - axes.first_loose[chosen]):
        word, cost = first_word + bit // WORD, costs[UP, axes.first_loose[chosen] + bit]
        if words[top, word] >> bit % WORD & 1:
            is_cheap = cost < chosen_cost or (cost == chosen_cost and is_first)
            words[right if is_cheap else left, word] ^= 1 << bit % WORD
            is_first &= not is_cheap


@register_jitable
def _copy(stack: Stack, top: int) -> None:
    for rows in (stack.low, stack.high, stack.words, stack.lists):
        for n in range(rows.shape[1]):
            rows[top + 1, n] = rows[top, n]
    for numbers in (stack.decided, stack.bound, stack.slack):
        for n in range(numbers.shape[1]):
            numbers[top + 1, n] = numbers[top, n]
    stack.lists[top + 1, 2] = stack.lists[top, 1]
    stack.size[0] += 1
