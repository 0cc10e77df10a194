from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from models import elementwise, load, onnx_file
from verification.networks.nets import cnn, mlp, on_box, run

import fuzzer
from fuzzer.oracles import ask
from fuzzer.oracles.network_seeds import SeedOracle
from fuzzer.oracles.networks import NetworkBranch, NetworkCert, NetworkSmt
from fuzzer.properties.evaluation import evaluate, evaluate_claim
from fuzzer.properties.formula import Output, Sum
from fuzzer.properties.language import parse_claims, parse_condition
from fuzzer.verification.networks import relu_splitting, search
from fuzzer.verification.running import names_of
from mutators.domain import Domain, InputDomain


def decide(oracle, model, region, formula, condition=None):
    (claim,) = parse_claims(formula, names_of(model, region.domain), condition)
    return ask(oracle, model, region.doubled(claim.varied), claim, 20), claim


def prefer_neurons(monkeypatch):
    monkeypatch.setattr(search, "_FEW_INPUTS", 0)
    monkeypatch.setattr(search, "MANY_INPUTS", 0)


@pytest.fixture(params=["boxes", "neurons", "smt"])
def oracle(request, monkeypatch):
    if request.param == "neurons":
        prefer_neurons(monkeypatch)
    return NetworkSmt() if request.param == "smt" else NetworkBranch()


@pytest.mark.parametrize("seed", [0, 2])
def test_whole_numbers_agree_with_brute_force(oracle, seed):
    path, grid = mlp(seed, [3, 4, 3, 2]), np.array(list(product(range(-3, 4), repeat=3)), float)
    model, region = on_box(path, [-3] * 3, [3] * 3, whole=True)
    outputs = run(path, grid)
    for condition, applies in (
        (None, grid[:, 0] < 9),
        ("x0 == x1 + x2", grid[:, 0] == grid[:, 1] + grid[:, 2]),
        ("x0 > 2 || x1 + 2 * x2 < -3", (grid[:, 0] > 2) | (grid[:, 1] + 2 * grid[:, 2] < -3)),
    ):
        least = outputs[applies].max(axis=1).min()
        for limit, verdict in (least - 0.02, "holds"), (least + 0.02, "violated"):
            formula = f"y0 >= {limit} || y1 >= {limit}"
            assert decide(oracle, model, region, formula, condition)[0].verdict == verdict


@pytest.mark.parametrize("seed", range(3))
def test_the_true_minimum_separates_the_verdicts(oracle, seed, monkeypatch):
    """With no attack, the branching has to find the counterexample too."""
    monkeypatch.setattr(search.Search, "attack", lambda *args, **options: None)
    path = mlp(seed, [2, 6, 5, 1])
    model, region = on_box(path, [-1.1, -0.7], [0.9, 1.3])
    grid = np.stack(np.meshgrid(*np.linspace(region.low, region.high, 400).T), -1).reshape(-1, 2)
    least = run(path, grid).min()
    assert decide(oracle, model, region, f"y >= {least - 0.03}")[0].verdict == "holds"
    answer, _ = decide(oracle, model, region, f"y >= {least + 0.001}")
    assert answer.verdict == "violated"
    assert (answer.input == np.float32(answer.input)).all()
    assert run(path, answer.input)[0, 0] < least + 0.001


def test_leaves_are_settled_by_checked_multipliers(monkeypatch):
    """Without tuning, only the LP can close a fully split case."""
    for module, name in (relu_splitting, "_ROOT"), (relu_splitting, "_BRANCH"), (search, "FINAL"):
        monkeypatch.setattr(module, name, search.UNTUNED)
    prefer_neurons(monkeypatch)
    monkeypatch.setattr(search.Search, "attack", lambda *args, **options: None)
    monkeypatch.setattr(search.Search, "_split_boxes", lambda self: None)
    path = mlp(1, [2, 4, 3, 1])
    model, region = on_box(path, [-2, -2], [2, 2])
    least = run(path, np.random.default_rng(0).uniform(-2, 2, (100_000, 2))).min()
    verdicts = [
        decide(NetworkBranch(), model, region, f"y > {least + d}")[0] for d in (-0.03, 1e-3)
    ]
    assert [answer.verdict for answer in verdicts] == ["holds", "violated"]


