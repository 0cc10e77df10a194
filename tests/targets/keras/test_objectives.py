import numpy as np
import pytest
from models import found, uniform

import fuzzer
from fuzzer.demo import EXAMPLES

keras = pytest.importorskip("keras")
layers = keras.layers
ON_TENSORFLOW = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="once is enough")


def small(dtype=None):
    keras.utils.set_random_seed(0)
    hidden = layers.Dense(16, activation="relu", dtype=dtype)
    scaling = layers.Normalization(dtype=dtype)
    scaling.adapt(uniform(50, 6))
    return keras.Sequential([keras.Input((6,)), scaling, hidden, layers.Dense(3, dtype=dtype)])


def test_float16_findings_hold_for_a_twin_that_the_user_builds():
    model, twin = small(), small("float16")
    twin.set_weights(model.get_weights())
    twin.layers[0].finalize_state()
    options = {
        "seeds": uniform(4, 6),
        "epsilon": 1,
        "executions": 600,
        "batch_size": 32,
        "mutators": ["noise"],
        "task": "classification",
    }
    rows, _ = found(fuzzer.run(model, objective="quantization", against="float16", **options))
    for row in rows[:, None]:
        assert keras.ops.argmax(model(row)) != keras.ops.argmax(twin(row))


def test_layers_are_found_in_every_backend():
    image = keras.Input((8, 8, 1))
    hidden = layers.Conv2D(5, 3, activation="gelu", name="conv")(image)
    hidden = layers.LSTM(7, name="lstm")(layers.Reshape((36, 5))(hidden))
    hidden = layers.LeakyReLU(name="leaky")(layers.BatchNormalization()(layers.Dense(4)(hidden)))
    model = keras.Model(image, layers.Dense(3, activation="softmax")(hidden))
    inputs = uniform(5, 8, 8, 1)
    result = fuzzer.coverage(model, inputs=inputs, criterion="neuron")
    assert [(each.name, each.neurons) for each in result.layers] == [
        ("conv", 5),
        ("lstm", 7),
        ("leaky", 4),
    ]
    for layer in result.layers:
        values = keras.ops.convert_to_numpy(
            keras.Model(image, model.get_layer(layer.name).output)(inputs)
        )
        means = values.reshape(5, -1, layer.neurons).mean(axis=1)
        assert layer.dead == np.flatnonzero((means <= 0).all(axis=0)).tolist()


@ON_TENSORFLOW
def test_an_int8_twin_is_kept_with_its_campaign_and_shows_its_neurons():
    options = {"seeds": uniform(20, 6), "epsilon": 0.5, "executions": 1500}
    options["task"] = "classification"
    summary = fuzzer.run(small(), objective="quantization", against="int8", **options)
    (twin,) = summary.directory.glob("int8-*.tflite")
    assert fuzzer.reproduce(summary.directory).reproduced == len(summary.findings) > 0
    assert fuzzer.coverage(twin, inputs=options["seeds"]).criteria["neuron"].total == 16


@ON_TENSORFLOW
@pytest.mark.parametrize("objective", sorted(EXAMPLES.keys() - {"nan"}))
def test_each_bundled_example_shows_its_objective_working(objective):
    summary = fuzzer.run(objective=objective, executions=100 if objective == "text" else 2500)
    if objective == "coverage":
        assert summary.coverage["covered"] > 2 * summary.coverage["by_seeds"]
    else:
        assert summary.findings
