import numpy as np
import pytest

from fuzzer.properties.bounds import may_hold
from fuzzer.properties.evaluation import evaluate
from fuzzer.properties.formula import Compare, Input, atoms
from fuzzer.properties.language import parse_condition
from fuzzer.properties.names import Names
from mutators.domain import Domain, InputDomain

NAMES = Names(Domain([InputDomain("x", (2,), "float64", -9, 9)]), {"y": 1})


@pytest.mark.parametrize("relation", ["< 1", ">= 2", "== 1"])
@pytest.mark.parametrize(
    "term",
    [
        "x0 * x1",
        "x0 / x1",
        "x0 % 3",
        "x0 % x1",
        "x0 % -2 + 2",
        "x0 ** 2",
        "x0 ** 3",
        "4 * x0 ** -2",
        "x0 ** 0.5",
        "x0 ** x1",
    ],
)
def test_intervals_rule_out_only_boxes_where_it_is_false(term, relation):
    generator = np.random.default_rng(0)
    low = generator.integers(-6, 6, (400, 2)).astype(float)
    high = low + generator.integers(0, 4, low.shape)
    formula = parse_condition(f"{term} {relation}", NAMES)
    (atom,) = (a for a in atoms(formula) if isinstance(a, Compare) and not a.sum.is_linear)
    allowed = may_hold(atom, {Input(n): np.stack([low[:, n], high[:, n]]) for n in range(2)})
    for step in np.ndindex(7, 7):
        rows = np.minimum(low + np.array(step) / 2, high)
        assert allowed[evaluate(formula, rows).holds].all()
    assert not allowed.all()
