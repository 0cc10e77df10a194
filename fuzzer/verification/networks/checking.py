"""Checks each operation's rule against its runtime, by itself and on operands of every kind."""

from collections.abc import Mapping, Sequence

import numpy as np

from fuzzer.graph import Op, TensorInfo
from fuzzer.graph.forms import Form, RuleMismatch, Unsupported
from fuzzer.verification.networks.bounds import Bounder
from fuzzer.verification.networks.regions import Regions
from fuzzer.verification.networks.relaxations import LARGEST_NOISE
from fuzzer.verification.networks.rules import data_operands, lower_alone
from fuzzer.verification.trace import Trace

_PROBABILITY_ROOM = 1e-2, 1e-7


def check_rule(trace: Trace, op: Op, form: Form) -> None:
    """Raises `Unsupported` unless the two agree within the rounding that proofs allow for."""
    read = dict.fromkeys(op.inputs[place] for place in data_operands(form, len(op.inputs)))
    data = [name for name in read if name in trace.graph.varying]
    ops = trace.graph.leading_to(op.outputs, data)  # A form may stand for several.
    network, results = lower_alone(op, form, data, trace.values, trace.values[op.outputs[0]])
    probes = trace.probes(data)
    points = np.concatenate([each.reshape(len(each), -1) for each in probes.values()], axis=1)
    known = Bounder(network).intervals(Regions.boxes(points, points))
    for neurons, real in zip(results, _results(trace, ops, probes), strict=False):
        if real.shape[1:] != neurons.shape:
            raise RuleMismatch
        is_inside = (known.low[:, neurons] <= real) & (real <= known.high[:, neurons])
        # Nothing is proved where a value may overflow, or be no number.
        if not is_inside.all(where=known.noise[:, neurons] < LARGEST_NOISE):
            raise RuleMismatch


def check_softmax(trace: Trace, op: Op) -> None:
    """Check that a softmax is over all of its operand. It may stand for several operations."""
    logits = op.inputs[0]
    ops = trace.graph.leading_to(op.outputs, [logits])
    probes = trace.probes([logits])
    if not TensorInfo(probes[logits].dtype, ()).is_float:
        raise Unsupported("is of whole numbers")
    real = _results(trace, ops, probes)[0].reshape(len(probes[logits]), -1).astype(np.float64)
    scores = probes[logits].reshape(len(real), -1).astype(np.float64)
    shares = np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
    real = np.exp(real) if op.kind == "log_softmax" else real
    if real.shape != shares.shape or not np.allclose(real, shares, *_PROBABILITY_ROOM):
        raise Unsupported("is not taken over all the values of its operand")


def _results(trace: Trace, ops: Sequence[Op], probes: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Give the last operation's results, each with one row per probe."""
    runs = [trace.run(ops, each) for each in trace.each_probe(probes)]
    return [np.array([run[name] for run in runs]) for name in ops[-1].outputs if name in runs[0]]
