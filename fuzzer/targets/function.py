"""Any Python function of a batch. An exception that it raises is a finding."""

import platform
import traceback
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.errors import reason
from fuzzer.graph import Graph
from fuzzer.targets import RAISED, Options, named_leaves
from fuzzer.targets.opaque import Opaque
from mutators.device import Batch, row_count, take_rows
from mutators.domain import Domain


class FunctionTarget(Opaque):
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        options.wants_gpu(False, "a function chooses its own device, so modelfuzz")
        self._function = function
        self._lists_hold_rows = True
        self.inputs = []
        self.environment = options.environment(
            False, runtime="python", python=platform.python_version()
        )

    def use_domain(self, domain: Domain) -> None:
        self._domain = domain

    def describe(self, row: Batch) -> Graph:
        result = self._call(row)
        self._lists_hold_rows = not isinstance(result, list) or len(result) == 1
        self._blank = {name: np.zeros_like(rows) for name, rows in self._numbers(result).items()}
        return Graph(
            (), {name: f"input {name}" for name in row}, {n: n for n in (*self._blank, RAISED)}
        )

    def predict(self, row: Batch) -> Batch:
        """A batch that raises is halved until each row that raises stands alone."""
        rows = row_count(row)
        try:
            result = self._call(row)
        except Exception as error:
            if rows == 1:
                return self._blank | {
                    RAISED: np.array([zlib.crc32(_site(error).encode()) % 2**20 + 1])
                }
            halves = [
                self.predict(take_rows(row, part))
                for part in (slice(rows // 2), slice(rows // 2, None))
            ]
            return {name: np.concatenate([half[name] for half in halves]) for name in halves[0]}
        return self._numbers(result) | {RAISED: np.zeros(rows, int)}

    def error(self, row: Batch) -> tuple[str, str] | None:
        """Where `row` raises, and the message."""
        try:
            self._call(row)
        except Exception as error:
            return _site(error), reason(error)
        return None

    def _call(self, batch: Batch) -> Any:
        given = {name: self._domain[name].present(rows) for name, rows in batch.items()}
        return self._function(**given) if len(given) > 1 else self._function(*given.values())

    def _numbers(self, result: Any) -> Batch:
        if isinstance(result, list) and self._lists_hold_rows:
            rows = [
                dict(named_leaves(row)) if _is_record(row) else {"output": row} for row in result
            ]
            leaves = {name: _stacked([row[name] for row in rows]) for name in rows[0]}
        else:
            leaves = {name: _array(leaf) for name, leaf in _columns(result)}
        return {name: values for name, values in leaves.items() if values.dtype.kind in "fiub"}


def _columns(result: Any, name: str = "") -> Any:
    """Like `named_leaves`, but a list inside a dict or a tuple holds rows."""
    if isinstance(result, Mapping | tuple):
        for key, value in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from _columns(value, f"{name}/{key}" if name else str(key))
    elif isinstance(result, list) and not name:
        yield from _columns(tuple(result))
    else:
        yield name or "output", result


def _is_record(row: Any) -> bool:
    return isinstance(row, Mapping) or (
        isinstance(row, list) and any(isinstance(v, Mapping) for v in row)
    )


def _array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
    return _stacked(value) if isinstance(value, list) and value else np.asarray(value)


def _stacked(values: list[Any]) -> np.ndarray:
    rows = list(map(_array, values))
    if len({row.shape for row in rows}) > 1:
        rows = [np.resize(row, max(row.size for row in rows)) for row in rows]
    return np.stack(rows)


def _site(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name} ({Path(frame.filename).name}:{frame.lineno})"
