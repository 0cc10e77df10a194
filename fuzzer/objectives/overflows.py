"""The operations of a float16 twin that overflow, even if the model clamps the result."""

from collections.abc import Iterator, Sequence

import numpy as np

from fuzzer.graph.summaries import EXTREMES, Summary
from fuzzer.targets.model import Model
from mutators.device import Batch

_MOST_NAMED = 8


def overflow_notes(
    names: Sequence[str], twins: Sequence[Model], seed: Batch
) -> Iterator[tuple[str, str]]:
    """Tell of overflows on one seed. They fail no twin by themselves, as some do no harm."""
    for name, twin in zip(names, twins, strict=True):
        if labels := overflowing(twin, seed):
            more = f" and {len(labels) - _MOST_NAMED:,} more" * (len(labels) > _MOST_NAMED)
            yield "Overflow", f"{name}, on the first seed: {', '.join(labels[:_MOST_NAMED])}{more}"


def overflowing(twin: Model, row: Batch) -> list[str]:
    """Name the operations that make an infinity of finite operands, in one run for all of them."""
    graph, info = twin.graph, twin.info
    is_emulated = any(op.kind == "to_float16" for op in graph.ops)
    if not (is_emulated or any(each.dtype == np.float16 for each in info.values())):
        return []
    floats = [t for t in graph.tensors if t in graph.varying and t in info and info[t].is_float]
    names = {
        tensor: Summary(EXTREMES, tensor).name if len(info[tensor].shape) > 1 else tensor
        for tensor in floats
        if 0 not in info[tensor].shape
    }
    found = twin.device.fetch_batch(twin.attempt(row, names.values(), as_written=True))
    lost = {tensor for tensor, name in names.items() if not np.isfinite(found[name]).all()}
    labels = []
    for op in graph.active_ops:
        made = [found[names[tensor]] for tensor in op.outputs if tensor in lost]
        # Minus infinity alone is how masks are written.
        if lost.isdisjoint(op.inputs) and any(
            np.isposinf(each).any() or (op.kind == "linear" and np.isneginf(each).any())
            for each in made
        ):
            labels.append(graph.labels[op])
    return list(dict.fromkeys(labels))
