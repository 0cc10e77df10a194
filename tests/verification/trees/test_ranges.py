"""Ranges against trying every input."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from fuzzer import verify
from fuzzer.reporting.verification.text import verification_text


def inside(found, rows, labels):
    held = np.ones(len(rows), bool)
    for values, (name, ends) in zip(rows.T, found.box.items(), strict=True):
        if name == "colour" and labels:
            held &= np.isin(values, [labels.index(each) for each in ends])
        else:
            gaps = np.isnan(values) & (name in found.missing)
            held &= (values >= ends[0]) & (values <= ends[1]) | gaps
    return held


@pytest.mark.parametrize("kind", ["xgboost", "lightgbm-zero", "tree"])
@pytest.mark.parametrize("quantile", [0.03, 0.3])
def test_the_boxes_are_tight_and_hold_every_violation(subjects, kind, quantile):
    context = subjects(kind)
    rows, outputs = context.rows[context.rows[:, 1] >= 1], context.outputs[context.rows[:, 1] >= 1]
    limit = np.quantile(outputs, quantile, method="lower")
    asked = {"spec": context.spec, "property": f"y > {limit}", "threads": 1}
    result = verify(context.model, condition="b >= 1", ranges=True, **asked)
    violates = outputs[:, 0] <= limit
    held = [inside(box, rows, context.spec["input"][3].get("values")) for box in result.ranges]
    assert np.any(held, axis=0)[violates].all()
    for box, own in zip(result.ranges, held, strict=True):
        assert rows[own & violates, 0].min() == box.box["a"][0]
        assert rows[own & violates, 1].max() == box.box["b"][1]
        assert box.share == pytest.approx(violates[own].mean(), abs=0.2)
    assert result.suggestions
    for added in result.suggestions:
        condition = f"b >= 1 && {added.condition}"
        assert verify(context.model, condition=condition, **asked).verdict == "holds"
    assert result.ranges[0].condition in verification_text(result)


def test_two_islands_of_floats_get_a_box_each():
    rows = np.random.default_rng(0).random((4000, 2))
    is_island = (rows < 0.2).all(axis=1) | (rows > 0.7).all(axis=1)
    spec = {"input": [{"name": f"side {n}", "lower": 0, "upper": 1} for n in "ab"]}
    model = DecisionTreeRegressor().fit(rows, is_island)
    result = verify(model, spec=spec, property="y < 0.5", ranges=True)
    boxes = [list(each.box.values()) for each in result.ranges]
    assert np.array(boxes) == pytest.approx(np.array([[[0.7, 1]] * 2, [[0, 0.2]] * 2]), abs=0.011)
    assert min(each.share for each in result.ranges) > 0.85
    assert "`side a`" in result.suggestions[0].condition


def test_a_two_copy_property_is_proved_outside_its_ranges(subjects):
    context = subjects("tree")
    asked = {"spec": context.spec, "property": "increasing(y, a)", "timeout": 20}
    result = verify(context.model, ranges=True, **asked)
    outside = " && ".join(f"!({each.condition})" for each in result.ranges)
    assert verify(context.model, condition=outside, **asked).verdict == "holds"
