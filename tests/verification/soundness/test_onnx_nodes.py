"""Every node test that the onnx package ships is bounded soundly, or refused by name."""

import copy
import re
import warnings
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from verification.soundness.judging import Subject, onnx_runtime

from fuzzer import InputError

NETWORKS = """Abs Add Atan AveragePool BatchNormalization Cast Clip Concat Conv DepthToSpace Div
    Dropout Einsum Expand Flatten Gather GatherElements GatherND Gelu Gemm GlobalAveragePool
    GlobalMaxPool Identity LeakyRelu LogSoftmax MatMul Max MaxPool Min Mul Neg PRelu Pad ReduceMax
    ReduceMean ReduceSum Relu Reshape Sigmoid Slice Softmax SpaceToDepth Split Squeeze Sub Sum Tanh
    Tile Transpose Unsqueeze""".split()  # noqa: SIM905
INTERVALS = """Acos ArgMax ArgMin Asin Atanh Ceil Cos Cosh Elu Erf Exp Floor Greater
    HardSigmoid HardSwish Less Log Mish Pow Reciprocal ReduceL1 ReduceL2 ReduceLogSumExp ReduceMin
    ReduceSumSquare Selu Sign Sin Sinh Softplus Softsign Sqrt Where""".split()  # noqa: SIM905
IR = 10
MISREAD = re.compile("other values|could not be read|differs between|which no rule reads")
"""A refusal that shows a wrong or incomplete rule, where the operation has one."""
NOT_FINITE = re.compile(
    "test_pow$|test_mvn_zero_variance_exp|test_reduce_log_sum_exp_float16_large"
)
"""The runtime gives a NaN or an infinity near these inputs, or on a probe, so nothing is known."""


@cache
def newest_opset():
    """That the runtime can load."""
    graph = "g (float x) => (float y) { y = Neg(x) }"
    for opset in range(onnx.defs.onnx_opset_version(), 0, -1):
        model = onnx.parser.parse_model(f'<ir_version: {IR}, opset_import: ["": {opset}]> {graph}')
        with suppress(Exception):
            onnxruntime.InferenceSession(model.SerializeToString())
            break
    return opset


def subject_of(case):
    """Its first float input varies, or else its first input. None if the runtime cannot run it."""
    model, graph, (inputs, _) = case.model, case.model.graph, case.data_sets[0]
    arrays = [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in inputs]
    if not all(isinstance(each, np.ndarray | np.generic) for each in arrays):
        return None
    given = {value.name: np.asarray(each) for value, each in zip(graph.input, arrays, strict=True)}
    numbers = [
        name for name, each in given.items() if each.dtype.char in "efdbhilBHIL?" and each.size
    ]
    if not numbers:
        return None
    name = max(numbers, key=lambda name: given[name].dtype.kind == "f")
    x = np.asarray(np.nan_to_num(given.pop(name), posinf=9, neginf=-9))
    if "Pool" in graph.node[0].op_type:  # Their attributes matter, and their 32 x 32 x 32 does not.
        x = x[(..., *[slice(13)] * (x.ndim - 2))]
        for output in graph.output:
            output.type.tensor_type.ClearField("shape")
    model.ir_version = IR
    for opset in model.opset_import:
        opset.version = min(opset.version, newest_opset())
    # The other inputs become weights, and that one gets a batch axis.
    given["shape of a row"] = np.array(x.shape, np.int64)
    with suppress(ValueError):  # onnx 1.18 cannot write an odd number of 4-bit weights.
        graph.initializer.extend(numpy_helper.from_array(v, key) for key, v in given.items())
    dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
    del graph.input[:]
    graph.input.append(helper.make_tensor_value_info("row", dtype, (1, x.size)))
    graph.node.insert(0, helper.make_node("Reshape", ["row", "shape of a row"], [name]))
    onnx.save(model, path := Path("node.onnx").resolve())
    try:
        onnx.shape_inference.infer_shapes(model)
        subject = Subject(
            path, x.reshape(1, -1), onnx_runtime(path), 2**-6 if x.dtype.kind == "f" else 1
        )
        subject.run(subject.x)
    except Exception:
        return None
    return subject


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_each_is_bounded_soundly_or_refused_by_name():
    with warnings.catch_warnings(action="ignore"):
        cases = copy.deepcopy(collect_testcases(None))
    bounded, misread = defaultdict(set), []
    for case in cases:
        kinds = {node.op_type for node in case.model.graph.node}
        # At a variance of 0, linear bounds on its root are sound, but not tight.
        if "zero_variance_exp" in case.name or (subject := subject_of(case)) is None:
            continue
        try:
            names = list(subject.model.graph.outputs)
        except InputError as error:
            assert re.search(
                "no numeric output|raised an error|No corresponding Numpy", str(error)
            ), case.name
            continue
        if not names:  # Such as float8.
            assert "has no output that can be read" in subject.check_intervals()[1]
            continue
        if NOT_FINITE.match(case.name):
            assert subject.check_intervals()[1], case.name
            continue
        try:
            subject.check_network(names)
            bounded["networks"] |= kinds
            refusal = ""
        except InputError as error:
            refusal = str(error)
            assert re.search(r"cannot be verified: (\w+( #\d)? in |it takes)", refusal), case.name
        outputs, doubt = subject.check_intervals()
        bounded["intervals"] |= kinds if outputs else set()
        assert outputs or re.match(r"\w+( #\d)? in |the (in|out)put |model is random", doubt), (
            case.name
        )
        misread += [(case.name, reason) for reason in (refusal, doubt) if MISREAD.search(reason)]
    assert not misread
    assert not set(NETWORKS) - bounded["networks"]
    assert not {*NETWORKS, *INTERVALS} - bounded["intervals"]
