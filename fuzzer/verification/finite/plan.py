"""A rule for each operation of a model, checked against what its runtime computes."""

from collections import ChainMap
from collections.abc import Container, Sequence
from functools import partial

import numpy as np

from fuzzer.errors import reason
from fuzzer.graph import Op, forms
from fuzzer.graph.forms import Form, Native, NoForm, RuleMismatch, Unsupported
from fuzzer.verification.finite import elementwise, fused
from fuzzer.verification.finite.bounds import Bounds, Known, Precision, Rule
from fuzzer.verification.finite.layers import LoweredOp
from fuzzer.verification.finite.lookups import TableLookup
from fuzzer.verification.finite.selection import Selection, Test
from fuzzer.verification.finite.shifts import Shifts
from fuzzer.verification.finite.spreads import Spreads
from fuzzer.verification.networks.rules import data_operands
from fuzzer.verification.served import objections, rewrites_of
from fuzzer.verification.trace import Trace, Values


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
    def __init__(self, trace: Trace) -> None:
        self._trace, self._graph, self._values = trace, trace.graph, trace.values
        graph, self._shifts = self._graph, Shifts(self._graph, self._values)
        self._elementwise: dict[str, tuple[Op, Rule]] = {}
        self._tests: dict[str, Test] = {}
        self.rules: dict[Op, Rule] = {}
        self.ops = dict.fromkeys(
            op for op in graph.active_ops if op.outputs[0] not in graph.inputs.values()
        )
        self.lookups = {op: each for op in self.ops if (each := TableLookup.of(op, trace))}
        steerable = {*self.lookups, *filter(self._is_attention, self.ops)}
        rewrites = rewrites_of(trace, self.ops)
        self._spreads = Spreads(graph, self._values, {op for each in rewrites for op in each.ops})
        self.refusals = dict(objections(trace, rewrites)) | trace.doubts(self.ops, steerable)
        """For each operation without a rule, a text that completes 'it ...'."""
        unsized: set[str] = set()
        points = [Points(run, graph.varying) for run in trace.runs]
        for op in self.ops:
            try:
                if op in self.refusals:
                    raise Unsupported(self.refusals[op])
                if not unsized.isdisjoint(op.inputs):
                    raise Unsupported("reads a size that may depend on the input's values")
                rule = self._rule(op)
                for run, known in zip(trace.runs, points, strict=True):
                    _check(rule(known), [run.get(tensor) for tensor in op.outputs])
                self.rules[op] = rule
            except Exception as error:  # A runtime may also fail to run an operation alone.
                is_refusal = isinstance(error, Unsupported)
                self.refusals[op] = (
                    str(error) if is_refusal else f"could not be read: {reason(error)}"
                )
                unsized |= graph.downstream(op.outputs) - graph.varying
                self._elementwise.pop(op.outputs[0], None)
                self._tests.pop(op.outputs[0], None)

    def _rule(self, op: Op) -> Rule:
        values, graph = self._values, self._graph
        if any(t not in values or values[t].dtype.kind == "c" for t in (*op.inputs, op.outputs[0])):
            raise Unsupported("works on something other than arrays of real numbers")
        if not all(values[t].size for t in (op.outputs[0], *graph.varying & {*op.inputs})):
            raise Unsupported("works on an empty tensor")
        form = None if op in self.lookups else self._form(op)
        if op.kind == "IdentityN":  # TensorFlow wraps a function with its own gradient in one.
            return lambda known: [known[tensor] for tensor in op.inputs]
        others = (t for t in op.outputs[1:] if graph.consumers[t] or t in graph.outputs.values())
        if not isinstance(form, forms.Move) and any(others):
            raise Unsupported("gives a second result, such as positions, which is used")
        native = self._trace.native(op)
        precision, result = Precision(values[op.outputs[0]].dtype), op.outputs[0]
        rule = self._for_form(op, form, native)
        if form is None:
            native.attributes.require_all_read()
        # A selection's own rule knows how its operands are related, which probes are not.
        is_selection = isinstance(rule, Selection)
        self._probe(op, Selection(op, precision, None, {}) if is_selection else rule)
        self._shifts.note(op, form)
        self._spreads.note(op, form)

        def finished(known: Known) -> list[Bounds]:
            first, *rest = rule(known)
            first = self._shifts.tightened(result, first, known, precision)
            first = self._spreads.tightened(result, first, known, precision)
            return [
                bounds.spread(values[tensor].shape)
                for tensor, bounds in zip(op.outputs, (first, *rest), strict=False)
            ]

        if isinstance(rule, _ElementwiseRule | Selection):
            self._elementwise[result] = op, finished
        return finished

    def _for_form(self, op: Op, form: Form | None, native: Native) -> Rule:
        if op in self.lookups:
            return self.lookups[op]
        if op.kind == "where":
            return self._selection(op, native)
        if isinstance(form, forms.Activated):
            inner, clip = self._for_form(op, form.inner, native), form.activation
            limits = (clip.low, clip.high) if isinstance(clip, forms.Clip) else (0.0,)
            return lambda known: [inner(known)[0].limited(*limits)]
        if form is None or isinstance(form, forms.Elementwise):
            return self._without_weights(op, form, native)
        return self._with_weights(op, form)

    def _probe(self, op: Op, rule: Rule) -> None:
        """Check the operation by itself, on operands that the seeds may never give it."""
        trace, varying = self._trace, self._graph.varying
        operands = [name for name in dict.fromkeys(op.inputs) if name in varying]
        is_square = op.kind == "mul" and len(operands) == 2 and self._are_same(*operands)
        probes = trace.probes(operands)
        if isinstance(rule, LoweredOp) and rule.is_affine:  # Two points tell such maps apart.
            probes = {name: each[[0, len(each) // 4]] for name, each in probes.items()}
        if is_square:
            probes[operands[1]] = probes[operands[0]]
        for probe in trace.each_probe(probes):
            found = trace.run([op], probe)
            _check(rule(Points(ChainMap(found, self._values))), list(map(found.get, op.outputs)))

    def _is_attention(self, op: Op) -> bool:
        try:
            return self._trace.native(op).name == fused.ATTENTION
        except Unsupported:
            return False

    def _form(self, op: Op) -> Form | None:
        try:
            form = self._trace.target.form(op, self._values)
        except NoForm:  # Any other refusal by a target is final.
            return None
        return None if isinstance(form, forms.Composite) else form

    def _selection(self, op: Op, native: Native) -> Rule:
        condition, result = self._values[op.inputs[0]], self._values[op.outputs[0]]
        if native.name == "select" and condition.ndim not in (0, result.ndim):
            raise Unsupported("chooses whole rows")
        test = self._tests.get(op.inputs[0])
        return Selection(op, Precision(result.dtype), test, self._elementwise)

    def _without_weights(self, op: Op, form: forms.Elementwise | None, native: Native) -> Rule:
        operands, result = [self._values[t] for t in op.inputs], self._values[op.outputs[0]]
        kind = form.name if form else op.kind
        function = elementwise.elementwise_rule(kind, native)
        if kind == "mul" and self._are_same(*op.inputs):
            function = elementwise.square
        elif kind == "pow" and Precision(result.dtype).is_float:
            is_fixed = op.inputs[1] not in self._graph.varying
            function = partial(elementwise.power, operands[1].astype(float) if is_fixed else None)
        elif kind == "compare" and (relation := elementwise.RELATIONS.get(native.name)):
            more, less = op.inputs if ">" in relation else op.inputs[::-1]
            first, second = (Precision(self._values[t].dtype) for t in (more, less))
            if first.is_float and second.is_float:
                is_exact = all(map(self._shifts.has_one_value, op.inputs))
                error = 0.0 if is_exact else 2 * (first.unit + second.unit)
                self._tests[op.outputs[0]] = Test(more, less, (first, second), error)
        if function:
            return _ElementwiseRule(function, kind, op.inputs, self._values, result)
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
            leaky = partial(elementwise.leaky, np.asarray(form.slope, float))
            return _ElementwiseRule(leaky, "leaky", data, values, result)
        if isinstance(form, forms.Clip):
            precision = Precision(result.dtype)
            low, high = (
                precision.held(limit, np.isinf(limit.low))
                for limit in (Bounds.of(form.low, form.low), Bounds.of(form.high, form.high))
            )
            clip = partial(elementwise.clip, low=low, high=high)
            return _ElementwiseRule(clip, "clip", data, values, result)
        if isinstance(form, forms.Contract):
            if varying.issuperset(data):
                return _whole(partial(fused.contract, form), op.inputs, Precision(result.dtype))
            data = [tensor for tensor in data if tensor in varying]
        lowered = LoweredOp(op, form, data, values)
        if lowered.copies:
            self._shifts.note_copy(op.outputs[0], *lowered.copies)
        return lowered

    def _are_same(self, left: str, right: str) -> bool:
        (one, elements), (other, places) = map(self._shifts.origin, (left, right))
        return one == other and np.array_equal(elements, places)


class _ElementwiseRule:
    def __init__(
        self,
        function: elementwise.Elementwise,
        kind: str,
        operands: Sequence[str],
        values: Values,
        result: np.ndarray,
    ) -> None:
        self._function, self._precision = function, Precision(result.dtype)
        self._carries_masks = kind in elementwise.MASK_CARRIERS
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
            raise RuleMismatch