@pytest.mark.parametrize(("last", "outputs"), [("Softmax({})", 2), ("Sigmoid({})", 1)])
def test_thresholds_on_probabilities(last, outputs):
    path = mlp(2, [2, 5, outputs], "tanh", last)
    model, region = on_box(path, [-1, -1], [1, 1])
    found = run(path, np.random.default_rng(0).uniform(-1, 1, (50_000, 2)))[:, 0]
    for formula, verdict in (
        (f"y0 > {found.min() * 0.95} && y0 < {1 - (1 - found.max()) * 0.95}", "holds"),
        (f"y0 > {found.min() * 1.05}", "violated"),
        (f"y0 < {1 - (1 - found.max()) * 1.05}", "violated"),
    ):
        assert decide(NetworkBranch(), model, region, formula)[0].verdict == verdict


def test_probabilities_that_underflow_to_a_tie_are_not_proved_apart():
    model, region = on_box(elementwise("y = Softmax(x)", 3), [1, 0, 0], [2, 0.5, 200])
    assert decide(NetworkBranch(), model, region, "y0 > y1", "x2 <= 9")[0].verdict == "holds"
    assert decide(NetworkBranch(), model, region, "y0 > y1")[0].verdict == "violated"


@pytest.mark.parametrize("kind", [NetworkCert, NetworkBranch, NetworkSmt])
def test_what_is_true_of_every_probability_is_not_proved_where_the_logits_overflow(kind):
    model, region = on_box(elementwise("a = Mul(x, two)  y = Softmax(a)", 2, two=2), [0, 0], [1, 1])
    region = replace(region, high=np.array([3e38, 1]))
    assert decide(kind(), model, region, "y0 <= 1.1", "x0 <= 99")[0].verdict == "holds"
    assert decide(kind(), model, region, "y0 <= 1.1")[0].verdict != "holds"


@pytest.mark.parametrize("kind", [NetworkBranch, NetworkSmt])
def test_a_claim_about_inputs_alone(kind):
    model, region = on_box(mlp(0, [2, 3, 1]), [0, 0], [1, 1])
    verdicts = [decide(kind(), model, region, f"x0 + x1 <= {n}")[0].verdict for n in (2.1, 1.9)]
    assert verdicts == ["holds", "violated"]


def test_exact_limits_and_rounding():
    model, region = on_box(mlp(0, [2, 4, 1], last="Relu({})"), [-3, -3], [3, 3])
    assert decide(NetworkBranch(), model, region, "y >= 0")[0].verdict == "holds"
    (value,) = run("mlp.onnx", [1, 1])[0]
    answer, _ = decide(NetworkBranch(), model, region, f"y >= {value}", "x0 == 1 && x1 == 1")
    assert answer.verdict == ("unknown" if value else "holds")


def test_a_monotone_network_is_proved_so_on_whole_numbers():
    weights = {"v": np.float32([[1, 2, 0.5], [-1, 1, 2]]), "w": np.float32([[1], [0.5], [2]])}
    body = "a = MatMul(x, v)  b = LeakyRelu<alpha = 0.1>(a)  y = MatMul(b, w)"
    model, region = on_box(elementwise(body, 2, **weights), [-9, -9], [9, 9], whole=True)
    assert decide(NetworkBranch(), model, region, "increasing(y, x0)")[0].verdict == "holds"
    assert decide(NetworkBranch(), model, region, "increasing(y, x1)")[0].verdict == "violated"


def test_two_copies_and_products():
    path = mlp(3, [2, 4, 1])
    model, region = on_box(path, [0, 0], [3, 3], whole=True)
    grid = np.array(list(product(range(4), repeat=2)), float)
    outputs = run(path, grid)
    for name, steps in ("increasing", 1), ("decreasing", -1):
        holds = (np.diff(outputs.reshape(4, 4), axis=0) * steps > 0).all()
        answer, _ = decide(NetworkBranch(), model, region, f"{name}(y, x0)")
        assert answer.verdict == ("holds" if holds else "violated")
    for shift in (-0.1, 0.1):
        formula = f"y + x0 * x1 > {(outputs[:, 0] + grid.prod(axis=1)).min() + shift}"
        answer, claim = decide(NetworkSmt(), model, region, formula)
        assert (answer.verdict == "holds") == evaluate_claim(claim, grid, outputs).holds.all()
        assert answer.verdict != "unknown"


