"""Find the batch in a runtime's tensors, which may hold it on any axis, alone or merged."""

from collections.abc import Iterable, Mapping

from fuzzer.graph import Graph, TensorInfo, gradient_source
from fuzzer.graph.summaries import Summary, summarised
from mutators.device import Array, namespace


class NotBatched(Exception):
    """A tensor does not grow with the batch, so it mixes rows or has a shape of its own."""


class BatchAxes:
    def __init__(self, graph: Graph, info: Mapping[str, TensorInfo]) -> None:
        """`info` has each tensor's shape for one input."""
        self._graph, self._info = graph, info
        self._axes: dict[str, int] = {}

    def as_rows(self, name: str, values: Array, rows: int) -> Array:
        """Move the batch to the front."""
        xp = namespace(values)
        if rows == 1:
            return values if values.shape[:1] == (1,) else values[None]
        tensor = gradient_source(name) or summarised(name)
        alone = self._info[tensor].shape
        if summary := Summary.named(name):
            alone = summary.shape(alone)
        row_shape = alone[1:] if alone[:1] == (1,) else alone
        for axis, length in enumerate(alone):
            if values.shape == (*alone[:axis], rows * length, *alone[axis + 1 :]):
                self._axes[tensor] = axis
                if axis > 0:
                    values = xp.moveaxis(
                        values.reshape(*alone[:axis], rows, *alone[axis:]), axis, 0
                    )
                return values.reshape(rows, *row_shape)
        if values.shape != alone or tensor in self._graph.varying:
            raise NotBatched
        return xp.broadcast_to(values.reshape(row_shape), (rows, *row_shape))

    def have_shown_rows(self, tensors: Iterable[str]) -> bool:
        """Whether each of these has been seen to grow with a batch."""
        return all(tensor in self._axes for tensor in tensors)

    def as_native(self, tensor: str, values: Array) -> Array:
        """The inverse of `as_rows`, for a tensor that has been run."""
        rows, alone = len(values), self._info[tensor].shape
        if rows == 1:
            return values.reshape(alone)
        axis = self._axes[tensor]
        values = namespace(values).moveaxis(values.reshape(rows, *alone), 0, axis)
        return values.reshape(*alone[:axis], -1, *alone[axis + 1 :])
