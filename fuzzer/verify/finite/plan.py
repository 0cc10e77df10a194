"""A rule for each operation of a model, checked against what its runtime computes."""

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from fuzzer.graph import Graph, Op, forms
from fuzzer.graph.forms import Form, HasForms, Native, NoForm, Unsupported
from fuzzer.targets.model import Model
from fuzzer.verify.finite import cellwise, fused
from fuzzer.verify.finite.bounds import Bounds, Known, Precision, Rule
from fuzzer.verify.finite.layers import LoweredOp
from fuzzer.verify.finite.selection import Selection, Test
from fuzzer.verify.finite.shifts import Shifts
from fuzzer.verify.networks.rules import data_operands

Values = Mapping[str, np.ndarray]


class Points(dict[str, Bounds]):
    """Bounds that hold just the values of one run, made as they are asked for."""

    def __init__(self, values: Values, computed: Container[str] = ()) -> None:
        """A `computed` tensor may have had more bits inside the run than it came out with."""
        self._values, self._computed = values, computed

    def __missing__(self, tensor: str) -> Bounds:
        values = self._values[tensor]
        precision = Precision(values.dtype)
        is_rounded = precision.is_float and tensor in self._computed
        self[tensor] = precision.exactly(values).widened(2 * precision.unit * is_rounded)
        return self[tensor]


class Plan:
    def __init__(self, model: Model, graph: Graph, runs: Sequence[Values]) -> None:
        """Each run holds every tensor, for one input."""
        assert isinstance(model.target, HasForms)
        self._target, self._graph, self._values = model.target, graph, runs[0]
        self._shifts = Shifts(graph, self._values)
        self._cellwise: dict[str, tuple[Op, Rule]] = {}
        self._tests: dict[str, Test] = {}
        self.rules: dict[Op, Rule] = {}
        self.refusals: dict[Op, str] = {}
        """For each operation without a rule, a text that completes 'it ...'."""
        self.ops = [op for op in graph.active_ops if op.outputs[0] not in graph.inputs.values()]
        unsteady = graph.downstream(_unsteady(graph, runs))
        points = [Points(run, graph.varying) for run in runs]
        for op in self.ops:
            try:
                if op.kind == "random":
                    raise Unsupported("is random")
                if not unsteady.isdisjoint(op.inputs):
                    raise Unsupported("reads a value that changes from one call to the next")
                rule = self._rule(op)
                for run, known in zip(runs, points, strict=True):
                    _check(rule(known), [run.get(tensor) for tensor in op.outputs])
                self.rules[op] = rule
            except Exception as error:  # A runtime may also fail to run an operation alone.
                is_refusal = isinstance(error, Unsupported)
                self.refusals[op] = str(error) if is_refusal else "could not be read"
                # Even the shape of its result may depend on the input.
                unsteady |= graph.downstream(op.outputs) - graph.varying
                self._cellwise.pop(op.outputs[0], None)
                self._tests.pop(op.outputs[0], None)

    def _rule(self, op: Op) -> Rule:
        values, graph = self._values, self._graph
        if any(t not in values or values[t].dtype.kind == "c" for t in (*op.inputs, op.outputs[0])):
            raise Unsupported("works on something other than arrays of real numbers")
        form = self._form(op)
        if op.kind == "IdentityN":  # TensorFlow wraps a function with its own gradient in one.
            return lambda known: [known[tensor] for tensor in op.inputs]
        others = (t for t in op.outputs[1:] if graph.consumers[t] or t in graph.outputs.values())
        if not isinstance(form, forms.Move) and any(others):
            raise Unsupported("gives a second result, such as positions, which is used")
        native = self._target.native(op)
        if op.kind == "where":
            rule = self._selection(op, native)
        elif form is None or isinstance(form, forms.Cellwise):
            rule = self._without_weights(op, form, native)
        else:
            rule = self._with_weights(op, form)
        self._shifts.note(op, form)
        precision, result = Precision(values[op.outputs[0]].dtype), op.outputs[0]

        def finished(known: Known) -> list[Bounds]:
            first, *rest = rule(known)
            first = self._shifts.tightened(result, first, known, precision)
            return [
                bounds.spread(values[tensor].shape)
                for tensor, bounds in zip(op.outputs, (first, *rest), strict=False)
            ]

        if isinstance(rule, _CellByCell | Selection):
            self._cellwise[result] = op, finished
        return finished

    def _form(self, op: Op) -> Form | None:
        try:
            return self._target.form(op, self._values)
        except NoForm:  # Any other refusal by a target is final.
            return None

    def _selection(self, op: Op, native: Native) -> Rule:
        condition, result = self._values[op.inputs[0]], self._values[op.outputs[0]]
        if native.name == "select" and condition.ndim not in (0, result.ndim):
            raise Unsupported("chooses whole rows")
        test = self._tests.get(op.inputs[0])
        return Selection(op, Precision(result.dtype), test, self._cellwise)

    def _without_weights(self, op: Op, form: forms.Cellwise | None, native: Native) -> Rule:
        operands, result = [self._values[t] for t in op.inputs], self._values[op.outputs[0]]
        kind = form.name if form else op.kind
        function = cellwise.cellwise_rule(kind, native)
        if kind == "mul" and self._are_same(*op.inputs):
            function = cellwise.square
        elif kind == "pow" and Precision(result.dtype).is_float:
            is_fixed = op.inputs[1] not in self._graph.varying
            function = partial(cellwise.power, operands[1].astype(float) if is_fixed else None)
        elif kind == "compare" and (relation := cellwise.RELATIONS.get(native.name)):
            more, less = op.inputs if ">" in relation else op.inputs[::-1]
            first, second = (Precision(self._values[t].dtype) for t in (more, less))
            if first.is_float and second.is_float:
                is_exact = all(map(self._shifts.has_one_value, op.inputs))
                error = 0.0 if is_exact else 2 * (first.unit + second.unit)
                self._tests[op.outputs[0]] = Test(more, less, (first, second), error)
        if function:
            return _CellByCell(function, kind, op.inputs, self._values, result)
        if function := fused.fused_rule(kind, native, operands, result):
            return _whole(function, op.inputs, Precision(result.dtype))
        raise NoForm

    def _with_weights(self, op: Op, form: Form) -> Rule:
        values, varying, result = self._values, self._graph.varying, self._values[op.outputs[0]]
        data = [op.inputs[place] for place in data_operands(form, len(op.inputs))]
        weights = list(op.inputs)
        for tensor in data:
            weights.remove(tensor)
        if not varying.isdisjoint(weights):
            raise Unsupported("has weights or positions that depend on the input")
        if isinstance(form, forms.Leaky):
            leaky = partial(cellwise.leaky, np.float64(form.slope))
            return _CellByCell(leaky, "leaky", data, values, result)
        if isinstance(form, forms.Clip):
            precision = Precision(result.dtype)
            low, high = (
                precision.held(limit, np.isinf(limit.low))
                for limit in (Bounds.of(form.low, form.low), Bounds.of(form.high, form.high))
            )
            clip = partial(cellwise.clip, low=low, high=high)
            return _CellByCell(clip, "clip", data, values, result)
        if isinstance(form, forms.Contract):
            if varying.issuperset(data):
                return _whole(partial(fused.contract, form), op.inputs, Precision(result.dtype))
            data = [tensor for tensor in data if tensor in varying]
        lowered = LoweredOp(op, form, data, values)
        if lowered.copies:
            self._shifts.note_copy(op.outputs[0], *lowered.copies)
        return lowered

    def _are_same(self, left: str, right: str) -> bool:
        (one, cells), (other, places) = map(self._shifts.origin, (left, right))
        return one == other and np.array_equal(cells, places)


