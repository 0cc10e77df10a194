"""Gradients in one-hot tokens: what each other token would do at each place, to first order."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fuzzer.graph.lookups import lookups
from fuzzer.targets.model import Model
from mutators.device import Batch


class Embedding(NamedTuple):
    vectors: str
    """The tensor that holds those of an input's tokens."""
    table: np.ndarray


_EMBEDDINGS: WeakKeyDictionary[Model, dict[str, Embedding | None]] = WeakKeyDictionary()


def embedding_of(model: Model, name: str) -> Embedding | None:
    """Give the embedding of an input that holds ids or a text, if gradients reach it."""
    known = _EMBEDDINGS.setdefault(model, {})
    if name not in known:
        known[name] = _find(model, name) if name in model.graph.inputs else None
    return known[name]


def one_hot_gradients(
    model: Model, batch: Batch, cotangents: Batch, name: str, length: int | None = None
) -> np.ndarray | None:
    """Give them by row, place (the first `length`) and token, or None if the model has none."""
    if not (embedding := embedding_of(model, name)):
        return None
    (gradient,) = model.pullback_to(batch, cotangents, [embedding.vectors]).values()
    by_place = gradient.reshape(len(gradient), -1, embedding.table.shape[1])[:, :length]
    return np.nan_to_num(by_place, posinf=0, neginf=0) @ embedding.table.T


def _find(model: Model, name: str) -> Embedding | None:
    sizes = {
        each: model.info[each.table].shape[-2] for each in lookups(model.graph, model.info, name)
    }
    # Segments and positions have tables too, but smaller ones.
    best = max(sizes, key=sizes.__getitem__, default=None)
    if not (best and model.has_gradients_at([best.vectors])):
        return None
    (table,) = model.run(model.row, [best.table], as_written=True).values()
    # Weights that are mapped from a file may be unaligned, and NumPy would copy them for each use.
    return Embedding(best.vectors, np.require(table.reshape(table.shape[-2:]), requirements="A"))
