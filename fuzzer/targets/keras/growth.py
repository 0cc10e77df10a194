"""Let the layers of a Keras model grow: those of Keras's own that have an affine step."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from fuzzer.targets import Scope
from fuzzer.targets.growth import BOUND, LN2, Growth, own_inputs, parities
from fuzzer.targets.keras import compat
from mutators.device import Batch
from mutators.domain.weights import GAINS, OFFSETS

if TYPE_CHECKING:
    from fuzzer.targets.keras.adapter import KerasModel

_WEIGHTS = ("kernel", "depthwise_kernel", "embeddings", "gamma")


class Growing:
    def __init__(self, keras: Any, model: "KerasModel", growth: Growth) -> None:
        self._model, self._growth = model, growth
        self._ops = keras.ops if compat.is_keras_3(keras) else sys.modules["tensorflow"]
        self.inputs, self.environment = growth.with_inputs(model.inputs), model.environment
        self.layer_of = model.layer_of

    def build(self, row: Batch) -> None:
        self._model.build(own_inputs(row))
        affine = {name: part for name, part in self._model.parts if _is_affine(part)}
        self._layers = {name: part for name, part in affine.items() if part.trainable} or affine
        self._growth.found = {name: name for name in self._layers}
        self._places = self._growth.places()

    def __call__(self, inputs: Batch, scope: Scope) -> Batch:
        with ExitStack() as undo:
            for name, place in self._places.items():
                layer = self._layers[name]
                grown = partial(self._grown, layer, inputs, place)
                if hasattr(layer, "activation"):
                    patch = "activation", _then(grown, layer.activation or (lambda same: same))
                else:
                    patch = "call", wraps(layer.call)(_then(layer.call, grown))
                undo.enter_context(compat.patched(layer, *patch))
            return self._model(own_inputs(inputs), scope)

    def _grown(self, layer: Any, inputs: Batch, place: int, result: Any) -> Any:
        ops, shape = self._ops, tuple(result.shape[1:])
        gains, offsets = (
            ops.cast(inputs[name][:, place], result.dtype) for name in (GAINS, OFFSETS)
        )
        gains = ops.exp(ops.minimum(ops.maximum(gains, -BOUND), BOUND) * LN2)
        is_first = getattr(layer, "data_format", None) == "channels_first"
        units = shape[0 if is_first else -1]
        is_odd = ops.cast(parities(units), result.dtype)
        offsets = offsets[:, :1] * (1 - is_odd) + offsets[:, 1:] * is_odd
        # A wrapper may have merged the batch with the axis after it.
        rows = ops.shape(gains)[0]
        table = ops.reshape(result, (rows, units, -1) if is_first else (rows, -1, units))
        offsets = offsets[:, :, None] if is_first else offsets[:, None]
        return ops.reshape(table * gains[:, None, None] + offsets, (-1, *shape))


def _then(first: Callable[..., Any], second: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: second(first(*args, **kwargs))


def _is_affine(layer: Any) -> bool:
    """A recurrent cell has gates around its weights, and a constraint limits what they become."""
    is_keras_own = type(layer).call.__module__.split(".")[0] in ("keras", "tf_keras")
    if not is_keras_own or hasattr(layer, "recurrent_kernel"):
        return False
    is_constrained = getattr(layer, "kernel_constraint", None) is not None
    return not is_constrained and any(getattr(layer, name, None) is not None for name in _WEIGHTS)
