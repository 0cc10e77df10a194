"""Quantizes a model that TensorFlow can trace to an int8 TFLite file."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

import tensorflow as tf

from fuzzer.targets import Conversion, Traceable
from fuzzer.targets.batching import single_rows
from fuzzer.targets.tensorflow import compat
from mutators.device import Batch

T = TypeVar("T")
RECIPE = "static, with a scale for each channel of the weights"


def quantize(model: Traceable, sample: Batch, path: Path) -> Conversion:
    """Write the int8 model to `path`, calibrated on `sample`."""
    feeds = list(single_rows(model.inputs, sample))
    path.write_bytes(converted(model, feeds, lambda converter: converter.convert()))
    return Conversion(path, RECIPE)


def converted(model: Traceable, feeds: Sequence[Batch], use: Callable[[Any], T]) -> T:
    """Give `use` a converter that calibrates on `feeds`, for any batch size if that works."""
    with suppress(Exception):
        return use(_converter(model, feeds, lifted=True))
    return use(_converter(model, feeds, lifted=False))  # Recurrent layers need one batch size.


def _converter(model: Traceable, feeds: Sequence[Batch], lifted: bool) -> Any:
    is_open = {spec.name: spec.batch is None for spec in model.inputs}
    specs = [
        tf.TensorSpec(
            (None, *v.shape[1:]) if lifted and is_open.get(n, True) else v.shape, v.dtype, n
        )
        for n, v in feeds[0].items()
    ]

    def call(*inputs: Any) -> list[Any]:
        outputs = model(dict(zip(feeds[0], inputs, strict=True)), nullcontext)
        return list(outputs.values())

    traced = tf.function(call, autograph=False).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([compat.frozen(traced)])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: (list(feed.values()) for feed in feeds)
    return converter
