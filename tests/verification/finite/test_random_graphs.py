"""On random small graphs, neither a sample nor a campaign contradicts a proof."""

import numpy as np
from models import elementwise
from verification.finite.proofs import points, proof

import fuzzer

GRAPHS = 150
STEPS = [
    *(f"{{y}} = {name}({{a}})" for name in (
        "Exp", "Log", "Sqrt", "Reciprocal", "Abs", "Neg", "Relu", "Sigmoid", "Tanh", "Softplus",
        "Softmax", "LogSoftmax", "Acos", "Atanh", "LeakyRelu", "Elu", "Erf", "Sin", "Cosh",
    )),
    *(f"{{y}} = {name}({{a}}, {{{other}}})" for other in "bc" for name in (
        "Add", "Sub", "Mul", "Div", "Max", "Min",
    )),
    "{y} = Mul({a}, {a})",
    "{y} = Sub({c}, {a})",
    "{y} = Pow({a}, {c})",
    "{y} = MatMul({a}, weights)",
    "{y} = LayerNormalization({a}, scales)",
    "{t} = Abs({a}) {y} = Add({t}, {c})",
    "{t} = ReduceMax({a}, last) {y} = Sub({a}, {t})",
    "{t} = ReduceMean({a}, last) {y} = Sub({b}, {t})",
    "{t} = ReduceSum({a}, last) {y} = Div({b}, {t})",
    "{t} = ReduceLogSumExp({a}, last) {y} = Sub({b}, {t})",
    "{t} = ReduceL2({a}, last) {y} = Add({t}, {b})",
    "{t} = Greater({a}, {c}) {y} = Where({t}, {a}, {b})",
    "{t} = LessOrEqual({b}, {c}) {y} = Where({t}, {c}, {a})",
    "{t} = Cast<to = 10>({a}) {y} = Cast<to = 1>({t})",
]  # fmt: skip
NUMBERS = [0, 1, -1, 2, 3, 0.5, 1e-3, 1e-7, 1e-20, 1e-38, 80, 1e19]
BOXES = [(0, 1), (-1, 1), (0.5, 2), (1e-20, 1e-10), (-90, 90), (0, 1e19), (999, 1001)]


def random_graph(generator):
    names, lines = ["x"], []
    for n in range(generator.integers(2, 7)):
        operands = {"a": names[-1], "b": generator.choice(names)}
        constant = f"c{generator.integers(len(NUMBERS))}"
        lines.append(generator.choice(STEPS).format(y=f"h{n}", t=f"t{n}", c=constant, **operands))
        names.append(f"h{n}")
    constants = {f"c{n}": number for n, number in enumerate(NUMBERS)}
    weights = generator.normal(0, 3, (5, 4)).astype("f")
    body = "\n".join([*lines, f"y = Identity({names[-1]})"])
    return elementwise(
        body, weights=weights[1:], scales=weights[0], last=np.array([1]), **constants
    )


def test_no_sample_and_no_campaign_contradicts_a_proof():
    proved = 0
    for number in range(GRAPHS):
        generator = np.random.default_rng(number)
        path, (low, high) = random_graph(generator), BOXES[generator.integers(len(BOXES))]
        if not proof(path, low, high).is_finite:
            continue
        proved += 1
        if proved % 8 == 0:
            seeds = points(low, high, (4,))[:4]
            options = {"range": (low, high), "executions": 4000, "threads": 1}
            assert not fuzzer.run(path, objective="nan", seeds=seeds, **options).findings, number
    assert GRAPHS / 4 < proved < GRAPHS * 3 / 4
