"""Chooses the operations that some outputs come from, and gives each its form."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from fuzzer.errors import InputError, reason
from fuzzer.graph import Op
from fuzzer.graph.forms import Elementwise, Form, Move, Recur, Softmax, Unsupported
from fuzzer.targets.model import Model
from fuzzer.verification.networks.rules import data_operands
from fuzzer.verification.trace import Trace

Plan = list[tuple[Op, Form]]
SOFTMAXES = ("softmax", "log_softmax")
LOGITS = Elementwise("identity")
"""The form of a final softmax over all of its operand, and of that softmax's logarithm."""
_ORDER_KEEPING = ("identity", "cast", "reshape")
_REMEDY = "docs/networks.md lists what can be proved. `fuzz run` works on any model."


@contextmanager
def refusing(model: Model, what: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A runtime may also fail to run an operation alone.
        why = error if isinstance(error, Unsupported) else f"could not be read: {reason(error)}"
        raise InputError(f"{model.name} cannot be verified: {what} {why}. {_REMEDY}") from error


def plan_for(trace: Trace, needed: set[str]) -> Plan:
    """The operations that the needed tensors come from, in order."""
    model, graph, values = trace.model, trace.model.graph, trace.values
    plan: Plan = []
    computed_on: set[str] = set()
    for op in reversed(graph.active_ops):
        if needed.isdisjoint(op.outputs) or op.outputs[0] in graph.inputs.values():
            continue
        with refusing(model, trace.label(op)):
            if op.kind == "random" or not op.inputs:
                raise Unsupported("is random")
            if any(name not in values for name in (*op.inputs, op.outputs[0])):
                raise Unsupported("works on something other than arrays of numbers")
            if not values[op.outputs[0]].size:
                raise Unsupported("gives an empty tensor")
            is_final = computed_on.isdisjoint(op.outputs)
            if op.kind in SOFTMAXES:
                op, form = _softmax(trace, op, is_final)
            elif op.kind == "where" and op.inputs[0] not in graph.varying:
                form = Move(trace.native(op).run, (1, 2))
            else:
                form = trace.target.form(op, values)
            if not isinstance(form, Move | Recur) and not needed.isdisjoint(op.outputs[1:]):
                raise Unsupported("gives a second result, such as positions, which is used")
            places = data_operands(form, len(op.inputs))
            _check_operands(model, op, places)
        data = {op.inputs[place] for place in places}
        needed |= data
        producer = graph.producers.get(op.inputs[0])
        is_log_of_softmax = op.kind == "log" and producer and producer.kind == "softmax"
        if not is_final or not (op.kind in _ORDER_KEEPING or is_log_of_softmax):
            computed_on |= data
        plan.append((op, form))
    logits = {op.outputs[0] for op, form in plan if form is LOGITS}
    return [
        (op, LOGITS if op.kind == "log" and op.inputs[0] in logits else form)
        for op, form in plan[::-1]
    ]


def _softmax(trace: Trace, op: Op, is_final: bool) -> tuple[Op, Form]:
    """A softmax, which may be written out, and which takes in a mask of infinities before it.

    The runtime shows its axes: they are those along which one logit changes the results.
    """
    logits, graph = op.inputs[0], trace.graph
    ops, like = graph.leading_to(op.outputs, [logits]), trace.values[logits]
    if ops == (op,):
        (given := trace.native(op).attributes).dismiss("axis", "dim")
        given.require_all_read()
    flat, raised = np.zeros_like(like), np.zeros_like(like)
    raised.flat[0] = 1
    before, after = (trace.run(ops, {logits: each})[op.outputs[0]] for each in (flat, raised))
    changed = np.nonzero(np.atleast_1d((before != after).reshape(like.shape)))
    axes = tuple(axis for axis, places in enumerate(changed) if places.any())
    if is_final and len(changed[0]) in (0, like.size):  # One across the batch then fails its check.
        return op, LOGITS
    form, masking = Softmax(axes, op.kind == "log_softmax"), graph.producers.get(logits)
    if masking and masking.kind in ("add", "where") and (like < np.finfo("f").min / 2).any():
        scores, *others = graph.varying.intersection(masking.inputs)
        if not others and trace.values[scores].shape == like.shape:
            mask = trace.run([masking], {scores: flat})[logits]
            if masking.kind == "add" or not mask[mask > np.finfo("f").min / 2].any():
                return replace(op, inputs=(scores,)), replace(form, mask=mask)
    return op, form


def _check_operands(model: Model, op: Op, data: Sequence[int]) -> None:
    others = (name for place, name in enumerate(op.inputs) if place not in data)
    is_selection = op.kind == "where"  # Its form has looked at the other operands.
    if not is_selection and not model.graph.varying.isdisjoint(others):
        raise Unsupported("has weights or positions that depend on the input")
    dtype = model.info[op.outputs[0]].dtype
    if dtype not in (np.float32, np.float64):
        raise Unsupported(f"computes in {dtype}, and not in float32 or float64")
