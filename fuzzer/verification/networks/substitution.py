"""CROWN back-substitution: a linear lower bound on each row, tuned as in alpha,beta-CROWN.

Each unstable activation has three parameters per row: an alpha that mixes its planes below, one for
those above, and a beta that multiplies its split. The bound is valid for any of their values. Its
gradient is read off a forward sweep through the planes, so no automatic differentiation is needed.
"""

from typing import NamedTuple

import numpy as np

from fuzzer.graph.rounding import UNIT
from fuzzer.verification.compiling import inner, kernel
from fuzzer.verification.networks.cuts import BETA, FIELDS, LIMIT, OPERAND, SPLIT, Cuts
from fuzzer.verification.networks.lanes import (
    LANES,
    Lanes,
    any_lane,
    greater,
    lesser,
    load,
    magnitude,
    narrow,
    root,
    store,
    where,
    wide,
)
from fuzzer.verification.networks.network import AFFINE, LOG_ADD_EXP, MAX, ZERO, Packed, Rows
from fuzzer.verification.networks.planes import ABOVE, BELOW, FALL, PLANE_FIELDS, RISE, START
from fuzzer.verification.networks.regions import Regions, least
from fuzzer.verification.networks.relaxations import Relaxation
from fuzzer.verification.networks.sweeps import (
    BACKWARD,
    DEAD,
    FORWARD,
    LEFT,
    UNSTABLE,
    Scratch,
    add_to,
    clear,
    follow_marks,
    seed,
    sweep_affine,
)

_MOMENTUM, _MEMORY = 0.6, 0.9


class Tuning(NamedTuple):
    steps: int
    rate: float
    decay: float
    enough: float
    """A tile stops once all its rows are above this."""
    is_warm: bool
    """Whether `alpha_beta` holds each tile's own starting point and splits, or is only space."""
    slots: np.ndarray
    """Each unstable neuron's place in `alpha_beta`."""
    alpha_beta: np.ndarray
    """[tile, slot * FIELDS + field, lane]"""
    cuts: Cuts
    moments: np.ndarray


class Found(NamedTuple):
    """The bounds, per tile and lane. All but `best` are of the last step."""

    best: np.ndarray
    last: np.ndarray
    watched: np.ndarray
    coefficients: np.ndarray
    """[tile, watched neuron, lane]"""
    values: np.ndarray
    """Of the watched neurons where the bound is reached. Beyond the inputs, only if tuned."""


@kernel()
def substitute(
    net: Packed,
    regions: Regions,
    known: Relaxation,
    rows: Rows,
    tiles: np.ndarray,
    chosen: np.ndarray,
    tuning: Tuning,
    scratch: Scratch,
    found: Found,
) -> None:
    for tile in chosen:
        first, end = tiles[tile], tiles[tile + 1]
        region = rows.region[first]
        alpha_beta = tuning.alpha_beta[tile if tuning.is_warm else 0]
        radius = narrow(regions.radius[region] * (1 + 2 * UNIT))
        store(found.best, tile, -np.inf)
        for step in range(tuning.steps + 1):
            seed(scratch, rows, first, end)
            total = wide(0) + _seed_cuts(tuning.cuts, alpha_beta, scratch)
            total += _backward(net, known, region, tuning, tile, step, scratch)
            inputs = scratch.ends[0]
            length = follow_marks(scratch, np.int64(1), net.layers[0, 1], inputs, tuning.steps > 0)
            total = narrow(total + least(regions, region, radius, scratch, inputs, length))
            total = total - magnitude(total) * (4 * UNIT)  # Which also turns infinity into NaN.
            store(found.last, tile, greater(total, -np.inf))
            store(found.best, tile, greater(total, load(found.best, tile)))
            is_last = step == tuning.steps or _are_above(found.best, tile, end - first, tuning)
            if tuning.steps and (not is_last or len(found.watched)):
                rate = 0.0 if is_last else tuning.rate * tuning.decay**step
                _forward(net, known, region, tuning, tile, step, rate, scratch)
            if is_last:
                for place, neuron in enumerate(found.watched):
                    store(found.coefficients[tile], place, load(scratch.coefficients, neuron))
                    store(found.values[tile], place, load(scratch.values, neuron))
            clear(scratch, length)
            store(scratch.coefficients, ZERO, 0)
            if is_last:
                break


