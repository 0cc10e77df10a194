"""No sample or attack may ever beat a bound or a certificate."""

from itertools import product
from math import inf

import numpy as np
import pytest
from models import elementwise, onnx_file
from verification.networks.nets import ACTIVATIONS, cnn, lower_bounds, lowered, mlp, run, weights

import fuzzer
from fuzzer.verification.deadline import Deadline, Undecided
from fuzzer.verification.networks import accelerated, bounds
from fuzzer.verification.networks.attack import least_margins
from fuzzer.verification.networks.bounds import Bounder
from fuzzer.verification.networks.network import ZERO, Rows
from fuzzer.verification.networks.problem import Problem
from fuzzer.verification.networks.regions import Regions
from fuzzer.verification.networks.search import THOROUGH, Search
from mutators.device import HOST, JaxDevice, TorchDevice


def in_ball(generator, centre, radius, norm, count=4000):
    """Points on the surface, from dense directions to those along one axis."""
    moves = generator.normal(size=(count, len(centre)))
    moves = np.sign(moves) * np.abs(moves) ** generator.choice([0, 1, 4, 20], (count, 1))
    return centre + moves * (0.9999 * radius / np.linalg.norm(moves, norm, axis=1))[:, None]


def worst_case(path, generator, centre, radius, norm, score, clip=(-inf, inf)):
    """The least score that a search on the real runtime alone finds in the ball."""
    points = in_ball(generator, centre, radius, norm, 1000).clip(*clip)
    for spread in np.geomspace(0.5, 0.02, 8):
        best = points[score(run(path, points)).argmin()]
        moves = best - centre + generator.normal(0, spread * radius, (200, len(centre)))
        moves = moves.clip(-0.9999 * radius, 0.9999 * radius)
        moves /= np.maximum(np.linalg.norm(moves, norm, axis=1) / (0.9999 * radius), 1)[:, None]
        points = np.vstack([best, (centre + moves).clip(*clip)])
    return score(run(path, points)).min()


@pytest.mark.parametrize(("activation", "kind"), list(product(ACTIVATIONS, ["mlp", "cnn"])))
def test_bounds_hold_every_sample(activation, kind):
    for seed, (norm, radius) in enumerate(
        [(inf, 1e-4), (inf, 0.1), (inf, 1.5), (2, 1.5), (1, 1.5), (1, 0.3)]
    ):
        generator = np.random.default_rng(seed)
        path = mlp(seed, [3, 6, 6, 3], activation) if kind == "mlp" else cnn(seed, activation)
        x = generator.random((1, 3) if kind == "mlp" else (1, 1, 5, 5), "f")
        found, clip = lowered(path, x), (0, 1) if seed % 2 else (-inf, inf)
        outputs = run(path, in_ball(generator, x.ravel(), radius, norm).clip(*clip))
        regions = Regions.balls(x.ravel(), radius + 2e-6, norm, *clip)
        linear, tuned = lower_bounds(found, regions), lower_bounds(found, regions, steps=10)
        assert (
            np.maximum(linear, tuned) <= np.r_[outputs, -outputs].reshape(2, -1, 3).min(1).ravel()
        ).all()


@pytest.mark.parametrize("norm", [inf, 2, 1])
@pytest.mark.parametrize("method", ["linear", "optimized", "complete"])
def test_no_attack_beats_a_certificate(norm, method):
    for seed in range(4):
        generator = np.random.default_rng(seed)
        activation = "relu" if seed < 3 else "tanh"
        path, x = mlp(seed, [3, 8, 8, 3], activation), generator.random((1, 3), "f")
        options = {"range": (-1, 2)} if seed % 2 else {}
        certified = fuzzer.certify(
            path, inputs=x, norm=norm, method=method, timeout=0.15, **options
        )
        (result,) = certified.results

        def lead(outputs, label=result.label):
            return outputs[:, label] - np.delete(outputs, label, axis=1).max(axis=1)

        assert 0 < result.radius <= (result.upper or inf)
        clip = options.get("range", (-inf, inf))
        assert worst_case(path, generator, x[0], result.radius, norm, lead, clip) > 0


@pytest.mark.parametrize("activation", ["relu", "leaky", "relu6"])
def test_no_branching_proves_more_than_is_true(activation):
    """The limit lies just above a value that the runtime gives, and no counterexample is taken."""
    generator = np.random.default_rng(0)
    for path, shape in (cnn(2, activation), (1, 5, 5)), (mlp(2, [4, 9, 9, 3], activation), (4,)):
        x = generator.random((1, *shape), "f")
        found, box = lowered(path, x), Regions.balls(x.ravel(), 0.1, inf)
        rows = Rows.of(np.zeros(32), found.outputs["y"][0], ZERO)
        points, _ = least_margins(found.network, box, rows, 50, generator, Deadline(inf))
        least, goal = run(path, points)[:, 0].min(), np.c_[rows.plus, rows.minus][:1]
        for way in Search._split_boxes, Search._split_relus:
            problem = Problem(
                found.network, box, [goal], x.ravel() < 0, lambda _: None, least + 1e-5
            )
            search = Search(problem, Deadline(0.3), 1)
            with pytest.raises(Undecided):
                list(way(search))