class _CellByCell:
    def __init__(
        self,
        function: cellwise.Cellwise,
        kind: str,
        operands: Sequence[str],
        values: Values,
        result: np.ndarray,
    ) -> None:
        self._function, self._precision = function, Precision(result.dtype)
        self._carries_masks = kind in cellwise.MASK_CARRIERS
        self._takes_masks = self._carries_masks or kind in ("exp", "compare")
        # An operand of another dtype is cast first: to the result's, or to its fellow's.
        dtypes = {values[t].dtype for t in operands} if kind == "compare" else {result.dtype}
        casts = [each for each in map(Precision, dtypes) if each.is_float]
        self._operands = [(t, [c for c in casts if c.dtype != values[t].dtype]) for t in operands]

    def __call__(self, known: Known) -> list[Bounds]:
        operands, masks, unproved = [], np.array(False), np.array(False)
        for tensor, casts in self._operands:
            bounds = known[tensor]
            is_mask = np.isinf(bounds.low)
            for precision in casts:
                bounds = precision.held(bounds, is_mask)
            operands.append(bounds)
            masks, unproved = masks | is_mask, unproved | np.isnan(bounds.low)
        result = self._function(self._precision, *operands)
        result = result.provided(~unproved if self._takes_masks else ~(unproved | masks))
        return [self._precision.held(result, masks & self._carries_masks & np.isinf(result.low))]


def _whole(function: fused.Fused, operands: Sequence[str], precision: Precision) -> Rule:
    def rule(known: Known) -> list[Bounds]:
        given = [known[tensor] for tensor in operands]
        result = function(precision, *given).provided(all(each.is_proved for each in given))
        return [precision.held(result)]

    return rule


def _check(results: Sequence[Bounds], real: Sequence[np.ndarray | None]) -> None:
    for bounds, values in zip(results, real, strict=False):
        found = np.asarray(values, np.float64)
        if not ((bounds.low <= found) & (found <= bounds.high) | np.isnan(bounds.low)).all():
            raise Unsupported("gives other values in its runtime than its rule allows")


def _unsteady(graph: Graph, runs: Sequence[Values]) -> Iterable[str]:
    """What passes for a constant, and yet differs between runs: state, or unlisted noise."""
    for tensor, values in runs[0].items():
        others = (run[tensor].tobytes() for run in runs[1:])
        if tensor not in graph.varying and any(each != values.tobytes() for each in others):
            yield tensor
    for op in graph.ops:  # Such as `full_like`, with a fill that is computed.
        if op.kind == "shape" and not graph.varying.isdisjoint(op.inputs[1:]):
            yield from op.outputs
