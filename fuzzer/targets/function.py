"""Any Python function of a batch."""

import platform
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from fuzzer.inputs import parameter_names
from fuzzer.targets import Options, Traits, named_leaves
from fuzzer.targets.raising import Raising
from mutators.device import Batch, row_count

LONGEST_OUTPUT = 4096
"""Of a text, in characters. The rest is not read."""


class FunctionTarget(Raising):
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        options.wants_gpu(False, "a function chooses its own device, so modelfuzz")
        self._function = function
        # Nothing shows what a call costs in time or memory.
        self.traits = Traits(largest_batch=64, parameters=parameter_names(function))
        self._lists_hold_rows = True
        self.reads_text = options.reads_text
        self.text_outputs: set[str] = set()
        self.inputs = []
        self.environment = options.environment(
            False, runtime="python", python=platform.python_version()
        )

    def compute(self, batch: Batch) -> Batch:
        given = self.domain.present(batch)
        result = self._function(**given) if len(batch) > 1 else self._function(given)
        if isinstance(result, list) and row_count(batch) == 1:
            self._lists_hold_rows = len(result) == 1  # Or else it holds several outputs.
        if isinstance(result, list) and self._lists_hold_rows:
            rows = [
                dict(named_leaves(row)) if _is_record(row) else {"output": row} for row in result
            ]
            names = dict.fromkeys(name for row in rows for name in row)
            leaves = {name: _array([row.get(name, 0) for row in rows]) for name in names}
        else:
            leaves = {name: _array(leaf) for name, leaf in _columns(result)}
        if self.reads_text:
            texts = {name: each for name, each in leaves.items() if each.dtype.kind == "U"}
            self.text_outputs.update(texts)
            leaves |= {name: _code_points(each) for name, each in texts.items()}
        return {name: values for name, values in leaves.items() if values.dtype.kind in "fiub"}


def _columns(result: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Like `named_leaves`, but a list inside a dict or a tuple holds rows."""
    if isinstance(result, Mapping | tuple) or (isinstance(result, list) and not name):
        for key, value in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from _columns(value, f"{name}/{key}" if name else str(key))
    else:
        yield name or "output", result


def _code_points(texts: np.ndarray) -> np.ndarray:
    """Of one width, so that the rows of any two batches can be joined."""
    return texts.astype(f"U{LONGEST_OUTPUT}").view(np.uint32).reshape(len(texts), -1)


def _is_record(row: Any) -> bool:
    items = row if isinstance(row, list) else [row]
    return row is None or any(isinstance(item, Mapping) for item in items)


def _array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
    if not (isinstance(value, list) and value):
        return np.asarray(value)
    rows = list(map(_array, value))
    if len({row.shape for row in rows}) > 1:
        rows = [np.resize(row, max(row.size for row in rows)) for row in rows]
    return np.stack(rows)
