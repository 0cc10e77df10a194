"""Linear models and MLPs on continuous columns, against the library on a fine grid."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline, make_union
from verification.pipelines.loans import MLP, Function, verify

import fuzzer

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
GRID = pd.DataFrame(itertools.product(np.linspace(0, 4, 201), repeat=2), columns=["a", "b"])
ROWS = GRID.sample(200, random_state=0)
HILL = 3 * np.log1p(ROWS.a) - ROWS.a + ROWS.b / 2
THIRDS = pd.qcut(HILL, 3, labels=False)
BOX = {"spec": None, "range": (0, 4)}


def both(last):
    return make_pipeline(make_union(Function(np.log1p), "passthrough"), last)


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (both(linear_model.LinearRegression()), HILL),
        (MLPRegressor(hidden_layer_sizes=(8, 4), **MLP), HILL),
        pytest.param(linear_model.PoissonRegressor(), HILL, marks=pytest.mark.slow),
        pytest.param(both(linear_model.LogisticRegression()), THIRDS, marks=pytest.mark.slow),
        pytest.param(MLPClassifier((5,), "logistic", **MLP), THIRDS, marks=pytest.mark.slow),
    ],
)
def test_bounds_hold_on_the_grid_and_are_nearly_attained(model, labels):
    model.fit(ROWS, labels)
    rows = GRID.query("a + b <= 5")
    name = "y[1]" if labels is THIRDS else "y"
    y = model.predict_proba(rows)[:, 1] if labels is THIRDS else model.predict(rows)
    for sign, most in (("", y.max()), ("-", -y.min())):
        for room, verdict in ((0.02, "holds"), (-1e-9, "violated")):
            found = verify(model, f"a + b <= 5 => {sign}{name} <= {most + room}", **BOX)
            assert (found.verdict, found.fault) == (verdict, False)


def test_a_linear_model_is_monotone_only_as_far_as_its_features_agree():
    plain = linear_model.LogisticRegression().fit(ROWS, HILL > 2)
    assert verify(plain, "increasing(y, b)", **BOX).verdict == "holds"
    assert verify(plain, "decreasing(y, b)", **BOX).verdict == "violated"
    assert verify(plain, "independent(class, b)", **BOX).verdict == "violated"
    hill = both(linear_model.LinearRegression()).fit(ROWS, HILL)
    assert verify(hill, "a <= 2.01 => increasing(y, a)", **BOX).verdict == "violated"


def test_float32_rounding_that_breaks_a_rule_of_real_numbers_is_not_proved_away():
    rows = ROWS.astype(np.float32)
    model = linear_model.LinearRegression().fit(rows, rows.a)
    model.coef_, model.intercept_ = np.float32([1, 0]), np.float32(1e4)
    corners = pd.DataFrame({"a": [0, 7e-4], "b": 0.5}, dtype=np.float32)
    assert model.predict(corners).max() > np.float64(10000.0008)
    assert verify(model, "y <= 10000.0008", None, seeds=corners).verdict == "violated"


def test_columns_without_limits_are_bounded_by_the_condition():
    model = linear_model.LinearRegression().fit(ROWS, 2 * ROWS.a + ROWS.b)
    spec = {"input": [{"name": "a"}, {"name": "b"}]}
    assert verify(model, "a >= 1 && b >= 1 => y >= 2.999", spec).verdict == "holds"
    assert verify(model, "a >= 1 && b >= 1 => y >= 3.001", spec).verdict == "violated"
    assert (
        verify(model, "a == 3 * b && 0 <= a <= 2 && 0 <= b <= 1 => y <= 4.6", spec).verdict
        == "violated"
    )


def test_probabilities_of_another_shape_are_refused():
    model = linear_model.SGDClassifier(loss="modified_huber").fit(ROWS, HILL > 2)
    with pytest.raises(fuzzer.InputError, match="SGDClassifier makes its probabilities"):
        verify(model, extremes=True, **BOX)
