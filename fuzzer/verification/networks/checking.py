"""Checks each operation's rule against its runtime, by itself and on operands of every kind."""

from collections.abc import Mapping, Sequence

import numpy as np

from fuzzer.graph import Op, TensorInfo
from fuzzer.graph.forms import Form, RuleMismatch, Softmax, Unsupported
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
    ops, probed = trace.graph.leading_to(op.outputs, data), data  # A form may stand for several.
    if isinstance(form, Softmax) and len(ops) > 1:
        # Under `vmap`, JAX takes the maximum of the logits before it transposes them.
        probed = [_rearranged_from(trace, data[0])]
        ops = trace.graph.leading_to(op.outputs, probed)
    network, results = lower_alone(op, form, data, trace.values, trace.values[op.outputs[0]])
    runs = [trace.run(ops, each) for each in trace.each_probe(trace.probes(probed))]
    points = np.array([np.concatenate([run[name].ravel() for name in data]) for run in runs])
    known = Bounder(network).intervals(Regions.boxes(points, points))
    for neurons, real in zip(results, _stacked(runs, ops[-1].outputs), strict=False):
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
    runs = [trace.run(ops, each) for each in trace.each_probe(probes)]
    real = _stacked(runs, ops[-1].outputs)[0].reshape(len(runs), -1).astype(np.float64)
    scores = probes[logits].reshape(len(real), -1).astype(np.float64)
    shares = np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
    real = np.exp(real) if op.kind == "log_softmax" else real
    if real.shape != shares.shape or not np.allclose(real, shares, *_PROBABILITY_ROOM):
        raise Unsupported("is not taken over all the values of its operand")


def _rearranged_from(trace: Trace, tensor: str) -> str:
    """Give the earliest tensor that holds the same values, in another shape or order."""
    op = trace.graph.producers.get(tensor)
    if op and op.kind == "reshape" and trace.values[op.inputs[0]].size == trace.values[tensor].size:
        return _rearranged_from(trace, op.inputs[0])
    return tensor


def _stacked(runs: Sequence[Mapping[str, np.ndarray]], tensors: Sequence[str]) -> list[np.ndarray]:
    """Give those of the tensors that the runs computed, each with one row per run."""
    return [np.array([run[name] for run in runs]) for name in tensors if name in runs[0]]
