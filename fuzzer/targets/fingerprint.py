"""Recognises a model that has no file to hash."""

import hashlib
from typing import Any

from fuzzer.targets.model import Model
from fuzzer.targets.opaque import PythonCode


def fingerprint(model: Model) -> str:
    """Hash a model's graph, or its answers if it is a function or shows no graph."""
    graph, is_code = model.graph, isinstance(model.target, PythonCode)
    extras = {graph.outputs[n] for n in model.outputs if not model.is_number(n)}
    ops = () if is_code else graph.ops
    tensors = model.info if ops else (*graph.inputs.values(), *graph.outputs.values())
    shown = (model.info[name] for name in tensors if name in model.info and name not in extras)
    facts: list[Any] = [*(op.kind for op in ops), *((each.shape, each.span) for each in shown)]
    answers = {} if ops else model.predict(model.row)
    answers = {name: values.tolist() for name, values in answers.items() if name not in extras}
    if is_code:  # Stored campaigns hold hashes of this form.
        facts += [((1,), None), *answers.values(), [0]]
    else:
        facts += answers.values()
    return hashlib.sha256(repr(facts).encode()).hexdigest()
