"""Keras 2, SavedModel and TFLite files, checked against the libraries that wrote them."""

import sqlite3
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from ai_edge_litert.interpreter import Interpreter
from models import causes, load
from tensorflow.lite.tools import flatbuffer_utils

import fuzzer
from fuzzer.graph import softmax

ROWS = np.random.default_rng(0).uniform(0.4, 0.6, (5, 6)).astype("f")
layers = tf_keras.layers


def faulty():
    tf_keras.utils.set_random_seed(0)
    x = tf_keras.Input((6,), name="x")
    memory = layers.LSTM(3, recurrent_activation="hard_sigmoid", unroll=True)(
        layers.Reshape((3, 2))(x)
    )
    return tf_keras.Model(x, layers.Concatenate(name="y")([memory, tf.math.log(x)]))


def tflite_file(model, rows=None):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if rows is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([row[None]] for row in rows)
        converter.inference_input_type = converter.inference_output_type = tf.int8
    Path("m.tflite").write_bytes(converter.convert())
    return "m.tflite"


@pytest.mark.parametrize("name", ["m.h5", "m.keras", "saved", "m.tflite"])
def test_each_format_gives_the_models_answers_and_its_fault(name):
    model = faulty()
    tflite_file(model) if name == "m.tflite" else model.save(name)
    np.testing.assert_allclose(
        load(name, x=ROWS).run({"x": ROWS}, ["y"])["y"], model(ROWS), atol=1e-5
    )
    summary = fuzzer.run(name, seeds=ROWS, range=(0, 1), executions=20_000)
    assert {finding.details["operation"] for finding in summary.findings} == {"Log"}
    assert fuzzer.reproduce(summary.directory).reproduced == 5


def test_an_int8_model_takes_and_gives_real_values_and_shows_inner_ones():
    tf_keras.utils.set_random_seed(0)
    x = tf_keras.Input((6,), name="x")
    logits = layers.Dense(3)(layers.Dense(8, activation="relu")(x))
    model = tf_keras.Model(x, layers.Softmax(name="y")(logits))
    loaded = load(tflite_file(model, ROWS), x=ROWS)
    (inner,) = softmax.logits(loaded.graph)
    found = loaded.run({"x": ROWS}, ["y", inner])
    np.testing.assert_allclose(found["y"], model(ROWS), atol=0.02)
    np.testing.assert_allclose(found[inner], tf_keras.Model(x, logits)(ROWS), atol=0.03)


def test_the_serving_signature_runs_unless_another_is_named():
    module, spec = tf.Module(), [tf.TensorSpec((None, 6), name="x")]
    module.double = tf.function(lambda x: {"y": x * 2}, spec, autograph=False)
    module.log = tf.function(lambda x: {"y": tf.math.log(x), "z": x + 1}, spec, autograph=False)
    tf.saved_model.save(module, "saved", {"embed": module.double, "serving_default": module.log})
    content = tf.lite.TFLiteConverter.from_saved_model("saved").convert()
    Path("m.tflite").write_bytes(content)
    runner = Interpreter("m.tflite").get_signature_runner("serving_default")
    np.testing.assert_equal(load("m.tflite", x=ROWS).run({"x": ROWS}, "yz"), runner(x=ROWS))
    options = {"seeds": ROWS, "range": (0, 1), "executions": 1500}
    for name in ("saved", "m.tflite"):
        assert len(fuzzer.inspect(name).outputs) == 2
        assert len(fuzzer.inspect(name, signature="embed").outputs) == 1
        with pytest.raises(fuzzer.InputError, match="it has: embed, serving_default"):
            fuzzer.inspect(name, signature="other")
    assert fuzzer.run("m.tflite", **options).findings
    embedded = fuzzer.run("m.tflite", signature="embed", **options)
    assert not fuzzer.resume(embedded.directory, executions=3000).findings

    # A campaign that records no signature ran the file's first function, and goes on with it.
    with sqlite3.connect(Path(embedded.directory, "campaign.sqlite")) as store:
        store.execute(
            "UPDATE meta SET value = json_remove(value, '$.signature') WHERE key = 'settings'"
        )
    store.close()
    assert not fuzzer.resume(embedded.directory, executions=4500).findings

    Path("unclear.tflite").write_bytes(content.replace(b"serving_default\0", b"serving_another\0"))
    with pytest.raises(fuzzer.InputError, match="Choose one with --signature"):
        fuzzer.inspect("unclear.tflite")
    stripped = flatbuffer_utils.read_model("m.tflite")
    stripped.subgraphs = stripped.subgraphs[1:]
    flatbuffer_utils.strip_strings(stripped)
    flatbuffer_utils.write_model(stripped, "stripped.tflite")
    assert len(fuzzer.inspect("stripped.tflite").outputs) == 2
    assert fuzzer.run("stripped.tflite", **options).findings


