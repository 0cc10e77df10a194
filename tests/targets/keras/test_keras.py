"""Keras models. The test command runs this folder once on each backend."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers, ops
from models import causes, load

import fuzzer

SEEDS = np.random.default_rng(0).uniform(0.4, 0.6, (2, 6)).astype("f")
BACKEND = keras.backend.backend()


class Apply(layers.Layer):
    def __init__(self, function, name="custom"):
        super().__init__(name=name)
        self.function = function

    def call(self, x):
        return self.function(x)


def model_of(*parts):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((6,), name="x"), *parts])


def fuzz(model, **options):
    return fuzzer.run(
        model,
        **{"seeds": SEEDS, "range": (0, 1), "executions": 12_000, "batch_size": 256} | options,
    )


def call(model, finding):
    return ops.convert_to_numpy(model(finding.inputs["x"][None]))


def variance(x):
    x = x + 1000
    return ops.mean(x * x, axis=1) - ops.mean(x, axis=1) ** 2


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: ops.log(ops.softmax(200 * x)), "Log in custom"),
        (lambda x: ops.log_softmax(200 * x), None),
        (lambda x: ops.log(1 - ops.sigmoid(400 * (x - 0.9))), "Log in custom"),
        (lambda x: ops.sqrt(variance(x)), "Sqrt in custom"),
        (lambda x: x / ops.sum(x, axis=1, keepdims=True), "Div in custom"),
        (lambda x: ops.softmax(ops.where(x > 0.1, x, -np.inf)), "Softmax in custom"),
        (lambda x: ops.where(x > 0.1, x, -np.inf), None),
        (lambda x: ops.where(x > 0.5, ops.log(x - 0.5), 0), None),
        (lambda x: 1 / (1 + ops.exp(200 * x)), None),
    ],
)
def test_custom_layers_are_looked_into(function, cause):
    model = model_of(Apply(function))
    summary = fuzz(model)
    # The call that XLA compiles may round in another way, and so fail on inputs of its own.
    assert causes(summary) - {"non-finite output, only as served"} == ({cause} if cause else set())
    for finding in summary.findings:
        row = finding.inputs["x"][None]
        result = (
            model.predict_on_batch(row) if "served" in finding.details else call(model, finding)
        )
        assert not np.isfinite(result).all()


def test_a_nan_that_an_optimiser_or_a_pool_would_hide_is_found():
    root = Apply(lambda x: ops.sqrt(0.9 - x))
    head = [
        layers.Dense(4, activation="relu"),
        layers.Reshape((4, 1)),
        layers.MaxPool1D(name="pool"),
    ]
    model = model_of(root, *head)
    finding = fuzz(model).findings[0]
    assert finding.details["operation"] == "Sqrt" and finding.inputs["x"].max() > 0.9
    assert (finding.details["effect"] == "swallowed") == np.isfinite(call(model, finding)).all()


@pytest.mark.slow
def test_standard_layers_raise_no_false_alarm():
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    hidden = layers.Embedding(20, 8, mask_zero=True)(tokens)
    hidden = layers.LayerNormalization()(hidden + layers.MultiHeadAttention(2, 4)(hidden, hidden))
    hidden = layers.BatchNormalization()(layers.LSTM(5)(layers.Dropout(0.5)(hidden)))
    model = keras.Model(tokens, layers.Dense(3, activation="softmax")(hidden))
    summary = fuzz(model, seeds=np.arange(1, 15).reshape(2, 7), range=(0, 19), executions=4000)
    assert not summary.findings and summary.corpus_size > 10


def test_a_custom_recurrent_cell_is_looked_into_and_is_one_cause():
    class Cell(layers.Layer):
        state_size = 1

        def call(self, x, states):
            state = 0.5 * states[0] + x
            return ops.log(1.9 - state), [state]

    model = model_of(layers.Reshape((6, 1)), layers.RNN(Cell(name="cell"), name="rnn"))
    assert causes(fuzz(model)) == {"Log in rnn/cell"}
    assert not model.get_layer("rnn").unroll


def test_state_and_noise_do_not_pass_between_inputs_or_into_the_model():
    x = keras.Input(batch_shape=(1, 6), name="x")
    noisy = layers.GaussianNoise(0.1, seed=1)(layers.Reshape((6, 1))(x), training=True)
    model = keras.Model(x, layers.SimpleRNN(3, stateful=True)(noisy))
    before = [ops.convert_to_numpy(variable) for variable in model.variables]
    loaded = load(model, x=SEEDS)
    first, second = (loaded.run({"x": SEEDS[:1]}, loaded.graph.outputs) for _ in range(2))
    np.testing.assert_equal(first, second)
    np.testing.assert_equal(
        [ops.convert_to_numpy(variable) for variable in model.variables], before
    )


def test_added_losses_count_when_gradients_do():
    class Penalised(layers.Layer):
        def call(self, x):
            self.add_loss(ops.sum(ops.log(x)))
            return 2 * x

    model = model_of(Penalised(name="penalty"))
    found = causes(fuzz(model, gradients=True, executions=1500))
    assert found - {"gradient of Log in penalty"} == {"Log in penalty"}


def test_nested_layers_are_named_by_their_path():
    inner = keras.Sequential([layers.Dense(6, name="dense"), Apply(ops.log)], name="block")
    summary = fuzz(model_of(inner), coverage=["block/dense", "block"])
    assert causes(summary) == {"Log in block/custom"}


def test_a_subclassed_model_takes_its_inputs_from_the_seeds():
    class Ratio(keras.Model):
        def call(self, inputs):
            return inputs["top"] / inputs["bottom"]

    summary = fuzz(Ratio(), seeds={"top": SEEDS, "bottom": SEEDS})
    assert causes(summary) == {"Div in the model"}


def test_inputs_and_outputs_keep_their_names():
    b, a = keras.Input((6,), name="b"), keras.Input((), dtype="int32", name="a")
    scaled = layers.Multiply(name="safe")([b, ops.cast(a, "float32")[:, None]])
    model = keras.Model([b, a], [scaled, Apply(ops.log, "risky")(b)])
    findings = fuzz(model, seeds={"a": [1, 2], "b": SEEDS}).findings
    assert [finding.details["outputs"] for finding in findings] == [["risky"]] * 2
    assert all(finding.inputs["a"] == finding.seed + 1 for finding in findings)


def input_gradient(model, x):
    if BACKEND == "jax":
        import jax

        return np.asarray(jax.grad(lambda x: model(x).sum())(x))
    if BACKEND == "torch":
        import torch

        x = torch.tensor(x, requires_grad=True)
        return torch.autograd.grad(model(x).sum(), x)[0].numpy()
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(x))
        return tape.gradient(ops.sum(model(x)), x).numpy()


@pytest.mark.parametrize(
    ("function", "operation"),
    [
        (lambda x: ops.sqrt(ops.sum(x * x, axis=1)), "Sqrt"),
        (lambda x: ops.where(x > 0, ops.log(x), x), "Log"),
    ],
)
def test_non_finite_gradients_are_found_only_when_asked(function, operation):
    model = model_of(Apply(function))
    assert not fuzz(model).findings
    summary = fuzz(model, gradients=True)
    assert causes(summary) == {f"gradient of {operation} in custom"}
    for finding in summary.findings:
        assert np.isfinite(call(model, finding)).all()
        assert not np.isfinite(input_gradient(model, finding.inputs["x"][None])).all()


def test_gradients_reach_an_embedding():
    tokens = keras.Input((3,), dtype="int32", name="x")
    table = layers.Embedding(9, 2, weights=np.arange(9.0)[:, None].repeat(2, axis=1))
    model = keras.Model(tokens, Apply(lambda x: ops.sqrt(ops.sum(x * x, axis=-1)))(table(tokens)))
    summary = fuzz(model, seeds=[[1, 2, 3]], range=(0, 8), gradients=True)
    assert (
        causes(summary) == {"gradient of Sqrt in custom"} and 0 in summary.findings[0].inputs["x"]
    )


def test_the_pullback_is_the_frameworks_gradient():
    model = model_of(layers.Dense(5, activation="tanh"), layers.Dense(3, name="last"))
    rows = np.random.default_rng(1).random((5, 6), dtype="f")
    loaded = load(model, x=rows)
    values = loaded.run({"x": rows}, ["last"])["last"]
    np.testing.assert_allclose(values, ops.convert_to_numpy(model(rows)), atol=1e-6)
    slopes = loaded.pullback({"x": rows}, {"last": np.ones_like(values)})
    np.testing.assert_allclose(slopes["x"], input_gradient(model, rows), atol=1e-6)


def test_half_precision_overflows_at_its_own_limit():
    head = Apply(lambda x: ops.exp(12 * x))
    assert not fuzz(model_of(head)).findings
    head = Apply(lambda x: ops.exp(12 * x))
    head.dtype_policy = "mixed_float16"
    assert causes(fuzz(model_of(head))) == {"Exp in custom"}


def test_a_model_in_memory_is_stored_with_its_campaign_and_left_as_it_was():
    x = keras.Input((6,), name="x")
    model = keras.Model(x, ops.log(layers.Dense(2)(x) ** 2 - 1e-3))
    attributes = [set(vars(part)) for part in model.operations]
    summary = fuzz(model)
    assert "call" not in set().union(
        *(set(vars(p)) - a for p, a in zip(model.operations, attributes, strict=True))
    )
    for replayed in (
        fuzzer.reproduce(summary.directory),
        fuzzer.reproduce(summary.directory, model=model),
    ):
        assert replayed.same_model and replayed.reproduced == len(summary.findings) > 0


def test_a_lambda_layer_needs_trust():
    model_of(layers.Lambda(lambda x: 1 / x, name="inverse", output_shape=(6,))).save("m.keras")
    with pytest.raises(fuzzer.InputError, match="--trust"):
        fuzz("m.keras")
    assert causes(fuzz("m.keras", trust=True)) == {"Div in inverse"}


@pytest.mark.slow
def test_a_saved_custom_layer_is_loaded_from_the_file_that_defines_it():
    Path("own.py").write_text(
        "import keras\n"
        "class Root(keras.Layer):\n"
        "    def call(self, x): return keras.ops.sqrt(x - 0.1)\n"
    )
    save = "import keras, own; keras.Sequential([keras.Input((6,)), own.Root()]).save('m.keras')"
    subprocess.run([sys.executable, "-c", save], check=True)
    with pytest.raises(fuzzer.InputError, match=r"'Root'.*--import"):
        fuzz("m.keras")
    assert causes(fuzz("m.keras", imports="own.py")) == {"Sqrt in root"}


@pytest.mark.skipif(BACKEND != "tensorflow", reason="tf.function is TensorFlow's")
def test_a_nested_tf_function_is_looked_into():
    import tensorflow as tf

    assert causes(fuzz(model_of(Apply(tf.function(tf.math.log))))) == {"Log in custom"}
    assert (
        not tf.config.functions_run_eagerly()
        and not tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer")
    )


@pytest.mark.skipif(BACKEND != "jax", reason="Only JAX keeps the step on the device")
def test_the_device_path_runs_on_jax_arrays(monkeypatch):
    import jax

    monkeypatch.setattr("fuzzer.targets.jax.adapter.find_gpu", lambda: jax.devices("cpu")[0])
    model = model_of(layers.Dense(8), Apply(lambda x: ops.sqrt(1.2 - x)))
    summary = fuzz(model, device="gpu", range=(-3, 3))
    assert summary.seeds.broken == 2 and summary.findings[0].environment["device"] == "gpu"
    assert not any(np.isfinite(call(model, finding)).all() for finding in summary.findings)


def test_the_bundled_example_is_finite_on_its_seeds_and_broken_by_search():
    summary = fuzzer.run(objective="nan", max_findings=1, executions=200_000)
    (finding,) = summary.findings
    model = keras.saving.load_model(next(summary.directory.glob("*.keras")))
    assert finding.parent is not None and finding.cause == "Exp in exp"
    assert ops.any(ops.isnan(model(finding.inputs["image"][None])["probabilities"]))


def test_the_papers_loss_breaks_within_a_few_hundred_executions(data):
    seeds = dict(np.load(data / "tensorfuzz/unsafe_loss.seeds.npz"))
    one = {name: rows[:1] for name, rows in seeds.items()}
    summary = fuzzer.run(data / "tensorfuzz/unsafe_loss.keras", seeds=one, executions=500)
    assert summary.findings and summary.findings[0].inputs["label"] == one["label"][0]
