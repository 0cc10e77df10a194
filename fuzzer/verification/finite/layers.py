"""Rules for linear operations, pools and moves, from the layers that each one is lowered to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from fuzzer.graph import Op, forms
from fuzzer.graph.forms import Form, Operands
from fuzzer.verification.finite.bounds import UNPROVED, Bounds, Known, Precision
from fuzzer.verification.networks.network import Affine
from fuzzer.verification.networks.rules import lower_alone

_FOLDING_ROUNDINGS = 12
"""For a scaling or a batch normalisation that the runtime folds into its neighbour."""


class LoweredOp:
    """One operation as a network of its own, whose inputs are the `data` operands."""

    def __init__(
        self, op: Op, form: Form, data: Sequence[str], values: Mapping[str, np.ndarray]
    ) -> None:
        self._data, self._form, like = list(dict.fromkeys(data)), form, values[op.outputs[0]]
        self._precision = Precision(like.dtype)
        if isinstance(form, forms.Move) and like.dtype.itemsize < 4:
            count = 1 + sum(values[name].size for name in self._data)
            form = replace(form, apply=partial(_move_by_digits, form, like.dtype, count))
            like = like.astype(np.float64)
        self._network, self._results = lower_alone(op, form, self._data, values, like)

    @property
    def is_affine(self) -> bool:
        return isinstance(self._form, forms.Contract | forms.Convolve | forms.Normalise)

    @property
    def copies(self) -> tuple[str, np.ndarray] | None:
        """If it only rearranges one tensor: that tensor, and each result element's place in it."""
        is_pure = isinstance(self._form, forms.Move) and not self._network.layers
        if is_pure and len(self._data) == len(self._results) == 1 and self._results[0].all():
            return self._data[0], self._results[0] - 1
        return None

    def __call__(self, known: Known) -> list[Bounds]:
        elements = np.zeros((2, self._network.size))
        for end, row in enumerate(elements):
            row[self._network.input_neurons] = np.concatenate(
                [known[name][end].ravel() for name in self._data]
            )
        if not self._has_headroom(np.abs(elements[:, self._network.input_neurons]).max(initial=0)):
            return [UNPROVED] * len(self._results)
        for layer, span in self._network.spans():
            if isinstance(layer, Affine):
                elements[:, span] = _affine(
                    layer, elements, self._precision, self._unscaling(layer)
                )
            else:
                elements[:, span] = np.maximum(elements[:, layer.left], elements[:, layer.right])
        results = [Bounds.of(*elements[:, each]) for each in self._results]
        is_move = isinstance(self._form, forms.Move)
        return [self._precision.held(each, is_move & np.isinf(each.low)) for each in results]

    def _has_headroom(self, size: float) -> bool:
        """Whether no order of a normalisation's factors overflows, small as the product may be."""
        form = self._form
        if not isinstance(form, forms.Normalise):
            return True
        variance = np.asarray(form.variance, float) + form.epsilon
        factors = size + np.abs(np.asarray(form.mean, float)), variance**-0.5, np.abs(form.scale)
        peak = prod(max(float(np.max(factor)), 1.0) for factor in factors)
        return bool(np.min(variance) >= self._precision.tiny and peak < self._precision.largest / 2)

    def _unscaling(self, layer: Affine) -> float:
        """How much larger a sum can be before the scale that its kernels include."""
        if isinstance(self._form, forms.Contract):
            return 1 / min(abs(self._form.scale) or self._precision.tiny, 1)
        is_mean = isinstance(self._form, forms.Pool | forms.Reduce) and self._form.how == "mean"
        return 1 / layer.kernels.min(initial=1) if is_mean else 1


def _affine(layer: Affine, elements: np.ndarray, precision: Precision, unscaling: float) -> Bounds:
    """Bound an affine layer. In any order of summation, each term's error keeps its sign.

    So the positive and the negative terms are added up apart, and a sum of squares stays at or
    above zero.
    """
    groups, width, taps = layer.kernels.shape
    # The positive and negative parts of the low ends, and then of the high ends.
    parts = np.maximum([elements[0], -elements[0], elements[1], -elements[1]], 0)
    positive, negative = np.maximum(layer.kernels, 0), np.maximum(-layer.kernels, 0)
    sums = np.zeros((4, len(layer.reads) // groups, groups, width))
    for place, part in enumerate(parts):
        read = part[layer.reads].reshape(-1, groups, taps).swapaxes(0, 1)
        if not np.isfinite(read).all():
            return UNPROVED.spread((layer.size,))
        sums[place] += (read @ positive.mT).swapaxes(0, 1)
        sums[3 - place] += (read @ negative.mT).swapaxes(0, 1)
    constants = np.maximum([layer.constants + layer.bias, layer.constants - layer.bias], 0) / 2
    low_up, low_down, high_up, high_down = sums.reshape(4, -1) + np.tile(
        constants.reshape(2, -1), (2, 1)
    )
    roundings = taps + layer.roundings + _FOLDING_ROUNDINGS
    growth = precision.growth(roundings)
    # Any term or partial sum may be flushed, and so may a weight.
    lost = 2 * roundings * precision.tiny * (1 + parts[:, np.isfinite(elements[0])].max())
    low = np.maximum(low_up / growth - lost, 0) - (low_down * growth + lost * (low_down > 0))
    high = (high_up * growth + lost * (high_up > 0)) - np.maximum(high_down / growth - lost, 0)
    peak = np.maximum(high_up, low_down) * growth * unscaling
    return Bounds(low, high).provided(peak < precision.largest)


def _move_by_digits(form: forms.Move, dtype: np.dtype, count: int, operands: Operands) -> Operands:
    """Trace a move one digit at a time, for a dtype too narrow to hold an element's number."""
    base = 2 if dtype == np.bool_ else 128
    totals: Any = None
    weight = 1
    while weight < count:
        digits = [
            np.asarray(each // weight % base, dtype) if place in form.data else each
            for place, each in enumerate(operands)
        ]
        moved = [np.asarray(each, np.float64) * weight for each in form.apply(digits)]
        totals = list(map(np.add, totals, moved)) if totals else moved
        weight *= base
    return list(map(np.asarray, totals))
