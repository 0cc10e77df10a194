"""Both provers against LiteRT, on float files from TensorFlow's converter."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from verification.soundness.judging import Subject

import fuzzer

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1, 7, 6, 4)).astype("f")


def weight(*shape):
    return RANDOM.normal(0, 0.4, shape).astype("f")


def converted(function, prepare=lambda tf, converter: None):
    import tensorflow as tf

    def flattened(x):
        return tf.concat([tf.reshape(each, (1, -1)) for each in function(tf, x)], 1)

    traced = tf.function(flattened, autograph=False).get_concrete_function(tf.TensorSpec(X.shape))
    prepare(tf, converter := tf.lite.TFLiteConverter.from_concrete_functions([traced]))
    (path := Path("model.tflite")).write_bytes(converter.convert())
    return path


def subject(path):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()

    def run(x):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        y = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        return dict.fromkeys(found.model.graph.outputs, y)

    return (found := Subject(path, X, run, 0.1))


def layers(tf, x):
    nn = tf.nn
    h = nn.relu(nn.conv2d(x, weight(3, 2, 4, 8), 2, "SAME") + weight(8))
    return [
        nn.relu6(nn.depthwise_conv2d(h, 9 * weight(3, 3, 8, 2), [1] * 4, "SAME")),
        nn.conv2d(x, weight(2, 2, 4, 4), 1, "VALID", dilations=2),
        nn.conv2d_transpose(h, weight(3, 3, 2, 8), (1, 7, 6, 2), 2),
        nn.avg_pool2d(x, 3, 2, "SAME"),
        nn.max_pool2d(x, (2, 3), 2, "SAME"),
        nn.relu(tf.reshape(h, (1, -1)) @ weight(96, 5) + weight(5)),
        tf.pad(x, [[0, 0], [1, 0], [0, 1], [0, 0]], constant_values=2.0),
        nn.leaky_relu(x, 0.3) - tf.reduce_mean(x, (1, 2), keepdims=True),
        tf.reduce_max(tf.split(x, 2, 3)[1], 1),
    ]


def curves(tf, x):
    tokens = x[:, 0]
    attended = tf.nn.softmax(tf.matmul(tokens, tokens @ weight(4, 4), transpose_b=True)) @ tokens
    return [tf.nn.gelu(attended), tf.nn.elu(x) * tf.sigmoid(x), tf.image.resize(x, (9, 4))]


def test_layers_are_bounded_by_both_provers():
    found = subject(converted(layers))
    found.check_network(names := list(found.model.graph.outputs))
    assert found.check_intervals() == (set(names), "")


def test_curves_and_attention_are_bounded():
    found = subject(converted(curves))
    found.check_network(list(found.model.graph.outputs))


@pytest.mark.parametrize("is_quantized", [False, True])
def test_only_a_float_file_is_certified(is_quantized):
    def prepare(tf, converter):
        converter.optimizations = [tf.lite.Optimize.DEFAULT] * is_quantized

    path = converted(lambda tf, x: [tf.reshape(x, (1, -1)) @ weight(X.size, 10)], prepare)
    certified = fuzzer.certify(path, inputs=X, timeout=1)
    assert (certified.results[0].radius > 0) != is_quantized
    assert ("is quantized" in (certified.unproved or "")) == is_quantized