@pytest.mark.parametrize("condition", [None, "x0 == x1 + x2", "x0 > 2 || x1 < -2", "y1 > 1e9"])
def test_minima_agree_with_brute_force(condition):
    path, grid = mlp(0, [3, 6, 5, 2]), np.array(list(product(range(-9, 10), repeat=3)), float)
    model, region = on_box(path, [-9] * 3, [9] * 3, whole=True)
    formula, outputs = parse_condition(condition, names_of(model, region.domain)), run(path, grid)
    least = outputs[evaluate(formula, grid, outputs).holds, 0].min(initial=np.inf)
    found = NetworkBranch().minimise(model, region, formula, Sum.of(Output(0)), 20)
    assert least - 0.01 <= found.bound <= least
    assert least == np.inf or run(path, found.input)[0, 0] == pytest.approx(least)


def test_an_equation_between_floats_is_met_exactly():
    model, region = on_box(mlp(0, [3, 6, 1]), [0.1] * 3, [0.9] * 3)
    row = decide(NetworkBranch(), model, region, "y > 99", "x0 == x1 + x2")[0].input
    assert (row == np.float32(row)).all()
    assert row[0] == row[1] + row[2]


def test_boxes_and_neurons_take_turns():
    path = mlp(1, [10, 12, 12, 1])
    model, region = on_box(path, [-1] * 10, [1] * 10)
    least = run(path, list(product([-1, 1], repeat=10))).min()
    assert decide(NetworkBranch(), model, region, f"y > {least + 0.01}")[0].verdict == "violated"
    assert decide(NetworkCert(), model, region, f"y > {1.3 * least}")[0].verdict == "unknown"
    assert decide(NetworkBranch(), model, region, f"y > {1.3 * least}")[0].verdict == "holds"


def test_cert_only_proves():
    model, region = on_box(mlp(0, [2, 6, 1]), [-1, -1], [1, 1])
    verdicts = [decide(NetworkCert(), model, region, f"y > {n}")[0].verdict for n in (-99, 99)]
    assert verdicts[0] == "holds" != verdicts[1]


@pytest.mark.parametrize("norm", ["inf", "2"])
def test_seeds(norm):
    path, x = cnn(1), np.random.default_rng(0).random((8, 1, 5, 5), "f")
    space = InputDomain(
        "x", (1, 5, 5), "float32", 0, 1, epsilon=0.04 if norm == "inf" else 0.15, norm=norm
    )
    oracle = SeedOracle(load(path, x=x), Domain([space]), {"x": x}, 1)
    labels = run(path, x).argmax(axis=1)
    labels[0] = (labels[0] + 1) % 3
    cert, branch = (dict(oracle.decide({"x": x}, labels, name, 1)) for name in ("cert", "branch"))
    assert sorted(cert) == sorted(branch) == list(range(8))
    assert {answer.verdict for answer in cert.values()} == {"holds", "unknown"}
    assert branch[0].verdict == "violated"
    for row, answer in branch.items():
        assert cert[row].verdict != "holds" or answer.verdict == "holds"
        if answer.verdict == "violated":
            assert run(path, answer.input).argmax() != labels[row]
            assert np.linalg.norm(answer.input - x[row].ravel(), float(norm)) <= space.epsilon


def test_seeds_by_smt_agree_with_branching():
    path, x = mlp(4, [3, 6, 5, 3]), np.random.default_rng(0).random((12, 3), "f")
    domain = Domain([InputDomain("x", (3,), "float32", 0, 1, epsilon=0.3)])
    oracle, labels = SeedOracle(load(path, x=x), domain, {"x": x}, 1), run(path, x).argmax(axis=1)
    smt, branch = (
        {row: answer.verdict for row, answer in oracle.decide({"x": x}, labels, name, 20)}
        for name in ("smt", "branch")
    )
    assert smt == branch
    assert set(smt.values()) == {"holds", "violated"}


def test_the_attack_breaks_a_binarised_network_that_random_corners_do_not():
    generator = np.random.default_rng(0)
    w = generator.choice([-1, 1], (200, 64)).astype("f")
    graph = "(float[N, 200] x) => (float[N, 1] y) { a = MatMul(x, w) b = Sign(a) y = MatMul(b, v) }"
    path = onnx_file("signs.onnx", graph, w=w, v=np.ones((64, 1), "f"))
    assert run(path, generator.choice([-1, 1], (10_000, 200))).max() < 50
    found = fuzzer.verify(path, range=(-1, 1), property="y < 60", oracle="branch", timeout=20)
    assert found.verdict == "violated"
