"""Lowers a model's neutral graph to a `Network`, and checks that against the real runtime."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph import Op
from fuzzer.graph.forms import Optimises, Unsupported
from fuzzer.targets.model import Model
from fuzzer.verification.networks.bounds import Bounder
from fuzzer.verification.networks.builder import Builder, Tensor
from fuzzer.verification.networks.checking import check_rule, check_softmax
from fuzzer.verification.networks.evaluation import evaluate
from fuzzer.verification.networks.network import Network
from fuzzer.verification.networks.planning import LOGITS, SOFTMAXES, Plan, plan_for, refusing
from fuzzer.verification.networks.pruning import pruned
from fuzzer.verification.networks.regions import Regions
from fuzzer.verification.networks.rules import apply_rule, data_operands
from fuzzer.verification.served import rewritten
from fuzzer.verification.trace import Trace
from mutators.device import Batch

_ROWS_COMPARED = 8
_PROBABILITY_ROOM = 1e-2
_CHECKED: deque[object] = deque(maxlen=256)
"""The files that have passed in this process. One is often asked about many properties."""


@dataclass(frozen=True, eq=False)
class Lowered:
    model: Model
    network: Network
    outputs: Mapping[str, np.ndarray]
    """The neurons of each output, flattened."""
    softmaxed: Mapping[str, bool]
    """The outputs whose neurons are the logits of a final softmax, and whether it is in logs."""
    example: Batch
    """One row, whose inputs come in the network's order."""
    units: np.ndarray | float = 1.0
    """Per input neuron: the network takes the model's value times this."""

    def rows(self, batch: Batch) -> np.ndarray:
        parts = [np.asarray(batch[name], np.float64) for name in self.example]
        return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1) * self.units

    def batch(self, rows: np.ndarray) -> Batch:
        ends = np.cumsum([each.size for each in self.example.values()])
        parts = zip(
            self.example.items(), np.split(rows / self.units, ends[:-1], axis=1), strict=True
        )
        return {
            name: np.ascontiguousarray(part, like.dtype).reshape(len(rows), *like.shape[1:])
            for (name, like), part in parts
        }

    def held(self, row: np.ndarray) -> np.ndarray:
        """The nearest row that the model's dtypes hold."""
        is_whole = [np.full(v.size, v.dtype.kind != "f") for v in self.example.values()]
        return self.rows(self.batch(np.where(np.concatenate(is_whole), np.rint(row), row)[None]))[0]

    def predict(self, row: np.ndarray) -> Batch:
        """The real runtime's outputs for one flat row alone."""
        found = self.model.predict(self.batch(row[None]))
        return {name: np.asarray(found[name], np.float64).ravel() for name in self.outputs}


def lower(
    model: Model, samples: Batch, outputs: Sequence[str], units: np.ndarray | float = 1.0
) -> Lowered:
    """Lower the part of the model that computes those outputs, and check it around the samples."""
    example = {name: np.asarray(rows[:1]) for name, rows in samples.items()}
    with refusing(model, "it"):
        trace = Trace(model, samples)
        if narrow := [n for n, row in example.items() if row.dtype.name.endswith("float16")]:
            raise Unsupported(f"takes {narrow[0]!r} in 16 bits")
    values = trace.values
    network = Network(sum(each.size for each in example.values()), ())
    build, tensors, start = Builder(network), {}, 1
    softmaxed: dict[str, bool] = {}
    for name, row in example.items():
        tensor = model.graph.inputs[name]
        own = start + np.arange(row.size).reshape(values[tensor].shape)
        tensors[tensor] = build.rescale(
            Tensor(own), 1 / np.broadcast_to(units, network.inputs)[own - 1]
        )
        start += row.size
    ends = {name: model.graph.outputs[name] for name in outputs}
    plan = plan_for(trace, set(ends.values()))
    uses = Counter(op.inputs[n] for op, form in plan for n in data_operands(form, len(op.inputs)))
    for op, form in plan:
        operands = [tensors.get(name, values[name]) for name in op.inputs]
        with refusing(model, trace.label(op)):
            results = apply_rule(build, form, operands, values[op.outputs[0]])
            if op.kind == "cast" and not np.can_cast(
                values[op.inputs[0]], values[op.outputs[0]].dtype
            ):
                # A sum of one term, which has the allowance for one rounding.
                results = [build.weighted_sum(build.neurons(results[0])[..., None], 1.0)]
            if form is LOGITS or op.inputs[0] in softmaxed:
                is_log = op.kind.startswith("log") or softmaxed.get(op.inputs[0], False)
                softmaxed |= dict.fromkeys(op.outputs, is_log)
                if values[op.outputs[0]].size != values[op.inputs[0]].size:
                    raise Unsupported("repeats the results of a softmax")
            for name, result in zip(op.outputs, results, strict=False):
                # What one reader folded into a layer would be a second copy of it for the others.
                tensors[name] = Tensor(build.neurons(result)) if uses[name] > 1 else result
    _check(trace, plan)
    neurons = {
        name: build.neurons(tensors.get(tensor) or build.constant(values[tensor])).ravel()
        for name, tensor in ends.items()
    }
    network, neurons = pruned(build.network(), neurons)
    if not network.layers:  # The kernels find the inputs' end by the first layer's start.
        build = Builder(network)
        build.neurons(build.add(Tensor(np.ones(1, int))))
        network = build.network()
    ordered = {name: softmaxed[tensor] for name, tensor in ends.items() if tensor in softmaxed}
    lowered = Lowered(model, network, neurons, ordered, example, units)
    if outputs:
        _compare(lowered, samples)
    return lowered


