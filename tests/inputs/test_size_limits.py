import numpy as np
import pytest
from models import elementwise, onnx_file

import fuzzer
from fuzzer.errors import InputError
from fuzzer.inputs import InputSpec
from fuzzer.inputs.domain import Limits
from fuzzer.inputs.drawn import draw_seeds
from fuzzer.inputs.scaling import Scaling

VERBS = [
    fuzzer.inspect,
    lambda path: fuzzer.run(path, range=(0, 1)),
    lambda path: fuzzer.verify(path, range=(0, 1), property="y0 < 2"),
]


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("shape", ["N, 100000, 100000", "1000000000, 8"])
def test_a_huge_declared_shape_or_batch_is_refused(shape, verb):
    path = onnx_file("m.onnx", f"(float[{shape}] x) => (float[{shape}] y) {{ y = Log(x) }}")
    with pytest.raises(InputError, match=r"m.onnx declares the input 'x' .* limit is 134,217,728"):
        verb(path)


def test_a_huge_shape_in_a_spec_is_refused():
    spec = [{"name": "x", "shape": [100000, 100000], "lower": 0, "upper": 1}]
    with pytest.raises(InputError, match="The spec declares the input 'x'"):
        fuzzer.run(lambda x: x, spec={"input": spec})


def test_a_huge_batch_size_is_refused():
    path, seeds = elementwise("y = Log(x)", width=4096), np.ones((2, 4096), "f")
    with pytest.raises(InputError, match="Give at most 262144"):
        fuzzer.run(path, seeds=seeds, range=(0, 1), batch_size=1 << 20)


def test_fewer_seeds_are_drawn_if_they_are_large(monkeypatch):
    monkeypatch.setattr("fuzzer.inputs.drawn._MOST_NUMBERS", 500)
    specs = [InputSpec("x", "float32", (100,))]
    assert draw_seeds(specs, Limits(range=(0, 1)), 0, Scaling()).rows["x"].shape == (5, 100)
