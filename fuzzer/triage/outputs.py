"""What a model gives for a seed and for its finding, in the few elements that tell the most."""

from typing import Any

import numpy as np

from fuzzer.objectives.protocols import Quoting
from fuzzer.outputs.heads import real_parts
from fuzzer.strict import json_number
from fuzzer.targets.outputs import output_sizes
from fuzzer.triage.replay import Replayer
from mutators.device import Batch

_MOST_ELEMENTS = 4
_MOST_OUTPUTS = 3
_NOTABLE = 0.01
"""Of an output's largest value."""


def before_and_after(replayer: Replayer, seed: Batch, row: Batch) -> dict[str, Any]:
    """Details for the batch of one `row`; none if the model refuses it or its seed."""
    model, objective = replayer.model, replayer.objective
    seed, row = map(model.device.put_batch, (seed, row))
    try:
        with np.errstate(all="ignore"):
            if isinstance(objective, Quoting):
                return {"seed_text": objective.saying(replayer.harness.run(seed))}
            both = [model.run(each, output_sizes(model)) for each in (seed, row)]
    except Exception:  # The user's model can raise anything, and that is a cause of its own.
        return {}
    pairs = {
        name: [real_parts(model.device.fetch(each[name]), np)[0, ...] for each in both]
        for name in both[0]
    }
    pairs = {name: [a, b] for name, (a, b) in pairs.items() if a.shape == b.shape}
    elements = {}
    for name in sorted(pairs, key=lambda name: np.isfinite(pairs[name][1]).all())[:_MOST_OUTPUTS]:
        before, after = pairs[name]
        for element in _telling(before.ravel().astype(float), after.ravel().astype(float)):
            place = ", ".join(map(str, np.unravel_index(element, after.shape or (1,))))
            label = f"{name}[{place}]" if after.size > 1 else name
            elements[label] = [json_number(before.flat[element]), json_number(after.flat[element])]
    return {"before_and_after": elements} if elements else {}


def _telling(before: np.ndarray, after: np.ndarray) -> list[int]:
    """Give the largest element of each, then those that are no longer finite or that moved most."""
    if not after.size:
        return []
    with np.errstate(all="ignore"):
        moved = np.where(np.isfinite(after), abs(after - before), np.inf)
    least = _NOTABLE * max(abs(each[np.isfinite(each)]).max(initial=0) for each in (before, after))
    furthest = [
        n for n in np.argsort(-moved, kind="stable")[:_MOST_ELEMENTS].tolist() if moved[n] > least
    ]
    elements = dict.fromkeys([int(before.argmax()), int(after.argmax()), *furthest])
    return sorted(list(elements)[:_MOST_ELEMENTS])
