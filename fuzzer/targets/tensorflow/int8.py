"""Quantizes a model that TensorFlow can trace to an int8 TFLite file."""

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import tensorflow as tf

from fuzzer.targets import Traceable
from fuzzer.targets.batching import single_rows
from fuzzer.targets.tensorflow import compat
from mutators.device import Batch


def quantize(model: Traceable, sample: Batch, path: Path) -> Path:
    """Write the int8 model to `path`, calibrated on `sample`."""
    with suppress(Exception):
        return _convert(model, sample, path, lifted=True)
    return _convert(model, sample, path, lifted=False)  # Recurrent layers need one batch size.


def _convert(model: Traceable, sample: Batch, path: Path, lifted: bool) -> Path:
    first = next(single_rows(model.inputs, sample))
    is_open = {spec.name: spec.batch is None for spec in model.inputs}
    specs = [
        tf.TensorSpec(
            (None, *v.shape[1:]) if lifted and is_open.get(n, True) else v.shape, v.dtype, n
        )
        for n, v in first.items()
    ]

    def call(*inputs: Any) -> list[Any]:
        outputs = model(dict(zip(first, inputs, strict=True)), nullcontext)
        return list(outputs.values())

    traced = tf.function(call, autograph=False).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([compat.frozen(traced)])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: (
        list(f.values()) for f in single_rows(model.inputs, sample)
    )
    path.write_bytes(converter.convert())
    return path
