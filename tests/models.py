"""Small ONNX models written as text, and the real runtime to check findings on."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from fuzzer.targets import Options, open_target
from fuzzer.targets.model import Model


def onnx_file(name, graph, opset=18, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> main {graph}')
    for key, value in constants.items():
        array = np.float32(value) if isinstance(value, int | float) else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), key))
    onnx.save(model, name)
    return Path(name).resolve()


def cellwise(body, width=4, **constants):
    """A model from `x` to `y`, both rows of `width` floats."""
    return onnx_file(
        "model.onnx", f"(float[N, {width}] x) => (float[N, ?] y) {{ {body} }}", **constants
    )


def load(path, **seeds):
    return Model(open_target(path, Options()), seeds, path.name)


def outputs(path, finding):
    """What ONNX Runtime, with its own defaults, gives for a finding."""
    batch = {name: value[None] for name, value in finding.inputs.items()}
    return onnxruntime.InferenceSession(path).run(None, batch)


def causes(summary):
    return {finding.cause for finding in summary.findings}