def test_code_in_a_keras_2_file_needs_trust():
    tf_keras.Sequential(
        [tf_keras.Input((6,)), layers.Lambda(lambda x: 1 / x, name="inverse")]
    ).save("m.h5")
    with pytest.raises(fuzzer.InputError, match=r"Lambda.*--trust"):
        fuzzer.inspect("m.h5")
    summary = fuzzer.run("m.h5", seeds=ROWS, range=(0, 1), executions=5000, trust=True)
    assert causes(summary) == {"Div in inverse"}


def test_a_saved_model_that_writes_files_needs_trust(tmp_path):
    class Logger(tf.Module):
        @tf.function(input_signature=[tf.TensorSpec((None, 6))])
        def __call__(self, x):
            tf.io.write_file(str(tmp_path / "log"), "called")
            return x + 1

    module = Logger()
    tf.saved_model.save(module, "saved", signatures=module.__call__)
    with pytest.raises(fuzzer.InputError, match=r"WriteFile.*--trust"):
        fuzzer.inspect("saved")
    assert not (tmp_path / "log").exists()


@pytest.mark.parametrize("caller", ["signature", "initialiser"])
@pytest.mark.parametrize("operation", ["SaveV2", "MergeV2Checkpoints", "RestoreV2"])
def test_a_function_named_as_the_saver_needs_trust_too(operation, caller, tmp_path):
    prefix = str(tmp_path / "written")

    @tf.function(autograph=False)
    def own_traced_save():
        if operation == "SaveV2":
            tf.raw_ops.SaveV2(prefix=prefix, tensor_names=["a"], shape_and_slices=[""], tensors=[1])
        elif operation == "RestoreV2":
            tf.raw_ops.RestoreV2(
                prefix=prefix, tensor_names=["a"], shape_and_slices=[""], dtypes=[tf.int32]
            )
        else:
            tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=["part"], destination_prefix=prefix)

    class Table(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return tf.raw_ops.VarHandleOp(dtype=tf.int32, shape=())

        def _initialize(self):
            own_traced_save()

    def serve(x):
        if caller == "signature":
            own_traced_save()
        return x + 1

    module = tf.Module()
    module.serve = tf.function(serve, [tf.TensorSpec((None, 6))], autograph=False)
    if caller == "initialiser":
        module.table = Table()
    tf.saved_model.save(module, "saved", signatures=module.serve)
    with pytest.raises(fuzzer.InputError, match=f"{operation}.*--trust"):
        fuzzer.inspect("saved")
    assert not list(tmp_path.glob("written*"))


@pytest.mark.parametrize("writer", [None, "signature", "initialiser", "restorer"])
def test_a_tensorflow_1_model_may_have_savers_but_not_run_them(writer, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, weight = v1.placeholder(tf.float32, (None, 6)), v1.Variable(2.0)
        session.run(weight.initializer)
        spare, saver = v1.train.Saver(filename=str(tmp_path / "written")), v1.train.Saver()
        writes = session.graph.get_tensor_by_name(spare.saver_def.save_tensor_name).op
        with tf.control_dependencies([writes] * (writer == "signature")):
            signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * weight})
        if writer == "restorer":
            saver.saver_def.restore_op_name = writes.name
        builder = v1.saved_model.Builder("saved")
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": signature},
            main_op=writes if writer == "initialiser" else None,
            saver=saver,
        )
        builder.save()
    if writer:
        with pytest.raises(fuzzer.InputError, match=r"SaveV2.*--trust"):
            fuzzer.inspect("saved")
    else:
        assert [port.name for port in fuzzer.inspect("saved").outputs] == ["y"]
    assert not list(tmp_path.glob("written*"))


def test_a_stateful_tflite_model_forgets_between_inputs(data):
    path = data / "models/tflite_micro/trained_lstm.tflite"
    rows = np.random.default_rng(0).random((3, 28, 28), dtype="f")
    found = load(path, fixed_input=rows).run({"fixed_input": rows}, ["sequential"])["sequential"]
    for row, result in zip(rows, found, strict=True):
        fresh = Interpreter(str(path)).get_signature_runner()
        np.testing.assert_allclose(result, fresh(fixed_input=row[None])["sequential"][0], atol=1e-6)


@pytest.mark.parametrize("name", ["m.h5", "saved"])
def test_embeddings_and_lookup_tables(name):
    lookup = [layers.IntegerLookup(vocabulary=[3, 5, 8])] * (name == "saved")
    parts = [*lookup, layers.Embedding(9, 4), layers.LSTM(2)]
    tf_keras.Sequential([tf_keras.Input((3,), dtype="int64"), *parts]).save(name)
    assert fuzzer.run(name, seeds=[[3, 5, 8]], executions=2000).corpus_size > 3
