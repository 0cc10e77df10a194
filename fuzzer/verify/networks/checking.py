"""Hold each operation's rule against its runtime, by itself and on operands of every kind."""

from collections.abc import Mapping, Sequence

import numpy as np

from fuzzer.graph import Op, TensorInfo
from fuzzer.graph.forms import Form, Unsupported
from fuzzer.graph.rounding import CURVE_ERROR
from fuzzer.verify.networks import curves
from fuzzer.verify.networks.builder import MOST_CELLS, Builder, Tensor
from fuzzer.verify.networks.network import MAX, Affine, Network
from fuzzer.verify.networks.relaxations import UNIT
from fuzzer.verify.networks.rules import apply_rule, data_operands
from fuzzer.verify.trace import Trace

DIFFERS = "gives other values in its runtime than its rule allows"
_PROBABILITY_ROOM = 1e-2, 1e-7
_NEAR_OVERFLOW, _FLUSHED = 1e30, 1e-30


def lower_alone(
    op: Op, form: Form, data: Sequence[str], values: Mapping[str, np.ndarray], like: np.ndarray
) -> tuple[Network, list[np.ndarray]]:
    """One operation as a network whose inputs are the `data` operands, and its results' cells."""
    tensors, start = {}, 1
    for name in data:
        tensors[name] = Tensor(start + np.arange(values[name].size).reshape(values[name].shape))
        start += values[name].size
    if start > MOST_CELLS:
        raise Unsupported(f"reads over {MOST_CELLS:,} values")
    build = Builder(Network(start - 1, ()))
    operands = [tensors.get(name, values[name]) for name in op.inputs]
    results = list(map(build.cells, apply_rule(build, form, operands, like)))
    return build.network(), results


def check_rule(trace: Trace, op: Op, form: Form) -> None:
    """Raises `Unsupported` unless the two agree within the rounding that proofs allow for."""
    read = dict.fromkeys(op.inputs[place] for place in data_operands(form, len(op.inputs)))
    data = [name for name in read if name in trace.graph.varying]
    ops = trace.graph.leading_to(op.outputs, data)  # A form may stand for several.
    network, results = lower_alone(op, form, data, trace.values, trace.values[op.outputs[0]])
    probes = trace.probes(data)
    rows = [each.reshape(len(each), -1) for each in probes.values()]
    own, room = _values_and_errors(network, np.concatenate(rows, axis=1))
    for cells, real in zip(results, _results(trace, ops, probes), strict=False):
        if real.shape[1:] != cells.shape:
            raise Unsupported(DIFFERS)
        error = room[:, cells]
        if not ((abs(real - own[:, cells]) <= error) | (error > _NEAR_OVERFLOW * UNIT)).all():
            raise Unsupported(DIFFERS)


def check_softmax(trace: Trace, op: Op) -> None:
    """It must be over all of its operand. It may stand for several operations as written."""
    logits = op.inputs[0]
    ops = trace.graph.leading_to(op.outputs, [logits])
    if ops == (op,):
        (given := trace.native(op).attributes).dismiss("axis", "dim")
        given.require_all_read()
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
    """Of the last operation, each with one row per probe."""
    runs = [trace.run(ops, each) for each in trace.each_probe(probes)]
    return [np.array([run[name] for run in runs]) for name in ops[-1].outputs if name in runs[0]]


def _values_and_errors(network: Network, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every cell in float64, and how far from that a float32 runtime may be."""
    values, errors = np.zeros((2, len(points), network.size))
    values[:, network.input_cells] = points
    errors[:, network.input_cells] = UNIT * np.abs(values[:, network.input_cells])  # A cast.
    for layer, cells in network.spans():
        if isinstance(layer, Affine):
            growth = 2 * UNIT * (layer.reads.shape[1] + layer.roundings + 1)
            values[:, cells] = _products(layer, layer.kernels, values) + layer.bias.ravel()
            errors[:, cells] = _products(layer, abs(layer.kernels), errors + growth * abs(values))
            errors[:, cells] += growth * layer.constants.ravel() + _FLUSHED
        elif layer.kind == MAX:
            for each in values, errors:
                each[:, cells] = np.maximum(each[:, layer.left], each[:, layer.right])
        else:
            operands = values[:, layer.left]
            values[:, cells] = curves.EXACT[layer.kind](operands)
            errors[:, cells] = errors[:, layer.left].clip(0, UNIT) + CURVE_ERROR
    return values, errors


def _products(layer: Affine, kernels: np.ndarray, cells: np.ndarray) -> np.ndarray:
    groups, width, taps = kernels.shape
    read = cells.take(layer.reads, axis=1).reshape(-1, groups, taps)
    if width == 1:
        return (read * kernels[:, 0]).sum(axis=2).reshape(len(cells), -1)
    return (read.swapaxes(0, 1) @ kernels.mT).swapaxes(0, 1).reshape(len(cells), -1)
