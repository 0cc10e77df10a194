"""Ranges and radii: per channel, and in the units that the seeds have before --mean and --std."""

import numpy as np
import pytest
from models import onnx_file, uniform

import fuzzer
from fuzzer.cli.values import joined
from fuzzer.inputs.channels import axis_of_units
from fuzzer.inputs.domain import Limits, build_domain
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.seeds import Expectations, load_seeds
from fuzzer.options.parsing import radii_by_name
from fuzzer.reporting.domain import domain_lines
from mutators.device import HOST
from mutators.domain import Domain, InputDomain

NOISE = np.random.default_rng(0).normal(size=(20, 64, 3))
SENSORS = (NOISE * [0.2, 4, 8] + [0, 60, 1013]).astype("f")
PHOTO = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), "uint8")
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.5, 0.25, 0.125])
STANDARD = {"scale": 1 / 255, "mean": MEAN, "std": STD}


def space_of(seeds, scaling=None, **limits):
    loaded = load_seeds(seeds, None, Expectations([]), Scaling(**scaling or {}))
    return build_domain(loaded, Limits(**limits)).inputs[0]


class Watched:
    def __init__(self):
        self.calls = []

    def __call__(self, x):
        self.calls.append(np.asarray(x))
        return np.ones(len(x))

    def pixels(self):
        """As they were before they were standardised, since the last time of asking."""
        seen, self.calls = np.concatenate(self.calls), []
        return seen * STD + MEAN


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("limits", [{}, {"range": (-2000, 2000)}])
def test_each_sensor_moves_by_a_share_of_its_own_span(first, limits):
    seeds = SENSORS.transpose(0, 2, 1) if first else SENSORS
    space = space_of(seeds, stay_near=True, **limits)
    moved = Domain([space]).project({"x": seeds + 1e4}, {"x": seeds}, HOST)["x"]
    others = (0, 2) if first else (0, 1)
    wanted = 0.03 * np.ptp(SENSORS, axis=(0, 1))
    np.testing.assert_allclose((moved - seeds).max(axis=others), wanted, rtol=0.05)
    assert limits or (moved.max(axis=others) == SENSORS.max(axis=(0, 1))).all()


def test_a_twin_that_differs_only_on_impossible_readings_passes():
    def model(x):
        return x[:, :, 0].mean(axis=1) * 10

    options = {"objective": "differential", "seeds": SENSORS[:4], "executions": 600}
    assert not fuzzer.run(model, against=lambda x: model(x.clip(-1, 2000)), **options).findings
    assert fuzzer.run(model, against=lambda x: model(x.clip(-0.2, 2000)), **options).findings


def test_units_differ_only_where_the_seeds_show_it():
    generator = np.random.default_rng(0)
    for shape in [(1, 5), (2, 500), (5, 12), (8, 384), (3, 50, 4), (4, 3, 8, 8), (30, 16, 16)]:
        for draw in (generator.normal, generator.uniform):
            assert axis_of_units(draw(size=shape).astype("f")) is None, shape
    digits = uniform(30, 64) * (uniform(30, 64, seed=2) < 0.5)
    digits[:, :8] *= 0.01  # A faint border.
    assert axis_of_units(digits) is axis_of_units(digits.reshape(30, 8, 8)) is None
    assert axis_of_units(SENSORS[:5, 0]) == -1
    assert axis_of_units(uniform(30, 2) * np.float32([15, 40]) + np.float32([15, 30])) == -1


@pytest.mark.parametrize("norm", ["inf", "2", "1"])
def test_a_ball_with_a_radius_per_channel_is_stretched_to_them(norm, device):
    space = InputDomain("x", (2, 3), "float32", -99, 99, epsilon=(0.5, 0.0, 8.0), norm=norm)
    seeds = uniform(1, 2, 3)
    children = NOISE[:, :2].astype("f") * 50
    batch = Domain([space]).project({"x": device.put(children)}, {"x": device.put(seeds)}, device)
    moves = device.fetch(batch["x"]) - seeds.astype(float)
    lengths = np.linalg.norm((moves[..., ::2] / [0.5, 8]).reshape(20, -1), float(norm), axis=1)
    assert not moves[..., 1].any() and lengths.min() > 0.999 and lengths.max() <= 1 + 1e-6


@pytest.mark.parametrize(
    ("line", "radii"),
    [
        ("--epsilon .05 1 2 model.onnx", {None: [0.05, 1, 2]}),
        ("--epsilon x 0.05, 1,2.5 --json", {"x": [0.05, 1, 2.5]}),
        ("--epsilon=1/4", {None: 0.25}),
    ],
)
def test_the_command_takes_an_epsilon_per_channel(line, radii):
    assert radii_by_name([next(joined(line.split())).partition("=")[2]]) == radii


def test_an_epsilon_that_is_not_one_per_channel_is_refused():
    assert space_of(SENSORS, epsilon=[0.05, 1, 2]).epsilon == (0.05, 1, 2)
    with pytest.raises(fuzzer.InputError, match="--epsilon has 2 numbers"):
        space_of(SENSORS, epsilon=[1, 2])
    with pytest.raises(fuzzer.InputError, match="not valid"):
        radii_by_name(["0,05"])


