"""Learns from a few seeds whether a model is random, and what it does with a batch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph import Graph, Op, TensorInfo
from fuzzer.targets import RAISED
from fuzzer.targets.agreement import are_close, are_close_by_column
from mutators.device import Batch, row_count, take_rows

if TYPE_CHECKING:
    from fuzzer.targets.model import Model

_SEEDS_PROBED = 4
_COSTLY = 1 << 25  # From this many bytes of activations for one input, half as many are probed.
_KERNELS = 0.02  # What another batch size can change, even in half precision.
_THREADS = 1e-4  # What the order of a parallel sum can change, as a share of a tensor.


class Batching(NamedTuple):
    is_refused: bool
    """Whether a batch raises, or does not fit in memory."""
    keeps_answers: bool
    """Whether each row gets the answer in a batch that it gets alone."""


def probe_rows(model: "Model") -> tuple[Batch, Batch]:
    """Choose a few seeds that run, and give them with their outputs when each runs alone."""
    count = row_count(model.samples)
    probed = _SEEDS_PROBED // 2 if model.activation_bytes >= _COSTLY else _SEEDS_PROBED
    rows = take_rows(model.samples, np.linspace(0, count - 1, probed).astype(int))
    alone = model.attempt(rows, model.outputs)
    if RAISED in alone:
        rows = model.without_raising(rows)
        alone = model.attempt(rows, model.outputs)
    return rows, alone


def repeats(model: "Model", rows: Batch, alone: Batch) -> bool:
    if model.activation_bytes >= _COSTLY:  # Among so many numbers, any noise shows at once.
        rows, alone = take_rows(rows, slice(1)), take_rows(alone, slice(1))
    return are_close(alone, model.attempt(rows, model.outputs), _THREADS, model.device)


def probe_batching(model: "Model", rows: Batch, alone: Batch) -> Batching:
    """Serve the rows in one call, and compare the answers with those that they get alone."""
    try:
        together = model.serve(rows)
    except InputError:  # It may have memory for only one row.
        return Batching(is_refused=True, keeps_answers=False)
    if RAISED in together:
        return Batching(is_refused=True, keeps_answers=False)
    # A model that samples gives each row of a batch other noise.
    is_same = model.is_random or are_close_by_column(alone, together, alone, _KERNELS, model.device)
    return Batching(is_refused=False, keeps_answers=is_same)


def first_reduction(
    graph: Graph, alone: Mapping[str, TensorInfo], together: Mapping[str, TensorInfo]
) -> Op | None:
    """Find the first operation whose operand grows with the batch, and whose result does not."""
    known = alone.keys() & together.keys() & graph.varying
    grown = {name for name in known if alone[name].shape != together[name].shape}
    shared = known - grown
    reducing = (op for op in graph.active_ops if shared.intersection(op.outputs))
    return next((op for op in reducing if grown.intersection(op.inputs)), None)
