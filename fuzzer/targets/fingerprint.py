"""Recognises a model that has no file to hash."""

import hashlib
from typing import Any

from fuzzer.targets.model import Model
from fuzzer.targets.opaque import PythonCode


def fingerprint(model: Model) -> str:
    """Hash a model's graph, or its answers if it shows no graph."""
    extras = {model.graph.outputs[n] for n in model.outputs if not model.is_number(n)}
    facts: list[Any] = [op.kind for op in model.graph.ops]
    facts += [(info.shape, info.span) for name, info in model.info.items() if name not in extras]
    answers = {} if model.graph.ops else model.predict(model.row)
    answers = {name: values.tolist() for name, values in answers.items() if name not in extras}
    if isinstance(model.target, PythonCode):  # Stored campaigns hold hashes of this form.
        facts += [((1,), None), *answers.values(), [0]]
    else:
        facts += answers.values()
    return hashlib.sha256(repr(facts).encode()).hexdigest()
