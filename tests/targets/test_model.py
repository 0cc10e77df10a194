import numpy as np
import pytest
from models import elementwise, load, onnx_file

ROWS = np.random.default_rng(0).random((5, 4), dtype="f")


@pytest.mark.parametrize(
    ("body", "batched"),
    [
        ("t = Transpose(x) y = Transpose(t)", True),
        ("t = Reshape(x, merged) y = Reshape(t, four)", True),
        ("t = ReduceMax(x) y = Div(x, t)", False),
        ("t = Reshape(x, single) y = Neg(t)", False),
        ("t = Transpose(x) u = MatMul(t, x) v = MatMul(x, u) y = Neg(v)", False),
    ],
)
def test_each_row_gets_what_it_would_get_alone(body, batched):
    shapes = {"merged": np.array([-1, 2]), "four": np.array([-1, 4]), "single": np.array([1, 4])}
    model = load(elementwise(body, **shapes), x=ROWS)
    together = model.run({"x": ROWS}, ["t", "y"])
    assert model.batched == batched
    for row in range(5):
        for name, alone in model.run({"x": ROWS[[row]]}, ["t", "y"]).items():
            np.testing.assert_allclose(together[name][[row]], alone, rtol=1e-6)


@pytest.mark.parametrize("size", [1, 8])
def test_a_fixed_batch_size_takes_any_number_of_rows(size):
    path = onnx_file("m.onnx", f"(float[{size}, 4] x) => (float[{size}, 4] y) {{ y = Neg(x) }}")
    results = load(path, x=ROWS).run({"x": ROWS}, ["y"])["y"]
    assert (results.reshape(5, -1)[:, :4] == -ROWS).all()
