"""Random small networks as ONNX files, and ways to question them."""

from math import inf

import numpy as np
import onnxruntime
from models import load, onnx_file

from fuzzer.properties.region import Region
from fuzzer.verification.networks.bounds import Bounder, Schedule
from fuzzer.verification.networks.lowering import lower
from fuzzer.verification.networks.network import ZERO, Rows
from fuzzer.verification.networks.regions import Regions
from mutators.domain import Domain, InputDomain

ACTIVATIONS = {
    "relu": "Relu({})",
    "leaky": "LeakyRelu<alpha = 0.2>({})",
    "relu6": "Clip({}, zero, top)",
    "sigmoid": "Sigmoid({})",
    "tanh": "Tanh({})",
    "arctan": "Atan({})",
    "gelu": "Gelu({})",
    "tanh gelu": 'Gelu<approximate = "tanh">({})',
}


def weights(generator, **shapes):
    return {name: generator.normal(0, 0.7, shape).astype("f") for name, shape in shapes.items()}


def mlp(seed, widths, activation="relu", last="Identity({})"):
    generator, lines, shapes = np.random.default_rng(seed), ["h0 = Identity(x)"], {}
    for n in range(len(widths) - 1):
        shapes |= {f"w{n}": widths[n : n + 2], f"b{n}": widths[n + 1]}
        form = ACTIVATIONS[activation] if n < len(widths) - 2 else last
        lines += [f"z{n} = Gemm(h{n}, w{n}, b{n})", f"h{n + 1} = {form.format(f'z{n}')}"]
    body = "\n".join([*lines, f"y = Identity(h{len(widths) - 1})"])
    graph = f"(float[N, {widths[0]}] x) => (float[N, {widths[-1]}] y) {{ {body} }}"
    return onnx_file("mlp.onnx", graph, 20, zero=0.0, top=1.5, **weights(generator, **shapes))


def cnn(seed, activation="relu"):
    graph = f"""(float[N, 1, 5, 5] x) => (float[N, 3] y) {{
        a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)
        b = {ACTIVATIONS[activation].format("a")}
        c = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(b)
        d = Conv<pads = [1, 1, 1, 1]>(c, second)
        e = Add(d, c)
        f = Relu(e)
        g = Flatten(f)
        y = MatMul(g, last)
    }}"""
    shapes = {"first": (2, 1, 3, 3), "bias": 2, "second": (2, 2, 3, 3), "last": (18, 3)}
    constants = weights(np.random.default_rng(seed), **shapes)
    return onnx_file("cnn.onnx", graph, 20, zero=0.0, top=1.5, **constants)


def run(path, rows):
    """ONNX Runtime with its own defaults, on flat rows."""
    session = onnxruntime.InferenceSession(path)
    shaped = np.float32(rows).reshape(-1, *session.get_inputs()[0].shape[1:])
    return session.run(None, {"x": shaped})[0].reshape(len(shaped), -1).astype(float)


def lowered(model, x):
    """Lowering itself compares the network with the runtime."""
    loaded = load(model, **(x if isinstance(x, dict) else {"x": x}))
    return lower(loaded, x if isinstance(x, dict) else {"x": x}, list(loaded.graph.outputs))


def assert_encloses_runtime(found, x, radius=0.05):
    """Bounds are tight at a point, and hold what the runtime gives at the corners around it."""
    (name, neurons), centre = next(iter(found.outputs.items())), found.rows(x)[:1]
    low, high = Bounder(found.network).enclose(Regions.balls(centre, 0, inf), neurons)
    assert np.max(high - low) < 1e-3 * (1 + np.abs(high).max())
    moves = np.random.default_rng(0).choice([-0.999, 0.999], (64, centre.shape[1]))
    real = found.model.run(found.batch(centre + radius * moves), [name])[name].reshape(64, -1)
    low, high = Bounder(found.network).enclose(Regions.balls(centre, radius, inf), neurons)
    assert ((low <= real) & (real <= high)).all()


def lower_bounds(found, regions, steps=0, **options):
    """Of each output and of its negative, in the first region."""
    (neurons,), bounder = found.outputs.values(), Bounder(found.network, **options)
    both = np.stack([neurons, np.full_like(neurons, ZERO)])
    known = bounder.relax(regions, Schedule(steps))
    return bounder.bound(regions, known, Rows.of(0, both, both[::-1]), Schedule(steps)).best


def on_box(path, low, high, whole=False):
    """The model, and the region of a box."""
    space = InputDomain("x", (len(low),), "float32", tuple(low), tuple(high), rounded=whole)
    return load(path, x=np.float32([low, high])), Region.of(Domain([space]))
