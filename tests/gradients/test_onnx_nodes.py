"""Every node test that the onnx package ships has the right gradient, or is refused by name."""

import re
import warnings
from copy import deepcopy

import numpy as np
import onnx
import pytest
from gradients.checking import check_slopes, check_values, float_results, opened
from gradients.test_onnx_rules import SMOOTH
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from verification.soundness.test_onnx_nodes import IR, newest_opset

from fuzzer.gradients import NoGradient
from fuzzer.targets.onnx.gradients import standard

SKIPPED = re.compile("uantize|round|_sign|cast|large_number|attention.*(expanded|scaled)")
"""Finite differences miss a slope that passes straight through, or that float32 cannot resolve."""


def subject_of(case):
    """Its first float32 input varies, and the others are weights. None if it cannot be run."""
    model, graph, (inputs, _) = case.model, case.model.graph, case.data_sets[0]
    if not all(isinstance(each, np.ndarray | np.generic) for each in inputs):
        return None
    given = {value.name: np.asarray(each) for value, each in zip(graph.input, inputs, strict=True)}
    name = next((n for n, v in given.items() if v.dtype == np.float32 and 0 < v.size < 9999), None)
    gives_arrays = all(each.type.HasField("tensor_type") for each in graph.output)
    if name is None or SKIPPED.search(case.name) or not gives_arrays:
        return None
    x = np.nan_to_num(given.pop(name), posinf=9, neginf=-9)
    x = np.asarray(x + np.random.default_rng(0).uniform(0.02, 0.2, x.shape) * 0.4, np.float32)
    model.ir_version = IR
    for opset in model.opset_import:
        opset.version = min(opset.version, newest_opset())
    graph.initializer.extend(numpy_helper.from_array(v, key) for key, v in given.items())
    kept = [onnx.ValueInfoProto.FromString(v.SerializeToString()) for v in graph.input]
    del graph.input[:]
    graph.input.extend(value for value in kept if value.name == name)
    try:
        results = float_results(target := opened(model), {name: x})
    except Exception:
        return None
    is_tame = results and all(abs(each).max(initial=0) < 1e3 for each in results.values())
    return (target, {name: x}) if is_tame else None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_each_has_the_runtimes_slopes_or_is_refused_by_name():
    with warnings.catch_warnings(action="ignore"):
        cases = deepcopy(collect_testcases(None))
    passed, wrong = set(), {}
    for case in cases:
        if not (subject := subject_of(case)):
            continue
        try:
            check_values(*subject)
            check_slopes(*subject)
            passed |= {node.op_type for node in case.model.graph.node}
        except NoGradient as error:
            if "does not fit" in str(error):
                wrong[case.name] = str(error)
        except AssertionError as error:
            wrong[case.name] = " ".join(str(error).split())[:200]
    assert not wrong
    passed |= {kind for kind, *_ in SMOOTH}
    assert {*standard.RULES, *standard.FORMS} - passed == {"Round", "Sign"}
