"""Run once per Keras backend."""

import keras
from keras import layers, ops
from verification.finite.proofs import proof


def test_a_classifier_with_a_clipped_log():
    keras.utils.set_random_seed(0)
    image = keras.Input((8, 8, 2), name="image")
    x = layers.Conv2D(4, 3, padding="same", activation="elu")(layers.Rescaling(1 / 255)(image))
    x = layers.MaxPooling2D()(layers.LeakyReLU()(layers.BatchNormalization()(x)))
    x = layers.GlobalAveragePooling2D()(x + layers.Conv2D(4, 1, activation="gelu")(x))
    centred = x - ops.mean(x, axis=1, keepdims=True)
    x = centred / ops.sqrt(ops.mean(ops.square(centred), axis=1, keepdims=True) + 1e-5)
    probabilities = layers.Dense(3, activation="softmax")(200 * x)
    safe, unsafe = (ops.log(p) for p in (ops.clip(probabilities, 1e-7, 1), probabilities))
    result = proof(keras.Model(image, safe), 0, 255, (8, 8, 2), count=32)
    assert result.is_finite, result.reason
    assert proof(keras.Model(image, unsafe), 0, 255, (8, 8, 2), count=32).reason.startswith("Log")


def test_a_repaired_loss():
    keras.utils.set_random_seed(0)
    x, label = keras.Input((4,), name="x"), keras.Input((), dtype="int32", name="z")
    logits = layers.Dense(3)(layers.Dense(8, activation="silu")(x))
    scale = ops.softplus(logits) + 1e-6
    wanted = ops.one_hot(ops.clip(label, 0, 2), 3)  # On PyTorch, Keras 3.15 raises on any other.
    loss = -ops.sum(wanted * ops.log_softmax(logits + ops.log(scale)), axis=1)
    result = proof(keras.Model([x, label], loss), -1000, 1000, count=32)
    assert result.is_finite, result.reason


def test_the_reference_models(data):
    assert proof(data / "models/lenet/lenet5.keras", 0, 1, (28, 28, 1), count=32).is_finite
    assert not proof(data / "tensorfuzz/unsafe_loss.keras", -1, 1, (28, 28, 1), count=32).is_finite
