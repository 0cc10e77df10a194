"""Choose the converter for a campaign's model and twin."""

import re
from pathlib import Path

from fuzzer.errors import InputError
from fuzzer.processes.phases import phase
from fuzzer.repairs.conversions.converter import Converter
from fuzzer.repairs.probe import Probe
from fuzzer.targets.int8 import converting
from fuzzer.targets.model import Model
from fuzzer.targets.opening import is_instance, is_onnx

_HALVES = ("float16", "bfloat16")


@phase("Starting the converter")
def converter_for(probe: Probe, twin: str | None, folder: Path) -> Converter:
    """`twin` is how the campaign made its twin, if it did."""
    precision, name = twin or _precision_of(probe.twin), probe.model.name
    with converting(name, precision, folder):
        if converter := _converter(probe, precision):
            return converter
    raise InputError(
        f"`fuzz repair` cannot convert {name} to {precision}. It converts ONNX files to int8 or "
        "float16, Keras models on TensorFlow to int8, and PyTorch modules to int8, float16 or "
        "bfloat16. Run the campaign on the model in one of those forms."
    )


def _converter(probe: Probe, precision: str) -> Converter | None:
    original, environment = probe.original, probe.target.environment
    if isinstance(original, Path) and is_onnx(original) and precision in ("int8", "float16"):
        from fuzzer.repairs.conversions.onnx import OnnxFloat16, OnnxInt8

        return OnnxInt8(probe) if precision == "int8" else OnnxFloat16(probe)
    is_module = environment["runtime"] == "torch" and is_instance(original, "torch.nn", "Module")
    if is_module and precision in ("int8", *_HALVES):
        from fuzzer.repairs.conversions.torch import TorchRecipe

        return TorchRecipe(probe, precision)
    if environment.get("backend") == "tensorflow" and precision == "int8":
        from fuzzer.repairs.conversions.tflite import TfliteInt8

        return TfliteInt8(probe)
    return None


def _precision_of(twin: Model) -> str:
    """Tell what a model was converted to."""
    if stated := twin.target.environment.get("precision"):
        return stated.partition(",")[0]
    kinds = " ".join(op.kind for op in twin.graph.ops).lower()
    if twin.target.traits.is_quantized or re.search("quantize|qlinear|integer|_dynamic", kinds):
        return "int8"
    dtypes = {info.dtype.name for info in twin.info.values()}
    return next((name for name in _HALVES if name in dtypes), "what its twin is")
