"""Every curve's lines, against PyTorch's own functions in float64."""

from math import inf

import numpy as np
import pytest

from fuzzer.verification.networks.bounds import Bounder
from fuzzer.verification.networks.curves import CUBE
from fuzzer.verification.networks.elementwise import CURVES
from fuzzer.verification.networks.network import LOG_ADD_EXP, PRODUCT, ZERO, Activation, Network
from fuzzer.verification.networks.planes import FALL, RISE, START
from fuzzer.verification.networks.regions import Regions

torch = pytest.importorskip("torch")
SPELT_OUT = {
    "tanh gelu": lambda x: torch.nn.functional.gelu(x, approximate="tanh"),
    "cube": lambda x: x**3,
}
ON_POSITIVE = "log", "sqrt", "rsqrt", "reciprocal"


def relaxed(kind, low, high):
    """One neuron, on a region for each row of `low` and `high`."""
    reads = np.array([1]), np.array([2 if low.shape[1] > 1 else ZERO])
    network = Network(low.shape[1], (Activation(kind, *reads),))
    return Bounder(network).relax(Regions.boxes(low, high))


def gaps(known, y, left, right=0.0):
    """How far the values lie inside several planes, as [side, alpha, region, point]."""
    planes, found = known.planes[:, 0, :, :, None].astype(float), []
    for side, sign in enumerate((1, -1)):
        own = planes[:, side].swapaxes(0, 1)
        for alpha in own[START], 0, 0.3, 0.8, 1:
            on_left, on_right, intercept = own[:3] + alpha * own[3:6]
            bulge = np.minimum(alpha * own[RISE], (1 - alpha) * own[FALL])
            found.append(sign * (y - on_left * left - on_right * right - intercept) - bulge)
    return np.reshape(found, (2, -1, *y.shape))


def intervals(count, columns=1, is_positive=False):
    generator = np.random.default_rng(0)
    centres, radii = (
        generator.normal(0, 5, (count, columns)),
        10 ** generator.uniform(-5, 1.3, (count, columns)),
    )
    ends = np.array([centres - radii, centres + radii])
    ends[:, : count // 4] = np.rint(ends[:, : count // 4])  # Knots lie on whole numbers.
    return np.exp(ends / 2) if is_positive else ends


@pytest.mark.parametrize("name", [*CURVES, "cube"])
def test_lines_hold_on_any_interval_and_touch_the_curve(name):
    function = (
        SPELT_OUT.get(name) or getattr(torch, name, None) or getattr(torch.nn.functional, name)
    )
    low, high = intervals(300, is_positive=name in ON_POSITIVE)
    known = relaxed((CURVES | {"cube": CUBE})[name], low, high)
    x = np.c_[
        np.linspace(low[:, 0], high[:, 0], 400).T, np.geomspace(1e-9, 1, 50) * (high - low) + low
    ]
    x = np.c_[x, np.arange(-40, 40).clip(low, high), np.arange(-40 - 1e-9, 39).clip(low, high)]
    y = function(torch.tensor(x.clip(low, high))).numpy()
    assert ((known.low[:, -1:] <= y) & (y <= known.high[:, -1:])).all()
    room, noise = gaps(known, y, x).min(axis=-1), known.noise[:, -1]
    assert (room >= -noise).all()
    assert (room[:, 0] <= 0.02 * np.ptp(y, axis=1) + noise).all()


@pytest.mark.parametrize(
    ("kind", "function"), [(PRODUCT, np.multiply), (LOG_ADD_EXP, np.logaddexp)]
)
def test_planes_of_two_operands(kind, function):
    low, high = intervals(300, 2) / 2
    shares = np.random.default_rng(0).uniform(-0.3, 1.3, (2, 300, 200)).clip(0, 1)
    left, right = low.T[..., None] + shares * (high - low).T[..., None]
    known, y = relaxed(kind, low, high), function(left, right)
    assert ((known.low[:, -1:] <= y + 1e-12) & (y - 1e-12 <= known.high[:, -1:])).all()
    assert (gaps(known, y, left, right) >= -known.noise[:, -1:]).all()


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("log", 0, 1), ("sqrt", -1e-9, 1), ("rsqrt", 1e-40, 1), ("reciprocal", -1, 1), ("exp", 0, 89)],
)
def test_nothing_is_known_where_a_result_may_not_be_finite(name, low, high):
    known = relaxed(CURVES[name], np.array([[low], [2.0]]), np.array([[high], [3.0]]))
    assert (known.low[0] == -inf).all()
    assert np.isfinite(known.low[1]).all()
