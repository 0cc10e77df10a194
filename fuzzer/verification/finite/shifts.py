"""What intervals alone miss: x - max(x) is at most 0, and its exponentials sum to at least 1."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fuzzer.graph import Graph, Op, forms
from fuzzer.graph.forms import Form
from fuzzer.verification.finite.bounds import Bounds, Known, Precision

_PRODUCTS = ("mul", "div", "square", "pow", "squared_difference")


@dataclass(frozen=True)
class _Shift:
    values: str
    elements: np.ndarray
    """For each element of the difference, its place in `values`."""
    rows: np.ndarray
    """Sorted places in `values`: for each maximum, those that it was taken over."""
    owners: np.ndarray
    """For each element of the difference, its row."""
    is_exact: bool
    """Whether the maximum and the subtraction see the same value."""

    def error(self, known: Known, precision: Precision) -> float:
        if self.is_exact:
            return 0.0
        size = known[self.values].size
        return float(2 * precision.unit * size[~np.isinf(size)].max(initial=0))


class Shifts:
    """Follows elements through copies, so that the axes of a maximum and a sum are matched."""

    def __init__(self, graph: Graph, values: Mapping[str, np.ndarray]) -> None:
        self._graph, self._values = graph, values
        self._origins: dict[str, tuple[str, np.ndarray]] = {}
        self._maxima: dict[str, tuple[str, np.ndarray]] = {}
        self._shifts: dict[str, _Shift] = {}
        self._scaled: dict[str, _Shift] = {}
        self._exponentials: dict[str, _Shift] = {}
        self._sums: dict[str, _Shift] = {}

    def origin(self, tensor: str) -> tuple[str, np.ndarray]:
        """The tensor that this one copies, and each element's place in it."""
        like = self._values[tensor]
        return self._origins.get(tensor) or (tensor, np.arange(like.size).reshape(like.shape))

    def has_one_value(self, tensor: str) -> bool:
        """Whether all readers see one value.

        A product or a 16-bit result can be rounded for only some.
        """
        producer = self._graph.producers.get(self.origin(tensor)[0])
        is_product = producer is not None and producer.kind in _PRODUCTS
        return not is_product and self._values[tensor].dtype.itemsize >= 4

    def note_copy(self, tensor: str, source: str, places: np.ndarray) -> None:
        if self._values[tensor].dtype == self._values[source].dtype:
            root, elements = self.origin(source)
            self._origins[tensor] = root, np.asarray(elements.ravel()[places])

    def note(self, op: Op, form: Form | None) -> None:
        result, varying = op.outputs[0], [t for t in op.inputs if t in self._graph.varying]
        if not varying or self._values[varying[0]].dtype != self._values[result].dtype:
            return
        x, like = varying[0], self._values[result]
        is_unary = len(varying) == 1 and self._values[x].shape == like.shape
        if isinstance(form, forms.Reduce):
            self._note_reduction(result, x, form)
        elif op.kind == "sub" and len(varying) == 2:
            self._note_difference(result, *varying)
        elif is_unary and self._changes_nothing(op, form):
            self.note_copy(result, x, np.arange(like.size).reshape(like.shape))
        elif is_unary and (shift := self._shift_in(x, self._shifts | self._scaled)):
            if op.kind == "exp":
                self._exponentials[result] = shift
            elif shift.is_exact and (op.kind == "mul" or (op.kind, x) == ("div", op.inputs[0])):
                self._scaled[result] = shift

    def tightened(self, tensor: str, bounds: Bounds, known: Known, precision: Precision) -> Bounds:
        if shift := self._shifts.get(tensor):
            return bounds.limited(high=shift.error(known, precision))
        if shift := self._sums.get(tensor):
            # A sum of terms that are not negative is no less than its greatest, in any order.
            greatest = np.exp(-shift.error(known, precision)) * (1 - 2 * precision.approximation)
            return bounds.limited(low=greatest)
        return bounds

    def _changes_nothing(self, op: Op, form: Form | None) -> bool:
        if op.kind == "max":  # JAX starts a maximum from minus infinity.
            fixed = (self._values[t] for t in op.inputs if t not in self._graph.varying)
            return all((each == -np.inf).all() for each in fixed)
        return isinstance(form, forms.Elementwise) and form.name in ("identity", "cast")

    def _shift_in(self, tensor: str, table: Mapping[str, _Shift]) -> _Shift | None:
        root, places = self.origin(tensor)
        if not (shift := table.get(root)):
            return None
        elements, owners = shift.elements.ravel()[places], shift.owners.ravel()[places]
        return _Shift(shift.values, elements, shift.rows, owners, shift.is_exact)

    def _note_reduction(self, result: str, x: str, form: forms.Reduce) -> None:
        def rows(elements: np.ndarray) -> np.ndarray:
            last = np.moveaxis(elements, form.axes, range(-len(form.axes), 0))
            return np.sort(last.reshape(self._values[result].size, -1))

        if form.how == "max":
            root, elements = self.origin(x)
            self._maxima[result] = root, rows(elements)
        elif form.how == "sum" and (shift := self._shift_in(x, self._exponentials)):
            owners = rows(shift.owners)
            is_whole_row = np.array_equal(rows(shift.elements), shift.rows[owners[:, 0]])
            if is_whole_row and (owners == owners[:, :1]).all():
                self._sums[result] = shift

    def _note_difference(self, result: str, left: str, right: str) -> None:
        (root, elements), (maximum, owners) = self.origin(left), self.origin(right)
        if maximum not in self._maxima or self._maxima[maximum][0] != root:
            return
        rows, (elements, owners) = self._maxima[maximum][1], np.broadcast_arrays(elements, owners)
        row_of = np.full(self._values[root].size, -1)
        row_of[rows] = np.arange(len(rows))[:, None]
        if (row_of[elements] == owners).all():
            self._shifts[result] = _Shift(root, elements, rows, owners, self.has_one_value(root))