@inner
def _are_above(best: np.ndarray, tile: int, lanes: int, tuning: Tuning) -> bool:
    above = 0
    for lane in range(lanes):
        above += best[tile, lane] > tuning.enough
    return above == lanes


@inner
def _seed_cuts(cuts: Cuts, alpha_beta: np.ndarray, scratch: Scratch) -> Lanes:
    """Add each cut to its row, times its multiplier, and return their constants."""
    total, spare = wide(0), scratch.values
    for at in range(cuts.first * FIELDS, (cuts.first + cuts.depth) * FIELDS, FIELDS):
        force = load(alpha_beta, at + SPLIT) * load(alpha_beta, at + BETA)
        for lane in range(LANES):
            operand = np.int64(alpha_beta[at + OPERAND, lane])
            plus, minus = cuts.plus[operand], cuts.minus[operand]
            own = alpha_beta[at + SPLIT, lane] * alpha_beta[at + BETA, lane]
            scratch.coefficients[plus, lane] -= own
            scratch.coefficients[minus, lane] += own
            scratch.marks[plus] = scratch.marks[minus] = 1
            spare[ZERO, lane] = cuts.rounding[operand]
        total += wide(force) * load(alpha_beta, at + LIMIT) - magnitude(force) * load(spare, ZERO)
    store(spare, ZERO, 0)
    return total


@inner
def _backward(
    net: Packed,
    known: Relaxation,
    region: int,
    tuning: Tuning,
    tile: int,
    step: int,
    scratch: Scratch,
) -> Lanes:
    """Move the coefficients to the inputs, and return the constant that they leave behind."""
    state, noise, coefficients = known.state[region], known.noise[region], scratch.coefficients
    is_tuned, cuts = tuning.steps > 0 or tuning.is_warm, tuning.cuts
    alpha_beta = tuning.alpha_beta[tile if tuning.is_warm else 0]
    total, length = wide(0), np.int64(0)
    for layer in range(len(net.layers) - 1, -1, -1):
        kind, start, end = net.layers[layer, 0], net.layers[layer, 1], net.layers[layer, 2]
        before, length = length, follow_marks(scratch, start, end, length, is_tuned)
        scratch.ends[layer] = length
        if kind == AFFINE:
            sweep_affine(net, layer, state, scratch, BACKWARD)
            for neuron in scratch.trail[before:length]:
                own = load(coefficients, neuron)
                total += own * net.bias[neuron] - magnitude(own) * noise[neuron]
            continue
        for neuron in scratch.trail[before:length]:
            own, left, right = load(coefficients, neuron), net.left[neuron], net.right[neuron]
            constant = 0 - magnitude(own) * noise[neuron]
            if state[neuron] == UNSTABLE:
                planes = known.planes[region, net.slots[neuron]]
                below, above = narrow(planes[BELOW, START]), narrow(planes[ABOVE, START])
                at = np.int64(tuning.slots[neuron]) * FIELDS
                if tuning.is_warm or step:
                    below, above = load(alpha_beta, at + BELOW), load(alpha_beta, at + ABOVE)
                if place := (cuts.places[tile, tuning.slots[neuron]] if cuts.depth else 0):
                    line = _line(cuts.planes[place], kind, own, below, above)
                else:
                    line = _line(planes, kind, own, below, above)
                on_left, on_right, intercept = own * line[0], own * line[1], own * line[2]
                if tuning.is_warm and any_lane(magnitude(load(alpha_beta, at + SPLIT)) > 0):
                    split = load(alpha_beta, at + SPLIT)
                    is_split, force = magnitude(split) > 0, split * load(alpha_beta, at + BETA)
                    on_left = where(is_split, where(split > 0, own, 0) - force, on_left)
                    on_right = where(is_split, where(split < 0, own, 0) + force, on_right)
                    intercept = where(is_split, 0 - magnitude(force) * noise[neuron], intercept)
                add_to(coefficients, left, on_left)
                add_to(coefficients, right, on_right)
                scratch.marks[left] = scratch.marks[right] = 1
                constant += intercept
            elif state[neuron] != DEAD:
                source = left if state[neuron] == LEFT else right
                add_to(coefficients, source, own)
                scratch.marks[source] = 1
            total += constant
    return total


