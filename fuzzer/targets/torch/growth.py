"""Let the layers of a PyTorch model grow. A layer is any affine call on a parameter."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fuzzer.graph.source_lines import calling_line
from fuzzer.targets import Scope, Traceable
from fuzzer.targets.growth import BOUND, LN2, Growth, own_inputs, parities
from fuzzer.targets.torch import compat
from fuzzer.targets.torch.ops import native_name, tensors_in
from mutators.device import Batch
from mutators.domain.weights import GAINS, OFFSETS

_UNITS_FIRST = {
    *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("convolution", "batch_norm", "group_norm", "instance_norm"),
}
_UNITS_LAST = {
    *("linear", "bilinear", "matmul", "rmatmul", "mm", "bmm", "addmm", "baddbmm", "einsum"),
    *("embedding", "embedding_bag", "layer_norm", "rms_norm"),
}


class _Layers(TorchFunctionMode):
    """Passes the result of each layer through `change`."""

    def __init__(self, names: dict[int, str], change: Callable[[str, Any, int], Any]) -> None:
        super().__init__()
        self._names, self._change = names, change

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, native = func(*args, **(kwargs or {})), native_name(func)
        if native not in _UNITS_FIRST | _UNITS_LAST or not torch.is_tensor(result):
            return result
        operands = tensors_in([*args, *(kwargs or {}).values()])
        name = next(filter(None, (self._names.get(_address(each)) for each in operands)), None)
        if not (name and result.ndim):
            return result
        return self._change(name, result, 1 if native in _UNITS_FIRST else result.ndim - 1)


class Growing:
    def __init__(self, model: Traceable, module: Any, growth: Growth) -> None:
        self._model, self._growth = model, growth
        self.inputs = growth.with_inputs(model.inputs)
        self.line_of = getattr(model, "line_of", calling_line)
        named = dict(module.named_parameters())
        trained = {name: each for name, each in named.items() if each.requires_grad} or named
        self._names = {
            _address(each): name.removesuffix(".weight") for name, each in trained.items()
        }
        self._batch_axes: dict[tuple[str, int], int] = {}
        """By a layer's name and the rank of its result."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def build(self, row: Batch) -> None:
        row = own_inputs(row)
        self._model.build(row)
        if self._batch_axes:
            return
        alone = self._shapes(row)
        self._batch_axes = dict.fromkeys(alone, 0)
        with suppress(Exception):  # It may take no other batch.
            both = self._shapes({name: torch.cat([rows, rows]) for name, rows in row.items()})
            self._batch_axes = {
                key: next(n for n, length in enumerate(shape) if length != both[key][n])
                for key, shape in alone.items()
                if shape != both[key]
            }
        self._growth.found = dict.fromkeys(name for name, _ in self._batch_axes)
        self._places = self._growth.places()

    def __call__(self, inputs: Batch, scope: Scope) -> Batch:
        def grown(name: str, result: Any, unit_axis: int) -> Any:
            place, axis = self._places.get(name), self._batch_axes.get((name, result.ndim))
            if place is None or axis is None:
                return result
            with scope(f"the growth of {name}"):
                gains = (inputs[GAINS][:, place, None].clamp(-BOUND, BOUND) * LN2).exp()
                units = 1 if unit_axis == axis else result.shape[unit_axis]
                offsets = inputs[OFFSETS][:, place][:, parities(units).tolist()]
                gains, offsets = (_spread(v, result, axis, unit_axis) for v in (gains, offsets))
                return result * gains + offsets

        with compat.uncompiled(), _Layers(self._names, grown):
            return self._model(own_inputs(inputs), scope)

    def _shapes(self, batch: Batch) -> dict[tuple[str, int], Any]:
        shapes = {}

        def note(name: str, result: Any, unit_axis: int) -> Any:
            shapes[name, result.ndim] = result.shape
            return result

        with compat.uncompiled(), _Layers(self._names, note):
            self._model({name: rows.clone() for name, rows in batch.items()}, nullcontext)
        return shapes


def _spread(table: Any, result: Any, batch_axis: int, unit_axis: int) -> Any:
    """Shape a table of rows and units to broadcast with a result, whose rows may be merged."""
    if len(table) not in (1, result.shape[batch_axis]):
        table = table.repeat_interleave(result.shape[batch_axis] // len(table), dim=0)
    shape = [1] * result.ndim
    shape[unit_axis], shape[batch_axis] = table.shape[1], len(table)
    return (table.T if unit_axis < batch_axis else table).reshape(shape).to(result.dtype)


def _address(tensor: Any) -> int:
    """Identify a parameter in its views too."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0
