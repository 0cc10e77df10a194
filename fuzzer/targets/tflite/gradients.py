"""Approximates a TFLite file's gradients, by running its common operations in TensorFlow.

The copy only steers the search. Every answer still comes from LiteRT.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fuzzer.targets import Options
from fuzzer.targets.tensorflow.adapter import configure
from mutators.device import Batch

_ACTIVATIONS = {0: tf.identity, 1: tf.nn.relu, 3: tf.nn.relu6, 4: tf.tanh}


def _window(options: Any) -> dict[str, Any]:
    strides = [1, options.strideH, options.strideW, 1]
    return {"strides": strides, "padding": "VALID" if options.padding else "SAME"}


def _convolution(options: Any, x: Any, kernel: Any, bias: Any = 0.0) -> Any:
    dilations = options.dilationHFactor, options.dilationWFactor
    kernel = kernel.transpose(1, 2, 3, 0)
    return tf.nn.conv2d(x, kernel, dilations=dilations, **_window(options)) + bias


def _depthwise(options: Any, x: Any, kernel: Any, bias: Any = 0.0) -> Any:
    dilations = options.dilationHFactor, options.dilationWFactor
    kernel = kernel.reshape(*kernel.shape[1:3], x.shape[-1], -1)
    return tf.nn.depthwise_conv2d(x, kernel, dilations=dilations, **_window(options)) + bias


def _pooling(pool: Any) -> Callable[..., Any]:
    return lambda options, x: pool(
        x, (options.filterHeight, options.filterWidth), **_window(options)
    )


def _plain(function: Any) -> Callable[..., Any]:
    return lambda _, *operands: function(*operands)


_same = _plain(lambda x, *_: x)  # Each result is given its declared shape anyway.
_RULES: dict[str, Callable[..., Any]] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": lambda _, x, w, bias=0.0: tf.reshape(x, (-1, w.shape[1])) @ w.T + bias,
    "AVERAGE_POOL_2D": _pooling(tf.nn.avg_pool2d),
    "MAX_POOL_2D": _pooling(tf.nn.max_pool2d),
    "CONCATENATION": lambda options, *parts: tf.concat(parts, options.axis),
    "HARD_SWISH": lambda _, x: x * tf.nn.relu6(x + 3) / 6,
    "LEAKY_RELU": lambda options, x: tf.nn.leaky_relu(x, options.alpha),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "QUANTIZE", "DEQUANTIZE"), _same),
    **{
        name: _plain(function)
        for name, function in {
            "ADD": tf.add, "SUB": tf.subtract, "MUL": tf.multiply, "DIV": tf.divide,
            "MAXIMUM": tf.maximum, "MINIMUM": tf.minimum, "RELU": tf.nn.relu, "RELU6": tf.nn.relu6,
            "LOGISTIC": tf.sigmoid, "TANH": tf.tanh, "GELU": tf.nn.gelu, "SOFTMAX": tf.nn.softmax,
            "MEAN": tf.reduce_mean, "SUM": tf.reduce_sum, "REDUCE_MAX": tf.reduce_max,
            "PAD": tf.pad, "TRANSPOSE": tf.transpose,
        }.items()
    },
}  # fmt: skip


class FloatCopy:
    """The model in floats. Its first call raises if it needs an operation that has no rule."""

    def __init__(
        self, model: Any, names: Sequence[str], details: Mapping[str, Any], options: Options
    ) -> None:
        """`names` are those of the model's operator codes, and `details` are LiteRT's by tensor."""
        configure(options.threads, [])
        self._model, self._names, self._details = model, names, details
        self._producers = {str(op.outputs[0]): op for op in model.subgraphs[0].operators}
        self._functions: dict[frozenset[str], Any] = {}

    def pullback(self, inputs: Batch, cotangents: Batch) -> Batch:
        """Give the gradients at the inputs. They and the cotangents are keyed by tensor."""
        if (key := frozenset(cotangents)) not in self._functions:
            specs = (
                {n: tf.TensorSpec((None, *v.shape[1:])) for n, v in each.items()}
                for each in (inputs, cotangents)
            )
            self._functions[key] = tf.function(self._pulled, list(specs), autograph=False)
        return {
            name: each.numpy() for name, each in self._functions[key](inputs, cotangents).items()
        }

    def _pulled(self, inputs: Batch, cotangents: Batch) -> Batch:
        values, needed = dict(inputs), set(cotangents)
        for tensor, op in reversed(self._producers.items()):
            needed.update(self._sources(op) if tensor in needed else ())
        for tensor in (each for each in self._producers if each in needed):
            values[tensor] = self._computed(tensor, values)
        ends = [values[tensor] for tensor in cotangents]
        found = tf.gradients(
            ends, list(inputs.values()), list(cotangents.values()), unconnected_gradients="zero"
        )
        return dict(zip(inputs, found, strict=True))

    def _sources(self, op: Any) -> list[str]:
        count = 1 if _RULES[self._names[op.opcodeIndex]] is _same else None
        return [str(each) for each in op.inputs[:count] if each >= 0]

    def _computed(self, tensor: str, values: Batch) -> Any:
        op, shape = self._producers[tensor], self._details[tensor]["shape"]
        operands = [values[t] if t in values else self._constant(t) for t in self._sources(op)]
        result = _RULES[self._names[op.opcodeIndex]](op.builtinOptions, *operands)
        if isinstance(result, np.ndarray):  # Weights that are stored in fewer bits.
            return result.reshape(shape)
        activation = _ACTIVATIONS[getattr(op.builtinOptions, "fusedActivationFunction", 0)]
        return tf.reshape(activation(result), (-1, *shape[1:]))

    def _constant(self, tensor: str) -> np.ndarray:
        details = self._details[tensor]
        data = self._model.buffers[self._model.subgraphs[0].tensors[int(tensor)].buffer].data
        values = np.frombuffer(data.tobytes(), details["dtype"]).reshape(details["shape"])
        scaling = details["quantization_parameters"]
        if not len(scaling["scales"]):
            return values.astype("f") if values.dtype.kind == "f" else values
        along = [
            -1 if axis == scaling["quantized_dimension"] % max(values.ndim, 1) else 1
            for axis in range(values.ndim)
        ]
        zeros, scales = (scaling[key].reshape(along) for key in ("zero_points", "scales"))
        return ((values.astype("f") - zeros) * scales).astype("f")
