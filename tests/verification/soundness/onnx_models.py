"""Seeded random ONNX models, which draw every attribute of every operation that can be lowered."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from verification.soundness.judging import Subject, onnx_runtime


class Draft:
    """Each step turns `x`, of `shape`, into a tensor that keeps the batch axis first."""

    def __init__(self, generator, opset):
        self.generator, self.opset, self.nodes, self.weights = generator, opset, [], []

    def pick(self, *options):
        return options[self.generator.integers(len(options))]

    def some(self, low, high, count):
        return self.generator.integers(low, high + 1, count).tolist()

    def constant(self, values, dtype="f"):
        self.weights.append(
            numpy_helper.from_array(np.asarray(values, dtype), f"c{len(self.weights)}")
        )
        return self.weights[-1].name

    def normal(self, *shape):
        return self.constant(self.generator.normal(0, 0.7, shape))

    def broadcastable(self, shape):
        rank = self.generator.integers(len(shape))
        return self.normal(*(self.pick(1, n, n) for n in shape[len(shape) - rank :]))

    def node(self, kind, *inputs, results=1, **attributes):
        """An attribute that is None is left out, and a list of integers is a constant operand."""
        inputs = [self.constant(v, "int64") if isinstance(v, list) else v or "" for v in inputs]
        outputs = [f"t{len(self.nodes)}_{n}" for n in range(results)]
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs[-1]

    def window(self, count, dilates=True):
        count = max(count, 1)
        size = self.some(1, 3, count)
        padding = self.pick(None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        pads = [int(self.generator.integers(n)) for n in size * 2]
        return {
            "kernel_shape": size,
            "strides": self.pick(None, self.some(1, 2, count), self.some(1, 4, count)),
            "dilations": self.pick(None, self.some(1, 2, count)) if dilates else None,
            "auto_pad": padding,
            "pads": pads if padding in (None, "NOTSET") else None,
        }

    def model(self, shape, outputs):
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        ends = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in outputs]
        graph = helper.make_graph(self.nodes, "random", [x], ends, self.weights)
        return helper.make_model(
            graph, ir_version=9, opset_imports=[helper.make_opsetid("", self.opset)]
        )


def conv(d, x, shape):
    window, groups = (
        d.window(len(shape) - 2),
        d.pick(*(n for n in (1, 2, shape[1]) if not shape[1] % n)),
    )
    outputs = groups * d.pick(1, 2, 8 if groups == 1 else 1)
    kernel = d.normal(outputs, shape[1] // groups, *window["kernel_shape"])
    return d.node("Conv", x, kernel, *d.pick([], [d.normal(outputs)]), group=groups, **window)


def average_pool(d, x, shape):
    options = {"ceil_mode": d.pick(0, 1, 1), "count_include_pad": d.pick(0, 1, 1)}
    return d.node("AveragePool", x, **d.window(len(shape) - 2, d.opset >= 19), **options)


def max_pool(d, x, shape):
    options = {"ceil_mode": d.pick(0, 1), "storage_order": d.pick(None, 1)}
    return d.node("MaxPool", x, **d.window(len(shape) - 2), **options)


def reduction(kind):
    def step(d, x, shape):
        axes, keepdims = d.pick([-1], [1], [1, -1], list(range(1, len(shape)))), d.pick(0, 1, None)
        if d.opset < (13 if kind == "ReduceSum" else 18):
            return d.node(kind, x, axes=axes, keepdims=keepdims)
        noop = d.pick(None, 0, 1)
        axes = d.pick(axes, axes, []) if noop else axes
        return d.node(kind, x, axes, keepdims=keepdims, noop_with_empty_axes=noop)

    return step


def gemm(d, x, shape):
    width, outputs, flips = int(np.prod(shape)), d.pick(1, 5), d.some(0, 1, 2)
    x = d.node("Flatten", x)
    x = d.node("Transpose", x) if flips[0] else x
    kernel = d.normal(*(width, outputs)[:: 1 - 2 * flips[1]])
    scales = {"alpha": d.pick(None, 0.5, -2.0), "beta": d.pick(None, 3.0)}
    bias = d.pick([], [d.normal(outputs)], [d.normal(1, 1)])
    return d.node("Gemm", x, kernel, *bias, transA=flips[0], transB=flips[1], **scales)


def batch_norm(d, x, shape):
    variance = d.constant(d.generator.uniform(0.1, 2, shape[1]))
    options = {"epsilon": d.pick(None, 0.3), "momentum": d.pick(None, 0.5)}
    return d.node(
        "BatchNormalization", x, *(d.normal(shape[1]) for _ in "smb"), variance, **options
    )


def clip(d, x, shape):
    low, high = d.pick((-0.3, 0.4), (None, 0.2), (0.0, None), (0.0, 6.0))
    if d.opset < 11:
        return d.node("Clip", x, min=low, max=high)
    return d.node("Clip", x, *(None if end is None else d.constant(end) for end in (low, high)))


def pad(d, x, shape):
    mode = d.pick("constant", "constant", "reflect", "edge", "wrap" if d.opset >= 19 else None)
    halves = ([0, 0, *d.some(-1 if mode == "constant" else 0, 2, len(shape) - 2)] for _ in "ab")
    pads, fill = sum(halves, []), d.pick(0.0, 0.0, -1.5)  # noqa: RUF017
    if d.opset < 11:
        return d.node("Pad", x, pads=pads, mode=mode, value=fill)
    return d.node("Pad", x, pads, d.constant(fill), mode=mode)


def split(d, x, shape):
    sizes = [1, shape[-1] - 1]
    if d.opset < 13:
        return d.node("Split", x, axis=-1, split=sizes, results=2)
    return d.node("Split", x, sizes, axis=-1, results=2)


def arithmetic(kind):
    def step(d, x, shape):
        others = [d.broadcastable(shape)]
        if kind == "Div":
            return d.node(
                kind, x, d.constant(d.generator.uniform(0.5, 2, shape[-1:]) * d.pick(1, -1))
            )
        if kind != "Mul" and d.pick(0, 1):
            others = [d.node("Tanh", x), *others * (kind in ("Sum", "Max", "Min"))]
        return d.node(kind, *[x, *others][:: d.pick(1, -1)])

    return step


def plain(kind):
    return lambda d, x, shape: d.node(kind, x)


def sized_by_shape(d, x, shape):
    rows = d.node("Gather", d.node("Shape", x), [0])
    return d.node("Reshape", x, d.node("Concat", rows, [shape[1], -1], axis=0))


STEPS = {
    "Conv": conv,
    "AveragePool": average_pool,
    "MaxPool": max_pool,
    "Gemm": gemm,
    "BatchNormalization": batch_norm,
    "Clip": clip,
    "Pad": pad,
    "Split": split,
    "Shape": sized_by_shape,
    **{kind: reduction(kind) for kind in ("ReduceSum", "ReduceMean", "ReduceMax")},
    **{kind: arithmetic(kind) for kind in ("Add", "Sub", "Mul", "Div", "Sum", "Max", "Min")},
    **{kind: plain(kind) for kind in ("Relu", "Sigmoid", "Tanh", "Atan", "Abs", "Neg", "Dropout")},
    **{kind: plain(kind) for kind in ("GlobalAveragePool", "GlobalMaxPool")},
    "LeakyRelu": lambda d, x, s: d.node("LeakyRelu", x, alpha=d.pick(None, 0.3, -0.5, 2.0)),
    "Gelu": lambda d, x, s: d.node("Gelu", x, approximate=d.pick(None, "none", "tanh")),
    "PRelu": lambda d, x, s: d.node("PRelu", x, d.broadcastable(s)),
    "MatMul": lambda d, x, s: d.node(
        "MatMul", *d.pick((x, d.normal(s[-1], 3)), (x, d.normal(s[-1])), (d.normal(2, s[-2]), x))
    ),
    "Einsum": lambda d, x, s: d.node("Einsum", x, d.normal(3, s[1]), equation="nc...,kc->n...k"),
    "Cast": lambda d, x, s: d.node("Cast", d.node("Cast", x, to=11), to=1),
    "Transpose": lambda d, x, s: d.node(
        "Transpose", x, perm=[0, *(1 + d.generator.permutation(len(s) - 1)).tolist()]
    ),
    "Slice": lambda d, x, s: d.node(
        "Slice", x, *d.pick(([1], [9], [-1], [2]), ([-1], [-9], [1], [-1]))
    ),
    "Gather": lambda d, x, s: d.node("Gather", x, d.some(-s[-1], s[-1] - 1, 3), axis=-1),
    "Concat": lambda d, x, s: d.node("Concat", x, d.node("Relu", x), axis=d.pick(1, -1)),
    "Tile": lambda d, x, s: d.node("Tile", x, [1, *d.some(1, 2, len(s) - 1)]),
    "DepthToSpace": lambda d, x, s: d.node(
        "DepthToSpace", x, blocksize=2, mode=d.pick("DCR", "CRD")
    ),
    "SpaceToDepth": lambda d, x, s: d.node("SpaceToDepth", x, blocksize=2),
}


def positive(d, x):
    return d.node("Add", d.node("Abs", x), d.constant(0.4))


def gate(d, x, shape):
    """As exporters write a SiLU and a GELU."""
    if d.pick(0, 1):
        return d.node("Mul", d.node("Sigmoid", d.node("Mul", x, d.constant(d.pick(1, -1.7)))), x)
    erf = d.node("Erf", d.node("Div", x, d.constant(d.pick(2**0.5, -0.8))))
    opening = d.node("Add", erf, d.constant(d.pick(1, 1, -1, 0.7)))
    return d.node("Mul", d.node("Mul", x, opening), d.constant(0.5))


def power(d, x, shape):
    exponent = d.pick(2, 3, 5, 1, 0.5, -0.5, -1, -2, 1.7, None)
    if exponent is None:
        return d.node("Pow", *d.pick((d.constant(1.5), x), (positive(d, x), d.node("Tanh", x))))
    return d.node("Pow", x if exponent in (2, 3, 5) else positive(d, x), d.constant(exponent))


def softmax(d, x, shape):
    if not d.pick(0, 1):
        return d.node("Neg", d.node(d.pick("Softmax", "LogSoftmax"), x, axis=d.pick(None, 1, -1)))
    is_open, fill = np.tri(*shape[-2:], dtype=bool), d.pick(-np.inf, -1e9, np.finfo("f").min)
    if d.pick(0, 1):
        masked = d.node("Where", d.constant(is_open, bool), x, d.constant(fill))
    else:
        masked = d.node("Add", x, d.constant(np.where(is_open, 0, fill)))
    return d.node("Neg", d.node("Softmax", masked, axis=-1))


def norm(kind):
    def step(d, x, shape):
        axis, epsilon = d.pick(-1, 1), d.pick(None, 0.3)
        x = d.node("Add", x, d.constant(d.generator.normal(d.pick(0, 9), 4, shape[1:])))
        if kind == "InstanceNormalization":
            return d.node(kind, x, d.normal(shape[1]), d.normal(shape[1]), epsilon=epsilon)
        weights = [d.normal(*shape[axis:]) for _ in range(d.pick(1, 1 + (kind[0] == "L")))]
        return d.node(kind, x, *weights, axis=axis, epsilon=epsilon)

    return step


def conv_transpose(d, x, shape):
    window = d.window(len(shape) - 2) | {"auto_pad": None}
    groups, strides = d.pick(1, shape[1]), window["strides"] or [1] * (len(shape) - 2)
    kernel, extra = (
        d.normal(shape[1], 2, *window["kernel_shape"]),
        [d.pick(0, n - 1) for n in strides],
    )
    bias = d.pick([], [d.normal(2 * groups)])
    return d.node("ConvTranspose", x, kernel, *bias, group=groups, output_padding=extra, **window)


def resize(d, x, shape):
    scales = d.constant([1, 1, *(d.pick(0.6, 1, 1.5, 2) for _ in shape[2:])])
    corners = d.pick(None, "align_corners", "asymmetric", "pytorch_half_pixel")
    mode = d.pick("nearest", "linear", "linear", "cubic")
    return d.node("Resize", x, None, scales, mode=mode, coordinate_transformation_mode=corners)


def recurrent(kind, gates):
    def step(d, x, shape):
        direction = d.pick(None, "reverse", "bidirectional")
        ways, units = 1 + (direction == "bidirectional"), 3 * gates
        options = {"hidden_size": 3, "direction": direction}
        options |= {"linear_before_reset": d.pick(0, 1)} if kind == "GRU" else {}
        options |= {"activations": d.pick(None, ["Relu"] * ways)} if kind == "RNN" else {}
        steps = d.node("Reshape", x, [shape[1], 1, -1])
        start = d.node(
            "Reshape", d.node("Slice", d.node("Flatten", x), [0], [3 * ways], [1]), [-1, 1, 3]
        )
        weights = d.normal(ways, units, int(np.prod(shape[2:]))), d.normal(ways, units, 3)
        starts = [d.pick(None, start, d.normal(ways, 1, 3)) for _ in range(1 + (kind == "LSTM"))]
        bias, results = d.pick(None, d.normal(ways, 2 * units)), d.pick(1, 2, 1 + len(starts))
        found = d.node(kind, steps, *weights, bias, None, *starts, results=results, **options)
        return d.node("Reshape", found, [1, -1])

    return step


CURVED = {
    **{kind: plain(kind) for kind in ("Exp", "Sin", "Cos", "Erf", "Softplus", "Softsign", "Mish")},
    **{kind: plain(kind) for kind in ("HardSwish", "Floor", "Ceil", "Sign")},
    **{
        kind: lambda d, x, s, kind=kind: d.node(kind, positive(d, x))
        for kind in ("Log", "Sqrt", "Reciprocal")
    },
    **{
        kind: lambda d, x, s, kind=kind: d.node(kind, x, alpha=d.pick(None, 0.3, 2.0))
        for kind in ("Elu", "Selu", "Celu", "HardSigmoid")
    },
    **{
        f"{kind}Normalization": norm(f"{kind}Normalization")
        for kind in ("Layer", "RMS", "Instance")
    },
    **{kind: recurrent(kind, gates) for kind, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4))},
    "product": lambda d, x, s: d.node("Mul", x, d.pick(x, d.node("Slice", x, [0], [1], [-1]))),
    "quotient": lambda d, x, s: d.node(
        "Div", d.pick(x, d.normal()), d.node(d.pick("Neg", "Sqrt"), positive(d, x))
    ),
    "bilinear": lambda d, x, s: d.node(
        "MatMul", x, d.node("Transpose", x, perm=[*range(len(s) - 2), len(s) - 1, len(s) - 2])
    ),
    "gate": gate,
    "Pow": power,
    "Softmax": softmax,
    "ConvTranspose": conv_transpose,
    "Resize": resize,
}
"""The steps that only come first, since an interval soon overflows through several of them."""
HEADS = "dead ReLU", "Softmax", "LogSoftmax", "Sigmoid"


def random_model(seed, first, depth=3):
    """It begins with the step `first`. Its outputs are `body`, and a `head` that is saturated."""
    generator = np.random.default_rng([seed, *first.encode()])
    while True:  # The runtime refuses some draws.
        d = Draft(
            generator, generator.choice([10, 11, 13, 18, 19, 21, *[23] * (first[:3] == "RMS")])
        )
        # Channels in blocks of 8 or 16 get the runtime's own layout, with other kernels.
        shape = (1, d.pick(2, 3, 4, 16), *d.some(3, 6, d.pick(1, 2, 2, 2, 3)))
        x = generator.normal(size=shape).astype("f")
        tensor, body = "x", x
        for name in first, *generator.choice([*STEPS, *list(STEPS)[:7] * 3], depth - 1):
            kept = len(d.nodes)
            result = (STEPS | CURVED)[name](d, tensor, body.shape)
            if (found := _result(d.model(shape, [result]), x)) is not None:
                tensor, body = result, found
            elif tensor == "x":
                break
            else:
                del d.nodes[kept:]
        else:
            break
    d.nodes.append(helper.make_node("Identity", [tensor], ["body"]))
    flat, head = d.node("Flatten", tensor), HEADS[seed % len(HEADS)]
    if head == "dead ReLU":
        flat, head = d.node("Sub", flat, d.constant(body.max() + 0.1)), "Relu"
    else:
        flat = d.node("Mul", flat, d.constant(50))
    d.nodes.append(helper.make_node(head, [flat], ["head"]))
    try:  # Its shape inference can disagree with its own pooling, and then no session runs.
        for first_axis in "N", 1:
            onnx_runtime(d.model((first_axis, *shape[1:]), ["body", "head"]).SerializeToString())(x)
    except Exception:
        return random_model(seed + 1000, first, depth)
    declared = d.pick(shape, ("N", *shape[1:]))
    onnx.save(d.model(declared, ["body", "head"]), path := Path("random.onnx").resolve())
    return Subject(path, x, onnx_runtime(path))


def _result(model, x):
    """None unless it is a small tensor with a batch axis, and no window held only padding."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        (found,) = session.run(None, {"x": x})
    except Exception:
        return None
    is_usable = found.ndim > 1 and len(found) == 1 and 0 < found.size < 4000
    return found if is_usable and (abs(found) < 1e6).all() else None
