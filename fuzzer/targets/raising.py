"""Turn a model's exceptions into marks on the rows that raise them."""

import re
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fuzzer.errors import InputError, ModelError, reason
from fuzzer.graph.source_lines import calling_line, recorded_line, source_details
from fuzzer.processes import ProcessFailure
from fuzzer.targets import RAISED
from fuzzer.targets.batching import joined_rows
from fuzzer.targets.exhaustion import shortage
from fuzzer.targets.gpu_use import is_gpu_fault
from mutators.device import Batch, row_count, take_rows

Presume = Callable[[ModelError, Batch], np.ndarray]
# ONNX Runtime raises everything from one line of Python, and names the node in its message.
_FAILED_NODE = re.compile(r"while running (\w+) node\. Name:'([^']*)'")
# So does TensorFlow, after the stack that made the node.
_FAILED_GRAPH = re.compile(
    r"Graph execution error:(?P<stack>.*)\n\n(?P<message>.*?)\s*\[\[\{\{node (?P<node>[^}]*)", re.S
)


@contextmanager
def as_model_error() -> Iterator[None]:
    """Wrap a call into the model. A lack of memory or a GPU's fault is not the input's doing."""
    try:
        yield
    except (InputError, ModelError, ProcessFailure):
        raise
    except Exception as error:
        if shortage(error) or is_gpu_fault(error):
            raise
        if graph := _FAILED_GRAPH.match(str(error)):
            site = f"{type(error).__name__} in {graph['node'].rpartition('/')[2]}"
            source = source_details(recorded_line(graph["stack"]))
            raise ModelError(site, reason(Exception(graph["message"])), source) from error
        frames = [(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__)]
        source = source_details(calling_line(reversed(frames)))
        raise ModelError(_site(error), reason(error), source) from error


def error_number(error: ModelError) -> int:
    """The value of `RAISED` for this kind of error."""
    return zlib.crc32(error.site.encode()) % 2**20 + 1


def mark_errors(
    work: Callable[[Batch], Batch],
    stand_in: Callable[[ModelError, Batch], Batch],
    halves: bool,
    batch: Batch,
    presume: Presume | None = None,
) -> Batch:
    """Do the work, and add `RAISED`. Rows that raise get the results that `stand_in` gives.

    If `halves`, a batch that raises is halved until each row that raises stands alone. Rows that
    raise only together are all marked. `presume` may mark some rows of such a batch, which are then
    not run again.
    """
    rows = row_count(batch)
    try:
        return work(batch) | {RAISED: np.zeros(rows, int)}
    except ModelError as error:
        marks = np.full(rows, error_number(error))
        if rows == 1 or not halves:
            return stand_in(error, batch) | {RAISED: marks}
        if presume and (presumed := presume(error, batch)).any():
            found = stand_in(error, batch) | {RAISED: presumed}
            if len(rest := np.flatnonzero(presumed == 0)):
                others = mark_errors(work, stand_in, halves, take_rows(batch, rest), presume)
                places = np.where(presumed, np.arange(rows), rows - 1 + np.cumsum(presumed == 0))
                found = take_rows(joined_rows([found, others]), places)
            return found
    parts = (take_rows(batch, half) for half in (slice(rows // 2), slice(rows // 2, None)))
    found = joined_rows([mark_errors(work, stand_in, halves, part, presume) for part in parts])
    return found if found[RAISED].any() else found | {RAISED: marks}


def _site(error: Exception) -> str:
    kind = type(error).__name__
    if node := _FAILED_NODE.search(str(error)):
        return f"{kind} in {node[1]}" + (f" ({node[2]})" if node[2] else "")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{kind} in {frame.name} ({Path(frame.filename).name}:{frame.lineno})"
