import gzip
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import causes, elementwise, load, onnx_file

import fuzzer

ROWS = np.random.default_rng(0).uniform(0.4, 0.6, (5, 4)).astype("f")


def fuzz(path, **options):
    return fuzzer.run(path, **{"seeds": ROWS, "range": (0, 1), "executions": 4000} | options)


def test_an_opset_older_than_the_runtime_knows():
    path = onnx_file("m.onnx", "(float[N, 4] x) => (float[N, 4] y) { a = Add(x, x) y = Log(a) }", 6)
    assert causes(fuzz(path)) == {"Log in y"}


def test_external_weights_are_read_and_their_change_is_noticed():
    model = onnx.load(elementwise("z = MatMul(x, w) y = Log(z)", w=np.ones((4, 300), "f")))
    Path("far").mkdir()
    onnx.save(model, "far/m.onnx", save_as_external_data=True, location="weights")
    summary = fuzz("far/m.onnx", executions=30_000)
    assert causes(summary) == {"Log in y"} and not summary.warnings
    Path("far/weights").write_bytes(bytes(4800))
    assert "has changed" in fuzzer.status(summary.directory).warnings[0]
    Path("far/weights").unlink()
    with pytest.raises(fuzzer.InputError, match="weights, which is missing"):
        fuzz("far/m.onnx")


@pytest.mark.parametrize(
    ("shape", "seeds"), [("4", ROWS), ("4", ROWS[0]), ("2, 2", ROWS.reshape(5, 2, 2))]
)
def test_a_model_with_no_batch_axis(shape, seeds):
    path = onnx_file(
        "m.onnx", f"(float[{shape}] x) => (float y) {{ m = ReduceMin<keepdims=0>(x) y = Log(m) }}"
    )
    summary = fuzz(path, seeds=seeds)
    assert summary.seeds.broken == summary.seeds.total == seeds.size // 4


def test_a_scalar_input_beside_a_batch():
    path = onnx_file("m.onnx", "(float[N, 4] x, float t) => (float[N, 4] y) { y = Div(x, t) }")
    assert causes(fuzz(path, seeds={"x": ROWS, "t": np.ones(5)})) == {"Div in y"}


@pytest.mark.parametrize(
    ("body", "lifted"), [("y = Reshape(x, s)", True), ("y = Softmax<axis=0>(x)", False)]
)
def test_a_batch_of_one_is_lifted_only_if_the_results_stay(body, lifted):
    path = onnx_file(
        "m.onnx", f"(float[1, 4] x) => (float[1, 4] y) {{ {body} }}", s=np.array([1, 4])
    )
    model = load(path, x=ROWS)
    assert model.batched == lifted
    assert (model.run({"x": ROWS}, ["y"])["y"] == (ROWS if lifted else 1)).all()


def test_a_fixed_batch_whose_rows_mix_is_not_filled_with_copies():
    path = onnx_file(
        "m.onnx",
        "(float[4, 4] x) => (float[4, 4] y) { m = ReduceMean(x, first) y = Sub(x, m) }",
        first=np.array([0]),
    )
    with pytest.raises(fuzzer.InputError, match="each seed a full batch"):
        fuzz(path)
    assert fuzz(path, seeds=ROWS[None, :4]).executions == 4000


def test_a_gzipped_file_is_the_same_model():
    path = elementwise("y = Neg(x)")
    path.with_suffix(".onnx.gz").write_bytes(gzip.compress(path.read_bytes()))
    rows = np.eye(4, dtype="f")
    assert (load("model.onnx.gz", x=rows).run({"x": rows}, ["y"])["y"] == -rows).all()