@pytest.mark.parametrize(("norm", "epsilon"), [("inf", 2 / 255), ("2", 0.1)])
def test_range_and_epsilon_apply_before_mean_and_std(norm, epsilon):
    def furthest():
        seen = model.pixels()
        assert seen.min() > -1e-6 and seen.max() < 1 + 1e-6
        moves = (seen - PHOTO / 255).reshape(len(seen), -1)
        return pytest.approx(np.linalg.norm(moves, float(norm), axis=1).max(), rel=1e-3)

    model, options = Watched(), {"norm": norm, "executions": 300}
    first = fuzzer.run(model, seeds=PHOTO, range=(0, 1), epsilon=epsilon, **STANDARD, **options)
    assert furthest() == epsilon
    fuzzer.resume(first.directory, model=model, executions=600)
    assert furthest() == epsilon
    fuzzer.run(model, seeds=first.directory, epsilon=2 * epsilon, **options)
    assert furthest() == 2 * epsilon


def test_the_domain_is_shown_in_the_units_that_it_was_given_in():
    assert list(domain_lines(space_of(PHOTO, STANDARD, range=(0, 1), stay_near=True))) == [
        "x float32[8, 8, 3]: 0 to 1, within 0.03 of its seed (L-infinity), before --mean and --std"
    ]


def test_a_tables_features_are_limited_in_their_own_units():
    seeds = pytest.importorskip("pandas").DataFrame({"age": [30.5, 40], "pay": [2e4, 6e4]})
    scaling = {"mean": [35, 4e4], "std": [5, 2e4]}
    space = space_of(seeds, scaling, range={"age": (20, 90)}, epsilon={None: 1, "pay": 500})
    assert (space.low[0], space.high[0], *space.epsilon) == pytest.approx((-3, 11, 0.2, 0.025))


@pytest.mark.parametrize("epsilon", [None, 2])
def test_whole_numbers_stay_whole_before_mean_and_std(epsilon):
    seeds = pytest.importorskip("pandas").DataFrame({"rooms": [1, 8], "area": [20.5, 90]})
    model, mean, std = Watched(), np.array([3.3, 50]), np.array([1.7, 21])
    fuzzer.run(model, seeds=seeds, mean=mean, std=std, epsilon=epsilon, executions=1000)
    rooms, areas = (np.concatenate(model.calls) * std + mean).round(6).T
    assert set(rooms) == {*range(1, 9)} - ({4, 5} if epsilon else set()) and len(set(areas)) > 50


def test_seeds_are_drawn_in_the_standardised_range():
    model, spec = Watched(), {"input": [{"name": "x", "shape": [8, 8, 3]}]}
    fuzzer.run(model, spec=spec, range=(0, 1), mean=MEAN, std=STD, executions=32)
    seen = model.pixels().reshape(-1, 3)
    np.testing.assert_allclose([seen.min(axis=0), 1 - seen.max(axis=0)], 0, atol=0.01)


@pytest.mark.parametrize(
    ("seeds", "scaling"),
    [(PHOTO, STANDARD), (PHOTO / 255, {"mean": 0.5}), (SENSORS, {"mean": [0, 60, 1013]})],
)
def test_a_range_in_the_models_units_is_refused_with_its_conversion(seeds, scaling):
    with pytest.raises(fuzzer.InputError, match=r"before --mean and --std.*value \* std \+ mean"):
        space_of(seeds, scaling, range=(-2.2, 2.7))


def test_a_campaign_that_records_no_units_is_not_given_new_ones():
    earlier = fuzzer.run(Watched(), seeds=SENSORS[:2], executions=10)
    with pytest.raises(fuzzer.InputError, match="records no --mean"):
        fuzzer.run(Watched(), seeds=earlier.directory, epsilon=0.1, std=0.25)


def linear():
    weights = np.random.default_rng(0).normal(size=(12, 2)).astype("f")
    graph = "(float[N, 4, 3] x) => (float[N, 2] y) { flat = Flatten(x) y = MatMul(flat, w) }"
    return onnx_file("linear.onnx", graph, w=weights), weights


@pytest.mark.parametrize(("norm", "dual"), [("inf", 1), ("2", 2), ("1", np.inf)])
def test_certified_radii_are_in_the_same_units(norm, dual):
    (path, weights), rows = linear(), uniform(3, 4, 3)
    slope = weights[:, 0] - weights[:, 1]
    leads = abs(((rows - MEAN) / STD).reshape(3, -1) @ slope)
    exact = leads / np.linalg.norm(slope / np.tile(STD, 4), dual)
    results = fuzzer.certify(path, inputs=rows, mean=MEAN, std=STD, norm=norm).results
    for row, radius, result in zip(rows, exact, results, strict=True):
        assert 0.99 * radius < result.radius <= radius <= result.upper * (1 + 1e-5)
        move = (result.counterexample["x"] * STD + MEAN - row).ravel()
        assert np.linalg.norm(move, float(norm)) == pytest.approx(result.upper, rel=1e-4)


def test_a_proof_covers_the_range_before_mean_and_std():
    path, weights = linear()
    ends = np.tile((np.array([[0], [1]]) - MEAN) / STD, 4) * weights[:, 0]
    most, options = ends.max(axis=0).sum(), {"range": (0, 1), "mean": MEAN, "std": STD}
    assert fuzzer.verify(path, property=f"y[0] < {most + 0.01}", **options).verdict == "holds"
    assert fuzzer.verify(path, property=f"y[0] < {most - 0.01}", **options).verdict == "violated"
