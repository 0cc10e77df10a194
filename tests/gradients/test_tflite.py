"""Files from TensorFlow's converter, against LiteRT."""

from pathlib import Path

import numpy as np
import pytest
from gradients.checking import check_slopes, check_values

from fuzzer.gradients import NoGradient
from fuzzer.targets import Options
from fuzzer.targets.opening import open_target

RANDOM = np.random.default_rng(0)


def weight(*shape):
    return RANDOM.normal(0, 0.4, shape).astype("f")


def converted(function, shape):
    import tensorflow as tf

    traced = tf.function(lambda x: function(tf, x), autograph=False)
    concrete = traced.get_concrete_function(tf.TensorSpec(shape))
    path = Path("model.tflite")
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert())
    target = open_target(path, Options(threads=1))
    return target, {target.inputs[0].name: weight(*shape)}


def pictures(tf, x):
    nn = tf.nn
    h = nn.conv2d(x, weight(3, 2, 4, 8), 2, "SAME") + weight(8)
    return [
        nn.relu6(nn.depthwise_conv2d(h, weight(3, 3, 8, 2), [1] * 4, "SAME")),
        nn.conv2d(x, weight(2, 2, 2, 4), 1, "VALID", dilations=2),
        nn.conv2d_transpose(h, weight(3, 3, 2, 8), (1, 7, 6, 2), 2),
        nn.conv3d(x[..., None], weight(2, 3, 2, 1, 2), [1, 1, 2, 1, 1], "SAME"),
        nn.avg_pool2d(x, 3, 2, "SAME"),
        nn.max_pool2d(x, 2, 2, "VALID"),
        tf.image.resize(x, (10, 9)),
        tf.image.resize(x, (4, 12), "nearest"),
        tf.compat.v1.image.resize_bilinear(x, (9, 4), align_corners=True),
        nn.depth_to_space(x, 2),
        nn.space_to_depth(x[:, 1:], 2),
        tf.batch_to_space(
            tf.sin(tf.space_to_batch(x, [2, 3], [[1, 0], [0, 0]])), [2, 3], [[0, 1]] * 2
        ),
        tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], "SYMMETRIC"),
        tf.pad(x, [[0, 0], [1, 0], [0, 1], [0, 0]], constant_values=2.0),
        nn.leaky_relu(x, 0.3) + nn.elu(x) * tf.sigmoid(x),
    ]


def sequences(tf, x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    normalised = (x - mean) * tf.math.rsqrt(variance + 1e-3)
    query, key, value = tf.split(normalised @ weight(6, 12), 3, -1)
    attended = tf.nn.softmax(tf.matmul(query, key, transpose_b=True)) @ value
    return [
        tf.nn.gelu(attended),
        tf.nn.log_softmax(tf.stack(tf.unstack(x, axis=1)[::2], 2)),
        tf.math.l2_normalize(x[0], -1),
        tf.concat(tf.split(x, [1, -1], 2)[::-1], 2)[..., None, 4:0:-2],
        tf.gather(x, tf.argsort(x[..., 0]), batch_dims=1),
        tf.gather_nd(x, [[0, 1], [1, 3]]),
        tf.math.top_k(x, 2)[0],
        tf.cumsum(tf.reverse(x, [1]), 2, exclusive=True, reverse=True),
        tf.where(x > 0, tf.exp(x), tf.square(x)) / tf.reduce_max(x, 1, keepdims=True),
        tf.tile(tf.transpose(x, [0, 2, 1]), [1, 2, 1]),
    ]


def loop(tf, x):
    looped = weight(6, 6)

    def turn(step, state, states):
        state = tf.tanh(x[:, step] + state @ looped)
        return step + 1, state, states.write(step, state)

    start = 0, tf.zeros((2, 6)), tf.TensorArray(tf.float32, 5, element_shape=(2, 6))
    return tf.while_loop(lambda step, *_: step < 5, turn, start)[2].stack()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "shape"), [(pictures, (1, 7, 6, 4)), (sequences, (2, 5, 6)), (loop, (2, 5, 6))]
)
def test_the_rules_have_the_values_and_slopes_of_litert(function, shape):
    target, batch = converted(function, shape)
    check_values(target, batch)
    check_slopes(target, batch)


@pytest.mark.slow
def test_an_operator_without_a_rule_is_named():
    target, batch = converted(lambda tf, x: tf.nn.local_response_normalization(x), (1, 2, 2, 8))
    with pytest.raises(NoGradient, match=r"Local_Response_Normalization in .* has no rule"):
        check_slopes(target, batch)


@pytest.mark.parametrize(
    ("name", "tolerance"), [("trained_lstm", 1e-4), ("trained_lstm_int8", 0.1)]
)
def test_a_real_lstm_is_computed_as_litert_does(data, name, tolerance):
    target = open_target(data / f"models/tflite_micro/{name}.tflite", Options(threads=1))
    batch = {target.inputs[0].name: RANDOM.random((1, 28, 28), "f") / 4}
    check_values(target, batch, tolerance)
    if "int8" not in name:
        check_slopes(target, batch)
