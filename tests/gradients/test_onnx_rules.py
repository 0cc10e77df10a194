"""Nodes with the attributes that exporters and optimisers write, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from gradients.checking import check_slopes, check_values, opened
from onnx import helper, numpy_helper

from fuzzer.gradients import NoGradient

MS = {"domain": "com.microsoft"}
ML = {"domain": "ai.onnx.ml"}
RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _same_inputs_in_any_order():
    RANDOM.bit_generator.state = np.random.default_rng(1).bit_generator.state


def weight(*shape):
    values = RANDOM.normal(0, 0.5, shape)
    return np.asarray(values + 0.01 * np.sign(values), "f")  # Clear of the kinks at 0.


def codes(*shape, dtype="u1"):
    return RANDOM.integers(0, 100, shape).astype(dtype)


def model_of(nodes, batch, weights, outputs=("y",), opset=21):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
        for name, v in batch.items()
    ]
    stored = [numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items()]
    ends = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in outputs if n]
    ends = [each for each in ends if each.name != "label"]
    opsets = {"": opset, "com.microsoft": 1, "ai.onnx.ml": 3}
    return helper.make_model(
        helper.make_graph(nodes, "g", inputs, ends, stored),
        opset_imports=[helper.make_opsetid(*each) for each in opsets.items()],
        ir_version=10,
    )


def one_node(kind, operands, attributes):
    """An operand is the shape of an input, a weight, or None."""
    attributes = dict(attributes)
    outputs, opset = attributes.pop("outputs", ["y"]), attributes.pop("opset_version", 21)
    named = {"" if each is None else f"x{n}": each for n, each in enumerate(operands)}
    batch = {name: weight(*each) for name, each in named.items() if isinstance(each, tuple)}
    weights = {name: each for name, each in named.items() if name and name not in batch}
    names = ["" if each is None else f"x{n}" for n, each in enumerate(operands)]
    node = helper.make_node(kind, names, outputs, "layer", **attributes)
    return opened(model_of([node], batch, weights, outputs, opset)), batch


PICTURES, STEPS, TOKENS = (2, 4, 7, 6), (5, 3, 4), (2, 5, 8)
LENGTHS, MASK = np.array([5, 2, 4], "i4"), np.array([[1] * 5, [1, 1, 1, 0, 0]], "i4")
BOTH = {"direction": "bidirectional", "hidden_size": 3}
HEADS = MS | {"num_heads": 2}
SMOOTH = [
    ("Conv", [PICTURES, weight(6, 2, 3, 2), weight(6)],
     {"group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}),
    ("Conv", [PICTURES, weight(4, 1, 3, 3)], {"group": 4, "auto_pad": "SAME_LOWER"}),
    ("Conv", [PICTURES, weight(3, 4, 1, 1)], {}),
    ("Conv", [(2, 4, 9), weight(3, 4, 1)], {"strides": [5], "auto_pad": "SAME_UPPER"}),
    ("Conv", [(3, 32, 40, 40), weight(2, 32, 3, 3)], {"strides": [2, 1]}),
    ("ConvTranspose", [PICTURES, weight(4, 3, 3, 3), weight(6)],
     {"group": 2, "strides": [2, 3], "pads": [1, 1, 0, 1], "output_padding": [1, 0]}),
    ("MaxPool", [PICTURES], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("AveragePool", [PICTURES], {"kernel_shape": [3, 2], "pads": [1, 1, 1, 0]}),
    ("BatchNormalization", [PICTURES, weight(4), weight(4), weight(4), abs(weight(4))], {}),
    ("Resize", [PICTURES, None, np.array([1, 1, 2, 1.5], "f")], {"mode": "linear"}),
    ("Upsample", [PICTURES, np.array([1, 1, 2, 2], "f")], {"opset_version": 9}),
    ("GridSample", [PICTURES, (2, 3, 3, 2)], {}),
    ("Pad", [PICTURES, np.array([0, 0, 1, 2, 0, 0, 2, 0])], {"mode": "reflect"}),
    ("Gather", [PICTURES, np.array([[0, 1], [1, -1]])], {"axis": 2}),
    ("Gemm", [(4, 3), (5, 4), (5,)], {"transA": 1, "transB": 1, "alpha": 2.0, "beta": 0.5}),
    ("MatMul", [(2, 1, 3, 4), (3, 4, 2)], {}),
    ("Einsum", [(2, 3, 4), (2, 5, 4)], {"equation": "bqd,bkd->bq"}),
    ("Clip", [(3, 4), None, ()], {}),
    ("PRelu", [PICTURES, (4, 1, 1)], {}),
    ("Where", [weight(7, 6) > 0, PICTURES, (6,)], {}),
    ("Softmax", [PICTURES], {"opset_version": 11}),
    ("LayerNormalization", [TOKENS, (8,), (8,)], {}),
    ("SimplifiedLayerNormalization", [TOKENS, weight(8)], {}),
    ("LSTM", [STEPS, weight(2, 12, 4), weight(2, 12, 3), weight(2, 24), LENGTHS, (2, 3, 3),
              (2, 3, 3), weight(2, 9)], BOTH | {"outputs": ["y", "h", "c"]}),
    ("GRU", [STEPS, weight(2, 9, 4), weight(2, 9, 3), weight(2, 18), LENGTHS],
     BOTH | {"linear_before_reset": 1, "outputs": ["y", "h"]}),
    ("GRU", [STEPS, weight(1, 9, 4), weight(1, 9, 3)], {"hidden_size": 3, "direction": "reverse"}),
    ("RNN", [STEPS, weight(2, 3, 4), weight(2, 3, 3)], BOTH | {"activations": ["Relu", "Tanh"]}),
    ("Mish", [TOKENS], {}),
    ("Trilu", [TOKENS], {"upper": 0}),
    ("Mod", [(2, 3), (3,)], {"fmod": 1}),
    ("CumSum", [TOKENS, np.array(1)], {"exclusive": 1, "reverse": 1}),
    ("ReduceLogSumExp", [TOKENS, np.array([0, 2])], {"keepdims": 0}),
    ("Imputer", [(3, 2)], ML | {"imputed_value_floats": [1.0], "replaced_value_float": np.nan}),
    ("LinearRegressor", [(3, 2)], ML | {"coefficients": weight(4), "targets": 2}),
    ("Scaler", [(3, 2)], ML | {"offset": [1.0, 2.0], "scale": [3.0, 0.5]}),
    ("Normalizer", [(3, 4)], ML | {"norm": "L2"}),
    ("LinearClassifier", [(3, 2)],
     ML | {"coefficients": weight(6), "intercepts": weight(3), "classlabels_ints": [0, 1, 2],
           "post_transform": "SOFTMAX", "outputs": ["label", "y"]}),
    ("FusedConv", [PICTURES, weight(3, 4, 3, 3), weight(3)],
     MS | {"activation": "LeakyRelu", "activation_params": [0.2]}),
    ("FusedGemm", [(3, 4), weight(5, 4), weight(5)], MS | {"transB": 1, "activation": "Tanh"}),
    ("FusedMatMul", [TOKENS, TOKENS], MS | {"transB": 1, "alpha": 0.5}),
    ("Gelu", [TOKENS], MS),
    ("BiasGelu", [TOKENS, weight(8)], MS),
    ("FastGelu", [TOKENS, weight(8)], MS),
    ("QuickGelu", [TOKENS], MS),
    ("SkipLayerNormalization", [TOKENS, TOKENS, weight(8), weight(8), weight(8)],
     MS | {"outputs": ["y", "", "", "sum"]}),
    ("SkipSimplifiedLayerNormalization", [TOKENS, TOKENS, weight(8)], MS | {"epsilon": 0.1}),
    ("Attention", [TOKENS, weight(8, 24), weight(24), MASK], HEADS),
    ("Attention", [TOKENS, weight(8, 24), weight(24), MASK.sum(1, "i4")],
     HEADS | {"unidirectional": 1}),
    ("Attention", [TOKENS, (2, 5, 4), (2, 5, 4)],
     {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1, "opset_version": 23}),
    ("MultiHeadAttention", [(2, 3, 8), TOKENS, TOKENS, weight(24), MASK, weight(2, 2, 3, 5)],
     HEADS),
    ("RotaryEmbedding", [TOKENS, np.array([1]), weight(9, 2), weight(9, 2)], MS),
    ("MatMulNBits", [(3, 48), codes(5, 3, 8), weight(15), codes(10)],
     MS | {"K": 48, "N": 5, "block_size": 16, "bits": 4}),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "operands", "attributes"), SMOOTH, ids=[n for n, *_ in SMOOTH])
def test_a_rule_has_the_values_and_slopes_of_the_runtime(kind, operands, attributes):
    target, batch = one_node(kind, operands, attributes)
    check_values(target, batch)
    check_slopes(target, batch)


SCALE, ZERO, FINE, WIDE = np.float32(0.02), np.uint8(120), np.float32(0.01), np.float32(0.02)
X, Y = ["q", SCALE, ZERO], [WIDE, ZERO]
KERNEL, MATRIX = [codes(3, 4, 3, 3), FINE, np.uint8(50)], [codes(6, 5), FINE, np.uint8(50)]
QUANTIZED = [
    ("QLinearConv", PICTURES, [*X, *KERNEL, *Y, codes(3, dtype="i4")], {"pads": [1] * 4}),
    ("QLinearMatMul", PICTURES, [*X, *MATRIX, *Y], {}),
    ("QGemm", (9, 6), [*X, *MATRIX, codes(5, dtype="i4"), *Y], MS | {"alpha": 2.0}),
    ("QLinearAdd", PICTURES, [*X, *X, *Y], MS),
    ("QLinearMul", PICTURES, [*X, *X, *Y], MS),
    ("QLinearConcat", PICTURES, [*Y, *X, *X], MS | {"axis": 1}),
    ("QLinearLeakyRelu", PICTURES, [*X, *Y], MS | {"alpha": 0.3}),
    ("QLinearAveragePool", PICTURES, [*X, *Y], MS | {"kernel_shape": [2, 2]}),
    ("MaxPool", PICTURES, ["q"], {"kernel_shape": [1, 1]}),
    ("ConvInteger", PICTURES, ["q", KERNEL[0], ZERO, KERNEL[2]], {}),
    ("MatMulInteger", PICTURES, ["q", MATRIX[0], ZERO, MATRIX[2]], {}),
    ("MatMulIntegerToFloat", PICTURES, ["q", MATRIX[0], SCALE, FINE, ZERO, MATRIX[2]], MS),
    ("DynamicQuantizeMatMul", PICTURES, ["x", *MATRIX, weight(5)], MS),
    ("QAttention", TOKENS, ["q", codes(8, 24), weight(24), SCALE, FINE, MASK, ZERO, MATRIX[2]],
     HEADS),
    ("DynamicQuantizeLSTM", STEPS,
     ["x", codes(2, 4, 12), codes(2, 3, 12), *[""] * 5, *[FINE.repeat(2), MATRIX[2].repeat(2)] * 2],
     MS | BOTH),
]  # fmt: skip


@pytest.mark.parametrize(
    ("kind", "shape", "operands", "attributes"), QUANTIZED, ids=[n for n, *_ in QUANTIZED]
)
def test_the_gradient_passes_straight_through_quantization(kind, shape, operands, attributes):
    names = [each if isinstance(each, str) else f"w{n}" for n, each in enumerate(operands)]
    weights = {name: v for name, v in zip(names, operands, strict=True) if not isinstance(v, str)}
    weights |= {"scale": SCALE, "zero": ZERO, "wide": WIDE}
    gives_codes = kind.startswith(("QLinear", "QGemm", "MaxPool"))
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        helper.make_node(kind, names, ["r"], **attributes),
        helper.make_node("DequantizeLinear", ["r", "wide", "zero"], ["y"])
        if gives_codes
        else helper.make_node("Cast", ["r"], ["y"], to=onnx.TensorProto.FLOAT),
    ]
    batch = {"x": weight(*shape)}
    target = opened(model_of(nodes, batch, weights))
    check_values(target, batch, tolerance=0.08)
    check_slopes(target, batch, step=0.15, tolerance=0.25)


def parsed(text):
    return opened(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'))


def test_loops_and_branches_are_followed():
    target = parsed("""g (float[2, 3] x) => (float[2, 3] y, float[3, 2, 3] all) {
        turns = Constant <value_int = 3> ()
        y, all = Loop(turns, "", x) <body = b (int64 n, bool go, float[2, 3] h)
                                           => (bool on, float[2, 3] next, float[2, 3] seen) {
            on = Identity(go)
            one = Constant <value_int = 1> ()
            is_second = Equal(n, one)
            next = If(is_second) <then_branch = t () => (float[2, 3] a) { a = Mul(h, x) },
                                  else_branch = e () => (float[2, 3] s) { s = Sin(h) }>
            seen = Exp(next)
        }>
    }""")
    batch = {"x": weight(2, 3)}
    check_values(target, batch)
    check_slopes(target, batch)


def test_a_saturated_value_has_no_slope():
    target = parsed("""g (float[1, 3] x) => (float[1, 3] y) <float s = {0.1}, uint8 z = {0}> {
        q = QuantizeLinear(x, s, z)
        y = DequantizeLinear(q, s, z)
    }""")
    found = target.pullback({"x": np.array([[-1, 3, 30]], "f")}, {"y": np.ones((1, 3), "f")})
    np.testing.assert_allclose(found["x"], [[0, 1, 0]])


def test_one_infinite_slope_does_not_spoil_the_rest():
    target = parsed("""g (float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 1, -1, 1}> {
        h = MatMul(x, w)
        r = Relu(h)
        y = Sqrt(r)
    }""")
    found = target.pullback({"x": np.array([[1, 3]], "f")}, {"y": np.ones((1, 2), "f")})
    np.testing.assert_allclose(found["x"], [[0.25, 0.25]])


@pytest.mark.parametrize(
    ("kind", "operands", "attributes", "message"),
    [
        ("Det", [(2, 3, 3)], {}, "Det in layer has no rule"),
        ("Conv", [PICTURES, (3, 4, 1, 1)], {}, "Conv in layer has a weight .* depends on the"),
        ("RNN", [STEPS, weight(1, 3, 4), weight(1, 3, 3)], {"hidden_size": 3, "clip": 0.1},
         "RNN in layer is given 'clip', which no rule reads"),
        ("Floor", [PICTURES], {}, "no output changes smoothly"),
    ],
)  # fmt: skip
def test_what_is_not_understood_is_named(kind, operands, attributes, message):
    target, batch = one_node(kind, operands, attributes)
    with pytest.raises(NoGradient, match=message):
        check_slopes(target, batch)
