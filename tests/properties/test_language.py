import itertools

import numpy as np
import pytest

from fuzzer.errors import InputError
from fuzzer.properties.evaluation import evaluate, evaluate_claim
from fuzzer.properties.formula import negated
from fuzzer.properties.language import parse_claims, parse_condition
from fuzzer.properties.names import Names
from fuzzer.properties.region import Region
from mutators.domain import Domain, Feature, TableDomain

FEATURES = (
    Feature("a", whole=True),
    Feature("b", whole=True),
    Feature("net income", missing=True),
    Feature("home", whole=True, choices=(0, 1, 2), labels=("RENT", "OWN", "other")),
    Feature("new", whole=True),
)
DOMAIN = Domain(
    [TableDomain("x", (5,), "float64", (-3, -3, 0, 0, 0), (3, 3, 9, 2, 1), features=FEATURES)]
)
NAMES = Names(DOMAIN, {"y": 1})
ROWS = np.array(
    list(itertools.product(range(-3, 4), range(-3, 4), (0, 0.1, 5, np.nan), range(3), (0, 1)))
)
OUTPUTS = ROWS[:, :1] * 2.5 - ROWS[:, 1:2]


@pytest.mark.parametrize(
    ("formula", "python"),
    [
        ("a + b * 2 >= 3", "a + b * 2 >= 3"),
        ("(a + b) * 2 >= 3", "(a + b) * 2 >= 3"),
        ("a - (b - 1) < 0", "a - (b - 1) < 0"),
        ("-a ** 2 < -3", "-a ** 2 < -3"),
        ("2 ** 3 ** 0 == a", "a == 2"),
        ("a % 2 == 1 && a / 2 > -1", "a % 2 == 1 and a / 2 > -1"),
        ("a / b > 1", "b != 0 and a / b > 1"),
        ("a * 0.1 + b * 0.2 == 0.3", "a + 2 * b == 3"),
        ("a > 0 || b > 0 && y > 5e0", "a > 0 or (b > 0 and y > 5)"),
        ("a > 0 => b > 0 => y > 1", "a <= 0 or b <= 0 or y > 1"),
        ("!a > 0 AND not (b > 0 or new)", "a <= 0 and b <= 0 and not new"),
        ("-1 <= a < 2 # a comment", "-1 <= a < 2"),
        ("a > 0\n\n# a comment\nb != 1", "a > 0 and b != 1"),
        ("`net income` <= 0.1", "income <= 0.1"),
        ("!(Net_Income > 1)", "not income > 1"),
        ("net_income != 5", "income != 5"),
        ("a + 0 * net_income > 0", "a + 0 * income > 0"),
        ("net_income - net_income != 0", "income - income != 0"),
        ("missing(`net income`) => new == true", "income == income or new"),
        ("home == 'rent' || \"OWN\" == home", "home < 2"),
        ('home not in ("RENT", "other") && a in (1, -2)', "home == 1 and a in (1, -2)"),
        ("x[0] + f1 + X_4 > Y_0", "a + b + new > y"),
        ("class == 1", "y > 0.5"),
    ],
)
def test_a_formula_means_what_python_means(formula, python):
    variables = ("a", "b", "income", "home", "new", "y")
    rows = np.hstack([ROWS, OUTPUTS]).tolist()
    expected = np.array([bool(eval(python, dict(zip(variables, r, strict=True)))) for r in rows])
    parsed = parse_condition(formula, NAMES)
    holds, distance = evaluate(parsed, ROWS, OUTPUTS)
    assert (holds == expected).all()
    assert (evaluate(negated(parsed), ROWS, OUTPUTS).holds != expected).all()
    assert (distance[holds] >= -1e-9).all() and (distance[~holds] <= 0).all()


