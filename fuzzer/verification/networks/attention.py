"""The rules for what a transformer is made of: softmax, normalisation and attention.

Each builds the true function from simpler layers, and then adds what a fused kernel may round.
"""

from dataclasses import replace
from math import inf, prod
from typing import Any

import numpy as np

from fuzzer.graph import forms
from fuzzer.graph.forms import Lengths, Unsupported
from fuzzer.graph.rounding import FUNCTION_ERROR, UNIT
from fuzzer.verification.networks.builder import Builder, Tensor
from fuzzer.verification.networks.curves import EXP, RSQRT, SQUARE
from fuzzer.verification.networks.network import LOG_ADD_EXP, ZERO, Affine

_MASKED = -1e35
"""A logit with this added gets no share. Proofs cover only values that are far smaller."""
_HIDDEN = -1
_KERNEL_ROUNDINGS = 8


def softmax(build: Builder, form: forms.Softmax, operands: list[Any], shape: Lengths) -> Tensor:
    """exp(x - logsumexp(x)), which needs no product, and which no shift of the logits loosens."""
    x, last = operands[0], range(-len(form.axes), 0)
    mask = np.broadcast_to(np.asarray(form.mask, float), x.shape)
    is_hidden = mask < _MASKED
    logits = build.neurons(build.rescale(x, 1.0, np.where(is_hidden, 0, mask), roundings=1))
    moved = np.moveaxis(np.where(is_hidden, _HIDDEN, logits), form.axes, last)
    rows = moved.reshape(-1, prod(x.shape[axis] for axis in form.axes))
    is_open = rows != _HIDDEN
    if not is_open.any(axis=1).all() or (form.is_log and not is_open.all()):
        raise Unsupported("is masked so that a result is not finite")
    totals = np.broadcast_to(_log_sum_exp(build, rows), rows.shape)
    logs = build.combine([Tensor(rows[is_open]), Tensor(totals[is_open])], [1.0, -1.0])
    assert isinstance(logs.held, Affine)
    # The error of a kernel's sum of exponentials, which does not shrink with the logits.
    error = 2 * FUNCTION_ERROR + 2 * rows.shape[1] * UNIT
    constants = np.full_like(logs.held.constants, error / (4 * UNIT))
    layer = replace(logs.held, constants=constants, roundings=3, limits=(-inf, error))
    result = Tensor(logs.index, layer)
    neurons = np.full(rows.shape, ZERO)
    neurons[is_open] = build.neurons(result if form.is_log else build.activate(EXP, result))
    return Tensor(np.moveaxis(neurons.reshape(moved.shape), last, form.axes))


def _log_sum_exp(build: Builder, rows: np.ndarray) -> np.ndarray:
    """A tree of two-way sums, each of which is a curve of its operands' difference."""
    while (count := rows.shape[1]) > 1:
        left, right = rows[:, : count - 1 : 2], rows[:, 1::2]
        sums, are_open = np.maximum(left, right), (left != _HIDDEN) & (right != _HIDDEN)
        if are_open.any():
            pairs = build.activate(LOG_ADD_EXP, Tensor(left[are_open]), Tensor(right[are_open]))
            sums[are_open] = build.neurons(pairs)
        rows = np.concatenate([rows[:, count - count % 2 :], sums], axis=1)
    return rows


def standardise(
    build: Builder, form: forms.Standardise, operands: list[Any], shape: Lengths
) -> Tensor:
    x, count = Tensor(build.neurons(operands[0]).reshape(-1, form.count)), form.count
    roundings = count + _KERNEL_ROUNDINGS
    if form.is_centred:
        mean = build.rounded(build.weighted_sum(x.index[:, None], 1 / count), count)
        x = build.rounded(build.combine([x, mean], [1.0, -1.0]), _KERNEL_ROUNDINGS)
    squares = build.neurons(build.activate(SQUARE, x))
    weights = np.full(count, 1 / count)
    if form.is_centred:
        # A kernel may take a running variance, or mean(x * x) - mean**2. This covers either.
        slack = build.neurons(build.slack(build.activate(SQUARE, mean)))
        squares, weights = np.c_[squares, slack], np.append(weights, 4 * roundings * UNIT)
    variance = build.weighted_sum(squares[:, None], weights)
    variance = build.rounded(build.rescale(variance, 1.0, form.epsilon), 4 * roundings)
    assert isinstance(variance.held, Affine)
    least = form.epsilon * (1 - _KERNEL_ROUNDINGS * UNIT) if form.has_stable_variance else -inf
    variance = Tensor(variance.index, replace(variance.held, limits=(least, inf)))
    unit = build.multiply(x, build.activate(RSQRT, variance))
    scale, offset = (np.asarray(each, float) for each in (form.scale, form.offset))
    result = Tensor(unit.index.reshape(shape), unit.held)
    return build.rescale(result, scale, offset, roundings=_KERNEL_ROUNDINGS)


def attend(build: Builder, form: forms.Attend, operands: list[Any], shape: Lengths) -> Tensor:
    queries, keys, values = (build.neurons(build.tensor(each)) for each in operands[:3])
    scores = build.dot(queries[..., :, None, :], keys[..., None, :, :], form.scale)
    scores = build.rounded(scores, _KERNEL_ROUNDINGS)
    shares = softmax(build, forms.Softmax((-1,), mask=form.mask), [scores], scores.shape)
    mixed = build.dot(shares.index[..., :, None, :], values.swapaxes(-1, -2)[..., None, :, :])
    return build.rounded(mixed, keys.shape[-2] + _KERNEL_ROUNDINGS)  # It may rescale as it goes.
