import numpy as np
import pytest
from models import elementwise, onnx_file
from verification.networks.nets import assert_encloses_runtime, lowered, weights

from fuzzer import InputError
from fuzzer.verification.networks import elementwise as rules

IMAGE = np.random.default_rng(0).normal(size=(3, 4, 6, 5)).astype("f")
CONSTANTS = weights(
    np.random.default_rng(1),
    kernel=(6, 4, 3, 2),
    grouped=(6, 2, 3, 3),
    line=(3, 4, 4),
    channels=4,
    column=(4, 1, 1),
    matrix=(5, 7),
    wide=(3, 120),
    three=3,
    left=(2, 6),
) | {
    "variance": np.float32([0.5, 1, 2, 3]),
    "rows": np.array([0, 4, -1]),
    "pads": np.array([0, 0, 1, 2, 0, 0, 2, 1]),
    "axes": np.array([2, 3]),
    "starts": np.array([1, 0]),
    "ends": np.array([5, 3]),
    "picks": np.array([2, 0, 2]),
    "half": 0.5,
}


@pytest.mark.parametrize(
    "body",
    [
        "y = Conv<strides = [2, 1], pads = [0, 1, 2, 0], dilations = [1, 2]>(x, kernel)",
        'y = Conv<group = 2, auto_pad = "SAME_LOWER", strides = [2, 2]>(x, grouped)',
        "a = Reshape(x, rows)  y = Conv<pads = [2, 1]>(a, line, three)",
        "y = BatchNormalization(x, channels, channels, channels, variance)",
        "a = Relu(x)  y = MaxPool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>(a)",
        "y = MaxPool<kernel_shape = [2, 2], pads = [1, 1, 0, 0]>(x)",
        "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
        "y = AveragePool<kernel_shape = [2, 2], pads = [1, 0, 1, 0], count_include_pad = 1>(x)",
        "a = GlobalAveragePool(x)  b = GlobalMaxPool(x)  y = Concat<axis = 1>(a, b)",
        "a = Tanh(x)  b = ReduceMax(a, axes)  c = ReduceSum(x, axes)  y = Sub(b, c)",
        "a = Pad(x, pads, half)  y = Sigmoid(a)",
        'a = Pad<mode = "reflect">(x, pads)  y = Slice(a, starts, ends, axes)',
        "a = Transpose<perm = [0, 3, 1, 2]>(x)  y = Gather<axis = 1>(a, picks)",
        "a, b = Split<axis = 1, num_outputs = 2>(x)  c = Min(a, b)  y = Max(c, half)",
        "a = Sub(column, x)  b = Div(a, column)  y = MatMul(b, matrix)",
        "a = MatMul(left, x)  b = Mul(a, column)  y = Abs(b)",
        "a = Flatten(x)  b = Sub(a, half)  y = Gemm<transB = 1, alpha = 2.0>(b, wide, three)",
        'a = PRelu(x, column)  y = Einsum<equation = "nchw,wk->nkc">(a, matrix)',
        'a = Clip(x, "", half)  b = Neg(a)  y = Add(b, x)',
        "y = Identity(x)",
    ],
)
def test_onnx_operations(body):
    graph = f"(float[N, 4, 6, 5] x) => (float[] y) {{ {body} }}"
    found = lowered(onnx_file("model.onnx", graph, **CONSTANTS), IMAGE)
    assert_encloses_runtime(found, {"x": IMAGE})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Tan(x)", "Tan in y is not an operation that can be bounded"),
        ("a = Transpose(x)  y = Gemm(a, x, x)", "Linear in y has weights or positions that"),
        ("a = Cast<to = 10>(x)  y = Cast<to = 1>(a)", "ToFloat16 in a"),
        ("a = Cast<to = 7>(x)  y = Cast<to = 1>(a)", "Cast in a computes in int64"),
        ("y = Softmax<axis = 0>(x)", "Softmax in y is not taken over all"),
    ],
)
def test_refusals_name_the_operation(body, message):
    with pytest.raises(InputError, match=message):
        lowered(elementwise(body), IMAGE.reshape(-1, 4))


def test_a_softmax_may_differ_by_what_rounding_does_to_its_logits():
    body = "a = Sub(x, mean) b = Mul(a, scale) z = MatMul(b, w) y = Softmax(z)"
    graph = f"(float[N, 1] x) => (float[N, 2] y) {{ {body} }}"
    path = onnx_file("model.onnx", graph, mean=1e5 + 1, scale=77.7, w=np.float32([[1.1, -0.7]]))
    x = np.float32([[1e5 + 1], [1e5 + 1.01]])
    assert lowered(path, x).softmaxed == {"y": False}


def test_a_wrong_rule_is_caught_by_the_comparison(monkeypatch):
    monkeypatch.setitem(rules.CURVES, "tanh", rules.CURVES["atan"])
    with pytest.raises(InputError, match="Tanh in y gives other values in its runtime"):
        lowered(elementwise("y = Tanh(x)"), IMAGE.reshape(-1, 4))


def test_torch_modules_and_exports():
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(
                nn.Conv2d(4, 6, 3, padding="same", groups=2),
                nn.BatchNorm2d(6),
                nn.ReLU6(inplace=True),
                nn.ZeroPad2d((1, 0, 0, 1)),
                nn.MaxPool2d(2),
                nn.Dropout(),
            )
            self.block = nn.Sequential(nn.Conv2d(6, 6, 1), nn.LeakyReLU(0.1), nn.AvgPool2d(3, 1, 1))
            self.line, self.last = nn.Conv1d(6, 2, 4, stride=2), nn.Linear(12, 3)

        def forward(self, x):
            x = self.stem((x - 0.5) / 2)
            x = torch.relu(x + self.block(x))
            pooled = nn.functional.adaptive_avg_pool2d(x, 1).view(x.size(0), -1)
            line = self.line(x.flatten(2)).permute(0, 2, 1).reshape(len(x), -1).atan()
            return self.last(torch.cat([pooled, line], dim=1))

    torch.manual_seed(0)
    net = Net()
    net(torch.tensor(IMAGE))  # Gives the batch normalisation some statistics.
    assert_encloses_runtime(lowered(net, IMAGE), {"x": IMAGE})
    program = torch.export.export(net.eval(), (torch.tensor(IMAGE[:1]),))
    assert_encloses_runtime(lowered(program, IMAGE), {"x": IMAGE})


@pytest.mark.parametrize("trick", ["branch", "view"])
def test_torch_code_that_one_run_does_not_show_is_refused(trick):
    torch = pytest.importorskip("torch")

    class Sly(torch.nn.Module):
        def forward(self, x):
            y = x * 2
            if trick == "view":
                y.flatten().clamp_(max=1e6)
            return -y if trick == "branch" and x.sum() > 1e6 else y + 1

    with pytest.raises(InputError, match="one run does not show"):
        lowered(Sly(), IMAGE)