def _check(trace: Trace, plan: Plan) -> None:
    """Check that the network stands for every call of the model, not only for the traced runs."""
    # A softmax may stand for several operations as they are written.
    parts = (trace.graph.leading_to(op.outputs, op.inputs) for op, _ in plan)
    ops = dict.fromkeys(op for part in parts for op in part)
    with refusing(trace.model, "it"):
        _refuse_first(trace, trace.doubts(ops).items())
        digest = trace.target.digest() if isinstance(trace.target, Optimises) else None
        shapes = tuple(trace.values[tensor].shape for tensor in trace.graph.inputs.values())
        if (key := (digest, shapes, tuple(op.outputs for op in ops))) in _CHECKED:
            return
        for op, form in plan:
            with refusing(trace.model, trace.label(op)):
                if form is not LOGITS:
                    check_rule(trace, op, form)
                elif op.kind in SOFTMAXES:  # Its logarithm only keeps the order.
                    check_softmax(trace, op)
        _refuse_first(trace, rewritten(trace, ops))
    if digest:
        _CHECKED.append(key)


def _refuse_first(trace: Trace, doubts: Iterable[tuple[Op, str]]) -> None:
    for op, why in doubts:
        with refusing(trace.model, trace.label(op)):
            raise Unsupported(why)


def _compare(lowered: Lowered, samples: Batch) -> None:
    """Check that the runtime's outputs lie within the bounds that are proved for single points."""
    given = np.nan_to_num(lowered.rows({n: v[:_ROWS_COMPARED] for n, v in samples.items()}))
    generator = np.random.default_rng(0)
    points = np.resize(given, (_ROWS_COMPARED, given.shape[1]))
    moved = points[_ROWS_COMPARED // 2 :]
    moved += generator.normal(size=moved.shape) * (given.std(axis=0) + 0.1 * (abs(moved) + 1))
    with np.errstate(invalid="ignore"):
        points = lowered.rows(lowered.batch(points))
    found = lowered.model.run(lowered.batch(points), lowered.outputs)
    for name, neurons in lowered.outputs.items():
        real = lowered.model.device.fetch(found[name]).reshape(len(points), -1).astype(np.float64)
        own = evaluate(lowered.network, points, neurons).astype(np.float64)
        is_log = lowered.softmaxed.get(name)
        real = np.exp(real) if is_log else real
        room = 1e-5 * np.abs(real).max() if is_log is None else _PROBABILITY_ROOM
        agree = np.isclose(own if is_log is None else _shares(own, own), real, 0, room)
        if not agree.all():
            low, high = Bounder(lowered.network).enclose(Regions.boxes(points, points), neurons)
            is_lost = np.isinf(low)  # A point that was moved may lie where the model gives NaN.
            if is_log is not None:
                low, high = _shares(low, high) - room, _shares(high, low) + room
            agree = (low <= real) & (real <= high) | is_lost
        if not agree.all():
            raise InputError(
                f"{lowered.model.name} cannot be verified: its output {name!r} differs between its "
                "runtime and the network that was read from it. It may be random, keep state, "
                "or take a softmax over only part of that output. `fuzz run` works on any model."
            )


@np.errstate(all="ignore")
def _shares(logits: np.ndarray, among: np.ndarray) -> np.ndarray:
    return np.exp(logits - np.logaddexp.reduce(among, axis=1, keepdims=True))
