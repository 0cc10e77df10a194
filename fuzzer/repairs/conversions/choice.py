"""Choose the converter for a campaign's model and twin."""

import re
from pathlib import Path

from fuzzer.errors import InputError
from fuzzer.repairs.conversions.converter import Converter
from fuzzer.repairs.probe import Probe
from fuzzer.targets.model import Model
from fuzzer.targets.opening import is_instance, is_onnx

_HALVES = ("float16", "bfloat16")


def _precision_of(twin: Model) -> str | None:
    """Tell what a converted model was converted to."""
    if emulated := twin.target.environment.get("precision"):
        return emulated.partition(",")[0]
    kinds = " ".join(op.kind for op in twin.graph.ops).lower()
    dtypes = {info.dtype.name for info in twin.info.values()}
    if twin.target.traits.is_quantized or re.search("quantize|qlinear|integer|_dynamic", kinds):
        return "int8"
    return next((name for name in _HALVES if name in dtypes), None)


def converter_for(probe: Probe, twin: str | None) -> Converter:
    """`twin` is how the campaign made its twin, if it did."""
    precision = twin or _precision_of(probe.twin)
    original, runtime = probe.original, probe.target.environment
    if isinstance(original, Path) and is_onnx(original) and precision in ("int8", "float16"):
        from fuzzer.repairs.conversions.onnx import OnnxFloat16, OnnxInt8

        return OnnxInt8(probe) if precision == "int8" else OnnxFloat16(probe)
    if (
        is_instance(original, "torch.nn", "Module")
        and runtime["runtime"] == "torch"
        and precision in ("int8", *_HALVES)
    ):
        from fuzzer.repairs.conversions.torch import TorchRecipe

        return TorchRecipe(probe, str(precision))
    if runtime.get("backend") == "tensorflow" and precision == "int8":
        from fuzzer.repairs.conversions.tflite import TfliteInt8

        return TfliteInt8(probe)
    raise InputError(
        f"{probe.model.name} ({runtime['runtime']}) cannot be converted to "
        f"{precision or 'the precision of its twin'} here. `fuzz repair` converts ONNX files to "
        "int8 or float16, Keras models on TensorFlow to int8, and PyTorch modules to int8, float16 "
        "or bfloat16. Run the campaign on the model in one of those forms."
    )