@inner
def _field(planes: np.ndarray, side: int, field: int) -> Lanes:
    """Read planes that all lanes share, or that have an axis of lanes."""
    if planes.ndim == 2:
        return narrow(planes[side, field])
    return load(planes, side * PLANE_FIELDS + field)


@inner
def _line(
    planes: np.ndarray, kind: int, own: Lanes, below: Lanes, above: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """The slopes and the intercept, from the side that a coefficient of that sign needs."""
    lower, upper = _on_side(planes, kind, BELOW, below), _on_side(planes, kind, ABOVE, above)
    return (
        where(own < 0, upper[0], lower[0]),
        where(own < 0, upper[1], lower[1]),
        where(own < 0, upper[2], lower[2]),
    )


@inner
def _on_side(planes: np.ndarray, kind: int, side: int, alpha: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    intercept = _field(planes, side, 2) + alpha * _field(planes, side, 5)
    if kind >= LOG_ADD_EXP:
        bulge = lesser(alpha * _field(planes, side, RISE), (1 - alpha) * _field(planes, side, FALL))
        intercept += bulge if side == BELOW else 0 - bulge
    return (
        _field(planes, side, 0) + alpha * _field(planes, side, 3),
        _field(planes, side, 1) + alpha * _field(planes, side, 4),
        intercept,
    )


@inner
def _gain(
    planes: np.ndarray, kind: int, side: int, alpha: Lanes, left: Lanes, right: Lanes
) -> Lanes:
    """How fast a plane nears its activation at those operands, as its alpha grows."""
    gain = (
        left * _field(planes, side, 3) + right * _field(planes, side, 4) + _field(planes, side, 5)
    )
    gain = gain if side == BELOW else 0 - gain
    if kind < LOG_ADD_EXP:
        return gain
    rise, fall = _field(planes, side, RISE), _field(planes, side, FALL)
    past, close = alpha * (rise + fall) - fall, fall * 1e-4  # At the top, both ways may lose.
    onward = gain + where(past + close < 0, rise, 0 - fall)
    back = gain + where(past > close, 0 - fall, rise)
    return greater(onward, 0) + lesser(back, 0)


@inner
def _followed(
    planes: np.ndarray, kind: int, own: Lanes, below: Lanes, above: Lanes, left: Lanes, right: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """An activation's value on its planes, and the bound's gradient in each alpha."""
    on_left, on_right, intercept = _line(planes, kind, own, below, above)
    return (
        intercept + on_left * left + on_right * right,
        _gain(planes, kind, BELOW, below, left, right) * greater(own, 0),
        _gain(planes, kind, ABOVE, above, left, right) * greater(0 - own, 0),
    )


@inner
def _forward(
    net: Packed,
    known: Relaxation,
    region: int,
    tuning: Tuning,
    tile: int,
    step: int,
    rate: float,
    scratch: Scratch,
) -> None:
    """Follow the bound's worst input through the planes, and step each alpha and beta uphill."""
    state, values, moments = known.state[region], scratch.values, tuning.moments
    alpha_beta, cuts = tuning.alpha_beta[tile if tuning.is_warm else 0], tuning.cuts
    rate *= np.sqrt(1 - _MEMORY ** (step + 1.0)) / (1 - _MOMENTUM ** (step + 1.0))
    for layer in range(len(net.layers)):
        kind = net.layers[layer, 0]
        if kind == AFFINE:
            sweep_affine(net, layer, state, scratch, FORWARD)
            continue
        for neuron in scratch.trail[scratch.ends[layer + 1] : scratch.ends[layer]]:
            left, right = load(values, net.left[neuron]), load(values, net.right[neuron])
            if state[neuron] != UNSTABLE:
                value = left if state[neuron] == LEFT else right
                store(values, neuron, narrow(0) if state[neuron] == DEAD else value)
                continue
            planes = known.planes[region, net.slots[neuron]]
            own, at = load(scratch.coefficients, neuron), np.int64(tuning.slots[neuron]) * FIELDS
            if step == 0:
                for field in range(2 * at, 2 * at + 6):
                    store(moments, field, 0)
                if not tuning.is_warm:
                    store(alpha_beta, at + BELOW, planes[BELOW, START])
                    store(alpha_beta, at + ABOVE, planes[ABOVE, START])
            below, above = load(alpha_beta, at + BELOW), load(alpha_beta, at + ABOVE)
            if place := (cuts.places[tile, tuning.slots[neuron]] if cuts.depth else 0):
                found = _followed(cuts.planes[place], kind, own, below, above, left, right)
            else:
                found = _followed(planes, kind, own, below, above, left, right)
            value = found[0]
            if tuning.is_warm and any_lane(magnitude(load(alpha_beta, at + SPLIT)) > 0):
                split = load(alpha_beta, at + SPLIT)
                value = where(split > 0, left, where(split < 0, right, value))
                _adam_step(alpha_beta, moments, at + BETA, split * (right - left), rate, np.inf)
            store(values, neuron, value)
            _adam_step(alpha_beta, moments, at + BELOW, found[1], rate, 1.0)
            if kind != MAX or net.right[neuron] != ZERO:  # A ReLU has one plane above.
                _adam_step(alpha_beta, moments, at + ABOVE, found[2], rate, 1.0)
    _step_cuts(cuts, alpha_beta, moments, values, step, rate)


@inner
def _step_cuts(
    cuts: Cuts,
    alpha_beta: np.ndarray,
    moments: np.ndarray,
    values: np.ndarray,
    step: int,
    rate: float,
) -> None:
    """Raise the beta of each cut that the worst input breaks, and lower the others."""
    for at in range(cuts.first * FIELDS, (cuts.first + cuts.depth) * FIELDS, FIELDS):
        for lane in range(LANES):  # The first moments of a cut's slot are spare.
            operand = np.int64(alpha_beta[at + OPERAND, lane])
            moments[2 * at, lane] = (
                values[cuts.plus[operand], lane] - values[cuts.minus[operand], lane]
            )
        if step == 0:
            store(moments, 2 * (at + BETA), 0)
            store(moments, 2 * (at + BETA) + 1, 0)
        excess = load(alpha_beta, at + SPLIT) * (
            load(alpha_beta, at + LIMIT) - load(moments, 2 * at)
        )
        _adam_step(alpha_beta, moments, at + BETA, excess, rate, np.inf)


@inner
def _adam_step(
    alpha_beta: np.ndarray, moments: np.ndarray, at: int, gradient: Lanes, rate: float, most: float
) -> None:
    """One step of Adam."""
    mean = load(moments, 2 * at) * _MOMENTUM + gradient * (1 - _MOMENTUM)
    square = load(moments, 2 * at + 1) * _MEMORY + gradient * gradient * (1 - _MEMORY)
    store(moments, 2 * at, mean)
    store(moments, 2 * at + 1, square)
    turned = load(alpha_beta, at) + mean * rate / root(square + 1e-30)
    store(alpha_beta, at, lesser(greater(turned, 0), most))
