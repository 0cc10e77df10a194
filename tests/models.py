"""Small ONNX models written as text, and the real runtime to check findings on."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from fuzzer.targets import Options
from fuzzer.targets.model import Model
from fuzzer.targets.opening import open_target
from mutators.domain import Domain, InputDomain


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
    spaces = [
        InputDomain(name, rows.shape[1:], rows.dtype.name, 0, 1) for name, rows in seeds.items()
    ]
    path = Path(path) if isinstance(path, str) else path
    return Model(open_target(path, Options(trust=True)), seeds, "model", Domain(spaces))


def outputs(path, finding):
    """What ONNX Runtime, with its own defaults, gives for a finding."""
    batch = {name: value[None] for name, value in finding.inputs.items()}
    return onnxruntime.InferenceSession(path).run(None, batch)


def causes(summary):
    return {finding.cause for finding in summary.findings}
