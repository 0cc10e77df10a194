"""Keras and ONNX models whose NaN lies inside a loop, a branch, a function or linear algebra.

Each takes 32 numbers from -3 to 3, and fails only far from ordinary seeds. `safe` repairs it.
"""

import numpy as np

_RANDOM = np.random.default_rng(0)
SEEDS = _RANDOM.normal(size=(8, 32)).clip(-2, 2).astype(np.float32)
WEIGHTS = (_RANDOM.choice([-1, 1], (32, 12)) / 32).astype(np.float32)
"""They keep each feature within 3 of zero, and a seed's within 1."""

ONNX_CASES = {
    "function": (
        "Sqrt in y",
        "y = own.Root(features)",
    ),
    "branch": (
        "If in y",
        """top = ReduceMax<keepdims=0>(features) is_high = Greater(top, one)
        y = If(is_high) <
            then_branch = high () => (float[n, 12] a) { d = Add(features, shift) a = Sqrt(d) },
            else_branch = low () => (float[n, 12] b) { b = Identity(features) }>""",
    ),
    "loop": (
        "Loop in y",
        """y = Loop(turns, "", features) <
            body = turn (int64 i, bool go, float[n, 12] h) => (bool on, float[n, 12] next) {
                on = Identity(go) d = Add(h, shift) l = Log(d) z = Mul(l, small) next = Add(h, z)
            }>""",
    ),
    "scan": (
        "Scan in last",
        """start = ReduceMean<keepdims=0>(features, second)
        last, y = Scan(start, features) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_output_axes = [1],
            body = turn (float[n] h, float[n] f) => (float[n] next, float[n] out) {
                next = Mul(f, small) s = Add(f, h) d = Add(s, shift) out = Sqrt(d)
            }>""",
    ),
    "layer_norm": (
        "LayerNormalization in y",
        """d = Add(features, one) t = Relu(d)
        g = Constant<value = float[12] {1,1,1,1,1,1,1,1,1,1,1,1}>()
        y = LayerNormalization<epsilon = EPSILON>(t, g)""",
    ),
}


def onnx_model(name, safe, path):
    import onnx

    body = ONNX_CASES[name][1].replace("EPSILON", "0.001" if safe else "0.0")
    shift = 4.0 if safe else 2.5
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18, "own": 1]>
        net (float[n, 32] x) => (float[n, 12] y)
        <float one = {{1}}, float small = {{0.01}}, float shift = {{{shift}}}, int64 turns = {{5}},
         int64[1] second = {{1}}> {{ features = MatMul(x, weights) {body} }}
        <domain: "own", opset_import: ["": 18]>
        Root (v) => (root) {{ c = Constant<value_float = {shift}>() d = Add(v, c) root = Sqrt(d) }}
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "weights"))
    onnx.save(model, path)
    return path


def _branch(ops, features, shift):
    return ops.cond(ops.max(features) > 1, lambda: ops.sqrt(features + shift), lambda: features)


def _loop(ops, features, shift):
    def turn(count, state):
        return count + 1, state + ops.log(state + shift) / 100

    return ops.while_loop(lambda count, _: count < 5, turn, (0, features))[1]


def _scan(ops, features, shift):
    def turn(state, feature):
        state = ops.sqrt(feature + state / 100 + shift)
        return state, state

    return ops.transpose(ops.scan(turn, features[:, 0], ops.transpose(features))[1])


def _cholesky(ops, features, shift):
    change = ops.reshape(features[:, :4], (-1, 2, 2)) / 4
    return ops.cholesky(change + ops.swapaxes(change, 1, 2) + ops.eye(2) * (shift - 1.3))


KERAS_CASES = {
    "branch": ("If|Cond|Sqrt", _branch),
    "loop": ("While|Log", _loop),
    "scan": ("While|Scan|Sqrt", _scan),
    "cholesky": ("Cholesky|Error", _cholesky),
}


def keras_model(name, safe):
    import keras

    class Block(keras.layers.Layer):
        def call(self, x):
            features = keras.ops.matmul(x, WEIGHTS)
            return KERAS_CASES[name][1](keras.ops, features, 4.0 if safe else 2.5)

        def compute_output_shape(self, shape):
            return shape[0], None

    return keras.Sequential([keras.Input((32,)), Block(name="block")])