def test_a_blurred_attack_finds_a_neuron_that_is_off_at_every_start():
    graph = """(float[N, 40] x) => (float[N, 1] y) {
        a = Gemm(x, w, bias)  b = Relu(a)  y = Neg(b)
    }"""
    path = onnx_file("off.onnx", graph, w=np.ones((40, 1), "f"), bias=np.float32([-35]))
    found, box = lowered(path, np.zeros((1, 40), "f")), Regions.boxes(-np.ones(40), np.ones(40))
    rows = Rows.of(np.zeros(16), found.outputs["y"][0], ZERO)

    def least(is_blurred):
        settings = 50, np.random.default_rng(0), Deadline(inf), is_blurred
        return run(path, least_margins(found.network, box, rows, *settings)[0]).min()

    assert least(False) == 0 and least(True) < -4


def gated(seed):
    """A product, a softmax and a ReLU, whose operands are all cut or split."""
    graph = """(float[N, 3] x) => (float[N, 1] y) {
        a = MatMul(x, u)  b = MatMul(x, v)  c = Sigmoid(a)  d = Mul(c, b)  e = Softmax(d)
        f = Relu(b)  g = Add(e, f)  y = MatMul(g, w)
    }"""
    drawn = weights(np.random.default_rng(seed), u=(3, 4), v=(3, 4), w=(4, 1))
    return onnx_file("gated.onnx", graph, **drawn)


@pytest.mark.parametrize("kind", ["sigmoid", "gelu", "gated"])
def test_cuts_close_half_the_gap_and_prove_no_more_than_is_true(kind):
    for seed in range(2):
        path = gated(seed) if kind == "gated" else mlp(seed, [3, 5, 5, 1], kind)
        found, box = lowered(path, np.zeros((1, 3), "f")), Regions.boxes(-np.ones(3), np.ones(3))
        least = run(path, list(product(np.linspace(-1, 1, 41), repeat=3))).min()
        goal = np.array([[found.outputs["y"][0], ZERO]])

        def search(limit, seconds, found=found, box=box, goal=goal):
            problem = Problem(found.network, box, [goal], np.zeros(3, bool), lambda _: None, limit)
            return Search(problem, Deadline(seconds), 1)

        too_much = search(least + 1e-5, 60)
        assert not too_much.bound(THOROUGH)
        halfway = search((too_much.bounds[0] + least) / 2, 60)
        assert not halfway.bound(THOROUGH)
        list(halfway._split_relus())
        assert halfway.is_proved
        with pytest.raises(Undecided):
            list(search(least + 1e-5, 0.3)._split_relus())


def test_one_region_leaves_nothing_behind_for_the_next():
    """Neurons that are dead in some regions are read by both a maximum and a product."""
    body = "a = Relu(x)  b = MatMul(a, w)  c = Max(a, b)  d = Relu(c)  y = MatMul(d, w)"
    generator = np.random.default_rng(0)
    path = elementwise(body, 4, w=generator.normal(size=(4, 4)).astype("f"))
    centres = generator.normal(size=(20, 4)).astype("f")
    found, regions = lowered(path, centres), Regions.balls(centres, 0.5, inf)
    together = Bounder(found.network).enclose(regions, found.outputs["y"])
    alone = [
        Bounder(found.network).enclose(regions.take([n]), found.outputs["y"]) for n in range(20)
    ]
    np.testing.assert_array_equal(together, np.concatenate(alone, axis=1))


def test_bounds_allow_for_the_runtimes_rounding():
    """In real numbers the output is x. In float32 the large constant swallows its last digits."""
    graph = (
        "(float[N, 1] x) => (float[N, 1] y) { a = Add(x, large)  b = Relu(a)  y = Sub(b, large) }"
    )
    path, x = onnx_file("model.onnx", graph, large=4096.0), np.float32([[0.1]])
    low, negative_high = lower_bounds(lowered(path, x), Regions.boxes(x, x))
    assert abs(run(path, x)[0, 0] - x[0, 0]) > 5e-5
    assert low <= run(path, x)[0, 0] <= -negative_high


def test_nothing_is_proved_where_float32_overflows():
    graph = (
        "(float[N, 1] x) => (float[N, 1] y) { a = Mul(x, large)  b = Relu(a)  y = Div(b, large) }"
    )
    found = lowered(onnx_file("model.onnx", graph, large=1e30), np.float32([[1e-20]]))
    assert lower_bounds(found, Regions.boxes([1], [1e10]))[1] == -inf


def test_devices_and_threads_give_the_same_bounds(device, monkeypatch):
    monkeypatch.setattr(bounds, "_WORK_PER_THREAD", 1)
    is_slow = isinstance(device, JaxDevice)  # It compiles every operation for every shape.
    x = np.random.default_rng(0).random((1, 3) if is_slow else (1, 1, 5, 5), "f")
    found = lowered(mlp(0, [3, 3, 3]) if is_slow else cnn(0, "leaky"), x)
    for norm in inf, 2, 1:
        regions = Regions.balls(x.ravel(), 0.3, norm)
        elsewhere = lower_bounds(found, regions, device=device, threads=2)
        np.testing.assert_allclose(elsewhere, lower_bounds(found, regions), 1e-3, 1e-4)


def test_a_device_bounds_many_regions_at_once(monkeypatch):
    device = TorchDevice(pytest.importorskip("torch").device("cpu"))
    monkeypatch.setattr(accelerated, "_MOST_NUMBERS", 1 << 16)
    x = np.random.default_rng(0).random((3, 1, 5, 5), "f")
    found = lowered(cnn(0, "leaky"), x[:1])
    regions, (neurons,) = (
        Regions.balls(x.reshape(3, -1), [0.3, 0.01, 0.1], 2),
        found.outputs.values(),
    )
    both = (bounds.Bounder(found.network, device=each) for each in (device, HOST))
    np.testing.assert_allclose(*(each.enclose(regions, neurons) for each in both), 1e-3, 1e-4)
