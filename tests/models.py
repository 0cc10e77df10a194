"""Small ONNX models written as text, and the real runtime to check findings on."""

from itertools import pairwise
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


def elementwise(body, width=4, **constants):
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


def mlp(name="mlp.onnx", widths=(6, 12, 3), seed=0, last="Identity", nudge=0.0):
    """A ReLU network, and the same in NumPy. `nudge` moves its weights a little."""
    generator, weights, lines = np.random.default_rng(seed), {}, ["h0 = Identity(x)"]
    for n, shape in enumerate(pairwise(widths)):
        noise = np.random.default_rng(n + 99).normal(size=shape)
        weights[f"w{n}"] = (generator.normal(size=shape) + nudge * noise).astype("f")
        weights[f"b{n}"] = generator.normal(0, 0.3, shape[1]).astype("f")
        is_last = n == len(widths) - 2
        lines += [f"z{n} = Gemm(h{n}, w{n}, b{n})"]
        lines += [f"y = {last}(z{n})" if is_last else f"h{n + 1} = Relu(z{n})"]
    graph = f"(float[N, {widths[0]}] x) => (float[N, {widths[-1]}] y) {{ {' '.join(lines)} }}"

    def layers(x):
        before = []
        for n in range(len(widths) - 1):
            before.append(x @ weights[f"w{n}"] + weights[f"b{n}"])
            x = np.maximum(before[-1], 0)
        return before

    return onnx_file(name, graph, **weights), layers


def uniform(*shape, seed=1):
    return np.random.default_rng(seed).random(shape, dtype="f")


def found(summary, role=""):
    """The findings' inputs as one array, and their seeds' numbers."""
    rows = [f.related.get(role, f.inputs) for f in summary.findings]
    return np.stack([next(iter(row.values())) for row in rows]), [f.seed for f in summary.findings]


def predict(path, rows):
    session = onnxruntime.InferenceSession(path)
    return np.concatenate(
        [session.run(None, {session.get_inputs()[0].name: r[None]})[0] for r in rows]
    )