@pytest.mark.parametrize(
    ("formula", "column", "message"),
    [
        ("y >= 500,000", 9, "in one piece"),
        ("a in (1,000)", 9, "in one piece"),
        ("(a > 1", 7, "Close the bracket"),
        ("a > 1)", 6, "closes no bracket"),
        ("a = 1", 3, "Write =="),
        ("a > 1 & b > 1", 7, "&&"),
        ("y >= a // 2", 9, "not expected"),
        ("y >= 5k", 6, "not expected"),
        ("net income > 1", 5, "backquotes"),
        ("#a# > 1", 1, "converted"),
        ("a > 1 && c > 1", 10, "no input or output 'c'"),
        ("a > 1 == true => y > 0", 10, "not compared again"),
        ("a + 1", 1, "not a condition"),
        ("a + (b > 1) > 0", 6, "number is needed"),
        ("home == 'LEASE'", 9, "'RENT', 'OWN'"),
        ("home == 1", 9, "'RENT', 'OWN'"),
        ("home > 1", 1, "no order"),
        ("a == 'RENT'", 6, "category"),
        ("a / (1 - 1) > 0", 6, "zero"),
        ("a > 9 ** 9 ** 9", 5, "no real number"),
        ("abs(a) > 1", 1, "no function"),
        ("a > 1 || increasing(y, a)", 10, "of its own"),
        ("increasing(a, y)", 1, "OUTPUT, FEATURE"),
        ("increasing(y, home)", 15, "order"),
    ],
)
def test_an_error_points_at_its_column(formula, column, message):
    with pytest.raises(InputError, match=f"--property, column {column}: .*{message}"):
        parse_claims(formula, NAMES)


def test_files_are_read_and_named_in_errors(tmp_path):
    file = tmp_path / "property.txt"
    file.write_bytes(b"\xef\xbb\xbfa > 0\r\n\r\ny > 0\r\n")
    assert parse_claims(str(file), NAMES) == parse_claims("a > 0 && y > 0", NAMES)
    file.write_text("a > 0\ny >\n")
    with pytest.raises(InputError, match=r"property\.txt, line 2, column 4"):
        parse_claims(file, NAMES)
    file.write_text("# nothing\n")
    with pytest.raises(InputError, match="holds no formula"):
        parse_claims(file, NAMES)
    with pytest.raises(InputError, match="cannot be read"):
        parse_claims("absent.txt", NAMES)


def test_long_formulas_parse_and_deep_ones_are_refused():
    assert evaluate(parse_condition(" + ".join(["new"] * 3000) + " > 1", NAMES), ROWS).holds.any()
    with pytest.raises(InputError, match="nested"):
        parse_condition("!" * 5000 + "new", NAMES)


def test_a_two_copy_claim_puts_the_condition_on_both_rows():
    plain, rising = parse_claims("y < 9\nb > 0 => increasing(y, a)", NAMES, "a < 3")
    assert (plain.varied, rising.varied) == ((), (0,))
    rows = np.array([[a, b, 0, 0, 0, other] for a, b, other in [(0, 1, 1), (0, 1, 3), (1, 1, 0)]])
    falling = np.array([[1.0, 0.0]] * 3)
    assert evaluate_claim(rising, rows, falling).holds.tolist() == [False, True, True]
    assert evaluate_claim(rising, rows, falling[:, ::-1]).holds.all()
    assert Region.of(DOMAIN).doubled((0,)).copies(rows)[1][:, 0].tolist() == [1, 3, 0]


def test_a_nan_output_breaks_a_claim():
    (claim,) = parse_claims("y >= 0", NAMES)
    assert not evaluate_claim(claim, ROWS[:1], np.array([[np.nan]])).holds[0]


def test_the_distance_falls_as_either_part_nears_a_violation(device):
    (claim,) = parse_claims("y >= 0", NAMES, "a >= 2")
    rows = np.array([[a, 0, 0, 0, 0] for a in (0, 1, 1, 2)], np.float32)
    outputs = np.array([[9], [9], [5], [-1]], np.float32)
    holds, distance = map(device.fetch, evaluate_claim(claim, *map(device.put, (rows, outputs))))
    assert holds.tolist() == [True, True, True, False]
    assert (np.diff(distance) < 0).all()


def test_a_region_narrows_to_what_a_condition_admits():
    formula = parse_condition("a > 0.5 && net_income < 5 && home != 'OWN' && a + b < 3", NAMES)
    region, rest = Region.of(DOMAIN).narrowed(formula)
    admitted = region.contains(ROWS) & evaluate(rest, ROWS).holds
    assert (admitted == evaluate(formula, ROWS).holds).all()
    assert region.low[0] == 1
