"""What intervals alone miss: d / sqrt(mean(d * d) + epsilon) is about sqrt(count) at most.

Without it, each layer norm that is written out would multiply the bounds by 1 / sqrt(epsilon).
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from math import prod, sqrt

import numpy as np

from fuzzer.graph import Graph, Op, forms
from fuzzer.graph.forms import Form, Lengths
from fuzzer.verification.finite.bounds import Bounds, Known, Precision
from fuzzer.verification.finite.fused import flat_row_excess

_ROOM = 3.0
"""For squares that are flushed, and for values that reach some readers unrounded."""
_LEAST_SQUARE = 8  # In units of the smallest normal number.
_ROOTS = {"sqrt": 0.5, "rsqrt": -0.5}


@dataclass(frozen=True)
class Spread:
    """A power of the mean square of `values` along some axes, to which more may be added."""

    values: str
    axes: Lengths = ()
    divisor: int = 1
    power: float = 1.0


class Spreads:
    def __init__(
        self, graph: Graph, values: Mapping[str, np.ndarray], fused: Container[Op]
    ) -> None:
        """The runtime serves the `fused` operations by kernels of its own choice."""
        self._graph, self._values, self._fused = graph, values, fused
        self._spreads: dict[str, Spread] = {}
        self._quotients: dict[str, tuple[str, Spread]] = {}
        """For each normalised tensor, the spread that it was scaled by."""

    def note(self, op: Op, form: Form | None) -> None:
        result, values = op.outputs[0], self._values
        varying = [t for t in op.inputs if t in self._graph.varying]
        if not Precision(values[result].dtype).is_float or any(
            values[t].dtype != values[result].dtype for t in varying
        ):
            return
        if len(set(varying)) == 1:
            if spread := self._spread_of(op, form, varying[0]):
                self._spreads[result] = spread
        elif op.kind in ("mul", "div") and len(op.inputs) == 2:
            power = 0.5 if op.kind == "div" else -0.5
            for top, scale in (op.inputs, op.inputs[::-1])[: 1 + (op.kind == "mul")]:
                spread = self._spreads.get(scale)
                if spread and (spread.values, spread.power) == (top, power):
                    self._quotients[result] = scale, spread

    def tightened(self, tensor: str, bounds: Bounds, known: Known, precision: Precision) -> Bounds:
        if tensor not in self._quotients:
            return bounds
        scale, spread = self._quotients[tensor]
        least = np.minimum(*(end ** (1 / spread.power) for end in known[scale])).min()
        if not least >= _LEAST_SQUARE * precision.tiny:
            return bounds
        count = prod(self._values[spread.values].shape[axis] for axis in spread.axes)
        most = _ROOM * sqrt(spread.divisor) * precision.growth(count + 32)
        if self._graph.producers[tensor] in self._fused:
            centring = self._graph.producers.get(spread.values)
            operands = centring.inputs if centring and centring.kind == "sub" else ()
            size = np.max([known[each].size.max() for each in (spread.values, *operands)])
            most += flat_row_excess(count, least, precision, size)
        return bounds.limited(-most, most)

    def _spread_of(self, op: Op, form: Form | None, x: str) -> Spread | None:
        like, spread = self._values[x], self._spreads.get(x)
        fixed = [self._values[t] for t in op.inputs if t != x]
        if isinstance(form, forms.Reduce):
            axes = tuple(axis % like.ndim for axis in form.axes)
            kept = tuple(1 if axis in axes else n for axis, n in enumerate(like.shape))
            is_plain = spread and spread == Spread(spread.values) and form.how != "max"
            if not (spread and is_plain and self._values[op.outputs[0]].shape == kept):
                return None
            return Spread(spread.values, axes, like.size // prod(kept) if form.how == "mean" else 1)
        if self._values[op.outputs[0]].shape != like.shape:
            return None
        is_power = op.kind == "pow" and op.inputs[0] == x and len(fixed) == 1
        if op.kind == "square" or (op.kind == "mul" and not fixed):
            return Spread(x)
        if is_power and (fixed[0] == 2).all():
            return Spread(x)
        if not spread or spread.power != 1:
            return None
        if op.kind in _ROOTS:
            return replace(spread, power=_ROOTS[op.kind])
        return spread if op.kind == "add" and all((each >= 0).all() for each in fixed) else None
