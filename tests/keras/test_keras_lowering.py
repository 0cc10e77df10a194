"""Run once per Keras backend."""

import keras
import numpy as np
from keras import layers
from networks.nets import assert_encloses_runtime, lowered

import fuzzer


def test_layers():
    keras.utils.set_random_seed(0)
    image = keras.Input((8, 7, 4), name="image")
    x = layers.Normalization(mean=[0, 1, 2, 3], variance=[4, 3, 2, 1])(
        layers.Rescaling(2, -1)(image)
    )
    x = layers.Conv2D(4, 3, strides=2, padding="same", groups=2)(layers.ZeroPadding2D(1)(x))
    x = layers.ReLU(6)(layers.BatchNormalization(moving_mean_initializer="uniform")(x))
    x = x + layers.LeakyReLU(0.1)(layers.DepthwiseConv2D(2, padding="same", dilation_rate=2)(x))
    most = layers.MaxPooling2D(2, padding="same")(layers.Activation("relu")(x))
    x = layers.Concatenate()([most, layers.AveragePooling2D(2, padding="same")(x)])
    line = layers.Conv1D(3, 2, activation="tanh")(layers.Reshape((9, 8))(layers.Dropout(0.5)(x)))
    pooled = layers.GlobalMaxPooling1D()(line), layers.GlobalAveragePooling2D()(x)
    x = layers.Concatenate()([*pooled, layers.Flatten()(layers.Permute((2, 1))(line))])
    x = keras.ops.arctan(layers.Dense(5, activation="sigmoid")(x))
    rows = {"image": np.random.default_rng(0).random((2, 8, 7, 4), "f")}
    assert_encloses_runtime(lowered(keras.Model(image, layers.Dense(3)(x)), rows), rows)


def test_a_final_softmax_is_stripped():
    keras.utils.set_random_seed(0)
    hidden = [keras.Input((4,)), layers.Dense(8, activation="relu"), layers.Dense(3)]
    inputs = np.random.default_rng(0).random((2, 4), "f")
    plain, squashed = (
        fuzzer.certify(keras.Sequential(hidden + last), inputs=inputs).results
        for last in ([], [layers.Softmax()])
    )
    np.testing.assert_allclose([r.radius for r in squashed], [r.radius for r in plain], 1e-2)
    assert all(0 < result.radius < result.upper for result in squashed)
